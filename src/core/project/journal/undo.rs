//! One undo: read what is there, plan, write down what will be done, and do it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cofferdam_base::error::Result;
use cofferdam_base::notice::Notice;
use cofferdam_os::folder::{Kind, Status};
use serde::Serialize;

use super::entries::Chosen;
use super::folders::{Folders, name_of};
use super::model::{Author, Body, Difference, Fate, Node, Repository, Skipped, Source, Span, Step, nanos};
use super::net::{MovedRef, Net};
use super::plan::{Chain, Plan, Why, plan};
use super::reading::Reader;
use super::restore::{self, Restorer};
use super::scope::Scope;
use super::shared_paths::{keep_databases_whole, spare_other_worktrees};
use super::store::Store;
use super::vetting::Vetting;
use crate::change::{Change, write_path};

const MAX_NAMED: usize = 10;

/// What an undo did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Undone {
    /// Its own entry, which undoes it in turn. None if there was nothing to undo.
    pub id: Option<u64>,
    /// The entries that it was about.
    pub entries: Vec<u64>,
    /// The line of the first of those.
    pub command: Option<String>,
    /// What it changed.
    pub changes: Vec<Change>,
    /// What it did not put back.
    pub left: Vec<LeftPath>,
    /// Git's refs that those entries moved, and that stay where they are.
    pub refs: Vec<MovedRef>,
    /// What else there is to say.
    #[serde(skip)]
    pub notices: Vec<Notice>,
}

/// A path that an undo left as it was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LeftPath {
    /// From the project's top.
    #[serde(serialize_with = "write_path")]
    pub path: PathBuf,
    /// Why, and what to do about it.
    pub reason: String,
}

pub(super) struct Order<'a> {
    pub(super) chosen: Chosen<'a>,
    pub(super) is_wanted: &'a dyn Fn(&Path) -> bool,
    pub(super) force: bool,
    /// For its entry.
    pub(super) line: String,
}

/// Also returns every path that it may have touched.
pub(super) fn undo(
    store: &mut Store,
    scope: &Scope,
    vetting: &mut Vetting<'_>,
    order: Order<'_>,
) -> Result<(Undone, Vec<PathBuf>)> {
    let net = Net::of(order.chosen.steps.iter().copied(), order.is_wanted);
    let mut restorer = Restorer::new(store, order.force)?;
    let mut chains = chains(&order, &net);
    restorer.open_up(chains.keys().map(PathBuf::as_path));
    let prepared = prepare(store, scope, vetting, &order, &mut chains, &mut restorer);
    if let Ok((plan, intended)) = &prepared {
        restorer.apply(store, plan, &intended.authors[0]);
    }
    restorer.set_modes();
    let (mut plan, intended) = prepared?;

    let mut correction = restore::correction(&intended, |change| Ok(restorer.outcome(change)))?;
    plan.left.append(&mut restorer.failed);
    let left = worth_naming(plan.left);
    let id = intended.authors[0].id;
    let entries: Vec<_> = order.chosen.authors.iter().map(|author| author.id).collect();
    let unselected = Net::of(order.chosen.steps.iter().copied(), |path| !(order.is_wanted)(path));
    if !unselected.has_changes() && !left.iter().any(|(_, why)| why.may_pass()) {
        correction.authors[0].undoes = entries.clone();
    }
    let changes = Net::of([&intended, &correction], |_| true).changes();
    let command = order.chosen.authors.first().map(|author| author.command.clone());
    let mut notices = order.chosen.notices;
    notices.extend(remarks(&order.chosen.authors, &plan.unrecorded));
    store.head.spans.retain(|span| span.author.id != id);
    store.add_step(&correction)?;
    let left = left.into_iter().map(|(path, why)| LeftPath { path, reason: why.words() }).collect();
    Ok((
        Undone { id: Some(id), entries, command, changes, left, refs: net.refs, notices },
        chains.into_keys().collect(),
    ))
}

