//! Keeping a journal within its limits: the oldest entries go, and then all content that nothing needs.
//!
//! The next generation is written beside the present one, and only once that counts is anything removed.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{list, look_at};
use cofferdam_os::portable::{DetailsExt, details};

use super::entries::entries;
use super::history;
use super::model::{Body, ContentId, Difference, Fate, Node, Repository, Source, Step, nanos};
use super::objects::{self, Objects};
use super::packs::{self, Packs};
use super::place::ENDED;
use super::store::{MAX_FILE, Store};
use crate::state;

const MAX_AGE: Duration = Duration::from_secs(30 * 24 * 3600);
const INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// The history is read whole.
const MAX_HISTORY: u64 = 128 << 20;
/// About what a path takes in the history.
const ROW: u64 = 128;

pub(super) fn is_due(Store { head, limit, .. }: &Store) -> bool {
    (head.used > limit / 4 * 3 && head.used > head.trimmed.1 + limit / 16)
        || (head.history_length > MAX_HISTORY && head.used > head.trimmed.1 + MAX_HISTORY / 4)
}

pub(super) fn if_old(store: &mut Store) -> Result<()> {
    if !is_due(store)
        && store.head.trimmed.0 > nanos(SystemTime::now() - INTERVAL)
        && store.place.was_used_within(INTERVAL)?
    {
        return Ok(());
    }
    store.place.write_top()?;
    trim(store)
}

/// What is still needed.
#[derive(Clone, Default)]
struct Needs {
    contents: HashSet<ContentId>,
    objects: HashSet<PathBuf>,
    /// Of the contents that are in our own packs.
    packed_bytes: u64,
    /// Of the objects that take room of their own.
    object_bytes: u64,
}

impl Needs {
    fn add(&mut self, store: &Store, path: &Path, node: &Node) {
        match (&node.body, objects::name_of(path)) {
            (Body::File(id), _) if self.contents.insert(*id) => {
                self.packed_bytes += store.packs.rows.get(id).map_or(0, |row| row.length.into())
            }
            (Body::Object { size }, Some(name)) if self.objects.insert(name.clone()) => {
                let is_ours_alone = details(&objects::folder(&store.place).join(name)).is_ok_and(|it| it.nlink() == 1);
                self.object_bytes += if is_ours_alone { *size } else { 0 };
            }
            _ => {}
        }
    }

    fn add_all<'a>(&mut self, store: &Store, files: impl Iterator<Item = &'a Difference>) {
        files.for_each(|file| file.nodes().for_each(|node| self.add(store, &file.path, node)));
    }

    fn bytes(&self) -> u64 {
        self.packed_bytes + self.object_bytes
    }
}

fn files_of(step: &Step) -> impl Iterator<Item = &Difference> {
    step.files.iter().chain(step.repositories.iter().flat_map(|repository| &repository.files))
}

pub(super) fn trim(store: &mut Store) -> Result<()> {
    store.load_manifest()?;
    store.commit()?;
    store.packs.catch_up(&store.place, &store.head)?;
    let mut needs = Needs::default();
    for (folder, listing) in store.manifest.listings() {
        listing.iter().for_each(|(name, seen)| needs.add(store, &Path::new(folder).join(name), &seen.node));
    }
    needs.add_all(store, store.head.spans.iter().flat_map(|span| &span.expected));
    let steps = choose_steps(store, &mut needs)?;
    let doomed = spare_objects(store, &needs)?;

    let head = &mut store.head;
    (head.generation, head.history_length) = (head.generation + 1, 0);
    steps.iter().try_for_each(|step| history::append(&store.place, head, step))?;
    let packs = repack(store, &needs)?;
    let head = &mut store.head;
    head.used = packs.values().sum::<u64>() + needs.object_bytes + head.history_length + head.index_length;
    head.trimmed = (nanos(SystemTime::now()), head.used);
    store.commit_to_disk()?;
    store.reopen_objects();
    remove_unneeded(store, &packs, doomed)
}

