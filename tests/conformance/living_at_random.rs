//! A seeded day in a living project: the user, a job and two sessions all work at once, and accidents happen.
//!
//! The seed fixes who does what in each round. How their steps interleave is up to the machine.
//! `COFFERDAM_TEST_SEED` is the first seed, and `COFFERDAM_TEST_SEEDS` says how many to run.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, thread};

use rustix::process::Signal;
use serde_json::Value;

use crate::faults::kill_holder;
use crate::support::{Call, Dice, Fixture, Output, Running};

cases![
    nothing_is_lost_with_mounts[Provider("linux"), Tool("git"), Tool("python3"), Slow],
    nothing_is_lost_with_a_copy[Synchronised, Tool("git"), Tool("python3")],
];

const ROUNDS: usize = 14;
/// The files that the user saves. Commands add lines to the first two, and the last is protected.
const SAVED: [&str; 4] = ["notes", "src/shared", "src/mine", ".mcp.json"];
const SECOND_CHECKOUT: &str = "../second";

/// Commits rows until it is ended. The small cache makes it write pages in the middle of a transaction.
const JOB: &str = r#"
import os, sqlite3, sys, time
db = sqlite3.connect("dev.db", timeout=30)
db.executescript(f"pragma journal_mode = {sys.argv[1]}; pragma synchronous = off; pragma cache_size = 2")
while True:
    for _ in range(8):
        db.execute("insert into t values (random(), ?)", [os.urandom(300)])
        time.sleep(0.002)
    db.commit()
    time.sleep(0.01)
"#;

/// Merges a commit that brings a protected file, so that git is stopped once it has moved the branch.
const REFUSED_MERGE: &str = "(export GIT_INDEX_FILE=/tmp/index-$$ && git read-tree HEAD \
    && own=$(echo $$ | git hash-object -w --stdin) && git update-index --add --cacheinfo 100644,$own,opencode.json \
    && git commit-tree -p HEAD -m refused $(git write-tree)) | xargs git merge -q --ff-only";

fn nothing_is_lost_with_mounts(t: &Fixture) {
    live_days(t);
}

fn nothing_is_lost_with_a_copy(t: &Fixture) {
    live_days(t);
}

fn live_days(t: &Fixture) {
    let number = |name, usual| env::var(name).map_or(usual, |text: String| text.parse::<u64>().unwrap());
    let first = number("COFFERDAM_TEST_SEED", 1);
    for seed in first..first + number("COFFERDAM_TEST_SEEDS", 1) {
        let fixture = t.neighbour();
        let mut day = Day::begin(&fixture, seed);
        for _ in 0..ROUNDS {
            day.round();
        }
        day.check();
    }
}

struct Day<'a> {
    t: &'a Fixture,
    dice: Dice,
    /// All that has happened, for the message of a failure.
    story: String,
    journal_mode: &'static str,
    last_token: usize,
    /// The lines that the user has saved.
    saved: BTreeSet<String>,
    commits: Vec<Commit>,
}

/// A commit that its maker was told had been made.
struct Commit {
    checkout: String,
    subject: String,
}

/// One of the two sessions.
#[derive(Clone, Copy, PartialEq)]
enum Agent {
    /// In the user's own checkout, and on their branch.
    First,
    Second,
}

impl Agent {
    fn checkout(self) -> &'static str {
        if self == Self::First { "." } else { SECOND_CHECKOUT }
    }
}

/// What an agent has under way.
struct Act {
    agent: Agent,
    running: Running,
    /// With status 0, the checkout has a file of this name.
    writes: Option<String>,
    /// With status 0, its branch has a commit of that name too.
    commits: bool,
}

impl<'a> Day<'a> {
    fn begin(t: &'a Fixture, seed: u64) -> Self {
        let mut dice = Dice(seed);
        for name in SAVED {
            t.write(name, "first\n");
        }
        t.write("job.py", JOB);
        t.write("server.log", "");
        t.write(".gitignore", dice.pick(&["__pycache__\n", "*-wal\n*-shm\n*-journal\n"]));
        t.repository(".");
        t.script(".git/hooks/post-merge", "sleep 0.3");
        t.host(sql("create table t(k, x); create index i on t(k)")).ok();
        t.host("git init -q --bare ../origin.git && git remote add origin ../origin.git").ok();
        t.host(format!("git worktree add -q {SECOND_CHECKOUT} -b second")).ok();
        let journal_mode = dice.pick(&["wal", "delete"]);
        let story = format!("COFFERDAM_TEST_SEED={seed}\n");
        Self { t, dice, story, journal_mode, last_token: 0, saved: BTreeSet::new(), commits: Vec::new() }
    }