fn chains(Order { chosen, is_wanted, .. }: &Order<'_>, net: &Net) -> BTreeMap<PathBuf, Chain> {
    let mut chains = BTreeMap::new();
    // A file needs the folders that went with it, with their modes.
    let above: HashSet<_> =
        net.files.iter().filter(|it| it.before.is_some()).flat_map(|it| it.path.ancestors()).collect();
    for step in &chosen.steps {
        let files = step
            .files
            .iter()
            .filter(|it| is_wanted(&it.path) || (it.after.is_none() && above.contains(it.path.as_path())));
        let repositories = step.repositories.iter().filter(|it| net.puts_back(it));
        let gits = repositories.flat_map(|it| it.files.iter().map(|file| (file, Some(&it.folder))));
        for (file, repository) in files.map(|file| (file, None)).chain(gits) {
            let new = || Chain { differences: Vec::new(), present: None, repository: repository.cloned() };
            chains.entry(file.path.clone()).or_insert_with(new).differences.push(file.clone());
        }
    }
    chains
}

/// Nothing in the project has been changed when this returns, and the journal has all that will be.
fn prepare(
    store: &mut Store,
    scope: &Scope,
    vetting: &mut Vetting<'_>,
    order: &Order<'_>,
    chains: &mut BTreeMap<PathBuf, Chain>,
    restorer: &mut Restorer,
) -> Result<(Plan, Step)> {
    let mut unread = read_present(store, scope, chains, restorer)?;
    let top = store.open_top()?;
    let folders = std::cell::RefCell::new(Folders::new(top));
    let has_others = |folder: &Path| has_unknown_files(&mut folders.borrow_mut(), folder, chains);
    let mut plan = plan(chains, order.force, |change| vetting.objection(store, change, order.force), has_others);
    plan.left.append(&mut unread);
    spare_other_worktrees(&mut plan, chains, scope)?;
    keep_databases_whole(&mut plan, scope, order.force)?;
    add_missing_folders(&mut plan, &mut restorer.folders);
    restore::check_contents(store, &plan)?;
    vetting.announce(store, &plan.changes, order.force)?;

    let author = Author {
        id: store.next_id(),
        began: nanos(SystemTime::now()),
        command: order.line.clone(),
        session: "-".into(),
        source: Source::Undo,
        is_shared: false,
        is_confined: order.chosen.authors.iter().any(|author| author.is_confined),
        undoes: Vec::new(),
    };
    let intended = intention(author.clone(), &plan, chains);
    let (owner, reach, forbidden, first_step, expected) = Default::default();
    store.head.spans.push(Span { author, owner, reach, forbidden, first_step, expected });
    store.add_step(&intended)?;
    store.commit_to_disk().map(|()| (plan, intended))
}

/// Takes the paths that cannot be looked at out of `chains`, and returns them.
fn read_present(
    store: &mut Store,
    scope: &Scope,
    chains: &mut BTreeMap<PathBuf, Chain>,
    restorer: &mut Restorer,
) -> Result<BTreeMap<PathBuf, Why>> {
    let (mut reader, mut unread) = (Reader::new(store, scope), BTreeMap::new());
    // What it replaces must be kept, whatever room that takes.
    (reader.limit, reader.is_suspect) = (u64::MAX, true);
    for (path, chain) in chains.iter_mut() {
        let looked =
            restorer.folders.holding(path).and_then(|folder| folder.map_or(Ok(None), |it| it.status(name_of(path))));
        let status = match looked {
            Ok(Some(status)) => status,
            Ok(None) => continue,
            Err(error) => {
                unread.insert(path.clone(), Why::Failed(error.to_string()));
                continue;
            }
        };
        restorer.stamps.insert(path.clone(), status.stamp);
        let Some(last) = chain.differences.last_mut() else { continue };
        let recorded = last.after.as_ref().or(last.before.as_ref()).map(|node| node.body.clone());
        let seen = match recorded {
            Some(Body::Skipped { why, .. }) if last.is_hidden() || why == Skipped::Other => {
                Some(reader.skipped(why, path, &status))
            }
            _ => reader.read_path(&mut restorer.folders, path)?.map(|(seen, _)| seen),
        };
        chain.present = seen.map(|seen| seen.node);
        let Some(present) = &mut chain.present else { continue };
        present.mode = restorer.modes.get(path).copied().unwrap_or(present.mode);
        // It may be possible to keep now what could not be kept then.
        if let Some(Body::Unkept { why, .. }) = recorded
            && last.after == Some(reader.unkept(why, path, &status).node)
        {
            last.after = Some(present.clone());
        }
        let mut known = last.nodes().chain(reader.store.manifest.get(path).map(|seen| &seen.node));
        present.is_suspect = known.find(|node| node.body == present.body).is_none_or(|node| node.is_suspect);
    }
    chains.retain(|path, _| !unread.contains_key(path));
    Ok(unread)
}

