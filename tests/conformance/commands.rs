//! What a command is given, and what its caller gets back.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use crate::support::Fixture;

cases![
    run_is_a_fresh_session_each_time[Everywhere],
    exit_status_is_the_commands[Everywhere],
    arguments_meet_no_shell_and_scripts_exactly_one[Tool("bash")],
    folder_and_variables_apply_to_one_command[Everywhere],
    json_describes_the_result,
    make_builds_a_project_in_one_session[Tool("make"), Tool("cc")],
];

fn run_is_a_fresh_session_each_time(t: &Fixture) {
    let first = t.run("echo out; echo err >&2; touch ~/mark && test -e ~/mark").exits(0);
    assert_eq!((&*first.stdout, &*first.stderr), ("out\n", "err\n"));
    t.run("test -e ~/mark").fails();
    assert_eq!(t.sessions(), []);
    assert_eq!(t.session_folders(), [""; 0]);
    assert_eq!(t.list("."), [""; 0]);
}

fn exit_status_is_the_commands(t: &Fixture) {
    for code in [0, 1, 42, 124, 125, 255] {
        let output = t.exec(format!("exit {code}")).exits(code);
        assert_eq!(output.stderr, "", "a command's own status needs no comment");
    }
    t.exec("kill -TERM $$").exits(143);
    t.exec("kill -KILL $$").exits(137);
    t.exec("no-such-program").exits(127);
    t.exec_argv(["no-such-program"]).exits(127).says("no-such-program");

    t.write("script", "#!/bin/sh\nexit 9\n");
    t.exec_argv(["./script"]).exits(126).says("script");
    t.host("chmod +x script").ok();
    t.exec_argv(["./script"]).exits(9);
    t.run("exit 42").exits(42);
}

fn arguments_meet_no_shell_and_scripts_exactly_one(t: &Fixture) {
    let words = ["$HOME", "a b", "", "*", "'\"", "`id`;", "--json", "-c", "line\nbreak"];
    let printed = t.exec_argv(["printf", "[%s]"].iter().chain(&words)).ok();
    assert_eq!(printed, words.map(|word| format!("[{word}]")).concat());

    let not_utf8 = [&b"printf"[..], b"%s", b"\xff\xfe"].map(OsStr::from_bytes);
    assert_eq!(t.exec_argv(not_utf8).exits(0).stdout_bytes, b"\xff\xfe");

    assert_eq!(t.exec(r#"printf %s '$HOME' "\$(id)" \\"#).ok(), r"$HOME$(id)\");
    t.exec(r#"test -n "$BASH_VERSION""#).ok();
}

fn folder_and_variables_apply_to_one_command(t: &Fixture) {
    t.sandboxed("start").opt("--env", "FROM_START=kept").ok();
    let sub = t.mkdir("sub dir");
    for cwd in [sub.as_os_str(), "sub dir".as_ref()] {
        assert_eq!(t.exec("pwd").opt("--cwd", cwd).ok(), format!("{}\n", sub.display()));
    }
    assert_eq!(t.exec("pwd").ok(), format!("{}\n", t.project.display()));
    t.exec("touch ran").opt("--cwd", "missing").exits(125).says("missing");
    assert!(!t.exists("ran"));

    let show = t.exec(r#"echo "$FROM_START|${SET-unset}|${EMPTY-unset}|${MY_API_TOKEN-unset}""#);
    let given = show.clone().env("MY_API_TOKEN", "passed on").args([
        "--env",
        "SET=a=b c",
        "-e",
        "EMPTY=",
        "-e",
        "MY_API_TOKEN",
    ]);
    assert_eq!(given.ok(), "kept|a=b c||passed on\n");
    assert_eq!(show.ok(), "kept|unset|unset|unset\n");
}

fn json_describes_the_result(t: &Fixture) {
    let mut result = t.run("echo out; echo err >&2; exit 3").json(3);
    assert!(result["duration_ms"].take().is_u64() && result["seconds"].take().is_f64());
    assert!(result["notices"].take().is_array() && result["usage"].take().is_object());
    let expected = json!({
        "exit_code": 3, "reason": "exited", "stdout": "out\n", "stderr": "err\n", "truncated": false,
        "duration_ms": null, "seconds": null, "usage": null, "notices": null, "provider": t.target.provider, "denials": [],
        "id": 1, "changes": [], "more_changes": 0, "not_undoable": [],
    });
    assert_eq!(result, expected);

    let killed = t.exec("kill -TERM $$").json(143);
    assert_eq!((&killed["reason"], &killed["exit_code"]), (&json!("signaled"), &json!(143)));
    assert_eq!(t.exec("exit 143").json(143)["reason"], "exited");
    assert_eq!(t.exec("cat").stdin("input").json(0)["stdout"], "input");
    assert!(t.exec(r"printf 'a\377b'").json(0)["stdout"].is_string());

    let late = t.exec(format!("echo so far; {}", t.job())).args(["--json"]).times_out_after("so far").json();
    assert_eq!((&late["reason"], &late["stdout"]), (&json!("timeout"), &json!("so far\n")));
}

fn make_builds_a_project_in_one_session(t: &Fixture) {
    t.write("Makefile", "hello: hello.c\n\tcc -o hello hello.c\n");
    t.write("hello.c", "#include <stdio.h>\nint main(void) { puts(\"built\"); }\n");
    let exec = |script| {
        let call = t.exec(script).without_env("COFFERDAM_SANDBOX").env("QWEN_SANDBOX", t.target.provider);
        // That variable opens the network, which rootless Podman cannot do without /dev/net/tun.
        if t.target.name == "podman-rootless" { call.opt("--network", "none") } else { call }
    };

    exec("make").ok();
    let session = t.session("default");
    let containers = t.containers(&session.id);
    assert_eq!(containers.len(), usize::from(t.target.is_engine()));
    assert_eq!(exec("./hello; echo $SANDBOX").ok(), format!("built\n{}\n", t.target.provider));
    assert_eq!(t.containers(&session.id), containers);

    t.stop();
    assert_eq!(t.list("."), ["Makefile", "hello", "hello.c"]);
    assert_eq!(t.containers(&session.id), [""; 0]);
    assert_eq!(t.session_folders(), [""; 0]);
}
