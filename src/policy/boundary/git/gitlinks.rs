//! The folders that git's index takes for repositories of their own. `git status` runs git again in each,
//! under the settings that it finds there, whether or not `.gitmodules` names it.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr};
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{look_at, read_limited, unless_absent, unless_out_of_reach};
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::stamp::Stamps;

const MAX_INDEX_BYTES: u64 = 1 << 30;
const MAX_ENTRIES: usize = 5_000_000;
const KIND_MASK: u32 = 0o170_000;
const GITLINK: u32 = 0o160_000;
const FOLDER: u32 = 0o040_000;
/// In an entry's flags: two more bytes of flags follow.
const EXTENDED_FLAG: usize = 0x4000;
const NAME_LENGTH_MASK: usize = 0xfff;

/// The gitlinks of each index, as it was when it was last read.
#[derive(Clone, Debug, Default)]
pub struct Gitlinks {
    known: HashMap<(PathBuf, PathBuf), (Stamps, Vec<PathBuf>)>,
    /// Whether to read no index, for a caller that does not care what is protected.
    pub(in crate::boundary) are_skipped: bool,
}

impl Gitlinks {
    /// The gitlinks of `checkout`, whose git folder is `folder`. `hash_length` is the length of its object ids.
    pub(super) fn of(
        &mut self,
        folder: &Path,
        checkout: &Path,
        hash_length: usize,
        stamps: &mut Stamps,
    ) -> Result<Vec<PathBuf>> {
        if self.are_skipped {
            return Ok(Vec::new());
        }
        let key = (folder.to_owned(), checkout.to_owned());
        if !self.known.get(&key).is_some_and(|(read_from, _)| read_from.are_current()) {
            let mut read_from = Stamps::default();
            let found = read(folder, checkout, hash_length, &mut read_from)?;
            self.known.insert(key.clone(), (read_from, found));
        }
        let (read_from, found) = &self.known[&key];
        stamps.absorb(read_from);
        Ok(found.clone())
    }
}

fn read(folder: &Path, checkout: &Path, hash_length: usize, stamps: &mut Stamps) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut next = Some(folder.join("index"));
    // The index, and then the one that it is split from.
    for _ in 0..2 {
        let Some(file) = next.take() else { break };
        stamps.note(&file);
        let Some(bytes) = unless_absent(read_limited(&file, MAX_INDEX_BYTES)).on("read", &file)? else { break };
        let Some(listing) = parse(&bytes, hash_length) else { return search(checkout, stamps) };
        found.extend(listing.gitlinks.iter().map(|name| checkout.join(name)));
        for folder in listing.sparse_folders.iter().map(|name| checkout.join(name)) {
            stamps.note(folder.parent().unwrap_or(checkout));
            if look_at(&folder)?.is_some() {
                found.extend(search(&folder, stamps)?);
            }
        }
        next = listing.split_from.map(|id| folder.join(format!("sharedindex.{id}")));
    }
    Ok(found)
}

#[derive(Debug, Default, PartialEq)]
pub struct Listing {
    gitlinks: Vec<PathBuf>,
    /// Entries that stand for a whole tree.
    sparse_folders: Vec<PathBuf>,
    split_from: Option<String>,
}

