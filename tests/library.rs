//! What only a caller of the library can see. Runs on the built-in provider where this machine has
//! user namespaces; `COFFERDAM_TEST_REQUIRE` makes their absence a failure. Otherwise the cases count as ignored.

#[path = "../examples/run.rs"]
#[expect(dead_code, reason = "its main")]
mod example;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use cofferdam::{
    ChangeKind, Command, ErrorKind, Event, ExecutionPolicy, GlobalSandboxOptions, Holder, Journal, NamedSession,
    Network, ProviderKind, Reason, Secret, SecretRoute, Selection, Session, Stream,
};
use libtest_mimic::{Arguments, Trial};

/// `scripts/test` builds it.
const IMAGE: &str = "cofferdam-test-busybox";

macro_rules! trials {
    ($($case:ident),+ $(,)?) => {
        vec![$(trial(stringify!($case), || runtime().block_on($case()))),+]
    };
}

fn trial(name: &str, case: fn()) -> Trial {
    Trial::test(name, move || {
        case();
        Ok(())
    })
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

fn main() -> ExitCode {
    if let [_, role, trigger] = &std::env::args().collect::<Vec<_>>()[..]
        && role == "hold"
    {
        hold_and_panic(trigger.into());
    }
    let probe = ["--map-root-user", "--mount", "--net", "--pid", "--fork", "--mount-proc", "true"];
    let has_namespaces = std::process::Command::new("unshare").args(probe).output().is_ok_and(|it| it.status.success());
    let mut trials = trials![
        dropping_an_execution_ends_its_processes_and_no_others,
        cancelling_keeps_the_output_so_far,
        dropping_a_session_leaves_nothing,
        relative_paths_are_refused_before_anything_runs,
        the_example_runs_and_leaves_nothing,
        a_rule_refuses_a_call_of_the_library,
        a_holders_panic_is_shown_to_the_next_caller,
        printed_options_hold_no_variable,
        a_secret_is_not_printed_serialised_or_handed_over,
        a_tracked_session_reports_changes_and_a_journal_undoes_them,
        a_command_is_refused_what_none_cannot_enforce
    ];
    trials.push(trial("a_command_outlives_the_thread_that_started_it", a_command_outlives_the_thread_that_started_it));
    let mut trials: Vec<_> = trials.into_iter().map(|trial| trial.with_ignored_flag(!has_namespaces)).collect();
    let inspected = std::process::Command::new("docker").args(["image", "inspect", IMAGE]).output();
    let has_image = inspected.is_ok_and(|it| it.status.success());
    trials.push(
        trial("a_dropped_session_returns_its_copy", a_dropped_session_returns_its_copy).with_ignored_flag(!has_image),
    );
    let code = libtest_mimic::run(&Arguments::from_args(), trials).exit_code();
    if has_namespaces || !cfg!(target_os = "linux") {
        return code;
    }
    eprintln!("left out: library: no user namespaces");
    if std::env::var_os("COFFERDAM_TEST_REQUIRE").is_some() { ExitCode::FAILURE } else { code }
}

/// A holder that panics once the file `trigger` exists.
fn hold_and_panic(trigger: PathBuf) -> ! {
    std::thread::spawn(|| runtime().block_on(Holder::serve()));
    while !trigger.exists() {
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("made to happen");
}

struct World {
    root: tempfile::TempDir,
}

impl World {
    fn new() -> Self {
        let world = Self { root: tempfile::tempdir().unwrap() };
        std::fs::create_dir_all(world.path("home/project")).unwrap();
        world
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

async fn dropping_an_execution_ends_its_processes_and_no_others() {
    let world = World::new();
    let session = world.start().await;
    let sleepers = async || stdout(&session, "cat /proc/[0-9]*/comm 2>/dev/null | grep -c ^sleep").await;
    stdout(&session, "sleep 600 &").await;
    let execution = session.spawn(Command::shell("setsid sleep 600 & sleep 600")).await.unwrap();
    eventually("all three run", async || sleepers().await == "3\n").await;
    drop(execution);
    eventually("only the background job is left", async || sleepers().await == "1\n").await;
    session.close().await;
}

async fn cancelling_keeps_the_output_so_far() {
    let world = World::new();
    let session = world.start().await;
    let mut execution = session.spawn(Command::shell("echo begun; sleep 600")).await.unwrap();
    assert_eq!(execution.next().await, Some(Event::Output(Stream::Stdout, "begun\n".into())));
    execution.controller().cancel();
    assert_eq!(execution.wait().await.unwrap().reason, Reason::Cancelled);
    session.close().await;
}

async fn dropping_a_session_leaves_nothing() {
    let world = World::new();
    let session = world.start().await;
    let running = session.spawn(Command::new("sleep").args(["600"])).await.unwrap();
    assert_eq!(Session::list(&world.options()).unwrap().len(), 1);
    drop(session);
    assert_eq!(running.wait().await.unwrap().reason, Reason::Cancelled);
    let sessions = world.path("home/.local/state/cofferdam/sessions");
    eventually("its folder is gone", async || sessions.read_dir().unwrap().next().is_none()).await;
}

fn a_dropped_session_returns_its_copy() {
    let world = World::new();
    let mut variables = vec![("HOME", world.path("home").into_os_string()), ("PATH", "/usr/bin:/bin".into())];
    variables.extend(std::env::var_os("DOCKER_HOST").map(|address| ("DOCKER_HOST", address)));
    let options = GlobalSandboxOptions::new(world.path("home/project")).variables(variables);
    // As in `main`, the runtime ends right after the session.
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let session = Session::start(options.provider(ProviderKind::Docker).image(IMAGE).sync()).await.unwrap();
        let server = "(trap 'echo last >words; exit' TERM; : >/tmp/up; sleep 600 & wait) >/dev/null 2>&1 &";
        stdout(&session, &format!("{server} until test -e /tmp/up; do sleep 0.05; done")).await;
    });
    assert_eq!(std::fs::read_to_string(world.path("home/project/words")).unwrap(), "last\n");
}

fn a_command_outlives_the_thread_that_started_it() {
    let world = World::new();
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

async fn relative_paths_are_refused_before_anything_runs() {
    let world = World::new();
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

async fn the_example_runs_and_leaves_nothing() {
    let world = World::new();
    example::tour(world.options()).await.unwrap();
    assert!(world.path("home/project").read_dir().unwrap().next().is_none());
}

async fn a_rule_refuses_a_call_of_the_library() {
    let world = World::new();
    let rule = "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'touch a'\ndecision = 'deny'\npriority = 1";
    std::fs::write(world.path("rules.toml"), rule).unwrap();
    let session = Session::start(world.options().policy_file(world.path("rules.toml"))).await.unwrap();
    for (name, reason) in [("a", Reason::Denied), ("b", Reason::Exited)] {
        assert_eq!(session.run(Command::new("touch").args([name])).await.unwrap().outcome.reason, reason);
        assert_eq!(world.path("home/project").join(name).exists(), reason == Reason::Exited);
    }
    session.close().await;
}

async fn a_holders_panic_is_shown_to_the_next_caller() {
    let world = World::new();
    let holder = Holder::new(std::env::current_exe().unwrap(), ["hold".into(), world.path("trigger")]);
    let (sender, notices) = std::sync::mpsc::channel();
    let session = NamedSession::new(world.options(), "a", holder, move |it| sender.send(it.message).unwrap()).unwrap();
    session.start().await.unwrap();
    std::fs::write(world.path("trigger"), "").unwrap();
    eventually("the holder has ended", async || Session::list(&world.options()).unwrap().is_empty()).await;
    for expected in [1, 0] {
        session.jobs().list().await.unwrap();
        assert_eq!(
            notices.try_iter().filter(|it| it.contains("panicked at") && it.contains("made to happen")).count(),
            expected
        );
    }
    session.stop().await.unwrap();
}

async fn printed_options_hold_no_variable() {
    let world = World::new();
    let options =
        world.options().variables([("MY_TOKEN", "hunter2")]).policy(ExecutionPolicy::new().pass_env("MY_TOKEN"));
    let shown = format!("{options:?}");
    assert!(shown.contains("MY_TOKEN") && !shown.contains("hunter2"), "{shown}");
}

async fn a_secret_is_not_printed_serialised_or_handed_over() {
    let (world, value) = (World::new(), "correct-horse-battery");
    let route = "TOKEN@api.test".parse::<SecretRoute>().unwrap().value(Secret::new(value));
    let policy = ExecutionPolicy::new().secret(route);
    let options = world.options().policy(policy.clone());
    let shown = format!("{options:?} {}", serde_json::to_string(&policy).unwrap());
    assert!(shown.contains("api.test") && !shown.contains(value), "{shown}");
    let session = world.start().await;
    let given = session.run(Command::shell("printf %s $TOKEN").policy(policy)).await.unwrap().stdout;
    assert!(given.len() == value.len() && given != value.as_bytes());
    assert_eq!(stdout(&session, "printf %s $TOKEN").await, "");
    session.close().await;
}

async fn a_command_is_refused_what_none_cannot_enforce() {
    let world = World::new();
    let session = Session::start(world.options().provider(ProviderKind::None)).await.unwrap();
    let with = |network| Command::new("true").policy(ExecutionPolicy::new().network(network));
    assert_eq!(session.run(with(Network::None)).await.unwrap_err().kind(), ErrorKind::Unenforceable);
    assert!(session.run(with(Network::Host)).await.unwrap().outcome.success());
    session.close().await;
}

async fn a_tracked_session_reports_changes_and_a_journal_undoes_them() {
    let (world, write) = (World::new(), || Command::shell("echo more >> file"));
    let session = world.start().await;
    assert_eq!(session.run(write()).await.unwrap().outcome.id, None);
    session.close().await;

    let session = Session::start(world.options().track(true)).await.unwrap();
    let outcome = session.run(write()).await.unwrap().outcome;
    session.close().await;
    assert_eq!((outcome.changes[0].path.to_str(), outcome.changes[0].change), (Some("file"), ChangeKind::Modified));

    let (journal, selection) = (Journal::of(&world.options()), Selection::entry(outcome.id.unwrap()));
    assert_eq!(journal.entries().unwrap()[0].changes, outcome.changes);
    assert!(
        journal.diff(&selection).unwrap().next().unwrap().unwrap().patch.ends_with("@@ -1,1 +1,2 @@\n more\n+more\n")
    );
    assert_eq!(journal.clone().for_agent().undo_by_force(&selection).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(journal.undo(&selection).unwrap().changes, outcome.changes);
    assert_eq!(std::fs::read_to_string(world.path("home/project/file")).unwrap(), "more\n");
}
