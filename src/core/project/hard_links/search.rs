//! Bringing the index up to date, and finding the files that are linked from outside.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_base::files::is_absence;
use cofferdam_os::folder::{Kind, OpenFolder, Status};
use cofferdam_os::portable::{DetailsExt, symlink_details};
use cofferdam_os::stamp::FileStamp;
use cofferdam_os::walk::{Listing, Subfolder, Unlisted, Visitor, Walker};

use super::area::{Area, FolderKind};
use super::index::{Index, Link, LinkedFile, Record};
use super::watching::{News, Watcher};
use crate::project::journal::OwnLinks;
use crate::project::progress::Progress;

/// How many entries of unchanged folders a session's first search lists all the same.
const SPOT_CHECK: usize = 1_000;

pub(super) struct Search<'a, 'b> {
    area: &'a Area,
    index: &'a mut Index,
    watcher: Option<&'a mut Watcher>,
    own_links: OwnLinks<'a>,
    progress: &'a mut Progress<'b>,
    began: SystemTime,
    listed: HashSet<PathBuf>,
    entries_listed: usize,
    has_checked_all: bool,
    /// Whether a file has gained a name while its folder stayed the same, so that any other may have too.
    has_found_unseen_link: bool,
}

/// What a folder's stamp says of its record.
enum Freshness {
    Current,
    Stale,
    Gone,
}

impl<'a, 'b> Search<'a, 'b> {
    pub(super) fn new(
        area: &'a Area,
        index: &'a mut Index,
        watcher: Option<&'a mut Watcher>,
        own_links: OwnLinks<'a>,
        progress: &'a mut Progress<'b>,
    ) -> Self {
        Self {
            area,
            index,
            watcher,
            own_links,
            progress,
            began: SystemTime::now(),
            listed: HashSet::new(),
            entries_listed: 0,
            has_checked_all: false,
            has_found_unseen_link: false,
        }
    }

    /// Lists every folder that is new, or whose stamp has changed.
    pub(super) fn check_all(&mut self) -> Result<()> {
        self.has_checked_all = true;
        for root in &self.area.roots {
            self.check_within(root)?;
        }
        Ok(())
    }

    fn check_within(&mut self, folder: &Path) -> Result<()> {
        if self.index.get(folder).is_none() {
            self.list(folder)?;
        }
        let unlisted = self.index.within(folder).filter(|(path, _)| !self.listed.contains(*path));
        let outdated = unlisted.filter(|(path, record)| !matches!(freshness(path, record), Freshness::Current));
        for path in outdated.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            self.list(&path)?;
        }
        Ok(())
    }

    pub(super) fn follow_changes(&mut self) -> Result<()> {
        let news = match &mut self.watcher {
            Some(watcher) => watcher.take_news(self.index),
            None => News::Anywhere,
        };
        let News::Some { arrivals, folders } = news else { return self.check_all() };
        let mut changed = BTreeSet::new();
        for folder in folders {
            if self.index.get(&folder).is_some_and(|record| !matches!(freshness(&folder, record), Freshness::Current)) {
                changed.insert(folder);
            }
        }
        for path in arrivals {
            let folder = path.parent().unwrap_or(&path);
            match symlink_details(&path) {
                Ok(found) if found.is_dir() => self.check_within(&path)?,
                Ok(found) if found.nlink() == 1 => {}
                Err(error) if is_absence(&error) => {}
                Ok(_) | Err(_) => {
                    changed.insert(folder.to_owned());
                }
            }
        }
        for folder in changed {
            self.list(&folder)?;
            // An installer also changes the packages that were there.
            if self.area.kind_of(&folder) == FolderKind::PackageList {
                self.check_within(&folder)?;
            }
        }
        Ok(())
    }

    /// `cp -al` and `git clone --local` give the project's files names outside, which changes none of its folders.
    /// So git's packs and the shallowest sources are listed anyway, and if they show such a name, everything is.
    pub(super) fn spot_check(&mut self) -> Result<()> {
        let mut packs = Vec::new();
        let mut sources = Vec::new();
        for (path, record) in self.index.all() {
            match self.area.kind_of(path) {
                FolderKind::Git if path.ends_with("objects/pack") => packs.push(path.clone()),
                FolderKind::Source => sources.push((path, record.entries)),
                FolderKind::Git | FolderKind::Package | FolderKind::PackageList => {}
            }
        }
        sources.sort_by_cached_key(|(path, _)| path.iter().count());
        let mut chosen = packs;
        let mut entries_left = SPOT_CHECK;
        for (path, entries) in sources {
            // An empty folder costs a listing too.
            if let Some(rest) = entries_left.checked_sub(entries + 1) {
                entries_left = rest;
                chosen.push(path.clone());
            }
        }
        self.list_each(chosen)
    }

    /// The files that are linked from outside, as of a listing that this search has made.
    pub(super) fn finish(mut self) -> Result<Vec<LinkedFile>> {
        if self.has_found_unseen_link {
            self.list_each(self.index.all().map(|(path, _)| path.clone()).collect())?;
        }
        if self.listed.is_empty() && !self.has_checked_all {
            return Ok(Vec::new());
        }
        let suspects = self.linked_from_outside();
        if suspects.is_empty() {
            return Ok(suspects);
        }
        // The other name may be in a folder that is not watched, or may have been removed.
        if !self.has_checked_all {
            self.check_all()?;
        }
        let suspects = self.linked_from_outside();
        self.list_each(suspects.iter().filter_map(|file| file.path.parent()).map(Path::to_owned).collect())?;
        Ok(self.linked_from_outside())
    }

    fn linked_from_outside(&self) -> Vec<LinkedFile> {
        let area = self.area;
        self.index
            .linked_from_outside(|path, link| area.permits_change(link.owner, link.mode) && area.is_writable(path))
    }

    fn list_each(&mut self, folders: Vec<PathBuf>) -> Result<()> {
        folders.iter().try_for_each(|folder| self.list(folder))
    }

    /// Lists `folder` unless this search has, and then those in it that are new or have changed.
    fn list(&mut self, folder: &Path) -> Result<()> {
        if self.listed.contains(folder) {
            return Ok(());
        }
        // A link may have taken the place of a folder above, and the same files must not be counted under two paths.
        let is_root = self.area.roots.iter().any(|root| root == folder);
        if !is_root && folder.parent().is_none_or(|parent| self.index.get(parent).is_none()) {
            self.remove(folder);
            return Ok(());
        }
        if !self.area.has_writable_in(folder) {
            self.leave_unlisted(folder);
            return Ok(());
        }
        match OpenFolder::at(folder) {
            Ok(opened) => Walker::default().walk(self, &opened, folder, Subfolder { name: ".".into(), context: () }),
            Err(error) => self.cannot_list(folder, error, ()),
        }
    }

    /// Keeps a record for `folder` that is never current, so that each full check comes back to it.
    fn leave_unlisted(&mut self, folder: &Path) {
        self.index.set(folder, Record::default());
    }

    fn remove(&mut self, folder: &Path) {
        self.index.remove(folder);
        if let Some(watcher) = &mut self.watcher {
            watcher.forget(folder);
        }
    }

    /// None if the file has no other name that counts.
    fn link(&mut self, path: &Path, status: &Status) -> Result<Option<Link>> {
        let names = status.link_count - self.own_links.count(path, status)?;
        let link = Link {
            name: path.file_name().unwrap_or_default().to_owned(),
            device: status.device,
            inode: status.stamp.inode,
            names,
            size: status.stamp.size,
            owner: status.owner.uid,
            mode: status.mode,
        };
        Ok((names > 1).then_some(link))
    }
}