/// Parses an index. `None` if git could find gitlinks in it that this parser would miss.
pub fn parse(index: &[u8], hash_length: usize) -> Option<Listing> {
    fn take<'a>(rest: &mut &'a [u8], length: usize) -> Option<&'a [u8]> {
        rest.split_off(..length)
    }
    fn number(rest: &mut &[u8], length: usize) -> Option<usize> {
        Some(take(rest, length)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    }
    let body = index.strip_prefix(b"DIRC")?;
    let rest = &mut &body[..body.len().checked_sub(hash_length)?];
    // With a table of offsets, git reads entries from wherever that says.
    if rest.len().checked_sub(hash_length + 12).is_some_and(|at| rest[at..].starts_with(b"EOIE")) {
        return None;
    }
    let version = number(rest, 4)?;
    let count = number(rest, 4)?;
    let mut listing = Listing::default();
    let mut name = Vec::new();
    for _ in 0..count {
        let start = rest.len();
        // Skip the two times, the device and the inode.
        take(rest, 24)?;
        let kind = number(rest, 4)? as u32 & KIND_MASK;
        // Skip the owner, the group, the size and the object id.
        take(rest, 12 + hash_length)?;
        let flags = number(rest, 2)?;
        if flags & EXTENDED_FLAG != 0 {
            take(rest, 2)?;
        }
        // Version 4 says how much to drop from the end of the last name.
        let dropped = if version == 4 { varint(rest)? } else { name.len() };
        name.truncate(name.len().checked_sub(dropped)?);
        name.extend_from_slice(take(rest, CStr::from_bytes_until_nul(rest).ok()?.count_bytes())?);
        take(rest, if version == 4 { 1 } else { 8 - (start - rest.len()) % 8 })?;
        if name.len().min(NAME_LENGTH_MASK) != flags & NAME_LENGTH_MASK {
            return None;
        }
        let path = || PathBuf::from(OsStr::from_bytes(&name));
        match kind {
            // In a split index, an entry that replaces another has no name of its own.
            GITLINK | FOLDER if name.is_empty() || name.starts_with(b"/") => return None,
            GITLINK => listing.gitlinks.push(path()),
            FOLDER => listing.sparse_folders.push(path()),
            _ => {}
        }
    }
    while rest.len() >= 8 {
        let signature = take(rest, 4)?;
        let length = number(rest, 4)?;
        let content = take(rest, length)?;
        if signature == b"link" {
            listing.split_from = Some(content.get(..hash_length)?.iter().map(|byte| format!("{byte:02x}")).collect());
        }
    }
    if (2..=4).contains(&version) { Some(listing) } else { None }
}

fn varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *rest.split_off_first()?;
        value = value.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}

/// Every checkout in `top`. Any folder of it could become one, so all are noted.
fn search(top: &Path, stamps: &mut Stamps) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut pending = vec![top.to_owned()];
    let mut entries = 0;
    while let Some(folder) = pending.pop() {
        stamps.note(&folder);
        for entry in unless_out_of_reach(folder.read_dir()).on("list", &folder)?.into_iter().flatten() {
            let entry = entry.on("list", &folder)?;
            entries += 1;
            if entry.file_name() == ".git" {
                found.push(folder.clone());
            } else if entry.file_type().on("list", &folder)?.is_dir() {
                pending.push(entry.path());
            }
        }
        if entries > MAX_ENTRIES {
            let message = format!("the search for repositories in {} passed {MAX_ENTRIES} files", top.display());
            return Err(Error::invalid(message, "rewrite the index outside the sandbox, with `git reset`"));
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// An index that git itself wrote, with one gitlink among files.
    fn written(format: &str, version: u8) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            "git init -q --object-format={format} && id=$(git hash-object -w --stdin </dev/null) && \
             printf '100644 %s\\tlib/a\\n160000 %s\\tlib/inner\\n100644 %s\\tlib/z\\n' $id $id $id | git update-index --index-info && \
             git update-index --skip-worktree lib/a && git update-index --index-version {version}"
        );
        let mut shell = std::process::Command::new("sh");
        assert!(
            shell
                .args(["-c", &script])
                .env("GIT_CONFIG_GLOBAL", "/dev/null")
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
        std::fs::read(folder.path().join(".git/index")).unwrap()
    }

    #[test]
    fn gitlinks_are_found_in_each_form_that_git_writes() {
        for (format, hash_length, version) in [("sha1", 20, 3), ("sha1", 20, 4), ("sha256", 32, 3), ("sha256", 32, 4)] {
            let expected = Listing { gitlinks: vec!["lib/inner".into()], ..Listing::default() };
            assert_eq!(parse(&written(format, version), hash_length), Some(expected), "{format} {version}");
        }
    }

    #[test]
    fn a_damaged_index_names_nothing_outside_its_checkout_by_an_absolute_path() {
        let indexes = [written("sha1", 3), written("sha1", 4)];
        let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() };
        proptest!(config, |(edits in proptest::collection::vec(any::<(Index, u8)>(), 0..4), cut in any::<Index>())| {
            for mut index in indexes.clone() {
                edits.iter().for_each(|(at, byte)| *at.get_mut(&mut index) = *byte);
                for bytes in [&index[..], &index[..cut.index(index.len())]] {
                    prop_assert!(parse(bytes, 20).is_none_or(|it| it.gitlinks.iter().all(|name| name.is_relative())));
                }
            }
        });
    }
}
