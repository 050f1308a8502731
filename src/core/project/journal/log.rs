//! The file `log`: a preface, the manifest as it once was, and then each later head with what was seen since.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::files::unless_absent;
use cofferdam_base::lock::is_at;
use cofferdam_os::portable::FileExt;
use serde::{Deserialize, Serialize};

use super::frames::{self, Fault};
use super::manifest::{Listing, Manifest, Update};
use super::model::{Head, VERSION};
use super::place::Place;

pub(super) const NAME: &str = "log";
/// The log is written anew once what follows its manifest is this long, and an eighth of that.
const MAX_TAIL: u64 = 256 << 10;
/// No file of the journal that is read whole is longer.
const MAX_READ: u64 = 2 << 30;
const PREFACE: usize = frames::HEADER + 12;

/// Of a fixed length, in every version.
#[derive(Serialize, Deserialize)]
struct Preface {
    version: [u8; 4],
    manifest_end: [u8; 8],
}

pub(super) struct Log {
    file: File,
    path: PathBuf,
    manifest_end: u64,
    /// How far it has been read.
    length: u64,
    has_torn_end: bool,
    pub(super) head: Head,
}

pub(super) fn read_range(file: &File, from: u64, to: u64) -> io::Result<Vec<u8>> {
    let length = to.checked_sub(from).filter(|length| *length <= MAX_READ).ok_or(io::ErrorKind::UnexpectedEof)?;
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, from).map(|()| bytes)
}

impl Log {
    /// None if there is none. Until [`catch_up`](Self::catch_up), it has no head.
    pub(super) fn open(place: &Place) -> Result<Option<Self>> {
        let path = place.folder.join(NAME);
        let Some(file) = unless_absent(File::options().read(true).write(true).open(&path)).on("open", &path)? else {
            return Ok(None);
        };
        let mut bytes = [0; PREFACE];
        file.read_at(&mut bytes, 0).on("read", &path)?;
        let (preface, _) = frames::decode::<Preface>(&bytes).map_err(|_| place.damaged("its log has no preface"))?;
        let (version, manifest_end) = (u32::from_le_bytes(preface.version), u64::from_le_bytes(preface.manifest_end));
        if version != VERSION {
            let message =
                format_args!("{} is of version {version}, and this Cofferdam reads {VERSION}", path.display());
            return Err(Error::new(ErrorKind::Io, message).with_remedy("upgrade Cofferdam"));
        }
        Ok(Some(Self { file, path, manifest_end, length: manifest_end, has_torn_end: false, head: Head::default() }))
    }

    pub(super) fn is_current(&self) -> bool {
        is_at(&self.file, &self.path)
    }

    /// Without what [`catch_up`](Self::catch_up) adds.
    pub(super) fn manifest(&self, place: &Place) -> Result<Manifest> {
        let damaged = || place.damaged("its list of files cannot be read");
        let bytes = read_range(&self.file, PREFACE as u64, self.manifest_end).map_err(|_| damaged())?;
        let (mut rest, mut manifest) = (&bytes[..], Manifest::default());
        while !rest.is_empty() {
            let ((folder, listing), after) = frames::decode::<(OsString, Listing)>(rest).map_err(|_| damaged())?;
            manifest.load(folder, listing);
            rest = after;
        }
        Ok(manifest)
    }

    /// Reads what has been added since the last call.
    pub(super) fn catch_up(&mut self, place: &Place, mut take: impl FnMut(Update)) -> Result<()> {
        let end = self.file.metadata().on("look at", &self.path)?.len();
        let bytes =
            read_range(&self.file, self.length, end).map_err(|_| place.damaged("its log has been cut short"))?;
        let mut rest = &bytes[..];
        loop {
            match frames::decode::<(Head, Vec<Update>)>(rest) {
                Ok(((head, updates), after)) => {
                    (self.head, rest) = (head, after);
                    updates.into_iter().for_each(&mut take);
                }
                Err(Fault::Torn) => break,
                Err(Fault::Damaged) => return Err(place.damaged("a record of its log fails its checksum")),
            }
        }
        (self.length, self.has_torn_end) = (end - rest.len() as u64, !rest.is_empty());
        if self.length == self.manifest_end { Err(place.damaged("its log has been cut short")) } else { Ok(()) }
    }

    pub(super) fn append(&mut self, head: &Head, updates: &[Update]) -> Result<()> {
        let bytes = frames::encode(&(head, updates)).on("write", &self.path)?;
        if self.has_torn_end {
            self.file.set_len(self.length).on("write", &self.path)?;
        }
        self.file.write_all_at(&bytes, self.length).on("write", &self.path)?;
        (self.length, self.has_torn_end) = (self.length + bytes.len() as u64, false);
        self.head = head.clone();
        Ok(())
    }

    pub(super) fn is_due_for_rewriting(&self) -> bool {
        self.length - self.manifest_end > MAX_TAIL.max(self.manifest_end / 8)
    }

    /// Replaces any log in one step.
    pub(super) fn write(place: &Place, head: &Head, manifest: &Manifest) -> Result<Self> {
        let (path, draft) = (place.folder.join(NAME), place.folder.join("log.draft"));
        let write = || {
            let file = File::options().read(true).write(true).create(true).truncate(true).open(&draft)?;
            let (mut writer, mut manifest_end) = (BufWriter::with_capacity(256 << 10, &file), PREFACE as u64);
            writer.write_all(&[0; PREFACE])?;
            for listing in manifest.listings() {
                let bytes = frames::encode(&listing)?;
                manifest_end += bytes.len() as u64;
                writer.write_all(&bytes)?;
            }
            let last = frames::encode(&(head, &[] as &[Update]))?;
            writer.write_all(&last).and_then(|()| writer.flush())?;
            drop(writer);
            let preface = Preface { version: VERSION.to_le_bytes(), manifest_end: manifest_end.to_le_bytes() };
            file.write_all_at(&frames::encode(&preface)?, 0)?;
            fs::rename(&draft, &path)?;
            let length = manifest_end + last.len() as u64;
            io::Result::Ok(Self {
                file,
                path: path.clone(),
                manifest_end,
                length,
                has_torn_end: false,
                head: head.clone(),
            })
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft))).on("write", &path)
    }
}
