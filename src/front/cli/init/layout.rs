//! The files near a project's top, from which its needs are guessed.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cofferdam_base::files::{decode_text, list, read_limited};

/// As deep as `apps/web/package.json`.
const MAX_DEPTH: usize = 2;
const MAX_FOLDERS: usize = 500;
const MAX_FILE_BYTES: u64 = 64 << 20;
const NOT_THE_PROJECTS_OWN: [&str; 11] =
    ["node_modules", "vendor", "venv", "env", "target", "dist", "build", "examples", "docs", "test", "tests"];

pub(super) struct Layout {
    top: PathBuf,
    /// The nearest first. There are no links among them.
    files: Vec<PathBuf>,
}

/// One of those files.
pub(super) struct File {
    /// From the top.
    pub(super) name: String,
    /// Empty if it cannot be read, since it then only leads to no proposal.
    pub(super) text: String,
}

pub(super) fn text_of(file: &Path) -> String {
    read_limited(file, MAX_FILE_BYTES).and_then(|bytes| decode_text(&bytes)).unwrap_or_default()
}

impl Layout {
    pub(super) fn of(top: &Path) -> Result<Self> {
        let mut files = Vec::new();
        let mut folders = vec![top.to_owned()];
        for _ in 0..=MAX_DEPTH {
            let mut below = Vec::new();
            for folder in folders.iter().take(MAX_FOLDERS) {
                let mut entries = if folder == top { list(folder)? } else { list(folder).unwrap_or_default() };
                entries.sort_by(|(one, _), (other, _)| one.cmp(other));
                for (path, kind) in entries {
                    let name = path.file_name().unwrap_or_default().to_string_lossy();
                    if kind.is_file() {
                        files.push(path);
                    } else if kind.is_dir() && !name.starts_with('.') && !NOT_THE_PROJECTS_OWN.contains(&&*name) {
                        below.push(path);
                    }
                }
            }
            folders = below;
        }
        Ok(Self { top: top.to_owned(), files })
    }

    /// The files whose name `is_wanted`.
    pub(super) fn find(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<File> {
        let wanted =
            self.files.iter().filter(|path| path.file_name().and_then(|it| it.to_str()).is_some_and(&is_wanted));
        let read = |path: &PathBuf| File {
            name: path.strip_prefix(&self.top).unwrap_or(path).display().to_string(),
            text: text_of(path),
        };
        wanted.map(read).collect()
    }
}

pub(super) fn is_env_file(name: &str) -> bool {
    name == ".env"
        || name == ".flaskenv"
        || name.starts_with(".env.")
        || name.ends_with(".env")
        || name.starts_with("env.")
}

pub(super) fn is_compose_file(name: &str) -> bool {
    (name.starts_with("compose.") || name.starts_with("docker-compose."))
        && (name.ends_with(".yml") || name.ends_with(".yaml"))
}

pub(super) fn is_python_manifest(name: &str) -> bool {
    ["pyproject.toml", "setup.py", "Pipfile"].contains(&name)
        || (name.starts_with("requirements") && name.ends_with(".txt"))
}
