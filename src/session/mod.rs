//! Sessions: live sandboxes, and the commands that run in them.

mod command;
mod core;
mod drive;
mod execution;
mod folder;
mod ground;
mod held;
mod link;
mod outcome;
mod relay;
mod sandbox;
mod site;
mod sockets;
mod sweep;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use command::Command;
pub use execution::{Controller, Event, Execution, Stdin, Stream};
pub use folder::SessionInfo;
pub use held::{Holder, NamedSession};
pub use outcome::{Denial, DenialKind, Outcome, Output, Reason};
pub use sweep::{Pruned, prune, sweep};

use self::core::Core;
use self::execution::Update;
use crate::error::Result;
use crate::notice::{Notice, Observer};
use crate::settings::GlobalSandboxOptions;
use crate::state::State;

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
        let said = Arc::new(Mutex::new(Vec::new()));
        let collector = said.clone();
        let session = Self::start_observed(options, move |notice| locked(&collector).push(notice)).await?;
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
        drive::launch(&self.core, command, controls, sink);
        drop(entered);
        execution.started().await
    }

    /// What the session runs on.
    pub fn info(&self) -> &SessionInfo {
        &self.core.ground.info
    }

    /// Ends every process of the session, and waits until nothing of it is left.
    pub async fn close(self) {
        self.core.close().await;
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
        if !self.core.ground.closing.is_cancelled() {
            self.core.ground.closing.cancel();
            let core = self.core.clone();
            self.runtime.spawn(async move { core.close().await });
        }
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Session").field(self.info()).finish()
    }
}

/// None of our critical sections leaves its data half changed, so poisoning tells nothing.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
