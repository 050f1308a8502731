//! Streams, exit codes, time-outs and live sessions, on the provider `none`.

use std::io::Read;
use std::process::Stdio;

use cofferdam::{Command, FileCall, GlobalSandboxOptions, ProviderKind, Session};
use serde_json::json;

use crate::support::{Fixture, eventually, is_wine, trials};

const RUN: &[&str] = &["run", "--provider", "none"];
const EXEC: &[&str] = &["exec", "--provider", "none"];

trials! {
    true =>
    every_byte_passes_in_both_directions,
    output_and_errors_stay_apart,
    a_reader_that_leaves_ends_the_writer,
    exit_codes_are_the_commands_own,
    arguments_arrive_as_they_were_given,
    a_line_goes_to_cmd_as_it_is,
    a_batch_file_gets_no_argument_that_cmd_would_run,
    a_program_in_the_project_does_not_stand_in_for_one_on_path,
    a_time_out_ends_the_whole_tree,
    a_live_session_keeps_what_a_command_leaves_until_it_is_stopped,
    a_killed_holder_takes_its_commands_along,
    many_first_commands_share_one_session,
    a_job_can_be_fed_read_and_stopped,
    a_change_can_be_shown_and_undone,
    the_library_reads_and_writes_files,
    what_needs_a_posix_shell_is_refused;
    // Its pseudo-console shows nothing.
    !is_wine() => a_terminal_shows_the_output
}

fn every_byte_passes_in_both_directions(t: &Fixture) {
    // More than a window, with every line ending and Ctrl-Z.
    let bytes: Vec<u8> = (0..3 << 20).map(|at: u32| (at % 251) as u8).collect();
    for action in [RUN, EXEC] {
        let done = t.helper(action, &["cat"]).input(&bytes).done();
        assert!(done.status == 0 && done.bytes == bytes, "{} bytes: {}", done.bytes.len(), done.errors);
    }
}

fn output_and_errors_stay_apart(t: &Fixture) {
    let result = t.helper(&[RUN, &["--json"]].concat(), &["both"]).json();
    assert_eq!([&result["stdout"], &result["stderr"], &result["provider"]], ["out\n", "err\n", "none"]);
}

