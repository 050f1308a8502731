//! A baseline as it is kept in the session's folder, so that the next start can finish the check after a kill.
//!
//! That start may be of a later release, so the names and shapes here must not change without a new version.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use cofferdam_os::stamp::FileId;
use serde::{Deserialize, Serialize};

use super::baseline::{Baseline, Denied, Fingerprint, WriteAccess};
use crate::project::provenance::refs::Tips;

pub(super) const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredBaseline {
    pub(super) version: u32,
    workspace: StoredPath,
    identity: Option<FileId>,
    top: StoredPath,
    private: Vec<StoredPath>,
    mounted: Vec<(StoredPath, FileId)>,
    git_watched: Vec<StoredPath>,
    #[serde(rename = "reach")]
    write_access: Vec<(StoredPath, WriteAccess)>,
    /// True for a path that is protected, and false for one that is forbidden.
    absent: Vec<(StoredPath, bool)>,
    links: Vec<(StoredPath, StoredPath)>,
    checkouts: Vec<StoredPath>,
    git_protected: Vec<StoredPath>,
    accepted: Vec<(StoredPath, Fingerprint)>,
    tips: Tips,
    env_mark: Option<StoredPath>,
}

/// A path as text, or as bytes if it is not UTF-8.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredPath {
    Text(String),
    Bytes(OsString),
}

impl From<PathBuf> for StoredPath {
    fn from(path: PathBuf) -> Self {
        match path.into_os_string().into_string() {
            Ok(text) => Self::Text(text),
            Err(bytes) => Self::Bytes(bytes),
        }
    }
}

impl From<StoredPath> for PathBuf {
    fn from(path: StoredPath) -> Self {
        match path {
            StoredPath::Text(text) => text.into(),
            StoredPath::Bytes(bytes) => bytes.into(),
        }
    }
}

impl From<Denied> for bool {
    fn from(denied: Denied) -> Self {
        denied == Denied::Protected
    }
}

impl From<bool> for Denied {
    fn from(is_protected: bool) -> Self {
        if is_protected { Self::Protected } else { Self::Forbidden }
    }
}

impl From<Baseline> for StoredBaseline {
    fn from(baseline: Baseline) -> Self {
        Self {
            version: VERSION,
            workspace: baseline.workspace.into(),
            identity: baseline.identity,
            top: baseline.top.into(),
            private: baseline.private.into_iter().map(StoredPath::from).collect(),
            mounted: to_pairs(baseline.mounted),
            git_watched: baseline.git_watched.into_iter().map(StoredPath::from).collect(),
            write_access: to_pairs(baseline.write_access),
            absent: to_pairs(baseline.absent),
            links: to_pairs(baseline.links),
            checkouts: baseline.checkouts.into_iter().map(StoredPath::from).collect(),
            git_protected: baseline.git_protected.into_iter().map(StoredPath::from).collect(),
            accepted: to_pairs(baseline.accepted),
            tips: baseline.tips,
            env_mark: baseline.env_mark.map(StoredPath::from),
        }
    }
}

impl From<StoredBaseline> for Baseline {
    fn from(stored: StoredBaseline) -> Self {
        Self {
            workspace: stored.workspace.into(),
            identity: stored.identity,
            top: stored.top.into(),
            private: stored.private.into_iter().map(PathBuf::from).collect(),
            mounted: to_map(stored.mounted),
            git_watched: stored.git_watched.into_iter().map(PathBuf::from).collect(),
            write_access: to_map(stored.write_access),
            absent: to_map(stored.absent),
            fallen: BTreeMap::new(),
            links: to_map(stored.links),
            checkouts: stored.checkouts.into_iter().map(PathBuf::from).collect(),
            git_protected: stored.git_protected.into_iter().map(PathBuf::from).collect(),
            accepted: to_map(stored.accepted),
            tips: stored.tips,
            env_mark: stored.env_mark.map(PathBuf::from),
        }
    }
}

fn to_pairs<Value, Stored: From<Value>>(map: BTreeMap<PathBuf, Value>) -> Vec<(StoredPath, Stored)> {
    map.into_iter().map(|(path, value)| (path.into(), value.into())).collect()
}

fn to_map<Stored, Value: From<Stored>>(pairs: Vec<(StoredPath, Stored)>) -> BTreeMap<PathBuf, Value> {
    pairs.into_iter().map(|(path, value)| (path.into(), value.into())).collect()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn a_record_of_version_1_is_read_and_written_unchanged() {
        let file = serde_json::json!({ "device": 1, "inode": 2, "born": null });
        let record = serde_json::json!({
            "version": 1,
            "workspace": "/p",
            "identity": file,
            "top": "/p",
            "private": ["/state/sessions"],
            "mounted": [["/p/.git/config", file]],
            "git_watched": ["/p/made/.git"],
            "reach": [["/p", "Yes"], ["/p/.git/config", "No"], ["/p/.pi/a", "Granted"]],
            "absent": [["/p/.mcp.json", true], ["/p/secret", false]],
            "links": [["/p/.claude", "shared"]],
            "checkouts": ["/p"],
            "git_protected": ["/p/.git"],
            "accepted": [["/p/.mcp.json", { "file": file, "digest": "abc" }]],
            "tips": ["6d9c1e26d9c1e26d9c1e26d9c1e26d9c1e26d9c1"],
            "env_mark": "/state/mark",
        });
        let baseline = Baseline::from(serde_json::from_value::<StoredBaseline>(record.clone()).unwrap());
        assert_eq!(baseline.absent[Path::new("/p/.mcp.json")], Denied::Protected);
        assert_eq!(baseline.absent[Path::new("/p/secret")], Denied::Forbidden);
        assert!(baseline.could_write(Path::new("/p/file")) && !baseline.could_write(Path::new("/p/.git/config")));
        assert_eq!(serde_json::to_value(StoredBaseline::from(baseline)).unwrap(), record);
    }
}
