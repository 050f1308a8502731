//! Finding the paths at which the two sides may differ. A path is absent only if a whole listing of its folder lacks it.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_os::names::SYSTEM;
use cofferdam_protocol::sync::{Stat, Trouble, What};

use super::far::{self, Far};
use super::model::{Common, Difference, Dirty, MAX_PATHS, Mirror, Side, ToGit, cover, is_cover};
use super::terms::{Standing, Terms};

const MAX_DEPTH: usize = 200;
const MAX_PATH: usize = 3_000;
pub(super) const IGNORE_FILE: &str = ".gitignore";

/// On which sides a path is a folder.
#[derive(Clone, Copy)]
struct Visit {
    near: bool,
    far: bool,
}

#[derive(Default)]
pub(super) struct Comparison {
    pub(super) differences: Vec<Difference>,
    pub(super) visited: Vec<PathBuf>,
    /// The copy's new ignore files. They must be on the host before their folders can be judged.
    pub(super) new_lists: Vec<PathBuf>,
}

struct Walk<'a> {
    mirror: &'a mut Mirror,
    terms: &'a mut dyn Terms,
    is_deep: bool,
    awaits_lists: bool,
    /// By depth.
    to_visit: BTreeMap<usize, BTreeMap<PathBuf, Visit>>,
    along: HashMap<PathBuf, Vec<OsString>>,
    found: Comparison,
}

impl Mirror {
    pub(super) fn compare(
        &mut self,
        dirty: Dirty,
        awaits_lists: bool,
        far: &mut dyn Far,
        terms: &mut dyn Terms,
    ) -> Result<Comparison> {
        terms.look_again();
        let known = |folder: &PathBuf| self.common.contains_key(folder);
        let starts: Vec<_> =
            if dirty.is_all { vec![PathBuf::new()] } else { dirty.folders.into_iter().filter(known).collect() };
        let (to_visit, along, found) = Default::default();
        let mut walk = Walk { mirror: self, terms, is_deep: dirty.is_all, awaits_lists, to_visit, along, found };
        starts.into_iter().for_each(|folder| walk.plan(folder, Visit { near: true, far: true }));
        while let Some((_, round)) = walk.to_visit.pop_first() {
            let asked: Vec<_> = round.iter().filter(|(_, visit)| visit.far).map(|(path, _)| path.clone()).collect();
            let mut listings = far::list(far, &walk.mirror.root, &asked)?.into_iter();
            for (folder, visit) in round {
                let far = if visit.far { listings.next().unwrap_or(Err(Trouble::Changed)) } else { Ok(Vec::new()) };
                walk.visit(&folder, visit, far);
                if walk.found.differences.len() > MAX_PATHS || walk.mirror.count > MAX_PATHS {
                    return Err(far::too_many());
                }
            }
        }
        for difference in &mut walk.found.differences {
            difference.along = walk.along.remove(&difference.path).unwrap_or_default();
        }
        Ok(walk.found)
    }
}

fn side(stat: Option<Stat>, earlier: Option<&Stat>, common: Option<&Common>) -> Side {
    let is_new = match (&stat, earlier) {
        (Some(now), Some(earlier)) => {
            !now.looks_like(earlier)
                || !earlier.is_settled
                || (now.is_folder() && now.stamp.inode != earlier.stamp.inode)
        }
        (now, earlier) => now.is_some() || earlier.is_some(),
    };
    Side { stat, is_new, digest: common.and_then(|common| common.digest).filter(|_| !is_new) }
}

/// Its text could name another machine, to which Windows would offer the user's login.
fn is_new_link(earlier: Option<&Stat>, far: Option<&Stat>) -> bool {
    far.is_some_and(|far| matches!(far.what, What::Link(_)) && earlier.is_none_or(|it| it.what != far.what))
}

