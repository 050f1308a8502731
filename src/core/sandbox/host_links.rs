//! Filling a writable folder with links to the host's downloads or installed tools, and keeping it up to date.
//!
//! Commands can write in that folder, so no link in it is followed. What they have put there stays.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::FileType;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{digest, open_regular, read_limited};
use cofferdam_base::notice::Notice;
use cofferdam_base::tasks::locked;
use cofferdam_os::folder::{Kind, OpenFolder, Status, fchown};
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::stamp::{FileId, FileStamp};
use cofferdam_policy::boundary::{Boundary, HostLinks, Locked, LockedWords, Writable};
use serde::{Deserialize, Serialize};

use super::host_files::open_or_make;
use crate::state;
use crate::state::cache::Cache;
use crate::state::folder::Owner;

const MAX_ENTRIES: usize = 500_000;
const MAX_DEPTH: usize = 32;
const MAX_FILE: u64 = 64 << 20;
const MAX_COPY: u64 = 1 << 30;
/// Of each source, this many of the first folders are looked at before every command.
const MAX_WATCHED: usize = 8;
/// Tools write these beside their downloads.
const NOT_LINKED: [&str; 7] =
    [".lock", ".lck", ".tmp", ".part", ".repositories", ".lastUpdated", "resolver-status.properties"];

/// What a session knows of its links.
#[derive(Default)]
pub(super) struct Linker(Mutex<Vec<LinkedFolder>>);

struct LinkedFolder {
    links: HostLinks,
    /// The private home or the package cache.
    base: PathBuf,
    /// The folder's name in `base`.
    name: PathBuf,
    /// The file that tells the next session which folders were read.
    note: Option<PathBuf>,
    /// The project's file that says which files are to be copied instead of linked.
    list: Option<PathBuf>,
    owner: Owner,
    watched: Vec<(PathBuf, Option<FileStamp>)>,
}

#[derive(Serialize, Deserialize)]
struct Note {
    folders: Vec<OsString>,
    digest: String,
}

impl Linker {
    /// Makes the package cache's folders, and the links that `boundary` calls for. This blocks.
    pub(super) fn prepare(&self, boundary: &Boundary, home: &Path, cache: &Cache, owner: Owner) -> Result<Vec<Notice>> {
        let files = cache.files();
        if !boundary.caches.folders.is_empty() {
            state::private_folder(&files)?;
            let top = OpenFolder::at(&files).on("open", &files)?;
            for name in &boundary.caches.folders {
                // Only the topmost are mounted. A command may have put anything below them.
                let made = open_or_make(&top, name, owner);
                if name.iter().count() == 1 {
                    made.on("create", &files.join(name))?;
                }
            }
        }
        let mut all = locked(&self.0);
        for links in &boundary.caches.links {
            let (base, name, note) = match &links.folder {
                Writable::InHome(name) => (home.to_owned(), name.clone(), None),
                Writable::InCache(name) => {
                    let note = cache.notes().join(&digest([name.as_os_str().as_bytes()])[..16]);
                    (files.clone(), name.clone(), Some(note))
                }
            };
            let is_same_folder = |known: &LinkedFolder| known.base == base && known.name == name;
            if all.iter().any(|known| is_same_folder(known) && known.links.locked.is_some() == links.locked.is_some()) {
                continue;
            }
            all.retain(|known| !is_same_folder(known));
            let list = links.locked.map(|locked| locked.file).or(links.rewritten.map(|rewritten| rewritten.list));
            let list = list.map(|list| {
                let in_workspace = boundary.workspace.join(list);
                let at_top = boundary.top.join(list);
                if in_workspace.exists() || !at_top.exists() { in_workspace } else { at_top }
            });
            all.push(LinkedFolder { links: links.clone(), base, name, note, list, owner, watched: Vec::new() });
        }
        drop(all);
        Ok(self.update())
    }

    /// Follows what the user has downloaded, installed or removed on the host since. This blocks.
    pub(super) fn update(&self) -> Vec<Notice> {
        let mut notices = Vec::new();
        for linked in locked(&self.0).iter_mut() {
            let is_current =
                !linked.watched.is_empty() && linked.watched.iter().all(|(path, stamp)| FileStamp::of(path) == *stamp);
            if !is_current && let Err(error) = linked.update() {
                notices.push(Notice::warning(format_args!(
                    "commands do not get all of {}: {error}",
                    linked.links.source.display()
                )));
            }
        }
        notices
    }
}

