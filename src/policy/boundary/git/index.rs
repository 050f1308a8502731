//! Asking whether git's index holds a file's content.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use cofferdam_base::files::read_limited;
use cofferdam_os::names::SYSTEM;
use gix::ObjectId;
use gix::bstr::ByteSlice;
use gix::hash::Kind;
use gix::objs::{Find, FindHeader};
use sha2::{Digest, Sha256};

use super::folders::{common_of, folder_of};
use super::format::Format;

const MAX_FILE: u64 = 16 << 20;

/// The ids that git could have given this content: as it is, with its line endings converted, and as LFS's pointer.
pub fn blob_ids(content: &[u8], hash: Kind) -> Vec<ObjectId> {
    let converted = content.replace("\r\n", "\n");
    let digest: String = Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect();
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {}\n", content.len());
    [content, &converted, pointer.as_bytes()]
        .iter()
        .filter_map(|bytes| gix::objs::compute_hash(hash, gix::objs::Kind::Blob, bytes).ok())
        .collect()
}

/// The index of the git folder `folder`. None if there is none, or it cannot be read.
pub fn read_index(folder: &Path) -> Option<gix::index::File> {
    let file = folder.join("index");
    if !file.is_file() {
        return None;
    }
    let hash = Format::read(&common_of(folder).ok()?).ok()?.hash;
    let skips_checksum = true;
    gix::index::File::at(file, hash, skips_checksum, Default::default()).ok()
}

fn checkout_around<'a>(file: &'a Path, workspace: &Path) -> Option<&'a Path> {
    let mut above = file.ancestors().skip(1).take_while(|folder| folder.starts_with(workspace));
    above.find(|folder| folder.join(".git").exists())
}

/// The index file of the checkout that holds `file`.
pub fn index_file_for(file: &Path, workspace: &Path) -> Option<PathBuf> {
    Some(folder_of(checkout_around(file, workspace)?).ok()??.join("index"))
}

/// The indexes of the checkouts in a workspace, each read when first needed.
#[derive(Default)]
pub struct Indexes(HashMap<PathBuf, Option<gix::index::File>>);

impl Indexes {
    /// Whether git's index has this very content for `file`.
    pub fn hold(&mut self, file: &Path, workspace: &Path) -> bool {
        let id = self.id_of(file, workspace);
        id.is_some_and(|id| {
            read_limited(file, MAX_FILE).is_ok_and(|content| blob_ids(&content, id.kind()).contains(&id))
        })
    }

    /// What git's index has for `file`, if that is at most `limit` bytes.
    pub fn content_of(&mut self, file: &Path, workspace: &Path, limit: u64) -> Option<Vec<u8>> {
        let id = self.id_of(file, workspace)?;
        let common = common_of(&folder_of(checkout_around(file, workspace)?).ok()??).ok()?;
        let objects = gix::odb::at(common.join("objects"), id.kind()).ok()?;
        if objects.try_header(&id).ok()??.size > limit {
            return None;
        }
        let mut buffer = Vec::new();
        let content = objects.try_find(&id, &mut buffer).ok()??.data;
        // Commands write the objects, and could have linked one to another file.
        let is_genuine = gix::objs::compute_hash(id.kind(), gix::objs::Kind::Blob, content).ok()? == id;
        is_genuine.then(|| content.to_vec())
    }

    /// The id of `file` in the index, or `None` if git does not track it.
    pub fn id_of(&mut self, file: &Path, workspace: &Path) -> Option<ObjectId> {
        let root = checkout_around(file, workspace)?;
        let index = self.0.entry(root.to_owned()).or_insert_with(|| read_index(&folder_of(root).ok()??));
        let name = &*SYSTEM.with_slashes(file.strip_prefix(root).unwrap_or(file));
        Some(index.as_ref()?.entry_by_path(name.into())?.id)
    }
}