impl Visitor for Search<'_, '_> {
    type Context = ();
    type Error = Error;

    fn before_listing(&mut self, path: &Path, folder: &Unlisted) {
        if let Some(watcher) = &mut self.watcher {
            watcher.before_listing(self.area, path, folder);
        }
    }

    fn visit(&mut self, path: &Path, listing: &Listing, (): ()) -> Result<Vec<Subfolder<()>>> {
        self.listed.insert(path.to_owned());
        self.entries_listed += listing.names().len();
        self.progress.step(format_args!("looking for hard links: {} files so far", self.entries_listed))?;
        let mut links = Vec::new();
        let mut subfolders = Vec::new();
        for entry in listing.entries() {
            let status = match entry.status {
                Ok(Some(status)) => status,
                Ok(None) => continue,
                // Such as another user's FUSE mount.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => continue,
                Err(error) => return Err(cannot_search(&path.join(entry.name), error)),
            };
            if status.kind == Kind::File && status.stamp.has_other_names {
                links.extend(self.link(&path.join(entry.name), status)?);
            } else if status.kind == Kind::Folder {
                let inner = path.join(entry.name);
                if self.listed.contains(&inner) || self.index.get(&inner).is_some_and(|it| it.stamp == status.stamp) {
                    continue;
                }
                if self.area.has_writable_in(&inner) {
                    subfolders.push(Subfolder { name: entry.name.to_owned(), context: () });
                } else {
                    self.leave_unlisted(&inner);
                }
            }
        }
        let stamp = listing.status.stamp;
        if let Some(earlier) = self.index.get(path) {
            self.has_found_unseen_link |= earlier.stamp == stamp && links.len() > earlier.links.len();
        }
        let stamp = if stamp.is_too_recent(self.began) { stamp.distrusted() } else { stamp };
        self.index.set(path, Record { stamp, entries: listing.names().len(), links });
        Ok(subfolders)
    }

    fn cannot_list(&mut self, path: &Path, error: io::Error, (): ()) -> Result<()> {
        // Another user's folder, such as a database's, must not stop every command. No installer nests so deep.
        if matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidFilename) {
            self.leave_unlisted(path);
        } else if is_absence(&error) || matches!(freshness(path, &Record::default()), Freshness::Gone) {
            self.remove(path);
        } else {
            return Err(cannot_search(path, &error));
        }
        Ok(())
    }
}

fn freshness(folder: &Path, record: &Record) -> Freshness {
    match symlink_details(folder) {
        Ok(found) if !found.is_dir() => Freshness::Gone,
        Ok(found) if FileStamp::from(&found) == record.stamp => Freshness::Current,
        Err(error) if is_absence(&error) => Freshness::Gone,
        Ok(_) | Err(_) => Freshness::Stale,
    }
}

fn cannot_search(path: &Path, error: &io::Error) -> Error {
    Error::new(
        ErrorKind::Io,
        format_args!("cannot search {} for hard links that lead out of the project: {error}", path.display()),
    )
    .with_remedy("repair it, or keep commands from writing there with --protect")
}
