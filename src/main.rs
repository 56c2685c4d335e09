//! The `sheaf` command.

fn main() -> std::process::ExitCode {
    // A decoder's panic is reported as an error that names the file.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !sheaf::is_decoding() {
            report(panic);
        }
    }));
    sheaf::cli::run(std::env::args_os()).into()
}
