//! Asking remotes which commits they have. Only that can tell the user's pull from a command's imitation of one.
//!
//! A remote may take seconds, so nothing here waits. Whoever gets [`Answer::Pending`] lets go of its locks, and asks
//! again once [`Remotes::is_pending`] is false.

mod ls_remote;

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use cofferdam_base::tasks::locked;
use cofferdam_policy::settings::Host;
use gix::ObjectId;

use self::ls_remote::LsRemote;
pub(super) use self::ls_remote::{Answer, Branches};
use crate::state::State;

/// How long an answer is used again, as by the check after the command in which git got it.
const ANSWER_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Question {
    pub(super) address: Vec<u8>,
    pub(super) branches: Branches,
    /// What the repository says that the remote has. After a fetch it says otherwise, and the remote is asked again.
    pub(super) claimed: Vec<ObjectId>,
}

/// The latest question to each remote of one sandbox, by address.
#[derive(Default)]
pub(in crate::project) struct Remotes(Mutex<HashMap<Vec<u8>, Asked>>);

struct Asked {
    question: Question,
    at: Instant,
    /// Until there is an answer.
    git: Option<LsRemote>,
    answer: Answer,
}

impl Asked {
    fn start(question: &Question, host: &Host, state: &State) -> Self {
        let git = LsRemote::start(&question.address, question.branches, host, state)
            .inspect_err(|error| tracing::debug!(%error, "cannot ask a remote for its branches"))
            .ok();
        let answer = if git.is_some() { Answer::Pending } else { Answer::Silent };
        Self { question: question.clone(), at: Instant::now(), git, answer }
    }

    fn is_pending(&mut self) -> bool {
        if let Some(git) = &self.git {
            self.answer = git.poll();
            if self.answer != Answer::Pending {
                tracing::debug!(is_silent = self.answer == Answer::Silent, "asked a remote for its branches");
                self.git = None;
            }
        }
        self.git.is_some()
    }
}

impl Remotes {
    /// Starts to ask, unless the answer is known or that remote is being asked already.
    pub(super) fn answer(&self, question: &Question, host: &Host, state: &State) -> Answer {
        let mut all = locked(&self.0);
        if let Some(asked) = all.get_mut(&question.address)
            && (asked.is_pending() || (asked.question == *question && asked.at.elapsed() < ANSWER_LIFETIME))
        {
            return asked.answer.clone();
        }
        let asked = Asked::start(question, host, state);
        let answer = asked.answer.clone();
        all.insert(question.address.clone(), asked);
        answer
    }

    /// Also ends each git that has answered or run out of time.
    pub(in crate::project) fn is_pending(&self) -> bool {
        self.pending_for().is_some()
    }

    /// The age of the latest question that has no answer yet.
    pub(in crate::project) fn pending_for(&self) -> Option<Duration> {
        locked(&self.0).values_mut().filter_map(|asked| asked.is_pending().then(|| asked.at.elapsed())).min()
    }

    /// So that a remote which did not answer is asked again.
    pub(in crate::project) fn forget_silence(&self) {
        locked(&self.0).retain(|_, asked| asked.answer != Answer::Silent);
    }

    /// Ends every git that is still asking.
    pub(in crate::project) fn give_up(&self) {
        locked(&self.0).clear();
    }
}
