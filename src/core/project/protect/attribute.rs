//! The second stage of a check: who can have made each change. It reads nothing.

use std::path::PathBuf;

use cofferdam_os::stamp::CLOCK_LAG;

use super::baseline::{Baseline, Fingerprint};
use super::evidence::Suspicion;
use super::observe::{FileFacts, FileKind, ObservedChange, ObservedFile, ObservedHead};
use super::scan::{Arrival, Change};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Author {
    /// It does not matter: the file is as it was accepted, or the user has allowed writing it.
    Irrelevant,
    /// The sandbox cannot have done it.
    User,
    /// The sandbox can have done it. So can the user, but nothing shows that.
    Sandbox,
}

pub(super) struct AttributedChange {
    pub(super) change: Change,
    /// What is at the change's own path.
    pub(super) kind: Option<FileKind>,
    /// For a link that is gone and for an `.env` file, which have no `files`.
    pub(super) author: Author,
    pub(super) files: Vec<AttributedFile>,
    pub(super) head: Option<ObservedHead>,
}

pub(super) struct AttributedFile {
    pub(super) path: PathBuf,
    pub(super) fingerprint: Fingerprint,
    pub(super) author: Author,
}

pub(super) fn attribute(observed: ObservedChange, suspicion: Suspicion, baseline: &Baseline) -> AttributedChange {
    let mut files = Vec::new();
    if let Some(top) = &observed.top {
        for file in observed.files {
            let author = author_of_file(&file, &observed.change, top, suspicion, baseline);
            files.push(AttributedFile { path: file.path, fingerprint: file.fingerprint, author });
        }
    }
    let author = match (&observed.change, &observed.top) {
        (Change::Relinked { .. }, None) => author_of_removal(observed.parent.as_ref(), suspicion),
        (Change::EnvFile { path, arrival, .. }, Some(file)) => {
            sandbox_if(baseline.could_write(path) && could_have_filled(suspicion, file, *arrival))
        }
        (Change::Listed(path), Some(_)) => sandbox_if(baseline.could_write(path) && suspicion != Suspicion::Nobody),
        _ => Author::Irrelevant,
    };
    let kind = observed.top.map(|top| top.kind);
    AttributedChange { change: observed.change, kind, author, files, head: observed.head }
}

fn author_of_file(
    file: &ObservedFile,
    change: &Change,
    top: &FileFacts,
    suspicion: Suspicion,
    baseline: &Baseline,
) -> Author {
    let is_accepted = baseline.has_accepted(&file.path, &file.fingerprint);
    let was_there = baseline.accepted.get(&file.path).is_some_and(|known| known.file == file.fingerprint.file);
    let is_suspect_in = |top: &FileFacts| {
        let has_done_it = if was_there {
            could_have_edited(suspicion, &file.facts)
        } else {
            could_have_placed(suspicion, &file.facts, top)
        };
        has_done_it && baseline.could_write(&file.path)
    };
    match change {
        Change::Relinked { .. } => sandbox_if(is_suspect_in(top)),
        _ if is_accepted => Author::Irrelevant,
        Change::Uncovered { path, .. } | Change::StrayPointer(path) if baseline.is_granted(&file.path, path) => {
            Author::Irrelevant
        }
        // Whoever adds `HEAD` turns the checkout's own `config` and `hooks` into git's.
        Change::CheckoutIsGitFolder(_) => {
            sandbox_if(is_suspect_in(&file.facts) || could_have_placed(suspicion, top, top))
        }
        _ => sandbox_if(is_suspect_in(top)),
    }
}

/// What is gone has no time of its own, but its folder has.
fn author_of_removal(folder: Option<&FileFacts>, suspicion: Suspicion) -> Author {
    match folder {
        Some(folder) => sandbox_if(suspicion.allows_writing() && could_have_edited(suspicion, folder)),
        None => Author::User,
    }
}

