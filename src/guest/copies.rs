//! Answering the host about the folders of which this sandbox has a copy.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};

use cofferdam_os::tree::{LastFolder, Reading, Tree};
use cofferdam_os::write::Edit;
use cofferdam_protocol::sync::{Action, BATCH, Change, Item, Order, Reply, Request, Trouble, What};

/// An item's size in a message, besides its names and data.
const ITEM_OVERHEAD: usize = 64;

/// The folders of which this sandbox has a copy, by their roots.
#[derive(Default)]
pub struct Copies(BTreeMap<PathBuf, ProjectCopy>);

struct ProjectCopy {
    tree: Tree,
    /// The folders that have changed, and that the host has not been told of. None if any may have.
    changed: Option<BTreeSet<PathBuf>>,
    /// The part of the answer that is ready.
    items: VecDeque<Item>,
    to_list: VecDeque<PathBuf>,
    to_read: VecDeque<PathBuf>,
    reading: Option<Reading>,
    writing: Option<Result<Edit, Trouble>>,
}

impl Copies {
    /// Whether there are copies, and asking for their changes would bring nothing.
    pub fn are_unchanged(&mut self) -> bool {
        !self.0.is_empty()
            && self.0.values_mut().all(|copy| copy.collect_changes().as_ref().is_some_and(BTreeSet::is_empty))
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

impl ProjectCopy {
    fn open(root: &Path) -> io::Result<Self> {
        Ok(Self {
            tree: Tree::open(root)?,
            changed: Some(BTreeSet::new()),
            items: VecDeque::new(),
            to_list: VecDeque::new(),
            to_read: VecDeque::new(),
            reading: None,
            writing: None,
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
            self.reading = None;
        }
        match request {
            Request::More => {}
            Request::Changes => match self.collect_changes().replace(BTreeSet::new()) {
                Some(folders) => self.items.extend(folders.into_iter().map(Item::Changed)),
                None => self.items.push_back(Item::AnythingChanged),
            },
            Request::List(folders) => self.to_list = folders.into(),
            Request::Read(files) => self.to_read = files.into(),
            Request::Apply(orders) => {
                let mut last = LastFolder::default();
                for order in orders {
                    self.apply(order, &mut last);
                }
            }
        }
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

    fn next_item(&mut self) -> Option<Item> {
        loop {
            if let Some(item) = self.items.pop_front() {
                return Some(item);
            } else if let Some(mut reading) = self.reading.take() {
                return Some(match reading.piece() {
                    Ok(piece) if piece.is_empty() => Item::End(reading.finish().map(Some)),
                    Ok(piece) => {
                        self.reading = Some(reading);
                        Item::Data(piece)
                    }
                    Err(trouble) => Item::End(Err(trouble)),
                });
            } else if let Some(file) = self.to_read.pop_front() {
                match self.tree.read(&file) {
                    Ok(reading) => self.reading = Some(reading),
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
