//! Choosing what a trim keeps. The newest entries stay, with their small files. Large files get the room that is left,
//! and of those the ones that change most often come last.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cofferdam_base::error::Result;
use cofferdam_os::portable::{DetailsExt, details};

use super::entries::{Entry, entries};
use super::held::Version;
use super::model::{Body, ContentId, Difference, Fate, Node, Repository, Source, Step, nanos};
use super::objects;
use super::store::Store;
use crate::project::provenance::ledger::repository_folder;

const MAX_AGE: Duration = Duration::from_secs(30 * 24 * 3600);
/// The history is read whole.
pub(super) const MAX_HISTORY: u64 = 128 << 20;
/// About what a path takes in the history.
const ROW: u64 = 128;
/// Of the commands that are not known to have changed anything. A look at the generated folders may yet show that.
const MAX_EMPTY_ENTRIES: usize = 10_000;

/// What is still needed.
#[derive(Clone, Default)]
pub(super) struct Needs {
    /// Also the chunks of large contents.
    pub(super) contents: HashSet<ContentId>,
    pub(super) objects: HashSet<PathBuf>,
    pub(super) held: HashSet<Version>,
    /// The contents that an entry names, and that there is no room for.
    pub(super) given_up: HashSet<ContentId>,
    /// Of the contents that are in our own packs.
    packed_bytes: u64,
    /// Of the objects that take room of their own.
    pub(super) object_bytes: u64,
    /// Of the held files that the project no longer has.
    pub(super) held_bytes: u64,
    /// Where copies of objects have a second name.
    pool: Option<PathBuf>,
}

/// What a node would add to the needs.
#[derive(Default)]
struct Addition {
    contents: Vec<ContentId>,
    object: Option<PathBuf>,
    held: Option<Version>,
    bytes: u64,
}

impl Needs {
    fn addition(&self, store: &Store, path: &Path, node: &Node) -> Result<Addition> {
        let mut addition = Addition::default();
        if let Some(id) = node.content_id().filter(|id| !self.contents.contains(id)) {
            let mut ids = store.packs.chunks_of(&store.place, &id)?;
            ids.push(id);
            ids.sort_unstable();
            ids.dedup();
            ids.retain(|id| !self.contents.contains(id));
            addition.bytes =
                ids.iter().filter_map(|id| store.packs.rows.get(id)).map(|row| u64::from(row.length)).sum();
            addition.contents = ids;
        } else if let Some(version) = Version::of(node).filter(|version| !self.held.contains(version)) {
            if store.manifest.held.contains_key(&version) {
                addition.held = Some(version);
            } else if version.find(&store.place).is_some() {
                addition.held = Some(version);
                addition.bytes = version.size;
            }
        } else if let Body::Object { size } = node.body
            && let Some(name) = objects::name_of(path).filter(|name| !self.objects.contains(name))
        {
            addition.bytes = if self.takes_room(store, &name) { size } else { 0 };
            addition.object = Some(name);
        }
        Ok(addition)
    }

    /// Whether the kept object `name` is a copy, or a link to a file that git has removed.
    fn takes_room(&self, store: &Store, name: &Path) -> bool {
        let Ok(kept) = details(&objects::folder(&store.place).join(name)) else { return false };
        let is_it = |pool: &PathBuf| details(&pool.join(name)).is_ok_and(|pooled| pooled.ino() == kept.ino());
        kept.nlink() == 1 || self.pool.as_ref().is_some_and(is_it)
    }

    fn take(&mut self, Addition { contents, object, held, bytes }: Addition) {
        if object.is_some() {
            self.object_bytes += bytes;
        } else if held.is_some() {
            self.held_bytes += bytes;
        } else {
            self.packed_bytes += bytes;
        }
        self.contents.extend(contents);
        self.objects.extend(object);
        self.held.extend(held);
    }

    fn add(&mut self, store: &Store, path: &Path, node: &Node) -> Result<()> {
        let addition = self.addition(store, path, node)?;
        self.take(addition);
        Ok(())
    }

    fn bytes(&self) -> u64 {
        self.packed_bytes + self.object_bytes + self.held_bytes
    }
}

/// A version of a large file in an entry that stays.
struct LargeVersion<'a> {
    path: &'a Path,
    node: &'a Node,
    entry: u64,
}

fn is_large(store: &Store, node: &Node) -> bool {
    let row = node.content_id().and_then(|id| store.packs.rows.get(&id));
    row.is_some_and(|row| row.is_large()) || Version::of(node).is_some()
}

fn nodes_of<'a>(entry: &Entry<'_>, steps: &'a [Step]) -> Vec<(&'a Path, &'a Node)> {
    let differences = entry.steps.iter().flat_map(|&index| steps[index].differences());
    differences.flat_map(|file: &Difference| file.nodes().map(|node| (file.path.as_path(), node))).collect()
}

