//! Having a provider start a guest in a boundary, and tearing it down when its last user lets go.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result, session_ended};
use cofferdam_base::notice::{Notice, Observer};
use cofferdam_base::tasks::{blocking, locked};
use cofferdam_base::wire::Frame;
use cofferdam_egress::{Keyring, Vault};
use cofferdam_os::socket::{self, LocalListener};
use cofferdam_policy::boundary::{Boundary, FileDenial, Layout, Places};
use cofferdam_protocol::git::{Offer, PROGRAMS};
use cofferdam_protocol::{Environment, SANDBOX_CHANNEL, SSH_AGENT_NAME, SUPPORT, Setup, ToGuest, ToHost};
use cofferdam_providers::{FailedStart, Order, Started, limits};
use tokio_util::sync::CancellationToken;

use super::copy::Copy;
use super::git_calls::GitCalls;
use super::host_files::HostFiles;
use super::link::{Down, Link};
use super::network::{Network, Prepared, Services, Sharing};
use super::resources::SessionResources;
use super::secrets;
use crate::project::{self, Direction, Guard, Processes};
use crate::state::folder::Owner;
use crate::state::notices::KeptNotices;

/// A file may be replaced just as it is mounted. Three times in a row is no accident.
const MAX_MISMATCHES: usize = 3;
/// Starts that failed while a file to be mounted or covered came or went, as the host's sockets do.
const MAX_ATTEMPTS: usize = 10;
const WITHOUT_RESOLVER: &str = "bubblewrap gives no capabilities here, so the sandbox has no DNS: only programs that use \
    HTTPS_PROXY reach the allowed hosts. The provider linux has both";
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const REMOTE_PATIENCE: Duration = Duration::from_secs(30);
const READY_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Guest {
    pub(super) keyring: Option<Arc<Keyring>>,
    pub(super) vault: Arc<Vault>,
    pub(super) number: usize,
    /// What it has now, which may be more mounts than it started with.
    pub(super) drawn: Mutex<(Arc<Boundary>, Arc<Layout>)>,
    pub(super) places: Places,
    pub(super) launcher: Option<u32>,
    pub(super) link: Arc<Link>,
    /// The variables that the image sets.
    pub(super) image_variables: Environment,
    pub(super) network: Network,
    pub(super) copy: Option<Arc<Copy>>,
    /// For the last look, once the sandbox has ended in whatever way.
    guard: Arc<OnceLock<Arc<Guard>>>,
    torn_down: CancellationToken,
}

