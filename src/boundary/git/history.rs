//! Asking whether git already holds a file's content.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gix::ObjectId;
use gix::hash::Kind::Sha1;

use super::folder_of;
use crate::files::read_limited;
use crate::os::stamp::Stamp;

const MAX_FILE: u64 = 16 << 20;
const MAX_FILES: usize = 10_000;
const MAX_COMMITS: usize = 1_000;

/// The ids that git could have given this file: as it is, and with its line endings converted.
fn blob_ids(path: &Path) -> Vec<ObjectId> {
    let content =
        path.read_link().map(|text| text.as_os_str().as_bytes().to_vec()).or_else(|_| read_limited(path, MAX_FILE));
    let Ok(content) = content else { return Vec::new() };
    let converted = gix::bstr::ByteSlice::replace(content.as_slice(), "\r\n", "\n");
    [content, converted]
        .iter()
        .filter_map(|bytes| gix::objs::compute_hash(Sha1, gix::objs::Kind::Blob, bytes).ok())
        .collect()
}

/// The indexes of the checkouts in a workspace, each read when first needed.
#[derive(Default)]
pub(crate) struct Indexes(HashMap<PathBuf, Option<gix::index::File>>);

impl Indexes {
    /// Whether git's index has this very content for `file`.
    pub(crate) fn hold(&mut self, file: &Path, workspace: &Path) -> bool {
        let mut above = file.ancestors().skip(1).take_while(|folder| folder.starts_with(workspace));
        let Some(root) = above.find(|folder| folder.join(".git").exists()) else { return false };
        let index = self.0.entry(root.to_owned()).or_insert_with(|| {
            let path = Some(folder_of(root).ok()??.join("index")).filter(|path| path.is_file())?;
            gix::index::File::at(path, Sha1, true, Default::default()).ok()
        });
        let name = file.strip_prefix(root).unwrap_or(file).as_os_str().as_bytes();
        index
            .as_ref()
            .and_then(|index| index.entry_by_path(name.into()))
            .is_some_and(|entry| blob_ids(file).contains(&entry.id))
    }
}

/// Whether all that is at `path` is as some branch had it in a commit older than `since`.
pub(crate) fn was_checked_out(path: &Path, workspace: &Path, since: SystemTime) -> bool {
    let check = || {
        let files = files_at(path).filter(|files| !files.is_empty())?;
        let repository = gix::open_opts(workspace, gix::open::Options::isolated()).ok()?;
        let references = repository.references().ok()?;
        let tips = references.all().ok()?.flatten().filter_map(|mut tip| Some(tip.peel_to_id().ok()?.detach()));
        let head = repository.head_id().ok().map(|id| id.detach());
        let objects = repository.common_dir().join("objects");
        let holds_all = |commit: ObjectId| {
            let tree = repository.find_commit(commit).ok()?.tree().ok()?;
            let holds = |(file, ids): &(PathBuf, Vec<ObjectId>)| {
                let entry = file.strip_prefix(workspace).ok().and_then(|name| tree.lookup_entry_by_path(name).ok()?);
                entry.is_some_and(|entry| ids.contains(&entry.object_id()))
            };
            (files.iter().all(holds) && predates(&objects, commit, since)).then_some(())
        };
        head.into_iter().chain(tips).take(MAX_COMMITS).find_map(holds_all)
    };
    check().is_some()
}

fn files_at(path: &Path) -> Option<Vec<(PathBuf, Vec<ObjectId>)>> {
    let (mut files, mut pending) = (Vec::new(), vec![path.to_owned()]);
    for _ in 0..MAX_FILES {
        let Some(path) = pending.pop() else { return Some(files) };
        if path.symlink_metadata().ok()?.is_dir() {
            pending.extend(std::fs::read_dir(path).ok()?.flatten().map(|entry| entry.path()));
        } else {
            files.push((path.clone(), blob_ids(&path)));
        }
    }
    None
}

/// Goes by the file that stores the commit, since the dates in a commit are whatever its maker says.
fn predates(objects: &Path, commit: ObjectId, since: SystemTime) -> bool {
    let is_old = |file: &Path| Stamp::of(file).is_some_and(|stamp| stamp.changed() < since);
    let name = commit.to_string();
    let packs = std::fs::read_dir(objects.join("pack")).into_iter().flatten().flatten().map(|entry| entry.path());
    let lists_it =
        |index: PathBuf| gix::odb::pack::index::File::at(index, Sha1).is_ok_and(|index| index.lookup(commit).is_some());
    is_old(&objects.join(&name[..2]).join(&name[2..]))
        || packs.filter(|file| file.extension().is_some_and(|ending| ending == "idx") && is_old(file)).any(lists_it)
}