/// The steps that stay, and all that they and the project's present files need.
pub(super) fn choose(store: &mut Store) -> Result<(Vec<Step>, Needs)> {
    let pool = repository_folder(&store.place.state, &store.place.top).ok().map(|it| objects::pool_of(&it));
    let mut needs = Needs { pool, ..Needs::default() };
    for (folder, listing) in store.manifest.listings() {
        for (name, seen) in listing {
            needs.add(store, &Path::new(folder).join(name), &seen.node)?;
        }
    }
    for file in store.spans.iter().flat_map(|span| &span.expected) {
        file.nodes().try_for_each(|node| needs.add(store, &file.path, node))?;
    }
    let mut steps = store.steps()?;
    let at_work = store.spans.iter().filter(|span| span.author.source != Source::Background);
    let open: HashSet<u64> = at_work.map(|span| span.author.id).collect();
    drop_everyday_git_files(&mut steps, &open);

    let choice = choose_entries(store, &steps, &open, &mut needs)?;
    store.head.forgotten = store.head.forgotten.max(choice.forgotten);
    for step in &mut steps {
        step.authors.retain(|author| choice.kept.contains(&author.id));
    }
    steps.retain(|step| !step.authors.is_empty());
    Ok((steps, needs))
}

/// The files of git's everyday work are only ever put back along with the making or the loss of their folder.
fn drop_everyday_git_files(steps: &mut [Step], open: &HashSet<u64>) {
    let whole = steps.iter().flat_map(|step| &step.repositories).filter(|it| it.fate > Fate::Damaged);
    let whole: HashSet<_> = whole.map(|it| it.folder.clone()).collect();
    let closed = steps.iter_mut().filter(|step| !step.authors.iter().any(|author| open.contains(&author.id)));
    for repository in closed.flat_map(|step| &mut step.repositories) {
        if repository.fate == Fate::Used && !whole.contains(&repository.folder) {
            repository.files.clear();
        }
    }
}

/// The objects of the project's own repository, if that was destroyed. They take no more room than they did before.
fn objects_of_destroyed_repository(steps: &[Step], oldest: i64) -> HashSet<PathBuf> {
    let is_own = |part: &&Repository| {
        part.fate == Fate::Destroyed && (part.folder == Path::new(".git") || part.folder.is_absolute())
    };
    let recent = steps.iter().filter(|step| step.authors.iter().any(|author| author.began > oldest));
    let lost = recent.flat_map(|step| &step.repositories).rfind(is_own);
    lost.iter().flat_map(|part| &part.files).filter_map(|file| objects::name_of(&file.path)).collect()
}

#[derive(Default)]
struct Choice {
    kept: HashSet<u64>,
    /// The highest id of an entry that had changes, and goes.
    forgotten: u64,
}

fn choose_entries(store: &Store, steps: &[Step], open: &HashSet<u64>, needs: &mut Needs) -> Result<Choice> {
    let oldest = nanos(SystemTime::now() - MAX_AGE);
    let present = needs.bytes();
    let budget = (store.limit / 2).saturating_sub(present).max(store.limit / 5);
    let free = objects_of_destroyed_repository(steps, oldest);
    let mut trial = needs.clone();
    trial.objects.extend(free.iter().cloned());
    let mut choice = Choice::default();
    let mut large = Vec::new();
    let mut rows = 0;
    let mut empty_entries = 0;
    let mut has_last_command = false;
    // What the last command needs stays, whatever that takes, and so costs the others nothing.
    let mut last_commands_bytes = 0;
    let mut is_full = false;
    for entry in entries(steps).iter().rev() {
        let author = entry.author;
        let nodes = nodes_of(entry, steps);
        if !entry.has_done_anything(steps, &|_| true) && author.undoes.is_empty() {
            empty_entries += 1;
            if empty_entries <= MAX_EMPTY_ENTRIES && author.began > oldest {
                choice.kept.insert(author.id);
            }
            continue;
        }
        let is_last_command = !has_last_command && author.source == Source::Command;
        let stays_whole = is_last_command || open.contains(&author.id);
        let bytes_before = trial.bytes();
        for &(path, node) in nodes.iter().filter(|(_, node)| stays_whole || !is_large(store, node)) {
            trial.add(store, path, node)?;
        }
        if is_last_command {
            last_commands_bytes = trial.bytes() - bytes_before;
        }
        rows += ROW * (1 + nodes.len() as u64 / 2);
        let spent = trial.bytes() - present - last_commands_bytes + rows;
        is_full |= has_last_command && (spent > budget || rows > MAX_HISTORY / 2);
        has_last_command |= is_last_command;
        if !open.contains(&author.id) && (is_full || author.began <= oldest) {
            choice.forgotten = choice.forgotten.max(author.id);
            continue;
        }
        choice.kept.insert(author.id);
        for (path, node) in nodes {
            needs.objects.extend(objects::name_of(path).filter(|name| free.contains(name)));
            if stays_whole || !is_large(store, node) {
                needs.add(store, path, node)?;
            } else {
                large.push(LargeVersion { path, node, entry: author.id });
            }
        }
    }
    let room = (present + budget).saturating_sub(needs.bytes() + rows);
    add_large_versions(store, large, room, needs)?;
    Ok(choice)
}

fn add_large_versions(store: &Store, mut large: Vec<LargeVersion<'_>>, mut room: u64, needs: &mut Needs) -> Result<()> {
    let mut versions_of = HashMap::<&Path, usize>::new();
    for version in &large {
        *versions_of.entry(version.path).or_default() += 1;
    }
    large.sort_by_key(|version| (versions_of[version.path], Reverse(version.entry)));
    for LargeVersion { path, node, .. } in large {
        let addition = needs.addition(store, path, node)?;
        let is_given_up = node.content_id().is_some_and(|id| !store.packs.has(&id));
        match room.checked_sub(addition.bytes) {
            Some(rest) if !is_given_up => {
                room = rest;
                needs.take(addition);
            }
            Some(_) | None => needs.given_up.extend(node.content_id()),
        }
    }
    Ok(())
}