enum Failure {
    Mismatch(PathBuf),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Guest {
    pub(super) async fn start(
        shared: &Arc<SessionResources>,
        mut boundary: Boundary,
        (watch, drawn_at): (project::Prepared, SystemTime),
        (sharing, keyring): (Sharing, Option<Arc<Keyring>>),
        observer: &Observer,
    ) -> Result<(Self, Arc<Guard>)> {
        let SessionResources { folder, host, state, tasks, .. } = &**shared;
        let watch = Arc::new(watch);
        let (mut mismatches, mut attempts) = (1, 1);
        loop {
            let number = shared.sandboxes.fetch_add(1, Ordering::Relaxed) + 1;
            let places = Places {
                home: folder.home(),
                tmp: folder.tmp(),
                cache: shared.cache.files(),
                support: folder.path.join(number.to_string()),
            };
            let sockets = shared.ports.prepare(&mut boundary).await?;
            let mut drawn = boundary.clone();
            if boundary.relay.is_some() && !boundary.is_offline() && shared.provider.lacks_resolver(host) {
                drawn.notices.push(Notice::info(WITHOUT_RESOLVER));
            }
            let drawn = Arc::new(drawn);
            let inputs = (shared.clone(), drawn.clone(), places.clone(), watch.clone());
            let (layout, host_files, activity_file) = blocking("prepare the sandbox's mounts", move || {
                let (shared, boundary, places, watch) = inputs;
                let (layout, owner) = (boundary.layout(&places)?, Owner::of(boundary.identity.ids(), shared.host.uid));
                let host_files = HostFiles::prepare(&layout, &places, owner, &shared.mount_points);
                if host_files.is_ok() && boundary.git_helper.is_some() {
                    shared.provider.guest().place_as_git(&shared.state, &places.support)?;
                }
                let name = if boundary.abilities.denies == FileDenial::Mounts && boundary.copied.is_none() {
                    watch.offer_activity_file(&places.tmp)?
                } else {
                    None
                };
                Ok((layout, host_files, name))
            })
            .await?;
            let name = &format!("cofferdam-{}-{number}", folder.id);
            let order = Order {
                boundary: &drawn,
                layout: &layout,
                places: &places,
                host,
                state,
                session: &folder.id,
                name,
                observer,
                tasks,
            };
            let failure = match host_files {
                Ok(host_files) => {
                    let inside = activity_file.as_ref().map(|name| Path::new("/tmp").join(name));
                    let started = Self::try_start(
                        shared,
                        &order,
                        (number, &drawn),
                        (host_files, inside),
                        (sockets, sharing, keyring.clone()),
                    )
                    .await;
                    if let Some(name) = &activity_file {
                        // The guest has done so, unless it is not the user that we are.
                        let _ = std::fs::remove_file(places.tmp.join(name));
                    }
                    match started {
                        Ok(mut guest) => {
                            let watch = Arc::into_inner(watch).ok_or_else(session_ended)?;
                            let guard =
                                Arc::new(Guard::new(watch, Arc::new(guest.link.clone()), shared.provenance.clone()));
                            guest.guard.get_or_init(|| guard.clone());
                            guest.make_copy((shared, &guard), drawn_at, observer).await?;
                            tokio::spawn(guest.link.lifetime().run_until_cancelled_owned(watch_meanwhile(
                                (guest.link.clone(), guest.copy.clone()),
                                guard.clone(),
                                shared.notices.clone(),
                            )));
                            return Ok((guest, guard));
                        }
                        Err(failure) => failure,
                    }
                }
                Err(error) => Failure::Other(error),
            };
            let is_refused = matches!(&failure, Failure::Other(error) if error.kind() == ErrorKind::Unavailable);
            let asks_for_less = is_refused && shared.provider.ask_for_less(&order);
            let has_changed =
                blocking("look at the mounts again", move || Ok(drawn.layout(&places)? != layout)).await?;
            match failure {
                _ if shared.closing.is_cancelled() => return Err(session_ended()),
                _ if attempts < MAX_ATTEMPTS && (has_changed || asks_for_less) => attempts += 1,
                Failure::Mismatch(_) if mismatches < MAX_MISMATCHES => mismatches += 1,
                Failure::Mismatch(path) => return Err(shared.provider.mismatch(&path)),
                Failure::Other(error) => return Err(error),
            }
        }
    }

    async fn try_start(
        shared: &Arc<SessionResources>,
        order: &Order<'_>,
        (number, drawn): (usize, &Arc<Boundary>),
        (host_files, activity_file): (HostFiles, Option<PathBuf>),
        (sockets, sharing, keyring): (Prepared, Sharing, Option<Arc<Keyring>>),
    ) -> Result<Self, Failure> {
        let (SessionResources { provider, folder, .. }, &Order { boundary, layout, host, .. }) = (&**shared, order);
        let (probes, covers) = (provider.probes(order).await?, provider.covers(order).await?);
        let patience = shared.info.remote.as_ref().map(|_| remote_patience(host)).transpose()?;
        folder.unsettle();
        let Started { reader, writer, diagnostics, mounts, are_limits_seen, launcher, teardown } =
            provider.start(order).await.inspect_err(|_| folder.settle())?;
        let (link, mut channel, backlog) = Link::new(shared.closing.child_token());
        let (torn_down, guard) = (CancellationToken::new(), Arc::new(OnceLock::<Arc<Guard>>::new()));
        shared.tasks.spawn({
            let (link, shared, done) = (link.clone(), shared.clone(), torn_down.clone().drop_guard());
            let guard = guard.clone();
            async move {
                link.run(reader, writer, backlog).await;
                let is_removed = teardown.await;
                link.is_gone.store(true, Ordering::SeqCst);
                let is_closing = shared.closing.is_cancelled();
                check(&shared.notices, move || {
                    if is_closing {
                        host_files.leave()
                    } else {
                        drop(host_files)
                    }
                    guard.get().map(|guard| guard.after_end()).unwrap_or_default()
                })
                .await;
                if is_removed {
                    shared.folder.settle();
                }
                drop(done);
            }
        });

        let has_mounts = boundary.abilities.denies == FileDenial::Mounts;
        let support = if has_mounts { Path::new(SUPPORT) } else { &order.places.support };
        let git = boundary
            .git_helper
            .as_ref()
            .map(|helper| Offer { programs: helper.is_on_path.then(|| support.join(PROGRAMS)), listens: has_mounts });
        let setup = Setup {
            git,
            needs_resolver: !boundary.is_offline() && !provider.lacks_resolver(host),
            confinement: provider.confinement(boundary, host),
            covers,
            sockets: layout.sockets.clone(),
            probes,
            shields: layout.shields.clone(),
            mounts,
            limits: limits::asked(&boundary.limits),
            are_limits_seen,
            processes: provider.default_processes(boundary, host),
            network: sockets.orders.clone(),
            activity_file,
            patience,
            offers_ssh_agent: has_mounts && boundary.credentials.ssh_agent.is_some(),
        };
        link.sender.send(SANDBOX_CHANNEL, &ToGuest::Setup(setup));
        patience.into_iter().for_each(|patience| link.keep_alive(patience));
        let git = GitCalls { guard: guard.clone(), turn: Default::default() };
        let on_use = secrets::logger(&shared.info, &shared.state, &shared.tasks);
        let services = Services {
            host,
            allowed: &shared.allowed,
            tasks: &shared.tasks,
            git,
            sharing,
            keyring: keyring.clone(),
            on_use,
        };
        let agent = match boundary.credentials.ssh_agent.as_ref().filter(|_| !has_mounts) {
            Some(_) => Some(
                listen_for_ssh(&order.places.support.join(SSH_AGENT_NAME)).inspect_err(|_| link.end(Down::Closed))?,
            ),
            None => None,
        };
        let network = shared.ports.open((sockets, agent), &link, boundary, services);
        let (drawn, places) = (Mutex::new((drawn.clone(), Arc::new(layout.clone()))), order.places.clone());
        let mut guest = Self {
            number,
            drawn,
            places,
            launcher,
            link,
            network,
            copy: None,
            image_variables: Vec::new(),
            guard,
            torn_down,
            keyring,
            vault: shared.secrets.vault.clone(),
        };
        let answer = match tokio::time::timeout(READY_PATIENCE, channel.frames.recv()).await {
            Ok(Some(Frame::Message(ToHost::Ready(variables)))) => {
                guest.image_variables = variables;
                tracing::debug!(name = order.name, mounts = layout.mounts.len(), "the sandbox is ready");
                return Ok(guest);
            }
            other => other,
        };
        guest.close().await;
        Err(match answer {
            Ok(Some(Frame::Message(ToHost::Mismatch(path)))) => Failure::Mismatch(path),
            Ok(Some(Frame::Message(ToHost::Flawed(flaw)))) => provider.flawed(&flaw).into(),
            Ok(Some(Frame::Message(ToHost::Unlimited(limit)))) => {
                limits::refusal(shared.abilities.name, limit, "the sandbox started without it").into()
            }
            Ok(Some(Frame::Message(ToHost::Failed(step)))) => {
                provider.failed_start(&FailedStart::Reported(step), boundary).await.into()
            }
            Err(_) => provider.failed_start(&FailedStart::Silent, boundary).await.into(),
            Ok(_) => provider.failed_start(&FailedStart::Ended(diagnostics.text()), boundary).await.into(),
        })
    }

    async fn make_copy(
        &mut self,
        (shared, guard): (&Arc<SessionResources>, &Arc<Guard>),
        drawn_at: SystemTime,
        observer: &Observer,
    ) -> Result<()> {
        let (boundary, layout) = locked(&self.drawn).clone();
        let Some(initial_files) = layout.initial_files.clone() else { return Ok(()) };
        let sandbox = (self.link.clone(), guard.clone(), shared.clone());
        match Copy::make(sandbox, (boundary, drawn_at, initial_files), observer.clone()).await {
            Ok(copy) => self.copy = Some(copy),
            Err(error) => {
                self.close().await;
                return Err(error);
            }
        }
        Ok(())
    }

    pub(super) fn boundary(&self) -> Arc<Boundary> {
        locked(&self.drawn).0.clone()
    }

    /// Ends every process in it, and waits until nothing of it is left.
    pub(super) async fn close(&self) {
        self.link.end(Down::Closed);
        self.torn_down.cancelled().await;
    }
}

/// How long either end of a stream to another machine waits for a sign of life.
fn remote_patience(host: &cofferdam_policy::settings::Host) -> Result<Duration> {
    const NAME: &str = "COFFERDAM_REMOTE_PATIENCE";
    let given =
        host.text(NAME).map(|text| cofferdam_policy::settings::parse_duration(&text).map_err(|error| error.at(NAME)));
    Ok(given.transpose()?.unwrap_or(REMOTE_PATIENCE).clamp(Duration::from_secs(1), Duration::from_secs(24 * 3600)))
}

/// Without mounts the guest has no folder of its own for a socket, so the host listens in the support folder.
fn listen_for_ssh(path: &Path) -> Result<LocalListener> {
    socket::listen(path, 0o600).on("listen for the ssh agent's clients at", path)
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.link.end(Down::Closed);
    }
}

/// Takes a look at the project that no caller is waiting for.
pub(super) async fn check(kept: &KeptNotices, look: impl FnOnce() -> Vec<Notice> + Send + 'static) {
    let notices = kept.clone();
    let look = move || {
        look().into_iter().for_each(|notice| notices.keep(notice));
        Ok(())
    };
    if let Err(error) = blocking("check the project", look).await {
        kept.keep(Notice::warning(error));
    }
}

/// Looks every second while the sandbox has a process, and never wakes while it has none.
async fn watch_meanwhile((link, copy): (Arc<Link>, Option<Arc<Copy>>), guard: Arc<Guard>, kept: KeptNotices) {
    let mut may_have_more = false;
    loop {
        if !may_have_more {
            link.busy().await;
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
        may_have_more = copy.is_some() && link.idle_since().is_none();
        if let Some(copy) = &copy {
            // What a command is halfway through stays inside until it ends.
            let direction = if link.census().has_command { Direction::Out } else { Direction::Both };
            if let Err(error) = copy.synchronise(direction).await {
                tracing::debug!(%error, "the next command finds this too");
            }
        }
        let guard = guard.clone();
        check(&kept, move || guard.meanwhile()).await;
    }
}
