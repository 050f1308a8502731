//! Taking one command from request to outcome.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::current::{Core, Lease};
use super::ending::{NOT_EXECUTABLE, interpret};
use super::observed::{Heard, tap, watch_refusals};
use super::shells::Named;
use super::{denials, verdicts};
use crate::audit::LogEntry;
use crate::command::execution::{Controls, Sink, Update};
use crate::command::{Asking, Command};
use crate::error::{Error, ErrorKind, Result};
use crate::locked;
use crate::notice::{Notice, Observer};
use crate::outcome::{Denial, Outcome, Reason};
use crate::protocol::{Program, Spawn, ToGuest, ToHost};
use crate::rules::Decision;
use crate::sandbox::link::{Channel, Down};
use crate::sandbox::network::Watcher;
use crate::settings::ProviderKind;
use crate::wire::Frame;

/// Each attempt is in a new sandbox, so only a file that changes all the time uses them up.
const ATTEMPTS: usize = 5;
const START_PATIENCE: Duration = Duration::from_secs(60);

/// Runs `command` in a task of its own, so that it is seen through even if its caller goes away.
pub(crate) fn launch(core: &Arc<Core>, command: Command, controls: Controls, sink: Sink) {
    let task = drive(core.clone(), command, controls, sink.clone());
    core.shared.tasks.spawn(async move { sink(task.await.map_or_else(Update::Failed, Update::Finished)) });
}

