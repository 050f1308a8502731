//! Telling which files of a package cache a project's lock file names.

use std::collections::HashSet;
use std::path::Path;

/// The names and versions in a lock file of any format, in lower case.
pub struct LockedWords(HashSet<String>);

/// How a cache is shared with a project that has a lock file: by copies of what that names, and of nothing else.
#[derive(Clone, Copy, Debug)]
pub struct Locked {
    pub file: &'static str,
    /// Whether the lock file names the file at this path in the cache.
    pub names: fn(&Path, &LockedWords) -> bool,
}

impl LockedWords {
    pub fn of(lock: &str) -> Self {
        let mut words = HashSet::new();
        let is_separator = |c: char| !c.is_ascii_alphanumeric() && !"._+-/~".contains(c);
        for word in lock.to_ascii_lowercase().split(is_separator) {
            let word = word.strip_suffix("/go.mod").unwrap_or(word);
            // A file's name has a dash for the slash in a package's.
            words.insert(word.replace('/', "-"));
            words.insert(word.to_owned());
        }
        Self(words)
    }

    fn has(&self, word: &str) -> bool {
        self.0.contains(&word.to_ascii_lowercase())
    }

    /// Whether `text` is a name and a version, with a dash between them. Either may have dashes of its own.
    fn has_release(&self, text: &str) -> bool {
        text.match_indices('-').any(|(at, _)| self.has(&text[..at]) && self.has(&text[at + 1..]))
    }
}

fn stem(file: &Path) -> &str {
    file.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

/// `cache/REGISTRY/NAME-VERSION.crate`, and the index's file for `NAME`.
pub(super) fn cargo(file: &Path, lock: &LockedWords) -> bool {
    if file.starts_with("index") {
        file.ends_with("config.json") || lock.has(stem(file))
    } else {
        file.starts_with("cache") && lock.has_release(stem(file))
    }
}

/// `cache/download/MODULE/@v/VERSION.zip`, where `!` stands before each capital.
pub(super) fn go(file: &Path, lock: &LockedWords) -> bool {
    let text = file.to_string_lossy().replace('!', "");
    let Some((module, name)) = text.trim_start_matches("cache/download/").split_once("/@v/") else { return false };
    lock.has(module) && lock.has(stem(Path::new(name)))
}

/// `NAME-npm-VERSION-HASH-KEY.zip`.
pub(super) fn yarn(file: &Path, lock: &LockedWords) -> bool {
    let Some((name, rest)) = stem(file).trim_start_matches('@').split_once("-npm-") else { return false };
    lock.has(name) && rest.match_indices('-').any(|(at, _)| lock.has(&rest[..at]))
}

/// `files/VENDOR/NAME/HASH.zip`.
pub(super) fn composer(file: &Path, lock: &LockedWords) -> bool {
    let package = file.parent().and_then(|folder| folder.strip_prefix("files").ok());
    package.is_some_and(|package| lock.has(&package.to_string_lossy()))
}

/// `REPOSITORY/NAME-VERSION.tar`.
pub(super) fn hex(file: &Path, lock: &LockedWords) -> bool {
    lock.has_release(stem(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_lock_file_names_is_shared() {
        type Names = fn(&Path, &LockedWords) -> bool;
        let cases: [(Names, &str, &str, &str); 6] = [
            (
                cargo,
                "name = \"sha-1\"\r\nversion = \"0.9.0-rc.1\"",
                "cache/r/sha-1-0.9.0-rc.1.crate",
                "cache/r/sha-1-own-0.9.0-rc.1.crate",
            ),
            (cargo, "name = \"Inflector\"", "index/r/.cache/in/fl/inflector", "index/r/.cache/pr/iv/private"),
            (
                go,
                "a.test/Me/x v1.2.0/go.mod h1:AA=",
                "cache/download/a.test/!me/x/@v/v1.2.0.mod",
                "cache/download/a.test/!me/y/@v/v1.2.0.mod",
            ),
            (
                yarn,
                "resolution: \"@babel/core@npm:7.1.0\"",
                "@babel-core-npm-7.1.0-0a1b-10.zip",
                "@own-core-npm-7.1.0-0a1b-10.zip",
            ),
            (composer, "\"name\": \"psr/log\",", "files/psr/log/0a1b.zip", "files/own/log/0a1b.zip"),
            (hex, "\"jason\": {:hex, :jason, \"1.4.1\",", "hexpm/jason-1.4.1.tar", "own/billing-1.4.1.tar"),
        ];
        for (names, lock, named, other) in cases {
            let lock = LockedWords::of(lock);
            assert!(names(Path::new(named), &lock) && !names(Path::new(other), &lock), "{named}");
        }
    }
}
