//! Turns a shell line into every simple command that bash would run for it.
//!
//! `lexer` and `words` cut the text up and enforce the limits, brush-parser's grammar finds the structure, and `walk`
//! lists the commands. The crate's own tokenizer and word parser are not used: they recurse without a limit and keep
//! their input in global caches. Only what is written is seen, not what a variable, a file or an alias holds.

mod forms;
mod lexer;
mod limits;
#[cfg(test)]
mod tests;
mod walk;
mod words;
mod wrappers;

pub(crate) use limits::Unreadable;
use limits::{Budget, MAX_LINE_BYTES, MAX_NESTING, MAX_WRAPPERS, Result};
pub use walk::SimpleCommand;

/// Lists the commands of `line`: its own first, then those of substitutions and of scripts for other shells.
pub fn parse(line: &str) -> Result<Vec<SimpleCommand>> {
    if line.len() > MAX_LINE_BYTES {
        return Err(Unreadable::TooLong);
    }
    // Bash drops a NUL from a script but ends an argument at one, so the line has two readings.
    if line.contains('\0') {
        return Err(Unreadable::Syntax("it holds a NUL character".into()));
    }
    walk::commands(line)
}
