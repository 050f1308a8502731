//! Answering git's helper: which protected paths the host changes for it, and to what.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{decode_text, look_at};
use cofferdam_base::notice::Notice;
use cofferdam_base::remedy::{Key, Remedy};
use cofferdam_os::identity::Ids;
use cofferdam_os::portable::{DetailsExt, MetadataExt};
use cofferdam_os::stamp::{FileStamp, Stamps};
use cofferdam_policy::boundary::git::ordinary::{holds_nothing_to_protect, is_harmless_hook};
use cofferdam_policy::boundary::{Boundary, Exposure, git, path};
use cofferdam_protocol::git::{Change, Reply};
use serde_json::Value;

use super::baseline::{Baseline, is_of_a_worktree};
use super::item::Item;
use super::watch::Watch;
use crate::outcome::{Denial, DenialKind};
use crate::project::applying::{apply, write_in_place};
use crate::project::provenance::ledger::Ledger;
use crate::project::provenance::vet::{self, Judgement, Version, Vet, git_folder};
use crate::project::quarantine::Quarantine;

const OUTSIDE: &str = "run it outside the sandbox";
/// For each sandbox. Later refusals are neither kept in quarantine nor listed.
const MAX_KEPT: usize = 32;

#[derive(Default)]
pub(super) struct ForGit {
    /// The protected files that the next boundary is drawn from.
    pub(super) deciding: BTreeSet<PathBuf>,
    /// For the result of the command that is running.
    pub(super) denials: Vec<Denial>,
    pub(super) notices: Vec<Notice>,
    kept: usize,
}

/// What a path is to the sandbox.
enum Standing {
    Protected,
    /// Writable, but a mount of its own.
    Pinned,
    Forbidden,
    /// In the checkout, but outside the workspace.
    Beside,
    Other,
}

fn standing(path: &Path, boundary: &Boundary, baseline: &Baseline) -> Result<Standing> {
    let (rules, folder) = (&boundary.rules, path.parent().unwrap_or(path));
    let is_in_a_git_folder = path.strip_prefix(&boundary.top).is_ok_and(|name| name.iter().any(|step| step == ".git"));
    Ok(match (rules.exposure(path), rules.exposure_unprotected(folder)) {
        _ if !path.is_absolute() || path::normalize(path) != path => Standing::Other,
        // What is read there must be the file that the mount protects.
        _ if folder.ancestors().any(Path::is_symlink) => Standing::Other,
        (Exposure::Read, Exposure::Write) if baseline.mount_over(path)?.is_some() => Standing::Protected,
        (Exposure::Write, Exposure::Write) if rules.paths().any(|ruled| ruled.starts_with(path)) => Standing::Pinned,
        (Exposure::Hidden, Exposure::Write) => Standing::Forbidden,
        (Exposure::Read | Exposure::Hidden, _)
            if path.starts_with(&boundary.top) && !path.starts_with(&boundary.workspace) && !is_in_a_git_folder =>
        {
            Standing::Beside
        }
        _ => Standing::Other,
    })
}

impl ForGit {
    /// `named` is as the sandbox names it.
    pub(super) fn answer(&mut self, named: &Path, change: &Change, boundary: &Boundary, watch: &mut Watch) -> Reply {
        let path = &boundary.name_on_host(named);
        let outcome = self.carry_out(path, change, boundary, watch);
        self.reply((path, wanted(change)), outcome, boundary, watch)
    }

    /// Says now what the check after the command would, while git can still be undone. It changes no file.
    pub(super) fn judge(&mut self, named: &[PathBuf], boundary: &Boundary, watch: &mut Watch) -> Reply {
        let paths: BTreeSet<_> = named.iter().map(|name| boundary.name_on_host(name)).collect();
        match first_to_fail(&paths, watch) {
            Ok(None) => Reply::Done,
            Ok(Some(item)) => {
                let outcome = Ok(Outcome::Refused(NOT_COMMITTED.into()));
                self.reply((&item.path, Version::of(Some(&item))), outcome, boundary, watch)
            }
            Err(error) => self.reply((&boundary.workspace, None), Err(error), boundary, watch),
        }
    }

