//! What must hold for any input to our own parsers. `scripts/fuzz` searches for inputs that break it.

use std::sync::Arc;

use futures::FutureExt;
use tokio::io::AsyncWriteExt;

use crate::boundary::git;
use crate::egress::{self, Egress, Judge, Names, Target, Upstream};
use crate::image::Ignore;
use crate::project::{journal_fuzz, sync_fuzz};
use crate::protocol::{ToGuest, ToHost, frame};
use crate::rules::shell;
use crate::settings::{ExecutionPolicy, HostName, dotenv};
use crate::wire::{Frame, Reader};

/// A parser under test.
pub struct Subject {
    /// What `scripts/fuzz` calls it.
    pub name: &'static str,
    /// Panics if the parser does, or if its result is wrong.
    pub check: fn(&[u8]),
    /// Where the search starts.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Every parser of our own that reads what a command or a project wrote.
pub const SUBJECTS: &[Subject] = &[
    Subject {
        name: "frames",
        check: frames,
        seeds: || owned(&[b"\xc0\xff\xda\x02\x01\0\0\0\x02\0\0\0hi\xc0\xff\xda\0\x01\0\0\0\x03\0\0\0\x01\x01/"]),
    },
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
    Subject { name: "env", check: env, seeds: || owned(&[b"# c\nexport A = b # c\nB=\"x\\\"\ny\" # z\nC: 'd'\r\n"]) },
    Subject {
        name: "dockerignore",
        check: dockerignore,
        seeds: || owned(&[b"a/b\0**/*.log\n!a/[^b-d]?\n/x/../\\*\n# c\na/**"]),
    },
    Subject {
        name: "shell",
        check: shell_line,
        seeds: || {
            owned(&[
            b"A=1 env -i sudo -u x git -C . push >f 2>&1 | tee \"$(ls `pwd`)\" && { b; } &",
            b"for a in {1..3} $'\\x41'; do case $a in x|y) sh -c 'c <(d)';; esac; done <<E\n${x:-$(e)} $((1+2))\nE\n",
            b"f() { if [[ a =~ (b) ]]; then ((i++)); fi; }; while ! x=(1 2); do eval \"g\"; done; find -exec h {} +",
        ])
        },
    },
    Subject { name: "journal", check: journal_fuzz::check, seeds: journal_fuzz::seeds },
    Subject { name: "sync", check: sync_fuzz::check, seeds: sync_fuzz::seeds },
    Subject { name: "index", check: index, seeds: index_seeds },
    Subject { name: "interception", check: egress::fuzz::check, seeds: || owned(egress::fuzz::SEEDS) },
];

fn owned(seeds: &[&[u8]]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.to_vec()).collect()
}

fn frames(bytes: &[u8]) {
    // The guest has its own loop around these two.
    if let Ok(Some(_)) = frame::Header::decode(bytes) {
        let _ = frame::decode_message::<ToGuest>(&bytes[frame::HEADER..]);
    }
    let mut reader = Reader::new(bytes);
    while let Some(Ok(Some((channel, found)))) = reader.next::<ToHost>().now_or_never() {
        if let Frame::Message(message) = found {
            let again = frame::encode_message(channel, &message).expect("what was read fits a frame");
            assert_eq!(frame::decode_message::<ToHost>(&again[frame::HEADER..]).ok(), Some(message));
        }
    }
}

/// What is judged must be what a dialler, or the next proxy, will read.
fn reads_back(target: &Target) {
    assert_eq!(HostName::parse_with_port(&target.to_string()), Some((target.host.clone(), target.port)));
}

fn egress(policy: ExecutionPolicy) -> Egress {
    let judge = Judge { network: policy.chosen_network().expect("a network"), lists: policy.connections };
    Egress {
        judge,
        upstream: Upstream::of_proxy_command(),
        keyring: None,
        on_use: Arc::new(drop),
        on_refusal: Box::new(|target, _| reads_back(target)),
    }
}

/// With the network off, so that nothing is ever dialled.
fn proxy(bytes: &[u8]) {
    let egress = Arc::new(egress(ExecutionPolicy::new().network(crate::Network::None)));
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
    let mut names = Names::default();
    let Some(reply) = names.reply(query, &egress) else { return };
    assert!(reply.packet[..2] == query[..2] && reply.packet.len() <= query.len() + 16);
    for address in reply.listen {
        let host = names.name_at(address.ip()).expect("a name for the address").clone();
        assert!(address.ip().is_loopback() && host.to_string().ends_with(".a.test"), "{host}");
        reads_back(&Target { host, port: Some(address.port()) });
    }
}

fn env(bytes: &[u8]) {
    let text = format!("{}\nLAST=1", String::from_utf8_lossy(bytes));
    let last = dotenv::parse(&text).pop().expect("the last line");
    assert_eq!((last.line, last.name, last.value.as_deref()), (text.split('\n').count(), "LAST", Some("1")));
}

/// A path, a NUL, and the file.
fn dockerignore(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let Some((path, Ok(ignore))) = text.split_once('\0').map(|(path, text)| (path, Ignore::parse(text))) else {
        return;
    };
    // A folder that the walk passes over must hold nothing that is wanted.
    if let Some((folder, _)) = path.rsplit_once('/') {
        assert!(ignore.excludes(path) || !ignore.excludes(folder) || ignore.may_restore_in(folder));
    }
}

fn shell_line(bytes: &[u8]) {
    if let Ok(commands) = shell::parse(&format!("rm x\n{}", String::from_utf8_lossy(bytes))) {
        assert_eq!(commands[0].text, "rm x");
    }
}

/// Git's index, which a command can write.
fn index(bytes: &[u8]) {
    git::gitlinks::parse(bytes, 20);
    sync_fuzz::check_index(bytes);
}

/// One entry in each layout, and each kind of extension. A checksum of zeros stands for none.
fn index_seeds() -> Vec<Vec<u8>> {
    let entry = [&[0; 24][..], &0o160_000_u32.to_be_bytes(), &[0; 32], b"\0\x01"].concat();
    let tree = [&b"TREE\0\0\0\x19\x001 0\n"[..], &[1; 20]].concat();
    let link = [&b"link\0\0\0\x14"[..], &[1; 20]].concat();
    let others = ["REUC", "UNTR", "FSMN", "IEOT", "EOIE", "sdir"]
        .map(|name| [name.as_bytes(), b"\0\0\0\x18", &[0; 24]].concat());
    let index = |version: u8, name: &[u8], extension: &[u8]| {
        [b"DIRC\0\0\0", &[version][..], b"\0\0\0\x01", &entry, name, extension, &[0; 20]].concat()
    };
    others
        .iter()
        .chain([&tree, &link])
        .map(|extension| index(2, b"a\0", extension))
        .chain([index(4, b"\0a\0", b"")])
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::SUBJECTS;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_check_holds_near_its_seeds(edits in proptest::collection::vec(any::<(Index, Index)>(), 0..4)) {
            for (subject, seed) in SUBJECTS.iter().flat_map(|it| (it.seeds)().into_iter().map(move |seed| (it, seed))) {
                let mut bytes = seed.clone();
                edits.iter().for_each(|(at, from)| *at.get_mut(&mut bytes) = *from.get(&seed));
                (subject.check)(&bytes);
            }
        }
    }
}
