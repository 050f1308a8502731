//! Giving the copy what the host has.

use std::path::Path;

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_os::tree::{LastFolder, Reading};
use cofferdam_protocol::sync::{BATCH, Change, Done, Order, Stat, Trouble};

use super::change;
use super::model::{Difference, is_cover};
use super::remote::{Orders, breach};
use super::run::Run;

/// One change to the copy, for the difference at this index.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Remove(usize),
    Put(usize),
}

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
    orders.add(if sent.is_some() { Order::Finish } else { Order::Abandon })?;
    Ok(sent)
}

pub(super) fn cannot_copy(path: &Path, trouble: &Trouble) -> Error {
    Error::new(ErrorKind::Io, format_args!("cannot copy {} into the sandbox: {trouble}", path.display()))
        .with_remedy("if the sandbox's disk is full, list large files in .gitignore, or give it more room")
}

/// Removals first, from the inside out, and then what is new. `differences` are in the order of their paths.
pub(super) fn usual_steps(differences: &[Difference]) -> Vec<Step> {
    let mut steps = Vec::new();
    for (index, difference) in differences.iter().enumerate().rev() {
        if !difference.copy.is_absent() && (difference.host.is_absent() || difference.changes_kind()) {
            steps.push(Step::Remove(index));
        }
    }
    for (index, difference) in differences.iter().enumerate() {
        if !difference.host.is_absent() {
            steps.push(Step::Put(index));
        }
    }
    steps
}

/// What a put expects to find.
fn replaced(difference: &Difference) -> Option<&Stat> {
    if difference.changes_kind() { None } else { difference.copy.stat.as_ref() }
}

impl Run<'_, '_> {
    pub(super) fn push(&mut self, mut differences: Vec<Difference>) -> Result<()> {
        differences.sort_by(|a, b| a.path.cmp(&b.path));
        let steps = usual_steps(&differences);
        self.push_in_order(differences, steps)
    }

    pub(super) fn push_in_order(&mut self, mut differences: Vec<Difference>, steps: Vec<Step>) -> Result<()> {
        if self.context.is_last() {
            return Ok(());
        }
        let mut orders = Orders::new(self.context.remote, &self.mirror.root);
        let mut last_folder = LastFolder::default();
        let mut sent = Vec::new();
        for step in steps {
            let difference = match step {
                Step::Remove(index) | Step::Put(index) => &mut differences[index],
            };
            let was = replaced(difference);
            let was_covered = difference.common.as_ref().is_some_and(|common| is_cover(&common.host));
            let stand_in = self.context.policy.stand_in(&self.mirror.root.join(&difference.path));
            match (step, &difference.host.stat) {
                (Step::Remove(_), _) | (_, None) => {
                    let action = change::remove(&difference.copy_only);
                    orders.add(Order::Change(change::at(difference, difference.copy.stat.as_ref(), action)))?;
                }
                (_, Some(stat)) if !stat.is_file() => {
                    orders.add(Order::Change(change::at(difference, was, change::create(stat))))?;
                }
                (_, Some(stat)) if is_cover(stat) || difference.host.spooled.is_some() => {
                    orders.add(Order::Change(change::at(difference, was, change::create(stat))))?;
                    for piece in self.spool.pieces(difference.host.spooled.clone()) {
                        orders.add(Order::Data(piece.on("read what was set aside of", &difference.path)?))?;
                    }
                    orders.add(Order::Finish)?;
                }
                (_, Some(stat)) if let Some(content) = stand_in => {
                    orders.add(Order::Change(change::at(difference, was, change::create(stat))))?;
                    for piece in content.chunks(BATCH) {
                        orders.add(Order::Data(piece.to_vec()))?;
                    }
                    orders.add(Order::Finish)?;
                    difference.host.digest = Some(difference.digest_of(&content));
                }
                (_, Some(stat)) if difference.host.has_same_bytes_as(&difference.copy) && !was_covered => {
                    orders.add(Order::Change(change::at(difference, was, change::adjust(stat))))?;
                }
                (_, Some(_)) => match self.mirror.host.read_next(&difference.path, &mut last_folder) {
                    Ok(reading) => {
                        let change = change::at(difference, was, change::create(&reading.stat));
                        let mut digester = difference.digester();
                        difference.host.stat = send_file(&mut orders, change, reading, |piece| digester.add(piece))?;
                        difference.host.digest = Some(digester.finish());
                    }
                    Err(Trouble::Changed) => {
                        self.mirror.dirty.add_parent_of(&difference.path);
                        continue;
                    }
                    Err(trouble) => {
                        let real = self.mirror.root.join(&difference.path);
                        self.context.policy.not_pushed(&real, &trouble.to_string());
                        continue;
                    }
                },
            }
            sent.push(step);
        }
        let results = orders.finish()?;
        for (step, done) in sent.into_iter().zip(results) {
            match step {
                Step::Remove(index) => self.note_removal(&differences[index], done)?,
                Step::Put(index) => self.note_put(&mut differences[index], done)?,
            }
        }
        Ok(())
    }

    fn note_removal(&mut self, difference: &Difference, done: Done) -> Result<()> {
        match done {
            Ok(None) if difference.host.is_absent() => self.mirror.agree(difference),
            Ok(None) => self.mirror.set_common(&difference.path, None),
            Ok(Some(_)) => return Err(breach("something else than it was to make")),
            Err(trouble) => self.note_trouble(&difference.path, &trouble),
        }
        Ok(())
    }

    fn note_put(&mut self, difference: &mut Difference, done: Done) -> Result<()> {
        match (done, &difference.host.stat) {
            (Ok(Some(made)), Some(sent)) if made.what == sent.what => {
                // The guest hears of changes only in a folder that it has listed.
                if made.is_folder() {
                    self.mirror.waiting.add(&difference.path);
                }
                difference.copy.stat = Some(made);
                self.mirror.agree(difference);
            }
            (Ok(_), _) => return Err(breach("something else than it was to make")),
            // The host's file was being written.
            (Err(Trouble::Changed), None) => self.mirror.dirty.add_parent_of(&difference.path),
            (Err(trouble), _) => self.note_trouble(&difference.path, &trouble),
        }
        Ok(())
    }

    fn note_trouble(&mut self, path: &Path, trouble: &Trouble) {
        match trouble {
            Trouble::Changed | Trouble::Locked => self.mirror.waiting.add_parent_of(path),
            _ => {
                self.context.fail(cannot_copy(&self.real(path), trouble));
                self.mirror.postponed.add_parent_of(path);
            }
        }
    }
}
