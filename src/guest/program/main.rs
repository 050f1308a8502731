//! The guest as a program.

fn main() -> std::process::ExitCode {
    cofferdam_guest::main()
}
