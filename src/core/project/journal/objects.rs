//! The files of git's object stores, kept under their own names in `objects/`. They hold every clean tracked file, and
//! the history of a repository that is destroyed.
//!
//! Up to a bound they are copied. The rest are hard links, which a command can write through, so all are checked before use.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{list, unless_absent};
use cofferdam_base::state::Subfolder;
use cofferdam_os::folder::Status;
use cofferdam_os::portable::{DetailsExt, OsStrExt, symlink_details};
use gix::ObjectId;
use gix::hash::Kind;
use gix::objs::Kind::Blob;
use gix::objs::{Find, FindHeader};

use super::held::Original;
use super::model::ContentId;
use super::place::Place;
use crate::state;

/// Of one look at the project.
pub(super) const MAX_COPIED: u64 = 32 << 20;
/// What a copy counts for at least, so that no more than about a thousand are made.
const LEAST_COST: u64 = 32 << 10;

pub(super) fn folder(place: &Place) -> PathBuf {
    place.folder.join("objects")
}

/// The name under which the file at `path`, in a git folder, is kept. None if it is not named by its content.
pub(super) fn name_of(path: &Path) -> Option<PathBuf> {
    let is_hash =
        |text: &[u8], lengths: &[usize]| lengths.contains(&text.len()) && text.iter().all(u8::is_ascii_hexdigit);
    let mut steps = path.iter().rev().map(OsStr::as_bytes);
    let (name, above) = (steps.next()?, [steps.next(), steps.next(), steps.next(), steps.next()]);
    let folder = match above {
        [_, _, Some(b"objects"), Some(b"lfs")] if is_hash(name, &[64]) => &b"lfs"[..],
        [Some(start), Some(b"objects"), ..] if is_hash(start, &[2]) && is_hash(name, &[38, 62]) => start,
        [Some(b"pack"), Some(b"objects"), ..] => {
            let stem = name.strip_suffix(b".pack").or(name.strip_suffix(b".idx"))?;
            is_hash(stem.rsplit(|&byte| byte == b'-').next()?, &[40, 64]).then_some(b"pack")?
        }
        _ => return None,
    };
    Some(Path::new(OsStr::from_bytes(folder)).join(OsStr::from_bytes(name)))
}

/// Every file in `objects`, by its name there.
pub(super) fn all_in(objects: &Path) -> Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    for (folder, _) in list(objects)? {
        names.extend(list(&folder)?.iter().filter_map(|(file, _)| Some(file.strip_prefix(objects).ok()?.to_owned())));
    }
    Ok(names)
}

/// A sample of the objects in the kept file at `path`. None if that cannot be told.
pub(super) fn some_ids_in(path: &Path) -> Option<Vec<ObjectId>> {
    const SAMPLE: u32 = 64;
    let folder = path.parent()?.file_name()?.to_str()?;
    let name = path.file_stem()?.to_str()?;
    if folder != "pack" {
        return Some(vec![ObjectId::from_hex(format!("{folder}{name}").as_bytes()).ok()?]);
    }
    // A pack is named by a hash of the same kind as its objects' ids.
    let hash = ObjectId::from_hex(name.rsplit('-').next()?.as_bytes()).ok()?.kind();
    let index = gix::odb::pack::index::File::at(path.with_extension("idx"), hash).ok()?;
    let places = (0..index.num_objects()).step_by((index.num_objects() / SAMPLE + 1) as usize);
    Some(places.map(|place| index.oid_at_index(place).to_owned()).collect())
}

pub(super) enum Kept {
    /// At a cost of this many bytes.
    Yes(u64),
    /// Something else is kept under that name.
    Differs,
    NoRoom,
}

/// Where and how one look keeps objects.
pub(super) struct Keeper<'a> {
    pub(super) place: &'a Place,
    /// The folder in which the journals of the repository's worktrees find each other's copies.
    pub(super) pool: Option<&'a Path>,
    /// How much more may be copied where a link would do.
    pub(super) budget: &'a mut u64,
    pub(super) room: u64,
}

