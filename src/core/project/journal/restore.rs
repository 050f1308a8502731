//! Carrying out an undo's plan. Each file is written under another name and then put in place, so none is ever half there.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::unless_absent;
use cofferdam_os::folder::{Kind, OpenFolder};
use cofferdam_os::identity::Ids;
use cofferdam_os::portable::set_mode_of;
use cofferdam_os::stamp::FileStamp;

use super::folders::{Folders, name_of};
use super::history;
use super::model::{Body, Difference, Node, Repository, Source, Step};
use super::objects::{self, MAX_COPIED};
use super::plan::{Plan, Why};
use super::reading::Reader;
use super::scope::Scope;
use super::store::Store;

fn draft_name(id: u64) -> OsString {
    format!(".cofferdam-undo-{id}").into()
}

fn kept_object(store: &Store, path: &Path) -> PathBuf {
    objects::folder(&store.place).join(objects::name_of(path).unwrap_or_default())
}

/// Fails unless the journal has, whole, all that `plan` is to write and all that it is to remove.
pub(super) fn check_contents(store: &mut Store, plan: &Plan) -> Result<()> {
    let mut checked = BTreeSet::new();
    for (path, node) in plan.changes.iter().flat_map(|change| change.nodes().map(|node| (&change.path, node))) {
        match node.body {
            Body::File(id) if checked.insert(id) => drop(store.content(&id)?),
            Body::Object { .. } => {
                let kept = kept_object(store, path);
                if unless_absent(objects::is_whole(&kept)).on("read", &kept)? != Some(true) {
                    return Err(store
                        .place
                        .damaged(format_args!("its copy of {} is missing or has changed", path.display())));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

pub(super) struct Restorer {
    pub(super) folders: Folders,
    /// The modes that folders are to be left with.
    pub(super) modes: BTreeMap<PathBuf, u16>,
    /// What each path was when the plan was made.
    pub(super) stamps: HashMap<PathBuf, FileStamp>,
    /// Those whose old content has been removed.
    cleared: BTreeSet<PathBuf>,
    pub(super) failed: BTreeMap<PathBuf, Why>,
}

impl Restorer {
    pub(super) fn new(store: &Store) -> Result<Self> {
        let (modes, stamps, cleared, failed) = Default::default();
        Ok(Self { folders: Folders::new(store.open_top()?), modes, stamps, cleared, failed })
    }

    /// Lets us into the folders above `paths`, until [`set_modes`](Self::set_modes). Where it cannot, a later step says so.
    pub(super) fn open_up<'a>(&mut self, paths: impl Iterator<Item = &'a Path>) {
        let above: BTreeSet<_> =
            paths.flat_map(|path| path.ancestors().skip(1)).filter(|path| path.is_relative()).collect();
        for path in above {
            if let Ok(Some(parent)) = self.folders.holding(path)
                && let Ok(Some(found)) = parent.status(name_of(path))
                && found.kind == Kind::Folder
                && found.mode & 0o700 != 0o700
                && parent.set_folder_mode(name_of(path), found.mode | 0o700).is_ok()
            {
                self.modes.insert(path.into(), found.mode);
            }
        }
    }

    pub(super) fn set_modes(&mut self) {
        for (path, mode) in std::mem::take(&mut self.modes).into_iter().rev() {
            self.attempt(&path, |it| it.parent(&path)?.set_folder_mode(name_of(&path), mode).map(|()| None));
        }
    }

    /// What is only in the way of nothing goes last, so that a full disk stops this before it has removed anything needlessly.
    pub(super) fn apply(&mut self, store: &mut Store, plan: &Plan, id: u64) {
        let is_folder = |node: &Option<Node>| node.as_ref().map(Node::is_folder);
        let moved: BTreeSet<_> = plan.moves.values().collect();
        let is_removed = |change: &&Difference| {
            change.before.is_some()
                && !moved.contains(&change.path)
                && (is_folder(&change.before) != is_folder(&change.after) || plan.moves.contains_key(&change.path))
        };
        let needed: BTreeSet<_> = plan
            .changes
            .iter()
            .filter(is_removed)
            .filter(|it| it.after.is_some())
            .map(|it| it.path.as_path())
            .collect();
        let (first, last): (Vec<_>, Vec<_>) = plan
            .changes
            .iter()
            .rev()
            .filter(is_removed)
            .partition(|it| it.path.ancestors().any(|above| needed.contains(above)));
        first.into_iter().for_each(|change| self.attempt(&change.path, |it| it.remove(change)));
        for (to, from) in &plan.moves {
            self.attempt(to, |it| it.move_back(from, to));
            self.failed.extend(self.failed.get(to).cloned().map(|why| (from.clone(), why)));
        }
        // Until its HEAD is back, git does not take half a repository for one.
        let (heads, others): (Vec<_>, Vec<_>) = plan
            .changes
            .iter()
            .partition(|change| change.path.ends_with("HEAD") && is_folder(&change.after) == Some(false));
        for change in others.into_iter().chain(heads) {
            if let Some(node) = change.after.as_ref().filter(|node| node.identity().is_none()) {
                self.attempt(&change.path, |it| it.put(store, change, node, &draft_name(id)));
            }
        }
        let is_sound = !self.failed.values().any(|why| matches!(why, Why::Failed(_)));
        for change in last {
            // It may be the only copy that is left, under the name that a rename gave it.
            let spared = Why::Failed("other files could not be put back, so it was not removed".into());
            self.attempt(&change.path, |it| if is_sound { it.remove(change) } else { Ok(Some(spared)) });
        }
    }

    fn attempt(&mut self, path: &Path, work: impl FnOnce(&mut Self) -> io::Result<Option<Why>>) {
        if !self.failed.contains_key(path) {
            let why = work(self).unwrap_or_else(|error| match error.kind() {
                io::ErrorKind::AlreadyExists => Some(Why::ChangedSince),
                io::ErrorKind::DirectoryNotEmpty => Some(Why::NotEmpty),
                _ => Some(Why::Failed(error.to_string())),
            });
            self.failed.extend(why.map(|why| (path.to_owned(), why)));
        }
    }

    /// What is at the path of `change` after all this.
    pub(super) fn outcome(&self, change: &Difference) -> Option<Node> {
        match self.failed.get(&change.path) {
            None => change.after.clone(),
            Some(_) if self.cleared.contains(&change.path) => None,
            Some(_) => change.before.clone(),
        }
    }

    /// The folder that holds `path`, made if it is missing.
    fn parent(&mut self, path: &Path) -> io::Result<Rc<OpenFolder>> {
        if let Some(folder) = self.folders.holding(path)? {
            return Ok(folder);
        }
        let folder = path.parent().unwrap_or(path);
        let above = self.parent(folder)?;
        if above.status(name_of(folder))?.is_some() {
            return Err(io::Error::other(format!("{} is not a folder", folder.display())));
        }
        above.create_folder(name_of(folder), 0o777)?;
        above.status(".".as_ref())?.map_or(Ok(()), |found| give(&above, name_of(folder), found.owner))?;
        self.folders.holding(path)?.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn is_as_planned(&self, folder: &OpenFolder, path: &Path) -> io::Result<bool> {
        let now = folder.status(name_of(path))?.map(|status| status.stamp);
        Ok(now.zip(self.stamps.get(path)).is_some_and(|(now, &then)| now.shows_no_write_since(then)))
    }

    fn remove(&mut self, change: &Difference) -> io::Result<Option<Why>> {
        let (path, Some(folder)) = (&change.path, self.folders.holding(&change.path)?) else {
            return Ok(Some(Why::ChangedSince));
        };
        if change.before.as_ref().is_some_and(Node::is_folder) {
            folder.remove_folder(name_of(path))?;
            self.folders.forget(path);
            self.modes.remove(path);
        } else if self.is_as_planned(&folder, path)? {
            folder.remove_file(name_of(path))?;
        } else {
            return Ok(Some(Why::ChangedSince));
        }
        self.cleared.insert(path.clone());
        Ok(None)
    }

    fn move_back(&mut self, from: &Path, to: &Path) -> io::Result<Option<Why>> {
        let Some(source) = self.folders.holding(from)? else { return Ok(Some(Why::ChangedSince)) };
        source.rename(name_of(from), &*self.parent(to)?, name_of(to))?;
        self.cleared.insert(from.into());
        Ok(None)
    }

    fn put(&mut self, store: &mut Store, change: &Difference, node: &Node, draft: &OsStr) -> io::Result<Option<Why>> {
        let (path, name, owner) = (&change.path, name_of(&change.path), Ids { uid: node.owner.0, gid: node.owner.1 });
        let (folder, is_there) = (self.parent(path)?, change.before.is_some() && !self.cleared.contains(path));
        if node.is_folder() {
            if !is_there {
                // It may have been made for something that was moved back into it.
                if folder.status(name)?.is_none_or(|found| found.kind != Kind::Folder) {
                    folder.create_folder(name, 0o777)?;
                }
                give(&folder, name, owner)?;
                folder.set_folder_mode(name, node.mode | 0o700)?;
            }
            self.modes.insert(path.clone(), node.mode);
            return Ok(None);
        }
        let placed = write(store, &folder, draft, (path, node, owner)).and_then(|()| match is_there {
            false => folder.rename(draft, &folder, name).map(|()| None),
            true if self.is_as_planned(&folder, path)? => folder.rename_over(draft, name).map(|()| None),
            true => Ok(Some(Why::ChangedSince)),
        });
        if !matches!(placed, Ok(None)) {
            folder.remove_file(draft)?;
        }
        placed
    }
}

fn give(folder: &OpenFolder, name: &OsStr, owner: Ids) -> io::Result<()> {
    if owner == Ids::current() { Ok(()) } else { folder.try_chown(name, owner) }
}

fn write(
    store: &mut Store,
    folder: &OpenFolder,
    name: &OsStr,
    (path, node, owner): (&Path, &Node, Ids),
) -> io::Result<()> {
    let file = match &node.body {
        Body::Link(text) => return folder.create_link(name, text).and_then(|()| give(folder, name, owner)),
        Body::Object { size } if *size > MAX_COPIED && folder.link_in(&kept_object(store, path), name).is_ok() => {
            File::open(kept_object(store, path))?
        }
        Body::Object { .. } => {
            let mut file = folder.create_file(name)?;
            io::copy(&mut File::open(kept_object(store, path))?, &mut file).map(|_| file)?
        }
        Body::File(id) => {
            let (content, mut file) = (store.content(id).map_err(io::Error::other)?, folder.create_file(name)?);
            file.write_all(&content).map(|()| file)?
        }
        Body::Folder | Body::Unkept { .. } | Body::Skipped { .. } => return Err(io::Error::other("it has no content")),
    };
    give(folder, name, owner)?;
    // No command gets a program that runs as the user, by this way either.
    set_mode_of(&file, u32::from(if node.is_suspect { node.mode & !0o6000 } else { node.mode }))
}

/// The step that takes back what `intended` says was done and was not. `outcome` is what is at a path.
pub(super) fn correction(
    intended: &Step,
    mut outcome: impl FnMut(&Difference) -> Result<Option<Node>>,
) -> Result<Step> {
    let mut correct = |files: &[Difference]| -> Result<Vec<Difference>> {
        let mut wrong = Vec::new();
        for file in files {
            let after = outcome(file)?;
            wrong.extend((after != file.after).then(|| Difference { after, ..file.reversed() }));
        }
        Ok(wrong)
    };
    let mut step =
        Step { authors: intended.authors.clone(), files: correct(&intended.files)?, repositories: Vec::new() };
    for Repository { folder, fate, files, .. } in &intended.repositories {
        let files = correct(files)?;
        step.repositories.extend((!files.is_empty()).then(|| Repository {
            folder: folder.clone(),
            fate: *fate,
            files,
            refs: Vec::new(),
        }));
    }
    Ok(step)
}

/// An undo keeps the lock until it has ended, so one that is still open was killed. Removes its draft, and corrects its entry.
pub(super) fn settle_killed(store: &mut Store, scope: &Scope) -> Result<()> {
    for span in store.head.spans.extract_if(.., |span| span.author.source == Source::Undo).collect::<Vec<_>>() {
        let steps = history::read(&store.place, &store.head, span.first_step)?;
        let Some(intended) = steps.iter().find(|step| step.authors.first().is_some_and(|it| it.id == span.author.id))
        else {
            continue;
        };
        let (mut folders, mut reader) = (Folders::new(store.open_top()?), Reader::new(store, scope));
        let step = correction(intended, |file| {
            if let Ok(Some(folder)) = folders.holding(&file.path) {
                folder.remove_file(&draft_name(span.author.id)).on("remove a half-written file beside", &file.path)?;
            }
            // Anything else is the user's doing.
            let now = reader.read_path(&mut folders, &file.path).map(|found| found.map(|(seen, _)| seen.node));
            Ok(now.ok().filter(|now| *now == file.before || now.is_none()).unwrap_or_else(|| file.after.clone()))
        })?;
        store.add_step(&step)?;
    }
    Ok(())
}