    fn reply(
        &mut self,
        (path, version): (&Path, Option<Version<'_>>),
        outcome: Result<Outcome>,
        boundary: &Boundary,
        watch: &Watch,
    ) -> Reply {
        let shown = boundary.shown(path);
        let (why, remedy) = match outcome {
            Ok(Outcome::Done) => return Reply::Done,
            Ok(Outcome::NotOurs) => return Reply::NotOurs,
            Ok(Outcome::Refused(why)) => {
                let kept = self.keep(path, version, watch).map(|id| format!(" (git's version is {id} in quarantine)"));
                (
                    format!("{shown} is protected, and {why}{}", kept.unwrap_or_default()),
                    Remedy::words(format_args!("{OUTSIDE}, or with ")).then(boundary.grant(Key::AllowWrite, path)),
                )
            }
            Ok(Outcome::Forbidden) => (format!("it would change {shown}, which is forbidden"), Remedy::words(OUTSIDE)),
            Ok(Outcome::Beside) => (
                format!("it would change {shown}, which is outside the workspace"),
                Remedy::words(if boundary.is_for_agent {
                    format!("{OUTSIDE}, or ask the user to start the agent in {}", boundary.shown(&boundary.top))
                } else {
                    format!("give cofferdam -C {}", boundary.shown(&boundary.top))
                }),
            ),
            Err(error) => (error.to_string(), Remedy::words(OUTSIDE)),
        };
        let remedy = if boundary.is_for_agent { remedy.for_model() } else { remedy };
        if self.denials.len() < MAX_KEPT {
            let (target, rule) = (path.display().to_string(), why.clone());
            self.denials.push(Denial { kind: DenialKind::Path, target, rule, remedy: remedy.clone() });
        }
        Reply::Refused { why, remedy: remedy.to_string() }
    }

    /// Puts refused content in quarantine, and returns its id.
    fn keep(&mut self, path: &Path, version: Option<Version<'_>>, watch: &Watch) -> Option<String> {
        let version = version.filter(|version| *version != Version::Absent && self.kept < MAX_KEPT)?;
        self.kept += 1;
        Quarantine::of(&watch.state)
            .keep(path, version)
            .inspect_err(|error| self.notices.push(Notice::warning(error)))
            .ok()
    }

    pub(super) fn carry_out(
        &mut self,
        path: &Path,
        change: &Change,
        boundary: &Boundary,
        watch: &mut Watch,
    ) -> Result<Outcome> {
        let done = |result: std::io::Result<()>| result.map(|()| Outcome::Done).on("change", path);
        match (standing(path, boundary, &watch.baseline)?, change) {
            (Standing::Protected | Standing::Pinned, Change::Intend) => Ok(Outcome::Done),
            (Standing::Protected, _) => self.change_protected(path, change, watch),
            // Only an empty one goes, in which nothing is left to protect.
            (Standing::Pinned, Change::RemoveFolder) => done(apply(path, None, change)),
            // We may be root, and must write nothing for commands that they could not.
            (Standing::Pinned, Change::Write { content, mode })
                if let Some(found) = look_at(path)?
                    && (Ids::current().uid != 0
                        || (found.uid() == boundary.identity.uid && found.mode() & 0o6000 == 0)) =>
            {
                done(write_in_place(path, FileStamp::from(&found), content, *mode))
            }
            (Standing::Pinned | Standing::Other, _) => Ok(Outcome::NotOurs),
            (Standing::Forbidden, _) => Ok(Outcome::Forbidden),
            (Standing::Beside, _) => Ok(Outcome::Beside),
        }
    }

    fn change_protected(&mut self, path: &Path, change: &Change, watch: &mut Watch) -> Result<Outcome> {
        let present = Item::at(path).on("read", path)?;
        match (wanted(change), Version::of(present.as_ref())) {
            (Some(new), Some(old)) if new == old => return Ok(Outcome::Done),
            (Some(new), Some(old)) => {
                if let Some(why) = self.objection(path, (old, new), watch)? {
                    return Ok(Outcome::Refused(why));
                }
            }
            (Some(_), None) => return Ok(Outcome::Refused("what is there cannot be read".into())),
            // An empty folder says nothing, but one in a file's place would.
            (None, _) if self.deciding.contains(path) => return Ok(Outcome::Refused(DECIDES.into())),
            (None, _) if git_folder_over(path, &watch.baseline).is_some() => {
                return Ok(Outcome::Refused(STEERS.into()));
            }
            (None, _) => {}
        }
        let mount = watch.baseline.mounted.get(path).copied();
        let judged = present.as_ref().map(|item| FileStamp::from(&item.found));
        let is_plain_file = present.is_some_and(|it| it.found.is_file() && it.found.nlink() == 1);
        match (change, mount) {
            (Change::Write { content, mode }, Some(_)) if is_plain_file && let Some(judged) = judged => {
                write_in_place(path, judged, content, *mode).on("write", path)?
            }
            (_, Some(file)) => {
                // First, so that no sandbox, dead or alive, goes on taking the path for covered.
                Ledger::of_removed(&watch.state).add(&[vet::removed_entry(path, &file)])?;
                apply(path, judged, change).on("change", path)?;
                watch.baseline.reopen(path);
            }
            (_, None) => apply(path, judged, change).on("change", path)?,
        }
        Ok(Outcome::Done)
    }

    /// Why `old` may not become `new`. If it may, all that must be written down first has been.
    fn objection(
        &mut self,
        path: &Path,
        (old, new): (Version<'_>, Version<'_>),
        watch: &mut Watch,
    ) -> Result<Option<String>> {
        let baseline = &watch.baseline;
        if baseline.git_protected.contains(path) {
            let may_go = new == Version::Absent && path.parent() != Some(&baseline.top);
            return Ok((!may_go).then(|| "it says where a git folder is".into()));
        }
        if new == Version::Absent && is_of_a_worktree(path) && baseline.mounted.contains_key(path) {
            return Ok(match git::checkout_of(path.parent().unwrap_or(path))? {
                Some(checkout) if look_at(&checkout.join(".git"))?.is_some() => {
                    Some(format!("its worktree {} still exists", checkout.display()))
                }
                Some(_) | None => None,
            });
        }
        if let Some(folder) = git_folder_over(path, baseline) {
            return objection_to_control(path, folder, (old, new), watch);
        }
        if self.deciding.contains(path) || drops_our_hook(path, old, new) {
            return Ok(Some(DECIDES.into()));
        }
        let earlier = watch.note_commits()?;
        let vet = Vet::new(&watch.baseline, &earlier, &watch.host, &watch.state);
        if !vet.version(path, new)? {
            return Ok(Some(if new == Version::Absent { NOT_REMOVED } else { NOT_COMMITTED }.into()));
        }
        if old != Version::Absent && !vet.is_known(path, old)? && !vet.is_committed(path, old)? {
            let id = Quarantine::of(&watch.state).keep(path, old)?;
            self.notices.push(Notice::info(format_args!(
                "git changed {}, which was not committed; `cofferdam quarantine restore {id} --force` brings it back",
                path.display()
            )));
        }
        let mut entries = Vec::new();
        for version in [old, new] {
            entries.extend((!vet.is_known(path, version)?).then(|| version.entry(path)));
        }
        Ledger::of_versions(&watch.state, &watch.baseline.top).add(&entries)?;
        if let Version::Link(text) = new {
            // No mount is on what it leads to.
            let target = path::resolve(&path.with_file_name("").join(text))?.real;
            if watch.baseline.could_write(&target) {
                watch.baseline.absent.insert(target, true);
            }
        }
        Ok(None)
    }
}

/// Of the files at protected paths that are only watched, the first that may not stay.
fn first_to_fail(paths: &BTreeSet<PathBuf>, watch: &mut Watch) -> Result<Option<Item>> {
    let earlier = watch.note_commits()?;
    let baseline = &watch.baseline;
    let vet = Vet::new(baseline, &earlier, &watch.host, &watch.state);
    for (top, is_protected) in &baseline.absent {
        let is_written = *is_protected && paths.iter().any(|path| path.starts_with(top));
        // What lies in a git folder, or behind a link, is left to the check after the command.
        if !is_written || git_folder_over(top, baseline).is_some() || top.ancestors().skip(1).any(Path::is_symlink) {
            continue;
        }
        for item in Item::all_at(top, &mut Stamps::default()).on("look at", top)? {
            let is_in_question = paths.contains(&item.path) && !item.found.is_dir();
            let may_stay = !is_in_question || item.is_accepted(baseline) || baseline.is_granted(&item.path, top);
            if !may_stay && vet.content(&item, None)? != Judgement::Passes {
                return Ok(Some(item));
            }
        }
    }
    Ok(None)
}

const NOT_COMMITTED: &str = "no commit from outside the sandbox has this version of it";
const NOT_REMOVED: &str = "no commit from outside the sandbox removes it";
const STEERS: &str = "it steers git on the host";
const DECIDES: &str = "it decides what the next sandbox allows";

pub(in crate::project) enum Outcome {
    Done,
    NotOurs,
    Refused(String),
    Forbidden,
    Beside,
}

/// The git folder that `path` is a control of, or is in one of.
fn git_folder_over<'a>(path: &'a Path, baseline: &Baseline) -> Option<&'a Path> {
    path.ancestors().find(|folder| {
        let name = path.strip_prefix(folder).unwrap_or(path);
        baseline.git_protected.contains(*folder)
            && git::CONTROLS.iter().chain(&["gitdir"]).any(|control| name.starts_with(control))
    })
}

