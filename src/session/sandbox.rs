//! One live sandbox: started from a boundary, and torn down when its last user lets go.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::execution::{Controls, Sink};
use super::folder::Owner;
use super::ground::Ground;
use super::link::{Channel, Down, Link};
use super::network::{Network, Prepared};
use super::relay::{self, End};
use super::site::Site;
use crate::boundary::{Boundary, Places};
use crate::error::{Error, Result};
use crate::protocol::{Environment, SANDBOX_CHANNEL, Setup, ToGuest, ToHost};
use crate::provider::{Order, Started, limits};
use crate::wire::Frame;

/// A file may be replaced just as it is mounted. Three times in a row is no accident.
const MAX_MISMATCHES: usize = 3;
/// Starts that failed while a file to be mounted or covered came or went, as the host's sockets do.
const MAX_ATTEMPTS: usize = 10;
const READY_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Sandbox {
    pub(super) boundary: Boundary,
    pub(super) link: Arc<Link>,
    /// The variables that the image sets.
    pub(super) image_variables: Environment,
    pub(super) network: Network,
    torn_down: CancellationToken,
}

enum Failure {
    Mismatch(std::path::PathBuf),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Sandbox {
    pub(super) async fn start(ground: &Arc<Ground>, mut boundary: Boundary) -> Result<Self> {
        let Ground { folder, host, state, .. } = &**ground;
        let (mut mismatches, mut attempts) = (1, 1);
        loop {
            let number = ground.sandboxes.fetch_add(1, Ordering::Relaxed) + 1;
            let places =
                &Places { home: folder.home(), tmp: folder.tmp(), support: folder.path.join(number.to_string()) };
            let sockets = ground.harbour.prepare(&mut boundary).await?;
            let (layout, name) = (&boundary.layout(places), &format!("cofferdam-{}-{number}", folder.id));
            let order = Order { boundary: &boundary, layout, places, host, state, session: &folder.id, name };
            match Self::try_start(ground, &order, sockets).await {
                Ok(sandbox) => return Ok(sandbox),
                Err(_) if attempts < MAX_ATTEMPTS && boundary.layout(places) != *layout => attempts += 1,
                Err(Failure::Mismatch(_)) if mismatches < MAX_MISMATCHES => mismatches += 1,
                Err(Failure::Mismatch(path)) => return Err(ground.provider.mismatch(&path)),
                Err(Failure::Other(error)) => return Err(error),
            }
        }
    }

    async fn try_start(ground: &Arc<Ground>, order: &Order<'_>, sockets: Prepared) -> Result<Self, Failure> {
        let (Ground { provider, folder, .. }, &Order { boundary, layout, places, host, .. }) = (&**ground, order);
        let site = Site::prepare(layout, places, Owner::of(&boundary.identity, host.uid), &ground.mount_points)?;
        folder.unsettle();
        let Started { reader, writer, diagnostics, teardown } =
            provider.start(order).await.inspect_err(|_| folder.settle())?;
        let (link, mut channel, backlog) = Link::new(ground.closing.child_token());
        let torn_down = CancellationToken::new();
        ground.tasks.spawn({
            let (link, ground, done) = (link.clone(), ground.clone(), torn_down.clone().drop_guard());
            async move {
                link.run(reader, writer, backlog).await;
                if teardown.await {
                    ground.folder.settle();
                }
                drop((site, done));
            }
        });

        let probes = if provider.shares_inodes() { layout.probes.clone() } else { Vec::new() };
        let setup = Setup {
            confinement: provider.confinement(boundary),
            covers: layout.covers.clone(),
            probes,
            limits: limits::asked(&boundary.limits),
            processes: provider.default_processes(boundary, host),
            network: sockets.orders.clone(),
        };
        link.sender.send(SANDBOX_CHANNEL, &ToGuest::Setup(setup));
        let network = ground.harbour.open(sockets, &link, boundary, host);
        let mut sandbox = Self { boundary: boundary.clone(), link, network, image_variables: Vec::new(), torn_down };
        let answer = match tokio::time::timeout(READY_PATIENCE, channel.frames.recv()).await {
            Ok(Some(Frame::Message(ToHost::Ready(variables)))) => {
                sandbox.image_variables = variables;
                return Ok(sandbox);
            }
            other => other,
        };
        sandbox.close().await;
        Err(match answer {
            Ok(Some(Frame::Message(ToHost::Mismatch(path)))) => Failure::Mismatch(path),
            Ok(Some(Frame::Message(ToHost::Unlimited(limit)))) => {
                limits::refusal(ground.abilities.provider, limit, "the sandbox started without it").into()
            }
            Err(_) => provider.failed_start("the guest did not answer").into(),
            Ok(_) => provider.failed_start(&diagnostics.text()).into(),
        })
    }

    /// Sees a command that has started through to its end.
    pub(super) async fn attend(
        &self,
        channel: Channel,
        controls: Controls,
        sink: &Sink,
        timeout: Option<Duration>,
    ) -> End {
        let memory = self.boundary.limits.memory.as_ref().map(|given| given.value);
        relay::relay(&self.link, channel, controls, sink, timeout, memory).await
    }

    /// Ends every process in it, and waits until nothing of it is left.
    pub(super) async fn close(&self) {
        self.link.end(Down::Closed);
        self.torn_down.cancelled().await;
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.link.end(Down::Closed);
    }
}
