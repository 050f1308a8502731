//! What every reader shares.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, Result};
use cofferdam_base::files::{decode_text, read_limited};

use crate::settings::directive::{Directive, Entry};
use crate::settings::engine::Dockerfile;
use crate::settings::tree::{Node, nearest};
use crate::settings::{
    EnvRule, Host, Origin, PathEffect, PathRule, ProviderChoice, ProviderKind, RulePath, RunFlags, Sourced,
};

/// For each settings file, Dockerfile and script.
pub(crate) const MAX_FILE: u64 = 1 << 20;

/// Who wrote a source, which decides what it may say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::settings) enum Author {
    /// The user, to us.
    User,
    /// The user, to another tool.
    UserElsewhere,
    Project,
}

/// Something that a source says and that has no effect.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Skipped {
    /// The file and line, or the variable.
    pub origin: String,
    /// The key, or what it would do.
    pub what: String,
    /// Why it was skipped.
    pub why: String,
}

/// What has been read from one source so far.
pub(in crate::settings) struct Reading<'a> {
    pub(in crate::settings) host: &'a Host,
    pub(in crate::settings) workspace: &'a Path,
    pub(in crate::settings) author: Author,
    pub(in crate::settings) entries: Vec<Entry>,
    pub(in crate::settings) skipped: Vec<Skipped>,
}

/// None if there is no such file.
pub(crate) fn read_text(file: &Path) -> Result<Option<String>> {
    use std::io::ErrorKind::{NotADirectory, NotFound};
    match read_limited(file, MAX_FILE).and_then(|bytes| decode_text(&bytes)) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) && !file.is_symlink() => Ok(None),
        Err(error) => {
            Err(Error::invalid(format_args!("cannot read it: {error}"), "fix or remove that file").at(file.display()))
        }
        Ok(text) => Ok(Some(text)),
    }
}

impl<'a> Reading<'a> {
    pub(in crate::settings) fn new(host: &'a Host, workspace: &'a Path, author: Author) -> Self {
        Self { host, workspace, author, entries: Vec::new(), skipped: Vec::new() }
    }

    pub(in crate::settings) fn say(&mut self, origin: Origin, value: Directive) {
        self.entries.push(Sourced { value, origin });
    }

    pub(super) fn unsupported(&mut self, node: &Node, known: &[&str]) {
        if !node.is_blank() {
            let slip = nearest(node.key.rsplit('.').next().unwrap_or_default(), known);
            let why = slip.map_or_else(
                || "Cofferdam does not support it".to_owned(),
                |known| format!("it is unknown; did you mean {known}?"),
            );
            self.skipped.push(Skipped { origin: node.origin().to_string(), what: node.key.clone(), why });
        }
    }

    /// A project's text is left alone, or it could copy the user's secrets into an image's name.
    pub(super) fn expand(&self, text: &str) -> String {
        if self.author == Author::Project { text.to_owned() } else { expand(text, self.host) }
    }

    /// Selects a provider in the words of Qwen Code or Gemini CLI.
    pub(super) fn select(&mut self, origin: &Origin, text: &str) -> Result<()> {
        let is_gvisor = text.trim().eq_ignore_ascii_case("runsc");
        let choice = if is_gvisor { ProviderKind::Docker.into() } else { text.parse()? };
        self.say(origin.clone(), Directive::Provider(choice));
        if is_gvisor {
            self.say(
                origin.clone(),
                Directive::RunFlags(RunFlags { runtime: Some("runsc".into()), ..RunFlags::default() }),
            );
        }
        if choice != ProviderChoice::Only(ProviderKind::None) {
            self.say(origin.clone(), Directive::OpenByDefault);
        }
        Ok(())
    }

