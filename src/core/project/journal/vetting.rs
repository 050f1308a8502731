//! An undo writes on the host what commands may have chosen, so protected paths get the same judge as for a command.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cofferdam_base::error::Result;
use cofferdam_policy::boundary::git;
use cofferdam_protocol::Counters;

use super::model::{Body, Difference, Node};
use super::plan::Why;
use super::scope::{Scope, is_gits};
use super::store::Store;
use crate::project::protect::evidence::{Census, Processes};
use crate::project::protect::monitor::ProtectionMonitor;
use crate::project::provenance::ledger::Ledger;
use crate::project::provenance::vet::{self, Version};

/// Stands for a sandbox in which one command has run, once the undo has begun to write.
#[derive(Default)]
pub(super) struct AsCommand(AtomicBool);

impl Processes for AsCommand {
    fn end_all(&self, _: &str) {}

    fn census(&self) -> Census {
        let count = u64::from(self.0.load(Ordering::SeqCst));
        Census { started: count, commands: count, ..Census::default() }
    }

    fn counters(&self) -> Option<Counters> {
        None
    }
}

pub(super) struct Vetting<'a> {
    pub(super) scope: &'a Scope,
    pub(super) monitor: &'a ProtectionMonitor,
    pub(super) processes: Arc<AsCommand>,
    /// Whether an agent asks, which may change only what its commands could.
    pub(super) is_confined: bool,
    /// Whether any of what is undone was done in a sandbox.
    pub(super) is_from_a_sandbox: bool,
}

fn with_version<T>(store: &mut Store, node: &Node, judge: impl FnOnce(Version<'_>) -> Result<T>) -> Result<Option<T>> {
    match &node.body {
        Body::File(id) => judge(Version::of_file(&store.content(id)?, node.mode.into())).map(Some),
        Body::Link(text) => judge(Version::Link(text.as_ref())).map(Some),
        Body::Folder | Body::Object { .. } | Body::Sparse(_) | Body::Unkept { .. } | Body::Skipped { .. } => Ok(None),
    }
}

impl Vetting<'_> {
    pub(super) fn objection(&self, store: &mut Store, change: &Difference, force: bool) -> Option<Why> {
        let (path, scope) = (&change.path, self.scope);
        let is_folder = change.nodes().all(Node::is_folder);
        if self.is_confined && (!scope.is_writable(path) || (!is_folder && scope.forbids_with_folders(path, false))) {
            return Some(Why::NotWritable);
        }
        let node = change.after.as_ref().filter(|_| !force)?;
        // A link, or a folder that is moved, would bring along whatever a command has put at the paths below.
        let is_opaque = node.identity().is_some() || (matches!(node.body, Body::Link(_)) && node.is_suspect);
        let protected = scope.protected_over(path);
        if is_opaque && protected.is_none() && scope.has_rules_in(path) && change.before.is_some() {
            return Some(Why::NotVouchedFor);
        }
        let is_mounted = scope.real(protected?).symlink_metadata().is_ok();
        if (!node.is_suspect && !is_opaque) || node.is_folder() || !is_mounted {
            // What was absent is judged afterwards, as after a command.
            return None;
        }
        if is_gits(path, false) {
            return if self.is_harmless_config(store, change) { None } else { Some(Why::NotVouchedFor) };
        }
        match with_version(store, node, |version| self.monitor.passes(&scope.real(path), version)) {
            Ok(Some(true)) => None,
            Ok(Some(false) | None) => Some(Why::NotVouchedFor),
            Err(error) => Some(Why::Failed(error.to_string())),
        }
    }

    /// Whether `change` gives git's config no entry that could run a program.
    fn is_harmless_config(&self, store: &mut Store, change: &Difference) -> bool {
        let mut entries = |node: &Option<Node>| match &node.as_ref()?.body {
            Body::File(id) => git::config::parse(&store.content(id).ok()?).ok(),
            _ => None,
        };
        let real = self.scope.real(&change.path);
        let Some(folder) = real.parent().filter(|_| real.ends_with("config")) else { return false };
        let (Some(present), Some(wanted)) = (entries(&change.before), entries(&change.after)) else { return false };
        let top = self.scope.real(Path::new(""));
        let is_remote =
            |name: &Vec<u8>| present.iter().any(|it| it.section == "remote" && it.subsection.as_ref() == Some(name));
        // A new address could lead to a repository of a command's, whose hooks a push would run.
        let is_address = |entry: &git::config::Entry| match entry.key.as_str() {
            "remote" | "pushremote" | "pushdefault" => !is_remote(&entry.value) && entry.value != b".",
            key => key.ends_with("url") || key == "worktree",
        };
        let mut added = wanted.iter().filter(|entry| !present.contains(entry));
        added.all(|entry| git::ordinary::is_harmless(entry, folder, &top) && !is_address(entry))
    }

    /// Writes down which of the files to come are the user's, so that no sandbox takes them for its own work.
    pub(super) fn announce(&self, store: &mut Store, changes: &[Difference], force: bool) -> Result<()> {
        let mut entries = Vec::new();
        for Difference { path, after, .. } in changes {
            let is_control = is_gits(path, false)
                && path.iter().any(|step| git::CONTROLS.iter().chain(&["gitdir"]).any(|name| step == *name));
            if let Some(node) = after.as_ref().filter(|node| !node.is_suspect || force)
                && (is_control || path.ends_with(".git") || self.scope.protected_over(path).is_some())
            {
                entries.extend(with_version(store, node, |version| {
                    Ok(vet::restored_version(&self.scope.real(path), version))
                })?);
            }
        }
        self.processes.0.store(self.is_from_a_sandbox, Ordering::SeqCst);
        Ledger::of_restored(&self.scope.state).add(&entries)
    }
}
