//! Keeping a journal within its limits: the oldest entries go, and then all content that nothing needs.
//!
//! The next generation is written beside the present one, and only once that counts is anything removed.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{list, look_at};

use super::model::nanos;
use super::objects::{self, Objects};
use super::packs::{self, Packs, Row};
use super::place::{ASLEEP, ENDED};
use super::retention::{self, MAX_HISTORY, Needs};
use super::store::{MAX_FILE, Store};
use super::{generated, held, history};
use crate::state;

const INTERVAL: Duration = Duration::from_secs(24 * 3600);

pub(super) fn is_due(Store { head, limit, .. }: &Store) -> bool {
    (head.used > limit / 4 * 3 && head.used > head.trimmed.1 + limit / 16)
        || (head.history_length > MAX_HISTORY && head.used > head.trimmed.1 + MAX_HISTORY / 4)
}

/// Whether the deleted files that are held pass the limit. The last command's always stay, so ask after each new one.
pub(super) fn holds_too_much(Store { head, limit, .. }: &Store) -> bool {
    head.held_bytes > 0 && head.used.saturating_add(head.held_bytes) > *limit
}

/// Lets go of all deleted files that are held, if the disk needs their room.
pub(super) fn free_low_disk(store: &mut Store) -> Result<()> {
    if store.head.held_bytes > 0 && held::is_disk_low(&store.place) {
        held::release_all_but(&store.place, &store.manifest.held.keys().copied().collect())?;
        store.head.held_bytes = 0;
    }
    Ok(())
}

pub(super) fn if_old(store: &mut Store) -> Result<()> {
    free_low_disk(store)?;
    if !is_due(store)
        && store.head.trimmed.0 > nanos(SystemTime::now() - INTERVAL)
        && store.place.was_used_within(INTERVAL)?
    {
        return Ok(());
    }
    store.place.write_top()?;
    trim(store)
}

pub(super) fn trim(store: &mut Store) -> Result<()> {
    store.load_manifest()?;
    store.commit()?;
    store.packs.catch_up(&store.place, &store.head)?;
    let (steps, mut needs) = retention::choose(store)?;
    let doomed = spare_objects(store, &mut needs)?;

    let head = &mut store.head;
    head.generation += 1;
    head.history_length = 0;
    head.released_length = 0;
    steps.iter().try_for_each(|step| history::append(&store.place, head, step))?;
    let packs = repack(store, &needs)?;
    let head = &mut store.head;
    head.used = packs.values().sum::<u64>() + needs.object_bytes + head.history_length + head.index_length;
    head.held_bytes = needs.held_bytes;
    head.trimmed = (nanos(SystemTime::now()), head.used);
    store.commit_to_disk()?;
    store.reopen_objects();
    remove_unneeded(store, &packs, doomed)?;
    held::release_all_but(&store.place, &needs.held)?;
    generated::remove_unused_lists(store)?;
    free_low_disk(store)?;
    sweep_pools(&store.place.state)
}

/// Removes the shared copies of objects that no journal needs.
pub(super) fn sweep_pools(state: &state::State) -> Result<()> {
    state.repositories()?.iter().try_for_each(|repository| objects::sweep_pool(&objects::pool_of(repository)))
}

/// The kept objects that can go, once the files' contents that only they hold have been packed.
fn spare_objects(store: &mut Store, needs: &mut Needs) -> Result<Vec<PathBuf>> {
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
        needs.contents.iter().filter(|id| !store.packs.has(id) && !remaining.has(id)).copied().collect();
    state::remove_tree(&trial).on("remove", &trial)?;
    if orphans.iter().filter_map(|id| store.objects().size_of_file(id)).sum::<u64>() > store.limit / 4 {
        return Ok(Vec::new());
    }
    for id in &orphans {
        if let Some(content) = store.objects().read(id, MAX_FILE) {
            store.pack(*id, &content)?;
        }
    }
    store.packs.flush(&store.place, &mut store.head)?;
    for id in &orphans {
        needs.contents.extend(store.packs.chunks_of(&store.place, id)?);
    }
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
        .filter(|(id, row)| needs.contents.contains(*id) && !row.is_given_up())
        .for_each(|(id, row)| by_pack.entry(row.pack).or_default().push((id, row)));
    head.pack = (head.pack.0 + 1, 0);
    for (pack, rows) in by_pack {
        let is_worth_keeping = rows.iter().map(|(_, row)| u64::from(row.length)).sum::<u64>() > size(pack)? / 4 * 3;
        for (id, row) in rows {
            if is_worth_keeping {
                store.packs.add_row(*id, *row);
            } else {
                store.packs.copy(place, head, *id, *row)?;
            }
        }
    }
    for id in needs.given_up.difference(&needs.contents) {
        store.packs.add_row(*id, Row::GIVEN_UP);
    }
    store.packs.flush(place, head)?;
    let staying: HashSet<_> = store.packs.rows.values().filter(|row| !row.is_given_up()).map(|row| row.pack).collect();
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
        let is_of_no_span = |session: &str| store.spans.iter().all(|span| span.owner != session);
        let is_spent = [ENDED, ASLEEP].iter().any(|start| name(&path).strip_prefix(start).is_some_and(is_of_no_span));
        doomed.extend((is_old || is_spent).then_some(path));
    }
    doomed.iter().try_for_each(|path| fs::remove_file(path).on("remove", path))
}