    /// The folder that `text` starts from, and the rest of it.
    pub(super) fn anchor<'t>(&self, text: &'t str) -> Result<(PathBuf, &'t str)> {
        match text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            _ if text.trim().is_empty() || text.contains('\0') => {
                Err(Error::invalid(format_args!("{text:?} is not a path"), "write a path, or remove it"))
            }
            Some(rest) => {
                let home =
                    self.host.home().ok_or_else(|| Error::invalid("there is no home folder for ~", "set HOME"))?;
                Ok((home, rest.trim_start_matches('/')))
            }
            None => Ok((self.workspace.to_owned(), text)),
        }
    }

    pub(super) fn path_rule(&self, effect: PathEffect, text: &str) -> Result<PathRule> {
        let (base, rest) = self.anchor(text.strip_suffix("/**").filter(|rest| !rest.is_empty()).unwrap_or(text))?;
        let literal: PathBuf = base.join(rest).components().collect();
        Ok(if rest.contains(['*', '?', '[']) && literal.symlink_metadata().is_err() {
            PathRule { glob: Some(rest.to_owned()), ..PathRule::new(effect, base) }
        } else {
            PathRule::new(effect, literal)
        })
    }

    /// A list of paths in another tool's file, where `.` and `/tmp` are granted already.
    pub(super) fn foreign_paths(&mut self, effect: PathEffect, list: &Node) -> Result<()> {
        for item in list.list()? {
            let rule = self.path_rule(effect, &self.expand(item.text()?)).map_err(|error| item.blame(error))?;
            let is_given = rule.glob.is_none()
                && [self.workspace, Path::new("/tmp"), Path::new("/private/tmp")].contains(&rule.path.as_path());
            if !(effect.is_grant() && is_given) {
                self.say(item.origin(), Directive::Path(rule));
            }
        }
        Ok(())
    }

    pub(super) fn allow_domain(&mut self, item: &Node) -> Result<()> {
        let domain: crate::settings::Domain = item.parse()?;
        domain.check_allowable().map_err(|error| item.blame(error))?;
        self.say(item.origin(), Directive::AllowDomain(domain));
        Ok(())
    }

    /// An empty name is how a template leaves it unset.
    pub(super) fn image(&mut self, node: &Node) -> Result<()> {
        let name = self.expand(node.text()?.trim());
        if !name.is_empty() {
            self.say(node.origin(), Directive::Image(name));
        }
        Ok(())
    }

    pub(super) fn dockerfile(&mut self, node: &Node) -> Result<()> {
        let named = self.expand(node.text()?);
        let (base, rest) = self.anchor(&named).map_err(|error| node.blame(error))?;
        let path: PathBuf = base.join(rest).components().collect();
        match read_text(&path)? {
            Some(text) => self.say(node.origin(), Directive::Dockerfile(Dockerfile { path, text })),
            // A user's file speaks of every project, and not every project has one.
            None if self.author != Author::Project && path.starts_with(self.workspace) => {}
            None => {
                return Err(
                    node.blame(Error::invalid(format_args!("{} does not exist", path.display()), "correct the path"))
                );
            }
        }
        Ok(())
    }

    pub(super) fn rules(&mut self, node: &Node) -> Result<()> {
        let (base, rest) = self.anchor(node.text()?).map_err(|error| node.blame(error))?;
        self.say(node.origin(), Directive::Rules(RulePath(base.join(rest).components().collect())));
        Ok(())
    }

    pub(super) fn build_arguments(&mut self, table: &Node) -> Result<()> {
        for (name, value) in table.unique_fields()? {
            self.say(value.origin(), Directive::BuildArgument(name.to_owned(), self.expand(value.scalar()?)));
        }
        Ok(())
    }
}

pub(super) fn variable_rule(text: &str) -> Result<Directive> {
    Ok(Directive::Env(match text.split_once('=') {
        _ if text.is_empty() || text.starts_with('=') => {
            return Err(Error::invalid("a variable has no name", "write NAME or NAME=VALUE"));
        }
        Some((name, value)) => EnvRule::Set(name.into(), value.into()),
        None => EnvRule::Pass(text.into()),
    }))
}

pub(super) fn whole_number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.trim().parse().map_err(|_| {
        Error::invalid(format_args!("{text:?} is out of range or not a whole number"), "write a whole number above 0")
    })
}

/// Replaces `$NAME`, `${NAME}` and `${NAME:-default}`. What is not set stays as it is written.
pub(in crate::settings) fn expand(text: &str, host: &Host) -> String {
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let plain =
            || piece.split_at(piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()));
        let (reference, rest) = piece.strip_prefix('{').and_then(|inner| inner.split_once('}')).unwrap_or_else(plain);
        let (name, default) =
            reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
        match host.text(name).or(default.map(str::to_owned)) {
            Some(value) => expanded.extend([value.as_str(), rest]),
            None => expanded.extend(["$", piece]),
        }
    }
    expanded
}