impl Keeper<'_> {
    pub(super) fn keep(self, original: &Original<'_>, name: &Path) -> Result<Kept> {
        let Original { file, status, .. } = *original;
        let size = status.stamp.size;
        let kept = &folder(self.place).join(name);
        let pooled = self.pool.map(|pool| pool.join(name));
        make_parent(kept)?;
        let is_from_pool = pooled.as_ref().is_some_and(|pooled| fs::hard_link(pooled, kept).is_ok());
        if let Some(other) = unless_absent(File::open(kept)).on("open", kept)? {
            if is_same(&other, (file, status)).on("read", kept)? {
                return Ok(Kept::Yes(0));
            }
            if !is_from_pool {
                return Ok(Kept::Differs);
            }
            fs::remove_file(kept).on("remove", kept)?;
        }
        let cost = size.max(LEAST_COST);
        if (cost > *self.budget || size > self.room) && original.folder.link_out(original.name, kept).is_ok() {
            // The name may have led elsewhere for a moment.
            if symlink_details(kept).is_ok_and(|it| it.is_file() && it.ino() == status.stamp.inode) {
                return Ok(Kept::Yes(0));
            }
            fs::remove_file(kept).on("remove", kept)?;
        }
        if size > self.room {
            return Ok(Kept::NoRoom);
        }
        *self.budget = self.budget.saturating_sub(cost);
        let draft = kept.with_file_name("draft");
        let copy = || io::copy(&mut file.take(size), &mut File::create(&draft)?).and_then(|_| fs::rename(&draft, kept));
        copy().inspect_err(|_| drop(fs::remove_file(&draft))).on("write", kept)?;
        if let Some(pooled) = pooled {
            // Without this link, the next worktree makes a copy of its own.
            let _ = make_parent(&pooled).map(|()| fs::hard_link(kept, &pooled));
        }
        Ok(Kept::Yes(size))
    }
}

fn make_parent(path: &Path) -> Result<()> {
    match path.parent() {
        Some(parent) if !parent.exists() => state::private_folder(parent),
        Some(_) | None => Ok(()),
    }
}

pub(super) fn pool_of(repository: &Subfolder) -> PathBuf {
    repository.path().join("objects")
}

/// Removes the copies that no journal links to any more.
pub(super) fn sweep_pool(pool: &Path) -> Result<()> {
    for path in all_in(pool)?.iter().map(|name| pool.join(name)) {
        if symlink_details(&path).is_ok_and(|found| found.nlink() == 1) {
            unless_absent(fs::remove_file(&path)).on("remove", &path)?;
        }
    }
    Ok(())
}

fn is_same(kept: &File, (file, status): (&File, &Status)) -> io::Result<bool> {
    let own = Status::of(kept)?;
    if own.stamp.size != status.stamp.size
        || (own.device, own.stamp.inode) == (status.device, status.stamp.inode)
        || own.stamp.size > MAX_COPIED
    {
        return Ok(own.stamp.size == status.stamp.size);
    }
    Ok(super::log::read_range(kept, 0, own.stamp.size)?
        == super::log::read_range(file, 0, own.stamp.size).unwrap_or_default())
}

/// Whether the kept file at `path` has the content that its name, or its own checksum, says.
pub(super) fn is_whole(path: &Path) -> io::Result<bool> {
    let text = |part: Option<&OsStr>| part.unwrap_or_default().to_string_lossy().into_owned();
    let (folder, name, mut file) =
        (text(path.parent().and_then(Path::file_name)), text(path.file_stem()), File::open(path)?);
    Ok(match folder.as_str() {
        "lfs" => hash(&mut file, name.len())? == name,
        "pack" => {
            let digits = name.rsplit('-').next().map_or(0, str::len);
            let length = file.metadata()?.len().saturating_sub(digits as u64 / 2);
            let (sum, mut trailer) = (hash((&mut file).take(length), digits)?, Vec::new());
            file.seek(io::SeekFrom::Start(length)).and_then(|_| file.read_to_end(&mut trailer))?;
            sum == hex(&trailer)
        }
        start => {
            hash(flate2::read::ZlibDecoder::new(file), name.len() + 2).is_ok_and(|sum| sum == format!("{start}{name}"))
        }
    })
}

