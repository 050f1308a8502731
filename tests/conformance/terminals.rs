//! Commands on a terminal. Every `finish` also checks that the terminal was restored.

use rustix::process::Signal;

use crate::support::{Fixture, eventually};

cases![
    terminal_is_allocated_when_there_is_one,
    keys_arrive_raw_and_resizing_is_seen,
    ctrl_c_reaches_the_command[Everywhere],
    terminal_is_restored_however_the_command_ends,
    shell_has_job_control,
];

fn terminal_is_allocated_when_there_is_one(t: &Fixture) {
    let script = "test -t 0 && test -t 1 && test -t 2 && tty >/dev/null && echo yes > /dev/tty";
    for call in [t.exec(script), t.run(script)] {
        assert_eq!(call.terminal().finish().exited(0).stdout, "yes\r\n");
    }
    t.exec("test -t 1").fails();
    t.exec("test -t 1").args(["--tty"]).ok();

    let piped = t.exec("test -t 1 || echo piped").through(["sh", "-c", r#""$@" | cat"#, "sh"]);
    assert_eq!(piped.terminal().finish().exited(0).stdout, "piped\r\n");
}

fn keys_arrive_raw_and_resizing_is_seen(t: &Fixture) {
    let mut terminal = t
        .exec(
            "stty size; stty raw -echo; echo ready; dd bs=1 count=5 of=keys 2>/dev/null
             trap 'stty size; exit' WINCH; echo waiting; while :; do sleep 0.05; done",
        )
        .terminal();
    terminal.expect("24 80");
    terminal.expect("ready");
    eventually("the terminal is raw", || terminal.is_raw());
    terminal.press("\x03\x04\x1a\x13\r");
    terminal.expect("waiting");
    assert_eq!(t.read("keys"), "\x03\x04\x1a\x13\r");

    terminal.resize(50, 132);
    terminal.expect("50 132");
    terminal.finish();
}

fn ctrl_c_reaches_the_command(t: &Fixture) {
    let job = t.job();
    let mut terminal = t.exec(job.to_string()).terminal();
    job.wait_for_start();
    terminal.press("\x03");
    terminal.finish().exited(130);

    let script = r#"trap 'echo "really quit?"; read reply; echo "got $reply"; exit 7' INT
        echo ready; while :; do sleep 0.05; done"#;
    let mut terminal = t.exec(script).terminal();
    terminal.expect("ready");
    terminal.press("\x03");
    terminal.expect("really quit?");
    terminal.enter("yes");
    terminal.expect("got yes");
    terminal.finish().exited(7);
}

fn terminal_is_restored_however_the_command_ends(t: &Fixture) {
    let raw = || t.exec(format!("stty raw -echo; echo ready; {}", t.job()));
    t.exec("stty raw -echo; kill -KILL $$").terminal().finish().exited(137);
    raw().opt("--timeout", "500ms").terminal().finish().exited(124);

    let mut terminated = raw().terminal();
    terminated.expect("ready");
    terminated.signal(Signal::TERM);
    terminated.finish().exited(143);

    let mut stopped = raw().terminal();
    stopped.expect("ready");
    t.stop();
    assert_ne!(stopped.finish().code, 0);
}

fn shell_has_job_control(t: &Fixture) {
    t.exec("echo same-session > ~/mark").ok();
    let mut shell = t.sandboxed("shell").terminal();
    eventually("the terminal is raw", || shell.is_raw());
    shell.enter("PS1=prompt$((6*7)):; cat ~/mark");
    shell.expect("same-session");
    shell.expect("prompt42:");

    // The job answers only while it is in the foreground, which shows when it has the terminal.
    shell.enter(r#"sh -c 'echo began-$((1+1)); while read line; do echo "heard-$line"; done'"#);
    shell.expect("began-2");
    shell.press("\x1a");
    shell.expect("Stopped");
    shell.expect("prompt42:");
    shell.enter("fg");
    shell.expect("while read line");
    shell.enter("again");
    shell.expect("heard-again");
    shell.press("\x03");
    shell.expect("prompt42:");

    shell.enter("exit 5");
    let output = shell.finish().exited(5);
    assert!(!output.stdout.contains("no job control"), "{output}");
}
