//! Gathering the facts that a decision needs from git's objects and the ledgers. They are costly, so only what
//! [`questions`](super::decide::questions) lists is asked.

use std::path::Path;

use cofferdam_base::error::Result;

use super::decide::{Question, Verdict, Verdicts};
use super::item::Item;
use super::observe::Contents;
use super::remote_wait::IfRemotePending;
use crate::project::provenance::vet::{Doubt, Judgement, Vet, git_folder};

pub(super) fn gather(
    questions: Vec<Question>,
    contents: &Contents,
    vet: &Vet<'_>,
    if_remote_pending: IfRemotePending,
) -> Verdicts {
    let mut verdicts = Verdicts::new();
    for question in questions {
        let answer = match &question {
            Question::Content { path, git_folder } => judge_content(&contents[path], git_folder.as_deref(), vet),
            Question::Removal(link) => judge_removal(link, vet),
            Question::PendingCommand(path) => Ok(find_pending_command(&contents[path])),
        };
        let verdict = match answer {
            Ok(Verdict::AwaitsRemote) if if_remote_pending == IfRemotePending::Fail => {
                Verdict::Unknown(Doubt::RemotePending.to_string())
            }
            Ok(verdict) => verdict,
            Err(error) => Verdict::Unknown(error.to_string()),
        };
        verdicts.insert(question, verdict);
    }
    verdicts
}

fn judge_content(item: &Item, git_folder: Option<&Path>, vet: &Vet<'_>) -> Result<Verdict> {
    Ok(match vet.content(item, git_folder)? {
        Judgement::Passes => Verdict::Passes,
        Judgement::Fails(None) => failure_of(&item.path, vet),
        Judgement::Fails(Some(harmless_part)) => Verdict::FailsInPart { harmless_part },
    })
}

fn judge_removal(link: &Path, vet: &Vet<'_>) -> Result<Verdict> {
    Ok(if vet.absence(link)? { Verdict::Passes } else { failure_of(link, vet) })
}

fn failure_of(path: &Path, vet: &Vet<'_>) -> Verdict {
    match vet.doubt(path) {
        Some(Doubt::RemotePending) => Verdict::AwaitsRemote,
        Some(doubt) => Verdict::Unknown(doubt.to_string()),
        None => Verdict::Fails,
    }
}

fn find_pending_command(item: &Item) -> Verdict {
    match git_folder::pending_command(item) {
        Some(command) => Verdict::WouldRun(command),
        None => Verdict::Passes,
    }
}
