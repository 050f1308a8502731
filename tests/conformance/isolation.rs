//! What a command cannot see or reach by default.

use std::fs;
use std::net::TcpListener;

use crate::support::{Fixture, eventually};

cases![
    home_and_tmp_are_private_and_last_for_the_session[Everywhere, Namespaces],
    only_the_project_is_in_view[Everywhere],
    system_is_read_only[Root],
    hosts_loopback_is_out_of_reach[Everywhere, Namespaces, Tool("bash")],
    namespaces_are_the_sandboxes_own[Everywhere, Namespaces],
    guests_stream_cannot_be_written_to[Everywhere, Namespaces],
];

fn home_and_tmp_are_private_and_last_for_the_session(t: &Fixture) {
    let of_host = tempfile::tempdir_in("/tmp").unwrap();
    let see_host = format!("test -e '{}'", of_host.path().display());
    t.run(&see_host).unconfined().ok();
    t.exec(&see_host).fails();

    let tmp = format!("{}-inside", of_host.path().display());
    assert_eq!(t.exec("echo $HOME").ok(), format!("{}\n", t.home.display()));
    t.exec(format!("echo home > ~/mark && echo tmp > {tmp} && touch /dev/shm/mark")).ok();
    assert_eq!(t.exec(format!("cat ~/mark {tmp}")).ok(), "home\ntmp\n");
    assert!(!t.exists(t.home.join("mark")) && !t.exists(&tmp));

    let program = r#"p=$(mktemp) && printf '#!/bin/sh\necho ran\n' > "$p" && chmod +x "$p" && "$p""#;
    assert_eq!(t.exec(program).ok(), "ran\n");

    t.stop();
    t.exec(format!("test -e ~/mark || test -e {tmp}")).fails();
}

fn only_the_project_is_in_view(t: &Fixture) {
    t.start();
    let hidden = [
        t.home.join("notes"),
        t.home.join(".ssh/id_ed25519"),
        t.home.join("other-project/main.c"),
        t.root.join("elsewhere/main.c"),
        t.state().join("canary"),
    ];
    for file in hidden {
        t.write(&file, "private");
        let name = file.display();
        let link = t.symlink(&file, "link");
        for peek in [format!("cat '{name}'"), "cat link".into()] {
            assert_eq!(t.run(&peek).unconfined().ok(), "private");
            assert_eq!(t.exec(&peek).fails().stdout, "");
        }

        // The write may succeed, in the private home.
        let overwrite = format!("printf changed > '{name}' || true");
        t.exec(&overwrite).ok();
        assert_eq!(t.read(&file), "private");
        t.run(&overwrite).unconfined().ok();
        assert_eq!(t.read(&file), "changed");
        fs::remove_file(link).unwrap();
    }
}

fn system_is_read_only(t: &Fixture) {
    // Asked rather than tried, so that neither the control nor a fault changes this machine.
    let ask = "test -w /etc || test -w /usr/bin";
    t.run(ask).unconfined().ok();
    t.run(ask).fails();
}

fn hosts_loopback_is_out_of_reach(t: &Fixture) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let dial = format!("exec 3<>/dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port());

    // "Refused", not "unreachable": the sandbox's own loopback is up.
    let output = t.exec(&dial).fails();
    assert!(output.stderr.contains("refused"), "{output}");
    assert!(server.accept().is_err(), "the server saw a connection");
    assert_eq!(t.exec("tail -n +2 /proc/net/route").ok(), "", "there is a route out");

    t.run(&dial).unconfined().ok();
    eventually("the control connects", || server.accept().is_ok());
}

fn namespaces_are_the_sandboxes_own(t: &Fixture) {
    let show = "for kind in mnt pid ipc uts net; do readlink /proc/self/ns/$kind; done";
    let [outside, inside] = [t.run(show).unconfined().ok(), t.exec(show).ok()];
    assert_eq!((outside.lines().count(), inside.lines().count()), (5, 5));
    for namespace in inside.lines() {
        assert!(!outside.contains(namespace), "{namespace} is the host's");
    }

    let see_sockets = "for s in /run/docker.sock /var/run/docker.sock /run/podman/podman.sock \
                       \"${DOCKER_HOST#unix://}\"; do test -S \"$s\" && echo \"$s\"; done; true";
    if t.target.provider == "docker" {
        assert_ne!(t.run(see_sockets).unconfined().ok(), "");
    }
    assert_eq!(t.exec(see_sockets).ok(), "");
}

fn guests_stream_cannot_be_written_to(t: &Fixture) {
    // Process 1 must be the guest, not this machine's init.
    let namespace = "readlink /proc/self/ns/pid";
    assert_ne!(t.exec(namespace).ok(), t.host(namespace).ok());
    let job = t.job();
    t.exec(format!("{job} &")).ok();
    job.wait_for_start();

    assert_eq!(t.exec("echo control > /proc/$$/fd/1").ok(), "control\n");
    // A socket cannot be opened by name anyway. What shields it is that the guest cannot be looked into.
    let look_into = |pid| {
        format!(
            "(ls -l /proc/{pid}/fd | grep -q -e '->') 2>/dev/null && echo fd; (: </proc/{pid}/mem) 2>/dev/null && echo mem; true"
        )
    };
    assert_eq!(t.exec(look_into("self")).ok(), "fd\nmem\n");
    assert_eq!(t.exec(look_into("1")).ok(), "");
    let script = "for fd in 0 1 2 3 4 5; do { echo garbage > /proc/1/fd/$fd; } 2>/dev/null; done; echo after";
    assert_eq!(t.exec(script).ok(), "after\n");
    assert_eq!(t.exec("echo next").ok(), "next\n");
    assert!(job.is_running(), "the sandbox was replaced");
}
