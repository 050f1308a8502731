//! Every repository that git on the host can be led into from a checkout.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{look_at, read_limited, unless_out_of_reach};
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::stamp::Stamps;

use super::config::{Config, locate};
use super::folders::{checkout_of, folder_of, folders_in, is_git_folder, pointer};
use super::gitlinks::Gitlinks;
use crate::boundary::path;

const MAX_PLACES: usize = 20_000;
const ALTERNATES: &str = "objects/info/alternates";
const MAX_ALTERNATES_BYTES: u64 = 1 << 20;

pub struct GitFolder {
    pub checkout: Option<PathBuf>,
    /// The folder's own settings, with those of the common folder that it shares.
    pub(super) config: Config,
}

/// The repositories that a [`Search`] has found.
#[derive(Default)]
pub struct ReachableRepositories {
    pub folders: BTreeMap<PathBuf, GitFolder>,
    /// The checkouts that were looked into, whether or not they have a repository.
    pub checkouts: BTreeSet<PathBuf>,
    /// Each `.git` that is a file or a link, and the folder that it leads to.
    pub pointers: BTreeMap<PathBuf, Option<PathBuf>>,
    /// What could not be followed. All else has been.
    pub failures: Vec<Error>,
}

pub struct Search<'a> {
    /// Whether a sandbox could write in a folder, or somewhere below it. No other folder needs following.
    pub is_exposed: &'a dyn Fn(&Path) -> bool,
    pub home: Option<&'a Path>,
    pub gitlinks: &'a mut Gitlinks,
    pub stamps: &'a mut Stamps,
}

enum Step {
    /// Somewhere that git may be run, or may look for a remote.
    Checkout(PathBuf),
    /// A git folder, and its checkout if that is known.
    Folder(PathBuf, Option<PathBuf>),
}

impl Search<'_> {
    /// Adds to `reach` all that git can get to from `roots`.
    pub fn extend(&mut self, reach: &mut ReachableRepositories, roots: &[PathBuf]) {
        let mut pending: Vec<_> = roots.iter().cloned().map(Step::Checkout).collect();
        while let Some(step) = pending.pop() {
            if reach.checkouts.len() + reach.folders.len() > MAX_PLACES {
                let message = format!("git can be led to more than {MAX_PLACES} places from this project");
                reach.failures.push(Error::invalid(message, "remove the submodules and remotes that you do not use"));
                return;
            }
            let followed = match step {
                Step::Checkout(root) => self.enter_checkout(&root, reach, &mut pending),
                Step::Folder(folder, checkout) => self.enter_folder(folder, checkout, reach, &mut pending),
            };
            if let Err(failure) = followed {
                reach.failures.push(failure);
            }
        }
    }

    fn enter_checkout(
        &mut self,
        named: &Path,
        reach: &mut ReachableRepositories,
        pending: &mut Vec<Step>,
    ) -> Result<()> {
        let root = path::resolve(named)?.real;
        self.stamps.note(named);
        if !(self.is_exposed)(&root) && !(self.is_exposed)(named) {
            return Ok(());
        }
        if !reach.checkouts.insert(root.clone()) {
            return Ok(());
        }
        if is_git_folder(&root)? {
            pending.push(Step::Folder(root.clone(), None));
        }
        let dot_git = root.join(".git");
        let Some(found) = look_at(&dot_git)? else { return Ok(()) };
        self.stamps.note(&dot_git);
        if !found.is_dir() {
            reach.pointers.insert(dot_git.clone(), None);
        }
        let folder = folder_of(&root)?;
        reach.pointers.entry(dot_git).and_modify(|target| target.clone_from(&folder));
        if let Some(folder) = folder {
            pending.push(Step::Folder(folder, Some(root)));
        }
        Ok(())
    }

    fn enter_folder(
        &mut self,
        folder: PathBuf,
        checkout: Option<PathBuf>,
        reach: &mut ReachableRepositories,
        pending: &mut Vec<Step>,
    ) -> Result<()> {
        if !(self.is_exposed)(&folder) {
            return Ok(());
        }
        let is_new = !reach.folders.contains_key(&folder);
        self.stamps.note(&folder);
        if look_at(&folder)?.is_none() || (!is_new && checkout.is_none()) {
            return Ok(());
        }
        // Record the folder first, so that one whose files cannot be read is still judged.
        let known =
            reach.folders.entry(folder.clone()).or_insert(GitFolder { checkout: None, config: Config::default() });
        if path::unsearchable_ancestor(&folder.join("config")).is_some() {
            return Ok(());
        }
        self.stamps.note(&folder.join("commondir"));
        let common = pointer(&folder.join("commondir"), "")?.map_or(folder.clone(), |named| named.real);
        if is_new {
            let others = folders_in(&folder, self.stamps)?.into_iter().chain([common.clone()]);
            pending.extend(others.map(|other| Step::Folder(other, None)));
            self.stamps.note(&folder.join("gitdir"));
            known.config =
                Config::read(&[common.join("config"), folder.join("config.worktree")], self.home, self.stamps)?;
            self.stamps.note(&common.join(ALTERNATES));
            // `git fetch` runs git in the repositories that lend objects.
            pending.extend(alternates(&common)?.into_iter().map(|objects| Step::Checkout(objects.join(".."))));
        }
        let own = if is_new { checkout_of(&folder)? } else { None };
        let beside = if is_new && folder.ends_with(".git") { folder.parent().map(Path::to_owned) } else { None };
        for checkout in BTreeSet::from_iter([checkout, own, beside].into_iter().flatten()) {
            let inner = self.gitlinks.of(&folder, &common, &checkout, self.stamps)?;
            let remotes = local_remotes(&known.config, &checkout, self.home);
            known.checkout.get_or_insert(checkout.clone());
            pending.extend(inner.into_iter().chain(remotes).chain([checkout]).map(Step::Checkout));
        }
        Ok(())
    }
}

