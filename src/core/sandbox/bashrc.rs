//! Running a project's `sandbox.bashrc` once in a new sandbox, and keeping what it exports.

use std::time::Duration;

use cofferdam_base::error::{Error, ErrorKind, Result, session_ended};
use cofferdam_base::notice::{Notice, Observer};
use cofferdam_policy::boundary::changed_variables;
use cofferdam_policy::settings::{ExecutionPolicy, ProviderKind, Settings, Sourced};
use cofferdam_protocol::{Ending, Input, Spawn};

use super::guest::Guest;
use super::link::Down;
use super::process::{Process, Spawned};
use super::streams::End;
use crate::command::Command;
use crate::command::execution::{Execution, Update};
use crate::outcome::{Outcome, Reason};

/// A script may install a toolchain.
const TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// The trap also catches an `exit`. In a function, a `return` works as in a file that is sourced.
/// Descriptor 9 is left free for `flock`.
const WRAPPER: &str =
    r#"exec 7>&1 >&2; trap 'command -p env -0 >&7' EXIT; __script=$1; __run() { eval "$__script"; }; __run"#;

/// Runs the script, and returns a policy that sets what it exported.
pub(super) async fn run(
    guest: &Guest,
    settings: &Settings,
    policy: &ExecutionPolicy,
    observer: &Observer,
) -> Result<ExecutionPolicy> {
    let Some(Sourced { value: script, origin }) = &settings.values.bashrc else { return Ok(ExecutionPolicy::new()) };
    let command = Command::shell(WRAPPER).args(["sandbox.bashrc", script]).output_limit(1 << 20);
    if guest.boundary().abilities.runs_windows_programs() {
        observer(Notice::warning(format_args!(
            "{origin} was not run: it is for a POSIX shell, and this sandbox has cmd"
        )));
        return Ok(ExecutionPolicy::new());
    }
    let cwd = guest.boundary().names.inside(&guest.boundary().workspace_name);
    let before = guest.boundary().environment(&settings.host.variables, &guest.image_variables, policy, &cwd)?;
    let failed = |why: &str| {
        Error::new(ErrorKind::Settings, format_args!("{origin} {why}")).with_remedy("fix or remove that script")
    };

    let (execution, mut controls, sink) = Execution::new(&command);
    let spawn = Spawn {
        program: command.program,
        cwd,
        env: before.clone(),
        input: Input::Null,
        merges_output: false,
        attributes: settings.host.attributes.clone(),
        shell: None,
        user: None,
    };
    let spawned = Process::start(guest, spawn, "sandbox.bashrc".into(), None, Some(TIMEOUT))
        .await
        .map_err(|_| failed("is too large"))?;
    let relay = async move {
        let Spawned::Started(process) = spawned else { return };
        if let End::Finished(Ending::Exited(exit_code)) = process.run_to_completion(&mut controls, &sink).await {
            sink(Update::Finished(Outcome::new(exit_code, Reason::Exited, ProviderKind::None)));
        }
    };
    let ((), output) = tokio::join!(relay, execution.output());
    let output = output.map_err(|_| match guest.link.down() {
        Some(Down::Closed) => session_ended(),
        _ => failed("did not finish: it needs a shell, and has 15 minutes"),
    })?;
    if !output.outcome.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let last = stderr.lines().next_back().map(|line| format!(": {line}")).unwrap_or_default();
        observer(Notice::warning(format_args!("{origin} ended with status {}{last}", output.outcome.exit_code)));
    }
    if output.stdout.is_empty() {
        observer(Notice::warning(format_args!(
            "what {origin} exports is lost: it replaced its shell or its EXIT trap, or there is no `env`"
        )));
        return Ok(ExecutionPolicy::new());
    }
    let env = changed_variables(&before, &output.stdout)
        .into_iter()
        .map(|value| Sourced { value, origin: origin.clone() })
        .collect();
    Ok(ExecutionPolicy { env, ..ExecutionPolicy::new() })
}
