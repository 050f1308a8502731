//! Loading an image from the archive that `docker save` or `podman save` writes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{open_regular, unless_absent};
use cofferdam_base::notice::Notice;
use cofferdam_base::tasks::blocking;
use cofferdam_policy::boundary::path::normalize;
use serde::Deserialize;

use super::config::{Config, MAX_DOCUMENT};
use super::failure::{damaged, unusable};
use super::fetching::{Fetched, Request, Source};
use super::layers::{self, Claim, Layers};
use super::room::Room;

const MAX_ENTRIES: usize = 10_000;
/// Of all entries' headers, which `tar` reads into memory.
const MAX_HEADERS: u64 = 16 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Manifest {
    config: PathBuf,
    layers: Vec<PathBuf>,
}

struct Contents {
    /// The archive, uncompressed.
    file: PathBuf,
    config: Config,
    /// Where it has each layer.
    layers: Vec<Range<u64>>,
}

pub(super) async fn load(request: Request<'_>, store: &Layers, file: PathBuf, source: Source) -> Result<Fetched> {
    let name = request.name.to_owned();
    let copy = request.scratch.join("uncompressed.tar");
    let read = {
        let name = name.clone();
        let copy = copy.clone();
        move || read_contents(file, copy).map_err(|error| unusable(&name, &error))
    };
    let Contents { file, config, layers: places } = blocking("read the archive", read).await?;
    let mut layers = Vec::new();
    for (id, place) in config.layers.iter().zip(places) {
        layers.push(match store.claim(id).await? {
            Claim::Present(layer) => layer,
            Claim::Missing(turn) => {
                (request.observer)(Notice::progress(format_args!("unpacking the layer {} of {name}", id.short())));
                let name = name.clone();
                let file = file.clone();
                blocking("unpack a layer", move || turn.add(part_of(&file, &place).on("read", &file)?, &name)).await?
            }
        });
    }
    blocking("remove a copy", move || unless_absent(std::fs::remove_file(&copy)).on("remove", &copy)).await?;
    Ok(Fetched { source, config, layers })
}

/// A compressed archive is first written to `copy`, since its parts come in any order.
fn read_contents(mut file: PathBuf, copy: PathBuf) -> io::Result<Contents> {
    let opened = open_regular(&file)?;
    if layers::is_compressed(&file)? {
        copy_within_limits(layers::decompressed(opened)?, &copy)?;
        file = copy;
    }
    let places = list_places(&file).map_err(|error| {
        damaged(format_args!("it is no tar archive, or a damaged one: {}", error.to_string().escape_debug()))
    })?;
    let place_of = |name: &Path| {
        let found = places.get(&from_top(name)).cloned();
        found.ok_or_else(|| damaged(format_args!("the archive has no {name:?}, as one from `docker save` has")))
    };
    let read = |name: &Path| -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        part_of(&file, &place_of(name)?)?.take(MAX_DOCUMENT).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let manifests: Vec<Manifest> = serde_json::from_slice(&read("manifest.json".as_ref())?)?;
    let [manifest] = &manifests[..] else {
        return Err(damaged(format_args!("the archive has {} images, and must have one", manifests.len())));
    };
    let config = Config::parse(&read(&manifest.config)?, manifest.layers.len())?;
    let layers = manifest.layers.iter().map(|name| place_of(name)).collect::<io::Result<_>>()?;
    Ok(Contents { file, config, layers })
}

fn from_top(name: &Path) -> PathBuf {
    normalize(&Path::new("/").join(name))
}

/// Reads a file's headers, within a limit, and passes over the rest.
struct Headers(io::Take<File>);

impl Read for Headers {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Seek for Headers {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.get_mut().seek(position)
    }
}

/// Where the content of each file is. A layer that occurs twice is a link.
fn list_places(file: &Path) -> io::Result<HashMap<PathBuf, Range<u64>>> {
    let mut places = HashMap::new();
    let mut links = Vec::new();
    let mut archive = tar::Archive::new(Headers(File::open(file)?.take(MAX_HEADERS)));
    for entry in archive.entries_with_seek()?.take(MAX_ENTRIES) {
        let entry = entry?;
        let name = from_top(&entry.path()?);
        let start = entry.raw_file_position();
        match entry.link_name()? {
            Some(text) if entry.header().entry_type().is_symlink() => {
                links.push((from_top(&name.with_file_name(&*text)), name))
            }
            Some(original) => links.push((from_top(&original), name)),
            None => drop(places.insert(name, start..start.saturating_add(entry.size()))),
        }
    }
    for (original, name) in links {
        places.extend(places.get(&original).cloned().map(|place| (name, place)));
    }
    Ok(places)
}

fn part_of(file: &Path, place: &Range<u64>) -> io::Result<io::Take<File>> {
    let mut opened = File::open(file)?;
    opened.seek(SeekFrom::Start(place.start))?;
    Ok(opened.take(place.end - place.start))
}

fn copy_within_limits(mut content: impl Read, to: &Path) -> io::Result<()> {
    let mut copy = File::create(to)?;
    let mut room = Room::in_folder(to);
    let mut buffer = vec![0; 256 << 10];
    loop {
        let length = content.read(&mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        room.take(length as u64)?;
        copy.write_all(&buffer[..length])?;
    }
}
