//! The file `log`: a preface, its own length, the manifest as it once was, and then each later head with what was
//! seen since.
//!
//! The length is written after the records that it counts. It tells a file that was cut from one whose writer was
//! killed in the middle of a record.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::files::unless_absent;
use cofferdam_base::lock::is_at;
use cofferdam_base::state::frames::{self, Fault};
use cofferdam_os::portable::FileExt;
use serde::{Deserialize, Serialize};

use super::manifest::{Listing, Manifest, Update};
use super::model::Head;
use super::place::Place;
use super::released;
use super::spans::{SpanUpdate, Spans};

pub(super) const NAME: &str = "log";
/// The log is written anew once what follows its manifest is this long, and an eighth of that.
const MAX_TAIL: u64 = 256 << 10;
/// No file of the journal that is read whole is longer.
const MAX_READ: u64 = 2 << 30;
const VERSION: u32 = 2;
/// That of b118762, which does not hold its length.
const RELEASED_VERSION: u32 = 1;
const PREFACE: usize = frames::HEADER + 12;
const LENGTH_FRAME: usize = frames::HEADER + 8;

/// Of a fixed length, in every version.
#[derive(Serialize, Deserialize)]
struct Preface {
    version: [u8; 4],
    manifest_end: [u8; 8],
}

/// What follows the manifest.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) head: Head,
    pub(super) spans: Vec<SpanUpdate>,
    pub(super) updates: Vec<Update>,
}

pub(super) struct Log {
    file: File,
    path: PathBuf,
    /// Whether it is of version 1, and must be written anew before anything is added.
    pub(super) is_released: bool,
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

fn store_length(file: &File, length: u64) -> io::Result<()> {
    file.write_all_at(&frames::encode(&length.to_le_bytes())?, PREFACE as u64)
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
        if version != VERSION && version != RELEASED_VERSION {
            let message =
                format_args!("{} is of version {version}, and this Cofferdam reads {VERSION}", path.display());
            return Err(Error::new(ErrorKind::Io, message).with_remedy("upgrade Cofferdam"));
        }
        let is_released = version == RELEASED_VERSION;
        Ok(Some(Self {
            file,
            path,
            is_released,
            manifest_end,
            length: manifest_end,
            has_torn_end: false,
            head: Head::default(),
        }))
    }

    pub(super) fn is_current(&self) -> bool {
        is_at(&self.file, &self.path)
    }

    /// Without what [`catch_up`](Self::catch_up) adds.
    pub(super) fn manifest(&self, place: &Place) -> Result<Manifest> {
        let damaged = || place.damaged("its list of files cannot be read");
        let start = if self.is_released { PREFACE } else { PREFACE + LENGTH_FRAME };
        let bytes = read_range(&self.file, start as u64, self.manifest_end).map_err(|_| damaged())?;
        let (mut rest, mut manifest) = (&bytes[..], Manifest::default());
        while !rest.is_empty() {
            let ((folder, listing), after) = frames::decode::<(OsString, Listing)>(rest).map_err(|_| damaged())?;
            manifest.load(folder, listing);
            rest = after;
        }
        Ok(manifest)
    }

    /// Reads what has been added since the last call.
    pub(super) fn catch_up(&mut self, place: &Place, spans: &mut Spans, mut take: impl FnMut(Update)) -> Result<()> {
        let end = self.file.metadata().on("look at", &self.path)?.len();
        let bytes =
            read_range(&self.file, self.length, end).map_err(|_| place.damaged("its log has been cut short"))?;
        let mut rest = &bytes[..];
        loop {
            match self.take_record(rest, spans) {
                Ok((updates, after)) => {
                    rest = after;
                    updates.into_iter().for_each(&mut take);
                }
                Err(Fault::Torn) => break,
                Err(Fault::Damaged) => return Err(place.damaged("a record of its log fails its checksum")),
            }
        }
        (self.length, self.has_torn_end) = (end - rest.len() as u64, !rest.is_empty());
        if self.length == self.manifest_end || self.length < self.stored_length(place)? {
            return Err(place.damaged("its log has been cut short"));
        }
        Ok(())
    }

    /// Takes in the first record's head and spans. Returns its updates, and what follows it.
    fn take_record<'a>(&mut self, bytes: &'a [u8], spans: &mut Spans) -> Result<(Vec<Update>, &'a [u8]), Fault> {
        if self.is_released {
            let ((old, updates), after) = frames::decode::<(released::Head, Vec<Update>)>(bytes)?;
            let (head, all_spans) = old.upgrade();
            self.head = head;
            *spans = all_spans.into();
            return Ok((updates, after));
        }
        let (record, after) = frames::decode::<Record>(bytes)?;
        self.head = record.head;
        for update in record.spans {
            spans.replay(update);
        }
        Ok((record.updates, after))
    }

    /// The file is at least this long, unless it is damaged.
    fn stored_length(&self, place: &Place) -> Result<u64> {
        if self.is_released {
            return Ok(0);
        }
        let mut bytes = [0; LENGTH_FRAME];
        self.file.read_at(&mut bytes, PREFACE as u64).on("read", &self.path)?;
        match frames::decode(&bytes) {
            Ok((length, _)) => Ok(u64::from_le_bytes(length)),
            Err(_) => Err(place.damaged("the length of its log fails its checksum")),
        }
    }

    pub(super) fn append(&mut self, record: Record) -> Result<()> {
        let bytes = frames::encode(&record).on("write", &self.path)?;
        if self.has_torn_end {
            self.file.set_len(self.length).on("write", &self.path)?;
        }
        self.file.write_all_at(&bytes, self.length).on("write", &self.path)?;
        (self.length, self.has_torn_end) = (self.length + bytes.len() as u64, false);
        self.head = record.head;
        store_length(&self.file, self.length).on("write", &self.path)
    }

    pub(super) fn is_due_for_rewriting(&self) -> bool {
        self.is_released || self.length - self.manifest_end > MAX_TAIL.max(self.manifest_end / 8)
    }

    /// Replaces any log in one step.
    pub(super) fn write(place: &Place, head: &Head, spans: &Spans, manifest: &Manifest) -> Result<Self> {
        let (path, draft) = (place.folder.join(NAME), place.folder.join("log.draft"));
        let write = || {
            let file = File::options().read(true).write(true).create(true).truncate(true).open(&draft)?;
            let mut writer = BufWriter::with_capacity(256 << 10, &file);
            writer.write_all(&[0; PREFACE + LENGTH_FRAME])?;
            let mut manifest_end = (PREFACE + LENGTH_FRAME) as u64;
            for listing in manifest.listings() {
                let bytes = frames::encode(&listing)?;
                manifest_end += bytes.len() as u64;
                writer.write_all(&bytes)?;
            }
            let last = frames::encode(&Record { head: head.clone(), spans: spans.as_updates(), updates: Vec::new() })?;
            writer.write_all(&last).and_then(|()| writer.flush())?;
            drop(writer);
            let preface = Preface { version: VERSION.to_le_bytes(), manifest_end: manifest_end.to_le_bytes() };
            file.write_all_at(&frames::encode(&preface)?, 0)?;
            let length = manifest_end + last.len() as u64;
            store_length(&file, length)?;
            fs::rename(&draft, &path)?;
            io::Result::Ok(Self {
                file,
                path: path.clone(),
                is_released: false,
                manifest_end,
                length,
                has_torn_end: false,
                head: head.clone(),
            })
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft))).on("write", &path)
    }
}