/// For files whose folder has been removed since. They are part of the plan, so that undoing the undo removes them again.
fn add_missing_folders(plan: &mut Plan, folders: &mut Folders) {
    let planned: HashSet<_> = plan.changes.iter().map(|change| change.path.as_path()).collect();
    let above =
        plan.changes.iter().filter(|change| change.after.is_some()).flat_map(|change| change.path.ancestors().skip(1));
    let (mut missing, mut nearest) = (Vec::new(), None);
    for path in above.filter(|path| !planned.contains(path)).collect::<BTreeSet<_>>() {
        match folders.holding(path).and_then(|folder| folder.map_or(Ok(None), |it| it.status(name_of(path)))) {
            Ok(Some(found)) if found.kind == Kind::Folder => nearest = Some(found),
            Ok(None) if let Some(Status { mode, owner, .. }) = nearest => {
                let node = Node::new(Body::Folder, mode | 0o700, (owner.uid, owner.gid), false);
                missing.push(Difference { path: path.into(), before: None, after: Some(node) });
            }
            // Putting the file there will fail, and say why.
            Ok(_) | Err(_) => {}
        }
    }
    plan.changes.append(&mut missing);
    plan.changes.sort_by(|a, b| a.path.cmp(&b.path));
}

/// In doubt it has.
fn has_unknown_files(folders: &mut Folders, top: &Path, chains: &BTreeMap<PathBuf, Chain>) -> bool {
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        match folders.at(&path).and_then(|folder| folder.map(|folder| folder.names()).transpose()) {
            Ok(Some(names)) => pending.extend(names.into_iter().map(|name| path.join(name))),
            Ok(None) if chains.contains_key(&path) => {}
            // What an earlier removal of this repository had to leave.
            Ok(None) if path.strip_prefix(top).is_ok_and(|name| name.starts_with("hooks") || name == "config") => {}
            Ok(None) | Err(_) => return true,
        }
    }
    false
}

fn intention(author: Author, plan: &Plan, chains: &BTreeMap<PathBuf, Chain>) -> Step {
    let (mut files, mut gits) = (Vec::new(), BTreeMap::<_, Vec<Difference>>::new());
    for change in &plan.changes {
        match chains.get(&change.path).and_then(|chain| chain.repository.as_ref()) {
            Some(folder) => gits.entry(folder).or_default().push(change.clone()),
            None => files.push(change.clone()),
        }
    }
    let repositories = gits.into_iter().map(|(folder, files)| {
        let fate = match files.iter().find(|file| file.path == folder.join("HEAD")) {
            Some(Difference { before: None, .. }) => Fate::Made,
            Some(Difference { after: None, .. }) => Fate::Destroyed,
            Some(_) | None => Fate::Incomplete,
        };
        Repository { folder: folder.clone(), fate, files, refs: Vec::new() }
    });
    Step { authors: vec![author], files, repositories: repositories.collect() }
}

/// A folder that stays only for what is named in it needs no line of its own, nor does what came along with a folder.
fn worth_naming(left: BTreeMap<PathBuf, Why>) -> Vec<(PathBuf, Why)> {
    let mut all: Vec<_> = left.into_iter().collect();
    all.dedup_by(|(inner, why), (outer, earlier)| {
        let is_explained = *earlier == Why::NotEmpty && inner.starts_with(&*outer);
        if is_explained {
            (*outer, *earlier) = (inner.clone(), why.clone());
        }
        is_explained || (*earlier == Why::MovedIn && *why == Why::MovedIn && inner.starts_with(&*outer))
    });
    all
}

fn remarks(authors: &[&Author], unrecorded: &[PathBuf]) -> Vec<Notice> {
    let mut notices = Vec::new();
    let shared: Vec<_> = authors.iter().filter(|author| author.is_shared).map(|author| author.id.to_string()).collect();
    if !shared.is_empty() {
        notices.push(Notice::info(format_args!(
            "{}: shared, so some of these changes may have been a job's, another command's or yours",
            shared.join(", ")
        )));
    }
    if !unrecorded.is_empty() {
        let names = unrecorded.iter().take(MAX_NAMED).map(|path| path.display().to_string());
        let more = (unrecorded.len() > MAX_NAMED).then(|| format!("and {} more", unrecorded.len() - MAX_NAMED));
        let names = names.chain(more).collect::<Vec<_>>().join(", ");
        notices
            .push(Notice::warning(format_args!("these were deleted too, but ignored files are not recorded: {names}")));
    }
    notices
}
