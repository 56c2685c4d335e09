//! The `sheaf` command.

fn main() -> std::process::ExitCode {
    sheaf::cli::run(std::env::args_os()).into()
}
