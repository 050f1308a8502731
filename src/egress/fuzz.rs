//! What must hold for any input to this crate's parsers.

use std::sync::Arc;

use cofferdam_base::fuzz::{Subject, owned};
use cofferdam_base::notice::Notice;
use cofferdam_policy::settings::{Domain, ExecutionPolicy, HostName, Network};
use futures::future::BoxFuture;
use tokio::io::AsyncWriteExt;

use crate::{DnsTable, Egress, Judge, Listener, Ruling, SecretUse, Target, Upstream, fuzz_interception};

pub const SUBJECTS: &[Subject] = &[
    Subject {
        name: "proxy",
        check: proxy,
        seeds: || {
            owned(&[
            b"CONNECT [::1]:443 HTTP/1.1\r\n\r\n",
            b"POST http://me@a.test:81/x?y HTTP/1.1\r\nHost: b.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n",
            b"\x05\x01\0\x05\x01\0\x03\x06a.test\0\x50",
        ])
        },
    },
    Subject {
        name: "dns",
        check: dns,
        seeds: || owned(&[b"\x07\x07\x01\0\0\x01\0\0\0\0\0\0\x01x\x01a\x04test\0\0\x01\0\x01"]),
    },
    Subject { name: "interception", check: fuzz_interception::check, seeds: || owned(fuzz_interception::SEEDS) },
];

/// What is judged must be what a dialler, or the next proxy, will read.
fn reads_back(target: &Target) {
    assert_eq!(HostName::parse_with_port(&target.to_string()), Some((target.host.clone(), target.port)));
}

struct Checker;

impl Listener for Checker {
    fn refused(&self, target: &Target, _: &Ruling, _: Option<Domain>) {
        reads_back(target);
    }

    fn hint(&self, _: Notice) {}

    fn secret_used(&self, _: SecretUse) {}

    fn can_ask(&self) -> bool {
        false
    }

    fn ask(&self, _: Domain) -> BoxFuture<'_, bool> {
        Box::pin(async { false })
    }
}

fn egress(policy: ExecutionPolicy) -> Egress {
    let judge = Judge { network: policy.chosen_network().expect("a network"), lists: policy.connections };
    Egress { judge, upstream: Upstream::of_proxy_command(), keyring: None, listener: Arc::new(Checker) }
}

/// With the network off, so that nothing is ever dialled.
fn proxy(bytes: &[u8]) {
    let egress = Arc::new(egress(ExecutionPolicy::new().network(Network::None)));
    let (mut client, server) = tokio::io::duplex(1 << 20);
    let ask = async {
        let _ = client.write_all(bytes).await;
        // The proxy drops a request whose client has hung up.
        tokio::task::yield_now().await;
        let _ = client.shutdown().await;
        let mut answer = Vec::new();
        let _ = tokio::io::copy(&mut client, &mut answer).await;
        assert!(!answer.starts_with(b"HTTP/1.1 200") && !answer.starts_with(&[5, 0, 5, 0]), "it was granted");
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().expect("a runtime");
    runtime.block_on(async { tokio::join!(biased; ask, egress.serve_proxy(server)) });
}

fn dns(query: &[u8]) {
    let egress = egress(ExecutionPolicy::new().allow_domain("*.a.test".parse().expect("a domain")));
    let mut names = DnsTable::default();
    let Some(reply) = names.reply(query, &egress) else { return };
    assert!(reply.packet[..2] == query[..2] && reply.packet.len() <= query.len() + 16);
    for address in reply.listen {
        let host = names.name_at(address.ip()).expect("a name for the address").clone();
        assert!(address.ip().is_loopback() && host.to_string().ends_with(".a.test"), "{host}");
        reads_back(&Target { host, port: Some(address.port()) });
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_check_holds_near_its_seeds() {
        for subject in super::SUBJECTS {
            subject.check_near_seeds();
        }
    }
}
