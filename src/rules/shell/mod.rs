//! Turns a shell line into every simple command that bash would run for it.
//!
//! `lexer` and `words` cut the text up and enforce the limits, brush-parser's grammar finds the structure, and `walk`
//! lists the commands. The crate's own tokenizer and word parser are not used: they recurse without a limit and keep
//! their input in global caches. Only what is written is seen, not what a variable, a file or an alias holds.

mod forms;
mod lexer;
#[cfg(test)]
mod tests;
mod walk;
mod words;
mod wrappers;

const MAX_LINE_BYTES: usize = 2 << 20;
/// Compound commands, substitutions and scripts for another shell, taken together.
const MAX_NESTING: usize = 32;
const MAX_TOKENS: usize = 100_000;
const MAX_WRAPPERS: usize = 32;
/// All the text that is read again, expanded or copied into forms.
const MAX_WORK_BYTES: usize = 32 << 20;

/// One command of a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SimpleCommand {
    /// As written, with its own redirections.
    pub(crate) text: String,
    /// For deny and ask rules: the command as each layer comes off (quoting, assignments, wrappers, the program's
    /// folder, git's global options). Files it is redirected to follow, also those of enclosing commands.
    pub(crate) forms: Vec<String>,
    /// Whether it or an enclosing command has any redirection, `2>&1` and here-documents included.
    pub(crate) has_redirection: bool,
}

/// Why a line's commands cannot be listed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("its syntax was not understood: {0}")]
    Syntax(String),
    #[error("it is longer than the limit of {} MiB", MAX_LINE_BYTES >> 20)]
    TooLong,
    #[error("it nests deeper than the limit of {MAX_NESTING} levels")]
    TooDeep,
    #[error("it has more than the limit of {MAX_TOKENS} words and operators")]
    TooManyTokens,
    #[error("a command in it has more than the limit of {MAX_WRAPPERS} wrappers")]
    TooManyWrappers,
    #[error("it expands to more than the limit of {} MiB", MAX_WORK_BYTES >> 20)]
    TooMuchWork,
}

type Result<T, E = Unreadable> = std::result::Result<T, E>;

/// Lists the commands of `line`: its own first, then those of substitutions and of scripts for other shells.
pub(crate) fn parse(line: &str) -> Result<Vec<SimpleCommand>> {
    if line.len() > MAX_LINE_BYTES {
        return Err(Unreadable::TooLong);
    }
    // Bash drops a NUL from a script but ends an argument at one, so the line has two readings.
    if line.contains('\0') {
        return Err(Unreadable::Syntax("it holds a NUL character".into()));
    }
    walk::commands(line)
}

/// What one line has used of its limits, across all the scripts inside it.
#[derive(Default)]
struct Budget {
    bytes: usize,
    tokens: usize,
}

impl Budget {
    fn spend_bytes(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes > MAX_WORK_BYTES { Err(Unreadable::TooMuchWork) } else { Ok(()) }
    }

    fn spend_tokens(&mut self, tokens: usize) -> Result<()> {
        self.tokens += tokens;
        if self.tokens > MAX_TOKENS { Err(Unreadable::TooManyTokens) } else { Ok(()) }
    }
}
