//! The `cofferdam` command. It uses only the library's public API.

mod cli;
#[path = "os/command.rs"]
mod os;

fn main() -> std::process::ExitCode {
    cli::main()
}
