//! Answering the host about the folders of which this sandbox has a copy.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use cofferdam_os::tree::{LastFolder, Reading, Tree};
use cofferdam_os::tree_change::Edit;
use cofferdam_protocol::sync::{Action, BATCH, Change, Item, Order, Reply, Request, Trouble, What};

/// An item's size in a message, besides its names and data.
const ITEM: usize = 64;

/// By root.
#[derive(Default)]
pub struct Copies(BTreeMap<PathBuf, Copy>);

struct Copy {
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
        !self.0.is_empty() && self.0.values_mut().all(|copy| copy.hear().as_ref().is_some_and(BTreeSet::is_empty))
    }

    pub fn answer(&mut self, root: &Path, request: Request) -> Result<Reply, Trouble> {
        let copy = match self.0.entry(root.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let (items, to_list, to_read) = Default::default();
                let (tree, changed) = (Tree::open(root)?, Some(BTreeSet::new()));
                place.insert(Copy { tree, changed, items, to_list, to_read, reading: None, writing: None })
            }
        };
        copy.take(request);
        Ok(copy.reply())
    }
}

impl Copy {
    fn hear(&mut self) -> &mut Option<BTreeSet<PathBuf>> {
        match (&mut self.changed, self.tree.changes()) {
            (Some(known), Some(more)) => known.extend(more),
            _ => self.changed = None,
        }
        &mut self.changed
    }

    fn take(&mut self, request: Request) {
        if request != Request::More {
            (self.items, self.to_list, self.to_read, self.reading) = Default::default();
        }
        match request {
            Request::More => {}
            Request::Changes => match self.hear().replace(BTreeSet::new()) {
                Some(folders) => self.items.extend(folders.into_iter().map(Item::Changed)),
                None => self.items.push_back(Item::AnythingChanged),
            },
            Request::List(folders) => self.to_list = folders.into(),
            Request::Read(files) => self.to_read = files.into(),
            Request::Apply(orders) => {
                let mut last = LastFolder::default();
                orders.into_iter().for_each(|order| self.obey(order, &mut last));
            }
        }
    }

    fn obey(&mut self, order: Order, last: &mut LastFolder) {
        let done = match (order, self.writing.take()) {
            (Order::Change(change @ Change { action: Action::Write { .. }, .. }), _) => {
                return self.writing = Some(self.tree.begin_in_copy(change, last));
            }
            (Order::Change(change), _) => self.tree.begin_in_copy(change, last).and_then(Edit::finish),
            (Order::Data(bytes), writing) => {
                return self.writing = writing.map(|edit| edit.and_then(|mut edit| edit.write(&bytes).map(|()| edit)));
            }
            (Order::Finish, Some(edit)) => edit.and_then(Edit::finish),
            (Order::Finish | Order::Abandon, _) => Err(Trouble::Changed),
        };
        self.items.push_back(Item::End(done));
    }

    fn reply(&mut self) -> Reply {
        let (mut reply, mut size) = (Reply::default(), 0);
        while let Some(item) = self.next() {
            size += match &item {
                Item::Changed(path) => ITEM + path.as_os_str().len(),
                Item::Entry(name, stat) if let What::Link(text) = &stat.what => ITEM + name.len() + text.len(),
                Item::Entry(name, _) => ITEM + name.len(),
                Item::Data(bytes) => ITEM + bytes.len(),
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

    fn next(&mut self) -> Option<Item> {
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
                let listed = self.tree.list(&self.to_list.pop_front()?);
                let end = listed.as_ref().map(|_| None).map_err(Trouble::clone);
                self.items.extend(listed.into_iter().flatten().map(|(name, stat)| Item::Entry(name, stat)));
                self.items.push_back(Item::End(end));
            }
        }
    }
}
