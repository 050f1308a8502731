//! A watch's record in its session's folder, and finishing its check after a kill.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::files::{list, read_limited, unless_absent};
use cofferdam_base::notice::Notice;
use cofferdam_os::stamp::Stamps;
use cofferdam_policy::boundary::Provenance;
use cofferdam_policy::settings::{Host, ProviderKind};
use cofferdam_protocol::{BUSY, IDLE};

use super::baseline::{Baseline, Stored, VERSION};
use super::decide::Response;
use super::evidence::{Ending, Suspicion};
use super::scan::Scanner;
use super::watch::Watch;
use crate::project::journal::place;
use crate::state::folder::{self, Folder, Owner};
use crate::state::notices::KeptNotices;
use crate::state::{self, State};

const ENDING: &str = "watch";
const MAX_RECORD: u64 = 256 << 20;
/// A busy guest writes its file every second. One that was killed with its holder may have run this much longer.
const SILENCE: Duration = Duration::from_secs(3);

/// `ID.watch` holds the baseline. In `ID.activity` the guest notes whether it has a process.
pub(in crate::project) struct Record(PathBuf);

impl Record {
    pub(super) fn create(folder: &Folder, baseline: &Baseline, owner: Owner) -> Result<Self> {
        let record = Self(folder.path.join(state::random_id()).with_extension(ENDING));
        let activity = record.activity();
        File::create_new(&activity).on("create", &activity)?;
        state::set_mode(&activity, 0o666)?;
        owner.take(&activity)?;
        // No command has run yet, so half of it would do no harm.
        fs::write(&record.0, encode(baseline).on("write", &record.0)?).on("write", &record.0)?;
        Ok(record)
    }

    fn activity(&self) -> PathBuf {
        self.0.with_extension("activity")
    }

    pub(super) fn offer(&self, tmp: &Path) -> Result<PathBuf> {
        let name = PathBuf::from(format!(".cofferdam-{}", state::random_id()));
        fs::hard_link(self.activity(), tmp.join(&name)).on("link to", &self.activity()).map(|()| name)
    }

    /// For a copy, whose guest has no such file: its changes arrive through us.
    pub(super) fn note_activity(&self, is_busy: bool) -> Result<()> {
        fs::write(self.activity(), [if is_busy { BUSY } else { IDLE }]).on("write", &self.activity())
    }

    pub(super) fn write(&self, baseline: &Baseline) -> Result<()> {
        state::write_atomically(&self.0, &encode(baseline).on("write", &self.0)?, 0o600)
    }

    pub(super) fn remove(self) -> Result<()> {
        [self.0.clone(), self.activity()]
            .iter()
            .try_for_each(|file| unless_absent(fs::remove_file(file)).map(drop).on("remove", file))
    }

    /// When the sandbox may last have had a process. It waits for a guest that is still ending.
    fn ending(&self) -> Result<Ending> {
        let (file, at) = (self.activity(), |time| Ok(Ending { time, pause: None }));
        loop {
            let Some(noted) = unless_absent(read_limited(&file, 32)).on("read", &file)? else {
                return at(SystemTime::now());
            };
            let time = file.metadata().and_then(|found| found.modified()).on("read", &file)?;
            match &noted[..] {
                [IDLE, pause @ ..] => {
                    let ago = |micros: &[u8; 8]| time.checked_sub(Duration::from_micros(u64::from_le_bytes(*micros)));
                    let (from, to) = (pause.first_chunk().and_then(ago), pause.last_chunk().and_then(ago));
                    return Ok(Ending { time, pause: from.zip(to) });
                }
                [BUSY] if time.elapsed().is_ok_and(|silence| silence < SILENCE) => {
                    std::thread::sleep(Duration::from_millis(5))
                }
                [BUSY] => return at(time + SILENCE),
                _ => return at(SystemTime::now()),
            }
        }
    }

    fn finish(self, host: &Host, state: &State) -> Result<Vec<Notice>> {
        let bytes = read_limited(&self.0, MAX_RECORD).on("read", &self.0)?;
        let baseline = match serde_json::from_slice::<Stored>(&bytes) {
            Ok(stored) if stored.version == VERSION => stored.into_baseline(|path| path),
            // It was killed while it wrote this, before its sandbox started.
            Err(error) if error.is_eof() => return self.remove().map(|()| Vec::new()),
            Ok(_) | Err(_) => {
                let message =
                    format!("cannot finish the check of a killed session: {} is of another version", self.0.display());
                return Err(Error::new(ErrorKind::Io, message)
                    .with_remedy("run `cofferdam prune` with the version that wrote it"));
            }
        };
        let (kept, end) = (KeptNotices::of(state, &baseline.workspace), self.ending()?);

        if let Some(session) = self.0.parent().and_then(Path::file_name)
            && let Err(error) = place::note_end(state, &baseline.top, &session.to_string_lossy(), end.time)
        {
            tracing::warn!(%error, "the journal will have to guess when a killed command ended");
        }
        let mut watch = Watch::new(baseline, Scanner::default(), Stamps::default(), host, state);
        // Programs for Windows can give a file any time, so with them its times clear nothing.
        let provider = self.0.parent().and_then(folder::Record::read).map(|record| record.session.provider);
        let suspicion = if provider == Some(ProviderKind::Windows) { Suspicion::Jobs } else { Suspicion::Until(end) };
        let look = watch.look(true, || {}, || suspicion, Response::HoldBack, &Provenance::default());
        look.notices.iter().for_each(|notice| kept.keep(notice.clone()));
        self.remove().map(|()| look.notices)
    }
}

fn encode(baseline: &Baseline) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&Stored::from(baseline.clone()))
}

/// Checks the projects of a dead session's sandboxes. What is found is also kept for each project's next caller.
pub(crate) fn finish_checks(session_folder: &Path, host: &Host, state: &State) -> Result<Vec<Notice>> {
    let mut notices = Vec::new();
    for (file, _) in
        list(session_folder)?.into_iter().filter(|(file, _)| file.extension().is_some_and(|it| it == ENDING))
    {
        notices.extend(Record(file).finish(host, state)?);
    }
    Ok(notices)
}

/// For a live sandbox that is about to judge a change, which may be the work of a killed one.
pub(in crate::project) fn finish_checks_of_the_dead(own: Option<&Record>, host: &Host, state: &State) -> Result<()> {
    // Locking any other would only get in the way of its making or its removal.
    let has_record = |folder: &PathBuf| match list(folder) {
        Ok(files) => files.iter().any(|(file, _)| file.extension().is_some_and(|it| it == ENDING)),
        Err(_) => true,
    };
    let is_anothers = |folder: &PathBuf| own.is_none_or(|record| record.0.parent() != Some(folder));
    let mut dead = folder::all(state)?.into_iter().filter(is_anothers).filter(has_record).filter_map(Folder::adopt);
    dead.try_for_each(|session| finish_checks(&session.path, host, state).map(drop))
}
