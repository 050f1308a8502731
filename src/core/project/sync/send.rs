//! Giving the copy what the host has.

use std::path::Path;

use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_os::tree::{LastFolder, Reading};
use cofferdam_protocol::sync::{Action, Change, Order, Stat, Trouble};

use super::bring::action_for;
use super::content::Digester;
use super::far::{Far, Orders, breach};
use super::model::{Common, Difference, Mirror, is_cover};
use super::terms::Terms;

/// Sends `change`, and then the content. Returns what was sent, unless the file would not hold still.
pub(super) fn send_file(
    orders: &mut Orders<'_>,
    change: Change,
    mut reading: Reading,
    mut see: impl FnMut(&[u8]),
) -> Result<Option<Stat>> {
    orders.add(Order::Change(change))?;
    while let Ok(piece) = reading.piece()
        && !piece.is_empty()
    {
        see(&piece);
        orders.add(Order::Data(piece))?;
    }
    let sent = reading.finish().ok();
    orders.add(if sent.is_some() { Order::Finish } else { Order::Abandon }).map(|()| sent)
}

pub(super) fn cannot_copy(path: &Path, trouble: &Trouble) -> Error {
    Error::new(ErrorKind::Io, format_args!("cannot copy {} into the sandbox: {trouble}", path.display()))
        .with_remedy("if the sandbox's disk is full, list large files in .gitignore, or give it more room")
}

impl Mirror {
    pub(super) fn send(&mut self, mut out: Vec<Difference>, far: &mut dyn Far, terms: &mut dyn Terms) -> Result<()> {
        out.sort_by(|a, b| a.path.cmp(&b.path));
        let root = self.root.clone();
        let mut orders = Orders::new(far, &root);
        // For each change, its difference, and whether it is a removal.
        let (mut sent, mut last) = (Vec::new(), LastFolder::default());
        for (place, it) in out.iter().enumerate().rev() {
            if it.far.stat.is_some() && (it.near.stat.is_none() || it.changes_kind()) {
                let action = Action::Remove { along: it.along.clone() };
                orders.add(Order::Change(self.change(&it.path, it.far.stat.as_ref(), action)))?;
                sent.push((place, true));
            }
        }
        for (place, it) in out.iter_mut().enumerate().filter(|(_, it)| it.near.stat.is_some()) {
            let was = it.far.stat.as_ref().filter(|_| !it.changes_kind());
            if it.near.is_cover() && it.near.is_file() {
                orders.add(Order::Change(self.change(&it.path, was, action_for(it.near.stat.as_ref(), false))))?;
                orders.add(Order::Finish)?;
                sent.push((place, false));
                continue;
            } else if !it.near.is_file() || (it.has_same_bytes() && !it.common.iter().any(|it| is_cover(&it.near))) {
                orders.add(Order::Change(self.change(&it.path, was, action_for(it.near.stat.as_ref(), true))))?;
                sent.push((place, false));
                continue;
            }
            match self.near.read_next(&it.path, &mut last) {
                Ok(reading) => {
                    let change = self.change(&it.path, was, action_for(Some(&reading.stat), false));
                    let mut digester = Digester::new(self.to_git(&it.path, false));
                    it.near.stat = send_file(&mut orders, change, reading, |piece| digester.add(piece))?;
                    it.near.digest = Some(digester.finish());
                    sent.push((place, false));
                }
                Err(Trouble::Changed) => self.dirty.add_holder_of(&it.path),
                Err(trouble) => terms.left_out(&root.join(&it.path), false, &trouble.to_string()),
            }
        }
        let mut failure = None;
        for ((place, is_removal), done) in sent.into_iter().zip(orders.finish()?) {
            let Difference { path, near, .. } = &out[place];
            match (done, near.stat.clone()) {
                (Ok(None), _) if is_removal => self.agree(path, None),
                (Ok(Some(far)), Some(stat)) if !is_removal && far.what == stat.what => {
                    // The guest hears of changes only in a folder that it has listed.
                    self.waiting.add(Some(far.is_folder().then(|| path.clone())));
                    self.agree(path, Some(Common { near: stat, far, digest: near.digest }))
                }
                (Ok(_), _) => return Err(breach("something else than it was to make")),
                // The host's file was in motion.
                (Err(Trouble::Changed), None) if !is_removal => self.dirty.add_holder_of(path),
                (Err(Trouble::Changed | Trouble::Locked), _) => self.waiting.add_holder_of(path),
                (Err(trouble), _) => drop(failure.get_or_insert_with(|| cannot_copy(&root.join(path), &trouble))),
            }
        }
        failure.map_or(Ok(()), Err)
    }
}