impl LinkedFolder {
    fn update(&mut self) -> Result<()> {
        let stamped = |path: &PathBuf| (path.clone(), FileStamp::of(path));
        self.watched = self.list.iter().chain([&self.links.source]).map(stamped).collect();
        let folders = match self.unchanged_folders() {
            Some(folders) => folders,
            None => self.relink()?,
        };
        self.watched.extend(folders.iter().skip(1).take(MAX_WATCHED).map(stamped));
        Ok(())
    }

    /// The source folders that the note lists, unless one has changed since the note was written.
    fn unchanged_folders(&self) -> Option<Vec<PathBuf>> {
        let bytes = read_limited(self.note.as_ref()?, MAX_FILE).ok()?;
        let note: Note = postcard::from_bytes(&bytes).ok()?;
        let folders: Vec<_> = note.folders.into_iter().map(PathBuf::from).collect();
        (self.digest(&folders) == note.digest).then_some(folders)
    }

    /// Brings the links up to date, and returns the source folders that were read, the topmost first.
    fn relink(&self) -> Result<Vec<PathBuf>> {
        let folder = OpenFolder::at(&self.base)
            .and_then(|base| open_or_make(&base, &self.name, self.owner))
            .on("create", &self.base.join(&self.name))?;
        let list = self.list.as_ref().and_then(|list| read_limited(list, MAX_FILE).ok()).unwrap_or_default();
        let list = String::from_utf8_lossy(&list);
        let words = LockedWords::of(if self.links.locked.is_some() { &list } else { "" });
        let mut walk = LinkWalk { linked: self, list: &list, words, folders: Vec::new(), entries: 0 };
        let patterns: Vec<Vec<_>> = self.links.patterns.iter().map(|pattern| pattern.split('/').collect()).collect();
        let patterns: Vec<_> = patterns.iter().map(Vec::as_slice).collect();
        walk.fill(&folder, Path::new(""), &patterns).on("link to", &self.links.source)?;
        let mut folders = walk.folders;
        folders.sort_by_key(|folder| folder.iter().count());
        if let Some(file) = &self.note {
            let note = Note { digest: self.digest(&folders), folders: folders.iter().map(OsString::from).collect() };
            if let Some(parent) = file.parent() {
                state::private_folder(parent)?;
            }
            let bytes = postcard::to_stdvec(&note).map_err(io::Error::other).on("write", file)?;
            state::write_atomically(file, &bytes, 0o600)?;
        }
        Ok(folders)
    }

    fn digest(&self, folders: &[PathBuf]) -> String {
        let ours = FileId::of(&self.base.join(&self.name)).ok();
        let stamps: Vec<_> = self.list.iter().chain(folders).map(|path| FileStamp::of(path)).collect();
        digest([format!("{:?}", (ours, &self.links.source, &self.links.shown_at, self.links.locked.is_some(), stamps))])
    }
}

struct LinkWalk<'a> {
    linked: &'a LinkedFolder,
    /// The text of the project's file that says which files are to be copied.
    list: &'a str,
    words: LockedWords,
    folders: Vec<PathBuf>,
    entries: usize,
}

fn is_bookkeeping(name: &OsStr) -> bool {
    NOT_LINKED.iter().any(|ending| name.as_bytes().ends_with(ending.as_bytes()))
}

fn matches(step: &str, name: &OsStr) -> bool {
    match step.trim_end_matches('*') {
        whole if whole == step => name == whole,
        start => name.as_bytes().starts_with(start.as_bytes()),
    }
}

