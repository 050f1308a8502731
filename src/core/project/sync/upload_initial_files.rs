//! Giving a new sandbox the files that a local one finds mounted. They never come back.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_os::feed::ChangeFeed;
use cofferdam_os::tree::Tree;
use cofferdam_protocol::sync::{Change, Order, Trouble};

use super::change;
use super::push::{cannot_copy, send_file};
use super::remote::{Orders, Remote};

/// Copies what is in the host's folder `source` into the sandbox's `target`, and replaces nothing.
pub(crate) fn upload_initial_files(remote: &mut dyn Remote, source: &Path, target: &Path) -> Result<()> {
    let mut tree = Tree::open(source, ChangeFeed::default()).on("open", source)?;
    let mut orders = Orders::new(remote, target);
    let mut to_list = vec![PathBuf::new()];
    let mut sent = Vec::new();
    while let Some(folder) = to_list.pop() {
        for (name, stat) in tree.list(&folder).map_err(|trouble| cannot_copy(&source.join(&folder), &trouble))? {
            let path = folder.join(name);
            let change =
                Change { path: path.clone(), was: None, action: change::create(&stat), takes_gits_lock: false };
            if stat.is_file() {
                let reading = tree.read(&path).map_err(|trouble| cannot_copy(&source.join(&path), &trouble))?;
                send_file(&mut orders, change, reading, |_| ())?;
            } else {
                orders.add(Order::Change(change))?;
            }
            if stat.is_folder() {
                to_list.push(path.clone());
            }
            sent.push(path);
        }
    }
    for (path, done) in sent.iter().zip(orders.finish()?) {
        match done {
            // It is on the way to the project.
            Ok(_) | Err(Trouble::Changed) => {}
            Err(trouble) => return Err(cannot_copy(&target.join(path), &trouble)),
        }
    }
    Ok(())
}
