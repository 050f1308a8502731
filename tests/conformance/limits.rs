//! Limits on memory, processors and processes: enforced or refused, never ignored.

use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::support::{Fixture, eventually, is_in_test_machine, process};

cases![
    memory_kill_is_named_and_survived[Everywhere, Namespaces],
    processor_time_is_throttled[Namespaces],
    exhausted_processes_are_survived[Everywhere, Namespaces],
    processes_are_bounded_by_default[Namespaces, Tool("bash")],
    cgroups_go_even_after_a_kill[NativeLinux, Root],
];

/// Takes 200 MiB.
const HOG: &str = "dd if=/dev/zero of=/dev/null bs=200M count=1";

/// Starts a session with the limit. Only an ordinary user without systemd may be refused, and then nothing runs.
fn starts_with(t: &Fixture, flag: &str, value: &str) -> bool {
    let output = t.sandboxed("start").opt(flag, value).output();
    if output.code == 125 && t.uid != 0 && t.target.provider != "docker" && !is_in_test_machine() {
        t.run("touch ran").opt(flag, value).refused(&format!("cannot enforce {flag}"));
        assert!(!t.exists("ran"));
        return false;
    }
    output.exited(0);
    true
}

fn memory_kill_is_named_and_survived(t: &Fixture) {
    t.run(HOG).ok();
    if !starts_with(t, "--memory", "64m") {
        return;
    }
    let job = t.job();
    t.exec(format!("{job} >/dev/null 2>&1 &")).ok();
    job.wait_for_start();
    t.exec(HOG).exits(137).says("out of memory").says("64m");
    assert_eq!(t.exec(HOG).json(137)["reason"], "out_of_memory");
    assert!(job.is_running());

    // Neither that kill nor one that a command got over is laid on a later command.
    t.exec(format!("{HOG}; true")).ok();
    assert!(!t.exec("kill -9 $$").exits(137).stderr.contains("out of memory"));
}

fn processor_time_is_throttled(t: &Fixture) {
    if starts_with(t, "--cpus", "0.1") {
        let throttled = "grep -qs '^nr_throttled [1-9]' /sys/fs/cgroup/cpu.stat /sys/fs/cgroup/cpu/cpu.stat";
        t.exec(format!("until {throttled}; do :; done")).ok();
    }
}

fn exhausted_processes_are_survived(t: &Fixture) {
    let forks = ["sh", "-c", "for i in $(seq 40); do sleep 600 >/dev/null 2>&1 & done"];
    t.run_argv(forks).ok();
    if starts_with(t, "--pids", "20") {
        let session = t.session("default");
        // The shell gives up at the first refusal. Its jobs go, which makes room again.
        let script = format!("trap 'kill 0' EXIT; {}", forks[2]);
        let output = t.exec_argv(["sh", "-c", &script]).output();
        assert!(output.stderr.to_lowercase().contains("fork"), "{output}");
        eventually("a command runs again", || t.exec("true").output().code == 0);
        assert_eq!(t.session("default"), session);
    }
}

fn processes_are_bounded_by_default(t: &Fixture) {
    let job = t.job();
    t.exec(format!("{job} >/dev/null 2>&1 &")).ok();
    let group = pids_group(job.wait_for_start().pid);
    let by_cgroup = std::fs::read_to_string(group.join("pids.max")).unwrap_or_default();
    assert!(by_cgroup == "4096\n" || t.exec("ulimit -Hu").ok() == "4096\n", "{by_cgroup}");
}

fn pids_group(pid: u32) -> PathBuf {
    let memberships = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let path = |mark| memberships.lines().find_map(|line| Some(line.split_once(mark)?.1));
    let on_v1 = path(":pids:/").map(|path| Path::new("/sys/fs/cgroup/pids").join(path));
    on_v1.unwrap_or_else(|| Path::new("/sys/fs/cgroup").join(path("0::/").unwrap()))
}

fn cgroups_go_even_after_a_kill(t: &Fixture) {
    let start = || {
        let job = t.job();
        t.exec(format!("{job} >/dev/null 2>&1 &")).opt("--pids", "50").ok();
        let group = pids_group(job.wait_for_start().pid);
        assert!(group.exists() && group.to_string_lossy().contains("cofferdam-"), "{group:?}");
        group
    };
    let group = start();
    t.stop();
    eventually("the group is gone", || !group.exists());

    let group = start();
    let all = process::tree(t.session("default").pid);
    for signal in [Signal::STOP, Signal::KILL] {
        let pids = all.iter().filter_map(|process| rustix::process::Pid::from_raw(process.pid as i32));
        pids.for_each(|pid| rustix::process::kill_process(pid, signal).unwrap_or_default());
    }
    process::wait_for_end(&all);
    eventually("a start sweeps the group away", || t.run("true").ok().is_empty() && !group.exists());
}
