//! Refs that are stored as a stack of reftables, which gix cannot read.
//!
//! Commands can write these files, so the host's git must not be the one to parse them.

mod table;
mod write;

use std::collections::BTreeMap;
use std::path::Path;

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{read_limited, unless_absent};
use cofferdam_os::stamp::Stamps;
use gix::ObjectId;
use gix::bstr::{BString, ByteSlice};

use self::table::{LogEntry, Record, Table, UnknownForm};
pub use self::write::NewTable;
use super::target::Target;

/// In a git folder: the folder of the tables.
pub const FOLDER: &str = "reftable";
/// In that folder: the names of the tables, oldest first.
pub const LIST: &str = "tables.list";

const MAX_LIST_BYTES: u64 = 1 << 20;
/// For all tables of a stack together, with the keys that they unpack to.
const MAX_STACK_BYTES: usize = 256 << 20;
/// How often a stack is read again because git has replaced its tables meanwhile.
const MAX_ATTEMPTS: usize = 20;

/// Why a stack that git may be able to read cannot be read here.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("it has a form that Cofferdam does not know")]
    UnknownForm,
    #[error("it is over the limit of 256 MiB")]
    TooLarge,
    #[error("it keeps changing")]
    KeepsChanging,
}

impl From<UnknownForm> for Unreadable {
    fn from(_: UnknownForm) -> Self {
        Self::UnknownForm
    }
}

impl Unreadable {
    fn at(self, folder: &Path) -> Error {
        let message = format!("cannot read git's refs in {}: {self}", folder.display());
        Error::invalid(message, "run `git pack-refs --all` outside the sandbox")
    }
}

pub(super) fn read_all(git_folder: &Path, stamps: &mut Stamps) -> Result<BTreeMap<BString, Target>> {
    let folder = git_folder.join(FOLDER);
    // Git never changes a table, and replaces the list by renaming, so each change shows in the folder.
    stamps.note(&folder);
    for _ in 0..MAX_ATTEMPTS {
        let list = read_list(&folder)?;
        let mut stack = Stack::default();
        let mut is_whole = true;
        for name in table_names(&list).map_err(|why| why.at(&folder))? {
            let file = folder.join(name);
            match unless_absent(read_limited(&file, MAX_STACK_BYTES as u64)).on("read", &file)? {
                Some(table) => stack.add(&table).map_err(|why| why.at(&folder))?,
                None => is_whole = false,
            }
        }
        // If the list still names a missing table, git cannot read that either. Commands must run, to repair it.
        if is_whole || read_list(&folder)? == list {
            return Ok(stack.refs);
        }
    }
    Err(Unreadable::KeepsChanging.at(&folder))
}

fn read_list(folder: &Path) -> Result<Vec<u8>> {
    let file = folder.join(LIST);
    Ok(unless_absent(read_limited(&file, MAX_LIST_BYTES)).on("read", &file)?.unwrap_or_default())
}

/// The names in the content of a [`LIST`].
pub fn table_names(list: &[u8]) -> Result<Vec<&str>, Unreadable> {
    let mut names = Vec::new();
    for line in list.split_str("\n").filter(|line| !line.is_empty()) {
        match line.to_str() {
            Ok(name) if !name.contains(['/', '\\', ':', '\0']) => names.push(name),
            _ => return Err(Unreadable::UnknownForm),
        }
    }
    Ok(names)
}

/// The refs of the tables that have been added so far.
#[derive(Default)]
pub struct Stack {
    pub refs: BTreeMap<BString, Target>,
    /// The number of the last update. The next table must have a higher one.
    pub last_update: u64,
    budget: Budget,
}

impl Stack {
    /// Adds the next newer table. A file that git would not take for a table adds nothing.
    pub fn add(&mut self, file: &[u8]) -> Result<(), Unreadable> {
        self.budget.spend(file.len())?;
        let Some(table) = Table::open(file)? else { return Ok(()) };
        self.last_update = self.last_update.max(table.last_update);
        let mut start = 0;
        while let Some(block) = table.ref_block(start)? {
            for record in block.refs() {
                let record = record?;
                self.budget.spend(record.key.len())?;
                apply(record, &mut self.refs);
            }
            start = block.next;
        }
        Ok(())
    }
}

/// The reflog of one ref, in the tables that have been added so far.
pub struct Reflog {
    key_prefix: Vec<u8>,
    entries: BTreeMap<BString, LogEntry>,
    budget: Budget,
}

impl Reflog {
    pub fn of(name: &str) -> Self {
        Self { key_prefix: [name.as_bytes(), b"\0"].concat(), entries: BTreeMap::new(), budget: Budget::default() }
    }

    /// Adds the next newer table.
    pub fn add(&mut self, file: &[u8]) -> Result<(), Unreadable> {
        let Some(table) = Table::open(file)? else { return Ok(()) };
        let mut start = table.log_start;
        while let Some(block) = table.log_block(start)? {
            self.budget.spend(block.size())?;
            for record in block.log_entries() {
                let record = record?;
                self.budget.spend(record.key.len())?;
                if record.key.starts_with(&self.key_prefix) {
                    apply(record, &mut self.entries);
                }
            }
            start = block.next;
        }
        Ok(())
    }

    /// What the ref has been set to, the latest first.
    pub fn objects(&self) -> Vec<ObjectId> {
        self.entries.values().map(|entry| entry.new).filter(|id| !id.is_null()).collect()
    }

    /// Each entry's key and bytes, as a [`NewTable`] takes them.
    pub fn into_records(self) -> BTreeMap<Vec<u8>, Vec<u8>> {
        self.entries.into_iter().map(|(key, entry)| (key.into(), entry.bytes)).collect()
    }
}

fn apply<T>(record: Record<T>, values: &mut BTreeMap<BString, T>) {
    match record.value {
        Some(value) => values.insert(record.key, value),
        None => values.remove(&record.key),
    };
}

/// Counts bytes towards [`MAX_STACK_BYTES`].
#[derive(Default)]
struct Budget {
    spent: usize,
}

impl Budget {
    fn spend(&mut self, bytes: usize) -> Result<(), Unreadable> {
        self.spent += bytes;
        if self.spent > MAX_STACK_BYTES { Err(Unreadable::TooLarge) } else { Ok(()) }
    }
}
