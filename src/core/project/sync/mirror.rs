//! One synchronisation of one folder: compare, read, decide, bring back, send.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_os::feed::ChangeFeed;
use cofferdam_os::identity::Ids;
use cofferdam_os::tree::Tree;
use cofferdam_protocol::sync::Trouble;

use super::compare::IGNORE_FILE;
use super::content::{Digester, Spool};
use super::decide::{Way, way};
use super::far::{self, Far, Piece};
use super::model::{Common, Difference, Direction, Dirty, Mirror, Side, ToGit};
use super::terms::Terms;

/// Each further pass is for what the last has changed the meaning of, or found in motion.
const MAX_PASSES: usize = 4;
/// Of ignore files that lie beneath one another.
const MAX_LIST_PASSES: usize = 8;
const MAX_RETURNED: u64 = 64 << 30;

/// What one synchronisation works with.
pub(super) struct Means<'a> {
    pub(super) far: &'a mut dyn Far,
    pub(super) terms: &'a mut dyn Terms,
    /// A folder of our own on the host.
    pub(super) scratch: &'a Path,
    pub(super) direction: Direction,
}

impl Mirror {
    /// For a copy that is still empty.
    pub(super) fn new(root: &Path, is_gits: bool, owner: Option<Ids>, feed: ChangeFeed) -> Result<Self> {
        Ok(Self {
            root: root.to_owned(),
            is_gits,
            near: Tree::open(root, feed).on("open", root)?,
            owner,
            common: HashMap::from([(PathBuf::new(), Default::default())]),
            count: 0,
            dirty: Dirty { is_all: true, ..Dirty::default() },
            waiting: Dirty::default(),
            with_ignored: Default::default(),
        })
    }

    /// Whether the host may have anything new for the copy.
    fn has_news(&mut self) -> bool {
        self.dirty.add(self.near.changes());
        !self.dirty.is_empty()
    }

    pub(super) fn synchronise(&mut self, means: &mut Means<'_>) -> Result<()> {
        // What was to be looked at is not known any more.
        self.try_to_synchronise(means).inspect_err(|_| (self.dirty.is_all, self.waiting.is_all) = (true, true))
    }

    fn try_to_synchronise(&mut self, means: &mut Means<'_>) -> Result<()> {
        self.has_news();
        let is_both = means.direction != Direction::Out;
        if means.direction == Direction::Both {
            let changed = far::changes(means.far, &self.root, |folder| self.common.contains_key(folder))?;
            self.dirty.add(changed);
        }
        let (mut passes, mut list_passes, mut has_seen_all) = (0, 0, false);
        loop {
            if is_both {
                let Dirty { is_all, folders } = std::mem::take(&mut self.waiting);
                self.dirty.add((!is_all).then_some(folders));
            }
            if self.dirty.is_empty() || passes == MAX_PASSES {
                return Ok(());
            }
            let dirty = std::mem::take(&mut self.dirty);
            let (is_all, starts) = (dirty.is_all, dirty.folders.clone());
            let mut found = self.compare(dirty, is_both && list_passes < MAX_LIST_PASSES, means.far, means.terms)?;
            let is_linked = |it: &Difference| {
                let has_other_names = |side: &Side| side.is_new && side.stat.iter().any(|it| it.stamp.has_other_names);
                (has_other_names(&it.near) || has_other_names(&it.far))
                    && self.to_git(&it.path, false) == ToGit::Nothing
            };
            if !found.new_lists.is_empty() {
                list_passes += 1;
                found.differences.retain(|it| found.new_lists.iter().any(|list| list.starts_with(&it.path)));
                self.dirty.add((!is_all).then(|| starts.into_iter().chain(found.visited)));
            } else if !is_all && !has_seen_all && found.differences.iter().any(is_linked) {
                // A write is heard of only under the name that it was made through.
                (self.dirty.is_all, has_seen_all) = (true, true);
                continue;
            } else {
                passes += 1;
            }
            self.settle(found.differences, means)?;
        }
    }

    fn settle(&mut self, mut differences: Vec<Difference>, means: &mut Means<'_>) -> Result<()> {
        let is_both = means.direction != Direction::Out;
        differences.sort_by(|a, b| a.path.cmp(&b.path));
        for difference in differences.extract_if(.., |it| !is_both && !it.near.is_new) {
            self.waiting.add_holder_of(&difference.path);
        }
        let spool = self.read_far(&mut differences, means)?;
        differences.retain_mut(|difference| self.read_near(difference, means.terms));

        let (mut out, mut back, mut conflicts) = (Vec::new(), Vec::new(), Vec::new());
        for difference in differences {
            let Difference { path, near, far, .. } = &difference;
            let to_git = self.to_git(path, near.is_folder());
            let way = way(&difference, to_git);
            let decides_ignoring = to_git == ToGit::Index || path.ends_with(IGNORE_FILE) || path.ends_with("exclude");
            if decides_ignoring && way != Way::Neither && (difference.common.is_some() || way == Way::Back) {
                self.dirty.add(Some(std::mem::take(&mut self.with_ignored)));
            }
            match way {
                Way::Neither => {
                    let both = near.stat.clone().zip(far.stat.clone());
                    self.agree(path, both.map(|(near, far)| Common { near, far, digest: difference.near.digest }));
                }
                Way::Back | Way::Conflict if !is_both => self.waiting.add_holder_of(path),
                Way::Out => out.push(difference),
                Way::Back => back.push(difference),
                Way::Conflict => conflicts.push(difference),
            }
        }
        // What is in a folder that both sides have made can go either way.
        for Difference { path, near, far, .. } in out.iter().filter(|it| it.near.is_folder() && it.far.is_folder()) {
            if let (Some(near), Some(far)) = (near.stat.clone(), far.stat.clone())
                && !self.common.contains_key(path)
            {
                self.agree(path, Some(Common { near, far, digest: None }));
            }
        }
        out.extend(self.bring(back, conflicts, spool.as_ref(), means.terms)?);
        self.send(out, means.far, means.terms)
    }

