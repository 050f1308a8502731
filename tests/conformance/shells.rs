//! Named shells and jobs.

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Call, Fixture, eventually};

cases![
    bash_keeps_its_state[Tool("bash")],
    busybox_keeps_its_state[Images],
    shell_comes_back_in_a_new_sandbox[Namespaces],
    commands_of_one_shell_queue,
    jobs_can_be_read_fed_and_stopped[Everywhere],
    an_agents_task_runs_in_one_shell[Tool("python3"), Tool("git"), Tool("curl")],
];

fn shell(t: &Fixture, line: &str) -> Call {
    t.exec(line).opt("--shell", "main")
}

fn bash_keeps_its_state(t: &Fixture) {
    keeps_its_state(t, |line| shell(t, line));
}

fn busybox_keeps_its_state(t: &Fixture) {
    keeps_its_state(t, |line| shell(t, line).image("cofferdam-test-busybox"));
}

fn keeps_its_state(t: &Fixture, shell: impl Fn(&str) -> Call) {
    let (kept, stubborn) = (t.job(), t.job());
    shell(&format!("mkdir sub; cd sub; plain=1; export shared=2; f() {{ echo f; }}; {kept} &")).ok();
    let check = || assert_eq!(shell("echo ${PWD##*/} $plain $(sh -c 'echo $shared') $(f)").ok(), "sub 1 2 f\n");
    check();

    let both = shell("cat; printf 'e\\0' >&2; (exit 7)").stdin("in\0no newline").exits(7);
    assert_eq!((both.stdout.as_str(), both.stderr.as_str()), ("in\0no newline", "e\0"));
    assert_eq!(shell("sh -c 'echo $once'").opt("--env", "once=it's").ok(), "it's\n");
    assert_eq!(shell("echo \"[$once]\"").ok(), "[]\n");

    shell("if then").exits(2);
    shell("echo ${unset?}").fails();
    for endless in ["while :; do :; done".to_owned(), format!("sh -c 'trap \"\" INT; {stubborn}'")] {
        shell(&format!("{endless}; touch carried-on")).opt("--timeout", "500ms").exits(124);
    }
    let mut running = shell("sh -c 'echo ready; exec sleep 600'; touch carried-on").spawn();
    running.expect("ready");
    running.signal(Signal::INT);
    assert_eq!(running.finish().code, 130);
    check();
    assert!(kept.is_running() && !stubborn.is_running() && !t.exists("sub/carried-on"));

    shell("exit 3").exits(3);
    assert_eq!(shell("echo ${PWD##*/} $shared").exits(0).says("fresh").stdout, "project\n");
}

fn shell_comes_back_in_a_new_sandbox(t: &Fixture) {
    shell(t, "mkdir \"it's\"; cd \"it's\"; export shared='a\nb'; plain=1").ok();
    t.write(".env", "KEY=1");
    let again = shell(t, "echo \"${PWD##*/} $shared $plain.\"").exits(0).says("restarted");
    assert_eq!(again.stdout, "it's a\nb .\n");
    shell(t, "true").opt("--allow-read", &t.root).refused("session's sandbox");
}

fn commands_of_one_shell_queue(t: &Fixture) {
    let mut first = shell(t, "echo ready; read -r word").spawn();
    first.expect("ready");
    let second = shell(t, "echo $word").spawn();
    assert_eq!(t.exec("echo \"[$word]\"").opt("--shell", "other").ok(), "[]\n");
    first.send("late\n");
    assert_eq!(second.finish().stdout, "late\n");
}

fn jobs_can_be_read_fed_and_stopped(t: &Fixture) {
    let detach = |line: &str| t.exec(line).args(["--detach"]).ok().trim().to_owned();
    let job = |words: &[&str]| t.cofferdam(["job"]).args(words);
    let listed = |index: usize| serde_json::from_str::<Value>(&job(&["list", "--json"]).ok()).unwrap()[index].clone();
    job(&["output", "1"]).refused("no job 1");

    let echo = detach("cat; echo done >&2; exit 4");
    job(&["input", &echo]).stdin("hello\n").ok();
    eventually("it has echoed", || job(&["output", &echo]).ok() == "hello\n");
    eventually("ps lists it", || t.cofferdam(["ps"]).ok().contains("job 1"));
    let is_measured = || listed(0)["usage"]["memory"].as_u64().is_some_and(|bytes| bytes > 0);
    eventually("it is measured, where that can be", || is_measured() == cfg!(target_os = "linux"));
    job(&["input", &echo, "--close"]).ok();
    eventually("it has ended", || listed(0)["exit_code"] == 4);
    assert_eq!(job(&["output", &echo, "--from", "6"]).ok(), "done\n");

    let daemon = t.job();
    let noisy = detach(&format!("(trap '' TERM; exec {daemon}) & yes | head -c 3000000; echo end; wait"));
    eventually("it has printed all", || job(&["output", &noisy]).ok().ends_with("end\n"));
    assert_eq!(job(&["output", &noisy]).exits(0).says("no longer kept").stdout.len(), 1 << 20);
    job(&["stop", &noisy]).ok();
    daemon.wait_for_end();
    assert!(job(&["stop", "9"]).exits(125).stderr.contains("1, 2"));
    shell(t, "true").ok();
    t.exec("true").args(["--detach", "--shell", "none"]).refused("no shell \"none\"").says("one of: main");
}

fn an_agents_task_runs_in_one_shell(t: &Fixture) {
    t.repository(".");
    t.write("site/page", "old");
    shell(t, "python3 -m venv --without-pip ~/venv && . ~/venv/bin/activate && cd site").ok();
    assert!(shell(t, "command -v python").ok().ends_with("/venv/bin/python\n"));
    shell(t, "python -m http.server 8000 --bind 127.0.0.1").args(["--detach"]).ok();
    let page = || shell(t, "curl -s localhost:8000/page").output().stdout;
    eventually("the server answers", || page() == "old");
    shell(t, "sed -i.bak s/old/new/ page && rm page.bak").ok();
    shell(t, "sleep 600").opt("--timeout", "200ms").exits(124);
    assert_eq!(page(), "new");
    shell(t, "git add -A && git commit -qm page").ok();
    assert_eq!(t.host("git show HEAD:site/page").ok(), "new");
}
