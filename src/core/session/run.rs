//! Taking one command from request to outcome: judge, lease, run, review, log.
//!
//! All that touches the disk is done off the runtime's thread, in one step before the command and one after.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_base::notice::{Notice, Observer};
use cofferdam_base::tasks::{blocking, boxed, locked};
use cofferdam_policy::rules::{Decision, Verdict, wording};
use cofferdam_protocol::Ending;

use super::agent_shell::{AgentShell, Turn};
use super::call::{Call, Request};
use super::current::{Current, Snapshot, unless_closing};
use super::ending::{NOT_EXECUTABLE, interpret};
use super::lease::Lease;
use super::observed::{Heard, Reader, tap, watch_refusals};
use super::recording;
use super::review::{Ran, Report};
use super::shells::{Named, Shells};
use crate::audit::redacted;
use crate::command::Asking;
use crate::command::execution::{Controls, Sink, Update};
use crate::outcome::{FAILED, Outcome, Reason};
use crate::project::{Beginning, Direction, Findings};
use crate::sandbox::{End, Process, Spawned, Watcher};

/// Each attempt is in a new sandbox, or with new settings, so only a file that changes all the time uses them up.
const ATTEMPTS: usize = 5;

pub(super) struct Runner {
    pub(super) current: Current,
    pub(super) shells: Shells,
    pub(super) agent_shell: AgentShell,
}

/// One command's side of the session.
struct Run<'a> {
    runner: &'a Runner,
    sink: Sink,
    observer: Observer,
    report: Arc<Mutex<Report>>,
}

impl Runner {
    /// Runs `request` in a task of its own, so that it is seen through even if its caller goes away.
    pub(super) fn launch(self: &Arc<Self>, request: Request, controls: Controls, sink: Sink) {
        let runner = self.clone();
        self.current.shared.tasks.spawn(async move {
            let (request, shared, told) = (Arc::new(request), runner.current.shared.clone(), sink.clone());
            let report = Arc::new(Mutex::new(Report::new(request.clone(), shared)));
            let is_models = request.agent().is_some();
            let observer: Observer = Arc::new(move |notice: Notice| {
                told(Update::Notice(if is_models { notice.for_model() } else { notice }));
            });
            Run { runner: &runner, sink, observer, report }.see_through(request, controls).await;
        });
    }
}

