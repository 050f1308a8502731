//! What git says of the project's files: which it ignores, which it tracks, and which are as its index has them.
//!
//! A list or an index that cannot be read says nothing, so that more is recorded, and never less. Paths here are real ones.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use cofferdam_os::folder::Status;
use cofferdam_os::names::SYSTEM;
use cofferdam_os::stamp::Stamps;
use cofferdam_policy::boundary::git::config::{self, Config};
use cofferdam_policy::boundary::{git, read_ignore_list};
use cofferdam_policy::settings::Host;
use gix::index::Entry;
use gix::index::entry::Mode;
use ignore::gitignore::Gitignore;

use super::model::ContentId;

/// Everything is read when it is first needed.
#[derive(Default)]
pub(in crate::project) struct Checkouts(HashMap<OsString, Arc<Level>>);

/// What holds in one folder.
pub(in crate::project) struct Level {
    folder: PathBuf,
    /// None at a checkout's top.
    parent: Option<Arc<Level>>,
    checkout: Option<Arc<Checkout>>,
    list: OnceLock<Option<Gitignore>>,
    is_ignored: OnceLock<bool>,
}

struct Checkout {
    top: PathBuf,
    git_folder: Option<PathBuf>,
    host: Host,
    config: OnceLock<Option<Config>>,
    /// The weakest last.
    excludes: OnceLock<Vec<Gitignore>>,
    index: OnceLock<Option<gix::index::File>>,
    may_filter: OnceLock<bool>,
    /// A scan asks for files in nearly the order of the index.
    last_place: AtomicUsize,
}

impl Checkouts {
    /// `names` are those in `folder`, if the caller has them.
    pub(in crate::project) fn level(
        &mut self,
        folder: &Path,
        names: Option<&[OsString]>,
        top: &Path,
        host: &Host,
    ) -> Arc<Level> {
        if let Some(known) = self.0.get(folder.as_os_str()) {
            return known.clone();
        }
        let may_have =
            |name: &str| names.is_none_or(|names| names.binary_search_by(|it| (**it).cmp(name.as_ref())).is_ok());
        let has_git = may_have(".git") && folder.join(".git").symlink_metadata().is_ok();
        // A repository of dotfiles in the home folder ignores everything.
        let is_checkout = |above: &Path| Some(above) != host.home().as_deref() && above.join(".git").exists();
        let parent = match folder.parent() {
            Some(_) if has_git => None,
            Some(parent) if parent.starts_with(top) => Some(self.level(parent, None, top, host)),
            Some(parent) if parent.ancestors().any(is_checkout) => {
                Some(self.level(parent, None, top, host)).filter(|above| !above.ignores(folder, true))
            }
            Some(_) | None => None,
        };
        let checkout = if has_git {
            Some(Arc::new(Checkout::new(folder, host)))
        } else {
            parent.as_ref().and_then(|it| it.checkout.clone())
        };
        let list = if may_have(".gitignore") { OnceLock::new() } else { OnceLock::from(None) };
        let level = Arc::new(Level { folder: folder.into(), parent, checkout, list, is_ignored: OnceLock::new() });
        self.0.insert(folder.into(), level.clone());
        level
    }
}

impl Level {
    /// For `path` in this folder.
    pub(in crate::project) fn leaves_out(&self, path: &Path, is_folder: bool) -> bool {
        !self.tracks(path, is_folder) && self.ignores(path, is_folder)
    }

    pub(in crate::project) fn tracks(&self, path: &Path, is_folder: bool) -> bool {
        let checkout = self.checkout.as_deref();
        if checkout.is_some_and(|checkout| checkout.entry(path).is_some()) {
            return true;
        }
        // A file with a conflict may have no entry of the usual kind.
        checkout.and_then(|checkout| checkout.in_index(path)).is_some_and(|(index, name)| {
            let name = &*name;
            if is_folder { index.path_is_directory(name.into()) } else { index.entry_range(name.into()).is_some() }
        })
    }

    fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        if *self
            .is_ignored
            .get_or_init(|| self.parent.as_ref().is_some_and(|parent| parent.ignores(&self.folder, true)))
        {
            return true;
        }
        let levels = std::iter::successors(Some(self), |level| level.parent.as_deref());
        let lists = levels
            .flat_map(|level| level.list.get_or_init(|| list_at(&level.folder, &level.folder.join(".gitignore"))));
        let mut matches =
            lists.chain(self.checkout.iter().flat_map(|it| it.excludes())).map(|list| list.matched(path, is_folder));
        matches.find(|found| !found.is_none()).is_some_and(|found| found.is_ignore())
    }

    /// The id that the index has for the file at `path`, and whether git has seen that very file and nothing can have
    /// been done to its content that leaves its length as it is.
    pub(super) fn indexed(&self, path: &Path, file: &Status) -> Option<(ContentId, bool)> {
        let checkout = self.checkout.as_ref()?;
        let (index, entry) =
            checkout.entry(path).filter(|(_, entry)| matches!(entry.mode, Mode::FILE | Mode::FILE_EXECUTABLE))?;
        let nanos = |seconds: i64, rest: u32| seconds.saturating_mul(1_000_000_000).saturating_add(rest.into());
        let seen = entry.stat;
        let written = nanos(index.timestamp().unix_seconds(), index.timestamp().nanoseconds());
        let is_clean = (seen.ino, u64::from(seen.size)) == (file.stamp.inode as u32, file.stamp.size)
            && nanos(seen.mtime.secs.into(), seen.mtime.nsecs) == file.stamp.modified
            && nanos(seen.ctime.secs.into(), seen.ctime.nsecs) == file.stamp.changed
            && file.stamp.changed < written;
        Some((entry.id.as_slice().try_into().ok()?, is_clean && !checkout.may_filter()))
    }
}

fn list_at(top: &Path, file: &Path) -> Option<Gitignore> {
    read_ignore_list(top, file).inspect_err(|error| tracing::debug!(%error, "what it ignores is recorded")).ok()?
}

impl Checkout {
    fn new(top: &Path, host: &Host) -> Self {
        Self {
            top: top.into(),
            git_folder: git::folder_of(top).ok().flatten(),
            host: host.clone(),
            config: OnceLock::new(),
            excludes: OnceLock::new(),
            index: OnceLock::new(),
            may_filter: OnceLock::new(),
            last_place: AtomicUsize::new(0),
        }
    }

    fn common(&self) -> Option<PathBuf> {
        git::common_of(self.git_folder.as_ref()?).ok()
    }

    fn config(&self) -> Option<&Config> {
        let read = || {
            let own = [self.common()?.join("config"), self.git_folder.as_ref()?.join("config.worktree")];
            let files: Vec<_> = config::users_files(&self.host).into_iter().chain(own).collect();
            Config::read(&files, self.host.home().as_deref(), &mut Stamps::default()).ok()
        };
        self.config.get_or_init(read).as_ref()
    }

    /// Line endings, encodings and LFS all change a file's length.
    fn may_filter(&self) -> bool {
        let is_filter =
            |entry: &config::Entry| entry.section == "filter" && entry.subsection.as_deref() != Some(b"lfs");
        *self.may_filter.get_or_init(|| self.config().is_none_or(|config| config.entries.iter().any(is_filter)))
    }

    fn excludes(&self) -> &[Gitignore] {
        self.excludes.get_or_init(|| {
            let users = match self.config().and_then(|config| config.values("core", "excludesfile").next_back()) {
                Some(named) => config::locate(named, Some(&self.top), self.host.home().as_deref()),
                None => self.host.path_or_home("XDG_CONFIG_HOME", ".config").map(|base| base.join("git/ignore")),
            };
            let files = self.common().map(|common| common.join("info/exclude")).into_iter().chain(users);
            files.filter_map(|file| list_at(&self.top, &file)).collect()
        })
    }

    fn entry(&self, path: &Path) -> Option<(&gix::index::File, &Entry)> {
        let (index, name) = self.in_index(path)?;
        let last = self.last_place.load(Ordering::Relaxed);
        let name = &*name;
        let is_it = |place: &usize| index.entries().get(*place).is_some_and(|entry| entry.path(index) == name);
        let place = [last, last + 1].into_iter().find(is_it).or_else(|| index.entry_index_by_path(name.into()).ok())?;
        self.last_place.store(place, Ordering::Relaxed);
        Some((index, index.entries().get(place)?))
    }

    fn in_index<'a>(&self, path: &'a Path) -> Option<(&gix::index::File, Cow<'a, [u8]>)> {
        let read = || git::read_index(self.git_folder.as_ref()?);
        let start = self.top.as_os_str().len() + 1;
        let name = match SYSTEM.with_slashes(path) {
            Cow::Borrowed(whole) => whole.get(start..)?.into(),
            Cow::Owned(whole) => whole.get(start..)?.to_owned().into(),
        };
        Some((self.index.get_or_init(read).as_ref()?, name))
    }
}