impl Walk<'_> {
    fn plan(&mut self, folder: PathBuf, visit: Visit) {
        self.to_visit.entry(folder.iter().count()).or_default().insert(folder, visit);
    }

    fn visit(&mut self, folder: &Path, visit: Visit, far: far::Listing) {
        let near = if visit.near { self.mirror.near.list(folder) } else { Ok(Vec::new()) };
        let (near, far) = match (near, far) {
            (Ok(near), Ok(far)) => (near, far),
            (Err(Trouble::Changed), _) | (_, Err(Trouble::Changed)) => {
                self.mirror.waiting.add_holder_of(folder);
                return self.mirror.waiting.add(Some([folder.to_owned()]));
            }
            (Err(trouble), _) => return self.leave_out(folder, false, &trouble.to_string()),
            (_, Err(trouble)) => return self.leave_out(folder, true, &trouble.to_string()),
        };
        self.found.visited.push(folder.to_owned());
        let known = self.mirror.common.get(folder).into_iter().flat_map(|entries| entries.keys());
        let mut entries: BTreeMap<_, (Option<Stat>, Option<Stat>)> =
            known.map(|name| (name.clone(), Default::default())).collect();
        near.into_iter().for_each(|(name, stat)| entries.entry(name).or_default().0 = Some(stat));
        far.into_iter().for_each(|(name, stat)| entries.entry(name).or_default().1 = Some(stat));

        if let Some((name, stats)) = entries.remove_entry(OsStr::new(IGNORE_FILE)) {
            let before = self.found.differences.len();
            self.entry(folder, name, stats);
            let is_rewritten = |it: &&Difference| match (&it.far.stat, &it.common) {
                (Some(now), Some(common)) => !now.looks_like(&common.far),
                (now, _) => now.as_ref().is_some_and(Stat::is_file),
            };
            if let Some(list) = self.found.differences.get(before).filter(is_rewritten).filter(|_| self.awaits_lists) {
                return self.found.new_lists.push(list.path.clone());
            }
        }
        entries.into_iter().for_each(|(name, stats)| self.entry(folder, name, stats));
    }

    fn leave_out(&mut self, path: &Path, is_the_copys: bool, why: &str) {
        self.terms.left_out(&self.mirror.root.join(path), is_the_copys, why);
    }

    /// Such a name is never joined to a path as it is, since on Windows it could lead anywhere.
    fn refuse_name(&mut self, folder: &Path, name: &OsStr, far: Option<&Stat>, why: &str) {
        let path = folder.join(name.to_string_lossy().replace(['\\', ':'], "\u{fffd}"));
        let is_folder = far.is_some_and(Stat::is_folder);
        match self.terms.standing(&self.mirror.root.join(&path), is_folder, false, None) {
            Standing::Ignored => self.along.entry(folder.to_owned()).or_default().push(name.to_owned()),
            _ => self.leave_out(&path, true, why),
        }
    }

    fn entry(&mut self, folder: &Path, name: OsString, (near, far): (Option<Stat>, Option<Stat>)) {
        let common = self.mirror.common.get(folder).and_then(|entries| entries.get(&name)).cloned();
        if let Some(why) = SYSTEM.objection_to(&name).filter(|_| near.is_none() && common.is_none()) {
            return self.refuse_name(folder, &name, far.as_ref(), why);
        }
        let path = folder.join(&name);
        let (real, is_folder) = (self.mirror.root.join(&path), near.iter().chain(&far).any(Stat::is_folder));
        if path.as_os_str().len() > MAX_PATH || path.iter().count() > MAX_DEPTH {
            return self.leave_out(&path, far.is_some(), "its path is over 3,000 bytes or 200 folders long");
        }
        let changed = near.as_ref().filter(|now| common.as_ref().is_none_or(|it| !now.looks_like(&it.near)));
        let is_draft = self.mirror.to_git(&path, is_folder) == ToGit::Draft;
        let near = match self.terms.standing(&real, is_folder, common.is_some(), changed) {
            standing if is_draft || standing == Standing::Ignored => {
                if !is_draft {
                    self.mirror.with_ignored.insert(folder.to_owned());
                }
                if far.is_some() && !is_draft {
                    self.terms.stays_inside(&real);
                }
                return self.along.entry(folder.to_owned()).or_default().extend(far.map(|_| name));
            }
            Standing::Undecided => return,
            _ if SYSTEM.is_windows() && is_new_link(common.as_ref().map(|it| &it.far), far.as_ref()) => {
                return self.leave_out(&path, true, "it is a link, and links do not come back to Windows");
            }
            Standing::Forbidden => None,
            Standing::Covered => near.map(|near| cover(near.is_folder())),
            Standing::Shared | Standing::Ignored => near,
        };
        let near = side(near, common.as_ref().map(|it| &it.near), common.as_ref());
        let far = side(far, common.as_ref().map(|it| &it.far), common.as_ref());
        let is_new = near.is_new || far.is_new;
        let was_covered = common.as_ref().is_some_and(|it| is_cover(&it.near));
        let visit = Visit { near: near.is_folder() && !near.is_cover(), far: far.is_folder() && !was_covered };
        if (visit.near || visit.far) && (is_new || self.is_deep) {
            self.plan(path.clone(), visit);
        }
        if is_new {
            self.found.differences.push(Difference { path, common, near, far, spooled: None, along: Vec::new() });
        }
    }
}
