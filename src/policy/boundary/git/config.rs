//! Reading git's config files, and writing the one that a sandbox gets.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_base::files::{read_limited, unless_absent};
use cofferdam_os::names::SYSTEM;
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::stamp::Stamps;
use gix::config::File;
use gix::config::file::{Metadata, init};

use crate::settings::Host;

pub(super) const MAX_CONFIG_BYTES: u64 = 4 << 20;
pub(super) const MAX_INCLUDES: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// Section and key are in lower case.
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub key: String,
    pub value: Vec<u8>,
}

impl Entry {
    pub(super) fn new(section: &str, key: &str, value: impl Into<Vec<u8>>) -> Self {
        Self { section: section.into(), subsection: None, key: key.into(), value: value.into() }
    }

    pub(super) fn is_include(&self) -> bool {
        matches!(self.section.as_str(), "include" | "includeif") && self.key == "path"
    }

    /// The entry's name as `git config` takes it.
    pub fn name(&self) -> String {
        let subsection = self.subsection.as_ref().map(|name| format!("{}.", String::from_utf8_lossy(name)));
        format!("{}.{}{}", self.section, subsection.unwrap_or_default(), self.key)
    }

    pub fn to_text(&self) -> Vec<u8> {
        let subsection = self.subsection.as_ref().map(|name| [b" ", &quote(name)[..]].concat()).unwrap_or_default();
        [b"[", self.section.as_bytes(), &subsection, b"]\n\t", self.key.as_bytes(), b" = ", &quote(&self.value), b"\n"]
            .concat()
    }
}

fn quote(text: &[u8]) -> Vec<u8> {
    let escape = |&byte: &u8| match byte {
        b'"' | b'\\' => vec![b'\\', byte],
        b'\n' => b"\\n".to_vec(),
        _ => vec![byte],
    };
    [b'"'].into_iter().chain(text.iter().flat_map(escape)).chain([b'"']).collect()
}

pub(super) fn unreadable(file: &Path, cause: &(dyn std::error::Error + 'static)) -> Error {
    let message = format!("cannot tell which hooks and programs {} names", file.display());
    Error::new(ErrorKind::Settings, message).because(cause).with_remedy("fix that file outside the sandbox")
}

/// The entries of one file in their order, without following includes. Empty if there is no such file.
pub(crate) fn entries(file: &Path) -> Result<Vec<Entry>> {
    match unless_absent(read_limited(file, MAX_CONFIG_BYTES)).map_err(|error| unreadable(file, &error))? {
        Some(bytes) => parse(&bytes).map_err(|error| unreadable(file, &*error)),
        None => Ok(Vec::new()),
    }
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Entry>, Box<dyn std::error::Error>> {
    let file = File::from_bytes_no_includes(bytes, Metadata::api(), init::Options::default())?;
    let mut entries = Vec::new();
    for section in file.sections() {
        let header = section.header();
        // A key by itself is true, and one with nothing after its `=` is not.
        let is_bare = |key: &str| section.body().value_implicit(key) == Some(None);
        entries.extend(section.body().into_iter().map(|(key, value)| Entry {
            section: header.name().to_string().to_lowercase(),
            subsection: header.subsection_name().map(|name| name.to_vec()),
            key: key.to_string().to_lowercase(),
            value: if value.is_empty() && is_bare(&key.to_string()) { b"true".to_vec() } else { value.to_vec() },
        }));
    }
    Ok(entries)
}

pub(super) fn worktree(folder: &Path) -> Result<Option<PathBuf>> {
    let entries = entries(&folder.join("config"))?;
    let entry = entries.iter().rfind(|entry| entry.section == "core" && entry.key == "worktree");
    Ok(entry.map(|entry| OsStr::from_bytes(&entry.value).into()))
}

/// A repository's settings with all that they include, under any condition.
#[derive(Default)]
pub struct Config {
    pub entries: Vec<Entry>,
    pub(super) included: Vec<PathBuf>,
}

impl Config {
    pub fn of(entries: Vec<Entry>) -> Self {
        Self { entries, included: Vec::new() }
    }

    pub fn read(roots: &[PathBuf], home: Option<&Path>, stamps: &mut Stamps) -> Result<Self> {
        let mut files = roots.to_vec();
        let mut all = Vec::new();
        let mut next = 0;
        while let Some(file) = files.get(next).cloned() {
            next += 1;
            stamps.note(&file);
            for entry in entries(&file)? {
                if entry.is_include()
                    && let Some(included) = locate(&entry.value, file.parent(), home)
                    && !files.contains(&included)
                {
                    files.push(included);
                }
                if files.len() > MAX_INCLUDES {
                    let message = format!("it is over the limit of {MAX_INCLUDES} includes");
                    return Err(Error::invalid(message, "remove some").at(file.display()));
                }
                all.push(entry);
            }
        }
        Ok(Self { entries: all, included: files.split_off(roots.len()) })
    }

    pub fn values<'a>(&'a self, section: &'a str, key: &'a str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        self.entries
            .iter()
            .filter(move |entry| entry.section == section && entry.key == key)
            .map(|entry| &entry.value[..])
    }
}

/// The path that a setting names, where a relative one starts at `base`.
pub fn locate(value: &[u8], base: Option<&Path>, home: Option<&Path>) -> Option<PathBuf> {
    if value.is_empty() {
        return None;
    }
    let path = Path::new(OsStr::from_bytes(value));
    match path.strip_prefix("~") {
        Ok(rest) => Some(home?.join(rest)),
        Err(_) => Some(base.unwrap_or(Path::new("/")).join(path)),
    }
}

/// The system's config, and then the user's, whether or not they exist.
pub fn users_files(host: &Host) -> Vec<PathBuf> {
    let system = if let Some(file) = host.path("GIT_CONFIG_SYSTEM") {
        file
    } else if SYSTEM.is_windows()
        && let Some(programs) = host.path("PROGRAMFILES")
    {
        programs.join(r"Git\etc\gitconfig")
    } else {
        "/etc/gitconfig".into()
    };
    let usual = [
        host.path_or_home("XDG_CONFIG_HOME", ".config").map(|base| base.join("git/config")),
        host.home().map(|home| home.join(".gitconfig")),
    ];
    match host.path("GIT_CONFIG_GLOBAL") {
        Some(file) => vec![system, file],
        None => [system].into_iter().chain(usual.into_iter().flatten()).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_one_value_whatever_is_in_it() {
        let value = b"Jo \"x\" \\ # y\n[core]\nfsmonitor = z".to_vec();
        let entry = Entry { section: "user".into(), subsection: Some(b"a b".to_vec()), key: "name".into(), value };
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, entry.to_text()).unwrap();
        assert_eq!(entries(file.path()), Ok(vec![entry]));
    }
}
