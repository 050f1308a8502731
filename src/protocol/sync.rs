//! What the host asks of a guest that keeps a copy of the project. The guest only looks and obeys: the host decides.
//!
//! Each request gets one reply. Paths start at the root that the request names.

use std::ffi::OsString;
use std::path::PathBuf;

use cofferdam_os::os_path;
pub use cofferdam_os::tree_model::{Action, BATCH, Change, Done, Stat, Trouble, What};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// [`Item::Changed`] for each folder whose entries may have changed since this was last asked.
    Changes,
    /// For each folder, its entries and an end.
    List(#[serde(with = "os_path")] Vec<PathBuf>),
    /// Sets a copy of each file aside, which a later `Read` gives in its place. One end, with a trouble if they do not
    /// all fit.
    Snapshot(#[serde(with = "os_path")] Vec<PathBuf>),
    /// For each file, its data and an end.
    Read(#[serde(with = "os_path")] Vec<PathBuf>),
    /// The next part of the last answer.
    More,
    /// One end, with a trouble unless every path is as expected.
    Verify(Vec<Expectation>),
    /// An end for each change.
    Apply(Vec<Order>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    #[serde(with = "os_path")]
    pub path: PathBuf,
    pub stat: Option<Stat>,
    /// Whether it is [`Trouble::InUse`] if a process has the file open for writing.
    pub must_be_closed: bool,
}

/// The guest has carried it out by the time that it reads the next message.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProcessOrder {
    /// Stops those that are running.
    Pause,
    /// Resumes those that `Pause` has stopped.
    Resume,
    /// Asks them to end. Their commands' endings are not reported, since the sandbox is about to close.
    Terminate,
    Kill,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub items: Vec<Item>,
    pub has_more: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Item {
    Changed(#[serde(with = "os_path")] PathBuf),
    AnythingChanged,
    Entry(#[serde(with = "os_path")] OsString, Stat),
    Data(#[serde(with = "raw")] Vec<u8>),
    End(Done),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    Change(Change),
    /// For the file that the last change writes.
    Data(#[serde(with = "raw")] Vec<u8>),
    /// Puts that file in place.
    Finish,
    Abandon,
}

/// Carries bytes as one block. Serde's default takes them one by one, which is slow.
mod raw {
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytes)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        <&[u8]>::deserialize(deserializer).map(<[u8]>::to_vec)
    }
}
