//! The state and the helpers that all dialects share.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, Result};
use cofferdam_base::files::{decode_text, read_limited};

use crate::settings::directive::{Directive, Entry};
use crate::settings::engine::Dockerfile;
use crate::settings::tree::{Node, nearest};
use crate::settings::{
    EnvRule, Host, Origin, PathEffect, PathRule, ProviderChoice, ProviderKind, RulePath, RunFlags, Sourced,
};

/// The size limit of each settings file, Dockerfile and script.
pub(crate) const MAX_FILE_BYTES: u64 = 1 << 20;

/// Who wrote a source, which decides what it may say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::settings) enum Author {
    /// The user, in settings that are meant for Cofferdam.
    User,
    /// The user, in another tool's settings.
    UserForOtherTool,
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

impl Skipped {
    pub(in crate::settings) fn entry(entry: &Entry, why: &str) -> Self {
        Self { origin: entry.origin.to_string(), what: entry.value.redacted(), why: why.to_owned() }
    }
}

/// Collects the directives of one source, and what was skipped in it.
pub(in crate::settings) struct SourceReader<'a> {
    pub(in crate::settings) host: &'a Host,
    pub(in crate::settings) workspace: &'a Path,
    pub(in crate::settings) author: Author,
    pub(in crate::settings) entries: Vec<Entry>,
    pub(in crate::settings) skipped: Vec<Skipped>,
}

/// Returns `None` if there is no such file.
pub(crate) fn read_text(file: &Path) -> Result<Option<String>> {
    use std::io::ErrorKind::{NotADirectory, NotFound};
    match read_limited(file, MAX_FILE_BYTES).and_then(|bytes| decode_text(&bytes)) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) && !file.is_symlink() => Ok(None),
        Err(error) => {
            Err(Error::invalid(format_args!("cannot read it: {error}"), "fix or remove that file").at(file.display()))
        }
        Ok(text) => Ok(Some(text)),
    }
}

impl<'a> SourceReader<'a> {
    pub(in crate::settings) fn new(host: &'a Host, workspace: &'a Path, author: Author) -> Self {
        Self { host, workspace, author, entries: Vec::new(), skipped: Vec::new() }
    }

    pub(in crate::settings) fn add(&mut self, origin: Origin, value: Directive) {
        self.entries.push(Sourced { value, origin });
    }

    pub(super) fn skip_unsupported(&mut self, node: &Node, known: &[&str]) {
        if node.is_blank() {
            return;
        }
        let name = node.key.rsplit('.').next().unwrap_or_default();
        let why = match nearest(name, known) {
            Some(known) => format!("it is unknown; did you mean {known}?"),
            None => "Cofferdam does not support it".to_owned(),
        };
        self.skipped.push(Skipped { origin: node.origin().to_string(), what: node.key.clone(), why });
    }

    /// Expands variables. A project's text is left alone, or it could copy the user's secrets into an image's name.
    pub(super) fn expand(&self, text: &str) -> String {
        if self.author == Author::Project { text.to_owned() } else { expand(text, self.host) }
    }

    /// Selects a provider in the words of Qwen Code or Gemini CLI, and returns it.
    pub(super) fn select_provider(&mut self, origin: &Origin, text: &str) -> Result<ProviderChoice> {
        let is_gvisor = text.trim().eq_ignore_ascii_case("runsc");
        let choice = if is_gvisor { ProviderKind::Docker.into() } else { text.parse()? };
        self.add(origin.clone(), Directive::Provider(choice));
        if is_gvisor {
            self.add(
                origin.clone(),
                Directive::RunFlags(RunFlags { runtime: Some("runsc".into()), ..RunFlags::default() }),
            );
        }
        Ok(choice)
    }

