//! Reading git's folders from the journal, as they were before some differences and as they are after them.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_base::error::Result;
use cofferdam_policy::boundary::git::refs::{self, Target, reftable};
use gix::ObjectId;
use gix::bstr::{BString, ByteSlice};

use super::model::{Body, Difference, Node};
use super::objects::Objects;
use super::store::Store;
use crate::project::git_paths::PACKED_REFS;

pub(super) const STASH: &str = "refs/stash";
pub(super) const STASH_LOG: &str = "logs/refs/stash";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Side {
    Before,
    After,
}

type RefTable = BTreeMap<BString, Target>;

/// The git folders before and after some differences, which the manifest has taken in.
pub(super) struct Sides<'a> {
    pub(super) store: &'a mut Store,
    pub(super) before: HashMap<PathBuf, Option<Node>>,
    /// The refs that have no file of their own, once they have been decoded.
    tables: HashMap<(PathBuf, Side), Rc<RefTable>>,
    /// The objects that each git folder has now, once they have been opened.
    objects: HashMap<(PathBuf, gix::hash::Kind), Objects>,
}

pub(super) fn table_list(folder: &Path) -> PathBuf {
    folder.join(reftable::FOLDER).join(reftable::LIST)
}

impl<'a> Sides<'a> {
    pub(super) fn new(store: &'a mut Store, differences: &[Difference]) -> Self {
        let before = differences.iter().map(|it| (it.path.clone(), it.before.clone())).collect();
        Self { store, before, tables: HashMap::new(), objects: HashMap::new() }
    }

    pub(super) fn node(&self, path: &Path, side: Side) -> Option<&Node> {
        match self.before.get(path) {
            Some(before) if side == Side::Before => before.as_ref(),
            _ => self.store.manifest.get(path).map(|seen| &seen.node),
        }
    }

    /// None for anything but a file whose content is stored.
    pub(super) fn content(&mut self, path: &Path, side: Side) -> Result<Option<Vec<u8>>> {
        match self.node(path, side).map(|node| node.body.clone()) {
            Some(Body::File(id)) => self.store.content(&id).map(Some),
            _ => Ok(None),
        }
    }

    pub(super) fn uses_reftable(&self, folder: &Path, side: Side) -> bool {
        self.node(&table_list(folder), side).is_some()
    }

    /// The reftables that are in use, oldest first.
    pub(super) fn listed_tables(&mut self, folder: &Path, side: Side) -> Result<Vec<PathBuf>> {
        let list = self.content(&table_list(folder), side)?.unwrap_or_default();
        let names = reftable::table_names(&list).unwrap_or_default();
        Ok(names.into_iter().map(|name| folder.join(reftable::FOLDER).join(name)).collect())
    }

    /// The refs in `packed-refs`, or in the reftables.
    pub(super) fn table(&mut self, folder: &Path, side: Side) -> Result<Rc<RefTable>> {
        let key = (folder.to_owned(), side);
        if let Some(known) = self.tables.get(&key) {
            return Ok(known.clone());
        }
        let table = if self.uses_reftable(folder, side) {
            self.stack(folder, side)?.refs
        } else {
            refs::decode_packed(&self.content(&folder.join(PACKED_REFS), side)?.unwrap_or_default())
        };
        Ok(self.tables.entry(key).or_insert(Rc::new(table)).clone())
    }

    pub(super) fn target(&mut self, folder: &Path, name: &str, side: Side) -> Result<Option<Target>> {
        if !self.uses_reftable(folder, side)
            && let Some(content) = self.content(&folder.join(name), side)?
        {
            return Ok(refs::decode_loose(&content));
        }
        Ok(self.table(folder, side)?.get(name.as_bytes().as_bstr()).cloned())
    }

    /// The commits in the reflog of the stash, the latest first.
    pub(super) fn stashes(&mut self, folder: &Path, side: Side) -> Result<Vec<ObjectId>> {
        if !self.uses_reftable(folder, side) {
            let log = self.content(&folder.join(STASH_LOG), side)?.unwrap_or_default();
            let entries = gix::refs::file::log::iter::forward(&log).flatten();
            let mut ids: Vec<_> = entries.map(|entry| entry.new_oid()).collect();
            ids.reverse();
            return Ok(ids);
        }
        Ok(self.stash_log(folder, side)?.objects())
    }

    pub(super) fn has_object(&mut self, folder: &Path, id: ObjectId) -> bool {
        let open = || Objects::open_as(&self.store.place.top.join(folder).join("objects"), id.kind());
        self.objects.entry((folder.to_owned(), id.kind())).or_insert_with(open).has_object(id)
    }

    /// The git folders of the linked worktrees of `repository`, as they are now.
    pub(super) fn worktrees(&self, repository: &Path) -> Vec<PathBuf> {
        let all = repository.join("worktrees");
        self.store.manifest.listing(&all).into_iter().flatten().map(|(name, _)| all.join(name)).collect()
    }

    /// As [`Self::node`]. Where the stash's reflog is in tables, this stores a file that stands for it.
    pub(super) fn state_file(&mut self, repository: &Path, path: &Path, side: Side) -> Result<Option<Node>> {
        if path != repository.join(STASH_LOG) || !self.uses_reftable(repository, side) {
            return Ok(self.node(path, side).cloned());
        }
        let records = self.stash_log(repository, side)?.into_records();
        if records.is_empty() {
            return Ok(None);
        }
        let bytes = postcard::to_stdvec(&records).map_err(|error| self.store.place.damaged_content(error))?;
        Ok(Some(Node::new(Body::File(self.store.put(&bytes)?), 0, (0, 0), false)))
    }

    /// What the tables of `folder` hold.
    pub(super) fn stack(&mut self, folder: &Path, side: Side) -> Result<reftable::Stack> {
        let mut stack = reftable::Stack::default();
        for file in self.listed_tables(folder, side)? {
            if let Err(error) = stack.add(&self.content(&file, side)?.unwrap_or_default()) {
                tracing::debug!(%error, file = %file.display(), "its refs are not listed");
            }
        }
        Ok(stack)
    }

    fn stash_log(&mut self, folder: &Path, side: Side) -> Result<reftable::Reflog> {
        let mut log = reftable::Reflog::of(STASH);
        for file in self.listed_tables(folder, side)? {
            if let Err(error) = log.add(&self.content(&file, side)?.unwrap_or_default()) {
                tracing::debug!(%error, file = %file.display(), "its stashes are not listed");
            }
        }
        Ok(log)
    }
}
