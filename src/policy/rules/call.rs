//! One use of a tool by an agent.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

pub(super) const SHELL: &str = "run_shell_command";

/// A call for [`Rules`](super::Rules) to judge, under Gemini CLI's names for tools and arguments.
#[derive(Clone, Debug)]
pub struct ToolCall {
    pub(super) name: String,
    pub(super) args: Value,
    pub(super) server: Option<String>,
    pub(super) subagent: Option<String>,
    pub(super) annotations: Map<String, Value>,
    /// Where the call acts, if not in the workspace.
    pub(super) folder: Option<PathBuf>,
}

impl ToolCall {
    /// A call of the tool `name`. `args` is a JSON object.
    pub fn new(name: impl Into<String>, args: Value) -> Self {
        Self { name: name.into(), args, server: None, subagent: None, annotations: Map::new(), folder: None }
    }

    #[doc(hidden)]
    pub fn in_folder(self, folder: Option<&Path>) -> Self {
        Self { folder: folder.map(Path::to_owned), ..self }
    }

    /// Says which MCP server has the tool. Its name may be given with or without `mcp_SERVER_`.
    pub fn mcp_server(self, server: impl Into<String>) -> Self {
        let server = server.into();
        let start = format!("mcp_{server}_");
        let name = if self.name.starts_with(&start) { self.name } else { start + &self.name };
        Self { name, server: Some(server), ..self }
    }

    /// Says which subagent makes the call.
    pub fn subagent(self, name: impl Into<String>) -> Self {
        Self { subagent: Some(name.into()), ..self }
    }

    /// Adds one of the tool's annotations, such as `readOnlyHint`.
    pub fn annotation(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.annotations.insert(name.into(), value.into());
        self
    }

    pub(super) fn is_shell(&self) -> bool {
        self.name == SHELL
    }

    /// The tool's name within `server`, if it belongs to that one. `*` is any.
    pub(super) fn name_within(&self, server: &str) -> Option<&str> {
        let rest = self.name.strip_prefix("mcp_")?;
        match self.server.as_deref() {
            Some(own) if server == "*" || server == own => rest.strip_prefix(own)?.strip_prefix('_'),
            Some(_) => None,
            None if server == "*" => Some(rest.split_once('_')?.1),
            None => rest.strip_prefix(server)?.strip_prefix('_'),
        }
    }

    /// What `argsPattern` searches: compact JSON with sorted keys, and a NUL around each top-level pair.
    pub(super) fn serialised(&self, command: Option<&str>) -> String {
        let Value::Object(args) = &self.args else { return self.args.to_string() };
        let mut pairs: Vec<_> = args.iter().collect();
        pairs.sort_by_key(|(name, _)| *name);
        let mut fields = Vec::new();
        for (name, value) in pairs {
            let mut value = match command {
                Some(command) if name == "command" => Value::from(command),
                _ => value.clone(),
            };
            value.sort_all_objects();
            fields.push(format!("\0{}:{value}\0", Value::from(name.as_str())));
        }
        format!("{{{}}}", fields.join(","))
    }

    /// Every string among the arguments, at any depth.
    pub(super) fn strings(&self) -> Vec<&str> {
        let mut found = Vec::new();
        let mut pending = vec![&self.args];
        while let Some(value) = pending.pop() {
            match value {
                Value::String(text) => found.push(text.as_str()),
                Value::Array(items) => pending.extend(items),
                Value::Object(fields) => pending.extend(fields.values()),
                _ => {}
            }
        }
        found
    }
}