    /// Splits a path into the folder that it starts from (the home folder for `~`, else the workspace) and the rest.
    pub(super) fn split_base<'t>(&self, text: &'t str) -> Result<(PathBuf, &'t str)> {
        if text.trim().is_empty() || text.contains('\0') {
            return Err(Error::invalid(format_args!("{text:?} is not a path"), "write a path, or remove it"));
        }
        match text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => {
                let home =
                    self.host.home().ok_or_else(|| Error::invalid("there is no home folder for ~", "set HOME"))?;
                Ok((home, rest.trim_start_matches('/')))
            }
            None => Ok((self.workspace.to_owned(), text)),
        }
    }

    pub(super) fn path_rule(&self, effect: PathEffect, text: &str) -> Result<PathRule> {
        let (base, rest) = self.split_base(text.strip_suffix("/**").filter(|rest| !rest.is_empty()).unwrap_or(text))?;
        let literal: PathBuf = base.join(rest).components().collect();
        Ok(if rest.contains(['*', '?', '[']) && literal.symlink_metadata().is_err() {
            PathRule { glob: Some(rest.to_owned()), ..PathRule::new(effect, base) }
        } else {
            PathRule::new(effect, literal)
        })
    }

    /// A list of paths in another tool's file, where `.` and `/tmp` are granted already.
    pub(super) fn add_foreign_paths(&mut self, effect: PathEffect, list: &Node) -> Result<()> {
        for item in list.list()? {
            let rule = self.path_rule(effect, &self.expand(item.text()?)).map_err(|error| item.locate(error))?;
            let is_granted_already = rule.glob.is_none()
                && [self.workspace, Path::new("/tmp"), Path::new("/private/tmp")].contains(&rule.path.as_path());
            if !(effect.is_grant() && is_granted_already) {
                self.add(item.origin(), Directive::Path(rule));
            }
        }
        Ok(())
    }

    pub(super) fn add_allowed_domain(&mut self, item: &Node) -> Result<()> {
        let domain: crate::settings::Domain = item.parse()?;
        domain.check_allowable().map_err(|error| item.locate(error))?;
        self.add(item.origin(), Directive::AllowDomain(domain));
        Ok(())
    }

    /// An empty name is how a template leaves it unset.
    pub(super) fn add_image(&mut self, node: &Node) -> Result<()> {
        let name = self.expand(node.text()?.trim());
        if !name.is_empty() {
            self.add(node.origin(), Directive::Image(name));
        }
        Ok(())
    }

    pub(super) fn add_dockerfile(&mut self, node: &Node) -> Result<()> {
        let named = self.expand(node.text()?);
        let (base, rest) = self.split_base(&named).map_err(|error| node.locate(error))?;
        let path: PathBuf = base.join(rest).components().collect();
        match read_text(&path)? {
            Some(text) => self.add(node.origin(), Directive::Dockerfile(Dockerfile { path, text })),
            // The user's settings apply to every project, and not every project has that Dockerfile.
            None if self.author != Author::Project && path.starts_with(self.workspace) => {}
            None => {
                return Err(
                    node.locate(Error::invalid(format_args!("{} does not exist", path.display()), "correct the path"))
                );
            }
        }
        Ok(())
    }

    pub(super) fn add_rule_path(&mut self, node: &Node) -> Result<()> {
        let (base, rest) = self.split_base(node.text()?).map_err(|error| node.locate(error))?;
        self.add(node.origin(), Directive::Rules(RulePath(base.join(rest).components().collect())));
        Ok(())
    }

    pub(super) fn add_build_arguments(&mut self, table: &Node) -> Result<()> {
        for (name, value) in table.unique_fields()? {
            self.add(value.origin(), Directive::BuildArgument(name.to_owned(), self.expand(value.scalar()?)));
        }
        Ok(())
    }
}

pub(super) fn variable_rule(text: &str) -> Result<Directive> {
    if text.is_empty() || text.starts_with('=') {
        return Err(Error::invalid("a variable has no name", "write NAME or NAME=VALUE"));
    }
    let rule = match text.split_once('=') {
        Some((name, value)) => EnvRule::Set(name.into(), value.into()),
        None => EnvRule::Pass(text.into()),
    };
    Ok(Directive::Env(rule))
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
        let braced = piece.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (reference, rest) = braced.unwrap_or_else(|| {
            let name_end = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
            piece.split_at(name_end)
        });
        let (name, default) =
            reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
        match host.text(name).or(default.map(str::to_owned)) {
            Some(value) => expanded.extend([value.as_str(), rest]),
            None => expanded.extend(["$", piece]),
        }
    }
    expanded
}
