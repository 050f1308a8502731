//! What only a caller of the library can see. Runs on the built-in provider where this machine has
//! user namespaces; `COFFERDAM_TEST_REQUIRE` makes their absence a failure.
#![cfg(target_os = "linux")]

#[path = "../examples/run.rs"]
#[expect(dead_code, reason = "its main")]
mod example;

use std::path::PathBuf;
use std::time::Duration;

use cofferdam::{
    Command, ErrorKind, Event, ExecutionPolicy, GlobalSandboxOptions, ProviderKind, Reason, Session, Stream,
};

struct World {
    root: tempfile::TempDir,
}

impl World {
    fn new() -> Option<Self> {
        let probe = ["--map-root-user", "--mount", "--net", "--pid", "--fork", "--mount-proc", "true"];
        if !std::process::Command::new("unshare").args(probe).output().is_ok_and(|output| output.status.success()) {
            assert!(std::env::var_os("COFFERDAM_TEST_REQUIRE").is_none(), "required, but no user namespaces");
            eprintln!("left out: library: no user namespaces");
            return None;
        }
        let world = Self { root: tempfile::tempdir().unwrap() };
        std::fs::create_dir_all(world.path("home/project")).unwrap();
        Some(world)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn options(&self) -> GlobalSandboxOptions {
        let variables = [("HOME", self.path("home")), ("PATH", "/usr/bin:/bin".into())];
        GlobalSandboxOptions::new(self.path("home/project")).variables(variables).provider(ProviderKind::Linux)
    }

    async fn start(&self) -> Session {
        Session::start(self.options()).await.unwrap()
    }
}

async fn stdout(session: &Session, line: &str) -> String {
    String::from_utf8(session.run(Command::shell(line)).await.unwrap().stdout).unwrap()
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..3000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("gave up waiting until {what}");
}

#[tokio::test]
async fn dropping_an_execution_ends_its_processes_and_no_others() {
    let Some(world) = World::new() else { return };
    let session = world.start().await;
    let sleepers = async || stdout(&session, "cat /proc/[0-9]*/comm 2>/dev/null | grep -c ^sleep").await;
    stdout(&session, "sleep 600 &").await;
    let execution = session.spawn(Command::shell("setsid sleep 600 & sleep 600")).await.unwrap();
    eventually("all three run", async || sleepers().await == "3\n").await;
    drop(execution);
    eventually("only the background job is left", async || sleepers().await == "1\n").await;
    session.close().await;
}

#[tokio::test]
async fn cancelling_keeps_the_output_so_far() {
    let Some(world) = World::new() else { return };
    let session = world.start().await;
    let mut execution = session.spawn(Command::shell("echo begun; sleep 600")).await.unwrap();
    assert_eq!(execution.next().await, Some(Event::Output(Stream::Stdout, "begun\n".into())));
    execution.controller().cancel();
    assert_eq!(execution.wait().await.unwrap().reason, Reason::Cancelled);
    session.close().await;
}

#[tokio::test]
async fn dropping_a_session_leaves_nothing() {
    let Some(world) = World::new() else { return };
    let session = world.start().await;
    let running = session.spawn(Command::new("sleep").args(["600"])).await.unwrap();
    assert_eq!(Session::list(&world.options()).unwrap().len(), 1);
    drop(session);
    assert_eq!(running.wait().await.unwrap().reason, Reason::Cancelled);
    let sessions = world.path("home/.local/state/cofferdam/sessions");
    eventually("its folder is gone", async || sessions.read_dir().unwrap().next().is_none()).await;
}

#[test]
fn a_command_outlives_the_thread_that_started_it() {
    let Some(world) = World::new() else { return };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let start = async {
        let session = world.start().await;
        let execution = session.spawn(Command::new("cat").piped_stdin()).await.unwrap();
        (session, execution)
    };
    let (session, mut execution) = std::thread::scope(|scope| scope.spawn(|| runtime.block_on(start)).join().unwrap());
    runtime.block_on(async {
        execution.stdin().unwrap().write(b"still here").await.unwrap();
        assert_eq!(execution.output().await.unwrap().stdout, b"still here");
        session.close().await;
    });
}

#[tokio::test]
async fn relative_paths_are_refused_before_anything_runs() {
    let Some(world) = World::new() else { return };
    let relative = Session::start(GlobalSandboxOptions::new("project")).await;
    assert_eq!(relative.unwrap_err().kind(), ErrorKind::InvalidInput);

    let session = world.start().await;
    let touch = || Command::new("touch").args([world.path("home/project/ran")]);
    for command in [touch().cwd("src"), touch().policy(ExecutionPolicy::new().allow_read("data"))] {
        assert!(session.run(command).await.unwrap_err().to_string().contains("relative"));
    }
    assert!(!world.path("home/project/ran").exists());
    assert!(session.run(touch()).await.unwrap().outcome.success() && world.path("home/project/ran").exists());
    session.close().await;
}

#[tokio::test]
async fn the_example_runs_and_leaves_nothing() {
    let Some(world) = World::new() else { return };
    example::tour(world.options()).await.unwrap();
    assert!(world.path("home/project").read_dir().unwrap().next().is_none());
}

#[tokio::test]
async fn a_rule_refuses_a_call_of_the_library() {
    let Some(world) = World::new() else { return };
    let rule = "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'touch a'\ndecision = 'deny'\npriority = 1";
    std::fs::write(world.path("rules.toml"), rule).unwrap();
    let session = Session::start(world.options().policy_file(world.path("rules.toml"))).await.unwrap();
    for (name, reason) in [("a", Reason::Denied), ("b", Reason::Exited)] {
        assert_eq!(session.run(Command::new("touch").args([name])).await.unwrap().outcome.reason, reason);
        assert_eq!(world.path("home/project").join(name).exists(), reason == Reason::Exited);
    }
    session.close().await;
}
