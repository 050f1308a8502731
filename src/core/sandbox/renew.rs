//! Bringing a live sandbox up to date with its project, where the provider can.

use std::sync::Arc;
use std::time::SystemTime;

use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_base::tasks::{blocking, locked};
use cofferdam_os::stamp::CLOCK_LAG;
use cofferdam_policy::boundary::{Boundary, Layout, SessionFolders};
use cofferdam_protocol::launch::Mount;
use cofferdam_protocol::{ToGuest, ToHost};

use super::Sandbox;
use super::build_boundary::build;
use super::copy::ProjectCopy;
use super::guest::AppliedBoundary;
use super::host_files::renew_scaffolds;
use crate::project::{PreparedMonitor, ProtectionMonitor};
use crate::state::notices::KeptNotices;

fn cannot_renew(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, why)
}

/// The layout that a live sandbox is to have, and the mounts that it lacks for that.
struct MountPlan {
    layout: Layout,
    additions: Vec<Mount>,
}

impl Sandbox {
    /// Gives the sandbox the mounts that a new one with the same settings would get. After an error it is as safe as it
    /// was, and must take no new command.
    pub(crate) async fn renew(&self) -> Result<()> {
        match self.guest.copy.clone() {
            Some(copy) => renew_copy(self, copy).await,
            None => renew_mounts(self).await,
        }
    }
}

async fn renew_mounts(sandbox: &Sandbox) -> Result<()> {
    let guest = &sandbox.guest;
    let _mounting = sandbox.mounting.lock().await;
    let old = locked(&guest.applied).clone();
    let places = guest.places.clone();
    let rebuild = rebuilder(sandbox);
    let plan = move || {
        let (boundary, watch) = rebuild()?;
        let plan = plan_mounts(&old, &boundary, &places);
        Ok((boundary, watch, plan))
    };
    let (boundary, watch, plan) = blocking("work out the sandbox's paths again", plan).await?;
    let mounted = match plan {
        Ok(plan) => add_mounts(sandbox, plan).await,
        Err(error) => Err(error),
    };
    let monitor = sandbox.monitor.clone();
    let kept = sandbox.resources.notices.clone();
    let update_guard = move || match mounted {
        Ok(layout) => {
            renew_monitor(&monitor, watch, &kept)?;
            Ok(layout)
        }
        Err(error) => {
            watch.discard()?;
            Err(error)
        }
    };
    let layout = blocking("go on watching the project", update_guard).await?;
    *locked(&guest.applied) = AppliedBoundary { boundary: Arc::new(boundary), layout: Arc::new(layout) };
    Ok(())
}

/// A blocking call that builds the sandbox's boundary again, from the same settings.
fn rebuilder(sandbox: &Sandbox) -> impl FnOnce() -> Result<(Boundary, PreparedMonitor)> + use<> {
    let resources = sandbox.resources.clone();
    let settings = sandbox.settings.clone();
    let policy = sandbox.policy.clone();
    let keyring = sandbox.guest.keyring.clone();
    move || build(&resources, &settings, &policy, keyring.as_deref())
}

/// Also makes the support files that the new mounts need. This blocks.
fn plan_mounts(old: &AppliedBoundary, boundary: &Boundary, places: &SessionFolders) -> Result<MountPlan> {
    let layout = boundary.layout(places)?;
    // A pin whose folder holds nothing protected any more does no harm.
    let is_spare = |mount: &Mount| {
        let path = old.boundary.name_on_host(&mount.target);
        let is_pin = mount.source == path && !old.boundary.rules.paths().any(|ruled| ruled == path);
        is_pin || (path.starts_with(&old.boundary.top) && path.symlink_metadata().is_err())
    };
    let additions = match layout.additions_to(&old.layout, places, is_spare) {
        Some(additions) if boundary.differs_only_in_paths(&old.boundary) => additions,
        _ => return Err(cannot_renew("it needs more than added mounts")),
    };
    renew_scaffolds(&old.layout, &layout)?;
    Ok(MountPlan { layout, additions })
}

async fn add_mounts(sandbox: &Sandbox, plan: MountPlan) -> Result<Layout> {
    let MountPlan { layout, additions } = plan;
    sandbox.add_mounts(additions).await?;
    match sandbox.guest.link.query(&ToGuest::Renew(layout.covers.clone(), layout.case_checks.clone())).await {
        Some(ToHost::Renewed) => Ok(layout),
        other => Err(cannot_renew(format_args!("the sandbox answered {other:?}"))),
    }
}

/// This blocks.
fn renew_monitor(monitor: &ProtectionMonitor, watch: PreparedMonitor, kept: &KeptNotices) -> Result<()> {
    let (is_renewed, notices) = monitor.renew(watch);
    for notice in notices {
        kept.keep(notice);
    }
    if is_renewed { Ok(()) } else { Err(cannot_renew("something has written a protected path meanwhile")) }
}

/// A copy has no mounts, so only the host's rules for it change.
async fn renew_copy(sandbox: &Sandbox, copy: Arc<ProjectCopy>) -> Result<()> {
    let old = sandbox.boundary();
    let monitor = sandbox.monitor.clone();
    let kept = sandbox.resources.notices.clone();
    let rebuild = rebuilder(sandbox);
    let renew = move || {
        // The file that called for the renewal must be plainly older than the survey.
        std::thread::sleep(CLOCK_LAG);
        let surveyed_at = SystemTime::now();
        let (boundary, watch) = rebuild()?;
        if boundary.identity != old.identity || boundary.copied != old.copied {
            watch.discard()?;
            return Err(cannot_renew("it needs other folders"));
        }
        renew_monitor(&monitor, watch, &kept)?;
        let boundary = Arc::new(boundary);
        copy.renew(boundary.clone(), surveyed_at);
        Ok(boundary)
    };
    let boundary = blocking("work out the sandbox's paths again", renew).await?;
    locked(&sandbox.guest.applied).boundary = boundary;
    Ok(())
}
