//! Walking a tree of folders, never through a link. The journal, copies and the checks of a project all list with this.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::{io, thread};

use crate::folder::{OpenFolder, Status};

/// A walk goes no deeper below its start, since each level holds a descriptor and a stack frame.
const MAX_DEPTH: usize = 256;
/// This many of a folder's subfolders are listed ahead of their turn, down to this depth.
const READ_AHEAD: usize = 10;
const MAX_LISTERS: usize = 2;

/// A folder that we may search, and that is about to be listed.
pub struct Unlisted {
    pub folder: OpenFolder,
    pub status: Status,
}

/// All that is in one folder.
pub struct Listing {
    pub folder: OpenFolder,
    /// The folder's own, from before it was listed.
    pub status: Status,
    names: Vec<OsString>,
    statuses: Vec<io::Result<Option<Status>>>,
}

pub struct Entry<'a> {
    pub name: &'a OsStr,
    /// None if the entry has gone since its name was read.
    pub status: Result<Option<&'a Status>, &'a io::Error>,
}

/// A folder to walk into, by its name in its parent.
pub struct Subfolder<Context> {
    pub name: OsString,
    pub context: Context,
}

/// What a walk does. It is shown each folder once, and a parent before its subfolders.
pub trait Visitor {
    /// What a folder's visit needs to know from its parent's.
    type Context;
    type Error;

    /// The time to start watching a folder, so that no change falls between its listing and its first event.
    fn before_listing(&mut self, _path: &Path, _folder: &Unlisted) {}

    /// Returns the subfolders to walk next, in order.
    fn visit(
        &mut self,
        path: &Path,
        listing: &Listing,
        context: Self::Context,
    ) -> Result<Vec<Subfolder<Self::Context>>, Self::Error>;

    /// The error is `NotFound` if no folder is there any more, and `InvalidFilename` if it lies too deep.
    fn cannot_list(&mut self, path: &Path, error: io::Error, context: Self::Context) -> Result<(), Self::Error>;
}

#[derive(Default)]
pub struct Walker {
    /// Each leads to a thread that lists ahead, which ends when this is dropped.
    listers: Vec<Sender<Order>>,
}

struct Order {
    folder: Unlisted,
    answer: SyncSender<io::Result<Listing>>,
}

/// A listing that has been asked for.
enum Pending {
    Opened(io::Result<Unlisted>),
    Ordered(Receiver<io::Result<Listing>>),
}

impl Unlisted {
    pub fn open(parent: &OpenFolder, name: &OsStr) -> io::Result<Self> {
        Self::of(parent.folder(name)?.ok_or(io::ErrorKind::NotFound)?)
    }

    pub fn of(folder: OpenFolder) -> io::Result<Self> {
        // Asking by name fails in a folder that can be read but not searched, as it would for every entry.
        let status = folder.status(".".as_ref())?.ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { folder, status })
    }

    pub fn list(self) -> io::Result<Listing> {
        let Self { folder, status } = self;
        let names = folder.names()?;
        let statuses = names.iter().map(|name| folder.status(name)).collect();
        Ok(Listing { folder, status, names, statuses })
    }
}

impl Listing {
    /// Sorted.
    pub fn names(&self) -> &[OsString] {
        &self.names
    }

    /// In the order of their names.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let pairs = self.names.iter().zip(&self.statuses);
        pairs.map(|(name, status)| Entry { name, status: status.as_ref().map(Option::as_ref) })
    }

    /// Fails if any entry could not be looked at.
    pub fn into_complete(self) -> io::Result<(OpenFolder, Vec<(OsString, Status)>)> {
        let mut entries = Vec::with_capacity(self.names.len());
        for (name, status) in self.names.into_iter().zip(self.statuses) {
            if let Some(status) = status? {
                entries.push((name, status));
            }
        }
        Ok((self.folder, entries))
    }
}

impl Walker {
    /// For a long walk: other threads list folders while the visitor works, as far as they can be started.
    pub fn with_read_ahead() -> Self {
        Self { listers: (0..MAX_LISTERS).filter_map(|_| start_lister()).collect() }
    }

    /// Walks `start`, which is in `parent` and which the visitor calls `path`.
    pub fn walk<V: Visitor>(
        &self,
        visitor: &mut V,
        parent: &OpenFolder,
        path: &Path,
        start: Subfolder<V::Context>,
    ) -> Result<(), V::Error> {
        let listing = open(visitor, parent, &start.name, path).and_then(Unlisted::list);
        self.descend(visitor, path, listing, start.context, 1)
    }

