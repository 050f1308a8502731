//! The file tools. Each is a command in the sandbox, so the boundary holds for it as for any other.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use cofferdam::{Command, FileCall, Output};
use rmcp::schemars::{self, JsonSchema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::context::{OUTPUT_LIMIT, ToolContext, excerpt};

/// The largest file that is edited, or read by lines.
const MAX_FILE: usize = 8 << 20;

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadFile {
    /// Absolute, or from the project's folder.
    file_path: PathBuf,
    /// How many lines to pass over.
    offset: Option<usize>,
    /// The most lines to return.
    limit: Option<NonZeroUsize>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WriteFile {
    /// Absolute, or from the project's folder.
    file_path: PathBuf,
    content: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Replace {
    /// Absolute, or from the project's folder.
    file_path: PathBuf,
    /// The exact text to replace. It must occur once, unless replace_all is set.
    old_string: String,
    new_string: String,
    #[serde(default)]
    replace_all: bool,
}

impl ReadFile {
    pub(super) async fn run(self, tools: &ToolContext) -> Result<Output> {
        let command = command(tools, FileCall::Read, &self.file_path, "read_file", &self);
        if self.offset.is_none() && self.limit.is_none() {
            return Ok(tools.session.run(command.output_limit(OUTPUT_LIMIT)).await?);
        }
        let mut output = read_whole(tools, command).await?;
        let lines = output.stdout.split_inclusive(|&byte| byte == b'\n').skip(self.offset.unwrap_or(0));
        let chosen: Vec<u8> = lines.take(self.limit.map_or(usize::MAX, usize::from)).flatten().copied().collect();
        output.stdout = excerpt(&chosen);
        output.truncated = chosen.len() > OUTPUT_LIMIT;
        Ok(output)
    }
}

impl WriteFile {
    pub(super) async fn run(self, tools: &ToolContext) -> Result<Output> {
        let _editing = tools.editing.lock().await;
        let call = FileCall::Write(self.content.len() as u64);
        write(tools, command(tools, call, &self.file_path, "write_file", &self), &self.content).await
    }
}

impl Replace {
    pub(super) async fn run(self, tools: &ToolContext) -> Result<Output> {
        let _editing = tools.editing.lock().await;
        let mut read = read_whole(tools, command(tools, FileCall::Read, &self.file_path, "replace", &self)).await?;
        let bytes = std::mem::take(&mut read.stdout);
        if !read.outcome.success() {
            return Ok(read);
        }
        let Ok(text) = String::from_utf8(bytes) else { bail!("the file is not UTF-8 text; edit it with a command") };
        let edited = self.apply(&text)?;
        let call = FileCall::Write(edited.len() as u64);
        let mut written = write(tools, command(tools, call, &self.file_path, "replace", &self), &edited).await?;
        written.notices.splice(..0, read.notices);
        Ok(written)
    }

    fn apply(&self, text: &str) -> Result<String> {
        ensure!(!self.old_string.is_empty(), "old_string is empty; to create a file, use write_file");
        let count = text.matches(&self.old_string).count();
        ensure!(count > 0, "old_string is not in the file; read it again, and mind the white space");
        ensure!(count == 1 || self.replace_all, "old_string occurs {count} times; give more of it, or set replace_all");
        let size =
            (text.len() - count * self.old_string.len()).saturating_add(count.saturating_mul(self.new_string.len()));
        ensure!(size <= MAX_FILE, "the file would be over the limit of {} MiB; use a command", MAX_FILE >> 20);
        Ok(text.replace(&self.old_string, &self.new_string))
    }
}

/// The path is absolute, so that rules see the file that is meant.
fn command(tools: &ToolContext, call: FileCall, path: &Path, tool: &str, arguments: &impl Serialize) -> Command {
    let path = tools.project.join(path);
    let mut arguments = json!(arguments);
    arguments["file_path"] = json!(path.to_string_lossy());
    Command::file(call, path).as_tool(tool, arguments).timeout(tools.timeout(None))
}

async fn read_whole(tools: &ToolContext, command: Command) -> Result<Output> {
    let output = tools.session.run(command.output_limit(MAX_FILE)).await?;
    ensure!(!output.truncated, "the file is over the limit of {} MiB; use a command", MAX_FILE >> 20);
    Ok(output)
}

async fn write(tools: &ToolContext, command: Command, content: &str) -> Result<Output> {
    let mut execution = tools.session.spawn(command.output_limit(OUTPUT_LIMIT)).await?;
    let stdin = execution.stdin();
    let feed = async move {
        if let Some(mut stdin) = stdin {
            // A command that stops reading has failed, and its outcome says why.
            let _ = stdin.write(content.as_bytes()).await;
        }
    };
    Ok(tokio::join!(execution.output(), feed).0?)
}