    fn token(&mut self) -> String {
        self.last_token += 1;
        format!("token{}x", self.last_token)
    }

    fn pause(&mut self) -> String {
        format!("sleep 0.{:02}", self.dice.below(12))
    }

    fn tell(&mut self, line: impl std::fmt::Display) {
        writeln!(self.story, "{line}").unwrap();
    }

    #[track_caller]
    fn require(&self, holds: bool, fault: impl std::fmt::Display) {
        assert!(holds, "{}\n{fault}", self.story);
    }

    fn cofferdam(&self, agent: Agent, args: &[&str]) -> Call {
        self.t.cofferdam(args).dir(agent.checkout())
    }

    fn round(&mut self) {
        self.tell("-- round");
        self.keep_the_job_running();
        let script = self.users_script();
        let user = self.t.host(script).spawn();
        let acts = [self.start_act(Agent::First), self.start_act(Agent::Second)];
        self.maybe_have_an_accident(&acts);
        for act in acts {
            self.finish_act(act);
        }
        self.note_users_work(&user.finish());
        // As git advises after it was killed.
        self.t
            .host("find .git -name '*.lock' -delete -o -name gc.pid -delete -o -name packed-refs.new -delete || true")
            .ok();
    }

    fn keep_the_job_running(&mut self) {
        let jobs = self.cofferdam(Agent::First, &["job", "list"]).output();
        if !jobs.stdout.contains("running") {
            let started = self.t.exec(format!("exec python3 job.py {}", self.journal_mode)).args(["-d"]).output();
            self.tell(format_args!("job: status {} {}", started.code, started.stderr));
        }
    }

    /// It prints a line for each thing that has worked. Git may find another git's lock, as it would with no sandbox.
    fn users_script(&mut self) -> String {
        let mut script = String::from("exec 3>> server.log\n");
        for _ in 0..5 {
            let token = self.token();
            let file = self.dice.pick(&SAVED);
            let step = match self.dice.below(12) {
                0 | 1 => {
                    format!("{{ cat {file}; echo {token}; }} > ../save && mv ../save {file} && echo saved {token}")
                }
                2 | 3 => format!("echo {token} >> {file} && echo saved {token}"),
                4 | 5 => format!("echo {token} >&3 && echo saved {token}"),
                6..=8 => format!("git commit -q --allow-empty --only -m {token} && echo committed . {token}"),
                9 => "git push -q -u origin main".into(),
                10 => "git gc -q".into(),
                _ => format!(
                    "git worktree add -q ../{token} -b {token} && git -C ../{token} commit -q --allow-empty -m {token} \
                     && echo committed ../{token} {token}"
                ),
            };
            let pause = self.pause();
            writeln!(script, "{pause}; {step}").unwrap();
        }
        self.tell(format_args!("user: {script}"));
        script
    }

