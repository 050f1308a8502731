//! Seeded commands that use git and change ignored files, while the user edits. After each undo the files, the refs, the
//! index and the stash are as before, with the user's edits.

use crate::support::tree::{self, Tree, assert_same};
use crate::support::{Dice, Fixture, is_full_strain};

cases![git_and_ignored_files_are_as_before[Tool("git")]];

const TRACKED: [&str; 3] = ["tracked", "src/a", "src/b"];
const IGNORED: [&str; 3] = ["local.db", "out/report", "out/deep/data"];
const BRANCHES: [&str; 4] = ["main", "topic", "fix/one", "fix"];
/// All that git says of the checkout, but for a line that comes from the reflog of `HEAD`, which undo leaves.
const GIT_STATE: &str = "git fsck --no-dangling --no-progress 2>&1; git symbolic-ref -q HEAD; git rev-parse HEAD; \
    git for-each-ref; git ls-files --stage; git stash list --format='%H %gs'; LC_ALL=C git status | grep -v '^HEAD detached'";

fn file_operation(dice: &mut Dice) -> String {
    let file = if dice.below(2) == 0 { dice.pick(&TRACKED) } else { dice.pick(&IGNORED) };
    let number = dice.below(1000);
    match dice.below(5) {
        0 => format!("rm -f {file}"),
        1 => format!("echo {number} > new{}", number % 3),
        2 => format!("echo {number} >> {file}"),
        _ => format!("mkdir -p src out/deep; echo {number} > {file}"),
    }
}

fn git_operation(dice: &mut Dice) -> String {
    let branch = dice.pick(&BRANCHES);
    let number = dice.below(1000);
    match dice.below(20) {
        0..=2 => format!("git add -A; git commit -m {number}"),
        3 => format!("git add {}", dice.pick(&TRACKED)),
        4 => format!("git commit -a --amend -m {number}"),
        5 => format!("git reset --hard {}", dice.pick(&["HEAD", "HEAD~1", branch])),
        6 => "git reset --soft HEAD~1".to_owned(),
        7 | 8 => format!("git switch {branch} || git switch -c {branch}"),
        9 => format!("git branch -D {branch}"),
        10 => format!("git merge --no-edit {branch}"),
        11 => format!("git rebase {branch}"),
        12 => "git merge --abort || git rebase --abort".to_owned(),
        13 => format!("git stash {}", dice.pick(&["push", "-u", "-a"])),
        14 => format!("git stash {}", dice.pick(&["pop", "drop", "clear"])),
        15 => format!("git tag -f {} v{}", dice.pick(&["", "-m note"]), number % 2),
        16 => "git clean -fdx".to_owned(),
        17 => "git pack-refs --all".to_owned(),
        18 => format!("git cherry-pick {branch}"),
        _ => "git switch --detach HEAD~1".to_owned(),
    }
}

fn script(dice: &mut Dice) -> String {
    let count = 1 + dice.below(5);
    let operation = |_| if dice.below(5) < 2 { file_operation(dice) } else { git_operation(dice) };
    format!("{{ {}; }} >/dev/null 2>&1; true", (0..count).map(operation).collect::<Vec<_>>().join("; "))
}

struct Checkout {
    files: Tree,
    git: String,
}

impl Checkout {
    fn read(t: &Fixture) -> Self {
        let files = tree::read(&t.project).into_iter().filter(|(path, _)| !path.starts_with(".git")).collect();
        Self { files, git: t.host(GIT_STATE).ok() }
    }

    fn assert_is_back(&self, t: &Fixture, story: &str) {
        let now = Self::read(t);
        assert_same(&now.files, &self.files, story);
        assert_eq!(now.git, self.git, "{story}");
    }
}

fn prepare(t: &Fixture) {
    t.git_identity();
    t.write(".gitignore", "*.db\nout/\n");
    for name in TRACKED[1..].iter().chain(&IGNORED) {
        t.write(name, format!("{name}\n"));
    }
    t.repository(".");
    let history = "git switch -qc topic && echo topic > src/a && git commit -qam topic && git switch -q main \
        && echo main > src/a && git commit -qam main && echo kept > src/b && git stash -q";
    t.host(history).ok();
}

/// Runs `script` once the user has edited a file during the command. Returns the checkout as the user left it.
fn run_while_user_edits(t: &Fixture, script: &str, edit: &str) -> (Checkout, serde_json::Value) {
    let mut command = t.exec(format!("touch /tmp/waiting; read line; {script}")).args(["--json"]).spawn();
    // Each command has the journal look, so the test does not depend on when a sample is taken.
    t.exec("until rm /tmp/waiting 2>/dev/null; do sleep 0.02; done; sleep 0.1").ok();
    t.exec("true").ok();
    t.host(edit).ok();
    t.exec("true").ok();
    let before = Checkout::read(t);
    t.exec("true").ok();
    command.send("go\n");
    (before, command.finish().json())
}

fn git_and_ignored_files_are_as_before(t: &Fixture) {
    let own_seed = t.target.name.bytes().map(u64::from).sum();
    let first = std::env::var("COFFERDAM_TEST_SEED").map_or(own_seed, |seed| seed.parse().unwrap());
    let (seeds, turns) = if is_full_strain() { (20, 20) } else { (1, 5) };
    for seed in first..first + seeds {
        let t = &t.neighbour();
        let mut dice = Dice(seed);
        let mut story = format!("COFFERDAM_TEST_SEED={seed}\n");
        prepare(t);
        t.start();
        for turn in 0..turns {
            let edit = format!("echo {turn} >> {}", dice.pick(&["mine", "mine.db", "tracked"]));
            let script = script(&mut dice);
            story += &format!("user: {edit}\ncommand: {script}\n");
            let (before, result) = run_while_user_edits(t, &script, &edit);
            let after = Checkout::read(t);
            let output = t.cofferdam(["undo", "--json", "--yes", &result["id"].to_string()]).output();
            let undone = output.json();
            story += "undo\n";
            assert_eq!(undone["left"], serde_json::json!([]), "{story}");
            before.assert_is_back(t, &story);
            // Mostly the command's work is brought back again, so that the next one starts from there.
            if !undone["id"].is_null() && dice.below(4) > 0 {
                story += "redo\n";
                t.cofferdam(["undo", "--json", &undone["id"].to_string()]).ok();
                after.assert_is_back(t, &story);
            }
        }
        t.stop();
    }
}
