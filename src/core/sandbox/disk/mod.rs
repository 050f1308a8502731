//! Keeping a session from filling a disk, and within `--disk`.
//!
//! Asking a disk for its free space costs little, and is done often. Measuring the session takes a walk through its
//! files, and is done when the free space gives cause.

pub(super) mod budget;
mod reserve;
mod usage;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::tasks::{blocking, locked};
use cofferdam_os::disks::{DiskSpace, MountsIn};
use cofferdam_policy::boundary::{Exposure, FileDenial};
use cofferdam_protocol::{ToGuest, ToHost};

use self::budget::Budget;
use self::usage::{Usage, disks_of};
use super::Sandbox;
use super::link::Link;
use super::streams::{End, Shortage};

/// Another program may free what the session takes, so it is also measured after this multiple of the last walk's time.
const WALK_INTERVAL_FACTOR: u32 = 20;
/// The same where no disk is in sight, as on another machine, so that only this catches a writer.
const BLIND_INTERVAL_FACTOR: u32 = 2;
const MIN_WALK_INTERVAL: Duration = Duration::from_millis(250);

/// The session as it was when a nearly full disk had `available` left.
struct NearlyFull {
    folder: PathBuf,
    available: u64,
    usage: Usage,
}

/// Looks for as long as the sandbox has a process, and never wakes while it has none.
pub(super) async fn guard(sandbox: Weak<Sandbox>, link: Arc<Link>) {
    loop {
        link.wait_until_busy().await;
        // What earlier commands have added must not end one that deletes it.
        let mut nearly_full = None;
        let mut interval = reserve::MIN_INTERVAL;
        loop {
            tokio::time::sleep(interval).await;
            let Some(sandbox) = sandbox.upgrade() else { return };
            if link.idle_since().is_some() {
                break;
            }
            match sandbox.look_at_disks(&mut nearly_full).await {
                Ok(room) => interval = reserve::interval_for(room),
                Err(error) => tracing::debug!(%error, "the disk could not be looked at"),
            }
        }
    }
}

impl Sandbox {
    /// Takes the measure that `--disk` counts from, unless an earlier sandbox of the session has.
    pub(super) async fn begin_disk_budget(&self) -> Result<()> {
        let Some(given) = &self.settings.values.limits.disk else { return Ok(()) };
        if let Some(why) = self.resources.provider.why_disk_is_unseen(self.has_inner_files()) {
            return Err(Error::unenforceable(
                format_args!(
                    "the provider {} cannot enforce --disk ({}): {why}",
                    self.resources.abilities.name, given.origin
                ),
                "use another provider or image, or leave out --disk",
            ));
        }
        if locked(&self.resources.disk_budget).is_none() {
            let usage = self.measure_disk().await?;
            let budget = Budget { limit: given.value, at_start: usage, latest: usage, next_walk: Instant::now() };
            *locked(&self.resources.disk_budget) = Some(budget);
        }
        Ok(())
    }

    /// Under `--disk`: the ending of a command that has taken the session over its limit, if it has.
    pub(crate) async fn check_disk_limit(&self) -> Result<Option<End>> {
        let Some(earlier) = *locked(&self.resources.disk_budget) else { return Ok(None) };
        let began = Instant::now();
        let named = self.measure_files().await?;
        let latest = self.with_unlinked(named).await;
        let factor = if latest.free == 0 { BLIND_INTERVAL_FACTOR } else { WALK_INTERVAL_FACTOR };
        let next_walk = Instant::now() + (began.elapsed() * factor).max(MIN_WALK_INTERVAL);
        let budget = Budget { latest, next_walk, ..earlier };
        // A command's own scratch files and git's bookkeeping must not keep it from deleting.
        let is_growing = earlier.room() > 0 || latest.growth_since(earlier.latest) >= reserve::MIN_STEP;
        let is_over = budget.room() == 0 && is_growing;
        // Deleted files go with the commands that are ended, and would hide as much growth by the next.
        *locked(&self.resources.disk_budget) = Some(if is_over { Budget { latest: named, ..budget } } else { budget });
        Ok(is_over.then_some(End::OutOfDisk(Shortage::Limit(budget.limit))))
    }

