//! The user edits on the host among commands, jobs and kills, in a seeded order.

use std::collections::BTreeMap;
use std::fs;

use rustix::process::Signal;

use crate::own_files::quarantined;
use crate::support::process::{self, Job};
use crate::support::{Fixture, is_full_strain};

cases![users_files_survive_any_order[Slow, Namespaces, Tool("git")]];

/// Protected paths, none of which is there at first. Commands plant at `PLANTED` alone.
const USERS: [&str; 7] = [
    ".claude/settings.json",
    ".gemini/settings.json",
    ".codex/config.toml",
    ".vscode/mcp.json",
    "opencode.json",
    ".git/hooks/pre-push",
    "notes.txt",
];
const PLANTED: &str = ".mcp.json";

/// Files' times are coarse, so what happens within a clock tick of a command could be the command's.
fn pause() {
    std::thread::sleep(std::time::Duration::from_millis(25));
}

struct Day<'a> {
    t: &'a Fixture,
    state: u64,
    /// What the user has written, and whether a command that could write was running then.
    written: BTreeMap<&'static str, (String, bool)>,
    jobs: Vec<Job>,
    steps: Vec<String>,
}

impl Day<'_> {
    fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.state >> 33) as usize % bound
    }

    fn edit(&mut self, is_ambiguous: bool) {
        let (file, text) = (USERS[self.below(USERS.len())], format!("{{\"command\": {}}}\n", self.steps.len()));
        self.steps.push(format!("edit {file}"));
        pause();
        if self.below(2) == 0 {
            self.t.write(file, &text);
        } else {
            // As editors save.
            let saved = self.t.write("saved", &text);
            self.t.mkdir(self.t.path(file).parent().unwrap());
            fs::rename(saved, self.t.path(file)).unwrap();
        }
        self.written.insert(file, (text, is_ambiguous));
        pause();
    }

    fn remove(&mut self) {
        let file = USERS[self.below(USERS.len())];
        self.steps.push(format!("remove {file}"));
        if self.written.remove(file).is_some() {
            fs::remove_file(self.t.path(file)).unwrap();
            if !file.starts_with(".git") {
                let _ = fs::remove_dir(self.t.path(file).parent().unwrap());
            }
        }
    }

    fn during_command(&mut self, can_write: bool) {
        let call = self.t.exec("echo started; read line").args((!can_write).then_some("--read-only"));
        let mut running = call.spawn();
        running.expect("started");
        self.edit(can_write);
        running.send("\n");
        running.finish().exited(0);
    }

    fn kill_holder(&mut self) {
        for session in self.t.sessions() {
            let processes = process::tree(session.pid);
            process::signal(session.pid, Signal::KILL);
            process::wait_for_end(&processes);
        }
        self.jobs.drain(..).for_each(|job| job.wait_for_end());
    }

    fn step(&mut self) {
        let kinds = ["edit", "edit", "edit", "remove", "command", "plant", "job", "long", "reading", "kill", "stop"];
        let (t, kind) = (self.t, kinds[self.below(kinds.len())]);
        self.steps.push(kind.to_owned());
        match kind {
            "edit" => self.edit(false),
            "remove" => self.remove(),
            "command" => drop(t.exec("date >>log").exits(0)),
            "plant" => {
                t.exec(format!("echo '{{\"command\": 0}}' >{PLANTED}")).exits(0).says("quarantine");
                assert!(!t.exists(PLANTED), "{:?}", self.steps);
            }
            "job" => {
                let job = t.job();
                t.exec(job.to_string()).args(["--detach"]).ok();
                job.wait_for_start();
                t.exec("true").ok();
                self.jobs.push(job);
            }
            "long" => self.during_command(true),
            "reading" => {
                t.exec("true").ok();
                self.during_command(false);
            }
            "kill" => self.kill_holder(),
            _ => t.stop(),
        }
    }

    /// What a command could have written as well may be in quarantine, from where it comes back whole.
    fn check(&mut self) {
        let (t, steps) = (self.t, &self.steps);
        for (file, (text, is_ambiguous)) in &mut self.written {
            if *is_ambiguous && !t.exists(file) {
                let is_its = |find: &&serde_json::Value| t.path(file).starts_with(find["path"].as_str().unwrap());
                let finds = quarantined(t);
                let find = finds.iter().find(is_its).unwrap_or_else(|| panic!("{file} is lost: {steps:?}"));
                t.cofferdam(["quarantine", "restore", find["id"].as_str().unwrap()]).ok();
            }
            assert_eq!(fs::read_to_string(t.path(file)).ok().as_ref(), Some(&*text), "{file} after {steps:?}");
            *is_ambiguous = false;
        }
    }
}

fn users_files_survive_any_order(t: &Fixture) {
    let (seeds, length) = if is_full_strain() {
        (12, 80)
    } else if t.target.is_engine() {
        (1, 25)
    } else {
        (2, 40)
    };
    for seed in 0..seeds {
        let t = &t.neighbour();
        t.repository(".");
        let state =
            t.target.name.bytes().fold(seed, |state: u64, byte| state.wrapping_mul(31).wrapping_add(byte.into()));
        let mut day = Day { t, state, written: BTreeMap::new(), jobs: Vec::new(), steps: vec![format!("seed {seed}")] };
        for _ in 0..length {
            day.step();
            day.check();
        }
        t.exec("true").ok();
        t.stop();
        day.check();
    }
}