async fn drive(core: Arc<Core>, command: Command, controls: Controls, sink: Sink) -> Result<Outcome> {
    let (began, shared) = (Instant::now(), &core.shared);
    let observer: Observer = Arc::new({
        let sink = sink.clone();
        move |notice| sink(Update::Notice(notice))
    });
    let (settings, rules) = core.refresh(&observer).await?;
    let (line, verdict) = verdicts::judge(&command, &rules);
    let mut outcome = match (verdict.decision, command.asking) {
        (Decision::Allow, Asking::Impossible | Asking::Possible)
        | (Decision::Allow | Decision::AskUser, Asking::Approved) => {
            run(&core, &command, controls, &sink, &observer).await?
        }
        (Decision::AskUser, Asking::Possible) => {
            return Err(Error::new(ErrorKind::NeedsApproval, verdicts::explain(&verdict)));
        }
        _ => {
            sink(Update::Started(shared.info.provider));
            observer(Notice::info(format_args!("refused: {}", verdicts::explain(&verdict))));
            let (provider, denials) = (shared.info.provider, vec![verdicts::refusal(&verdict, &line)]);
            Outcome { exit_code: NOT_EXECUTABLE, reason: Reason::Denied, duration: Duration::ZERO, provider, denials }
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
    if let Err(error) = entry.append(&shared.state, command.caller.as_ref().unwrap_or(&settings.host.variables)) {
        observer(Notice::warning(format_args!("this command is missing from the audit log: {error}")));
    }
    Ok(outcome)
}

async fn run(
    core: &Arc<Core>,
    command: &Command,
    mut controls: Controls,
    sink: &Sink,
    observer: &Observer,
) -> Result<Outcome> {
    let provider = core.shared.abilities.provider;
    if provider == ProviderKind::None {
        observer(Notice::warning("there is no sandbox (provider none): this command has all of your access"));
    }
    let (watcher, refusals) = watch_refusals(observer);
    let shell = core.shells.of(command)?;
    let queued = shell.as_ref().filter(|_| command.job.is_none());
    let _turn = match queued {
        Some(shell) => tokio::select! {
            biased;
            turn = shell.queue.clone().lock_owned() => Some(turn),
            // Before a start, the only thing that a caller can do is to go away.
            _ = controls.recv() => return Err(crate::command::execution::session_ended()),
        },
        None => None,
    };
    let (mut lease, channel) = start(core, command, shell.as_deref(), &watcher, observer).await?;
    if let Some(job) = &command.job {
        lease.detach(job, channel.id);
    }
    let arrival =
        queued.zip(command.shell.as_ref()).and_then(|(shell, name)| shell.arrive(name, &lease.sandbox().link));
    arrival.into_iter().for_each(|notice| observer(notice));
    sink(Update::Started(provider));

    let usual = lease.settings.values.timeout.as_ref().filter(|_| command.job.is_none());
    let timeout = command.timeout.or(usual.map(|given| given.value));
    let id = channel.id;
    let (tap, heard) = tap(sink, command);
    let end = lease.sandbox().attend(channel, controls, &tap, timeout).await;
    let Heard { mut complaints, shell_state } = std::mem::take(&mut *locked(&heard));
    queued.inspect(|shell| shell.leave(shell_state, &end));
    if command.job.is_some() {
        // Its number is the only handle on what it started.
        lease.sandbox().link.sender.send(id, &ToGuest::Kill);
    }
    let (exit_code, reason, remark) = interpret(end, command);
    remark.into_iter().for_each(|remark| observer(Notice::info(remark)));
    let complaints = String::from_utf8_lossy(complaints.make_contiguous()).into_owned();
    let boundary = &lease.sandbox().boundary;
    let mut denials = match exit_code {
        0 if !complaints.contains(denials::DESPITE_SUCCESS) => Vec::new(),
        _ => denials::denials(&complaints, command.cwd.as_ref().unwrap_or(&boundary.workspace_name), boundary),
    };
    if let Some(Denial { target, rule, remedy, .. }) = denials.first() {
        observer(Notice::hint(format_args!("the sandbox denies {target}: {rule}; to change that: {remedy}")));
    }
    denials.append(&mut locked(&refusals));
    lease.end(observer).await;
    Ok(Outcome { exit_code, reason, duration: Duration::ZERO, provider, denials })
}

async fn start(
    core: &Arc<Core>,
    command: &Command,
    shell: Option<&Named>,
    watcher: &Watcher,
    observer: &Observer,
) -> Result<(Lease, Channel)> {
    if shell.is_some() && command.job.is_none() && !command.policy.fits_in(&core.settings().await.values.policy) {
        let remedy = "leave out --shell, or give these options to `cofferdam start`";
        return Err(Error::invalid(
            "a named shell lives in its session's sandbox, so it takes no other path or network options",
            remedy,
        ));
    }
    let mut obstacle = String::new();
    for _ in 0..ATTEMPTS {
        let lease = core.lease(&command.policy, observer).await?;
        lease.sandbox().network.watch(watcher);
        let link = &lease.sandbox().link;
        let mut channel = link.open();
        link.spawn(&channel, order(command, &lease, shell)?, command.label()).map_err(|_| too_large())?;
        match tokio::time::timeout(START_PATIENCE, channel.frames.recv()).await {
            Ok(Some(Frame::Message(ToHost::Uncovered(path)))) => {
                obstacle = format!("{} changed on the host", path.display());
                drop(channel);
                lease.retire(&obstacle, observer).await;
            }
            // Without an answer it may have started, so it is not tried again: the relay reports the loss.
            Ok(Some(Frame::Message(ToHost::Started)) | None) => return Ok((lease, channel)),
            Ok(Some(_)) | Err(_) => {
                link.end(Down::Lost("its guest did not answer".to_owned()));
                return Ok((lease, channel));
            }
        }
    }
    let message = format!("the command was not started: {obstacle} in each of {ATTEMPTS} new sandboxes");
    Err(Error::new(ErrorKind::Lost, message).with_remedy("try again once nothing else is replacing it"))
}

pub(crate) fn too_large() -> Error {
    Error::invalid("the command and its environment are over the limit of 4 MiB", "pass the data as input or in a file")
}

fn order(command: &Command, lease: &Lease, shell: Option<&Named>) -> Result<Spawn> {
    let (sandbox, settings) = (lease.sandbox(), &lease.settings);
    let cwd = command.cwd.clone().unwrap_or_else(|| sandbox.boundary.workspace_name.clone());
    if !cwd.is_absolute() {
        return Err(Error::invalid(format_args!("the folder {} is relative", cwd.display()), "give an absolute path"));
    }
    let caller = command.caller.as_ref().unwrap_or(&settings.host.variables);
    let mut policy = lease.exports().over(&settings.values.policy);
    // In a shell, a command's own variables must not outlast it.
    if shell.is_none() {
        policy = command.policy.over(&policy);
    }
    let env = sandbox.boundary.environment(caller, &sandbox.image_variables, &policy, &cwd)?;
    let (Program::Direct(words) | Program::Shell(words)) = &command.program;
    if words.iter().chain(env.iter().map(|(_, value)| value)).any(|text| text.as_bytes().contains(&0)) {
        return Err(Error::invalid("an argument or a variable holds a NUL byte", "pass binary data as input"));
    }
    let spawn = Spawn { program: command.program.clone(), cwd, env, input: command.input, shell: None };
    let cwd = sandbox.boundary.workspace_name.clone();
    Ok(match shell.zip(command.shell.as_ref()) {
        Some((shell, _)) if command.job.is_some() => {
            Spawn { program: shell.job_program(command, caller)?, cwd, ..spawn }
        }
        Some((shell, name)) => Spawn {
            shell: Some(shell.order(name, command, caller)?),
            program: Program::Shell(Vec::new()),
            cwd,
            ..spawn
        },
        None => spawn,
    })
}
