//! Agents' own tools: what rules call them, and which files they touch.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::boundary::{Access, Boundary, Exposure, PrivateFolder};
use crate::error::Result;
use crate::outcome::{Denial, DenialKind};

pub(super) const SHELL: &str = "run_shell_command";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileUse {
    Read,
    Write,
}

/// Each under its name in Gemini CLI, which is the one that rules use, and then its other names.
const TOOLS: &[(&[&str], Option<FileUse>)] = &[
    (&[SHELL, "Bash"], None),
    (&["write_file", "Write"], Some(FileUse::Write)),
    (&["replace", "edit", "Edit", "MultiEdit", "NotebookEdit"], Some(FileUse::Write)),
    (&["read_file", "Read", "NotebookRead"], Some(FileUse::Read)),
    (&["read_many_files"], Some(FileUse::Read)),
    (&["list_directory", "LS"], Some(FileUse::Read)),
    (&["glob", "Glob"], Some(FileUse::Read)),
    (&["grep_search", "search_file_content", "Grep"], Some(FileUse::Read)),
    (&["web_fetch", "WebFetch"], None),
    (&["google_web_search", "web_search", "WebSearch"], None),
];

const PATH_KEYS: [&str; 7] = ["file_path", "absolute_path", "notebook_path", "path", "dir_path", "paths", "include"];

/// In the home folder: where agents keep plans, notes and long outputs for themselves.
const AGENTS_OWN: [&str; 6] =
    [".claude/plans", ".claude/projects", ".claude/todos", ".gemini/tmp", ".qwen/projects", ".qwen/tmp"];

/// The name that rules know a tool by, and how it uses files.
pub(super) fn identify(name: &str) -> (&str, Option<FileUse>) {
    TOOLS
        .iter()
        .find(|(names, _)| names.contains(&name))
        .map_or((name, None), |(names, file_use)| (names[0], *file_use))
}

pub(super) fn paths(input: &Value) -> Vec<&str> {
    let values = PATH_KEYS.iter().filter_map(|key| input.get(key));
    values
        .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
        .filter_map(Value::as_str)
        .collect()
}

pub(super) fn locate(path: &str, cwd: &Path, home: &Path) -> PathBuf {
    Path::new(path).strip_prefix("~").map_or_else(|_| cwd.join(path), |rest| home.join(rest))
}

/// The tool runs on the host, so what a sandbox merely replaces with its own is out of bounds too.
pub(super) fn denial(path: &Path, file_use: FileUse, boundary: &Boundary) -> Result<Option<Denial>> {
    let (real, found) = (boundary.real_path(path)?, boundary.explain(path)?);
    let is_permitted = match boundary.rules.exposure(&real) {
        _ if found.access == Access::ReadWrite => true,
        Exposure::Private(PrivateFolder::Tmp) => true,
        Exposure::Private(PrivateFolder::Home) => {
            AGENTS_OWN.iter().any(|folder| real.starts_with(boundary.home.join(folder)))
        }
        exposure => exposure.shows_host() && file_use == FileUse::Read,
    };
    let (rule, remedy) = (format!("{} ({})", found.rule, found.origin), found.remedy.unwrap_or_default());
    Ok((!is_permitted).then_some(Denial { kind: DenialKind::Path, target: found.target, rule, remedy }))
}
