//! Nothing holds up a time-out, a signal or a stop. Each obstacle here stays until the call has ended,
//! so a call that waited for it would meet the watchdog.

use std::fs::File;

use rustix::process::Signal;

use crate::faults::expect_no_trace;
use crate::support::process::{self, Job};
use crate::support::{Fixture, eventually};

cases![
    a_locked_log_holds_up_no_command,
    a_slow_rule_holds_up_no_other_command[OneTarget],
    stop_ends_a_long_bashrc,
    ctrl_c_ends_a_slow_start,
    a_frozen_guest_does_not_outlast_a_time_out[Slow, Namespaces],
    a_frozen_holder_does_not_outlast_a_time_out_or_a_stop[Slow, OneTarget],
    a_stalled_reader_does_not_outlast_a_time_out,
];

fn a_locked_log_holds_up_no_command(t: &Fixture) {
    t.exec("true").ok();
    let log = File::open(t.state().join("audit.jsonl")).unwrap();
    log.lock().unwrap();
    t.exec(t.job().to_string()).opt("--timeout", "1s").exits(124);
    t.run("echo last").ok();
    assert_eq!(t.cofferdam(["log", "--json"]).ok().lines().count(), 3);
}

fn a_slow_rule_holds_up_no_other_command(t: &Fixture) {
    // Each of these takes just under the limit of steps on the line below, and does not match.
    let rule = "[[rule]]\ntoolName='run_shell_command'\ndecision='deny'\npriority=1\ncommandRegex='slow (a|a)+(?=b)'\n";
    t.write(".cofferdam/policies/slow.toml", rule.repeat(5000));
    let (session, line) = (t.start(), vec![format!("slow {}", "a".repeat(16)); 200].join("; "));
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", session.pid)).map_or(usize::MAX, Iterator::count);
    let before = descriptors();
    let slow = t.exec(line).spawn();
    eventually("the holder has the call", || descriptors() > before || before == usize::MAX);
    assert_eq!(t.exec("echo other").ok(), "other\n");
    t.stop();
    slow.finish().exited(125);
}

fn with_long_bashrc(t: &Fixture) -> Job {
    let job = t.job();
    t.write(".cofferdam/sandbox.bashrc", format!("[ -e quick ] || {job}"));
    t.cofferdam(["trust", "--yes"]).ok();
    job
}

fn stop_ends_a_long_bashrc(t: &Fixture) {
    let job = with_long_bashrc(t);
    for stop in [&["stop"][..], &["stop", "--all"]] {
        let client = t.exec("touch ran").spawn();
        let script = job.wait_for_start();
        let ids = t.session_folders();
        t.cofferdam(stop).ok();
        assert_eq!(t.session_folders(), [""; 0]);
        client.finish().exited(125).says("stopped");
        process::wait_for_end(&[script]);
        assert!(ids.iter().all(|id| t.containers(id).is_empty()));
    }
    // The same for a sandbox that replaces the first.
    t.write("quick", "");
    t.start();
    t.host("rm quick && touch .env").ok();
    let client = t.exec("touch ran").spawn();
    job.wait_for_start();
    t.stop();
    client.finish().exited(125);
    job.wait_for_end();
    assert!(!t.exists("ran"));
}

fn ctrl_c_ends_a_slow_start(t: &Fixture) {
    let job = with_long_bashrc(t);
    let interrupt = |call: crate::support::Call| {
        let client = call.spawn();
        job.wait_for_start();
        client.signal(Signal::INT);
        client.finish().exited(130);
        job.wait_for_end();
    };
    for call in [t.run("touch ran"), t.exec("touch ran")] {
        interrupt(call);
        eventually("nothing is left", || t.session_folders().is_empty());
    }
    t.write("quick", "");
    t.start();
    t.host("rm quick").ok();
    interrupt(t.exec("touch ran").args(["--read-only"]));
    assert_eq!(t.exec("ls").ok(), "");
}

fn a_frozen_guest_does_not_outlast_a_time_out(t: &Fixture) {
    let job = t.job();
    let freeze = || {
        t.exec(format!("{job} &")).ok();
        process::signal(process::guest_of(job.wait_for_start().pid).expect("a PID namespace"), Signal::STOP);
    };
    freeze();
    t.exec("touch ran").opt("--timeout", "1s").exits(124);
    job.wait_for_end();
    freeze();
    if t.target.has_a_copy() {
        // A frozen guest cannot hand over what its job has written.
        t.cofferdam(["stop"]).exits(125).says("not all of the sandbox's changes have come back");
    } else {
        t.stop();
    }
    job.wait_for_end();
    assert!(!t.exists("ran"));
}

fn a_frozen_holder_does_not_outlast_a_time_out_or_a_stop(t: &Fixture) {
    let (session, job) = (t.start(), t.job());
    let client = t.exec(format!("echo running; {job}")).opt("--timeout", "3s");
    let mut client = client.spawn();
    client.expect("running");
    process::signal(session.pid, Signal::STOP);
    client.finish().exited(124).says("did not answer");
    job.wait_for_end();

    process::signal(t.start().pid, Signal::STOP);
    t.exec("touch ran").opt("--timeout", "1s").refused("did not answer");

    let session = t.start();
    let processes = process::tree(session.pid);
    process::signal(session.pid, Signal::STOP);
    t.cofferdam(["stop"]).exits(0).says("did not answer");
    expect_no_trace(t, &processes, &[session.id]);
}

fn a_stalled_reader_does_not_outlast_a_time_out(t: &Fixture) {
    for call in [t.run("yes"), t.exec("yes")] {
        let (_unread, output) = std::io::pipe().unwrap();
        call.opt("--timeout", "1s").spawn_to(output).finish().exited(124);
    }
    assert_eq!(t.session_folders(), [t.session("default").id]);
}
