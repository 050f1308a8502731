//! Editing an agent's JSON file, and leaving all else in it as it is.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{read_limited, unless_absent};
use cofferdam_core::project::settings_file;
use cofferdam_policy::settings::tree::{JSON_SYNTAX, Node};
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};

use crate::Agent;
use crate::settings_files::{MAX_FILE, split_our_hook};

/// Keeps Claude Code's local settings out of git, since they hold a path of this machine.
pub(super) const IGNORE_FILE: &str = ".claude/.gitignore";
/// The content of an ignore file that Cofferdam creates.
pub(super) const IGNORE_FILE_TEXT: &str = "/.gitignore\n/settings.local.json\n";
/// The lines that are added to an ignore file of the user's own.
pub(super) const IGNORE_LINES: &str = "\n# Cofferdam's shell prefix is for this machine alone.\n/settings.local.json\n";
/// The shell's entry in Gemini CLI's `tools.allowed`.
pub(super) const ALLOWED_SHELL: &str = "run_shell_command";

pub(super) struct Document {
    file: PathBuf,
    is_link: bool,
    /// The text as it was read, or `None` if there is no file yet.
    old: Option<String>,
    root: CstRootNode,
    pub(super) settings: CstObject,
}

impl Document {
    pub(super) fn open(named: &Path) -> Result<Self> {
        let file = cofferdam_policy::boundary::path::resolve(named)?.real;
        let old = read_text(&file)?;
        let text = old.as_deref().unwrap_or_default().trim_start_matches('\u{feff}');
        // This parser runs first because its errors name the line.
        let checked = Node::parse_json(&file, text)?;
        for event in ["hooks.PreToolUse", "hooks.BeforeTool"] {
            checked.get(event)?.map(Node::list).transpose()?;
        }
        let root = CstRootNode::parse(text, &JSON_SYNTAX).map_err(|_| malformed(&file))?;
        let settings = root.object_value_or_create().ok_or_else(|| malformed(&file))?;
        Ok(Self { file, is_link: named.is_symlink(), old, root, settings })
    }

    /// The object under `key`, made if need be.
    pub(super) fn section(&self, key: &str) -> Result<CstObject> {
        self.settings.object_value_or_create(key).ok_or_else(|| self.malformed())
    }

    pub(super) fn malformed(&self) -> Error {
        malformed(&self.file)
    }

    /// Cofferdam's hooks in this file, each with its command.
    pub(super) fn our_hooks(&self, agent: Agent) -> Vec<(CstObject, String)> {
        self.hooks(agent, |line| split_our_hook(line, agent).is_some())
    }

    /// Adds a hook for every tool.
    pub(super) fn append_hook(&self, agent: Agent, command: String) -> Result<()> {
        let hook = object([("type", "command".into()), ("command", command.into())]);
        let groups = self.section("hooks")?.array_value_or_create(agent.event());
        let group = object([("matcher", ".*".into()), ("hooks", CstInputValue::Array(vec![hook]))]);
        groups.ok_or_else(|| self.malformed())?.append(group);
        Ok(())
    }

    pub(super) fn hooks(&self, agent: Agent, has_command: impl Fn(&str) -> bool) -> Vec<(CstObject, String)> {
        let groups = self.settings.object_value("hooks").and_then(|hooks| hooks.array_value(agent.event()));
        let lists = groups.iter().flat_map(|it| it.elements()).filter_map(|it| it.as_object()?.array_value("hooks"));
        let hooks = lists.flat_map(|list| list.elements()).filter_map(|hook| hook.as_object());
        let with_lines = hooks.filter_map(|hook| text_at(&hook, "command").map(|line| (hook, line)));
        with_lines.filter(|(_, line)| has_command(line)).collect()
    }

    /// Returns whether the file had to change.
    pub(super) fn save(self) -> Result<bool> {
        let mark = if self.old.as_ref().is_some_and(|old| old.starts_with('\u{feff}')) { "\u{feff}" } else { "" };
        let new = format!("{mark}{}", self.root);
        if self.old.as_ref() == Some(&new) {
            return Ok(false);
        }
        settings_file::write(&self.file, self.old.as_deref(), &new)?;
        Ok(true)
    }

    /// As [`Self::save`], but a file that has been emptied is removed.
    pub(super) fn save_or_remove(self) -> Result<bool> {
        let is_empty = |text: &str| text.split_whitespace().collect::<String>() == "{}";
        match &self.old {
            None => Ok(false),
            Some(old) if is_empty(old) || old.trim().is_empty() => Ok(false),
            Some(old) if is_empty(&self.root.to_string()) && !self.is_link => {
                settings_file::remove(&self.file, old)?;
                Ok(true)
            }
            Some(_) => self.save(),
        }
    }
}

/// Returns `None` if there is no such file.
pub(super) fn read_text(file: &Path) -> Result<Option<String>> {
    let text = unless_absent(read_limited(file, MAX_FILE)).on("read", file)?.map(String::from_utf8).transpose();
    text.map_err(|_| Error::invalid("it is not UTF-8 text", "save it as UTF-8").at(file.display()))
}

fn malformed(file: &Path) -> Error {
    Error::invalid("its settings are not as the agent writes them", "fix that file").at(file.display())
}

pub(super) fn text_at(object: &CstObject, key: &str) -> Option<String> {
    object.get(key)?.value()?.as_string_lit()?.decoded_value().ok()
}

pub(super) fn object<const N: usize>(fields: [(&str, CstInputValue); N]) -> CstInputValue {
    CstInputValue::Object(fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
}
