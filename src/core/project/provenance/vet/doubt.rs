//! Why a version did not pass although nothing shows that a command made it.

use std::fmt;

use crate::project::provenance::new_commits::MAX_VISITED;

/// The most branches and tags that one search starts from.
pub(super) const MAX_TIPS: usize = 5_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::project) enum Doubt {
    TooManyTips,
    /// With the limit.
    TooManyCommits(usize),
    TooManyAtOnce,
    LedgerFull,
    /// The caller may ask again when the remote has answered.
    RemotePending,
    RemoteSilent,
}

/// Each reads as the end of "PATH is protected, and …".
impl fmt::Display for Doubt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const STOPPED: &str = "the search for a commit with this version stopped at its limit of";
        match self {
            Self::TooManyTips => write!(formatter, "{STOPPED} {MAX_TIPS} branches and tags"),
            Self::TooManyCommits(limit) => write!(formatter, "{STOPPED} {limit} commits"),
            Self::TooManyAtOnce => write!(
                formatter,
                "a command once brought more than the limit of {MAX_VISITED} commits, so yours cannot be told from its"
            ),
            Self::LedgerFull => formatter.write_str(
                "the list of commits from sandboxes is damaged or at its limit, so yours cannot be told from theirs",
            ),
            Self::RemotePending | Self::RemoteSilent => {
                formatter.write_str("the remote did not say whether it has a commit with this version")
            }
        }
    }
}

/// The result of a search for a commit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Finding {
    Found,
    NotFound,
    Unsure(Doubt),
}

impl Finding {
    /// This result together with that of another search. One find is enough. Of two doubts, one that waiting
    /// can remove is kept, and else the later.
    pub(super) fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Found, _) | (_, Self::NotFound) => self,
            (Self::Unsure(Doubt::RemotePending), Self::Unsure(_)) => self,
            _ => other,
        }
    }
}
