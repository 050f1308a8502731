//! When processes end: time-outs, signals and background jobs.

use rustix::process::Signal;

use crate::support::{Fixture, eventually, process};

cases![
    timeout_ends_the_whole_tree[Everywhere, Namespaces],
    background_job_lives_until_the_session_ends,
    background_job_ends_with_run,
    signals_to_the_client_end_the_command[Everywhere],
    sigterm_never_gives_zero,
    sigterm_to_run_leaves_nothing,
    interrupt_handler_runs_to_its_end,
    orphans_are_reaped[Namespaces],
];

fn timeout_ends_the_whole_tree(t: &Fixture) {
    let [bystander, detached, orphan, stubborn] = [(); 4].map(|()| t.job());
    t.exec(format!("{bystander} &")).ok();

    let script = format!(
        "setsid {detached} & (setsid {orphan} &); (trap '' TERM HUP; {stubborn}) &
         {{ while :; do echo tick; sleep 0.1; done & wait; }} | cat"
    );
    t.exec(script).times_out_after("tick\ntick\ntick\n").says("time");
    // The script's subshells have the whole script, and so each job, in their arguments.
    for job in [detached, orphan, stubborn] {
        process::wait_for_none(|p| p.args.contains(&job.to_string()));
    }

    assert!(bystander.is_running(), "another command's job was killed too");
    assert_eq!(t.exec("echo in time").opt("--timeout", "10m").ok(), "in time\n");
}

fn background_job_lives_until_the_session_ends(t: &Fixture) {
    let job = t.job();
    assert_eq!(t.exec(format!("{job} & echo hi")).ok(), "hi\n");
    job.wait_for_start();

    // More than any pipe holds, written once its command has long returned.
    t.exec(
        "(until test -e go; do sleep 0.05; done
          head -c 4000000 /dev/zero && echo late >&2 && touch survived) &",
    )
    .ok();
    let next = t.exec("touch go; until test -e survived; do sleep 0.05; done").exits(0);
    assert!(next.stdout.is_empty() && next.stderr.is_empty(), "{next}");

    assert!(job.is_running());
    t.stop();
    job.wait_for_end();
}

fn background_job_ends_with_run(t: &Fixture) {
    let job = t.job();
    let mut run = t.run(format!("{job} & read reply")).spawn();
    job.wait_for_start();
    run.send("\n");
    run.finish().exited(0);
    job.wait_for_end();
}

fn signals_to_the_client_end_the_command(t: &Fixture) {
    let session = t.start();
    for (signal, code) in [(Signal::TERM, 143), (Signal::INT, 130), (Signal::HUP, 129), (Signal::KILL, 137)] {
        let [first, second] = [t.job(), t.job()];
        let client = t.exec(format!("{first} | {second}")).spawn();
        first.wait_for_start();
        second.wait_for_start();
        client.signal(signal);
        client.finish().exited(code);
        first.wait_for_end();
        second.wait_for_end();
        assert_eq!(t.exec("echo next").ok(), "next\n");
    }
    assert_eq!(t.sessions(), [session]);
}

fn sigterm_never_gives_zero(t: &Fixture) {
    let terminate = |script: String| {
        let mut client = t.exec(script).spawn();
        client.expect("ready");
        client.signal(Signal::TERM);
        let output = client.finish();
        assert_ne!(output.code, 0, "{output}");
    };
    terminate("trap 'touch handled; exit 0' TERM; echo ready; while :; do sleep 0.05; done".into());
    assert!(t.exists("handled"), "the signal was not forwarded");

    let deaf = t.job();
    terminate(format!("trap '' TERM; {deaf} & echo ready; wait"));
    deaf.wait_for_end();
}

fn sigterm_to_run_leaves_nothing(t: &Fixture) {
    let job = t.job();
    let run = t.run(job.to_string()).spawn();
    job.wait_for_start();
    run.signal(Signal::TERM);
    run.finish().exited(143);
    job.wait_for_end();
    assert_eq!(t.session_folders(), [""; 0]);
}

fn interrupt_handler_runs_to_its_end(t: &Fixture) {
    // The loop starts no process: bash can spin forever if a trapped interrupt comes while it forks.
    let script = r#"trap 'echo "really quit?"; read reply; echo "got $reply"; exit 7' INT
        echo ready; while :; do :; done"#;
    for call in [t.exec(script), t.run(script)] {
        let mut client = call.spawn();
        client.expect("ready");
        client.signal(Signal::INT);
        client.expect("really quit?");
        client.send("yes\n");
        client.expect("got yes");
        client.finish().exited(7);
    }
}

fn orphans_are_reaped(t: &Fixture) {
    let orphan = t.exec("(sleep 0.1 & echo $!)").ok();
    let gone = t.exec(format!("test ! -e /proc/{}", orphan.trim()));
    eventually("the orphan is reaped", || gone.clone().output().code == 0);
}
