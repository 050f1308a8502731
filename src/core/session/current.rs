//! A session's settings as they now stand, and the sandbox that takes new commands.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use cofferdam_base::error::{Error, ErrorKind, Result, session_ended};
use cofferdam_base::notice::Goal;
use cofferdam_base::notice::{Notice, Observer};
use cofferdam_base::remedy::Remedy;
use cofferdam_base::tasks::{blocking, boxed, locked};
use cofferdam_policy::rules::{Rules, allow_rules};
use cofferdam_policy::settings::{GlobalSandboxOptions, Network, ProviderKind, Settings};
use cofferdam_protocol::Measures;
use tokio_util::sync::CancellationToken;

use super::call::OwnSandbox;
use super::lease::{Lease, Leases, release};
use super::left::Left;
use super::{conflict, recording, sweep};
use crate::project::{Guard, Outdated};
use crate::sandbox::{ProxyCommand, Sandbox, SessionResources, Sharing, Turn};
use crate::state::State;

pub(super) struct Current {
    pub(super) shared: Arc<SessionResources>,
    pub(super) options: GlobalSandboxOptions,
    proxy: Mutex<Option<ProxyCommand>>,
    /// Held while a sandbox is chosen or replaced.
    standing: tokio::sync::Mutex<Standing>,
    leases: Arc<Mutex<Leases>>,
    left: Left,
}

struct Standing {
    settings: Arc<Settings>,
    rules: Arc<Rules>,
    /// None until the next command once it has been retired.
    sandbox: Option<Arc<Sandbox>>,
    /// Whether another sandbox may have added to the package cache since this one started.
    has_downloaded: bool,
}

/// What becomes of the jobs in a sandbox that is replaced.
#[derive(Clone, Copy, PartialEq)]
enum Jobs {
    LiveOn,
    /// They do, though they lack a protection that new commands have.
    LiveOnUncovered,
    End,
}

const WITHOUT: &str = "without what earlier commands left in the home folder, in /tmp or at ignored paths";
const MAIN: Sharing = Sharing { loopback: true, allowed_hosts: true };

/// The session as it was at one moment, to look at off the runtime's thread.
pub(super) struct Snapshot {
    pub(super) settings: Arc<Settings>,
    pub(super) rules: Arc<Rules>,
    pub(super) guard: Option<Arc<Guard>>,
    /// Those of the sandboxes that live on for their jobs.
    pub(super) others: Vec<Arc<Guard>>,
}

