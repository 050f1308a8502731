//! Finding and reading rule files. The `rules` module parses them.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_os::names::SYSTEM;
use cofferdam_os::permissions::is_administrators_alone;

use super::dialect::read_text;
use super::directive::{Directive, Entry};
use super::sources::TOOL_FOLDERS;
use super::{Host, ListAllowRules, Origin, PathEffect, PathRule, RuleFile, RulePath, Settings, Sourced, Tier};

const FOLDER: &str = "policies";
const MAX_FILES: usize = 256;
const SYSTEM_FOLDERS: [&str; 3] = if SYSTEM.is_macos() {
    [
        "/Library/Application Support/Cofferdam",
        "/Library/Application Support/QwenCode",
        "/Library/Application Support/GeminiCli",
    ]
} else if SYSTEM.is_windows() {
    [r"C:\ProgramData\cofferdam", r"C:\ProgramData\qwen-code", r"C:\ProgramData\gemini-cli"]
} else {
    ["/etc/cofferdam", "/etc/qwen-code", "/etc/gemini-cli"]
};

fn admin_folders(host: &Host) -> impl Iterator<Item = PathBuf> {
    let variables = ["QWEN_CODE_SYSTEM_SETTINGS_PATH", "GEMINI_CLI_SYSTEM_SETTINGS_PATH"];
    let moved = variables.into_iter().filter_map(|name| Some(host.path(name)?.parent()?.to_owned()));
    SYSTEM_FOLDERS.into_iter().map(PathBuf::from).chain(moved)
}

impl Settings {
    pub(super) fn add_rules_of_machine(&mut self) -> Result<()> {
        let host = &self.host;
        let admin_folders: Vec<_> = admin_folders(host).collect();
        let user_folders = [host.config_folder(), host.path_or_home("QWEN_HOME", ".qwen"), host.gemini_folder()];
        for folder in admin_folders {
            self.add_folder(&folder.join(FOLDER), Tier::Admin, &Origin::Default)?;
        }
        for folder in user_folders.into_iter().flatten() {
            self.add_folder(&folder.join(FOLDER), Tier::User, &Origin::Default)?;
        }
        Ok(())
    }

    pub(super) fn add_rules_in(&mut self, project: &Path, tier: Tier) -> Result<()> {
        for folder in TOOL_FOLDERS {
            self.add_folder(&project.join(folder).join(FOLDER), tier, &Origin::Default)?;
        }
        Ok(())
    }

    pub(super) fn add_named_rules(&mut self, named: &Sourced<RulePath>, tier: Tier) -> Result<()> {
        let path = &self.workspace.join(&named.value.0);
        let origin = &named.origin;
        if path.is_dir() {
            self.add_folder(path, tier, origin)?;
        } else if path.exists() {
            self.add_file(path, tier, origin)?;
        } else {
            let message = format_args!("the rule file {} does not exist", path.display());
            return Err(Error::invalid(message, "correct the path").at(origin));
        }
        // A command that could change the file could lift its denials.
        let protection = PathRule { origin: origin.clone(), ..PathRule::new(PathEffect::Protect, path.clone()) };
        self.values.policy.paths.push(protection);
        Ok(())
    }

    /// The project's allow rules, which need approval.
    pub(super) fn allow_rules_of_project(&self, list_allow_rules: ListAllowRules) -> Result<Vec<Entry>> {
        let mut grants = Vec::new();
        for file in self.values.policy_files.iter().filter(|file| file.tier == Tier::Project) {
            let entry = |Sourced { value, origin }| Sourced { value: Directive::AllowRule(value), origin };
            grants.extend(list_allow_rules(file)?.into_iter().map(entry));
        }
        Ok(grants)
    }

    fn add_folder(&mut self, folder: &Path, tier: Tier, origin: &Origin) -> Result<()> {
        use std::io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
        self.watch(folder);
        let entries = match std::fs::read_dir(folder) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(()),
            // A parent folder is closed to this user, as another user's home is.
            Err(error) if error.kind() == PermissionDenied && folder.symlink_metadata().is_err() => return Ok(()),
            entries => entries.on("list", folder)?,
        };
        let mut files =
            entries.map(|entry| entry.map(|it| it.path()).on("list", folder)).collect::<Result<Vec<_>>>()?;
        // Gemini CLI keeps its sandbox's permissions in `sandbox.toml`, which is not a rule file.
        files.retain(|file| file.extension().is_some_and(|it| it == "toml") && !file.ends_with("sandbox.toml"));
        if files.len() > MAX_FILES {
            return Err(Error::invalid("it is over the limit of 256 rule files", "join some").at(folder.display()));
        }
        files.sort();
        for file in &files {
            let is_unsafe = tier == Tier::Admin && !(is_administrators_alone(folder) && is_administrators_alone(file));
            self.add_file(file, if is_unsafe { Tier::UnsafeAdmin } else { tier }, origin)?;
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, tier: Tier, origin: &Origin) -> Result<()> {
        if self.values.policy_files.iter().any(|file| file.path == path && file.tier >= tier) {
            return Ok(());
        }
        self.watch(path);
        let text = if tier == Tier::UnsafeAdmin { String::new() } else { read_text(path)?.unwrap_or_default() };
        self.values.policy_files.push(RuleFile { path: path.to_owned(), text, tier, origin: origin.clone() });
        Ok(())
    }
}
