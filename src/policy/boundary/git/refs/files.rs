//! Refs that are stored as files, which gix decodes.
//!
//! The files are read here. Gix would map them into memory or wait on a pipe, and a command can make either harmful.

use std::collections::BTreeMap;
use std::path::Path;

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{list, read_limited, unless_absent};
use cofferdam_os::names::SYSTEM;
use cofferdam_os::stamp::Stamps;
use gix::bstr::{BString, ByteSlice};
use gix::hash::Kind;
use gix::refs::file::loose;
use gix::refs::{FullName, packed};

use super::target::Target;

const MAX_LOOSE_REFS: usize = 100_000;
const MAX_LOOSE_BYTES: u64 = 4096;
const MAX_PACKED_BYTES: u64 = 256 << 20;

/// `HEAD` and all below `refs/`.
pub(super) fn read_all(folder: &Path, stamps: &mut Stamps) -> Result<BTreeMap<BString, Target>> {
    // Loose refs are read first, since `git pack-refs` writes the packed copy before it removes the loose one.
    let head = read_head(folder, stamps)?;
    let loose = read_loose_refs(folder, stamps)?;
    let file = folder.join("packed-refs");
    let packed = unless_absent(read_limited(&file, MAX_PACKED_BYTES)).on("read", &file)?;
    let mut refs = decode_packed(&packed.unwrap_or_default());
    refs.extend(loose);
    if let Some(head) = head {
        refs.insert("HEAD".into(), head);
    }
    Ok(refs)
}

pub(super) fn read_head(folder: &Path, stamps: &mut Stamps) -> Result<Option<Target>> {
    // Git writes each file under another name first, which changes its folder.
    stamps.note(folder);
    read_loose(&folder.join("HEAD"))
}

fn read_loose_refs(git_folder: &Path, stamps: &mut Stamps) -> Result<Vec<(BString, Target)>> {
    let mut refs = Vec::new();
    let mut pending = vec![git_folder.join("refs")];
    let mut count = 0;
    while let Some(folder) = pending.pop() {
        stamps.note(&folder);
        for (path, kind) in list(&folder)? {
            count += 1;
            if count > MAX_LOOSE_REFS {
                let message = format!("git has over {MAX_LOOSE_REFS} loose refs");
                return Err(Error::invalid(message, "run `git pack-refs --all`"));
            }
            if kind.is_dir() {
                pending.push(path);
            } else if path.extension().is_none_or(|ending| ending != "lock")
                && let Some(target) = read_loose(&path)?
            {
                let name = SYSTEM.with_slashes(path.strip_prefix(git_folder).unwrap_or(&path));
                refs.push((name.into_owned().into(), target));
            }
        }
    }
    Ok(refs)
}

fn read_loose(file: &Path) -> Result<Option<Target>> {
    let content = unless_absent(read_limited(file, MAX_LOOSE_BYTES)).on("read", file)?;
    Ok(content.and_then(|content| decode_loose(&content)))
}

/// Decodes the file of one ref, with an id of any length. None for a broken ref, which git also passes over.
pub fn decode_loose(content: &[u8]) -> Option<Target> {
    // Gix wants a name, which has no part in the result.
    let name = FullName::try_from("HEAD").ok()?;
    let decode = |hash: &Kind| loose::Reference::try_from_path(name.clone(), content, *hash).ok();
    match Kind::all().iter().find_map(decode)?.target {
        gix::refs::Target::Object(id) => Some(Target::Object(id)),
        gix::refs::Target::Symbolic(name) => Some(Target::Symbolic(name.into_inner())),
    }
}

/// Decodes `packed-refs`, with ids of any length.
pub fn decode_packed(content: &[u8]) -> BTreeMap<BString, Target> {
    for &hash in Kind::all() {
        if let Some(refs) = decode_packed_strictly(content, hash) {
            return refs;
        }
    }
    // Git accepts some lines that gix does not, and those must not hide a command's commits.
    let mut refs = BTreeMap::new();
    for line in content.lines() {
        if let Some(Target::Object(id)) = decode_loose(line) {
            let name = line[id.kind().len_in_hex()..].trim_ascii();
            refs.insert(name.into(), Target::Object(id));
        }
    }
    refs
}

fn decode_packed_strictly(content: &[u8], hash: Kind) -> Option<BTreeMap<BString, Target>> {
    let records = packed::Iter::new(content, hash).ok()?;
    let decode = |record: packed::Reference<'_>| (record.name.as_bstr().to_owned(), Target::Object(record.target()));
    records.map(|record| record.ok().map(decode)).collect()
}