impl Current {
    /// Cancelling `closing` ends the session, or its start.
    pub(super) async fn start(
        options: &GlobalSandboxOptions,
        name: Option<&str>,
        closing: &CancellationToken,
        observer: &Observer,
    ) -> Result<Self> {
        let (settings, rules, state) = unless_closing(closing, load_after_sweep(options)).await?;
        settings.notices.iter().chain(rules.notices()).for_each(|notice| observer(notice.clone()));

        let mut failures: Vec<(ProviderKind, Error)> = Vec::new();
        let chosen = cofferdam_providers::candidates(settings.provider(), &settings);
        let fallbacks = cofferdam_providers::fallbacks(&settings).into_iter().filter(|kind| !chosen.contains(kind));
        for kind in chosen.iter().copied().chain(fallbacks) {
            // An engine may now spend minutes on an image, and has other tools than this machine.
            let follows_native = kind.is_engine() && failures.last().is_some_and(|(last, _)| !last.is_engine());
            if let Some((_, failure)) = failures.first().filter(|_| follows_native)
                && let Some(remedy) = failure.remedy()
            {
                let notice = Notice::info(format_args!("trying a container engine, since {failure}"));
                observer(notice.with_remedy(Goal::Avoid, Remedy::words(remedy)));
            }
            match Self::start_on(kind, options, (&settings, &rules), &state, name, closing, observer).await {
                Ok(current) => {
                    if !chosen.contains(&kind)
                        && let Some((_, failure)) = failures.first()
                    {
                        observer(Notice::warning(format_args!(
                            "fell back to {kind}, with this machine's own tools: {failure}"
                        )));
                    }
                    return Ok(current);
                }
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    tracing::debug!(provider = %kind, %error, "cannot be used");
                    failures.push((kind, error));
                }
                Err(error) => {
                    return Err(Error::all_of(
                        [error].into_iter().chain(failures.into_iter().map(|(_, it)| it)).collect(),
                    ));
                }
            }
        }
        Err(Error::all_of(failures.into_iter().map(|(_, error)| error).collect()))
    }

    async fn start_on(
        kind: ProviderKind,
        options: &GlobalSandboxOptions,
        (settings, rules): (&Arc<Settings>, &Arc<Rules>),
        state: &State,
        name: Option<&str>,
        closing: &CancellationToken,
        observer: &Observer,
    ) -> Result<Self> {
        tracing::debug!(provider = %kind, asked = %settings.provider(), "starting a session");
        cofferdam_providers::check(kind, settings)?;
        let confines = cofferdam_providers::abilities_of(kind).confines();
        let proxy = if confines {
            unless_closing(closing, ProxyCommand::start(settings, state, observer)).await?
        } else {
            None
        };
        let shared = unless_closing(
            closing,
            boxed(|| SessionResources::create(kind, settings, state, name, closing.child_token(), observer)),
        )
        .await?;
        let start =
            boxed(|| Sandbox::start(&shared, settings, settings.values.policy.clone(), (Turn::First, MAIN), observer));
        match unless_closing(closing, start).await {
            Ok(sandbox) => {
                announce(&sandbox, observer);
                let (own, boundary, read) = (shared.clone(), sandbox.boundary(), settings.clone());
                let start = move || own.recorder.start(&read, boundary, read.values.tracks(own.info.name.is_some()));
                if let Err(error) = blocking("take the first look at the project", start).await {
                    observer(recording::warning("what commands change cannot be recorded", &error));
                }
                let standing = Standing {
                    settings: settings.clone(),
                    rules: rules.clone(),
                    sandbox: Some(sandbox),
                    has_downloaded: false,
                };
                let leases = Arc::new(Mutex::new(Leases { count: 0, last_end: Instant::now() }));
                Ok(Self {
                    shared,
                    options: options.clone(),
                    proxy: proxy.into(),
                    standing: standing.into(),
                    leases,
                    left: Left::default(),
                })
            }
            Err(error) => {
                shared.clear().await;
                futures::future::OptionFuture::from(proxy.map(ProxyCommand::stop)).await;
                Err(error)
            }
        }
    }

    pub(super) async fn snapshot(&self) -> Snapshot {
        let standing = self.standing.lock().await;
        let guard = standing.sandbox.as_ref().map(|sandbox| sandbox.guard.clone());
        Snapshot {
            settings: standing.settings.clone(),
            rules: standing.rules.clone(),
            guard,
            others: self.left.guards(),
        }
    }

    /// The session's own sandbox, or a new one for a command that needs its `own`.
    pub(super) async fn lease(&self, own: Option<OwnSandbox>, observer: &Observer) -> Result<Lease> {
        let mut standing = self.standing.lock().await;
        if self.shared.closing.is_cancelled() {
            return Err(session_ended());
        }
        let settings = standing.settings.clone();
        let start = |policy, sharing| {
            boxed(|| Sandbox::start(&self.shared, &settings, policy, (Turn::Later, sharing), observer))
        };
        if let Some(OwnSandbox { policy, sharing }) = own {
            standing.has_downloaded |= policy.effective_network() != Network::None;
            let others: Vec<_> = standing.sandbox.iter().cloned().chain(self.left.sandboxes()).collect();
            drop(standing);
            if self.shared.info.is_copy {
                observer(Notice::info(format_args!("its options give this command a sandbox of its own, {WITHOUT}")));
            }
            let sandbox = start(policy, sharing).await?;
            announce(&sandbox, observer);
            let (is_apart, mut has_servers) = (!sharing.loopback && self.shared.abilities.own_loopback, false);
            for other in others {
                has_servers |= is_apart && other.has_servers().await;
                release(other).await;
            }
            if has_servers {
                observer(Notice::info(
                    "this command has a loopback of its own, since its options change the network or take something away, \
                     so it does not reach the session's servers",
                ));
            }
            return Ok(Lease::new(sandbox, settings.clone(), &self.leases));
        }
        if let Some(cause) = standing.sandbox.as_ref().and_then(|sandbox| sandbox.loss()) {
            observer(Notice::info(format_args!("starting a new sandbox, since the last was lost: {cause}")));
            // Its last look comes before the next sandbox takes the project as it finds it.
            if let Some(lost) = standing.sandbox.take() {
                lost.close().await;
            }
        }
        let policy = settings.values.policy.clone().allowing(&self.shared.allowed.known());
        match standing.sandbox.as_ref().and_then(|sandbox| sandbox.guard.outdated()) {
            Some(Outdated::Uncovered(path)) => self.cover(&mut standing, &path, true, observer).await,
            Some(Outdated::Replaced(path)) => self.retire(&mut standing, &changed(&path), Jobs::LiveOn, observer).await,
            Some(Outdated::Moved(path)) => self.retire(&mut standing, &changed(&path), Jobs::End, observer).await,
            None => {}
        }
        if let Some(sandbox) = &standing.sandbox {
            let boundary = sandbox.boundary();
            let has_opened = boundary.is_offline() && policy.effective_network() != Network::None;
            // An overlay neither keeps what is written to it, nor reliably shows what arrives beneath it.
            let misses_downloads = boundary.caches.has_overlays() && (has_opened || standing.has_downloaded);
            if (has_opened && boundary.relay.is_none()) || (misses_downloads && sandbox.is_unused()) {
                self.retire(&mut standing, "the network has been opened", Jobs::LiveOn, observer).await;
            }
        }
        let sandbox = match &standing.sandbox {
            Some(sandbox) => sandbox.clone(),
            None => {
                standing.has_downloaded = false;
                if self.shared.info.is_copy {
                    observer(Notice::info(format_args!("this is a new sandbox, {WITHOUT}")));
                }
                standing.sandbox.insert(start(policy, MAIN).await?).clone()
            }
        };
        Ok(Lease::new(sandbox, settings.clone(), &self.leases))
    }

    /// For a command that the sandbox turned away, since the mount on `path` has fallen off.
    pub(super) async fn turned_away(&self, lease: Lease, path: &Path, is_first: bool, observer: &Observer) {
        let mut standing = self.standing.lock().await;
        if standing.sandbox.as_ref().is_some_and(|held| Arc::ptr_eq(held, &lease.sandbox)) {
            self.cover(&mut standing, path, is_first, observer).await;
        }
        drop(standing);
        lease.give_back().await;
    }

    /// Sees that the next command finds a mount on `path`: in this sandbox if it has jobs and can get one, else in a new one.
    async fn cover(&self, standing: &mut Standing, path: &Path, may_renew: bool, observer: &Observer) {
        // A copy has work in it that a new one would lack.
        let is_worth_it =
            |sandbox: &&Arc<Sandbox>| self.shared.info.is_copy || (may_renew && sandbox.idle_since().is_none());
        if let Some(sandbox) = standing.sandbox.as_ref().filter(is_worth_it) {
            match boxed(|| sandbox.renew()).await {
                Ok(()) => return tracing::debug!(path = %path.display(), "added mounts to the live sandbox"),
                Err(error) => tracing::debug!(%error, "the live sandbox cannot be given its mounts"),
            }
        }
        self.retire(standing, &changed(path), Jobs::LiveOnUncovered, observer).await;
    }

    /// Has the sandbox take no new commands. It ends with the last process that is left in it.
    async fn retire(&self, standing: &mut Standing, why: &str, fate: Jobs, observer: &Observer) {
        let mut ended = if fate == Jobs::End { self.left.end_all() } else { Vec::new() };
        if let Some(old) = standing.sandbox.take() {
            tracing::debug!(why, "replacing the sandbox");
            old.retire();
            let jobs = old.jobs();
            if fate == Jobs::End || old.idle_since().is_some() {
                old.cancel_jobs();
                ended.extend(jobs);
                release(old).await;
            } else {
                let said = format!(
                    "{why}, so new commands get a new sandbox; the jobs of {} live on in the old one",
                    listed(&jobs)
                );
                match fate {
                    _ if jobs.is_empty() => {}
                    Jobs::LiveOnUncovered => observer(Notice::warning(format_args!(
                        "{said}, which does not keep them from that; restart them to close the gap"
                    ))),
                    Jobs::LiveOn | Jobs::End => observer(Notice::info(said)),
                }
                ended.extend(self.left.keep(Lease::new(old, standing.settings.clone(), &self.leases), &self.shared));
            }
        }
        if !ended.is_empty() {
            observer(Notice::warning(format_args!(
                "{why}, so the sandbox was replaced; that ended the background jobs of {}",
                listed(&ended)
            )));
        }
    }

    /// Reads the settings again, unless another call has replaced the `stale` ones already.
    pub(super) async fn reload(&self, stale: &Arc<Settings>, observer: &Observer) -> Result<()> {
        let mut standing = self.standing.lock().await;
        if !Arc::ptr_eq(stale, &standing.settings) {
            return Ok(());
        }
        let options = self.options.clone();
        let (new, rules) = blocking("read the settings again", move || load(&options)).await?;
        conflict::check_reload(stale, &new, &self.shared.info)?;
        let is_news = |notice: &&Notice| !stale.notices.contains(notice) && !standing.rules.notices().contains(notice);
        new.notices.iter().chain(rules.notices()).filter(is_news).for_each(|notice| observer(notice.clone()));
        let (has_changed, (policy, earlier)) = (new.values != stale.values, (&new.values.policy, &stale.values.policy));
        let fate = if policy.takes_from(earlier) {
            Jobs::End
        } else if policy.protects_more_than(earlier) {
            Jobs::LiveOnUncovered
        } else {
            Jobs::LiveOn
        };
        (standing.settings, standing.rules) = (new, rules);
        if has_changed {
            self.retire(&mut standing, "the settings have changed", fate, observer).await;
        }
        Ok(())
    }

    /// The number of the session's own sandbox, and what its processes use.
    pub(super) async fn measure(&self) -> Option<(usize, Measures)> {
        let sandbox = self.standing.lock().await.sandbox.clone()?;
        let measured = sandbox.measure().await.map(|measures| (sandbox.number(), measures));
        release(sandbox).await;
        measured
    }

    /// Since when the session has had no process, if it has none.
    pub(super) async fn idle_since(&self) -> Option<Instant> {
        let standing = self.standing.lock().await;
        let leases = locked(&self.leases);
        let sandbox = standing.sandbox.as_ref().map_or(Some(leases.last_end), |sandbox| sandbox.idle_since())?;
        (leases.count == 0).then_some(sandbox.max(leases.last_end))
    }

    pub(super) async fn close(&self) {
        if let Ok(standing) = self.standing.try_lock()
            && let Some(sandbox) = &standing.sandbox
        {
            sandbox.save().await;
            sandbox.look_if_busy().await;
        }
        for sandbox in self.left.sandboxes() {
            sandbox.save().await;
            sandbox.look_if_busy().await;
        }
        // Before taking the lock, since a sandbox that is starting holds it.
        self.shared.closing.cancel();
        let sandbox = self.standing.lock().await.sandbox.take();
        if let Some(sandbox) = sandbox {
            sandbox.close().await;
        }
        self.shared.clear().await;
        let proxy = locked(&self.proxy).take();
        if let Some(proxy) = proxy {
            proxy.stop().await;
        }
    }
}

