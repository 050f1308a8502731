//! What one running command hears of its sandbox's connections, and the questions that its caller is asked.

use std::sync::Mutex;

use cofferdam_base::notice::{Goal, Notice, Observer};
use cofferdam_base::remedy::Remedy;
use cofferdam_base::tasks::locked;
use cofferdam_policy::settings::Domain;
use futures::future::BoxFuture;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::command::execution::{Sink, Update};
use crate::outcome::Denial;
use crate::sandbox::Watch;

/// For one command, of each: refusals, other notices and questions.
const MAX_REPORTED: usize = 32;

/// Who is told of a refusal, which decides what they can do about it.
#[derive(Clone, Copy)]
pub(super) enum Reader {
    OfOneRun,
    OfLastingSession,
    Model,
}

pub(super) struct Listening {
    observer: Observer,
    reader: Reader,
    is_job: bool,
    /// Where questions go. None if there is nobody to ask.
    asked: Option<Sink>,
    /// A question waits for the command's start, and is refused at its end.
    started: CancellationToken,
    ended: CancellationToken,
    refusals: Mutex<Vec<Denial>>,
    told: Mutex<Vec<Notice>>,
    /// There is one at a time.
    open: Mutex<Option<OpenQuestion>>,
    answers: Mutex<Vec<(Domain, bool)>>,
}

struct OpenQuestion {
    host: Domain,
    answered: CancellationToken,
}

impl Listening {
    pub(super) fn new(observer: Observer, reader: Reader, is_job: bool, asked: Option<Sink>) -> Self {
        Self {
            observer,
            reader,
            is_job,
            asked,
            started: CancellationToken::new(),
            ended: CancellationToken::new(),
            refusals: Mutex::default(),
            told: Mutex::default(),
            open: Mutex::default(),
            answers: Mutex::default(),
        }
    }

    /// Questions are refused once the guard is dropped.
    pub(super) fn end_guard(&self) -> DropGuard {
        self.ended.clone().drop_guard()
    }

    pub(super) fn note_start(&self) {
        self.started.cancel();
    }

    pub(super) fn take_refusals(&self) -> Vec<Denial> {
        std::mem::take(&mut locked(&self.refusals))
    }

    pub(super) fn answer(&self, is_allowed: bool) {
        if let Some(OpenQuestion { host, answered }) = locked(&self.open).take() {
            locked(&self.answers).push((host, is_allowed));
            answered.cancel();
        }
    }

    fn answer_about(&self, host: &Domain) -> Option<bool> {
        locked(&self.answers).iter().find(|(asked, _)| asked == host).map(|(_, is_allowed)| *is_allowed)
    }

    /// A question stays open when the connection that brought it gives up. So an answer is always about its own host.
    async fn ask_in_turn(&self, host: Domain, asked: &Sink) -> bool {
        self.started.cancelled().await;
        loop {
            let answered = {
                let mut open = locked(&self.open);
                if let Some(is_allowed) = self.answer_about(&host) {
                    return is_allowed;
                }
                if locked(&self.answers).len() >= MAX_REPORTED {
                    return false;
                }
                let question = open.get_or_insert_with(|| {
                    asked(Update::Question(host.clone()));
                    OpenQuestion { host: host.clone(), answered: CancellationToken::new() }
                });
                question.answered.clone()
            };
            answered.cancelled().await;
        }
    }
}

impl Watch for Listening {
    fn refused(&self, denial: &Denial, entry: Option<&Domain>) {
        let mut seen = locked(&self.refusals);
        if seen.len() >= MAX_REPORTED || seen.contains(denial) {
            return;
        }
        seen.push(denial.clone());
        let Denial { target, rule, remedy, .. } = denial;
        let remedy = match (entry, self.reader) {
            (Some(host), Reader::Model) => Remedy::words(format_args!("ask the user to run `cofferdam allow {host}`")),
            (Some(host), Reader::OfLastingSession) => {
                remedy.clone().or(Remedy::words(format_args!("for the session `cofferdam allow {host}`")))
            }
            (Some(_), Reader::OfOneRun) | (None, _) => remedy.clone(),
        };
        let notice = Notice::info(format_args!("refused a connection to {target}: {rule}"));
        (self.observer)(notice.with_remedy(Goal::Allow, remedy));
    }

    fn tell(&self, notice: Notice) -> bool {
        let mut told = locked(&self.told);
        if told.len() < MAX_REPORTED && !told.contains(&notice) {
            told.push(notice.clone());
            (self.observer)(notice);
        }
        !self.is_job
    }

    fn can_ask(&self) -> bool {
        self.asked.is_some() && !self.ended.is_cancelled()
    }

    fn ask(&self, host: Domain) -> BoxFuture<'_, bool> {
        Box::pin(async move {
            let Some(asked) = &self.asked else { return false };
            self.ended.run_until_cancelled(self.ask_in_turn(host, asked)).await.unwrap_or(false)
        })
    }
}