    fn note_users_work(&mut self, output: &Output) {
        self.tell(format_args!("user: {}{}", output.stdout, output.stderr));
        for line in output.stdout.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["saved", token] => drop(self.saved.insert(token.into())),
                ["committed", checkout, token] => {
                    self.commits.push(Commit { checkout: checkout.into(), subject: token.into() });
                }
                _ => {}
            }
        }
    }

    fn start_act(&mut self, agent: Agent) -> Act {
        let token = self.token();
        let pause = self.pause();
        let shared = self.dice.pick(&SAVED[..2]);
        let write = format!("{pause} && echo agent >> {shared} && echo {token} > {token} && {pause}");
        let (script, writes, commits) = match self.dice.below(12) {
            0..=2 => (write, true, false),
            3..=5 => (format!("{write} && git add {token} && git commit -qm {token} {token}"), true, true),
            6 | 7 => (REFUSED_MERGE.to_owned(), false, false),
            8 => ("git gc -q".to_owned(), false, false),
            _ => {
                self.tell(format_args!("{}: undo", agent.checkout()));
                let undo =
                    self.cofferdam(agent, &["undo"]).through(["sh", "-c", &format!("{pause}; exec \"$@\""), "-"]);
                return Act { agent, running: undo.spawn(), writes: None, commits: false };
            }
        };
        self.tell(format_args!("{}: {script}", agent.checkout()));
        let mut call = self.t.exec(script).dir(agent.checkout());
        if self.dice.below(8) == 0 {
            call = call.opt("--timeout", "100ms");
        }
        Act { agent, running: call.spawn(), writes: writes.then_some(token), commits }
    }

    fn maybe_have_an_accident(&mut self, acts: &[Act; 2]) {
        let act = &acts[self.dice.below(2)];
        let kind = self.dice.below(12);
        thread::sleep(Duration::from_millis(self.dice.below(250) as u64));
        match kind {
            0 => {
                self.tell(format_args!("{}: its caller is killed", act.agent.checkout()));
                act.running.signal(Signal::KILL);
            }
            1 => {
                self.tell(format_args!("{}: its session is killed", act.agent.checkout()));
                let checkout = self.t.path(act.agent.checkout()).canonicalize().unwrap();
                for session in self.t.sessions().iter().filter(|it| Path::new(&it.workspace) == checkout) {
                    kill_holder(session);
                }
            }
            2 => {
                let stop = self.cofferdam(act.agent, &["stop"]).output();
                self.tell(format_args!("{}: stop, status {} {}", act.agent.checkout(), stop.code, stop.stderr));
            }
            _ => {}
        }
    }

    fn finish_act(&mut self, act: Act) {
        let checkout = act.agent.checkout();
        let output = act.running.finish();
        self.tell(format_args!("{checkout}: status {} {}{}", output.code, output.stdout, output.stderr));
        // An undo names the command that it takes back, and that command's commit goes with it.
        self.commits.retain(|commit| !output.stdout.contains(&format!("git commit -qm {} ", commit.subject)));
        if output.code != 0 {
            return;
        }
        let Some(token) = act.writes else { return };
        let arrived = fs::read_to_string(self.t.path(checkout).join(&token)).unwrap_or_default();
        self.require(arrived.trim() == token, format_args!("status 0, and {token} did not arrive"));
        if act.commits {
            self.commits.push(Commit { checkout: checkout.into(), subject: token });
        }
    }

    fn check(mut self) {
        let stop = self.t.cofferdam(["stop", "--all"]).output();
        self.tell(format_args!("-- end: status {} {}", stop.code, stop.stderr));
        let fsck = self.t.host("git fsck --no-dangling").output();
        self.require(fsck.code == 0, format_args!("git fsck: {}{}", fsck.stdout, fsck.stderr));
        for Commit { checkout, subject } in &self.commits {
            let log = self.t.host("git log --format=%s").dir(checkout).output();
            self.require(log.stdout.contains(subject), format_args!("{subject} has left its branch {}", log.stderr));
        }
        let database = self.t.host(sql("pragma integrity_check")).output();
        self.require(database.stdout.trim() == "ok", format_args!("dev.db: {}{}", database.stdout, database.stderr));
        self.require(!self.saved.is_empty() && !self.commits.is_empty(), "the day had no saves or no commits");
        self.check_saved_lines();
    }

    /// Takes back the undos, latest first, until each saved line has been seen in the project or in quarantine.
    fn check_saved_lines(&mut self) {
        let mut missing = self.saved.clone();
        let mut cross_off = |file: &Path| {
            let text = fs::read_to_string(file).unwrap_or_default();
            missing.retain(|token| !text.contains(token));
            missing.is_empty()
        };
        for find in self.t.cofferdam(["quarantine", "list"]).json(0).as_array().unwrap() {
            cross_off(Path::new(find["kept"].as_str().unwrap()));
        }
        let files: Vec<_> = SAVED.into_iter().chain(["server.log"]).collect();
        let mut look = || files.iter().fold(false, |_, name| cross_off(&self.t.path(name)));
        let entries = self.t.cofferdam(["changes"]).json(0);
        let is_undo = |entry: &&Value| entry["command"].as_str().unwrap().starts_with("cofferdam undo");
        let mut undos: Vec<_> = entries.as_array().unwrap().iter().filter(is_undo).collect();
        while !look()
            && let Some(undo) = undos.pop()
        {
            self.t.cofferdam(["undo", &undo["id"].to_string(), "--force", "--"]).args(&files).output();
        }
        self.require(missing.is_empty(), format_args!("these saved lines are lost: {missing:?}"));
    }
}

/// A line that runs `statements` on `dev.db`, and prints what the last one gives.
fn sql(statements: &str) -> String {
    let program = "import sqlite3, sys; db = sqlite3.connect('dev.db'); \
        rows = [db.execute(it).fetchall() for it in sys.argv[1].split(';')]; print(*[row[0] for row in rows[-1]])";
    format!("python3 -c \"{program}\" '{statements}'")
}
