//! Sessions: live sandboxes, and the commands that run in them.

mod build;
pub(crate) mod conflict;
pub(crate) mod current;
mod denials;
pub(crate) mod ending;
pub(crate) mod job_table;
mod lease;
mod observed;
pub(crate) mod run;
mod shells;
pub(crate) mod sweep;
mod verdicts;

use std::sync::{Arc, Mutex};

pub use build::{BuildOptions, build};
pub use sweep::{Pruned, prune, sweep};
pub(crate) use verdicts::{explain, refusal};

use self::current::Core;
use crate::command::Command;
use crate::command::execution::{Execution, Update};
use crate::command::jobs::{self, Jobs};
use crate::error::Result;
use crate::locked;
use crate::notice::{Notice, Observer};
use crate::outcome::Output;
use crate::settings::GlobalSandboxOptions;
use crate::state::State;
use crate::state::folder::{self, SessionInfo};

/// One live sandbox with the project mounted, and a private home and `/tmp`.
///
/// Commands may run at the same time. What they leave in the background lives until the session
/// ends. Dropping the session ends it too, but only [`close`](Self::close) waits for that.
pub struct Session {
    core: Arc<Core>,
    /// From the start, for the first command to deliver.
    unsaid: Mutex<Vec<Notice>>,
    runtime: tokio::runtime::Handle,
}

impl Session {
    /// Starts a sandbox. Notices from the start come with the first command's.
    pub async fn start(options: GlobalSandboxOptions) -> Result<Self> {
        let (observer, said) = collector();
        let session = Self::start_observed(options, move |notice| observer(notice)).await?;
        *locked(&session.unsaid) = std::mem::take(&mut locked(&said));
        Ok(session)
    }

    /// Starts a sandbox, and hands `observer` each notice of the start as it arises.
    pub async fn start_observed(
        options: GlobalSandboxOptions,
        observer: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<Self> {
        let observer: Observer = Arc::new(observer);
        let core = Core::start(&options, None, &observer).await?;
        Ok(Self { core, unsaid: Mutex::default(), runtime: tokio::runtime::Handle::current() })
    }

    /// Runs a command to its end and collects its output. Dropping the future cancels the command.
    pub async fn run(&self, command: Command) -> Result<Output> {
        self.spawn(command).await?.output().await
    }

    /// Starts a command whose output is to be streamed.
    pub async fn spawn(&self, command: Command) -> Result<Execution> {
        let (execution, controls, sink) = Execution::new(&command);
        locked(&self.unsaid).drain(..).for_each(|notice| sink(Update::Notice(notice)));
        // On the session's own runtime: the caller's may end before the command does.
        let entered = self.runtime.enter();
        run::launch(&self.core, command, controls, sink);
        drop(entered);
        execution.started().await
    }

    /// Its jobs.
    pub fn jobs(&self) -> Jobs<'_> {
        Jobs(jobs::Owner::Here(&self.core))
    }

    /// What the session runs on.
    pub fn info(&self) -> &SessionInfo {
        &self.core.shared.info
    }

    /// Ends every process of the session, and waits until nothing of it is left. Returns any last
    /// notices, such as that of a protected path which a background job wrote.
    pub async fn close(self) -> Vec<Notice> {
        let (observer, said) = collector();
        self.core.close(&observer).await;
        std::mem::take(&mut locked(&said))
    }

    /// This user's live sessions, in all projects, oldest first. Only the variables in `options` matter.
    pub fn list(options: &GlobalSandboxOptions) -> Result<Vec<SessionInfo>> {
        let mut sessions: Vec<_> = folder::live(&State::open(&options.host)?)?.map(|record| record.session).collect();
        sessions.sort_by(|a, b| (&a.started, &a.id).cmp(&(&b.started, &b.id)));
        Ok(sessions)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.core.shared.closing.is_cancelled() {
            self.core.shared.closing.cancel();
            let core = self.core.clone();
            self.runtime.spawn(async move { core.close(&collector().0).await });
        }
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Session").field(self.info()).finish()
    }
}

/// An observer, and the notices that it has been given.
pub(crate) fn collector() -> (Observer, Arc<Mutex<Vec<Notice>>>) {
    let said = Arc::new(Mutex::new(Vec::new()));
    let keeper = said.clone();
    (
        Arc::new(move |notice: Notice| {
            locked(&keeper).extend((notice.kind != crate::NoticeKind::Progress).then_some(notice))
        }),
        said,
    )
}
