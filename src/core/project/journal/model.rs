//! What a journal stores. These types, in this order, are version 1 of its format.
//!
//! A path is relative to the project's top. Only a linked worktree's git folder, which lies outside, has an absolute one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cofferdam_os::os_path;
use cofferdam_os::stamp::FileStamp;
use serde::{Deserialize, Serialize};

/// The id that git gives a file's content, so that what git holds needs no copy.
pub(super) type ContentId = [u8; 20];

/// Nanoseconds since 1970.
pub(super) fn nanos(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Body {
    File(ContentId),
    Link(OsString),
    Folder,
    /// A file of git's object store, which is kept under its name.
    Object {
        size: u64,
    },
    /// A file whose changes are noticed, though its content is not stored.
    Unkept {
        why: Unkept,
        identity: u64,
        size: u64,
        modified: i64,
    },
    /// Of this only the name is known, and nothing of what is in it. Without it, a path that comes to be recorded
    /// would seem to have been created.
    Skipped {
        why: Skipped,
        identity: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Unkept {
    TooLarge,
    StoreFull,
    Unreadable,
    Secret,
    BeingWritten,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Skipped {
    Ignored,
    Forbidden,
    /// A socket, a pipe, a folder that could never be listed, or one that lies too deep.
    Other,
}

/// What is at a path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Node {
    pub(super) body: Body,
    pub(super) mode: u16,
    pub(super) owner: (u32, u32),
    /// Whether a sandbox was at work when it was first seen.
    pub(super) is_suspect: bool,
    /// In a difference: whether it is older than its author, and came from a place that is not recorded.
    pub(super) is_moved_in: bool,
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.body == other.body && self.mode == other.mode
    }
}

impl Node {
    pub(super) fn new(body: Body, mode: u16, owner: (u32, u32), is_suspect: bool) -> Self {
        Self { body, mode, owner, is_suspect, is_moved_in: false }
    }

    pub(super) fn is_folder(&self) -> bool {
        self.body == Body::Folder
    }

    pub(super) fn is_skipped(&self) -> bool {
        matches!(self.body, Body::Skipped { .. })
    }

    /// For what is not stored, and can only be moved.
    pub(super) fn identity(&self) -> Option<u64> {
        match self.body {
            Body::Unkept { identity, .. } | Body::Skipped { identity, .. } => Some(identity),
            Body::File(_) | Body::Link(_) | Body::Folder | Body::Object { .. } => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Seen {
    pub(super) node: Node,
    pub(super) stamp: FileStamp,
}

impl Seen {
    /// For a path that could not be looked at.
    pub(super) fn unknown() -> Self {
        let body = Body::Skipped { why: Skipped::Other, identity: 0 };
        Self { node: Node::new(body, 0, (0, 0), false), stamp: FileStamp::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Difference {
    #[serde(with = "os_path")]
    pub(super) path: PathBuf,
    pub(super) before: Option<Node>,
    pub(super) after: Option<Node>,
}

impl Difference {
    pub(super) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.before.iter().chain(&self.after)
    }

    /// Whether it is only about something that is not recorded.
    pub(super) fn is_hidden(&self) -> bool {
        self.nodes().all(Node::is_skipped)
    }

    pub(super) fn reversed(&self) -> Self {
        Self { path: self.path.clone(), before: self.after.clone(), after: self.before.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Source {
    Command,
    /// What may all be the user's: changes while only a job ran, after a kill, or unlike what a tool was to write.
    Background,
    Tool,
    Undo,
}

/// Who made a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Author {
    pub(super) id: u64,
    pub(super) began: i64,
    pub(super) command: String,
    pub(super) session: String,
    pub(super) source: Source,
    pub(super) is_shared: bool,
    pub(super) is_confined: bool,
    /// The entries that it has wholly undone.
    pub(super) undoes: Vec<u64>,
}

/// What changed between two looks at the project. An entry is all the steps of one author, whose last word on itself holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Step {
    pub(super) authors: Vec<Author>,
    pub(super) files: Vec<Difference>,
    pub(super) repositories: Vec<Repository>,
}

/// What changed in one git folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Repository {
    #[serde(with = "os_path")]
    pub(super) folder: PathBuf,
    pub(super) fate: Fate,
    pub(super) files: Vec<Difference>,
    pub(super) refs: Vec<RefValues>,
}

/// A ref's name, its old value and its new one.
pub(super) type RefValues = (String, Option<String>, Option<String>);

/// The gravest last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Fate {
    /// Git did its everyday work there, which undo leaves alone.
    Used,
    /// It lost objects, or its index or a ref can no longer be read. Only those files are listed, and put back.
    Damaged,
    /// It was seen in the middle of its making or its removal.
    Incomplete,
    Made,
    Destroyed,
}

/// An author that is still at work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Span {
    pub(super) author: Author,
    /// The id of the session that runs it. Empty for a tool and for an undo.
    pub(super) owner: String,
    /// Where it can write, besides git's folders.
    #[serde(with = "os_path")]
    pub(super) reach: Vec<PathBuf>,
    /// What its session forbids, which nobody else may then store either: a path, and any pattern that starts there.
    pub(super) forbidden: Vec<(OsString, Option<String>)>,
    /// The history's generation and length before its first step.
    pub(super) first_step: Option<(u64, u64)>,
    /// For a tool: the file and the folders that it may write, as they were, and as they should become if that is known.
    pub(super) expected: Vec<Difference>,
}

impl Span {
    pub(super) fn is_in_a_sandbox(&self) -> bool {
        !self.owner.is_empty()
    }

    pub(super) fn reaches(&self, path: &Path) -> bool {
        self.reach.iter().any(|place| path.starts_with(place))
    }
}

/// The journal's state. Writing it to the log is what makes any other write count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Head {
    pub(super) last_id: u64,
    /// The entries up to this one have been trimmed away.
    pub(super) forgotten: u64,
    pub(super) spans: Vec<Span>,
    /// Each trim writes a new history and a new index, with this in their names.
    pub(super) generation: u64,
    pub(super) history_length: u64,
    pub(super) index_length: u64,
    /// The one that is being filled, and its length.
    pub(super) pack: (u32, u64),
    /// That of the last session, for a `prune` that knows no project's settings.
    pub(super) limit: u64,
    /// Bytes, which is exact after a trim.
    pub(super) used: u64,
    /// When it was last trimmed, and how many bytes that left.
    pub(super) trimmed: (i64, u64),
}

#[cfg(test)]
mod tests {
    use super::*;

    /// If this fails, journals that users have can no longer be read: add a version, and a migration.
    #[test]
    fn version_1_keeps_its_encoding() {
        let bodies = [
            Body::File([1; 20]),
            Body::Link("text".into()),
            Body::Folder,
            Body::Object { size: 2 },
            Body::Unkept { why: Unkept::Secret, identity: 3, size: 4, modified: 5 },
            Body::Skipped { why: Skipped::Other, identity: 6 },
        ];
        let nodes = bodies.map(|body| Node::new(body, 7, (8, 9), true));
        let files =
            nodes.clone().map(|node| Difference { path: "path".into(), before: None, after: Some(node) }).to_vec();
        let (command, session, source) = ("command".into(), "session".into(), Source::Undo);
        let author = Author {
            id: 10,
            began: 11,
            command,
            session,
            source,
            is_shared: true,
            is_confined: false,
            undoes: vec![12],
        };
        let refs = vec![("ref".into(), None, Some("new".into()))];
        let repositories = vec![Repository { folder: ".git".into(), fate: Fate::Destroyed, files: Vec::new(), refs }];
        let step = Step { authors: vec![author.clone()], files: files.clone(), repositories };
        let (reach, forbidden) = (vec!["reach".into()], vec![("base".into(), Some("*".into()))]);
        let spans =
            vec![Span { author, owner: "owner".into(), reach, forbidden, first_step: Some((13, 14)), expected: files }];
        let (generation, history_length, index_length, limit, used) = (15, 16, 17, 18, 19);
        let head = Head {
            last_id: 20,
            forgotten: 21,
            spans,
            generation,
            history_length,
            index_length,
            pack: (22, 23),
            limit,
            used,
            trimmed: (24, 25),
        };
        let seen = Seen {
            node: nodes[0].clone(),
            stamp: FileStamp { inode: 26, size: 27, modified: 28, changed: 29, has_other_names: true },
        };
        assert_eq!(crc32fast::hash(&postcard::to_stdvec(&(step, head, seen)).unwrap()), 2_386_315_899);
    }
}
