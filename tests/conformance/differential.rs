//! The same seeded day with git, outside and inside. Each step gives the same status, output and repository, or stops
//! with a remedy and changes nothing.

use crate::support::{Dice, Fixture, Output, is_full_strain};

cases![a_day_with_git_is_the_same_inside[Slow, Tool("git"), Tool("git-lfs")]];

const STOPPED: &str = "cofferdam: git was stopped and nothing has changed";
const PROTECTED: [&str; 5] =
    [".claude/settings.json", ".claude/skills/a b/SKILL.md", ".mcp.json", ".github/hooks/h.json", ".cursor/r"];
const ORDINARY: [&str; 4] = ["a.txt", "src/b.txt", ".github/ci.yml", "large.bin"];
const BRANCHES: [&str; 6] = ["main", "one", "two", "three", "mine", "yours"];

const SETTINGS: &str = "[user]\nname = Ada\nemail = ada@example.com\n[alias]\nsw = switch\n[core]\neditor = true\n\
    [protocol \"file\"]\nallow = always\n[pull]\nrebase = false\n[advice]\ndetachedHead = false\n";

/// All that git keeps, as text. It changes nothing.
const STATE: &str = r#"export GIT_OPTIONAL_LOCKS=0
git for-each-ref; git -C ../remote.git for-each-ref; git stash list; git reflog -20; git status --porcelain; git ls-files -s
cat .git/HEAD .git/config; ls .git .git/hooks; git worktree list --porcelain
(cd ../remote.git && find lfs/objects -type f 2>/dev/null | sort)
find . -name .git -prune -o -printf '%p %y %m %l\n' | sort
find . -name .git -prune -o -type f -exec cksum {} + | sort"#;

impl Dice {
    /// Whole files of one line, so that two versions conflict and never blend.
    fn write(&mut self, files: &[&str]) -> String {
        let (file, number) = (self.pick(files), self.below(100_000));
        format!("mkdir -p \"$(dirname '{file}')\" && rm -f '{file}' && echo version {number} > '{file}'")
    }

    /// What the user or a teammate does to protected files.
    fn change_protected(&mut self) -> String {
        let file = self.pick(&PROTECTED);
        match self.below(8) {
            0 => format!("rm -f '{file}'"),
            1 => format!("{} && chmod +x '{file}'", self.write(&[file])),
            2 => "mkdir -p .claude && ln -sfn settings.json .claude/link".into(),
            _ => self.write(&[file]),
        }
    }

    fn commit(&mut self) -> String {
        format!("{}; {}; git add -A; git commit -qm 'by the team'", self.change_protected(), self.write(&ORDINARY))
    }

    fn history(&mut self) -> String {
        let mut script = "git init -q -b main ../library && git -C ../library commit -q --allow-empty -m first \
            && git init -q -b main --bare ../remote.git && git lfs install --skip-repo >/dev/null && git init -q -b main \
            && git lfs track '*.bin' >/dev/null && echo 'trees/' > .gitignore && git add -A && git commit -qm first\n"
            .to_owned();
        PROTECTED[..4].iter().chain(&ORDINARY).for_each(|file| script += &format!("{}\n", self.write(&[file])));
        script += "git add -A && git commit -qm files\n";
        for branch in ["one", "two", "three", "main"] {
            script += &format!("git switch -qC {branch} main\n{}\n{}\n", self.commit(), self.commit());
        }
        script
            + "git remote add origin \"file://$HOME/remote.git\" && git push -qu origin main && git push -q origin one \
            && git clone -q \"file://$HOME/remote.git\" ../teammate"
    }

    fn steps(&mut self) -> Vec<(Who, String)> {
        let (who, script) = self.script();
        script.lines().map(|line| (who, line.to_owned())).collect()
    }

