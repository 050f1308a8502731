//! Adding Cofferdam to an agent's settings file, and leaving all else in it as it is.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};

use super::Agent;
use super::program::{self, Program};
use crate::error::{Error, IoContext, Result};
use crate::files::read_limited;
use crate::os::identity::Ids;
use crate::settings::GlobalSandboxOptions;
use crate::settings::tree::{JSON_SYNTAX, Node};
use crate::state;

const MAX_FILE: u64 = 1 << 20;

impl Agent {
    /// Its settings file in a project.
    pub fn settings_file(self, workspace: &Path) -> PathBuf {
        workspace.join(format!(".{self}/settings.json"))
    }

    /// Installs the hook in the project's settings, and for Qwen Code the MCP server. `program` is how the agent is to call
    /// `cofferdam`. Returns whether the file had to change.
    pub fn install(self, workspace: &Path, program: &str) -> Result<bool> {
        self.install_as(workspace, Program::Named(program))
    }

    /// As [`install`](Self::install), with lines that a team can commit and that run nothing a sandbox could have
    /// written. On this machine they lead to `executable`. Lines that call `cofferdam` by name or path are rewritten.
    pub fn install_portably(self, options: &GlobalSandboxOptions, executable: &Path) -> Result<bool> {
        program::register(options, executable)?;
        self.install_as(options.workspace(), Program::LookedUp)
    }

    fn install_as(self, workspace: &Path, program: Program<'_>) -> Result<bool> {
        let file = crate::boundary::path::resolve(&self.settings_file(workspace))?.real;
        let old = match read_limited(&file, MAX_FILE) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            read => read.on("read", &file)?,
        };
        let old = String::from_utf8(old)
            .map_err(|_| Error::invalid("it is not UTF-8 text", "save it as UTF-8").at(file.display()))?;
        let (mark, text) = old.split_at(if old.starts_with('\u{feff}') { 3 } else { 0 });
        let new = format!("{mark}{}", self.edit(&file, text, program)?);
        if new != old {
            file.parent().map_or(Ok(()), std::fs::create_dir_all).on("create the folder of", &file)?;
            let before = file.metadata().ok();
            state::write_atomically(&file, new.as_bytes(), before.as_ref().map_or(0o644, |it| it.mode() & 0o777))?;
            // Root must not take a user's file from them.
            let _ = before.map(|it| Ids::owning(&it).give(&file));
        }
        Ok(new != old)
    }

    fn edit(self, file: &Path, text: &str, program: Program<'_>) -> Result<String> {
        // For its errors, which name the line.
        Node::parse_json(file, text)?.get(&format!("hooks.{}", self.event()))?.map(Node::list).transpose()?;
        let misshapen = || {
            Error::invalid("its hooks or servers are not as the agent writes them", "fix that file").at(file.display())
        };
        let root = CstRootNode::parse(text, &JSON_SYNTAX).map_err(|_| misshapen())?;
        let settings = root.object_value_or_create().ok_or_else(misshapen)?;
        let groups =
            settings.object_value_or_create("hooks").and_then(|hooks| hooks.array_value_or_create(self.event()));
        let groups = groups.ok_or_else(misshapen)?;

        let hooks = groups
            .elements()
            .into_iter()
            .filter_map(|group| group.as_object()?.array_value("hooks"))
            .flat_map(|list| list.elements());
        let (call, mut is_installed) = (format!(" hook {self}"), false);
        for hook in hooks.filter_map(|hook| hook.as_object()) {
            let Some(line) = text_at(&hook, "command").filter(|line| line.contains("cofferdam")) else { continue };
            let Some((before, after)) = line.split_once(&call) else { continue };
            is_installed = true;
            let is_plain = shell_words::split(before).is_ok_and(|words| matches!(&words[..], [word] if is_ours(word)));
            if let (true, Program::LookedUp, Some(command)) = (is_plain, program, hook.get("command")) {
                command.set_value(format!("{}{call}{after}", program.shell_word()).into());
            }
        }
        if !is_installed {
            // Any other failure, such as a missing program, would let the call through.
            let command = format!("{}{call} || exit 2", program.shell_word());
            let hook = object([("type", "command".into()), ("command", command.into())]);
            groups.append(object([("matcher", ".*".into()), ("hooks", CstInputValue::Array(vec![hook]))]));
        }
        // Its hooks cannot reroute a command, so it gets a sandboxed shell as a tool.
        if self == Self::Qwen {
            let servers = settings.object_value_or_create("mcpServers").ok_or_else(misshapen)?;
            add_server(&servers, program);
        }
        Ok(root.to_string())
    }
}

fn text_at(object: &CstObject, key: &str) -> Option<String> {
    object.get(key)?.value()?.as_string_lit()?.decoded_value().ok()
}

fn object<const N: usize>(fields: [(&str, CstInputValue); N]) -> CstInputValue {
    CstInputValue::Object(fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
}

fn add_server(servers: &CstObject, program: Program<'_>) {
    let (command, first) = program.direct();
    let first = first.into_iter().map(CstInputValue::from);
    if servers.get("cofferdam").is_none() {
        let arguments = CstInputValue::Array(first.chain(["mcp".into(), "serve".into()]).collect());
        servers.append("cofferdam", object([("command", command.into()), ("args", arguments)]));
    } else if let (Program::LookedUp, Some(server)) = (program, servers.object_value("cofferdam"))
        && text_at(&server, "command").is_some_and(|command| is_ours(&command))
        && let (Some(old), Some(arguments)) = (server.get("command"), server.array_value("args"))
    {
        old.set_value(command.into());
        first.enumerate().for_each(|(index, word)| drop(arguments.insert(index, word)));
    }
}

fn is_ours(program: &str) -> bool {
    Path::new(program).ends_with("cofferdam")
}
