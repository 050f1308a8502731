//! Taking Cofferdam out of an agent's settings.

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::unless_absent;
use cofferdam_core::project::settings_file;
use cofferdam_policy::settings::GlobalSandboxOptions;
use jsonc_parser::cst::{CstObject, CstObjectProp};

use super::document::{ALLOWED_SHELL, Document, IGNORE_FILE, IGNORE_FILE_TEXT, IGNORE_LINES, read_text, text_at};
use crate::Agent;
use crate::claude::{prefix, subfolder};
use crate::settings_files::claude_local_path;

impl Agent {
    /// Undoes an installation of any release, and removes the files that held nothing else. Returns whether there was one.
    pub fn uninstall(self, options: &GlobalSandboxOptions) -> Result<bool> {
        let workspace = options.real_workspace()?;
        let document = Document::open(&self.settings_file(&workspace))?;
        self.remove_from(&document);
        let had_prefix = self == Self::Claude && remove_local_settings(options)?;
        let has_changed = document.save_or_remove()? || had_prefix;
        if has_changed {
            // This leaves a folder that holds anything else.
            let _ = std::fs::remove_dir(workspace.join(format!(".{self}")));
        }
        Ok(has_changed)
    }

    /// Undoes [`install_for_user`](Self::install_for_user). Returns whether that had been done.
    pub fn uninstall_for_user(self, options: &GlobalSandboxOptions) -> Result<bool> {
        let document = Document::open(&self.user_settings_file(options)?)?;
        self.remove_from(&document);
        document.save_or_remove()
    }

    fn remove_from(self, document: &Document) {
        let settings = &document.settings;
        let ours = document.our_hooks(self);
        if self == Self::Gemini && ours.iter().any(|(_, line)| line.contains(" --auto-allow")) {
            remove_allowed_shell(settings);
        }
        if !ours.is_empty() {
            for (hook, _) in ours {
                hook.remove();
            }
            remove_empty_hook_groups(settings, self.event());
            if self == Self::Qwen {
                remove_server(settings);
            }
        }
    }
}

fn remove_allowed_shell(settings: &CstObject) {
    if let Some(allowed) = settings.object_value("tools").and_then(|tools| tools.array_value("allowed")) {
        for item in allowed.elements() {
            if item.to_string().trim_matches('"') == ALLOWED_SHELL {
                item.remove();
            }
        }
    }
    remove_if_empty(settings, &["tools", "allowed"]);
}

fn remove_empty_hook_groups(settings: &CstObject, event: &str) {
    if let Some(groups) = settings.object_value("hooks").and_then(|hooks| hooks.array_value(event)) {
        for group in groups.elements() {
            if let Some(group) = group.as_object()
                && group.array_value("hooks").is_some_and(|hooks| hooks.elements().is_empty())
            {
                group.remove();
            }
        }
    }
    remove_if_empty(settings, &["hooks", event]);
}

/// Removes Cofferdam's MCP server, unless the user has added to its entry.
fn remove_server(settings: &CstObject) {
    let server = settings.object_value("mcpServers").and_then(|servers| servers.get("cofferdam"));
    if let Some(server) = server
        && is_as_installed(&server)
    {
        server.remove();
        remove_if_empty(settings, &["mcpServers"]);
    }
}

fn is_as_installed(server: &CstObjectProp) -> bool {
    let Some(fields) = server.object_value() else { return false };
    let Some(arguments) = fields.array_value("args") else { return false };
    fields.properties().len() == 2 && arguments.elements().last().is_some_and(|last| last.to_string() == "\"serve\"")
}

fn remove_local_settings(options: &GlobalSandboxOptions) -> Result<bool> {
    let workspace = options.real_workspace()?;
    let document = Document::open(&claude_local_path(&workspace))?;
    let variables = document.settings.object_value("env");
    let ours = variables.filter(|it| text_at(it, prefix::VARIABLE).is_some_and(|value| prefix::is_ours(&value)));
    if let Some(variable) = ours.and_then(|variables| variables.get(prefix::VARIABLE)) {
        variable.remove();
        remove_if_empty(&document.settings, &["env"]);
    }
    for (hook, _) in document.hooks(Agent::Claude, subfolder::is_hook_line) {
        hook.remove();
        remove_empty_hook_groups(&document.settings, Agent::Claude.event());
    }
    let had_prefix = document.save_or_remove()?;
    let ignore_file = workspace.join(IGNORE_FILE);
    let script = prefix::path(&options.host.open_state()?, &workspace);
    match read_text(&ignore_file)? {
        Some(text) if text == IGNORE_FILE_TEXT => settings_file::remove(&ignore_file, &text)?,
        Some(text) if text.contains(IGNORE_LINES) => {
            settings_file::write(&ignore_file, Some(&text), &text.replace(IGNORE_LINES, ""))?
        }
        Some(_) | None => {}
    }
    unless_absent(std::fs::remove_file(&script)).on("remove", &script)?;
    Ok(had_prefix)
}

/// Removes what `keys` lead to, and then each object above it, as long as that holds not even a comment.
fn remove_if_empty(object: &CstObject, keys: &[&str]) {
    let Some((key, below)) = keys.split_first() else { return };
    if let Some(inner) = object.object_value(key) {
        remove_if_empty(&inner, below);
    }
    if let Some(field) = object.get(key)
        && field
            .value()
            .is_some_and(|value| matches!(&*value.to_string().split_whitespace().collect::<String>(), "{}" | "[]"))
    {
        field.remove();
    }
}