impl Run<'_> {
    async fn see_through(&self, request: Arc<Request>, controls: Controls) {
        let began = Instant::now();
        let (result, ran, lease) = match self.judge_and_run(request, controls).await {
            Ok((outcome, ran)) => {
                let (ran, lease) = ran.unzip();
                (Ok(outcome), ran, lease)
            }
            Err(error) => (Err(error), None, None),
        };
        let (report, observer) = (self.report.clone(), self.observer.clone());
        let has_leftovers = ran.as_ref().is_some_and(|ran| ran.leftovers.is_some());
        let conclude = move || locked(&report).conclude(result, ran, began, &observer);
        let result = blocking("review the command", conclude).await;
        if let Some(lease) = lease {
            if has_leftovers {
                let span = locked(&self.report).leftover_span;
                recording::follow_leftovers(&self.runner.current.shared, &lease.sandbox, span);
            }
            lease.give_back().await;
        }
        match result {
            Ok(outcome) => (self.sink)(Update::Finished(outcome)),
            Err(error) => [Update::Logged, Update::Failed(error)].into_iter().for_each(&*self.sink),
        }
    }

    async fn judge_and_run(
        &self,
        request: Arc<Request>,
        mut controls: Controls,
    ) -> Result<(Outcome, Option<(Ran, Lease)>)> {
        let (call, verdict) = self.unless_abandoned(&mut controls, self.judge(request)).await?;
        let provider = self.runner.current.shared.info.provider;
        match (verdict.decision, call.command.asking) {
            (Decision::Allow, Asking::Impossible | Asking::Possible)
            | (Decision::Allow | Decision::AskUser, Asking::Approved) => {
                self.run(&call, controls).await.map(|(outcome, ran, lease)| (outcome, Some((ran, lease))))
            }
            (Decision::AskUser, Asking::Possible) => {
                Err(Error::new(ErrorKind::NeedsApproval, wording::explain(&verdict)))
            }
            _ => {
                self.say_started();
                (self.observer)(Notice::info(format_args!("refused: {}", wording::explain(&verdict))));
                let denials = vec![wording::refusal(&verdict, &call.command.logged_line())];
                Ok((Outcome { denials, ..Outcome::new(NOT_EXECUTABLE, Reason::Denied, provider) }, None))
            }
        }
    }

    /// Before a start, the only thing that a caller can do is to go away.
    async fn unless_abandoned<T>(&self, controls: &mut Controls, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            _ = controls.recv() => Err(Error::new(ErrorKind::Lost, "it was cancelled before it started")),
            done = unless_closing(&self.runner.current.shared.closing, work) => done,
        }
    }

    /// Looks at the project and asks the rules, with the settings as they now stand on disk.
    async fn judge(&self, request: Arc<Request>) -> Result<(Call, Verdict)> {
        let current = &self.runner.current;
        for _ in 0..ATTEMPTS {
            let Snapshot { settings, rules, guard, others } = current.snapshot().await;
            let (request, shared, report, seen) =
                (request.clone(), current.shared.clone(), self.report.clone(), settings.clone());
            let shells_folder = self.runner.shells.folder_of(&request.command);
            let judge = move || {
                // First, or a sandbox that has been idle would take their jobs' work for the user's.
                let found: Vec<_> = others.iter().flat_map(|other| other.meanwhile()).collect();
                locked(&report).hold(found);
                if let Some(guard) = guard {
                    let found = guard.before_command();
                    locked(&report).hold(found);
                }
                if settings.is_stale() {
                    return Ok(None);
                }
                locked(&report).hold(shared.catch_up()?);
                let call = Call::new(request, &settings, &shared)?;
                let verdict = call.judge(&rules, shells_folder.as_deref())?;
                let line = || redacted(&call.command.logged_line(), call.request.variables(&shared));
                tracing::debug!(command = line(), decision = %verdict.decision, rule = verdict.rule, "judged");
                locked(&report).begin(&verdict);
                Ok(Some((call, verdict)))
            };
            match blocking("judge the command", judge).await? {
                Some(judged) => return Ok(judged),
                None => boxed(|| current.reload(&seen, &self.observer)).await?,
            }
        }
        Err(kept_changing("the settings changed"))
    }

    fn say_started(&self) {
        // The notices of the look before it were held back, since a failed start would have lost them.
        let held = locked(&self.report).take_held();
        held.into_iter().for_each(&*self.observer);
        (self.sink)(Update::Started(self.runner.current.shared.info.provider));
    }

    async fn run(&self, call: &Call, mut controls: Controls) -> Result<(Outcome, Ran, Lease)> {
        let (command, observer, shared) = (&call.command, &self.observer, &self.runner.current.shared);
        let abilities = &shared.abilities;
        if !abilities.confines() {
            observer(Notice::warning("there is no sandbox (provider none): this command has all of your access"));
        }
        let reader = match call.request.agent() {
            Some(_) => Reader::Model,
            None if shared.info.name.is_some() || command.agent_line.is_some() => Reader::OfLastingSession,
            None => Reader::OfOneRun,
        };
        let (watcher, refusals) = watch_refusals(observer, reader);
        let shell = self.runner.shells.of(command, call.is_job())?;
        // A job only borrows its shell's state.
        let queued = if call.is_job() { None } else { shell.as_ref() };
        let _turn = match queued {
            Some(shell) => {
                Some(self.unless_abandoned(&mut controls, async { Ok(shell.queue.clone().lock_owned().await) }).await?)
            }
            None => None,
        };
        let (lease, process, agents_turn) = self.start(call, shell.as_deref(), &watcher, &mut controls).await?;
        if call.is_job() {
            // From here on, what the job does can be told from what the user does.
            lease.sandbox.look_if_busy().await;
        }
        if let Some((shell, name)) = queued.zip(command.shell.as_ref())
            && let Some(notice) = shell.arrive(name, lease.sandbox.number())
        {
            observer(notice);
        }
        if let Some(limit) = call.timeout(&lease.settings) {
            (self.sink)(Update::TimeLimit(limit));
        }
        self.say_started();

        let (tap, heard) = tap(&self.sink, command);
        let end = process.attend(&mut controls, &tap).await;
        let Heard { complaints, shell_state, is_copy_unchanged } = std::mem::take(&mut *locked(&heard));
        // The rest of a command that was ended may have written since.
        let direction =
            if is_copy_unchanged && matches!(end, End::Finished(_)) { Direction::BothAsKnown } else { Direction::Both };
        if let Some(shell) = queued {
            shell.leave(shell_state, &end);
        }
        let errno = if let End::Finished(Ending::FileFailed(name)) = &end { Some(name.clone()) } else { None };
        let (mut exit_code, mut reason, remark) = interpret(end, command);
        if let Some(remark) = remark {
            observer(Notice::info(remark));
        }
        let mut held_back = Vec::new();
        match lease.sandbox.bring_back(direction, || command.line()).await {
            Ok(Findings { notices, misplaced, .. }) => {
                notices.into_iter().for_each(&**observer);
                exit_code = if exit_code == 0 && !misplaced.is_empty() { FAILED } else { exit_code };
                held_back = misplaced;
            }
            Err(error) => {
                observer(recording::warning("what this command changed has not come back", &error));
                if matches!(reason, Reason::Exited | Reason::Signaled) {
                    (exit_code, reason) = (FAILED, if error.kind() == ErrorKind::Lost { Reason::Lost } else { reason });
                }
            }
        }
        let (boundary, guard) = (lease.sandbox.boundary(), lease.sandbox.guard.clone());
        if let Some(turn) = agents_turn {
            let boundary = boundary.clone();
            match blocking("keep the command's variables", move || turn.finish(exit_code == 0, &boundary)).await {
                Ok(notice) => notice.into_iter().for_each(&**observer),
                Err(error) => {
                    observer(Notice::warning(format_args!("its exports and its folder do not last: {error}")))
                }
            }
        }
        let leftovers = call.is_tracked.then(|| recording::claim_leftovers(&lease.sandbox)).flatten();
        let (began, is_heard) = (lease.began, !controls.is_closed());
        let ran = Ran { boundary, guard, began, complaints: complaints.into(), is_heard, leftovers };
        let denials = std::mem::take(&mut *locked(&refusals)).into_iter().chain(held_back).collect();
        Ok((Outcome { denials, errno, ..Outcome::new(exit_code, reason, abilities.name) }, ran, lease))
    }

    async fn start(
        &self,
        call: &Call,
        shell: Option<&Named>,
        watcher: &Watcher,
        controls: &mut Controls,
    ) -> Result<(Lease, Process, Option<Turn>)> {
        let (current, mut obstacle) = (&self.runner.current, String::new());
        for attempt in 0..ATTEMPTS {
            let lease = async {
                let own = call.own_sandbox(&current.snapshot().await.settings, &current.shared)?;
                let is_own = own.is_some();
                current.lease(own, &self.observer).await.map(|lease| (lease, is_own))
            };
            let (lease, is_own) = self.unless_abandoned(controls, lease).await?;
            let mut order = call.order(&lease.sandbox, &lease.settings, shell, &current.shared.allowed.known())?;
            let agents_turn = call.request.agent().and_then(|agent| {
                let (tmp, boundary) = (current.shared.folder.tmp(), lease.sandbox.boundary());
                self.runner.agent_shell.begin(&mut order, agent, &tmp, &boundary)
            });
            if call.is_tracked
                && let Err(error) = self.unless_abandoned(controls, self.record(call, &lease, is_own)).await
            {
                lease.give_back().await;
                return Err(error);
            }
            tracing::debug!(sandbox = lease.sandbox.number(), cwd = %order.cwd.display(), "starting the command");
            match lease
                .sandbox
                .spawn((order, call.command.label()), call.request.job.as_ref(), call.timeout(&lease.settings), watcher)
                .await?
            {
                Spawned::Started(process) => return Ok((lease, process, agents_turn)),
                Spawned::Uncovered(path) => {
                    obstacle = format!("{} changed on the host", path.display());
                    current.turned_away(lease, &path, attempt == 0, &self.observer).await;
                }
            }
        }
        Err(kept_changing(&obstacle))
    }

    /// Opens the command's span in the journal. One from an attempt that was turned away is closed first.
    async fn record(&self, call: &Call, lease: &Lease, is_own: bool) -> Result<()> {
        let (shared, report, request) = (self.runner.current.shared.clone(), self.report.clone(), call.request.clone());
        let (settings, boundary, is_job) = (lease.settings.clone(), lease.sandbox.boundary(), call.is_job());
        let begin = move || {
            locked(&report).set_span(None);
            let line = redacted(&request.logged_line(&shared), request.variables(&shared));
            match recording::begin(&shared, Beginning { line, settings, boundary, is_own, is_job }) {
                Ok(id) => locked(&report).set_span(id),
                Err(warning) => locked(&report).hold([warning]),
            }
            Ok(())
        };
        blocking("look at the project", begin).await
    }
}

fn kept_changing(obstacle: &str) -> Error {
    let message = format!("the command was not started: {obstacle} in each of {ATTEMPTS} attempts");
    Error::new(ErrorKind::Lost, message).with_remedy("try again once nothing else is replacing it")
}
