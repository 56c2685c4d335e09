//! Benchmarks of the kernels, each beside its yardstick.

mod decode;
mod pad;

fn main() {
    divan::main();
}
