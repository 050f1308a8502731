//! `start`, `stop` and `ps`, and what the commands of a session share.

use crate::support::{Call, Fixture, Running, process};

cases![
    a_later_call_reads_the_settings_file_that_it_names,
    start_ps_and_stop[Everywhere],
    names_are_per_project,
    exec_inherits_the_sessions_options,
    twenty_commands_at_once_share_one_session,
    stop_ends_a_running_command,
    podmans_service_ends_with_the_session[Provider("podman")],
];

fn start_ps_and_stop(t: &Fixture) {
    assert_eq!(t.sessions(), []);
    let session = t.start();
    assert_eq!(session.provider, t.target.provider);
    assert!(session.started.contains('T'), "not RFC 3339: {}", session.started);
    assert_eq!(t.session_folders().len(), 1);
    if t.target.is_engine() {
        assert_eq!(session.image.as_deref(), t.target.image());
        let containers = t.containers(&session.id);
        let prefix = format!("cofferdam-{}-", session.id);
        assert!(matches!(&containers[..], [name] if name.starts_with(&prefix)), "{containers:?}");
    }
    let table = t.cofferdam(["ps"]).ok();
    assert!(table.contains("default") && table.contains(t.target.provider), "{table}");

    t.exec("true").ok();
    assert_eq!(t.sessions(), std::slice::from_ref(&session));

    let processes = process::tree(session.pid);
    assert!(!processes.is_empty(), "ps does not give the holder's id");
    t.stop();
    assert_eq!(t.sessions(), []);
    assert_eq!(t.containers(&session.id), [""; 0]);
    assert_eq!(t.session_folders(), [""; 0]);
    process::wait_for_end(&processes);
}

fn names_are_per_project(t: &Fixture) {
    let other = t.mkdir(t.home.join("other"));
    let places = [(&t.project, "default"), (&t.project, "second"), (&other, "second")];
    let exec = |index: usize, script: String| {
        let (project, name) = places[index];
        t.exec(script).opt("-C", project).opt("--session", name).ok()
    };
    for (index, (project, name)) in places.iter().enumerate() {
        t.sandboxed("start").dir(project).opt("--session", name).ok();
        exec(index, format!("echo {index} >> ~/mark"));
    }
    for index in 0..places.len() {
        assert_eq!(exec(index, "cat ~/mark".into()), format!("{index}\n"));
    }

    t.cofferdam(["stop", "--session", "second"]).ok();
    let mut left: Vec<_> = t.sessions().into_iter().map(|s| (s.name, s.workspace)).collect();
    left.sort();
    assert_eq!(left, [("default".into(), t.project.clone()), ("second".into(), other)]);

    t.cofferdam(["stop", "--all"]).ok();
    assert_eq!(t.sessions(), []);
}

fn exec_inherits_the_sessions_options(t: &Fixture) {
    let session = t.start();
    let bare = t.exec("echo $SANDBOX").without_image().without_env("COFFERDAM_SANDBOX");
    assert_eq!(bare.ok().trim(), t.target.provider);

    t.exec("touch ran").unconfined().refused("stop");
    if t.target.is_engine() {
        t.exec("touch ran").image("cofferdam-test-busybox").refused("stop");
    }
    assert!(!t.exists("ran"));
    assert_eq!(t.sessions(), [session]);
}

fn twenty_commands_at_once_share_one_session(t: &Fixture) {
    let outside = t.write(t.home.join("secret"), "secret");
    let peek = format!("cat '{}'", outside.display());
    assert_eq!(t.run(&peek).unconfined().ok(), "secret");

    // Each waits for its input, so all twenty are running before any ends.
    let script = |n| format!("echo {n} >> ~/roll; echo ready; read reply; {peek} 2>/dev/null; echo {n} $reply");
    let mut commands: Vec<Running> = (0..20).map(|n| t.exec(script(n))).map(Call::spawn).collect();
    commands.iter_mut().for_each(|command| command.expect("ready\n"));
    for (n, mut command) in commands.into_iter().enumerate() {
        command.send(&format!("for-{n}\n"));
        assert_eq!(command.finish().exited(0).stdout, format!("ready\n{n} for-{n}\n"));
    }
    assert_eq!(t.exec("cat ~/roll").ok().lines().count(), 20);
    assert_eq!(t.sessions().len(), 1);
    assert_eq!(t.session_folders().len(), 1);
}

fn stop_ends_a_running_command(t: &Fixture) {
    let job = t.job();
    let client = t.exec(job.to_string()).spawn();
    job.wait_for_start();
    t.stop();
    let output = client.finish();
    assert_ne!(output.code, 0, "{output}");
    job.wait_for_end();
}

fn podmans_service_ends_with_the_session(t: &Fixture) {
    let root = t.root.to_string_lossy();
    let services = |owner| {
        let mut found = process::tree(owner);
        found.extend(process::all().into_iter().filter(|p| p.args.contains(&*root)));
        found.retain(|p| p.args.contains("system service"));
        found
    };
    let usual_socket = t.host(r#"test -S "${XDG_RUNTIME_DIR:-/run}/podman/podman.sock""#).output();
    let on_demand = usual_socket.code != 0;

    let of_session = services(t.start().pid);
    assert!(!on_demand || !of_session.is_empty(), "no service was started");
    t.stop();
    process::wait_for_end(&of_session);

    let mut run = t.run("echo ready; read reply").spawn();
    run.expect("ready");
    let of_run = services(run.pid());
    assert!(!on_demand || !of_run.is_empty(), "no service was started");
    run.send("\n");
    run.finish().exited(0);
    process::wait_for_end(&of_run);
}

fn a_later_call_reads_the_settings_file_that_it_names(t: &Fixture) {
    let file = t.root.join("more.toml");
    t.write(&file, "forbid = ['notes']");
    t.write("notes", "private");
    assert_eq!(t.exec("cat notes").ok(), "private");
    t.exec("cat notes").opt("--settings", &file).forbidden();
    t.exec("touch ran").opt("--settings", "missing.toml").refused("missing.toml");
    assert!(!t.exists("ran"));
}
