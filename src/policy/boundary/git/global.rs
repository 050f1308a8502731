//! The git config that holds for every repository: the system's and the user's.

use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_base::files::{read_limited, unless_out_of_reach};
use cofferdam_os::stamp::Stamps;
use gix::config::file::{Metadata, includes, init};
use gix::config::{File, Source};

use super::config::{Config, MAX_CONFIG_BYTES, locate, unreadable, users_files};
use crate::settings::Host;

pub(crate) struct GlobalConfig {
    /// The user's files merged, with the includes that apply to the project.
    file: Option<File>,
    /// The system's and the user's files, whether or not they exist.
    pub(super) files: Vec<PathBuf>,
    /// Those of `files` that git can read.
    pub(super) readable: Vec<PathBuf>,
    /// What the readable files say under any condition.
    pub(super) all: Config,
    pub(super) home: Option<PathBuf>,
    /// Git's folder among the user's settings, usually `~/.config/git`.
    folder: Option<PathBuf>,
}

impl GlobalConfig {
    /// As for a user without any.
    pub(crate) fn empty() -> Self {
        let files = vec![PathBuf::from("/etc/gitconfig")];
        Self { file: None, files, readable: Vec::new(), all: Config::default(), home: None, folder: None }
    }

    /// `git_folder` decides which conditional includes apply.
    pub(crate) fn read(host: &Host, git_folder: Option<&Path>) -> Result<Self> {
        let home = host.home();
        let folder = host.path_or_home("XDG_CONFIG_HOME", ".config").map(|base| base.join("git"));
        // Git passes over a file of the user's that it may not read.
        let mut readable = Vec::new();
        let every = users_files(host);
        let system = every[0].clone();
        for file in &every {
            match unless_out_of_reach(read_limited(file, MAX_CONFIG_BYTES)) {
                Ok(Some(_)) => readable.push(file.clone()),
                Ok(None) => {}
                // Not a regular file, such as /dev/null.
                Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => {}
                Err(error) => return Err(unreadable(file, &error)),
            }
        }
        let files = readable.iter().filter(|file| **file != system).map(|file| Metadata::from(Source::User).at(file));
        let places = gix::config::path::interpolate::Context { home_dir: home.as_deref(), ..Default::default() };
        let conditions = includes::conditional::Context { git_dir: git_folder, branch_name: None };
        let includes =
            includes::Options { err_on_missing_config_path: false, ..includes::Options::follow(places, conditions) };
        let file = File::from_paths_metadata(files, init::Options { includes, ..Default::default() });
        let file = file.map_err(|error| unreadable(Path::new("your own git config"), &error))?;
        let all = Config::read(&readable, home.as_deref(), &mut Stamps::default())?;
        Ok(Self { file, files: every, readable, all, home, folder })
    }

    pub(super) fn system_file(&self) -> &Path {
        &self.files[0]
    }

    pub(super) fn value(&self, key: &str) -> Option<Vec<u8>> {
        Some(self.file.as_ref()?.string(key)?.to_vec())
    }

    pub(super) fn is_on(&self, key: &str) -> bool {
        self.value(key)
            .is_some_and(|value| [&b"true"[..], b"yes", b"on", b"1"].iter().any(|it| value.eq_ignore_ascii_case(it)))
    }

    /// The content of the file that `key` names, else of the one that git looks for as `usual` in its own folder.
    pub(super) fn named_file(&self, key: &str, usual: Option<&str>) -> Option<Vec<u8>> {
        let named = self.value(key).and_then(|value| locate(&value, None, self.home.as_deref()));
        read_limited(&named.or_else(|| Some(self.folder.as_ref()?.join(usual?)))?, MAX_CONFIG_BYTES).ok()
    }
}
