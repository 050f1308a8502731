//! Which files hold settings, strongest first, and which reader each needs.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, Result};
use cofferdam_os::names::SYSTEM;

use super::dialect::{Author, SourceReader, agent_denials, dotenv, ours, qwen, read_text, srt};
use super::directive::Directive;
use super::tree::Node;
use super::{Dockerfile, Host, Origin};

/// The most that the kernel passes as one argument, which is how the script reaches the shell.
const MAX_BASHRC_BYTES: usize = 120 << 10;
pub(super) const TOOL_FOLDERS: [&str; 3] = [".cofferdam", ".qwen", ".gemini"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    Ours,
    Qwen,
    Pi,
    Reeboot,
    /// An agent's own settings, of which only the denials of reads are taken.
    AgentDenials,
    Dotenv,
    Dockerfile,
    Bashrc,
    SeatbeltProfile,
    /// Named by `--settings`: it must exist, and may be in any dialect.
    Any,
}

#[derive(Clone, Debug)]
pub(super) struct Source {
    pub(super) path: PathBuf,
    pub(super) format: Format,
    pub(super) author: Author,
}

pub(super) fn of_project(workspace: &Path) -> Vec<Source> {
    let settings = [
        (".cofferdam/config.toml", Format::Ours),
        (".qwen/.env", Format::Dotenv),
        (".gemini/.env", Format::Dotenv),
        (".env", Format::Dotenv),
        (".qwen/settings.json", Format::Qwen),
        (".gemini/settings.json", Format::Qwen),
        (".pi/sandbox.json", Format::Pi),
    ];
    let source = |path, format| Source { path, format, author: Author::Project };
    let mut sources = Vec::from(settings.map(|(name, format)| source(workspace.join(name), format)));
    let folders = TOOL_FOLDERS.map(|folder| workspace.join(folder));
    for (name, format) in [("sandbox.Dockerfile", Format::Dockerfile), ("sandbox.bashrc", Format::Bashrc)] {
        sources.extend(folders.iter().map(|folder| source(folder.join(name), format)));
    }
    if SYSTEM.is_macos() {
        sources.extend(seatbelt_profiles(&folders).into_iter().map(|file| source(file, Format::SeatbeltProfile)));
    }
    sources
}

/// The `*.sb` files in `folders`, sorted. A folder that cannot be listed has none.
fn seatbelt_profiles(folders: &[PathBuf]) -> Vec<PathBuf> {
    let mut profiles = Vec::new();
    for folder in folders {
        let Ok(entries) = std::fs::read_dir(folder) else { continue };
        let files = entries.flatten().map(|entry| entry.path());
        profiles.extend(files.filter(|file| file.extension().is_some_and(|extension| extension == "sb")));
    }
    profiles.sort();
    profiles
}

pub(super) fn of_user(host: &Host) -> Vec<Source> {
    let home = host.home();
    let qwen = host.path_or_home("QWEN_HOME", ".qwen");
    let gemini = host.gemini_folder();
    let pi = host.path_or_home("PI_CODING_AGENT_DIR", ".pi/agent");
    let files = [
        (&host.config_folder(), "config.toml", Format::Ours, Author::User),
        (&qwen, ".env", Format::Dotenv, Author::UserForOtherTool),
        (&gemini, ".env", Format::Dotenv, Author::UserForOtherTool),
        (&home, ".env", Format::Dotenv, Author::User),
        (&qwen, "settings.json", Format::Qwen, Author::UserForOtherTool),
        (&gemini, "settings.json", Format::Qwen, Author::UserForOtherTool),
        (&pi, "extensions/sandbox.json", Format::Pi, Author::UserForOtherTool),
        (&pi, "sandbox.json", Format::Pi, Author::UserForOtherTool),
        (&home, ".reeboot/config.json", Format::Reeboot, Author::UserForOtherTool),
    ];
    let mut sources = Vec::new();
    for (folder, name, format, author) in files {
        if let Some(folder) = folder {
            sources.push(Source { path: folder.join(name), format, author });
        }
    }
    sources
}