fn load(options: &GlobalSandboxOptions) -> Result<(Arc<Settings>, Arc<Rules>)> {
    let settings = Settings::resolve(options, allow_rules)?;
    let rules = Rules::of(&settings)?;
    Ok((Arc::new(settings), Arc::new(rules)))
}

/// A killed session's check comes first, since it may take away settings that a command wrote.
async fn load_after_sweep(options: &GlobalSandboxOptions) -> Result<(Arc<Settings>, Arc<Rules>, State)> {
    let own = options.clone();
    let read = blocking("read the settings", move || {
        let state = own.host.open_state()?;
        let orphans = sweep::find_orphans(&state)?;
        Ok((if orphans.is_empty() { Some(load(&own)?) } else { None }, orphans, state))
    });
    let (loaded, orphans, state) = read.await?;
    boxed(|| sweep::remove(orphans, &options.host, &state)).await?;
    let (settings, rules) = match loaded {
        Some(loaded) => loaded,
        None => {
            let own = options.clone();
            blocking("read the settings", move || load(&own)).await?
        }
    };
    Ok((settings, rules, state))
}

pub(super) async fn unless_closing<T>(closing: &CancellationToken, work: impl Future<Output = Result<T>>) -> Result<T> {
    closing.run_until_cancelled(work).await.unwrap_or_else(|| Err(session_ended()))
}

fn announce(sandbox: &Sandbox, observer: &Observer) {
    sandbox.boundary().notices.iter().for_each(|notice| observer(notice.clone()));
}

fn changed(path: &Path) -> String {
    format!("{} is new or has changed", path.display())
}

fn listed(lines: &[String]) -> String {
    lines.iter().map(|line| format!("`{line}`")).collect::<Vec<_>>().join(", ")
}
