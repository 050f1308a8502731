//! One loopback for several sandboxes of a session: each listens on the TCP ports of the others' servers, and relays.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use cofferdam_base::tasks::locked;
use cofferdam_protocol::{NetworkOrder, SANDBOX_CHANNEL, ToGuest};
use futures::future::join_all;

use super::link::Link;

/// Ports are polled, since a server may start to listen while a command is waiting for it.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How many ports of each sandbox are relayed.
const MAX_PORTS: usize = 128;

#[derive(Default)]
pub(super) struct Loopback {
    members: Mutex<Vec<Weak<Member>>>,
    /// Held while the members are asked and told.
    updating: tokio::sync::Mutex<()>,
}

pub(super) struct Member {
    link: Arc<Link>,
    /// The ports that its guest relays to the host.
    reserved: Vec<u16>,
    /// The ports that it relays, and to which sandbox.
    relayed: Mutex<BTreeMap<u16, Weak<Link>>>,
}

pub(super) fn addresses(port: u16) -> [SocketAddr; 2] {
    [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
}

impl Member {
    pub(super) fn server_of(&self, port: u16) -> Option<Arc<Link>> {
        locked(&self.relayed).get(&port)?.upgrade()
    }

    fn relay(&self, wanted: BTreeMap<u16, Weak<Link>>) {
        let relayed = &mut *locked(&self.relayed);
        let dropped = relayed.keys().filter(|port| !wanted.contains_key(port)).flat_map(|&port| addresses(port));
        let added = wanted.keys().filter(|port| !relayed.contains_key(port)).flat_map(|&port| addresses(port));
        for order in dropped.map(NetworkOrder::Unlisten).chain(added.map(NetworkOrder::Listen)) {
            self.link.sender.send(SANDBOX_CHANNEL, &ToGuest::Network(order));
        }
        *relayed = wanted;
    }
}

impl Loopback {
    pub(super) fn join(self: &Arc<Self>, link: &Arc<Link>, reserved: Vec<u16>) -> Arc<Member> {
        let member = Arc::new(Member { link: link.clone(), reserved, relayed: Mutex::default() });
        locked(&self.members).push(Arc::downgrade(&member));
        let loopback = self.clone();
        tokio::spawn(link.lifetime().run_until_cancelled_owned(async move {
            while loopback.live().len() > 1 {
                tokio::time::sleep(POLL_INTERVAL).await;
                loopback.update().await;
            }
        }));
        member
    }

    fn live(&self) -> Vec<Arc<Member>> {
        let mut members = locked(&self.members);
        members.retain(|member| member.upgrade().is_some_and(|member| member.link.down().is_none()));
        members.iter().filter_map(Weak::upgrade).collect()
    }

    /// Has each member relay what the others listen on now. It costs nothing while there is only one.
    pub(super) async fn update(&self) {
        let _updating = self.updating.lock().await;
        let members = self.live();
        let ports = match members.len() {
            0 | 1 => vec![Vec::new()],
            _ => join_all(members.iter().map(|member| member.link.ports())).await,
        };
        for (member, own) in members.iter().zip(&ports) {
            let all = members
                .iter()
                .zip(&ports)
                .flat_map(|(server, ports)| ports.iter().take(MAX_PORTS).map(move |&port| (port, server)));
            let others = all.filter(|(port, _)| !own.contains(port) && !member.reserved.contains(port));
            member.relay(others.map(|(port, server)| (port, Arc::downgrade(&server.link))).collect());
        }
    }
}