    /// `depth` is that of the subfolders of `path`.
    fn descend<V: Visitor>(
        &self,
        visitor: &mut V,
        path: &Path,
        listing: io::Result<Listing>,
        context: V::Context,
        depth: usize,
    ) -> Result<(), V::Error> {
        let listing = match listing {
            Ok(listing) => listing,
            Err(error) => return visitor.cannot_list(path, error, context),
        };
        let mut subfolders = visitor.visit(path, &listing, context)?.into_iter();
        let listers = if depth <= READ_AHEAD { &self.listers[..] } else { &[] };
        let queue_length = if listers.is_empty() { 1 } else { READ_AHEAD };
        let mut turns = listers.iter().cycle();
        let mut queue = VecDeque::new();
        loop {
            while queue.len() < queue_length
                && let Some(Subfolder { name, context }) = subfolders.next()
            {
                let inner = path.join(&name);
                let opened = if depth < MAX_DEPTH {
                    open(visitor, &listing.folder, &name, &inner)
                } else {
                    Err(io::ErrorKind::InvalidFilename.into())
                };
                queue.push_back((inner, Pending::new(opened, turns.next()), context));
            }
            let Some((inner, pending, context)) = queue.pop_front() else { return Ok(()) };
            self.descend(visitor, &inner, pending.finish(), context, depth + 1)?;
        }
    }
}

fn start_lister() -> Option<Sender<Order>> {
    let (lister, orders) = mpsc::channel::<Order>();
    let list_all = move || {
        for order in orders {
            // Nobody waits for the answer once the walk has failed.
            let _ = order.answer.send(order.folder.list());
        }
    };
    thread::Builder::new().spawn(list_all).ok().map(|_| lister)
}

fn open(visitor: &mut impl Visitor, parent: &OpenFolder, name: &OsStr, path: &Path) -> io::Result<Unlisted> {
    let folder = Unlisted::open(parent, name)?;
    visitor.before_listing(path, &folder);
    Ok(folder)
}

impl Pending {
    fn new(opened: io::Result<Unlisted>, lister: Option<&Sender<Order>>) -> Self {
        match (opened, lister) {
            (Ok(folder), Some(lister)) => {
                let (answer, answered) = mpsc::sync_channel(1);
                match lister.send(Order { folder, answer }) {
                    Ok(()) => Self::Ordered(answered),
                    Err(unsent) => Self::Opened(Ok(unsent.0.folder)),
                }
            }
            (opened, _) => Self::Opened(opened),
        }
    }

    fn finish(self) -> io::Result<Listing> {
        match self {
            Self::Opened(opened) => opened?.list(),
            Self::Ordered(answered) => answered.recv().map_err(io::Error::other)?,
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;
    use std::path::PathBuf;

    use super::*;
    use crate::folder::Kind;

    /// Enters all but files, so that the walker itself must refuse links.
    #[derive(Default)]
    struct Everything {
        visited: Vec<PathBuf>,
        failed: Vec<(PathBuf, io::ErrorKind)>,
    }

    impl Visitor for Everything {
        type Context = ();
        type Error = ();

        fn visit(&mut self, path: &Path, listing: &Listing, (): ()) -> Result<Vec<Subfolder<()>>, ()> {
            self.visited.push(path.to_owned());
            let others = listing.entries().filter(|entry| entry.status.unwrap().unwrap().kind != Kind::File);
            Ok(others.map(|entry| Subfolder { name: entry.name.to_owned(), context: () }).collect())
        }

        fn cannot_list(&mut self, path: &Path, error: io::Error, (): ()) -> Result<(), ()> {
            self.failed.push((path.to_owned(), error.kind()));
            Ok(())
        }
    }

    fn walk(walker: &Walker, top: &Path) -> Everything {
        let mut visitor = Everything::default();
        let start = Subfolder { name: ".".into(), context: () };
        walker.walk(&mut visitor, &OpenFolder::at(top).unwrap(), Path::new(""), start).unwrap();
        visitor
    }

    #[test]
    fn folders_come_in_order_and_no_link_is_followed() {
        let top = tempfile::tempdir().unwrap();
        let mut expected = vec![PathBuf::new()];
        for number in 10..40 {
            fs::create_dir_all(top.path().join(format!("{number}/inner"))).unwrap();
            expected.extend([format!("{number}").into(), format!("{number}/inner").into()]);
        }
        std::os::unix::fs::symlink("10", top.path().join("link")).unwrap();
        for walker in [Walker::default(), Walker::with_read_ahead()] {
            let found = walk(&walker, top.path());
            assert_eq!(found.visited, expected);
            assert_eq!(found.failed, [("link".into(), io::ErrorKind::NotFound)]);
        }
    }

    #[test]
    fn a_folder_that_lies_too_deep_is_reported() {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir_all(top.path().join("d/".repeat(MAX_DEPTH + 1))).unwrap();
        let found = walk(&Walker::with_read_ahead(), top.path());
        assert_eq!(found.failed, [("d/".repeat(MAX_DEPTH).into(), io::ErrorKind::InvalidFilename)]);
    }
}