    /// Fetches the copy's new files, and drops the differences whose files cannot be had.
    fn read_far(&mut self, differences: &mut Vec<Difference>, means: &mut Means<'_>) -> Result<Option<Spool>> {
        let is_empty = |side: &Side| side.stat.as_ref().is_some_and(|stat| stat.is_file() && stat.stamp.size == 0);
        for side in differences.iter_mut().flat_map(|it| [&mut it.near, &mut it.far]).filter(|side| is_empty(side)) {
            side.digest = Some(Digester::new(ToGit::Nothing).finish());
        }
        let is_wanted = |it: &Difference| it.far.is_new && it.far.is_file() && !is_empty(&it.far);
        let mut wanted: Vec<_> = differences.iter_mut().filter(|it| is_wanted(it)).collect();
        let size_of = |it: &Difference| it.far.stat.as_ref().map_or(0, |stat| stat.stamp.size);
        let Some(largest) = wanted.iter().max_by_key(|it| size_of(it)).map(|it| self.root.join(&it.path)) else {
            return Ok(None);
        };
        let too_large = || {
            let message = format!("the changes are over the limit of 64 GiB; the largest is {}", largest.display());
            Error::invalid(message, "remove it with a command, or list it in .gitignore")
        };
        if wanted.iter().fold(0, |sum: u64, it| sum.saturating_add(size_of(it))) > MAX_RETURNED {
            return Err(too_large());
        }
        let paths: Vec<_> = wanted.iter().map(|it| it.path.clone()).collect();
        let mut spool = Spool::create(means.scratch).on("make a file in", means.scratch)?;
        let (mut start, mut digester, mut troubles) = (0, None, Vec::new());
        far::read(means.far, &self.root, &paths, |place, piece| {
            let difference = &mut wanted[place];
            let mut so_far = digester.take().unwrap_or_else(|| Digester::new(self.to_git(&difference.path, false)));
            match piece {
                Piece::Data(bytes) if spool.length + bytes.len() as u64 > MAX_RETURNED => return Err(too_large()),
                Piece::Data(bytes) => {
                    so_far.add(&bytes);
                    digester = Some(so_far);
                    return spool.add(&bytes).on("keep the sandbox's changes in", means.scratch);
                }
                Piece::End(Ok(stat)) => {
                    (difference.far.stat, difference.far.digest) = (Some(stat), Some(so_far.finish()));
                    difference.spooled = Some(start..spool.length);
                }
                Piece::End(Err(trouble)) => troubles.push((place, trouble)),
            }
            start = spool.length;
            Ok(())
        })?;
        for (place, trouble) in &troubles {
            match trouble {
                Trouble::Changed => self.waiting.add_holder_of(&paths[*place]),
                _ => means.terms.left_out(&self.root.join(&paths[*place]), true, &trouble.to_string()),
            }
        }
        // The file that could not be had may be where a missing one was moved to.
        let is_doubtful = |it: &Difference| !troubles.is_empty() && it.far.is_new && it.far.stat.is_none();
        for difference in differences.extract_if(.., |it| is_doubtful(it)) {
            self.waiting.add_holder_of(&difference.path);
        }
        differences.retain(|it| !is_wanted(it) || it.spooled.is_some());
        Ok(Some(spool))
    }

    /// False if the difference cannot be settled now.
    fn read_near(&mut self, difference: &mut Difference, terms: &mut dyn Terms) -> bool {
        let Difference { path, near, far, common, .. } = difference;
        if near.digest.is_some() || !near.is_file() || (common.is_none() && far.stat.is_none()) {
            return true;
        }
        let mut digester = Digester::new(self.to_git(path, false));
        let read = self.near.read(path).and_then(|mut reading| {
            loop {
                match reading.piece()? {
                    piece if piece.is_empty() => return reading.finish(),
                    piece => digester.add(&piece),
                }
            }
        });
        match &read {
            Ok(stat) => (near.stat, near.digest) = (Some(stat.clone()), Some(digester.finish())),
            Err(Trouble::Changed) => self.dirty.add_holder_of(path),
            Err(trouble) => terms.left_out(&self.root.join(path), false, &trouble.to_string()),
        }
        read.is_ok()
    }
}
