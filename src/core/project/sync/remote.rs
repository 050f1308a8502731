//! Asking the guest about its copy, and refusing what no honest one would answer.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_os::names::SYSTEM;
use cofferdam_os::portable::OsStrExt;
use cofferdam_protocol::sync::{
    BATCH, Done, Expectation, Item, Order, ProcessOrder, Reply, Request, Stat, Trouble, What,
};

use super::mirror::Dirty;
use super::model::MAX_PATHS;

/// Requests that may be under way at once.
const WINDOW: usize = 8;
const MAX_NAME: usize = 255;
const MAX_LINK: usize = 4096;
/// Of all the names and links in one answer.
const MAX_LISTED: usize = 256 << 20;
/// With paths of the greatest length, this many still fit in a message.
const PATHS_AT_ONCE: usize = 1000;

/// The way to a guest. Its calls may block.
pub(crate) trait Remote {
    fn send(&mut self, root: &Path, request: Request) -> Result<()>;
    /// The reply to the oldest request that has had none.
    fn receive(&mut self) -> Result<Reply>;
    /// Whether anything in the sandbox could change its files.
    fn has_processes(&self) -> bool;
    fn order(&mut self, order: ProcessOrder);
}

pub(super) type Listing = Result<Vec<(OsString, Stat)>, Trouble>;

pub(super) fn breach(what: &str) -> Error {
    Error::new(ErrorKind::Lost, format_args!("it sent {what}"))
}

pub(super) fn is_a_name(name: &OsStr) -> bool {
    let bytes = name.as_bytes();
    !matches!(bytes, b"" | b"." | b"..")
        && bytes.len() <= MAX_NAME
        && !bytes.iter().any(|byte| matches!(byte, b'/' | 0))
}

/// On Windows, a name that is not UTF-8 has been rewritten, and has lost its place in the order.
fn follows(name: &OsStr, last: &OsStr) -> bool {
    last < name || [name, last].iter().any(|it| SYSTEM.objection_to(it).is_some())
}

fn checked(stat: Stat) -> Result<Stat> {
    let is_sound = match &stat.what {
        What::Link(text) => (1..MAX_LINK).contains(&text.len()) && !text.as_bytes().contains(&0),
        What::File => true,
        What::Folder => stat.mode & 0o500 == 0o500,
    };
    if is_sound && stat.mode <= 0o777 { Ok(stat) } else { Err(breach("a link or a mode that cannot be")) }
}

fn checked_end(done: Done) -> Result<Done> {
    Ok(match done {
        Ok(stat) => Ok(stat.map(checked).transpose()?),
        Err(Trouble::Failed(why)) => {
            Err(Trouble::Failed(why.chars().filter(|it| !it.is_control()).take(200).collect()))
        }
        Err(trouble) => Err(trouble),
    })
}

/// Gives `take` the whole answer to `request`.
fn ask(remote: &mut dyn Remote, root: &Path, request: Request, mut take: impl FnMut(Item) -> Result<()>) -> Result<()> {
    remote.send(root, request)?;
    let mut awaited = 1;
    let mut has_more = true;
    while awaited > 0 {
        let reply = remote.receive()?;
        if reply.has_more && reply.items.is_empty() {
            return Err(breach("an answer without an end"));
        }
        awaited -= 1;
        has_more &= reply.has_more;
        while has_more && awaited < WINDOW {
            remote.send(root, Request::More)?;
            awaited += 1;
        }
        reply.items.into_iter().try_for_each(&mut take)?;
    }
    Ok(())
}

/// For a request whose whole answer is one end.
fn ask_yes_or_no(remote: &mut dyn Remote, root: &Path, request: Request) -> Result<Result<(), Trouble>> {
    let mut answer = None;
    ask(remote, root, request, |item| match item {
        Item::End(done) if answer.is_none() => {
            answer = Some(checked_end(done)?.map(drop));
            Ok(())
        }
        _ => Err(breach("more than it was asked for")),
    })?;
    answer.ok_or_else(|| breach("an empty answer"))
}

/// The folders of the copy that may have changed. Only those that `is_known` are of interest.
pub(super) fn changes(remote: &mut dyn Remote, root: &Path, is_known: impl Fn(&Path) -> bool) -> Result<Dirty> {
    let mut changed = Dirty::default();
    let mut count = 0;
    ask(remote, root, Request::Changes, |item| {
        count += 1;
        match item {
            _ if count > MAX_PATHS => return Err(breach("too many changes")),
            Item::Changed(path) if is_known(&path) => changed.add(&path.components().collect::<PathBuf>()),
            Item::Changed(_) => {}
            Item::AnythingChanged => changed.is_all = true,
            _ => return Err(breach("something other than changes")),
        }
        Ok(())
    })?;
    Ok(changed)
}