/// Whether a file of secrets can have its content from the sandbox.
fn could_have_filled(suspicion: Suspicion, file: &FileFacts, arrival: Arrival) -> bool {
    match (arrival, suspicion) {
        (Arrival::ByUser, _) => false,
        // The first bytes of a file are always counted.
        (Arrival::Filled, Suspicion::NoWritesSince(_) | Suspicion::NoNewFilesSince(_)) => false,
        _ => could_have_placed(suspicion, file, file),
    }
}

fn sandbox_if(is_suspect: bool) -> Author {
    if is_suspect { Author::Sandbox } else { Author::User }
}

/// Whether the sandbox can have changed a file that was seen at its path before.
fn could_have_edited(suspicion: Suspicion, file: &FileFacts) -> bool {
    match suspicion {
        Suspicion::Nobody => false,
        Suspicion::Jobs | Suspicion::Command | Suspicion::NoNewFilesSince(_) => true,
        // Only writes to regular files are counted.
        Suspicion::NoWritesSince(_) => file.kind != FileKind::File,
        Suspicion::Until(end) => end.could_stamp(file.changed),
    }
}

/// Whether the sandbox can have put `file` where it is. `top` is the new path that holds it, or the file itself.
fn could_have_placed(suspicion: Suspicion, file: &FileFacts, top: &FileFacts) -> bool {
    match suspicion {
        Suspicion::Nobody => false,
        Suspicion::Jobs | Suspicion::Command => true,
        Suspicion::NoWritesSince(_) | Suspicion::NoNewFilesSince(_) if file.kind != FileKind::File => true,
        // A job can have moved or linked an older file into place, but cannot have filled a new one.
        Suspicion::NoWritesSince(since) | Suspicion::NoNewFilesSince(since) => {
            // A file that is stamped with the very tick of `since` is new only if it was in place at once.
            let is_from_that_tick = file.born + CLOCK_LAG > since && top.changed < since + 2 * CLOCK_LAG;
            let is_new = file.born > since || is_from_that_tick;
            !is_new
        }
        Suspicion::Until(end) => {
            end.could_stamp(file.born) && (end.could_stamp(top.changed) || end.could_stamp(top.born))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::Author::{Irrelevant, Sandbox, User};
    use super::*;
    use crate::project::protect::baseline::WriteAccess;
    use crate::project::protect::evidence::Ending;

    const FILE: &str = "/project/.claude/settings.json";

    fn at(second: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(second)
    }

    fn facts(born: u64, changed: u64) -> FileFacts {
        FileFacts { kind: FileKind::File, born: at(born), changed: at(changed) }
    }

    fn until(second: u64) -> Suspicion {
        Suspicion::Until(Ending { time: at(second), pause: None })
    }

    fn writable_project() -> Baseline {
        Baseline { write_access: [("/project".into(), WriteAccess::Yes)].into(), ..Baseline::default() }
    }

    fn uncovered() -> Change {
        Change::Uncovered { path: "/project/.claude".into(), git_folder: None }
    }

    /// Of `FILE`, which has the inode 1 and the content "new".
    fn author(change: Change, top: FileFacts, facts: FileFacts, suspicion: Suspicion, baseline: &Baseline) -> Author {
        let file = ObservedFile { path: FILE.into(), facts, fingerprint: Fingerprint::for_test(1, "new") };
        let observed = ObservedChange { change, top: Some(top), files: vec![file], parent: None, head: None };
        attribute(observed, suspicion, baseline).files[0].author
    }

    #[test]
    fn a_new_file_is_the_users_only_if_the_evidence_rules_the_sandbox_out() {
        let quiet = Suspicion::NoWritesSince(at(50));
        let paused = Suspicion::Until(Ending { time: at(50), pause: Some((at(20), at(30))) });
        let link = FileFacts { kind: FileKind::Other, ..facts(60, 60) };
        for (what, suspicion, top, file, expected) in [
            ("nothing ran", Suspicion::Nobody, facts(60, 60), facts(60, 60), User),
            ("a command ran", Suspicion::Command, facts(60, 60), facts(60, 60), Sandbox),
            ("a job wrote", Suspicion::Jobs, facts(60, 60), facts(60, 60), Sandbox),
            ("made while jobs wrote nothing", quiet, facts(60, 60), facts(60, 60), User),
            ("older, so perhaps moved by a job", quiet, facts(60, 60), facts(40, 60), Sandbox),
            ("from that very tick, and in place", quiet, facts(50, 50), facts(50, 50), User),
            ("from that very tick, and moved later", quiet, facts(60, 60), facts(50, 60), Sandbox),
            ("a link, which takes no write", quiet, link, link, Sandbox),
            ("made before the sandbox ended", until(50), facts(40, 40), facts(40, 40), Sandbox),
            ("made after it ended", until(50), facts(40, 60), facts(60, 60), User),
            ("an old file in a folder from after it ended", until(50), facts(60, 60), facts(40, 60), User),
            ("touched after it ended", until(50), facts(40, 60), facts(40, 60), Sandbox),
            ("made during a pause", paused, facts(25, 25), facts(25, 25), User),
        ] {
            assert_eq!(author(uncovered(), top, file, suspicion, &writable_project()), expected, "{what}");
        }
    }

    #[test]
    fn an_accepted_file_matters_again_once_it_has_changed() {
        let quiet = Suspicion::NoWritesSince(at(50));
        let edited = facts(10, 60);
        for (what, inode, content, suspicion, expected) in [
            ("unchanged", 1, "new", Suspicion::Command, Irrelevant),
            ("saved again as it was", 2, "new", Suspicion::Command, Irrelevant),
            ("edited during a command", 1, "old", Suspicion::Command, Sandbox),
            ("edited while jobs wrote nothing", 1, "old", quiet, User),
            ("replaced by an old file while jobs wrote nothing", 2, "old", quiet, Sandbox),
            ("edited after the sandbox ended", 1, "old", until(50), User),
            ("edited before it ended", 1, "old", until(70), Sandbox),
        ] {
            let mut baseline = writable_project();
            baseline.accepted.insert(FILE.into(), Fingerprint::for_test(inode, content));
            assert_eq!(author(uncovered(), edited, edited, suspicion, &baseline), expected, "{what}");
        }
    }

    #[test]
    fn a_command_is_blamed_only_where_it_can_write_and_was_not_allowed_to() {
        let new = facts(60, 60);
        for (access, expected) in
            [(WriteAccess::No, User), (WriteAccess::Yes, Sandbox), (WriteAccess::Granted, Irrelevant)]
        {
            let mut baseline = writable_project();
            baseline.write_access.insert(FILE.into(), access);
            assert_eq!(author(uncovered(), new, new, Suspicion::Command, &baseline), expected, "{access:?}");
        }
    }

    #[test]
    fn whoever_adds_a_head_answers_for_the_controls_beside_it() {
        let users_file = facts(60, 60);
        for (head, expected) in [(facts(40, 40), Sandbox), (facts(60, 60), User)] {
            let change = Change::CheckoutIsGitFolder("/project".into());
            assert_eq!(author(change, head, users_file, until(50), &writable_project()), expected, "{head:?}");
        }
    }

    #[test]
    fn a_removed_link_goes_by_its_folder() {
        let folder = |changed| Some(FileFacts { kind: FileKind::Folder, ..facts(1, changed) });
        for (what, suspicion, parent, expected) in [
            ("a command ran", Suspicion::Command, folder(60), Sandbox),
            ("jobs wrote nothing", Suspicion::NoWritesSince(at(50)), folder(60), User),
            ("before the sandbox ended", until(50), folder(40), Sandbox),
            ("after it ended", until(50), folder(60), User),
            ("the folder is gone too", Suspicion::Command, None, User),
        ] {
            let change = Change::Relinked { link: "/project/.claude".into(), text: "shared".into() };
            let observed = ObservedChange { change, top: None, files: Vec::new(), parent, head: None };
            assert_eq!(attribute(observed, suspicion, &writable_project()).author, expected, "{what}");
        }
    }
}