/// None for a change to a folder.
fn wanted(change: &Change) -> Option<Version<'_>> {
    match change {
        Change::Write { content, mode } => Some(Version::of_file(content, *mode)),
        Change::Link(text) => Some(Version::Link(text)),
        Change::Remove => Some(Version::Absent),
        Change::Intend | Change::MakeFolder { .. } | Change::RemoveFolder => None,
    }
}

/// With a commit from before `cofferdam init`, a command could have the agent's next ones run on the host.
fn drops_our_hook(path: &Path, old: Version<'_>, new: Version<'_>) -> bool {
    if path.extension().is_none_or(|ending| ending != "json") {
        return false;
    }
    match (strings_naming_us(old), strings_naming_us(new)) {
        (Some(old), Some(new)) => !old.is_subset(&new),
        (Some(old), None) => !old.is_empty(),
        // No agent can have taken a hook from a file that does not parse.
        (None, _) => false,
    }
}

/// The keys and values of a JSON file that name Cofferdam. None if it does not parse.
fn strings_naming_us(version: Version<'_>) -> Option<BTreeSet<String>> {
    let text = decode_text(version.text().unwrap_or_default()).ok()?;
    let mut pending: Vec<Value> = vec![jsonc_parser::parse_to_serde_value(&text, &Default::default()).ok()?];
    let mut found = BTreeSet::new();
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) if text.contains("cofferdam") => {
                found.insert(text);
            }
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => {
                for (key, value) in fields {
                    pending.extend([Value::String(key), value]);
                }
            }
            _ => {}
        }
    }
    Some(found)
}