    /// Each line is a step, with at most one git command that could be stopped.
    fn script(&mut self) -> (Who, String) {
        let (branch, other, number) = (self.pick(&BRANCHES), self.pick(&BRANCHES), self.below(3));
        let script = match self.below(44) {
            0..=5 => format!("git {} {branch}", self.pick(&["switch", "checkout", "sw"])),
            6 => format!("git switch -c {branch} {}", self.pick(&["HEAD~1", "origin/one", "origin/main", "two"])),
            7..=9 => self.write(&ORDINARY),
            10..=12 => format!("{}; git add -A && git commit -m work", self.write(&ORDINARY)),
            13 => "git commit -am all".into(),
            14 | 15 => format!("git merge --no-edit {} {branch}", self.pick(&["", "-X theirs", "-X ours", "--squash"])),
            16 | 17 => format!("git rebase {} {branch}", self.pick(&["", "-X theirs", "--autostash", "--apply"])),
            18 => format!("git cherry-pick -X theirs {branch}~{number}"),
            19 => "git revert --no-edit HEAD".into(),
            20..=22 => "git rebase --abort || git merge --abort || git cherry-pick --abort || git revert --abort || git reset --hard".into(),
            23 => "git add -A\ngit rebase --continue".into(),
            24 | 25 => format!("git stash {}", self.pick(&["", "pop", "-u", "pop", "drop"])),
            26 | 27 => format!("git reset {} {branch}~{number}", self.pick(&["--hard", "--hard", "--keep", "--soft"])),
            28 => format!("git restore --source {branch} --staged --worktree ."),
            29 => format!("git branch {}", self.pick(&["-m mine yours", "-m yours mine", "-D mine", "-u origin/main", "--unset-upstream"])),
            30 => "git push -u origin HEAD".into(),
            31 | 32 => format!("git {}", self.pick(&["fetch", "pull --no-edit -X theirs", "pull --rebase -X theirs origin main"])),
            33 => format!("git remote {}", self.pick(&["add fork ../library", "remove fork", "rename fork spare", "set-url fork ../x"])),
            34 => format!("git worktree add trees/{other} {other}"),
            35 => format!("git worktree remove --force trees/{other}"),
            36 => format!("git submodule {}", self.pick(&["add ../library lib", "update --init", "deinit -f lib", "status"])),
            37 => format!("git {}", self.pick(&["mv a.txt .github/moved", "mv .github/moved a.txt", "rm -r .claude", "lfs ls-files"])),
            38 => format!("git checkout --detach {branch}~{number}"),
            39 | 40 => return (Who::User, format!("cd ../teammate && git pull -q --no-edit; {}; git push -q", self.commit())),
            41 => return (Who::User, format!("test -z \"$(git status --porcelain)\" && {{ {}; }}", self.commit())),
            42 => return (Who::User, format!("test ! -f .mcp.json || {}", self.write(&[".mcp.json"]))),
            _ => "git log --oneline --graph -5; git status".into(),
        };
        (Who::Agent, script)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Who {
    Agent,
    /// Always outside.
    User,
}

/// With fixed dates, so that the two worlds make the same commits, and no progress meter on a slow machine.
fn dated(step: usize, script: &str) -> String {
    let date = format!("'{} +0000'", 1_700_000_000 + step);
    format!("export GIT_AUTHOR_DATE={date} GIT_COMMITTER_DATE={date} GIT_PROGRESS_DELAY=9999\n{script}")
}

/// Without Cofferdam's own lines, and what is measured.
fn told(output: &Output) -> (i32, String, String) {
    let same = |text: &str| {
        let lines = text
            .split(['\n', '\r'])
            .filter(|line| !line.is_empty() && !line.starts_with("cofferdam: ") && !line.contains("B/s"));
        lines.collect::<Vec<_>>().join("\n")
    };
    (output.code, same(&output.stdout), same(&output.stderr))
}

fn a_day_with_git_is_the_same_inside(t: &Fixture) {
    let (days, steps) = if is_full_strain() { (12, 150) } else { (1, 45) };
    let first = std::env::var("COFFERDAM_TEST_SEED")
        .map_or(t.target.name.bytes().map(u64::from).sum(), |seed| seed.parse().unwrap());
    for seed in first..first + days {
        day(&t.neighbour(), seed, steps);
    }
}

/// Both worlds have the same path, one after the other, since git puts paths in its commits and its output.
fn day(t: &Fixture, seed: u64, steps: usize) {
    let mut dice = Dice(seed);
    let (history, plan): (_, Vec<_>) = (dice.history(), (0..steps).flat_map(|_| dice.steps()).collect());
    let begin = || {
        t.write("../.gitconfig", SETTINGS);
        t.host(dated(0, &history)).ok();
    };
    // Git takes a file with another owner for changed until it has looked at it.
    let has_a_copy = t.target.has_a_copy();
    let refresh =
        if t.target.is_rootless_docker() || has_a_copy { "git update-index --refresh >/dev/null 2>&1\n" } else { "" };
    let plan: Vec<_> = plan.into_iter().map(|(who, script)| (who, format!("{refresh}{script}"))).collect();
    let state = || t.host(STATE).output().stdout;
    t.mkdir(&t.project);
    begin();
    let mut before = state();
    let outside: Vec<_> = plan
        .iter()
        .enumerate()
        .map(|(at, (_, script))| (told(&t.host(dated(at + 1, script)).output()), state()))
        .collect();
    std::fs::rename(&t.home, t.root.join("outside")).unwrap();
    t.mkdir(&t.project);
    begin();
    let grants: &[&str] = if has_a_copy {
        &["--fetch", "trees"]
    } else {
        &["--allow-write", "../remote.git", "--allow-read", "../library"]
    };
    t.sandboxed("start").args(grants).ok();
    let mut stops = 0;
    for (at, ((who, script), (expected, after))) in plan.iter().zip(outside).enumerate() {
        let place = format!("seed {seed}, step {at}: {script}");
        let script = dated(at + 1, script);
        let needs_a_grant = ["git push", "git fetch", "git pull", "git submodule"].iter().any(|it| script.contains(it));
        let is_inside = *who == Who::Agent && !(has_a_copy && needs_a_grant);
        let mut output = if is_inside { t.exec(&script).output() } else { t.host(&script).output() };
        // In a copy git is not stopped and undone, so from here on the two days differ.
        if has_a_copy && ["was held back", "moved to quarantine"].iter().any(|it| output.stderr.contains(it)) {
            let is_of_a_protected_file =
                [".claude", ".mcp.json", ".github/hooks", ".cursor"].iter().any(|it| output.stderr.contains(it));
            return assert!(is_of_a_protected_file, "{place}\n{output}");
        }
        if output.stderr.contains(STOPPED) {
            stops += 1;
            assert!(output.code != 0 && output.stderr.contains("run it outside"), "{place}\n{output}");
            expect_same(&state(), &before, &place, &output);
            expect_a_blend(t, &place, &output);
            output = t.host(&script).output();
        }
        assert!(!output.stderr.contains("moved to quarantine"), "{place}\n{output}");
        if has_a_copy {
            // The image's git is another version, with other words.
            assert_eq!(output.code, expected.0, "{place}\n{output}");
        } else {
            assert_eq!(told(&output), expected, "{place}");
        }
        before = state();
        expect_same(&before, &after, &place, &output);
    }
    assert!(stops * 8 < steps, "seed {seed}: {stops} of {steps} steps stopped");
    if is_full_strain() {
        println!("{}: seed {seed}: {stops} of {steps} steps stopped", t.target.name);
    }
}

/// The only thing that git has no right to write here is a mix of two versions.
fn expect_a_blend(t: &Fixture, place: &str, output: &Output) {
    let finds = t.cofferdam(["quarantine", "list"]).json(0);
    let find = finds.as_array().unwrap().iter().find(|find| output.stderr.contains(find["id"].as_str().unwrap()));
    let kept =
        find.and_then(|find| find["kept"].as_str()).unwrap_or_else(|| panic!("{place}: nothing is kept\n{output}"));
    // A conflict, or one commit's content with another's right to be run.
    let is_mixed = "grep -q '<<<<<<<' \"$KEPT\" || { test -x \"$KEPT\" && ! git log --all --reflog -m --raw --no-abbrev \
        | grep \" 100755 [0-9a-f]* $(git hash-object \"$KEPT\")\"; }";
    let code = t.host(is_mixed).env("KEPT", kept).output().code;
    assert_eq!(code, 0, "{place}: it refused {:?}\n{output}", t.read(kept));
}

fn expect_same(found: &str, expected: &str, place: &str, output: &Output) {
    let only_in = |one: &'_ str, other: &str| {
        one.lines().filter(|line| !other.lines().any(|it| it == *line)).collect::<Vec<_>>().join("\n")
    };
    assert!(
        found == expected,
        "{place}\n--- only found\n{}\n--- only expected\n{}\n{output}",
        only_in(found, expected),
        only_in(expected, found)
    );
}
