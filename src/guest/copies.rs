//! Answering the host about the folders of which this sandbox has a copy.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};

use cofferdam_os::feed::ChangeFeed;
use cofferdam_os::tree::{LastFolder, Reading, Tree};
use cofferdam_os::write::{Edit, open_files};
use cofferdam_protocol::sync::{Action, BATCH, Change, Expectation, Item, Order, Reply, Request, Stat, Trouble, What};

use crate::snapshot::{SavedFile, Snapshot};

/// An item's size in a message, besides its names and data.
const ITEM_OVERHEAD: usize = 64;

/// The folders of which this sandbox has a copy, by their roots.
#[derive(Default)]
pub struct Copies(BTreeMap<PathBuf, ProjectCopy>);

struct ProjectCopy {
    root: PathBuf,
    tree: Tree,
    /// The folders that have changed, and that the host has not been told of. None if any may have.
    changed: Option<BTreeSet<PathBuf>>,
    /// The part of the answer that is ready.
    items: VecDeque<Item>,
    to_list: VecDeque<PathBuf>,
    to_read: VecDeque<PathBuf>,
    sending: Option<Sending>,
    writing: Option<Result<Edit, Trouble>>,
    snapshot: Option<Snapshot>,
    /// The files that a process could write through memory at the last pause.
    mapped: HashSet<PathBuf>,
}

/// A file that is on its way to the host.
struct Sending {
    source: Source,
    is_mapped: bool,
}

enum Source {
    Live(Reading),
    Saved(SavedFile),
}

impl Copies {
    /// Whether there are copies, and asking for their changes would bring nothing.
    pub fn are_unchanged(&mut self) -> bool {
        !self.0.is_empty()
            && self.0.values_mut().all(|copy| copy.collect_changes().as_ref().is_some_and(BTreeSet::is_empty))
    }

    /// `files` are absolute paths. The host is told to read these again, even if they look unchanged.
    pub(crate) fn set_mapped_files(&mut self, files: HashSet<PathBuf>) {
        for (root, copy) in &mut self.0 {
            copy.mapped = files.iter().filter_map(|file| file.strip_prefix(root).ok()).map(Path::to_owned).collect();
        }
    }

    pub fn answer(&mut self, root: &Path, request: Request) -> Result<Reply, Trouble> {
        let copy = match self.0.entry(root.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(ProjectCopy::open(root)?),
        };
        copy.start_answer(request);
        Ok(copy.reply())
    }
}

impl Sending {
    fn finish(self) -> Result<Stat, Trouble> {
        let mut stat = match self.source {
            Source::Live(reading) => reading.finish()?,
            Source::Saved(saved) => saved.stat,
        };
        if self.is_mapped {
            stat.is_settled = false;
        }
        Ok(stat)
    }
}

impl ProjectCopy {
    fn open(root: &Path) -> io::Result<Self> {
        Ok(Self {
            root: root.to_owned(),
            tree: Tree::open(root, ChangeFeed::private())?,
            changed: Some(BTreeSet::new()),
            items: VecDeque::new(),
            to_list: VecDeque::new(),
            to_read: VecDeque::new(),
            sending: None,
            writing: None,
            snapshot: None,
            mapped: HashSet::new(),
        })
    }

    /// Adds the tree's latest changes to `changed`, and returns that field.
    fn collect_changes(&mut self) -> &mut Option<BTreeSet<PathBuf>> {
        match (&mut self.changed, self.tree.changes()) {
            (Some(known), Some(more)) => known.extend(more),
            _ => self.changed = None,
        }
        &mut self.changed
    }

    fn start_answer(&mut self, request: Request) {
        if request != Request::More {
            // Forget what is left of the last answer.
            self.items = VecDeque::new();
            self.to_list = VecDeque::new();
            self.to_read = VecDeque::new();
            self.sending = None;
        }
        match request {
            Request::More => {}
            Request::Changes => match self.collect_changes().replace(BTreeSet::new()) {
                Some(folders) => self.items.extend(folders.into_iter().map(Item::Changed)),
                None => self.items.push_back(Item::AnythingChanged),
            },
            Request::List(folders) => {
                // A snapshot that the host did not fetch is older than this listing.
                self.snapshot = None;
                self.to_list = folders.into();
            }
            Request::Snapshot(files) => {
                let done = self.add_to_snapshot(files);
                self.items.push_back(Item::End(done.map(|()| None)));
            }
            Request::Verify(expectations) => {
                let done = self.verify(&expectations);
                self.items.push_back(Item::End(done.map(|()| None)));
            }
            Request::Read(files) => self.to_read = files.into(),
            Request::Apply(orders) => {
                let mut last = LastFolder::default();
                for order in orders {
                    self.apply(order, &mut last);
                }
            }
        }
    }

