//! Listing a folder with the status of each entry. In a scan of everything, a second thread does that ahead of time.

use std::ffi::OsString;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::{io, thread};

use cofferdam_os::folder::{OpenFolder, Status};

pub(super) struct Listed {
    pub(super) folder: OpenFolder,
    /// In order.
    pub(super) names: Vec<OsString>,
    pub(super) statuses: Vec<io::Result<Option<Status>>>,
}

/// None if it cannot be listed.
pub(super) fn list(folder: OpenFolder) -> Option<Listed> {
    let names = folder.names().ok()?;
    Some(Listed { statuses: names.iter().map(|name| folder.status(name)).collect(), names, folder })
}

/// Its thread ends when it is dropped.
pub(super) struct Lister(Sender<(OpenFolder, SyncSender<Option<Listed>>)>);

impl Lister {
    pub(super) fn start() -> io::Result<Self> {
        let (orders, taken) = mpsc::channel::<(_, SyncSender<_>)>();
        thread::Builder::new()
            .spawn(move || taken.into_iter().for_each(|(folder, answer)| drop(answer.send(list(folder)))))?;
        Ok(Self(orders))
    }

    pub(super) fn order(&self, folder: OpenFolder) -> Option<Receiver<Option<Listed>>> {
        let (answer, answered) = mpsc::sync_channel(1);
        self.0.send((folder, answer)).ok().map(|()| answered)
    }
}
