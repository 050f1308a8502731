//! Taking Cofferdam out of an agent's settings.

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::unless_absent;
use cofferdam_policy::settings::GlobalSandboxOptions;
use jsonc_parser::cst::{CstObject, CstObjectProp};

use super::document::{ALLOWED_SHELL, Document, IGNORE_FILE, IGNORE_LINES, read_text, text_at, write_users_file};
use crate::Agent;
use crate::claude::prefix;
use crate::settings_files::claudes_local;

impl Agent {
    /// Undoes an installation of any release, and removes the files that held nothing else. Returns whether there was one.
    pub fn uninstall(self, options: &GlobalSandboxOptions) -> Result<bool> {
        let workspace = options.real_workspace()?;
        let document = Document::open(&self.settings_file(&workspace))?;
        let (settings, ours) = (&document.settings, document.our_hooks(self));
        if self == Self::Gemini && ours.iter().any(|(_, line)| line.contains(" --auto-allow")) {
            let allowed = settings.object_value("tools").and_then(|tools| tools.array_value("allowed"));
            let items = allowed.iter().flat_map(|list| list.elements());
            items.filter(|item| item.to_string().trim_matches('"') == ALLOWED_SHELL).for_each(|item| item.remove());
            remove_if_empty(settings, &["tools", "allowed"]);
        }
        let had_hook = !ours.is_empty();
        if had_hook {
            ours.into_iter().for_each(|(hook, _)| hook.remove());
            let groups = settings.object_value("hooks").and_then(|hooks| hooks.array_value(self.event()));
            let groups = groups.iter().flat_map(|list| list.elements()).filter_map(|group| group.as_object());
            groups
                .filter(|it| it.array_value("hooks").is_some_and(|it| it.elements().is_empty()))
                .for_each(CstObject::remove);
            remove_if_empty(settings, &["hooks", self.event()]);
        }
        let server = settings.object_value("mcpServers").and_then(|servers| servers.get("cofferdam"));
        // One that the user has added to is theirs.
        let is_as_written = |server: &CstObjectProp| {
            let fields = server.object_value().map(|it| it.properties().len());
            let words = server.object_value().and_then(|it| it.array_value("args")).map(|it| it.elements());
            fields == Some(2) && words.is_some_and(|it| it.last().is_some_and(|last| last.to_string() == "\"serve\""))
        };
        if let Some(server) = server.filter(|server| self == Self::Qwen && had_hook && is_as_written(server)) {
            server.remove();
            remove_if_empty(settings, &["mcpServers"]);
        }
        let had_prefix = self == Self::Claude && remove_prefix(options)?;
        let has_changed = document.save_or_remove()? || had_prefix;
        if has_changed {
            // This fails if anything else is in it.
            let _ = std::fs::remove_dir(workspace.join(format!(".{self}")));
        }
        Ok(has_changed)
    }
}

fn remove_prefix(options: &GlobalSandboxOptions) -> Result<bool> {
    let workspace = options.real_workspace()?;
    let document = Document::open(&claudes_local(&workspace))?;
    let variables = document.settings.object_value("env");
    let ours = variables.filter(|it| text_at(it, prefix::VARIABLE).is_some_and(|value| prefix::is_ours(&value)));
    if let Some(variable) = ours.and_then(|variables| variables.get(prefix::VARIABLE)) {
        variable.remove();
        remove_if_empty(&document.settings, &["env"]);
    }
    let had_prefix = document.save_or_remove()?;
    let (ignore_file, script) = (workspace.join(IGNORE_FILE.0), prefix::path(&options.host.open_state()?, &workspace));
    match read_text(&ignore_file)? {
        Some(text) if text == IGNORE_FILE.1 => std::fs::remove_file(&ignore_file).on("remove", &ignore_file)?,
        Some(text) if text.contains(IGNORE_LINES) => write_users_file(&ignore_file, &text.replace(IGNORE_LINES, ""))?,
        Some(_) | None => {}
    }
    unless_absent(std::fs::remove_file(&script)).on("remove", &script).map(|_| had_prefix)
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