fn choose_steps(store: &mut Store, needs: &mut Needs) -> Result<Vec<Step>> {
    let mut steps = store.steps()?;
    let open: HashSet<_> =
        store.head.spans.iter().filter(|it| it.author.source != Source::Background).map(|it| it.author.id).collect();
    let is_open = |step: &Step| step.authors.iter().any(|author| open.contains(&author.id));
    // What git did in its folder is only ever put back along with the making or the loss of that folder.
    let whole = steps.iter().flat_map(|step| &step.repositories).filter(|it| it.fate > Fate::Damaged);
    let whole: HashSet<_> = whole.map(|it| it.folder.clone()).collect();
    for repository in steps.iter_mut().filter(|step| !is_open(step)).flat_map(|step| &mut step.repositories) {
        repository.files.retain(|_| repository.fate != Fate::Used || whole.contains(&repository.folder));
    }
    let (oldest, mut kept, mut rows, mut is_full) = (nanos(SystemTime::now() - MAX_AGE), HashSet::new(), 0, false);
    let (present, mut has_one) = (needs.bytes(), false);
    let budget = (store.limit / 2).saturating_sub(present).max(store.limit / 5);
    // The objects of the project's own repository take no more room than they did before it was destroyed.
    let is_own = |part: &&Repository| {
        part.fate == Fate::Destroyed && (part.folder == Path::new(".git") || part.folder.is_absolute())
    };
    let lost = steps
        .iter()
        .filter(|step| step.authors.iter().any(|author| author.began > oldest))
        .flat_map(|step| &step.repositories)
        .rfind(is_own);
    let mut trial = needs.clone();
    let free: HashSet<_> =
        lost.iter().flat_map(|part| &part.files).filter_map(|file| objects::name_of(&file.path)).collect();
    trial.objects.extend(free.iter().cloned());
    for entry in entries(&steps).iter().rev() {
        let files = || entry.steps.iter().flat_map(|&index| files_of(&steps[index]));
        trial.add_all(store, files());
        rows += ROW * (1 + files().count() as u64);
        // The last one stays, whatever it takes.
        is_full |= has_one && (trial.bytes() - present + rows > budget || rows > MAX_HISTORY / 2);
        has_one = has_one || (entry.author.source == Source::Command && entry.net(&steps, |_| true).has_changes());
        if open.contains(&entry.author.id) || (!is_full && entry.author.began > oldest) {
            needs
                .objects
                .extend(files().filter_map(|file| objects::name_of(&file.path)).filter(|name| free.contains(name)));
            needs.add_all(store, files());
            kept.insert(entry.author.id);
        } else {
            store.head.forgotten = store.head.forgotten.max(entry.author.id);
        }
    }
    steps.iter_mut().for_each(|step| step.authors.retain(|author| kept.contains(&author.id)));
    steps.retain(|step| !step.authors.is_empty());
    Ok(steps)
}

/// The kept objects that can go, once the files' contents that only they hold have been packed.
fn spare_objects(store: &mut Store, needs: &Needs) -> Result<Vec<PathBuf>> {
    let (all, trial) = (objects::folder(&store.place), store.place.folder.join("staying"));
    let (staying, doomed): (Vec<_>, Vec<_>) =
        objects::all_in(&all)?.into_iter().partition(|name| needs.objects.contains(name));
    if doomed.is_empty() {
        return Ok(doomed);
    }
    state::remove_tree(&trial).on("remove", &trial)?;
    state::private_folder(&trial)?;
    for name in staying {
        trial.join(&name).parent().map_or(Ok(()), state::private_folder)?;
        fs::hard_link(all.join(&name), trial.join(&name)).on("link to", &all.join(name))?;
    }
    let remaining = Objects::open(&trial);
    let orphans: Vec<_> =
        needs.contents.iter().filter(|id| !store.packs.rows.contains_key(*id) && !remaining.has(id)).collect();
    state::remove_tree(&trial).on("remove", &trial)?;
    if orphans.iter().filter_map(|id| store.objects().size_of_file(id)).sum::<u64>() > store.limit / 4 {
        return Ok(Vec::new());
    }
    for id in orphans {
        if let Some(content) = store.objects().read(id, MAX_FILE) {
            store.pack(*id, &content)?;
        }
    }
    store.packs.flush(&store.place, &mut store.head)?;
    Ok(doomed.into_iter().map(|name| all.join(name)).collect())
}

/// Writes the new index, and copies what is needed out of the packs that are mostly not. Returns the size of each that stays.
fn repack(store: &mut Store, needs: &Needs) -> Result<BTreeMap<u32, u64>> {
    let (place, head) = (&store.place, &mut store.head);
    let size =
        |pack: u32| look_at(&packs::folder(place).join(pack.to_string())).map(|found| found.map_or(0, |it| it.len()));
    let (old, mut by_pack) = (std::mem::replace(&mut store.packs, Packs::start(head)), BTreeMap::<_, Vec<_>>::new());
    old.rows
        .iter()
        .filter(|(id, _)| needs.contents.contains(*id))
        .for_each(|(id, row)| by_pack.entry(row.pack).or_default().push((id, row)));
    head.pack = (head.pack.0 + 1, 0);
    for (pack, rows) in by_pack {
        let is_worth_keeping = rows.iter().map(|(_, row)| u64::from(row.length)).sum::<u64>() > size(pack)? / 4 * 3;
        for (id, row) in rows {
            if is_worth_keeping {
                store.packs.add_row(*id, *row);
            } else if let Some(content) = old.read(place, id) {
                store.packs.add(place, head, *id, &content?)?;
            }
        }
    }
    store.packs.flush(place, head)?;
    let staying: HashSet<_> = store.packs.rows.values().map(|row| row.pack).collect();
    staying.into_iter().map(|pack| Ok((pack, size(pack)?))).collect()
}

fn remove_unneeded(store: &Store, packs: &BTreeMap<u32, u64>, mut doomed: Vec<PathBuf>) -> Result<()> {
    let (place, head) = (&store.place, &store.head);
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let is_spare = |path: &PathBuf| name(path).parse().is_ok_and(|pack| !packs.contains_key(&pack));
    doomed.extend(list(&packs::folder(place))?.into_iter().map(|(path, _)| path).filter(is_spare));
    for (path, _) in list(&place.folder)? {
        let is_old = ["history-", "index-"].iter().any(|start| name(&path).starts_with(start))
            && path != history::path(place, head)
            && path != packs::index_path(place, head);
        let is_spent =
            name(&path).strip_prefix(ENDED).is_some_and(|session| head.spans.iter().all(|span| span.owner != session));
        doomed.extend((is_old || is_spent).then_some(path));
    }
    doomed.iter().try_for_each(|path| fs::remove_file(path).on("remove", path))
}
