//! Which files hold settings, strongest first, and which reader each needs.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, Result};
use cofferdam_os::names::SYSTEM;

use super::dialect::{Author, Reading, dotenv, ours, qwen, read_text, srt};
use super::directive::Directive;
use super::tree::Node;
use super::{Dockerfile, Host, Origin};

/// The most that the kernel passes as one argument, which is how the script reaches the shell.
const MAX_BASHRC: usize = 120 << 10;
pub(super) const TOOL_FOLDERS: [&str; 3] = [".cofferdam", ".qwen", ".gemini"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    Ours,
    Qwen,
    Pi,
    Reeboot,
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
    let folders = TOOL_FOLDERS.map(|folder| workspace.join(folder));
    let in_each = |name: &'static str, format| folders.clone().map(|folder| (folder.join(name), format));
    let listed =
        folders.iter().filter(|_| SYSTEM.is_macos()).flat_map(|folder| std::fs::read_dir(folder).into_iter().flatten());
    let mut profiles: Vec<_> =
        listed.flatten().map(|entry| entry.path()).filter(|file| file.extension().is_some_and(|e| e == "sb")).collect();
    profiles.sort();
    (settings.into_iter().map(|(name, format)| (workspace.join(name), format)))
        .chain(in_each("sandbox.Dockerfile", Format::Dockerfile))
        .chain(in_each("sandbox.bashrc", Format::Bashrc))
        .chain(profiles.into_iter().map(|file| (file, Format::SeatbeltProfile)))
        .map(|(path, format)| Source { path, format, author: Author::Project })
        .collect()
}

pub(super) fn of_user(host: &Host) -> Vec<Source> {
    let (home, qwen, gemini) = (host.home(), host.path_or_home("QWEN_HOME", ".qwen"), host.gemini_folder());
    let pi = host.path_or_home("PI_CODING_AGENT_DIR", ".pi/agent");
    let (to_us, elsewhere) = (Author::User, Author::UserElsewhere);
    let files = [
        (&host.config_folder(), "config.toml", Format::Ours, to_us),
        (&qwen, ".env", Format::Dotenv, elsewhere),
        (&gemini, ".env", Format::Dotenv, elsewhere),
        (&home, ".env", Format::Dotenv, to_us),
        (&qwen, "settings.json", Format::Qwen, elsewhere),
        (&gemini, "settings.json", Format::Qwen, elsewhere),
        (&pi, "extensions/sandbox.json", Format::Pi, elsewhere),
        (&pi, "sandbox.json", Format::Pi, elsewhere),
        (&home, ".reeboot/config.json", Format::Reeboot, elsewhere),
    ];
    let source = |(folder, name, format, author): (&Option<PathBuf>, &str, _, _)| {
        Some(Source { path: folder.as_ref()?.join(name), format, author })
    };
    files.into_iter().filter_map(source).collect()
}

impl Source {
    pub(super) fn read<'a>(&self, host: &'a Host, workspace: &'a Path) -> Result<Reading<'a>> {
        let (path, mut reading) = (&self.path, Reading::new(host, workspace, self.author));
        if self.format == Format::Dotenv {
            return dotenv::read(&mut reading, path).map(|()| reading);
        }
        let Some(text) = read_text(path)? else {
            let missing =
                Error::invalid(format_args!("the settings file {} does not exist", path.display()), "correct the path");
            return if self.format == Format::Any { Err(missing) } else { Ok(reading) };
        };
        let (json, whole) = (|| Node::parse_json(path, &text), Origin::File(path.clone()));
        match if self.format == Format::Any { guess(path, &text) } else { self.format } {
            Format::Ours => ours::read(&mut reading, &Node::parse_toml(path, &text)?)?,
            Format::Qwen => qwen::read(&mut reading, &json()?)?,
            Format::Pi => {
                let root = json()?;
                srt::read(&mut reading, &root)?;
                srt::note_unknown_keys(&mut reading, &root)?;
            }
            Format::Reeboot => srt::read_reeboot(&mut reading, &json()?)?,
            Format::Any => {
                let root = json()?;
                [qwen::read, srt::read, srt::read_implied, srt::read_reeboot]
                    .into_iter()
                    .try_for_each(|read| read(&mut reading, &root))?;
                let has = |keys: &[&str]| keys.iter().any(|key| root.get(key).is_ok_and(|node| node.is_some()));
                if has(&["network", "filesystem"]) && !has(&["tools", "sandbox", "extensions", "security"]) {
                    srt::note_unknown_keys(&mut reading, &root)?;
                }
            }
            Format::Dotenv => dotenv::read(&mut reading, path)?,
            Format::Dockerfile => reading.say(whole, Directive::Dockerfile(Dockerfile { path: path.clone(), text })),
            Format::Bashrc if text.len() > MAX_BASHRC => {
                return Err(Error::invalid(
                    "it is over the limit of 120 KiB",
                    "move most of it into a script that it runs",
                )
                .at(whole));
            }
            Format::Bashrc => reading.say(whole, Directive::Bashrc(text)),
            Format::SeatbeltProfile => reading.say(whole, Directive::SeatbeltProfile(text)),
        }
        Ok(reading)
    }
}

/// `Any` stands for JSON here, whose dialects share no key.
fn guess(path: &Path, text: &str) -> Format {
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
