//! The tools that `mcp serve` offers. No tool's argument can change a policy.

use std::num::NonZeroU32;
use std::sync::atomic::Ordering;

use anyhow::Result;
use cofferdam::{Command, Output, Reason};
use rmcp::handler::server::common::schema_for_type;
use rmcp::model::{CallToolResult, Tool, ToolAnnotations};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::json;
use tokio::task::spawn_blocking;

use super::context::{OUTPUT_LIMIT, ToolContext, excerpt};
use super::files::{ReadFile, Replace, WriteFile};
use crate::front::api::changes::{ChangesRequest, UndoResult, is_complete};
use crate::front::api::command::{Input, RunRequest, RunResult};
use crate::front::api::jobs::{ListResult, ReadResult, WriteRequest};
use crate::front::api::notices::Reader;

const DEFAULT_SHELL: &str = "main";

#[derive(Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case")]
pub(super) enum Call {
    RunShellCommand(Run),
    StartJob(StartJob),
    ListJobs(ListJobs),
    ReadJob(ReadJob),
    WriteJob(WriteJob),
    StopJob(StopJob),
    ReadFile(ReadFile),
    WriteFile(WriteFile),
    Replace(Replace),
    Diff(ChangesRequest),
    Undo(ChangesRequest),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Run {
    /// A line for bash, or for sh where there is no bash.
    command: String,
    /// The name of the shell to run in, which starts on first use. The default is "main".
    shell: Option<String>,
    /// Ends the command after this long. The default is 120, unless the user has set a limit.
    timeout_seconds: Option<NonZeroU32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StartJob {
    /// A line for the shell, without a closing &.
    command: String,
    /// The shell whose folder and exported variables the job gets. The default is "main".
    shell: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListJobs {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadJob {
    id: u32,
    /// The `next` of an earlier read, to get only what is new.
    #[serde(default)]
    from: u64,
    /// First waits up to this long for the job to end, or for `until` to be printed.
    wait_seconds: Option<NonZeroU32>,
    /// A piece of text, such as "Listening on". The wait for it is 120 seconds unless wait_seconds is given.
    until: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WriteJob {
    id: u32,
    /// Sent as it is, so end a line with a line feed.
    #[serde(default)]
    input: String,
    /// Closes the job's input afterwards.
    #[serde(default)]
    close: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StopJob {
    id: u32,
}

pub(super) fn catalogue() -> Vec<Tool> {
    fn tool<T: JsonSchema + 'static>(name: &'static str, description: &'static str) -> Tool {
        Tool::new(name, description, schema_for_type::<T>())
    }
    let read_only = |tool: Tool| tool.with_annotations(ToolAnnotations::new().read_only(true));
    vec![
        tool::<Run>(
            "run_shell_command",
            "Run a command in the sandbox. The shell's folder, variables and functions last from call to call. \
             Long output keeps its start and its end.",
        ),
        tool::<StartJob>("start_job", "Start a command in the background, such as a server, and get its id."),
        read_only(tool::<ListJobs>("list_jobs", "List the jobs. One that is running has no exit code.")),
        read_only(tool::<ReadJob>("read_job", "Read what a job has printed, at once or after waiting for it.")),
        tool::<WriteJob>("write_job", "Write to a job's input."),
        tool::<StopJob>("stop_job", "End a job and all that it started."),
        read_only(tool::<ReadFile>("read_file", "Read a text file, or some of its lines, in the sandbox.")),
        tool::<WriteFile>("write_file", "Create or overwrite a file in the sandbox, with any folders that it needs."),
        tool::<Replace>("replace", "Edit a file in the sandbox by replacing an exact piece of its text."),
        read_only(tool::<ChangesRequest>(
            "diff",
            "Show what a command or a file tool changed in the project, as a patch.",
        )),
        tool::<ChangesRequest>(
            "undo",
            "Put back the files and the state of git that a command or a file tool changed. A file that has changed since is left, and named. \
             The result's id undoes the undo.",
        ),
    ]
}

impl ToolContext {
    async fn run(&self, Run { command, shell, timeout_seconds }: Run) -> Result<Output> {
        let shell = shell.as_deref().unwrap_or(DEFAULT_SHELL);
        let request = RunRequest {
            shell: Some(shell.to_owned()),
            timeout: Some(self.timeout(timeout_seconds)),
            ..RunRequest::default()
        };
        let command = request.apply(Command::shell(command));
        let output = self.session.run(command.output_limit(OUTPUT_LIMIT)).await?;
        if shell == DEFAULT_SHELL && output.outcome.reason != Reason::Denied {
            self.has_default_shell.store(true, Ordering::Relaxed);
        }
        Ok(output)
    }

    async fn start_job(&self, StartJob { command, shell }: StartJob) -> Result<CallToolResult> {
        let jobs = self.session.jobs();
        let shell = match shell {
            None if self.has_default_shell.load(Ordering::Relaxed) => Some(DEFAULT_SHELL.to_owned()),
            named => named,
        };
        let request = RunRequest { shell, input: Input::Pipe, ..RunRequest::default() };
        let job = jobs.start(request.apply(Command::shell(command))).await?;
        if job.exit_code.is_some_and(|status| status != 0) {
            // The job was refused or failed at once, and its output says why.
            let mut value = json!(job);
            value["output"] = json!(String::from_utf8_lossy(&excerpt(&jobs.read(job.id, 0).await?.bytes)));
            return Ok(CallToolResult::structured_error(value));
        }
        Ok(CallToolResult::structured(json!(job)))
    }

    /// Waits until the job has ended or printed `until`.
    async fn wait(&self, id: u32, mut from: u64, until: Option<String>) -> Result<()> {
        let jobs = self.session.jobs();
        let Some(text) = until.filter(|text| !text.is_empty()) else {
            jobs.wait(id).await?;
            return Ok(());
        };
        let mut seen = Vec::new();
        loop {
            let output = jobs.follow(id, from).await?;
            seen.drain(..seen.len().saturating_sub(text.len()));
            seen.extend(output.bytes);
            if output.job.exit_code.is_some() || seen.windows(text.len()).any(|piece| piece == text.as_bytes()) {
                return Ok(());
            }
            from = output.next;
        }
    }

    pub(super) async fn call(&self, call: Call) -> Result<CallToolResult> {
        let jobs = self.session.jobs();
        let value = match call {
            Call::RunShellCommand(call) => return Ok(command_result(&self.run(call).await?)),
            Call::ReadFile(call) => return Ok(command_result(&call.run(self).await?)),
            Call::WriteFile(call) => return Ok(command_result(&call.run(self).await?)),
            Call::Replace(call) => return Ok(command_result(&call.run(self).await?)),
            Call::Diff(request) => {
                let request = self.as_ours(request);
                let journal = self.journal.clone();
                json!(spawn_blocking(move || request.diff(&journal, Reader::Model)).await??)
            }
            Call::Undo(request) => {
                let request = self.as_ours(request);
                // On its own thread, an undo that has begun finishes even if its caller goes away.
                let journal = self.journal.clone();
                let undone = spawn_blocking(move || request.undo(&journal, &cofferdam::UndoOptions::new())).await??;
                let is_success = is_complete(&undone);
                let value = json!(UndoResult::new(undone, Reader::Model));
                if !is_success {
                    return Ok(CallToolResult::structured_error(value));
                }
                value
            }
            Call::StartJob(call) => return self.start_job(call).await,
            Call::ListJobs(ListJobs {}) => json!(ListResult { jobs: jobs.list().await? }),
            Call::ReadJob(ReadJob { id, from, wait_seconds, until }) => {
                if (wait_seconds.is_some() || until.is_some())
                    && let Ok(waited) =
                        tokio::time::timeout(self.timeout(wait_seconds), self.wait(id, from, until)).await
                {
                    waited?;
                }
                let as_text = |bytes: &[u8]| json!({ "output": String::from_utf8_lossy(&excerpt(bytes)), "truncated": bytes.len() > OUTPUT_LIMIT });
                json!(ReadResult::new(jobs.read(id, from).await?, as_text))
            }
            Call::WriteJob(WriteJob { id, input, close }) => {
                let request = WriteRequest { job: id, data: input.into_bytes(), close };
                request.send(&jobs).await?;
                json!({ "written": request.data.len() })
            }
            Call::StopJob(StopJob { id }) => json!(jobs.stop(id).await?),
        };
        Ok(CallToolResult::structured(value))
    }
}

fn command_result(output: &Output) -> CallToolResult {
    let value = json!(RunResult::captured(output, Reader::Model));
    if output.outcome.success() { CallToolResult::structured(value) } else { CallToolResult::structured_error(value) }
}