/// As git's index does, unless git has been told to write zeros there.
pub(super) fn ends_with_its_checksum(content: &[u8]) -> bool {
    [20, 32].into_iter().filter_map(|length| content.split_at_checked(content.len().checked_sub(length)?)).any(
        |(start, sum)| {
            sum.iter().all(|&byte| byte == 0) || hash(start, 2 * sum.len()).is_ok_and(|found| found == hex(sum))
        },
    )
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The hash of `content` in hex, by the function whose hashes have that many `digits`.
fn hash(mut content: impl Read, digits: usize) -> io::Result<String> {
    let kind = if digits == Kind::Sha1.len_in_hex() { Kind::Sha1 } else { Kind::Sha256 };
    let mut hasher = gix::hash::hasher(kind);
    let mut buffer = vec![0; 64 << 10];
    loop {
        match content.read(&mut buffer)? {
            0 => return Ok(hasher.try_finalize().map(|id| id.to_string()).unwrap_or_default()),
            length => hasher.update(&buffer[..length]),
        }
    }
}

/// Reads the objects in a folder of such files. What it cannot read, it does not have.
pub(super) struct Objects(Option<gix::odb::Handle>);

impl Objects {
    /// For finding files by their [`ContentId`], which is git's id only where git uses SHA-1.
    pub(super) fn open(folder: &Path) -> Self {
        Self::open_as(folder, Kind::Sha1)
    }

    pub(super) fn open_as(folder: &Path, hash: Kind) -> Self {
        let packs = list(&folder.join("pack")).map_or(0, |files| files.len());
        let slots = gix::odb::store::init::Slots::Given((packs + 256).min(usize::from(i16::MAX as u16)) as u16);
        let options = gix::odb::store::init::Options { slots, use_multi_pack_index: false, ..Default::default() };
        Self(gix::odb::at_opts(folder, hash, [], options).ok())
    }

    pub(super) fn has(&self, id: &ContentId) -> bool {
        self.has_object(ObjectId::from(*id))
    }

    pub(super) fn has_object(&self, id: ObjectId) -> bool {
        self.0.as_ref().is_some_and(|objects| gix::objs::Exists::exists(objects, &id))
    }

    pub(super) fn size_of_file(&self, id: &ContentId) -> Option<u64> {
        let header = self.0.as_ref()?.try_header(&ObjectId::from(*id)).ok()??;
        (header.kind == Blob).then_some(header.size)
    }

    /// Unchecked.
    pub(super) fn read(&self, id: &ContentId, limit: u64) -> Option<Vec<u8>> {
        self.size_of_file(id).filter(|size| *size <= limit)?;
        Some(self.0.as_ref()?.try_find(&ObjectId::from(*id), &mut Vec::new()).ok()??.data.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_that_are_named_by_their_content_are_kept_by_name() {
        let (short, long) = ("a".repeat(40), "b".repeat(64));
        for (path, name) in [
            (format!(".git/objects/aa/{}", &short[2..]), Some(format!("aa/{}", &short[2..]))),
            (format!(".git/modules/m/objects/pack/pack-{short}.idx"), Some(format!("pack/pack-{short}.idx"))),
            (format!(".git/lfs/objects/bb/bb/{long}"), Some(format!("lfs/{long}"))),
            (format!(".git/objects/pack/pack-{short}.keep"), None),
            (".git/objects/aa/tmp_obj_Xy12".into(), None),
            (".git/objects/info/alternates".into(), None),
        ] {
            assert_eq!(name_of(Path::new(&path)), name.map(PathBuf::from), "{path}");
        }
    }
}
