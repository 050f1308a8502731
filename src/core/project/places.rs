//! Writing down the places that a sandbox is about to have for writing.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{list, look_at, read_limited, unless_absent};
use cofferdam_policy::settings::{Host, writable};
use serde::{Deserialize, Serialize};

use crate::state::State;

const VERSION: u32 = 1;
/// Past this, the records of places that are gone are dropped.
const MAX_RECORDS: usize = 20_000;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    /// For whoever looks at the file. Its name is what ties it to a place.
    path: String,
}

pub(super) fn record(places: &[PathBuf], host: &Host, state: &State) -> Result<()> {
    for place in places {
        let Some(found) = look_at(place)? else { continue };
        let [by_path, by_identity] = host.writable_places().records_of(place, &found);
        if look_at(&by_path)?.is_none() {
            trim(&state.folder(writable::FOLDER)?)?;
            let text = serde_json::to_vec(&Record { version: VERSION, path: place.to_string_lossy().into_owned() });
            // An earlier record, and so its time, must stay.
            let created =
                std::fs::File::create_new(&by_path).and_then(|mut file| std::io::Write::write_all(&mut file, &text?));
            unless_present(created).on("write", &by_path)?;
        }
        unless_present(std::fs::hard_link(&by_path, &by_identity).or_else(|error| match error.kind() {
            std::io::ErrorKind::AlreadyExists => Ok(()),
            // Not every disk has links, or room for one more.
            _ => std::fs::File::create_new(&by_identity).map(drop),
        }))
        .on("write", &by_identity)?;
    }
    Ok(())
}

fn unless_present(result: std::io::Result<()>) -> std::io::Result<()> {
    match result {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

fn trim(folder: &Path) -> Result<()> {
    let records = list(folder)?;
    if records.len() >= MAX_RECORDS {
        for (file, _) in records {
            let record =
                read_limited(&file, 64 << 10).ok().and_then(|text| serde_json::from_slice::<Record>(&text).ok());
            if let Some(Record { path, .. }) = record
                && !path.contains('\u{fffd}')
                && look_at(Path::new(&path))?.is_none()
            {
                unless_absent(std::fs::remove_file(&file)).on("remove", &file)?;
            }
        }
    }
    Ok(())
}