fn a_reader_that_leaves_ends_the_writer(t: &Fixture) {
    let mut call = t.helper(RUN, &["flood"]);
    let mut child = call.command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

fn exit_codes_are_the_commands_own(t: &Fixture) {
    for code in [0, 7, 255] {
        assert_eq!(t.helper(EXEC, &["exit", &code.to_string()]).done().status, code);
    }
    // Its lowest byte alone would be a success.
    t.helper(EXEC, &["exit", "256"]).fails(255, "the code 256");
    t.helper(EXEC, &["exit", "-1073741819"]).fails(255, "0xc0000005");
    t.cofferdam(&[EXEC, &["--", "no-such-program"]].concat()).fails(127, "not found");
    t.write("text.exe", "no program");
    t.cofferdam(&[EXEC, &["--", r".\text.exe"]].concat()).fails(126, "cannot run");
    t.helper(&[EXEC, &["--cwd", "missing"]].concat(), &["folder"]).fails(125, "cannot start in");
}

fn arguments_arrive_as_they_were_given(t: &Fixture) {
    let words = ["", "a b", r#"say "x""#, r"end\", r"a b\", r#"\\""#, "%OS%", "&", "^", "ü😀", "two\nlines"];
    assert_eq!(t.helper(EXEC, &[&["words"], &words[..]].concat()).json(), json!(words));
    t.write(r"sub\file", "");
    assert_eq!(
        t.helper(&[EXEC, &["--cwd", "sub"]].concat(), &["folder"]).ok(),
        t.project.join("sub").to_str().unwrap()
    );
}

fn a_line_goes_to_cmd_as_it_is(t: &Fixture) {
    let line = r#"echo "a  b"&& echo %OS%>made&& exit 3"#;
    let done = t.cofferdam(&[RUN, &["-c", line]].concat()).done();
    assert_eq!((done.status, done.text().trim(), t.read("made").trim()), (3, r#""a  b""#, "Windows_NT"));
    t.cofferdam(&[RUN, &["-c", "echo one\necho two"]].concat()).fails(126, "all but the first line");
}

fn a_batch_file_gets_no_argument_that_cmd_would_run(t: &Fixture) {
    t.write("tool.cmd", "@echo [%1]\r\n");
    let run = |argument| t.cofferdam(&[EXEC, &["--", r".\tool", argument]].concat());
    assert_eq!(run("a&echo>injected").ok(), "[\"a&echo>injected\"]\n");
    run("\"&echo>injected").fails(126, "cannot safely be given");
    run("%OS%").fails(126, "cannot safely be given");
    assert_eq!(t.names(), ["tool.cmd"]);
}

fn a_program_in_the_project_does_not_stand_in_for_one_on_path(t: &Fixture) {
    t.write("hostname.cmd", "@echo planted\r\n");
    assert_eq!(t.cofferdam(&[EXEC, &["--", r".\hostname"]].concat()).ok(), "planted\n");
    assert_ne!(t.cofferdam(&[EXEC, &["--", "hostname"]].concat()).ok(), "planted\n");
}

fn a_terminal_shows_the_output(t: &Fixture) {
    let shown = t.helper(&[RUN, &["--tty"]].concat(), &["both"]).ok();
    assert!(shown.contains("out") && shown.contains("err") && shown.contains('\x1b'), "{shown:?}");
}

fn a_time_out_ends_the_whole_tree(t: &Fixture) {
    t.helper(EXEC, &["leave", "spared"]).ok();
    t.helper(&[EXEC, &["--timeout", "8s"]].concat(), &["leave-and-wait", "ended"]).fails(124, "timed out");
    eventually("the grandchild has ended", || !t.is_held("ended"));
    assert!(t.is_held("spared"));
}

fn a_live_session_keeps_what_a_command_leaves_until_it_is_stopped(t: &Fixture) {
    t.helper(EXEC, &["leave", "daemon"]).ok();
    let listed = t.cofferdam(&["ps", "--json"]).json();
    t.helper(EXEC, &["exit", "0"]).ok();
    assert!(t.is_held("daemon"));
    assert_eq!(t.cofferdam(&["ps", "--json"]).json()[0]["id"], listed[0]["id"].as_str().unwrap());
    t.cofferdam(&["stop"]).ok();
    assert!(!t.is_held("daemon"));
    assert_eq!(t.cofferdam(&["ps", "--json"]).json(), json!([]));

    t.helper(RUN, &["leave", "of-run"]).ok();
    assert!(!t.is_held("of-run"));
}

fn a_killed_holder_takes_its_commands_along(t: &Fixture) {
    t.helper(EXEC, &["leave", "daemon"]).ok();
    let holder = t.cofferdam(&["ps", "--json"]).json()[0]["pid"].to_string();
    assert!(std::process::Command::new("taskkill").args(["/f", "/pid", &holder]).output().unwrap().status.success());
    eventually("the daemon has ended", || !t.is_held("daemon"));
    t.helper(EXEC, &["exit", "0"]).ok();
    assert_ne!(t.cofferdam(&["ps", "--json"]).json()[0]["pid"].to_string(), holder);
}

fn many_first_commands_share_one_session(t: &Fixture) {
    std::thread::scope(|scope| (0..6).for_each(|_| _ = scope.spawn(|| t.helper(EXEC, &["exit", "0"]).ok())));
    assert_eq!(t.cofferdam(&["ps", "--json"]).json().as_array().unwrap().len(), 1);
    assert_eq!(t.cofferdam(&["log", "--json"]).ok().lines().count(), 6);
}

fn a_job_can_be_fed_read_and_stopped(t: &Fixture) {
    let job = t.helper(&[EXEC, &["--detach"]].concat(), &["cat"]).ok();
    t.cofferdam(&["job", "input", job.trim()]).input(b"fed\n").ok();
    eventually("it has echoed", || t.cofferdam(&["job", "output", job.trim()]).ok().contains("fed"));
    let other = t.helper(&[EXEC, &["--detach"]].concat(), &["hold", "job"]).ok();
    eventually("it runs", || t.project.join("job.held").exists());
    t.cofferdam(&["job", "stop", other.trim()]).ok();
    eventually("it has ended", || !t.is_held("job"));
}

fn a_change_can_be_shown_and_undone(t: &Fixture) {
    t.write(r"src\kept.txt", "before\r\n");
    t.write("removed.txt", "precious");
    t.cofferdam(&[EXEC, &["-c", r"echo after>src\kept.txt&& del removed.txt&& mkdir new&& echo x>new\file"]].concat())
        .ok();
    let patch = t.cofferdam(&["diff"]).ok();
    assert!(patch.contains("--- a/src/kept.txt") && patch.contains("+after"), "{patch}");
    t.cofferdam(&["undo"]).ok();
    assert_eq!((t.read(r"src\kept.txt"), t.read("removed.txt")), ("before\r\n".into(), "precious".into()));
    assert_eq!(t.names(), ["removed.txt", "src"]);
}

fn the_library_reads_and_writes_files(t: &Fixture) {
    let options = GlobalSandboxOptions::new(&t.project).variables(t.variables()).provider(ProviderKind::None);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (session, file) = (Session::start(options).await.unwrap(), t.project.join(r"new\file"));
        let mut writing = session.spawn(Command::file(FileCall::Write(4), &file)).await.unwrap();
        writing.stdin().unwrap().write(b"a\r\nb").await.unwrap();
        assert_eq!(writing.wait().await.unwrap().exit_code, 0);
        assert_eq!(session.run(Command::file(FileCall::Read, &file)).await.unwrap().stdout, b"a\r\nb");
        let missing = session.run(Command::file(FileCall::Read, t.project.join("missing"))).await.unwrap();
        assert_eq!(missing.outcome.errno.as_deref(), Some("ENOENT"));
        session.close().await;
    });
}

fn what_needs_a_posix_shell_is_refused(t: &Fixture) {
    t.cofferdam(&[EXEC, &["--shell", "main", "-c", "echo x>made"]].concat())
        .fails(125, "a named shell is a POSIX shell");
    t.cofferdam(&["init", "claude"]).fails(125, "do not work on Windows");
    // To an agent, this status blocks the call.
    t.cofferdam(&["hook", "claude"]).input(b"{}").fails(2, "do not work on Windows");
    assert_eq!(t.names(), [""; 0]);
}
