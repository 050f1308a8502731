//! The `cofferdam` command.

mod front;

fn main() -> std::process::ExitCode {
    front::cli::main()
}
