//! Taking one command from request to outcome: judge, lease, run, review, log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::call::Call;
use super::current::Current;
use super::denials;
use super::ending::{NOT_EXECUTABLE, interpret};
use super::lease::Lease;
use super::observed::{Heard, tap, watch_refusals};
use super::shells::{Named, Shells};
use crate::audit::LogEntry;
use crate::command::Asking;
use crate::command::execution::{Controls, Sink, Update};
use crate::error::{Error, ErrorKind, Result, session_ended};
use crate::notice::{Notice, Observer};
use crate::outcome::{Denial, Outcome, Reason};
use crate::rules::{Decision, wording};
use crate::sandbox::{Process, Spawned, Watcher};
use crate::tasks::locked;

/// Each attempt is in a new sandbox, so only a file that changes all the time uses them up.
const ATTEMPTS: usize = 5;

pub(super) struct Runner {
    pub(super) current: Current,
    pub(super) shells: Shells,
}

impl Runner {
    /// Runs `call` in a task of its own, so that it is seen through even if its caller goes away.
    pub(super) fn launch(self: &Arc<Self>, call: Call, controls: Controls, sink: Sink) {
        let runner = self.clone();
        self.current.shared.tasks.spawn(async move {
            sink(runner.judge_and_run(call, controls, &sink).await.map_or_else(Update::Failed, Update::Finished));
        });
    }

    async fn judge_and_run(&self, call: Call, controls: Controls, sink: &Sink) -> Result<Outcome> {
        let (began, shared) = (Instant::now(), &self.current.shared);
        let observer: Observer = Arc::new({
            let sink = sink.clone();
            move |notice| sink(Update::Notice(notice))
        });
        let (settings, rules) = self.current.refresh(&observer).await?;
        let (line, verdict) = call.judge(&rules);
        let mut outcome = match (verdict.decision, call.command.asking) {
            (Decision::Allow, Asking::Impossible | Asking::Possible)
            | (Decision::Allow | Decision::AskUser, Asking::Approved) => {
                self.run(&call, controls, sink, &observer).await?
            }
            (Decision::AskUser, Asking::Possible) => {
                return Err(Error::new(ErrorKind::NeedsApproval, wording::explain(&verdict)));
            }
            _ => {
                sink(Update::Started(shared.info.provider));
                observer(Notice::info(format_args!("refused: {}", wording::explain(&verdict))));
                let (provider, denials) = (shared.info.provider, vec![wording::refusal(&verdict, &line)]);
                Outcome {
                    exit_code: NOT_EXECUTABLE,
                    reason: Reason::Denied,
                    duration: Duration::ZERO,
                    provider,
                    denials,
                }
            }
        };
        outcome.duration = began.elapsed();

        let entry = LogEntry {
            provider: Some(outcome.provider),
            exit_code: Some(outcome.exit_code),
            reason: Some(outcome.reason),
            duration_ms: outcome.duration.as_millis() as u64,
            denials: outcome.denials.clone(),
            ..LogEntry::new(shared.info.name.as_ref().unwrap_or(&shared.info.id), &settings.workspace, line, &verdict)
        };
        if let Err(error) = entry.append(&shared.state, call.variables(&settings)) {
            observer(Notice::warning(format_args!("this command is missing from the audit log: {error}")));
        }
        Ok(outcome)
    }

    async fn run(&self, call: &Call, mut controls: Controls, sink: &Sink, observer: &Observer) -> Result<Outcome> {
        let (command, abilities) = (&call.command, &self.current.shared.abilities);
        if !abilities.confines() {
            observer(Notice::warning("there is no sandbox (provider none): this command has all of your access"));
        }
        let (watcher, refusals) = watch_refusals(observer);
        let shell = self.shells.of(command, call.job.is_some())?;
        // A job only borrows its shell's state.
        let queued = if call.job.is_none() { shell.as_ref() } else { None };
        let _turn = match queued {
            Some(shell) => tokio::select! {
                biased;
                turn = shell.queue.clone().lock_owned() => Some(turn),
                // Before a start, the only thing that a caller can do is to go away.
                _ = controls.recv() => return Err(session_ended()),
            },
            None => None,
        };
        let (mut lease, mut process) = self.start(call, shell.as_deref(), &watcher, observer).await?;
        if let Some(job) = &call.job {
            process.become_job(job);
            lease.detach(job);
        }
        if let Some((shell, name)) = queued.zip(command.shell.as_ref())
            && let Some(notice) = shell.arrive(name, lease.sandbox.number())
        {
            observer(notice);
        }
        sink(Update::Started(abilities.name));

        let (tap, heard) = tap(sink, command);
        let end = process.attend(controls, &tap, call.timeout(&lease.settings)).await;
        let Heard { mut complaints, shell_state } = std::mem::take(&mut *locked(&heard));
        if let Some(shell) = queued {
            shell.leave(shell_state, &end);
        }
        let (exit_code, reason, remark) = interpret(end, command);
        if let Some(remark) = remark {
            observer(Notice::info(remark));
        }
        let complaints = String::from_utf8_lossy(complaints.make_contiguous()).into_owned();
        let boundary = lease.sandbox.boundary();
        let mut denials = match exit_code {
            0 if !complaints.contains(denials::DESPITE_SUCCESS) => Vec::new(),
            _ => denials::denials(&complaints, command.cwd.as_ref().unwrap_or(&boundary.workspace_name), boundary),
        };
        if let Some(Denial { target, rule, remedy, .. }) = denials.first() {
            observer(Notice::hint(format_args!("the sandbox denies {target}: {rule}; to change that: {remedy}")));
        }
        denials.append(&mut locked(&refusals));
        lease.end(observer).await;
        Ok(Outcome { exit_code, reason, duration: Duration::ZERO, provider: abilities.name, denials })
    }

    async fn start(
        &self,
        call: &Call,
        shell: Option<&Named>,
        watcher: &Watcher,
        observer: &Observer,
    ) -> Result<(Lease, Process)> {
        let mut obstacle = String::new();
        for _ in 0..ATTEMPTS {
            let lease = self.current.lease(call.own_policy(&*self.current.settings().await)?, observer).await?;
            let order = call.order(&lease.sandbox, &lease.settings, shell)?;
            match lease.sandbox.spawn(order, call.command.label(), watcher).await? {
                Spawned::Started(process) => return Ok((lease, process)),
                Spawned::Uncovered(path) => {
                    obstacle = format!("{} changed on the host", path.display());
                    self.current.retire(lease, &obstacle, observer).await;
                }
            }
        }
        let message = format!("the command was not started: {obstacle} in each of {ATTEMPTS} new sandboxes");
        Err(Error::new(ErrorKind::Lost, message).with_remedy("try again once nothing else is replacing it"))
    }
}
