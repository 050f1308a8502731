//! The store's layers. Each is unpacked once, under the digest of its content, and never written again.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{list, look_at, read_limited, unless_absent};
use cofferdam_base::lock::{FolderLock, Lock};
use cofferdam_base::state;

use super::config::{Digest, Hashing};
use super::failure::unusable;
use super::room::{MAX_BYTES, Room};
#[cfg(target_os = "linux")]
use super::unpack::unpack;

const FILES: &str = "files";
/// Beside `FILES`, until those are known to be on the disk. It names the boot in which they were written.
const UNSYNCED: &str = "unsynced";
const WRITEBACK_TIME: Duration = Duration::from_secs(60);
const MAX_SYSTEM_FILE: u64 = 1 << 20;
const BUFFER: usize = 256 << 10;
const GZIP: &[u8] = b"\x1f\x8b";
const ZSTANDARD: &[u8] = b"\x28\xb5\x2f\xfd";

#[derive(Clone)]
pub(super) struct Layers(PathBuf);

/// A layer that cannot be removed meanwhile.
pub(super) struct Layer {
    folder: PathBuf,
    _hold: FolderLock,
}

/// The right to add one layer.
pub(super) struct Turn {
    store: Layers,
    id: Digest,
    _lock: Lock,
}

pub(super) enum Claim {
    Present(Layer),
    Missing(Turn),
}

impl Layer {
    pub(super) fn files(&self) -> PathBuf {
        self.folder.join(FILES)
    }
}

impl Layers {
    pub(super) fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    pub(super) fn hold(&self, id: &Digest) -> Result<Option<Layer>> {
        let folder = self.0.join(id.hex());
        let Some(hold) = FolderLock::share(&folder).on("lock", &folder)? else { return Ok(None) };
        let is_whole = is_whole(&folder).on("look at", &folder)?;
        Ok(is_whole.then_some(Layer { folder, _hold: hold }))
    }

    /// Waits for any other session that is adding this layer.
    pub(super) async fn claim(&self, id: &Digest) -> Result<Claim> {
        let lock = Lock::acquire(&self.0.join(id.hex()).with_extension("lock")).await?;
        Ok(match self.hold(id)? {
            Some(layer) => Claim::Present(layer),
            None => Claim::Missing(Turn { store: self.clone(), id: id.clone(), _lock: lock }),
        })
    }

    pub(super) fn remove_unused(&self) -> Result<()> {
        for (path, _) in list(&self.0)? {
            let Some(_turn) = Lock::try_acquire(&path.with_extension("lock"))? else { continue };
            let draft = path.with_extension("draft");
            let download = path.with_extension("download");
            unless_absent(std::fs::remove_file(&download)).on("remove", &download)?;
            remove_draft(&draft)?;
            if path.extension().is_none()
                && let Some(_unused) = FolderLock::try_acquire(&path).on("lock", &path)?
            {
                // A kill must not leave half a layer under its name.
                std::fs::rename(&path, &draft).on("remove", &path)?;
                remove_draft(&draft)?;
            }
        }
        Ok(())
    }
}

fn boot_id() -> Vec<u8> {
    std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// False for a layer of which a crash may have lost parts. Waiting for the disk would slow each pull, so a later use
/// does that, when the kernel has written the files anyway.
fn is_whole(layer: &Path) -> io::Result<bool> {
    let marker = layer.join(UNSYNCED);
    let Some(mut opened) = unless_absent(File::open(&marker))? else { return Ok(true) };
    let mut boot = Vec::new();
    opened.read_to_end(&mut boot)?;
    if boot != boot_id() {
        return Ok(false);
    }
    if opened.metadata()?.modified()?.elapsed().is_ok_and(|age| age > WRITEBACK_TIME) {
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(&opened)?;
        unless_absent(std::fs::remove_file(&marker))?;
    }
    Ok(true)
}

fn remove_draft(draft: &Path) -> Result<()> {
    unless_absent(state::remove_tree(draft)).on("remove", draft).map(drop)
}

impl Turn {
    /// Where the packed layer waits, so that a pull can go on after a kill.
    pub(super) fn download(&self) -> PathBuf {
        self.store.0.join(self.id.hex()).with_extension("download")
    }

    /// Unpacks the layer of `image` that `packed` has. This blocks.
    pub(super) fn add(&self, packed: impl Read, image: &str) -> Result<Layer> {
        let folder = self.store.0.join(self.id.hex());
        let draft = folder.with_extension("draft");
        remove_draft(&draft)?;
        remove_draft(&folder)?;
        state::private_folder(&draft)?;
        std::fs::write(draft.join(UNSYNCED), boot_id()).on("write", &draft)?;
        if let Err(error) = self.unpack_into(packed, &draft.join(FILES)) {
            remove_draft(&draft)?;
            return Err(unusable(
                image,
                &io::Error::new(error.kind(), format!("its layer {}: {error}", self.id.short())),
            ));
        }
        std::fs::rename(&draft, &folder).on("keep", &folder)?;
        self.store.hold(&self.id)?.ok_or(io::Error::from(io::ErrorKind::NotFound)).on("lock", &folder)
    }

    fn unpack_into(&self, packed: impl Read, files: &Path) -> io::Result<()> {
        let mut content = Hashing::new(decompressed(packed)?.take(MAX_BYTES));
        unpack(BufReader::with_capacity(BUFFER, &mut content), files, Room::in_folder(&self.store.0))?;
        content.verify(&self.id)
    }
}

#[cfg(not(target_os = "linux"))]
fn unpack(_: impl Read, _: &Path, _: Room) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// An archive names no media type for its layers, so their first bytes decide.
pub(super) fn decompressed<'a>(packed: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut packed = BufReader::with_capacity(BUFFER, packed);
    let start = packed.fill_buf()?;
    Ok(if start.starts_with(GZIP) {
        Box::new(flate2::bufread::MultiGzDecoder::new(packed))
    } else if start.starts_with(ZSTANDARD) {
        Box::new(zstd::Decoder::with_buffer(packed)?)
    } else {
        Box::new(packed)
    })
}

pub(super) fn is_compressed(file: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(file)?.take(4).read_to_end(&mut start)?;
    Ok(start.starts_with(GZIP) || start.starts_with(ZSTANDARD))
}

/// The content of `/etc/NAME` in the topmost layer that has it. Empty for a link, which could lead out of the store.
pub(super) fn system_file(layers: &[Layer], name: &str) -> Result<Vec<u8>> {
    for layer in layers.iter().rev() {
        let folder = layer.files().join("etc");
        let Some(found) = look_at(&folder)? else { continue };
        if !found.is_dir() {
            break;
        }
        let file = folder.join(name);
        match look_at(&file)? {
            Some(found) if found.is_file() => {
                return read_limited(&file, MAX_SYSTEM_FILE).on("read the image's", &file);
            }
            Some(_) => break,
            None => {}
        }
    }
    Ok(Vec::new())
}
