//! A session's settings as they now stand, and the sandbox that takes new commands.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use cofferdam_base::error::{Result, session_ended};
use cofferdam_base::notice::{Notice, Observer};
use cofferdam_base::tasks::{blocking, boxed, locked};
use cofferdam_policy::rules::Rules;
use cofferdam_policy::settings::{ExecutionPolicy, GlobalSandboxOptions, Network, Settings};
use cofferdam_protocol::UsageReport;

use super::call::OwnSandbox;
use super::conflict;
use super::lease::{Lease, Leases, release};
use super::retired::RetiredSandboxes;
use super::start::{Loaded, MAIN_SANDBOX, StartedSession, announce, load};
use crate::project::{Outdated, ProtectionMonitor};
use crate::sandbox::{HomeState, ProxyCommand, Sandbox, SessionResources, Sharing};

const WITHOUT_EARLIER_FILES: &str =
    "without what earlier commands left in the home folder, in /tmp or at ignored paths";

/// Gives each command a sandbox, and replaces the session's sandbox when it no longer fits.
pub(super) struct SandboxManager {
    pub(super) resources: Arc<SessionResources>,
    pub(super) options: GlobalSandboxOptions,
    proxy: Mutex<Option<ProxyCommand>>,
    /// Held while a sandbox is chosen or replaced.
    active: tokio::sync::Mutex<ActiveSandbox>,
    leases: Arc<Mutex<Leases>>,
    retired: RetiredSandboxes,
}

struct ActiveSandbox {
    settings: Arc<Settings>,
    rules: Arc<Rules>,
    /// None from a sandbox's retirement until the next command.
    sandbox: Option<Arc<Sandbox>>,
    /// Whether another sandbox may have added to the package cache since this one started.
    has_downloaded: bool,
}

/// What becomes of the jobs in a sandbox that is replaced.
#[derive(Clone, Copy, PartialEq)]
enum JobFate {
    LiveOn,
    /// The jobs live on, though they lack a protection that new commands have.
    LiveOnUncovered,
    End,
}

/// Whether a busy sandbox that lacks a mount may be given it while it runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Renewal {
    Try,
    Skip,
}

/// The session as it was at one moment, for use off the runtime's thread.
pub(super) struct Snapshot {
    pub(super) settings: Arc<Settings>,
    pub(super) rules: Arc<Rules>,
    pub(super) guard: Option<Arc<ProtectionMonitor>>,
    /// The guards of the sandboxes that live on for their jobs.
    pub(super) retired_guards: Vec<Arc<ProtectionMonitor>>,
}

impl SandboxManager {
    pub(super) fn new(started: StartedSession, options: GlobalSandboxOptions) -> Self {
        let StartedSession { resources, proxy, sandbox, settings, rules } = started;
        let active = ActiveSandbox { settings, rules, sandbox: Some(sandbox), has_downloaded: false };
        Self {
            resources,
            options,
            proxy: proxy.into(),
            active: active.into(),
            leases: Arc::new(Mutex::new(Leases { count: 0, last_end: Instant::now() })),
            retired: RetiredSandboxes::default(),
        }
    }

    pub(super) async fn snapshot(&self) -> Snapshot {
        let active = self.active.lock().await;
        let guard = active.sandbox.as_ref().map(|sandbox| sandbox.guard.clone());
        Snapshot {
            settings: active.settings.clone(),
            rules: active.rules.clone(),
            guard,
            retired_guards: self.retired.guards(),
        }
    }

    /// The session's own sandbox, or a new one for a command that needs its `own`.
    pub(super) async fn lease(&self, own: Option<OwnSandbox>, observer: &Observer) -> Result<Lease> {
        let mut active = self.active.lock().await;
        if self.resources.closing.is_cancelled() {
            return Err(session_ended());
        }
        let settings = active.settings.clone();
        if let Some(own) = own {
            active.has_downloaded |= own.policy.effective_network() != Network::None;
            let others: Vec<_> = active.sandbox.iter().cloned().chain(self.retired.sandboxes()).collect();
            drop(active);
            let sandbox = self.start_own_sandbox(&settings, own, others, observer).await?;
            return Ok(Lease::new(sandbox, settings, &self.leases));
        }
        self.close_if_lost(&mut active, observer).await;
        let policy = settings.values.policy.clone().allowing(&self.resources.allowed.known());
        self.retire_if_outdated(&mut active, &policy, observer).await;
        let sandbox = match &active.sandbox {
            Some(sandbox) => sandbox.clone(),
            None => {
                active.has_downloaded = false;
                if self.resources.info.is_copy {
                    observer(Notice::info(format_args!("this is a new sandbox, {WITHOUT_EARLIER_FILES}")));
                }
                let sandbox = self.start_sandbox(&settings, policy, MAIN_SANDBOX, observer).await?;
                active.sandbox = Some(sandbox.clone());
                sandbox
            }
        };
        Ok(Lease::new(sandbox, settings, &self.leases))
    }

