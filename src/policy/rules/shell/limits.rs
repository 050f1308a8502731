//! What makes a line unreadable, its limits above all.

pub(super) const MAX_LINE_BYTES: usize = 2 << 20;
/// Compound commands, substitutions and scripts for another shell, taken together.
pub(super) const MAX_NESTING: usize = 32;
pub(super) const MAX_TOKENS: usize = 100_000;
pub(super) const MAX_WRAPPERS: usize = 32;
/// All the text that is read again, expanded or copied into forms.
const MAX_WORK_BYTES: usize = 32 << 20;

/// Why a line's commands cannot be listed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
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
    #[error("it is for cmd or PowerShell, and rules read only POSIX shells")]
    OtherShell,
}

pub(super) type Result<T, E = Unreadable> = std::result::Result<T, E>;

/// What one line has used of its limits, across all the scripts inside it.
#[derive(Default)]
pub(super) struct Budget {
    pub(super) bytes: usize,
    pub(super) tokens: usize,
}

impl Budget {
    pub(super) fn spend_bytes(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes > MAX_WORK_BYTES { Err(Unreadable::TooMuchWork) } else { Ok(()) }
    }

    pub(super) fn spend_tokens(&mut self, tokens: usize) -> Result<()> {
        self.tokens += tokens;
        if self.tokens > MAX_TOKENS { Err(Unreadable::TooManyTokens) } else { Ok(()) }
    }
}
