//! The words and the remedy with which git is refused.

use std::path::Path;

use cofferdam_base::error::Error;
use cofferdam_base::remedy::{Key, Remedy};
use cofferdam_policy::boundary::Boundary;

use super::outcome::Objection;

const OUTSIDE: &str = "run it outside the sandbox";

pub(super) struct Refusal {
    pub(super) why: String,
    pub(super) remedy: Remedy,
}

impl Refusal {
    /// `kept` is the id of git's version in quarantine.
    pub(super) fn protected(path: &Path, objection: &Objection, kept: Option<String>, boundary: &Boundary) -> Self {
        let mut why = format!("{} is protected, and {objection}", boundary.shown(path));
        if let Some(id) = kept {
            why += &format!(" (git's version is {id} in quarantine)");
        }
        let remedy = Remedy::words(format_args!("{OUTSIDE}, or with ")).then(boundary.grant(Key::AllowWrite, path));
        Self { why, remedy }
    }

    pub(super) fn forbidden(path: &Path, boundary: &Boundary) -> Self {
        let why = format!("it would change {}, which is forbidden", boundary.shown(path));
        Self { why, remedy: Remedy::words(OUTSIDE) }
    }

    pub(super) fn outside_workspace(path: &Path, boundary: &Boundary) -> Self {
        let why = format!("it would change {}, which is outside the workspace", boundary.shown(path));
        let top = boundary.shown(&boundary.top);
        let remedy = if boundary.is_for_agent {
            format!("{OUTSIDE}, or ask the user to start the agent in {top}")
        } else {
            format!("give cofferdam -C {top}")
        };
        Self { why, remedy: Remedy::words(remedy) }
    }

    pub(super) fn failed(error: &Error) -> Self {
        Self { why: error.to_string(), remedy: Remedy::words(OUTSIDE) }
    }
}
