//! A command that `host_commands` names runs outside the sandbox, and only after a yes.

use serde_json::json;

use crate::support::{Call, Fixture, PATH, eventually};

cases![
    it_runs_outside_after_a_yes_and_is_logged_and_recorded[Everywhere],
    anything_but_one_simple_command_stays_inside[OneTarget],
    the_question_shows_what_commands_changed[OneTarget],
    a_yes_holds_only_for_what_was_shown[OneTarget],
    program_that_a_sandbox_could_have_written_is_refused[Provider("linux")],
    the_hook_asks_in_every_mode[OneTarget],
];

/// `stack` leaves a mark where no sandbox can.
fn set_up(t: &Fixture, entries: &str) {
    t.script(
        t.root.join("bin/stack"),
        &format!("echo \"$*\" >> {}/ran; echo up > made; echo outside; exit 3", t.root.display()),
    );
    t.write(".cofferdam/config.toml", format!("host_commands = [{entries}]"));
}

fn with_tool(t: &Fixture, call: Call) -> Call {
    call.env("PATH", format!("{}:{PATH}", t.root.join("bin").display()))
}

fn has_run(t: &Fixture) -> bool {
    t.exists(t.root.join("ran"))
}

fn trust(t: &Fixture) {
    t.cofferdam(["trust", "--yes"]).ok();
}

fn it_runs_outside_after_a_yes_and_is_logged_and_recorded(t: &Fixture) {
    set_up(t, "'stack compose'");
    let exec = || with_tool(t, t.exec("stack compose up 'a b'"));
    exec().args(["--approved"]).output().says("cofferdam trust");
    t.host("rm -f made").ok();
    trust(t);
    t.write(
        t.home.join(".config/cofferdam/policies/all.toml"),
        "[[rule]]\ntoolName = '*'\ndecision = 'allow'\npriority = 999",
    );
    exec().opt("--mode", "yolo").exits(126).says("--approved");
    assert!(!has_run(t));

    let result = exec().args(["--approved"]).json(3);
    assert_eq!((&result["stdout"], &result["provider"]), (&json!("outside\n"), &json!("none")));
    assert_eq!(t.read(t.root.join("ran")), "compose up a b\n");
    let log = t.cofferdam(["log"]).ok();
    assert_eq!(
        log.lines().filter(|line| line.contains("  none  ") && line.contains("stack compose")).count(),
        1,
        "{log}"
    );
    assert_eq!(t.exec("cat made").ok(), "up\n");
    t.cofferdam(["undo", &result["id"].to_string()]).ok();
    assert!(!t.exists("made"));
}

fn anything_but_one_simple_command_stays_inside(t: &Fixture) {
    set_up(t, "'stack compose'");
    trust(t);
    let exec = |line: &str| with_tool(t, t.exec(line)).args(["--approved"]);
    for line in ["stack run", "stack compose; true", "stack compose $(id)", "A=1 stack compose", "stack compose > out"]
    {
        exec(line).output();
    }
    exec("stack compose").opt("--cwd", "/tmp").refused("starts in the project");
    exec("stack compose").args(["--detach"]).refused("job");
    assert!(!has_run(t));
    with_tool(t, t.exec_argv(["stack", "compose", "$(id)"])).args(["--approved"]).exits(3);
    assert_eq!(t.read(t.root.join("ran")), "compose $(id)\n");
}

fn the_question_shows_what_commands_changed(t: &Fixture) {
    set_up(t, "'stack compose'");
    trust(t);
    t.write("compose.override.yml", "services:\n");
    t.exec("echo '  volumes: [/:/host]' >> compose.override.yml").ok();
    t.exec("for n in 1 2 3 4 5 6 7 8; do echo $n > $n.mk; done; echo text > notes").ok();
    for (answer, status) in [("n", 126), ("y", 3)] {
        assert!(!has_run(t));
        let mut terminal = with_tool(t, t.exec("stack compose up")).terminal();
        terminal.expect("Run it?");
        terminal.enter(answer);
        let shown = terminal.finish().exited(status).stdout;
        assert!(
            shown.contains("volumes: [/:/host]") && shown.contains("3 more") && !shown.contains("notes"),
            "{shown}"
        );
    }
    assert!(has_run(t));
}

fn a_yes_holds_only_for_what_was_shown(t: &Fixture) {
    set_up(t, "'stack compose'");
    trust(t);
    t.exec("mkdir sub; for n in 1 2 3 4 5 6 7; do echo $n > compose-$n.yml; done; echo inner > sub/compose.yml").ok();
    t.exec("until [ -e go ]; do sleep 0.02; done; echo planted > sub/Dockerfile; sleep 600").args(["--detach"]).ok();
    let mut terminal = with_tool(t, t.exec("stack compose up")).opt("--cwd", "sub").terminal();
    terminal.expect("Run it?");
    t.write("go", "");
    eventually("the job has written", || t.exists("sub/Dockerfile"));
    terminal.enter("y");
    let shown = terminal.finish().exited(125).stdout;
    assert!(shown.contains("in sub") && shown.contains("+inner") && shown.contains("since you were asked"), "{shown}");
    assert!(!has_run(t));
}

fn program_that_a_sandbox_could_have_written_is_refused(t: &Fixture) {
    set_up(t, "'stack', './stack'");
    trust(t);
    let run = |line: &str| with_tool(t, t.run(line)).args(["--approved"]);
    t.script("stack", &format!("touch {}/ran", t.root.display()));
    run("./stack").refused("could have written");
    t.run(format!("echo true >> {}/bin/stack", t.root.display())).opt("--allow-write", t.root.join("bin")).ok();
    run("stack").refused("could have changed");
    assert!(!has_run(t));
}

fn the_hook_asks_in_every_mode(t: &Fixture) {
    set_up(t, "'stack compose'");
    trust(t);
    let answer = |agent: &str, line: &str| {
        let call = json!({
            "hook_event_name": "PreToolUse", "session_id": "s", "cwd": t.path("."), "permission_mode": "bypassPermissions",
            "tool_name": "Bash", "tool_input": { "command": line },
        });
        let reply = t.cofferdam(["hook", agent, "--auto-allow"]).stdin(call.to_string()).exits(0).json();
        let specific = &reply["hookSpecificOutput"];
        (specific["permissionDecision"].clone(), specific["updatedInput"]["command"].to_string().contains("--approved"))
    };
    assert_eq!(answer("claude", "stack compose up"), (json!("ask"), true));
    assert_eq!(answer("claude", "stack compose up | tail"), (json!("allow"), false));
    assert_eq!(answer("codex", "stack compose up"), (json!("deny"), false));
}