    async fn start_sandbox(
        &self,
        settings: &Arc<Settings>,
        policy: ExecutionPolicy,
        sharing: Sharing,
        observer: &Observer,
    ) -> Result<Arc<Sandbox>> {
        boxed(|| Sandbox::start(&self.resources, settings, policy, HomeState::Seeded, sharing, observer)).await
    }

    /// Starts a sandbox for one command, and says so if the servers in the session's `others` are out of its reach.
    async fn start_own_sandbox(
        &self,
        settings: &Arc<Settings>,
        own: OwnSandbox,
        others: Vec<Arc<Sandbox>>,
        observer: &Observer,
    ) -> Result<Arc<Sandbox>> {
        let OwnSandbox { policy, sharing } = own;
        if self.resources.info.is_copy {
            observer(Notice::info(format_args!(
                "its options give this command a sandbox of its own, {WITHOUT_EARLIER_FILES}"
            )));
        }
        let sandbox = self.start_sandbox(settings, policy, sharing, observer).await?;
        announce(&sandbox, observer);
        let has_separate_loopback = !sharing.loopback && self.resources.abilities.own_loopback;
        let mut misses_servers = false;
        for other in others {
            if has_separate_loopback && other.has_servers().await {
                misses_servers = true;
            }
            release(other).await;
        }
        if misses_servers {
            observer(Notice::info(
                "this command has a loopback of its own, since its options change the network or take something away, \
                 so it does not reach the session's servers",
            ));
        }
        Ok(sandbox)
    }

    async fn close_if_lost(&self, active: &mut ActiveSandbox, observer: &Observer) {
        if let Some(cause) = active.sandbox.as_ref().and_then(|sandbox| sandbox.loss()) {
            observer(Notice::info(format_args!("starting a new sandbox, since the last was lost: {cause}")));
            // The lost sandbox's last check comes before the next sandbox takes the project as it finds it.
            if let Some(lost) = active.sandbox.take() {
                lost.close().await;
            }
        }
    }

    /// Renews or retires the sandbox if its mounts or its network no longer fit the project and `policy`.
    async fn retire_if_outdated(&self, active: &mut ActiveSandbox, policy: &ExecutionPolicy, observer: &Observer) {
        match active.sandbox.as_ref().and_then(|sandbox| sandbox.guard.outdated()) {
            Some(Outdated::Uncovered(path)) => self.cover(active, &path, Renewal::Try, observer).await,
            Some(Outdated::Replaced(path)) => {
                self.retire(active, &changed_reason(&path), JobFate::LiveOn, observer).await
            }
            Some(Outdated::Moved(path)) => self.retire(active, &changed_reason(&path), JobFate::End, observer).await,
            None => {}
        }
        if let Some(sandbox) = &active.sandbox {
            let boundary = sandbox.boundary();
            let has_opened = boundary.is_offline() && policy.effective_network() != Network::None;
            // An overlay neither keeps what is written to it, nor reliably shows what arrives beneath it.
            let misses_downloads = boundary.caches.has_overlays() && (has_opened || active.has_downloaded);
            if (has_opened && boundary.relay.is_none()) || (misses_downloads && sandbox.is_unused()) {
                self.retire(active, "the network has been opened", JobFate::LiveOn, observer).await;
            }
        }
    }

    /// Takes back the lease of a command that the sandbox did not start, since the mount on `path` has fallen off.
    pub(super) async fn turned_away(&self, lease: Lease, path: &Path, renewal: Renewal, observer: &Observer) {
        let mut active = self.active.lock().await;
        if active.sandbox.as_ref().is_some_and(|held| Arc::ptr_eq(held, &lease.sandbox)) {
            self.cover(&mut active, path, renewal, observer).await;
        }
        drop(active);
        lease.give_back().await;
    }

    /// Gives the next command a mount on `path`: in this sandbox if it has jobs and can get one, else in a new one.
    async fn cover(&self, active: &mut ActiveSandbox, path: &Path, renewal: Renewal, observer: &Observer) {
        // A copy has work in it that a new one would lack.
        if let Some(sandbox) = &active.sandbox
            && (self.resources.info.is_copy || (renewal == Renewal::Try && sandbox.idle_since().is_none()))
        {
            match boxed(|| sandbox.renew()).await {
                Ok(()) => {
                    tracing::debug!(path = %path.display(), "added mounts to the live sandbox");
                    return;
                }
                Err(error) => tracing::debug!(%error, "the live sandbox cannot be given its mounts"),
            }
        }
        self.retire(active, &changed_reason(path), JobFate::LiveOnUncovered, observer).await;
    }