/// The files in which an agent that works in `workspace` may be denied some reads.
pub(super) fn of_agents(host: &Host, workspace: &Path) -> Vec<Source> {
    let users = [host.path_or_home("CLAUDE_CONFIG_DIR", ".claude"), host.path_or_home("QWEN_HOME", ".qwen")];
    let users = users.into_iter().flatten().map(|folder| folder.join("settings.json"));
    let projects = [".claude/settings.json", ".claude/settings.local.json", ".qwen/settings.json"];
    let files = projects.into_iter().map(|name| workspace.join(name)).chain(users);
    files.map(|path| Source { path, format: Format::AgentDenials, author: Author::UserForOtherTool }).collect()
}

impl Source {
    pub(super) fn read<'a>(&self, host: &'a Host, workspace: &'a Path) -> Result<SourceReader<'a>> {
        let path = &self.path;
        let mut reader = SourceReader::new(host, workspace, self.author);
        if self.format == Format::Dotenv {
            dotenv::read(&mut reader, path)?;
            return Ok(reader);
        }
        let Some(text) = read_text(path)? else {
            if self.format == Format::Any {
                let message = format_args!("the settings file {} does not exist", path.display());
                return Err(Error::invalid(message, "correct the path"));
            }
            return Ok(reader);
        };
        let json = || Node::parse_json(path, &text);
        let whole = Origin::File(path.clone());
        let format = if self.format == Format::Any { guess_format(path, &text) } else { self.format };
        match format {
            Format::Ours => ours::read(&mut reader, &Node::parse_toml(path, &text)?)?,
            Format::Qwen => qwen::read(&mut reader, &json()?)?,
            Format::Pi => {
                let root = json()?;
                srt::read(&mut reader, &root)?;
                srt::note_unknown_keys(&mut reader, &root)?;
            }
            Format::Reeboot => srt::read_reeboot(&mut reader, &json()?)?,
            Format::AgentDenials => agent_denials::read(&mut reader, &json()?, &whole)?,
            Format::Any => read_any_json(&mut reader, &json()?)?,
            Format::Dotenv => dotenv::read(&mut reader, path)?,
            Format::Dockerfile => reader.add(whole, Directive::Dockerfile(Dockerfile { path: path.clone(), text })),
            Format::Bashrc if text.len() > MAX_BASHRC_BYTES => {
                return Err(Error::invalid(
                    "it is over the limit of 120 KiB",
                    "move most of it into a script that it runs",
                )
                .at(whole));
            }
            Format::Bashrc => reader.add(whole, Directive::Bashrc(text)),
            Format::SeatbeltProfile => reader.add(whole, Directive::SeatbeltProfile(text)),
        }
        Ok(reader)
    }
}

/// The JSON dialects share no key, so each can read the same file.
fn read_any_json(reader: &mut SourceReader<'_>, root: &Node) -> Result<()> {
    qwen::read(reader, root)?;
    srt::read(reader, root)?;
    srt::read_implied_read_only(reader, root)?;
    srt::read_reeboot(reader, root)?;
    let has_any = |keys: &[&str]| keys.iter().any(|key| root.get(key).is_ok_and(|node| node.is_some()));
    if has_any(&["network", "filesystem"]) && !has_any(&["tools", "sandbox", "extensions", "security"]) {
        srt::note_unknown_keys(reader, root)?;
    }
    Ok(())
}

/// Returns `Format::Any` for JSON, in whichever dialect.
fn guess_format(path: &Path, text: &str) -> Format {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    match name.rsplit('.').next() {
        Some("toml") => Format::Ours,
        Some("json" | "jsonc") => Format::Any,
        Some("env") => Format::Dotenv,
        _ if name.starts_with(".env") => Format::Dotenv,
        _ if text.trim_start().starts_with(['{', '/']) => Format::Any,
        _ => Format::Ours,
    }
}