/// The folders from which the git folder `folder` borrows objects.
pub(super) fn alternates(folder: &Path) -> Result<Vec<PathBuf>> {
    let objects = folder.join("objects");
    let file = folder.join(ALTERNATES);
    let text = unless_out_of_reach(read_limited(&file, MAX_ALTERNATES_BYTES)).on("read", &file)?.unwrap_or_default();
    let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty() && !line.starts_with(b"#"));
    Ok(lines.map(|line| objects.join(OsStr::from_bytes(line))).collect())
}

/// The remotes that are folders on this machine. A push runs such a remote's hooks, and a fetch obeys its config.
pub fn local_remotes(config: &Config, checkout: &Path, home: Option<&Path>) -> BTreeSet<PathBuf> {
    let keys = [
        ("remote", "url"),
        ("remote", "pushurl"),
        ("remote", "pushdefault"),
        ("branch", "remote"),
        ("branch", "pushremote"),
        ("submodule", "url"),
    ];
    let remotes = config.entries.iter().filter(|entry| entry.section == "remote");
    let names: BTreeSet<_> = remotes.filter_map(|entry| entry.subsection.as_deref()).collect();
    let values: BTreeSet<_> = keys.iter().flat_map(|(section, key)| config.values(section, key)).collect();
    let paths = values.difference(&names).filter_map(|value| local_path(value, checkout, home));
    paths.flat_map(|path| [path.with_added_extension("git"), path]).collect()
}

/// The folder that a remote's address names, or `None` if it is on another machine.
pub fn local_path(address: &[u8], checkout: &Path, home: Option<&Path>) -> Option<PathBuf> {
    let has_host = address.split(|&byte| byte == b'/').next().is_some_and(|first| first.contains(&b':'));
    match address.strip_prefix(b"file://") {
        Some(rest) => locate(&rest[rest.iter().position(|&byte| byte == b'/')?..], None, home),
        None if has_host => None,
        None => locate(address, Some(checkout), home),
    }
}