/// One for each folder, in their order.
pub(super) fn list(remote: &mut dyn Remote, root: &Path, folders: &[PathBuf]) -> Result<Vec<Listing>> {
    let mut listings = Vec::new();
    let mut entries: Vec<(OsString, Stat)> = Vec::new();
    let mut count = 0;
    let mut size = 0;
    for some in folders.chunks(PATHS_AT_ONCE) {
        let expected = listings.len() + some.len();
        ask(remote, root, Request::List(some.to_vec()), |item| {
            match item {
                _ if listings.len() == expected => return Err(breach("more than it was asked for")),
                _ if count > MAX_PATHS || size > MAX_LISTED => return Err(too_many()),
                Item::Entry(name, stat)
                    if is_a_name(&name) && entries.last().is_none_or(|(last, _)| follows(&name, last)) =>
                {
                    count += 1;
                    size += name.len();
                    if let What::Link(text) = &stat.what {
                        size += text.len();
                    }
                    entries.push((name, checked(stat)?));
                }
                Item::End(done) => {
                    let entries = std::mem::take(&mut entries);
                    listings.push(checked_end(done)?.map(|_| entries));
                }
                _ => return Err(breach("a name that no folder can hold")),
            }
            Ok(())
        })?;
        if listings.len() != expected {
            return Err(breach("half a listing"));
        }
    }
    Ok(listings)
}

/// Has the guest set `files` aside for the next [`read`]. False if it could not.
pub(super) fn snapshot(remote: &mut dyn Remote, root: &Path, files: &[PathBuf]) -> Result<bool> {
    for some in files.chunks(PATHS_AT_ONCE) {
        if let Err(trouble) = ask_yes_or_no(remote, root, Request::Snapshot(some.to_vec()))? {
            tracing::debug!(%trouble, "the sandbox stays paused while its files are read");
            return Ok(false);
        }
    }
    Ok(true)
}

/// The inner error says why the copy is not as expected.
pub(super) fn verify(remote: &mut dyn Remote, root: &Path, expected: &[Expectation]) -> Result<Result<(), Trouble>> {
    // Each may have a link's text besides its path.
    for some in expected.chunks(PATHS_AT_ONCE / 4) {
        if let Err(trouble) = ask_yes_or_no(remote, root, Request::Verify(some.to_vec()))? {
            return Ok(Err(trouble));
        }
    }
    Ok(Ok(()))
}

pub(super) fn too_many() -> Error {
    let message = format_args!("the project has over {MAX_PATHS} files that git does not ignore");
    Error::invalid(message, "list their folders in .gitignore, or remove them")
}

pub(super) enum Piece {
    Data(Vec<u8>),
    End(Result<Stat, Trouble>),
}

/// Gives `take` each file's pieces, with the file's place in `files`.
pub(super) fn read(
    remote: &mut dyn Remote,
    root: &Path,
    files: &[PathBuf],
    mut take: impl FnMut(usize, Piece) -> Result<()>,
) -> Result<()> {
    let mut place = 0;
    let mut length = 0;
    for some in files.chunks(PATHS_AT_ONCE) {
        let expected = place + some.len();
        ask(remote, root, Request::Read(some.to_vec()), |item| match item {
            _ if place == expected => Err(breach("more than it was asked for")),
            Item::Data(bytes) if !bytes.is_empty() => {
                length += bytes.len() as u64;
                take(place, Piece::Data(bytes))
            }
            Item::End(done) => {
                let end = match checked_end(done)? {
                    Ok(Some(stat)) if stat.is_file() && stat.stamp.size == length => Ok(stat),
                    Ok(_) => return Err(breach("a file of another size than it said")),
                    Err(trouble) => Err(trouble),
                };
                place += 1;
                length = 0;
                take(place - 1, Piece::End(end))
            }
            _ => Err(breach("something other than a file")),
        })?;
        if place != expected {
            return Err(breach("half a file"));
        }
    }
    Ok(())
}

/// Orders on their way to the guest.
pub(super) struct Orders<'a> {
    remote: &'a mut dyn Remote,
    root: &'a Path,
    batch: Vec<Order>,
    size: usize,
    awaited: usize,
    changes: usize,
    results: Vec<Done>,
}

impl<'a> Orders<'a> {
    pub(super) fn new(remote: &'a mut dyn Remote, root: &'a Path) -> Self {
        Self { remote, root, batch: Vec::new(), size: 0, awaited: 0, changes: 0, results: Vec::new() }
    }

    pub(super) fn add(&mut self, order: Order) -> Result<()> {
        self.changes += usize::from(matches!(order, Order::Change(_)));
        self.size += postcard::experimental::serialized_size(&order).unwrap_or(BATCH);
        self.batch.push(order);
        if self.size >= BATCH { self.send(WINDOW) } else { Ok(()) }
    }

    fn send(&mut self, may_be_awaited: usize) -> Result<()> {
        if !self.batch.is_empty() {
            self.remote.send(self.root, Request::Apply(std::mem::take(&mut self.batch)))?;
            self.size = 0;
            self.awaited += 1;
        }
        while self.awaited > may_be_awaited {
            self.awaited -= 1;
            for item in self.remote.receive()?.items {
                match item {
                    Item::End(done) if self.results.len() < self.changes => self.results.push(checked_end(done)?),
                    _ => return Err(breach("more than it was asked for")),
                }
            }
        }
        Ok(())
    }

    /// One for each change, in their order.
    pub(super) fn finish(mut self) -> Result<Vec<Done>> {
        self.send(0)?;
        if self.results.len() == self.changes { Ok(self.results) } else { Err(breach("no word on a change")) }
    }
}
