//! The journal, copies, secrets and the JSON-RPC server under strain. `scripts/strain` runs these at full size.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::json;

use crate::faults::kill_holder;
use crate::serve::Client;
use crate::strain::{descriptors, own_memory_kib, size};
use crate::support::{Fixture, TOKEN, TokenServer, eventually, tree};

cases![
    recorded_commands_at_once_are_all_undone[OneTarget],
    a_command_killed_at_any_moment_can_be_undone[OneTarget],
    a_copy_killed_at_any_moment_can_be_undone[Synchronised],
    a_copy_keeps_up_with_both_sides[Synchronised],
    many_connections_carry_a_secret[Provider("linux"), Unprivileged, Tool("curl"), Tool("openssl"), Tool("python3")],
    the_server_answers_each_of_a_flood_once[OneTarget, Namespaces],
];

/// Does a tenth of the work, and expects the rest to leave `pid` with no more descriptors and little more memory.
fn expect_no_growth(pid: u32, count: usize, mut work: impl FnMut(usize)) {
    // A session starts to watch for hard links with its second command.
    work((count / 10).max(2));
    let before = (descriptors(pid), own_memory_kib(pid));
    work(count);
    eventually("no descriptor is added", || descriptors(pid) <= before.0);
    assert!(own_memory_kib(pid) < before.1 + 8000, "{} KiB became {}", before.1, own_memory_kib(pid));
}

fn recorded_commands_at_once_are_all_undone(t: &Fixture) {
    (0..4).for_each(|writer| drop(t.write(format!("{writer}/kept"), "first\n")));
    let before = tree::read(&t.project);
    for round in 0..size(3, 500) {
        let write = |writer: usize| {
            let line = format!(
                "cd {writer}; echo {round} >>kept; mkdir -p d{round}; seq {round} >d{round}/f; rm -rf d{}",
                round / 2 + 1
            );
            t.exec(line).opt("--session", (writer % 2).to_string()).spawn()
        };
        (0..4).map(write).collect::<Vec<_>>().into_iter().for_each(|command| drop(command.finish().exited(0)));
    }
    assert_eq!(t.read("3/kept").lines().count(), 1 + size(3, 500));
    t.cofferdam(["undo", "--since", "1", "--yes"]).ok();
    tree::assert_same(&tree::read(&t.project), &before, "after the undo");
}

fn a_command_killed_at_any_moment_can_be_undone(t: &Fixture) {
    (0..40).for_each(|number| drop(t.write(format!("old/{number}"), format!("{number}\n").repeat(5000))));
    let (before, mut random) = (tree::read(&t.project), TestRng::from_seed(RngAlgorithm::XorShift, &[7; 16]));
    let work = t.exec("cp -r old new; for file in old/1*; do echo more >>$file; done; rm old/2*; mv old older");
    let mut span = Duration::ZERO;
    for round in 0..=size(2, 60) {
        let (session, began) = (t.start(), std::time::Instant::now());
        let client = work.clone().spawn();
        if round == 0 {
            client.finish().exited(0);
            span = began.elapsed();
        } else {
            std::thread::sleep(span.mul_f64(random.random()));
            kill_holder(&session);
            client.finish();
        }
        // A client that had not reached the holder has started another.
        t.stop();
        let entries = t.cofferdam(["changes"]).json(0);
        let is_open = |entry: &&serde_json::Value| {
            entry["undone"] == false && !entry["command"].as_str().unwrap().starts_with("cofferdam undo")
        };
        let ids: BTreeSet<_> = entries.as_array().unwrap().iter().filter(is_open).map(|it| it["id"].as_u64()).collect();
        ids.into_iter().rev().for_each(|id| drop(t.cofferdam(["undo", "--yes", &id.unwrap().to_string()]).ok()));
        tree::assert_same(&tree::read(&t.project), &before, &format!("after round {round}"));
    }
}

fn a_copy_killed_at_any_moment_can_be_undone(t: &Fixture) {
    a_command_killed_at_any_moment_can_be_undone(t);
}

fn a_copy_keeps_up_with_both_sides(t: &Fixture) {
    const LIST: &str = "find . -type f -exec cksum {} + | sort";
    let (holder, mut round) = (t.start().pid, 0);
    expect_no_growth(holder, size(10, 1000), |rounds| {
        for _ in 0..rounds {
            round += 1;
            let line =
                format!("mkdir -p theirs/{0}; seq {round} >theirs/{0}/new; rm -rf theirs/{1}", round % 7, round % 5);
            let command = t.exec(line).spawn();
            t.write(format!("mine/{}", round % 11), "x".repeat(round * 100));
            command.finish().exited(0);
        }
    });
    assert_eq!(t.exec(LIST).ok(), t.host(LIST).ok());
    assert!(t.exists("mine/1") && !t.state().join("quarantine").exists());
}

fn many_connections_carry_a_secret(t: &Fixture) {
    let server = TokenServer::start(t);
    server.known_to(t.sandboxed("start")).opt("--secret", server.route("")).ok();
    let at_a_time = size(2, 100);
    let fetch = format!(
        "curl -fsS -Z --parallel-max 4 -H 'Connection: close' -H \"Authorization: Bearer $TOKEN\" '{}/echo?[1-{at_a_time}]'",
        server.url()
    );
    expect_no_growth(t.session("default").pid, size(10, 30), |rounds| {
        for _ in 0..rounds {
            let echoes = server.caller(t.exec(&fetch)).ok();
            assert!(echoes.len() > at_a_time * TOKEN.len() && !echoes.contains(TOKEN));
            assert_eq!(server.heard().matches(TOKEN).count(), at_a_time);
        }
    });
}

fn the_server_answers_each_of_a_flood_once(t: &Fixture) {
    t.write("kept", "text");
    let mut client = Client::with_session(t, t.target.image());
    let at_once = size(5, 200);
    expect_no_growth(client.server.id(), size(10, 50), |rounds| {
        for _ in 0..rounds {
            let (mut awaited, mut must_succeed) = (BTreeSet::new(), BTreeSet::new());
            for number in 0..at_once {
                let call = match number % 5 {
                    0 => {
                        let call = client.ask("run", json!({ "session": 1, "command": ["sleep", "1000"] }));
                        awaited.insert(call);
                        client.ask("cancel", json!({ "call": call }))
                    }
                    1 => client.ask("run", json!({ "session": 1, "command": 7 })),
                    2 => client.ask("file", json!({ "session": 1, "action": "read", "path": "missing" })),
                    _ => {
                        let call = client.ask("run", json!({ "session": 1, "command": ["cat", "kept"] }));
                        must_succeed.insert(call);
                        call
                    }
                };
                awaited.insert(call);
            }
            while !awaited.is_empty() {
                let message = client.next();
                let Some(id) = message["id"].as_u64() else { continue };
                assert!(awaited.remove(&id), "{message}");
                assert!(!must_succeed.contains(&id) || message["result"]["exit_code"] == 0, "{message}");
            }
        }
    });
    client.leave();
    assert_eq!(t.session_folders(), [""; 0]);
}