fn objection_to_control(
    path: &Path,
    folder: &Path,
    (old, new): (Version<'_>, Version<'_>),
    watch: &Watch,
) -> Result<Option<String>> {
    let is_harmless = |version: Version<'_>| {
        version == Version::Absent || version.text().is_some_and(|text| is_harmless_hook(path, text))
    };
    // A hook may be a link to a sample that is there.
    let is_sample = path.extension().is_some() && old != Version::Absent;
    let is_config = ["config", "config.worktree"].iter().any(|name| *path == folder.join(name));
    match (old, new) {
        _ if path.parent() == Some(&folder.join("hooks")) && is_harmless(old) && is_harmless(new) && !is_sample => {
            Ok(None)
        }
        _ if is_config && let (Some(old), Some(new)) = (old.text(), new.text()) => {
            objection_to_config((old, new), folder, watch)
        }
        _ => Ok(Some(STEERS.into())),
    }
}

fn objection_to_config((old, new): (&[u8], &[u8]), folder: &Path, watch: &Watch) -> Result<Option<String>> {
    let (top, home) = (&watch.baseline.top, watch.host.home());
    let added = match git_folder::config_change(old, new, folder, top) {
        Ok(added) => added,
        Err(why) => return Ok(Some(why)),
    };
    let config = git::config::Config::of(added);
    // The check after the command sees to those that this sandbox can write.
    for remote in git::local_remotes(&config, top, home.as_deref()) {
        let real = path::resolve(&remote)?.real;
        if !watch.baseline.could_write(&real)
            && watch.host.writable_places().hold(&real).on("look at", &real)?
            && !holds_nothing_to_protect(&git::folder_of(&real)?.unwrap_or(real.clone()), &real)?
        {
            return Ok(Some(format!("a push would run the hooks of {}, which a sandbox has had", real.display())));
        }
    }
    // A remote that a command has set must never be asked to vouch for a file.
    let had = git::config::Config::of(git::config::parse(old).unwrap_or_default());
    let is_new = |address: &&[u8]| !had.values("remote", "url").any(|known| known == *address);
    let addresses: Vec<_> = config.values("remote", "url").filter(is_new).map(vet::address_entry).collect();
    Ledger::of_sandboxes(&watch.state, &watch.baseline.top).add(&addresses).map(|()| None)
}
