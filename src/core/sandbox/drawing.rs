//! Drawing up a sandbox's boundary, and bringing a live one up to date.

use std::sync::Arc;
use std::time::SystemTime;

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::tasks::{blocking, locked};
use cofferdam_egress::Keyring;
use cofferdam_os::stamp::CLOCK_LAG;
use cofferdam_policy::boundary::{Boundary, Surroundings};
use cofferdam_policy::settings::{ExecutionPolicy, Settings};
use cofferdam_protocol::launch::{Additions, Mount, Recipient};
use cofferdam_protocol::{ToGuest, ToHost};

use super::copy::Copy;
use super::host_files::renew_scaffolds;
use super::launch::Guest;
use super::resources::SessionResources;
use crate::project::cached_survey;
use crate::project::{Guard, Prepared};

/// This blocks.
pub(super) fn draw(
    shared: &SessionResources,
    settings: &Settings,
    policy: &ExecutionPolicy,
    keyring: Option<&Keyring>,
) -> Result<(Boundary, Prepared)> {
    let (SessionResources { abilities, provenance, folder, cache, .. }, files) = (shared, shared.cache.files());
    let surroundings = Surroundings {
        abilities,
        provenance,
        home: &folder.home(),
        tmp: &folder.tmp(),
        cache: (&files, cache.is_kept()),
        focus: None,
    };
    let (mut boundary, found) = Boundary::new(settings, policy, surroundings)?;
    if settings.is_for_agent {
        cached_survey::keep(&folder.path, &found.cached_survey)?;
    }
    if let Some(keyring) = keyring {
        boundary.add_placeholders(keyring.placeholders(), keyring.bundles.clone());
    }
    if let Some(socket) = &boundary.credentials.ssh_agent {
        let remedy = "start one with `eval $(ssh-agent)`, and then a new session";
        socket.metadata().on("find the ssh agent at", socket).map_err(|error| error.with_remedy(remedy))?;
    }
    let watch = Prepared::new(&boundary, found, folder, &shared.host, &shared.state)?;
    Ok((boundary, watch))
}

fn not_in_place(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, why)
}

/// Gives a live sandbox the mounts that a new one with the same settings would get. After an error it is as safe as
/// it was, and must take no new command.
pub(super) async fn renew(
    (guest, guard): (&Guest, &Arc<Guard>),
    shared: &Arc<SessionResources>,
    (settings, policy): (Arc<Settings>, ExecutionPolicy),
) -> Result<()> {
    if let Some(copy) = guest.copy.clone() {
        return renew_copy((guest, guard.clone(), copy), shared.clone(), (settings, policy)).await;
    }
    let launcher = guest
        .launcher
        .filter(|_| shared.provider.can_add_mounts())
        .ok_or_else(|| not_in_place("the provider cannot"))?;
    let ((old, old_layout), places, own) = (locked(&guest.drawn).clone(), guest.places.clone(), shared.clone());
    let keyring = guest.keyring.clone();
    let plan = move || {
        let (boundary, watch) = draw(&own, &settings, &policy, keyring.as_deref())?;
        let planned = boundary.layout(&places).and_then(|layout| {
            // A pin whose folder holds nothing protected any more does no harm.
            let is_spare = |mount: &Mount| {
                let path = old.name_on_host(&mount.target);
                let is_pin = mount.source == path && !old.rules.paths().any(|ruled| ruled == path);
                is_pin || (path.starts_with(&old.top) && path.symlink_metadata().is_err())
            };
            let mounts =
                layout.additions_to(&old_layout, &places, is_spare).filter(|_| boundary.differs_only_in_paths(&old));
            let mounts = mounts.ok_or_else(|| not_in_place("it needs more than added mounts"))?;
            renew_scaffolds(&old_layout, &layout).map(|()| (layout, mounts))
        });
        Ok((boundary, watch, planned))
    };
    let (boundary, watch, planned) = blocking("work out the sandbox's paths again", plan).await?;
    let mounted = async {
        let (layout, mounts) = planned?;
        cofferdam_providers::add_mounts(&Additions { to: Recipient::Native(launcher), mounts }, &shared.state).await?;
        match guest.link.query(&ToGuest::Renew(layout.covers.clone(), layout.shields.clone())).await {
            Some(ToHost::Renewed) => Ok(layout),
            other => Err(not_in_place(format_args!("the sandbox answered {other:?}"))),
        }
    };
    let (mounted, guard, kept) = (mounted.await, guard.clone(), shared.notices.clone());
    let go_on = move || {
        let layout = match mounted {
            Ok(layout) => layout,
            Err(error) => return watch.discard().and(Err(error)),
        };
        let (is_renewed, notices) = guard.renew(watch);
        notices.into_iter().for_each(|notice| kept.keep(notice));
        if is_renewed { Ok(layout) } else { Err(not_in_place("something has written a protected path meanwhile")) }
    };
    let layout = blocking("go on watching the project", go_on).await?;
    *locked(&guest.drawn) = (Arc::new(boundary), Arc::new(layout));
    Ok(())
}

/// A copy has no mounts, so only the host's rules for it change.
async fn renew_copy(
    (guest, guard, copy): (&Guest, Arc<Guard>, Arc<Copy>),
    shared: Arc<SessionResources>,
    (settings, policy): (Arc<Settings>, ExecutionPolicy),
) -> Result<()> {
    let (old, keyring) = (guest.boundary(), guest.keyring.clone());
    let redraw = move || {
        // So that the file which has called for this is plainly older.
        std::thread::sleep(CLOCK_LAG);
        let drawn_at = SystemTime::now();
        let (boundary, watch) = draw(&shared, &settings, &policy, keyring.as_deref())?;
        if (&boundary.identity, &boundary.copied) != (&old.identity, &old.copied) {
            return watch.discard().and(Err(not_in_place("it needs other folders")));
        }
        let (is_renewed, notices) = guard.renew(watch);
        notices.into_iter().for_each(|notice| shared.notices.keep(notice));
        if !is_renewed {
            return Err(not_in_place("something has written a protected path meanwhile"));
        }
        let boundary = Arc::new(boundary);
        copy.renew(boundary.clone(), drawn_at);
        Ok(boundary)
    };
    let boundary = blocking("work out the sandbox's paths again", redraw).await?;
    locked(&guest.drawn).0 = boundary;
    Ok(())
}
