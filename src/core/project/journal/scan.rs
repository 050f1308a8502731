//! Bringing the manifest up to date with the disk, and finding what differs.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;

use cofferdam_base::error::{Error, Result, session_ended};
use cofferdam_os::events::Events;
use cofferdam_os::folder::{Kind, OpenFolder, Status};
use cofferdam_os::portable::{OsStrExt, symlink_details};
use cofferdam_os::stamp::{CLOCK_LAG, born};
use tokio_util::sync::CancellationToken;

use super::checkouts::{Checkouts, Level};
use super::folders::{Folders, name_of};
use super::listing::{Listed, Lister, list};
use super::manifest::split;
use super::model::{Body, Difference, Seen, Skipped, nanos};
use super::reading::{Known, Reader};
use super::scope::is_gits;

const MAX_PATHS: usize = 2_000_000;
/// Each folder on the way is held open.
const MAX_DEPTH: usize = 200;
const MAX_PATH: usize = 3_000;
/// This many of a folder's folders are listed ahead of their turn, down to this depth.
const AHEAD: usize = 10;

/// What lasts from one scan to the next.
#[derive(Default)]
pub(super) struct Watch {
    pub(super) events: Events,
    checkouts: Checkouts,
}

impl Watch {
    pub(super) fn with(events: Events) -> Self {
        Self { events, checkouts: Checkouts::default() }
    }
}

struct Scan<'a, 'b> {
    reader: &'a mut Reader<'b>,
    watch: &'a mut Watch,
    stop: &'a CancellationToken,
    /// Whether all is looked at while nothing runs. Only then is git's index trusted, or a recorded file given up.
    is_fresh: bool,
    lister: Option<Lister>,
    differences: Vec<Difference>,
    /// The numbers of changed files that have other names too.
    linked: HashSet<u64>,
    /// The numbers of recorded files that have left their paths.
    departed: HashSet<u64>,
    /// The differences at which another file has come to be, each with its number.
    arrived: Vec<(usize, u64)>,
}

/// What a path takes from the folder that it is in.
#[derive(Clone, Copy)]
struct Context<'a> {
    /// None in a git folder.
    level: Option<&'a Level>,
    is_deep: bool,
    /// False where nothing was known of what was there before.
    is_compared: bool,
    is_protected: bool,
    depth: usize,
}

/// Looks at the paths in `changed`, or at everything. Returns what differs, if someone has been at work `since` some time.
pub(super) fn scan(
    reader: &mut Reader<'_>,
    watch: &mut Watch,
    mut changed: Option<BTreeSet<PathBuf>>,
    since: Option<i64>,
    stop: &CancellationToken,
) -> Result<Vec<Difference>> {
    let is_compared = since.is_some();
    let has = |is_it: fn(&Path) -> bool| changed.as_ref().is_none_or(|paths| paths.iter().any(|path| is_it(path)));
    let has_new_lists = has(|path| path.ends_with(".gitignore") || path.ends_with("info/exclude"));
    if has_new_lists || has(|path| path.ends_with(".git") || (path.ends_with("index") && is_gits(path, false))) {
        watch.checkouts = Checkouts::default();
        changed.iter_mut().for_each(|paths| paths.extend(reader.store.manifest.skipped.iter().cloned()));
    }
    let changed = changed.filter(|_| is_compared || !has_new_lists);
    if changed.as_ref().is_some_and(BTreeSet::is_empty) {
        return Ok(Vec::new());
    }
    let (mut folders, is_whole) = (Folders::new(reader.store.open_top()?), changed.is_none());
    // Git's objects first, so that the files which they hold need no copy.
    let tops = reader.scope.git_folder.iter().cloned().chain([PathBuf::new()]);
    let paths: Vec<_> = changed.map_or_else(|| tops.collect(), |paths| paths.into_iter().collect());
    let (differences, linked, departed, arrived) = Default::default();
    let mut scan = Scan {
        reader,
        watch,
        stop,
        is_fresh: is_whole && !is_compared,
        lister: is_whole.then(Lister::start).and_then(Result::ok),
        differences,
        linked,
        departed,
        arrived,
    };
    scan.visit_all(&mut folders, paths, is_whole, is_compared)?;
    if is_whole {
        // It is large, and most commands do not need it.
        scan.watch.checkouts = Checkouts::default();
    } else {
        let others = scan.other_names();
        scan.visit_all(&mut folders, others, false, is_compared)?;
    }
    Ok(scan.finish(since.unwrap_or_default()))
}