    /// Stops the session's commands if need be. Returns how much may be written before the next look.
    async fn look_at_disks(&self, nearly_full: &mut Option<NearlyFull>) -> Result<u64> {
        let disks = self.disks().await?;
        let mut room = u64::MAX;
        if let Some((folder, space)) = disks.iter().min_by_key(|(_, space)| reserve::room_on(*space)) {
            room = reserve::room_on(*space);
            if room == 0 {
                self.keep_reserve(folder, *space, nearly_full).await?;
            }
        }
        let Some(budget) = *locked(&self.resources.disk_budget) else { return Ok(room) };
        let loss = budget.latest.free.saturating_sub(free_on(&disks));
        let has_cause = loss >= budget.room().max(reserve::MIN_STEP);
        if has_cause || Instant::now() >= budget.next_walk {
            let _paused = if has_cause && self.guest.copy.is_none() { Some(self.guest.pause()) } else { None };
            if let Some(End::OutOfDisk(shortage)) = self.check_disk_limit().await? {
                self.end_for(shortage).await;
            }
        }
        Ok(room.min(budget.room().saturating_sub(loss)))
    }

    async fn keep_reserve(&self, folder: &Path, space: DiskSpace, nearly_full: &mut Option<NearlyFull>) -> Result<()> {
        let earlier = nearly_full.take_if(|earlier| earlier.folder == *folder);
        let loss = earlier.as_ref().map(|earlier| earlier.available.saturating_sub(space.available));
        if loss.is_some_and(|loss| loss < reserve::step_of(space)) {
            *nearly_full = earlier;
            return Ok(());
        }
        // A copy is paused by its synchronisation alone.
        let _paused = if self.guest.copy.is_none() { Some(self.guest.pause()) } else { None };
        let usage = self.measure_disk().await?;
        let now = self.disks().await?.into_iter().find(|(at, _)| at == folder).map_or(space, |(_, space)| space);
        if let (Some(earlier), Some(loss)) = (earlier, loss)
            && reserve::is_to_stop(now, loss, usage.growth_since(earlier.usage))
        {
            self.end_for(Shortage::Reserve(folder.to_owned())).await;
        }
        *nearly_full = Some(NearlyFull { folder: folder.to_owned(), available: now.available, usage });
        Ok(())
    }

    async fn end_for(&self, shortage: Shortage) {
        let why = shortage.to_string();
        self.end_commands(&End::OutOfDisk(shortage), &why).await;
    }

    /// The folders of the host that commands can write, none inside another.
    fn writable_folders(&self) -> Vec<PathBuf> {
        let boundary = self.boundary();
        if boundary.copied.is_some() {
            return Vec::new();
        }
        let granted = boundary.rules.paths().filter(|path| boundary.rules.exposure(path) == Exposure::Write);
        let places = &self.guest.places;
        let own = [&places.home, &places.tmp, &places.var_tmp, &places.cache].map(PathBuf::as_path);
        let mut folders: Vec<_> = granted.chain(own).map(PathBuf::from).collect();
        if matches!(self.resources.provider, cofferdam_providers::Provider::LinuxImage { .. }) && self.has_inner_files()
        {
            folders.push(places.changes.join("upper"));
        }
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        folders
    }

    async fn disks(&self) -> Result<Vec<(PathBuf, DiskSpace)>> {
        let folders = self.on_each_disk.get_or_try_init(|| self.find_disks()).await?.clone();
        blocking("look at the disks", move || Ok(disks_of(&folders))).await
    }

    /// A folder on each disk that commands can write to.
    async fn find_disks(&self) -> Result<Vec<PathBuf>> {
        let mut folders = self.writable_folders();
        let storage = self.resources.provider.storage_folder().filter(|_| self.has_inner_files());
        let find = move || {
            let mounts = MountsIn::new(folders.clone()).on("list the disks in", Path::new("the project"))?;
            folders.extend(mounts.into_points().into_iter().chain(storage));
            Ok(disks_of(&folders).into_iter().map(|(folder, _)| folder).collect())
        };
        blocking("look at the disks", find).await
    }

    async fn measure_disk(&self) -> Result<Usage> {
        Ok(self.with_unlinked(self.measure_files().await?).await)
    }

    async fn measure_files(&self) -> Result<Usage> {
        let free = free_on(&self.disks().await?);
        let folders = self.writable_folders();
        let mut usage = blocking("measure the session's files", move || Ok(Usage::of(&folders))).await?;
        usage.free = free;
        if self.has_inner_files() {
            usage.bytes += self.resources.provider.size_of_changes(&self.resources.sandbox_name(self.number())).await?;
        }
        Ok(usage)
    }

    /// Adds the deleted files that commands still have open.
    async fn with_unlinked(&self, mut usage: Usage) -> Usage {
        if self.resources.abilities.denies == FileDenial::Mounts
            && let Some(ToHost::Unlinked(bytes)) = self.guest.link.query(&ToGuest::MeasureUnlinked).await
        {
            usage.bytes = usage.bytes.saturating_add(bytes);
        }
        usage
    }
}

fn free_on(disks: &[(PathBuf, DiskSpace)]) -> u64 {
    disks.iter().map(|(_, space)| space.available).sum()
}