    /// A failure drops the whole snapshot.
    fn add_to_snapshot(&mut self, files: Vec<PathBuf>) -> Result<(), Trouble> {
        let mut snapshot = match self.snapshot.take() {
            Some(snapshot) => snapshot,
            None => Snapshot::create(&self.root)?,
        };
        for file in files {
            let reading = self.tree.read(&file)?;
            snapshot.add(file, reading)?;
        }
        self.snapshot = Some(snapshot);
        Ok(())
    }

    fn verify(&self, expectations: &[Expectation]) -> Result<(), Trouble> {
        for expected in expectations {
            if !self.tree.has(&expected.path, expected.stat.as_ref())? {
                return Err(Trouble::Changed);
            }
            if expected.must_be_closed && open_files::is_in_use(&self.root.join(&expected.path))? {
                return Err(Trouble::InUse);
            }
        }
        Ok(())
    }

    fn apply(&mut self, order: Order, last: &mut LastFolder) {
        let done = match (order, self.writing.take()) {
            (Order::Change(change @ Change { action: Action::Write { .. }, .. }), _) => {
                self.writing = Some(self.tree.begin_in_copy(change, last));
                return;
            }
            (Order::Change(change), _) => self.tree.begin_in_copy(change, last).and_then(Edit::finish),
            (Order::Data(bytes), mut writing) => {
                if let Some(Ok(edit)) = &mut writing
                    && let Err(trouble) = edit.write(&bytes)
                {
                    writing = Some(Err(trouble));
                }
                self.writing = writing;
                return;
            }
            (Order::Finish, Some(edit)) => edit.and_then(Edit::finish),
            (Order::Finish | Order::Abandon, _) => Err(Trouble::Changed),
        };
        self.items.push_back(Item::End(done));
    }

    fn reply(&mut self) -> Reply {
        let mut reply = Reply::default();
        let mut size = 0;
        while let Some(item) = self.next_item() {
            size += match &item {
                Item::Changed(path) => ITEM_OVERHEAD + path.as_os_str().len(),
                Item::Entry(name, stat) if let What::Link(text) = &stat.what => ITEM_OVERHEAD + name.len() + text.len(),
                Item::Entry(name, _) => ITEM_OVERHEAD + name.len(),
                Item::Data(bytes) => ITEM_OVERHEAD + bytes.len(),
                // The answer to `Apply` always fits.
                Item::AnythingChanged | Item::End(_) => 0,
            };
            reply.items.push(item);
            if size >= BATCH {
                return Reply { has_more: true, ..reply };
            }
        }
        reply
    }

    fn open_source(&mut self, file: &Path) -> Result<Source, Trouble> {
        match self.snapshot.as_mut().and_then(|snapshot| snapshot.take(file)) {
            Some(saved) => Ok(Source::Saved(saved)),
            None => self.tree.read(file).map(Source::Live),
        }
    }

    /// The next piece of a file, or its end.
    fn next_of_file(&mut self, mut sending: Sending) -> Item {
        let piece = match &mut sending.source {
            Source::Live(reading) => reading.piece(),
            Source::Saved(saved) => self.snapshot.as_ref().ok_or(Trouble::Changed).and_then(|it| it.piece(saved)),
        };
        match piece {
            Ok(piece) if piece.is_empty() => {
                self.snapshot.take_if(|snapshot| snapshot.is_empty());
                Item::End(sending.finish().map(Some))
            }
            Ok(piece) => {
                self.sending = Some(sending);
                Item::Data(piece)
            }
            Err(trouble) => Item::End(Err(trouble)),
        }
    }

    fn next_item(&mut self) -> Option<Item> {
        loop {
            if let Some(item) = self.items.pop_front() {
                return Some(item);
            } else if let Some(sending) = self.sending.take() {
                return Some(self.next_of_file(sending));
            } else if let Some(file) = self.to_read.pop_front() {
                match self.open_source(&file) {
                    Ok(source) => self.sending = Some(Sending { source, is_mapped: self.mapped.contains(&file) }),
                    Err(trouble) => return Some(Item::End(Err(trouble))),
                }
            } else {
                let folder = self.to_list.pop_front()?;
                match self.tree.list(&folder) {
                    Ok(entries) => {
                        self.items.extend(entries.into_iter().map(|(name, stat)| Item::Entry(name, stat)));
                        self.items.push_back(Item::End(Ok(None)));
                    }
                    Err(trouble) => self.items.push_back(Item::End(Err(trouble))),
                }
            }
        }
    }
}
