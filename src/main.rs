//! The `mrstream` binary.

fn main() -> std::process::ExitCode {
    mrstream::cli::main()
}
