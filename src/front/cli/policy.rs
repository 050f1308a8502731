//! `cofferdam policy`.

use anyhow::{Context, Result, ensure};
use cofferdam::{Audience, Rules, ToolCall};
use serde_json::{Value, json};

use crate::front::api::options::{SandboxFlags, Workspace};
use crate::front::stdio::print;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Show what the rules say of a shell line or a tool's call, without running it
    Check(Check),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("call").required(true).args(["line", "tool"]))]
pub(crate) struct Check {
    /// The shell line
    #[arg(short = 'c', value_name = "STRING", allow_hyphen_values = true)]
    line: Option<String>,
    /// The tool, under Gemini CLI's name for it
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// The tool's arguments, as a JSON object
    #[arg(long, value_name = "JSON", conflicts_with = "line")]
    args: Option<String>,
    /// The MCP server that has the tool
    #[arg(long, value_name = "NAME", conflicts_with = "line")]
    mcp_server: Option<String>,
    /// The subagent that makes the call
    #[arg(long, value_name = "NAME")]
    subagent: Option<String>,
    /// Judge as if there were no terminal to ask on
    #[arg(long)]
    headless: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

pub(crate) fn policy(workspace: &Workspace, Action::Check(check): &Action) -> Result<u8> {
    let call = check.call()?;
    let rules = Rules::load(&check.sandbox.options(workspace)?)?;
    print::notices(rules.notices().iter().cloned());
    let audience = if check.headless { Audience::Headless } else { Audience::Interactive };
    let verdict = rules.check_tool(&call, rules.mode(), audience);
    if check.json {
        print::line(json!(verdict));
    } else {
        let rows = [
            ("verdict", Some(verdict.decision.to_string())),
            ("part", verdict.part),
            ("rule", verdict.rule.clone().or_else(|| Some("none".to_owned()))),
            ("says", verdict.rule.and_then(|place| rules.describe(&place))),
            ("message", verdict.message),
        ];
        print::table(rows.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])));
    }
    Ok(0)
}

impl Check {
    fn call(&self) -> Result<ToolCall> {
        let mut call = match &self.tool {
            Some(tool) => {
                let args: Value =
                    serde_json::from_str(self.args.as_deref().unwrap_or("{}")).context("--args is not valid JSON")?;
                ensure!(args.is_object(), "--args must be a JSON object, such as {{\"file_path\": \"a.txt\"}}");
                ToolCall::new(tool, args)
            }
            None => ToolCall::new("run_shell_command", json!({ "command": self.line })),
        };
        if let Some(mcp_server) = &self.mcp_server {
            call = call.mcp_server(mcp_server);
        }
        if let Some(subagent) = &self.subagent {
            call = call.subagent(subagent);
        }
        Ok(call)
    }
}