    /// Has the sandbox take no new commands. It ends with the last process that is left in it.
    async fn retire(&self, active: &mut ActiveSandbox, why: &str, fate: JobFate, observer: &Observer) {
        let mut ended = if fate == JobFate::End { self.retired.end_all() } else { Vec::new() };
        if let Some(old) = active.sandbox.take() {
            tracing::debug!(why, "replacing the sandbox");
            old.retire();
            let jobs = old.jobs();
            if fate == JobFate::End || old.idle_since().is_some() {
                old.cancel_jobs();
                ended.extend(jobs);
                release(old).await;
            } else {
                let message = format!(
                    "{why}, so new commands get a new sandbox; the jobs of {} live on in the old one",
                    quoted_list(&jobs)
                );
                match fate {
                    _ if jobs.is_empty() => {}
                    JobFate::LiveOnUncovered => observer(Notice::warning(format_args!(
                        "{message}, which does not keep them from that; restart them to close the gap"
                    ))),
                    JobFate::LiveOn | JobFate::End => observer(Notice::info(message)),
                }
                ended
                    .extend(self.retired.keep(Lease::new(old, active.settings.clone(), &self.leases), &self.resources));
            }
        }
        if !ended.is_empty() {
            observer(Notice::warning(format_args!(
                "{why}, so the sandbox was replaced; that ended the background jobs of {}",
                quoted_list(&ended)
            )));
        }
    }

    /// Reads the settings again, unless another call has replaced the `stale` ones already.
    pub(super) async fn reload(&self, stale: &Arc<Settings>, observer: &Observer) -> Result<()> {
        let mut active = self.active.lock().await;
        if !Arc::ptr_eq(stale, &active.settings) {
            return Ok(());
        }
        let options = self.options.clone();
        let Loaded { settings: new, rules } = blocking("read the settings again", move || load(&options)).await?;
        conflict::check_reload(stale, &new, &self.resources.info)?;
        for notice in new.notices.iter().chain(rules.notices()) {
            if !stale.notices.contains(notice) && !active.rules.notices().contains(notice) {
                observer(notice.clone());
            }
        }
        let has_changed = new.values != stale.values;
        let policy = &new.values.policy;
        let earlier = &stale.values.policy;
        let fate = if policy.revokes_access_of(earlier) {
            JobFate::End
        } else if policy.protects_more_than(earlier) {
            JobFate::LiveOnUncovered
        } else {
            JobFate::LiveOn
        };
        active.settings = new;
        active.rules = rules;
        if has_changed {
            self.retire(&mut active, "the settings have changed", fate, observer).await;
        }
        Ok(())
    }

    /// The number of the session's own sandbox, and what its processes use.
    pub(super) async fn measure(&self) -> Option<(usize, UsageReport)> {
        let sandbox = self.active.lock().await.sandbox.clone()?;
        let measured = sandbox.measure().await.map(|measures| (sandbox.number(), measures));
        release(sandbox).await;
        measured
    }

    /// Since when the session has had no process, if it has none.
    pub(super) async fn idle_since(&self) -> Option<Instant> {
        let active = self.active.lock().await;
        let leases = locked(&self.leases);
        let idle_since = match &active.sandbox {
            Some(sandbox) => sandbox.idle_since()?,
            None => leases.last_end,
        };
        (leases.count == 0).then_some(idle_since.max(leases.last_end))
    }

    /// Checks the project while the sandboxes' processes still live, then takes the last copy from each that has one.
    pub(super) async fn return_changes(&self) -> Result<()> {
        if let Ok(active) = self.active.try_lock()
            && let Some(sandbox) = &active.sandbox
        {
            sandbox.check_if_busy().await;
        }
        for sandbox in self.retired.sandboxes() {
            sandbox.check_if_busy().await;
        }
        self.resources.copies.finish().await
    }

    pub(super) async fn close(&self) {
        if let Err(error) = self.return_changes().await {
            tracing::debug!(%error, "a notice says what did not come back");
        }
        // Before taking the lock, since a sandbox that is starting holds it.
        self.resources.closing.cancel();
        let sandbox = self.active.lock().await.sandbox.take();
        if let Some(sandbox) = sandbox {
            sandbox.close().await;
        }
        self.resources.clear().await;
        let proxy = locked(&self.proxy).take();
        if let Some(proxy) = proxy {
            proxy.stop().await;
        }
    }
}

fn changed_reason(path: &Path) -> String {
    format!("{} is new or has changed", path.display())
}

fn quoted_list(lines: &[String]) -> String {
    lines.iter().map(|line| format!("`{line}`")).collect::<Vec<_>>().join(", ")
}
