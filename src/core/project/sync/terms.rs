//! What a mirror has to ask about the paths that it meets, and what it has to report. All paths here are real ones.

use std::io;
use std::path::Path;

use cofferdam_base::error::Result;
use cofferdam_protocol::sync::Stat;

/// Whether what the host has at a path may go to the copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    Shared,
    /// Each side keeps its own.
    Ignored,
    /// To the copy, the host has nothing there.
    Forbidden,
    /// The same, but git would take it for deleted, so the copy has something there that cannot be opened.
    Covered,
    /// The next boundary will say.
    Undecided,
}

/// What the copy has at a path.
pub(super) struct Arrival<'a> {
    pub(super) stat: Option<&'a Stat>,
    /// A file's bytes.
    pub(super) pieces: &'a mut dyn Iterator<Item = io::Result<Vec<u8>>>,
}

pub(super) enum Admission {
    Granted,
    /// It has been judged, and put in place.
    Applied,
    Refused(String),
}

pub(super) trait Terms {
    /// The host's files may have changed since the last question.
    fn look_again(&mut self);
    /// `changed` is the host's file, if that is not as the copy has had it.
    fn standing(&mut self, path: &Path, is_folder: bool, is_known: bool, changed: Option<&Stat>) -> Standing;
    fn is_protected(&self, path: &Path) -> bool;
    /// Comes before anything is written on the host.
    fn admit(&mut self, path: &Path, present: Option<&Stat>, arrival: Arrival<'_>) -> Result<Admission>;
    /// Keeps what could not be put in place. After this, the copy gets the host's version.
    fn hold_back(&mut self, path: &Path, why: &str, arrival: Arrival<'_>) -> Result<()>;
    /// Only the copy has it, and it is ignored.
    fn stays_inside(&mut self, path: &Path);
    /// One side cannot read it.
    fn left_out(&mut self, path: &Path, is_the_copys: bool, why: &str);
}