/// What is left of `patterns` within the folder `name`.
fn patterns_below<'a>(patterns: &[&'a [&'a str]], name: &OsStr) -> Vec<&'a [&'a str]> {
    let matching = patterns.iter().copied().filter(|steps| matches(steps[0], name));
    matching.map(|steps| if steps == ["**"] { steps } else { &steps[1..] }).filter(|rest| !rest.is_empty()).collect()
}

impl LinkWalk<'_> {
    /// Makes `folder` mirror the source's subfolder `within`. `patterns` are what is left of each pattern from there.
    fn fill(&mut self, folder: &OpenFolder, within: &Path, patterns: &[&[&str]]) -> io::Result<()> {
        let source = self.linked.links.source.join(within);
        let entries: Vec<_> = source.read_dir().into_iter().flatten().flatten().collect();
        self.folders.push(source);
        self.entries += entries.len();
        if self.entries > MAX_ENTRIES || within.iter().count() > MAX_DEPTH {
            return Err(io::Error::other(format!("it is over the limit of {MAX_ENTRIES} files, or too deep")));
        }
        let mut ours = BTreeSet::from_iter(folder.names()?);
        for entry in entries {
            let name = entry.file_name();
            let kind = entry.file_type()?;
            let path = within.join(&name);
            let is_there = ours.remove(&name);
            let matching = || patterns.iter().copied().filter(|steps| matches(steps[0], &name));
            let deeper = patterns_below(patterns, &name);
            if let Some(locked) = self.linked.links.locked {
                self.fill_by_lock_file(folder, &path, kind, &deeper, locked)?;
            } else if kind.is_dir() && !deeper.is_empty() {
                // A command may have put a file in its place.
                if let Ok(inner) = open_or_make(folder, name.as_ref(), self.linked.owner) {
                    self.fill(&inner, &path, &deeper)?;
                }
            } else if matching().any(|steps| steps.len() == 1) && !is_bookkeeping(&name) {
                if kind.is_file() && self.linked.links.rewritten.is_some_and(|it| (it.includes)(&path, self.list)) {
                    self.copy(folder, &name, &entry.path())?;
                } else if !is_there {
                    let text = if kind.is_symlink() {
                        entry.path().read_link()?
                    } else {
                        self.linked.links.shown_at.join(&path)
                    };
                    match folder.create_link(&name, text.as_ref()) {
                        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                        Ok(()) | Err(_) => {}
                    }
                }
            }
        }
        for name in &ours {
            self.remove_stale_links(folder, name, within, patterns)?;
        }
        Ok(())
    }

    /// Copies what the lock file names at or below `path`, whose parent is `folder`.
    fn fill_by_lock_file(
        &mut self,
        folder: &OpenFolder,
        path: &Path,
        kind: FileType,
        deeper: &[&[&str]],
        locked: Locked,
    ) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default();
        // A link from a time without a lock file leads nowhere now.
        self.remove_stale_links(folder, name, path.parent().unwrap_or(path), &[])?;
        if kind.is_file() && (locked.names)(path, &self.words) && !is_bookkeeping(name) {
            self.copy(folder, name, &self.linked.links.source.join(path))?;
        } else if kind.is_dir()
            && !deeper.is_empty()
            && let Ok(inner) = open_or_make(folder, name.as_ref(), self.linked.owner)
        {
            self.fill(&inner, path, deeper)?;
            // This fails unless it is empty. Its name alone would tell of another project's package.
            let _ = folder.remove_folder(name);
        }
        Ok(())
    }

    /// Removes the links for a name that the host no longer has. A tool could neither read nor replace a dangling link.
    fn remove_stale_links(
        &mut self,
        folder: &OpenFolder,
        name: &OsStr,
        within: &Path,
        patterns: &[&[&str]],
    ) -> io::Result<()> {
        let path = within.join(name);
        if folder.link_text(name).is_ok_and(|text| text == Some(self.linked.links.shown_at.join(&path).into())) {
            return folder.remove_file(name);
        }
        let deeper = patterns_below(patterns, name);
        match folder.enter(name) {
            Ok(inner) if !deeper.is_empty() => {
                let known = self.folders.len();
                // This folder need not be watched: its parent changes when the host gets it.
                self.fill(&inner, &path, &deeper)?;
                self.folders.truncate(known);
                Ok(())
            }
            Ok(_) | Err(_) => Ok(()),
        }
    }

    /// Copies `source`, unless it is too large, or `folder` has a copy that is no older.
    fn copy(&self, folder: &OpenFolder, name: &OsStr, source: &Path) -> io::Result<()> {
        let mut original = open_regular(source)?;
        let found = Status::of(&original)?;
        let is_newer = |ours: Status| ours.kind != Kind::Link && ours.stamp.modified >= found.stamp.modified;
        if found.stamp.size > MAX_COPY || folder.status(name)?.is_some_and(is_newer) {
            return Ok(());
        }
        let draft = OsString::from(format!(".cofferdam-{}", state::random_id()));
        let mut copy = folder.create_file_with(&draft, 0o644)?;
        let copied = io::copy(&mut original, &mut copy).and_then(|_| {
            if let Owner::Other(ids) = self.linked.owner {
                fchown(&copy, ids)?;
            }
            folder.rename_over(&draft, name)
        });
        if copied.is_err() {
            let _ = folder.remove_file(&draft);
        }
        copied
    }
}
