//! The folders that git's index takes for repositories of their own. `git status` runs git again in each,
//! under the settings that it finds there, whether or not `.gitmodules` names it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{look_at, read_limited, unless_absent, unless_out_of_reach};
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::stamp::Stamps;
use gix::ObjectId;
use gix::hash::Kind;
use gix::index::entry::Mode;
use gix::index::{State, Version, decode};

use super::format::Format;

const MAX_INDEX_BYTES: u64 = 1 << 30;
const MAX_ENTRIES: usize = 5_000_000;
const HEADER_BYTES: usize = 12;
/// An entry starts with two times, a device, an inode, a mode, an owner, a group and a size.
const STAT_BYTES: usize = 40;
/// The content of the extension `EOIE` is an offset and a hash, after the usual name and length.
const END_MARKER_BYTES_WITHOUT_HASH: usize = 12;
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
    /// The gitlinks of `checkout`, whose git folder is `folder`. `common` is the folder that has its config.
    pub(super) fn of(
        &mut self,
        folder: &Path,
        common: &Path,
        checkout: &Path,
        stamps: &mut Stamps,
    ) -> Result<Vec<PathBuf>> {
        if self.are_skipped {
            return Ok(Vec::new());
        }
        let key = (folder.to_owned(), checkout.to_owned());
        if !self.known.get(&key).is_some_and(|(read_from, _)| read_from.are_current()) {
            let mut read_from = Stamps::default();
            read_from.note(&common.join("config"));
            let found = read(folder, checkout, Format::read(common)?.hash, &mut read_from)?;
            self.known.insert(key.clone(), (read_from, found));
        }
        let (read_from, found) = &self.known[&key];
        stamps.absorb(read_from);
        Ok(found.clone())
    }
}

fn read(folder: &Path, checkout: &Path, hash: Kind, stamps: &mut Stamps) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut next = Some(folder.join("index"));
    // The index, and then the one that it is split from.
    for _ in 0..2 {
        let Some(file) = next.take() else { break };
        stamps.note(&file);
        let Some(bytes) = unless_absent(read_limited(&file, MAX_INDEX_BYTES)).on("read", &file)? else { break };
        let Some(listing) = parse(&bytes, hash) else { return search(checkout, stamps) };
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
    split_from: Option<ObjectId>,
}

/// Decodes an index. `None` if git could find gitlinks in it that gix would miss.
pub fn parse(index: &[u8], hash: Kind) -> Option<Listing> {
    // With a table of offsets, git reads entries from wherever that says.
    let end_marker = index.len().checked_sub(END_MARKER_BYTES_WITHOUT_HASH + 2 * hash.len_in_bytes());
    if end_marker.is_some_and(|place| index[place..].starts_with(b"EOIE")) {
        return None;
    }
    let options = decode::Options {
        thread_limit: Some(1),
        alloc_limit_bytes: Some(MAX_INDEX_BYTES as usize),
        ..decode::Options::default()
    };
    let (state, _) = State::from_bytes(index, std::time::UNIX_EPOCH.into(), hash, options).ok()?;
    check_name_lengths(index, &state)?;
    let mut listing = Listing { split_from: state.link().map(|link| link.shared_index_checksum), ..Listing::default() };
    for entry in state.entries() {
        let paths = if entry.mode.contains(Mode::COMMIT) {
            &mut listing.gitlinks
        } else if entry.mode.contains(Mode::DIR) {
            &mut listing.sparse_folders
        } else {
            continue;
        };
        let name = entry.path(&state);
        // In a split index, an entry that replaces another has no name of its own.
        if name.is_empty() || name.starts_with(b"/") || name.contains(&0) {
            return None;
        }
        paths.push(OsStr::from_bytes(name).into());
    }
    Some(listing)
}

/// Git goes by the length in an entry's flags, where gix may go by the end of the name. If the two differed, a command
/// could write an index in which only git finds a gitlink. `None` unless they agree throughout.
fn check_name_lengths(index: &[u8], state: &State) -> Option<()> {
    let flags_offset = STAT_BYTES + state.object_hash().len_in_bytes();
    let mut rest = index.get(HEADER_BYTES..)?;
    for entry in state.entries() {
        let flags = usize::from(u16::from_be_bytes(*rest.get(flags_offset..)?.first_chunk()?));
        let length = flags & NAME_LENGTH_MASK;
        if length != entry.path(state).len() || length == NAME_LENGTH_MASK {
            return None;
        }
        let name_offset = flags_offset + if flags & EXTENDED_FLAG == 0 { 2 } else { 4 };
        let entry_bytes = if state.version() == Version::V4 {
            // A number, whose last byte is below 128, and then the new part of the name, up to a zero.
            let suffix_offset = name_offset + rest.get(name_offset..)?.iter().position(|&byte| byte < 128)? + 1;
            suffix_offset + rest[suffix_offset..].iter().position(|&byte| byte == 0)? + 1
        } else {
            (name_offset + length + 1).next_multiple_of(8)
        };
        rest = rest.get(entry_bytes..)?;
    }
    Some(())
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
    use crate::boundary::git::testing::shell;

    /// An index that git itself wrote, with one gitlink among files.
    fn written(format: Kind, version: u8) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            "git init -q --object-format={format} && id=$(git hash-object -w --stdin </dev/null) && \
             printf '100644 %s\\tlib/a\\n160000 %s\\tlib/inner\\n100644 %s\\tlib/z\\n' $id $id $id | git update-index --index-info && \
             git update-index --skip-worktree lib/a && git update-index --index-version {version}"
        );
        shell(folder.path(), &script);
        std::fs::read(folder.path().join(".git/index")).unwrap()
    }

    #[test]
    fn gitlinks_are_found_in_each_form_that_git_writes() {
        for (hash, version) in [(Kind::Sha1, 3), (Kind::Sha1, 4), (Kind::Sha256, 3), (Kind::Sha256, 4)] {
            let expected = Listing { gitlinks: vec!["lib/inner".into()], ..Listing::default() };
            assert_eq!(parse(&written(hash, version), hash), Some(expected), "{hash} {version}");
        }
    }

    #[test]
    fn an_index_that_git_and_gix_would_divide_differently_is_not_believed() {
        let mut index = written(Kind::Sha1, 4);
        index[HEADER_BYTES + STAT_BYTES + 20 + 1] += 1;
        assert_eq!(parse(&index, Kind::Sha1), None);
    }

    #[test]
    fn a_damaged_index_names_nothing_outside_its_checkout_by_an_absolute_path() {
        let indexes = [written(Kind::Sha1, 3), written(Kind::Sha1, 4)];
        let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() };
        proptest!(config, |(edits in proptest::collection::vec(any::<(Index, u8)>(), 0..4), cut in any::<Index>())| {
            for mut index in indexes.clone() {
                edits.iter().for_each(|(at, byte)| *at.get_mut(&mut index) = *byte);
                for bytes in [&index[..], &index[..cut.index(index.len())]] {
                    prop_assert!(parse(bytes, Kind::Sha1).is_none_or(|it| it.gitlinks.iter().all(|name| name.is_relative())));
                }
            }
        });
    }
}