impl Scan<'_, '_> {
    fn visit_all(
        &mut self,
        folders: &mut Folders,
        paths: Vec<PathBuf>,
        is_deep: bool,
        is_compared: bool,
    ) -> Result<()> {
        let (scope, mut last_listed) = (self.reader.scope, None::<PathBuf>);
        for path in paths {
            let (above, is_top) = (split(&path).0, path == Path::new("") || Some(&path) == scope.git_folder.as_ref());
            let is_in_view = is_top || self.reader.store.manifest.get(above).is_some_and(|it| it.node.is_folder());
            if !is_in_view
                || last_listed
                    .as_ref()
                    .is_some_and(|top| path.starts_with(top) && path.is_absolute() == top.is_absolute())
            {
                continue;
            }
            let level = (!is_top && !is_gits(&path, false)).then(|| self.level(above, None));
            let (is_protected, depth) = (scope.protected_over(&path).is_some(), path.iter().count());
            let context = Context { level: level.as_deref(), is_deep, is_compared, is_protected, depth };
            match folders.holding(&path) {
                Ok(Some(folder)) => {
                    let status = folder.status(name_of(&path));
                    if self.visit(&folder, &path, (&status, None), context)? {
                        last_listed = Some(path);
                    }
                }
                Ok(None) => self.remove(&path, is_compared),
                // What cannot be looked at stays as it was last seen.
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn level(&mut self, folder: &Path, names: Option<&[OsString]>) -> std::sync::Arc<Level> {
        let (scope, top) = (self.reader.scope, &self.reader.store.place.top);
        self.watch.checkouts.level(&scope.real(folder), names, top, &scope.host)
    }

    /// True if it is a folder, and all in it has been looked at.
    fn visit(
        &mut self,
        folder: &OpenFolder,
        path: &Path,
        (status, listed): (&io::Result<Option<Status>>, Option<Listed>),
        mut context: Context<'_>,
    ) -> Result<bool> {
        let status = match status {
            Ok(Some(status)) => *status,
            Ok(None) => {
                self.remove(path, context.is_compared);
                return Ok(false);
            }
            Err(_) => return Ok(false),
        };
        let (earlier, real) = (self.reader.store.manifest.get(path).cloned(), self.reader.scope.real(path));
        let is_recorded = earlier.as_ref().is_some_and(|earlier| !earlier.node.is_skipped());
        if let Some(why) = self.reason_to_skip((path, &real), &status, is_recorded, context) {
            let seen = self.reader.skipped(why, path, &status);
            let is_news = context.is_compared && (!is_recorded || why == Skipped::Other);
            return self.set(path, earlier, seen, is_news).map(|()| false);
        }
        context.is_compared &= earlier.is_none() || is_recorded;
        context.is_protected |= self.reader.scope.is_marked_protected(path);
        if status.kind == Kind::Folder {
            return self.visit_folder(folder, path, (&status, earlier, listed), context);
        }
        let (stamp, store) = (status.stamp, &self.reader.store);
        let tries_again = self.is_fresh && store.head.used + status.stamp.size < store.limit / 2;
        let seen = match earlier.as_ref().filter(|_| is_recorded) {
            Some(Seen { node, stamp: old })
                if node.identity().is_some() && !tries_again && stamp.shows_no_write_since(*old) =>
            {
                Some(self.reader.seen(node.body.clone(), &status))
            }
            // A write through a mapping need not change a file's stamp, so one with an event is read in any case.
            Some(seen) if context.is_deep && seen.stamp == stamp && seen.node.identity().is_none() => return Ok(false),
            _ => {
                // A command can write the index, and so must not choose by it what comes back at a protected path.
                let level = context.level.filter(|_| self.is_fresh && !context.is_protected);
                let indexed = level.and_then(|level| level.indexed(&real, &status));
                let has_had_other_names =
                    status.stamp.has_other_names || earlier.as_ref().is_some_and(|it| it.stamp.has_other_names);
                self.linked.extend((has_had_other_names && context.level.is_some()).then_some(status.stamp.inode));
                self.reader.read(
                    folder,
                    path,
                    &status,
                    Known { earlier: earlier.as_ref(), indexed, is_forbidden: false },
                )?
            }
        };
        match seen {
            Some(seen) => self.set(path, earlier, seen, context.is_compared)?,
            None => self.remove(path, context.is_compared),
        }
        Ok(false)
    }

    fn reason_to_skip(
        &self,
        (path, real): (&Path, &Path),
        status: &Status,
        is_recorded: bool,
        context: Context<'_>,
    ) -> Option<Skipped> {
        let (is_folder, name) = (status.kind == Kind::Folder, name_of(path).as_bytes());
        let is_gits_draft =
            || !is_folder && (name.ends_with(b".lock") || name.starts_with(b"tmp_") || name == b"gc.pid");
        match context.level {
            _ if name == b"." => None,
            _ if self.reader.scope.forbids(path, is_folder) => Some(Skipped::Forbidden),
            _ if status.kind == Kind::Other || context.depth > MAX_DEPTH || path.as_os_str().len() > MAX_PATH => {
                Some(Skipped::Other)
            }
            // A branch may have any such name.
            None if is_gits_draft() && (name.ends_with(b".lock") || !path.iter().any(|step| step == "refs")) => {
                Some(Skipped::Other)
            }
            // Or a command could list a file in `.gitignore` first, and then overwrite it for good.
            Some(_) if (is_recorded && !self.is_fresh) || name == b".git" => None,
            Some(level) if level.leaves_out(real, is_folder) => Some(Skipped::Ignored),
            Some(_) | None => None,
        }
    }

    fn visit_folder(
        &mut self,
        parent: &OpenFolder,
        path: &Path,
        (status, earlier, listed): (&Status, Option<Seen>, Option<Listed>),
        context: Context<'_>,
    ) -> Result<bool> {
        let seen = self.reader.seen(Body::Folder, status);
        let was_folder = earlier.as_ref().is_some_and(|earlier| earlier.node.is_folder());
        let is_as_it_was = earlier.as_ref().is_some_and(|earlier| earlier.node == seen.node);
        let listed = match listed.ok_or_else(|| self.open(parent, path, status)) {
            Err(Some((_, true))) if is_as_it_was && !context.is_deep => return Ok(false),
            Err(opened) => opened.and_then(|(folder, _)| list(folder)),
            Ok(listed) => Some(listed),
        };
        let Some(listed) = listed else {
            // What was in it stays as it was last seen.
            let seen = if was_folder { seen } else { self.reader.skipped(Skipped::Other, path, status) };
            return self.set(path, earlier, seen, context.is_compared).map(|()| false);
        };
        if self.stop.is_cancelled() {
            return Err(session_ended());
        }
        self.set(path, earlier, seen, context.is_compared)?;
        let known = self.reader.store.manifest.listing(path).into_iter().flat_map(|listing| listing.keys());
        for name in known
            .filter(|name| !name.is_empty() && listed.names.binary_search(name).is_err())
            .cloned()
            .collect::<Vec<_>>()
        {
            self.remove(&path.join(name), context.is_compared);
        }
        let level = (!is_gits(path, true)).then(|| self.level(path, Some(&listed.names)));
        let context = Context { level: level.as_deref(), is_deep: true, depth: context.depth + 1, ..context };
        self.visit_entries(path, &listed, context).map(|()| true)
    }

    /// The folder at `path`, now watched, and whether it was before. None if we may not look into it.
    fn open(&mut self, parent: &OpenFolder, path: &Path, status: &Status) -> Option<(OpenFolder, bool)> {
        let folder = parent.folder(name_of(path)).ok()?.filter(|folder| folder.status(".".as_ref()).is_ok())?;
        let was_watched = self.watch.events.watch(&folder, status.device, path);
        Some((folder, was_watched))
    }

    fn visit_entries(
        &mut self,
        path: &Path,
        Listed { folder, names, statuses }: &Listed,
        context: Context<'_>,
    ) -> Result<()> {
        let mut entries: Vec<_> = names.iter().zip(statuses).collect();
        entries.sort_by_key(|(name, _)| *name != ".git");
        let (mut to_come, mut ordered) = (entries.iter().filter(|_| context.depth <= AHEAD), VecDeque::new());
        for &(name, status) in &entries {
            while ordered.len() < AHEAD
                && let Some(&(name, status)) = to_come.next()
            {
                if let Ok(Some(status @ Status { kind: Kind::Folder, .. })) = status {
                    ordered.extend(self.order(folder, &path.join(name), status, context).map(|answer| (name, answer)));
                }
            }
            let listed = ordered.pop_front_if(|(next, _)| *next == name).and_then(|(_, answer)| answer.recv().ok()?);
            self.visit(folder, &path.join(name), (status, listed), context)?;
        }
        Ok(())
    }

    fn order(
        &mut self,
        parent: &OpenFolder,
        path: &Path,
        status: &Status,
        context: Context<'_>,
    ) -> Option<Receiver<Option<Listed>>> {
        if self.lister.is_none()
            || self.reason_to_skip((path, &self.reader.scope.real(path)), status, false, context).is_some()
        {
            return None;
        }
        let (folder, _) = self.open(parent, path, status)?;
        self.lister.as_ref()?.order(folder)
    }

    fn set(&mut self, path: &Path, earlier: Option<Seen>, mut seen: Seen, is_compared: bool) -> Result<()> {
        match &earlier {
            Some(earlier) if earlier.node.body == seen.node.body => seen.node.is_suspect = earlier.node.is_suspect,
            Some(earlier) if earlier.node.is_folder() => self.remove_all_in(path, is_compared),
            Some(_) | None => {}
        }
        if earlier.as_ref() == Some(&seen) {
            return Ok(());
        }
        let is_another = earlier.as_ref().is_none_or(|earlier| earlier.stamp.inode != seen.stamp.inode);
        earlier.iter().filter(|_| is_another).for_each(|earlier| self.depart(earlier));
        let before = earlier.map(|earlier| earlier.node);
        if is_compared && before.as_ref() != Some(&seen.node) {
            if is_another && seen.node.identity().is_none() && !seen.stamp.has_other_names {
                self.arrived.push((self.differences.len(), seen.stamp.inode));
            }
            self.differences.push(Difference { path: path.into(), before, after: Some(seen.node.clone()) });
        }
        self.reader.store.manifest.set(path, Some(seen));
        if self.reader.store.manifest.count > MAX_PATHS {
            let message = format_args!("the project has over {MAX_PATHS} files that git does not ignore");
            return Err(Error::invalid(message, "list their folders in .gitignore, or use --no-track"));
        }
        Ok(())
    }

    fn remove_all_in(&mut self, folder: &Path, is_compared: bool) {
        let names = self.reader.store.manifest.listing(folder).into_iter().flat_map(|listing| listing.keys());
        for name in names.filter(|name| !name.is_empty()).cloned().collect::<Vec<_>>() {
            self.remove(&folder.join(name), is_compared);
        }
    }

    fn remove(&mut self, path: &Path, is_compared: bool) {
        let Some(earlier) = self.reader.store.manifest.get(path).cloned() else { return };
        match earlier.node.body {
            Body::Folder => self.remove_all_in(path, is_compared),
            // If we have a link to it, that now takes room.
            Body::Object { size } => self.reader.store.head.used += size,
            Body::File(_) | Body::Link(_) | Body::Unkept { .. } | Body::Skipped { .. } => {}
        }
        self.depart(&earlier);
        self.reader.store.manifest.set(path, None);
        if is_compared {
            self.differences.push(Difference { path: path.into(), before: Some(earlier.node), after: None });
        }
    }

    fn other_names(&mut self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for (folder, listing) in self.reader.store.manifest.listings().take_while(|_| !self.linked.is_empty()) {
            let linked = listing.iter().filter(|(_, seen)| self.linked.contains(&seen.stamp.inode));
            paths.extend(linked.map(|(name, _)| Path::new(folder).join(name)));
        }
        paths
    }

    /// The kernel reports a write only under the name that it was made through, which may have gone since.
    fn depart(&mut self, earlier: &Seen) {
        let is_object = matches!(earlier.node.body, Body::Object { .. });
        self.linked.extend((earlier.stamp.has_other_names && !is_object).then_some(earlier.stamp.inode));
        self.departed.extend((!earlier.node.is_skipped()).then_some(earlier.stamp.inode));
    }

    /// What was ignored under one name is not a command's own under another, and undo must not delete it.
    fn finish(mut self, since: i64) -> Vec<Difference> {
        for &(index, _) in self.arrived.iter().filter(|(_, inode)| !self.departed.contains(inode)) {
            let Difference { path, after, .. } = &mut self.differences[index];
            let is_older =
                symlink_details(&self.reader.scope.real(path)).is_ok_and(|it| nanos(born(&it) + CLOCK_LAG) < since);
            after.iter_mut().for_each(|node| node.is_moved_in = is_older);
        }
        self.differences
    }
}
