//! Reading the files that may have changed: the copy's into the spool, and the host's for their digests.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_protocol::sync::{Stat, Trouble};

use super::digest::Digester;
use super::model::Difference;
use super::remote::{self, Piece};
use super::run::Run;
use super::spool::Spool;
use crate::project::git_paths::GitPart;

const MAX_RETURNED: u64 = 64 << 30;

/// A file of the copy whose pieces are coming in.
struct Download {
    start: u64,
    digester: Digester,
    /// Set once a piece did not fit. The rest is then thrown away.
    error: Option<io::Error>,
}

enum Failure {
    InCopy(Trouble),
    InSpool(io::Error),
    OverLimit,
}

impl Download {
    fn add(&mut self, piece: &[u8], spool: &mut Spool) {
        if self.error.is_none() {
            self.digester.add(piece);
            self.error = spool.add(piece).err();
            if self.error.is_some() {
                spool.truncate(self.start);
            }
        }
    }

    fn finish(self, end: Result<Stat, Trouble>, difference: &mut Difference, spool: &Spool) -> Result<(), Failure> {
        if let Some(error) = self.error {
            return Err(Failure::InSpool(error));
        }
        difference.copy.stat = Some(end.map_err(Failure::InCopy)?);
        difference.copy.digest = Some(self.digester.finish());
        difference.copy.spooled = Some(self.start..spool.length());
        Ok(())
    }
}

fn needs_download(difference: &Difference) -> bool {
    difference.copy.is_new && difference.copy.size() > 0 && !difference.is_shared_object()
}

impl Run<'_, '_> {
    /// Gives each file its digest, and resumes the sandbox. Drops the differences whose files cannot be had.
    pub(super) fn fetch(&mut self, differences: &mut Vec<Difference>) -> Result<()> {
        for difference in differences.iter_mut() {
            if difference.host.is_file() && difference.host.size() == 0 {
                difference.host.digest = Some(difference.digester().finish());
            }
            if difference.copy.is_file() && difference.copy.size() == 0 {
                difference.copy.digest = Some(difference.digester().finish());
            }
        }
        let mut dropped = HashSet::new();
        let downloaded = self.download(differences);
        self.context.resume();
        for (path, failure) in downloaded? {
            self.report_download(&path, failure, differences);
            dropped.insert(path);
        }
        for difference in differences.iter_mut() {
            if !dropped.contains(&difference.path) && !self.read_on_host(difference) {
                dropped.insert(difference.path.clone());
            }
        }
        differences.retain(|difference| !dropped.contains(&difference.path));
        Ok(())
    }

    fn download(&mut self, differences: &mut [Difference]) -> Result<Vec<(PathBuf, Failure)>> {
        let mut wanted: Vec<_> = differences.iter_mut().filter(|it| needs_download(it)).collect();
        // Small files first, so that a large one does not take their room.
        wanted.sort_by_key(|it| it.copy.size());
        let mut failures = Vec::new();
        let mut total: u64 = 0;
        wanted.retain(|difference| {
            total = total.saturating_add(difference.copy.size());
            if total > MAX_RETURNED {
                failures.push((difference.path.clone(), Failure::OverLimit));
            }
            total <= MAX_RETURNED
        });
        let paths: Vec<_> = wanted.iter().map(|it| it.path.clone()).collect();
        if self.context.is_paused && remote::snapshot(self.context.remote, &self.mirror.root, &paths)? {
            self.context.resume();
        }
        let spool = &mut self.spool;
        let mut current: Option<Download> = None;
        let mut received: u64 = 0;
        remote::read(self.context.remote, &self.mirror.root, &paths, |index, piece| {
            let difference = &mut *wanted[index];
            let mut download = match current.take() {
                Some(download) => download,
                None => Download { start: spool.length(), digester: difference.digester(), error: None },
            };
            match piece {
                Piece::Data(bytes) => {
                    received += bytes.len() as u64;
                    if received > MAX_RETURNED {
                        return Err(over_limit(&difference.path));
                    }
                    download.add(&bytes, spool);
                    current = Some(download);
                }
                Piece::End(end) => {
                    if let Err(failure) = download.finish(end, difference, spool) {
                        failures.push((difference.path.clone(), failure));
                    }
                }
            }
            Ok(())
        })?;
        Ok(failures)
    }

    fn report_download(&mut self, path: &Path, failure: Failure, differences: &[Difference]) {
        if !self.context.may_pull() {
            self.mirror.waiting.add_parent_of(path);
            return;
        }
        let real = self.real(path);
        match failure {
            Failure::InCopy(Trouble::Changed) => return self.pull_again(path),
            Failure::InCopy(trouble) => {
                let index = differences.binary_search_by(|it| it.path.as_path().cmp(path)).ok();
                let version = index.and_then(|index| differences[index].copy.stat.as_ref());
                self.context.policy.not_pulled(&real, version, &trouble.to_string());
            }
            Failure::InSpool(error) => {
                if let Err(error) = Err::<(), _>(error).on("make room on the host for", &real) {
                    self.context.fail(error);
                }
            }
            Failure::OverLimit => self.context.fail(over_limit(&real)),
        }
        self.give_up_pulling(path);
    }

    /// False if the difference cannot be settled now.
    fn read_on_host(&mut self, difference: &mut Difference) -> bool {
        let is_only_on_host = difference.common.is_none() && difference.copy.is_absent();
        let needs_text = matches!(difference.git_part(), Some(GitPart::Ref | GitPart::PackedRefs));
        let is_needless = difference.is_shared_object() || (is_only_on_host && !needs_text);
        if !difference.host.is_file() || difference.host.digest.is_some() || is_needless {
            return true;
        }
        let Err(trouble) = self.digest_on_host(difference) else { return true };
        let path = &difference.path;
        let real = self.real(path);
        let blocks_a_pull = self.context.may_pull() && difference.has_copy_changed();
        match trouble {
            Trouble::Changed if blocks_a_pull => self.pull_again(path),
            Trouble::Changed => self.mirror.dirty.add_parent_of(path),
            trouble if blocks_a_pull => {
                let why = format!("your version cannot be read: {trouble}");
                self.context.policy.not_pulled(&real, difference.copy.stat.as_ref(), &why);
                self.give_up_pulling(path);
            }
            trouble => self.context.policy.not_pushed(&real, &trouble.to_string()),
        }
        false
    }

    fn digest_on_host(&self, difference: &mut Difference) -> Result<(), Trouble> {
        let mut digester = difference.digester();
        let mut reading = self.mirror.host.read(&difference.path)?;
        loop {
            let piece = reading.piece()?;
            if piece.is_empty() {
                break;
            }
            digester.add(&piece);
        }
        difference.host.stat = Some(reading.finish()?);
        difference.host.digest = Some(match self.context.policy.stand_in(&self.real(&difference.path)) {
            Some(content) => difference.digest_of(&content),
            None => digester.finish(),
        });
        Ok(())
    }
}

fn over_limit(path: &Path) -> Error {
    let message = format!("with {}, the changes are over the limit of 64 GiB", path.display());
    Error::invalid(message, "remove it with a command, or list it in .gitignore")
}
