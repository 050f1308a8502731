//! Seeded file operations, by commands and by the user in turn. Each patch applies, and each undo restores what its
//! command changed, byte for byte, and nothing of the user's.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::support::tree::{self, Tree, assert_same, differences};
use crate::support::{Dice, Fixture, is_full_strain};

cases![random_changes_are_shown_and_undone[Tool("git")]];

/// As words for the shell.
const NAMES: [&str; 9] =
    ["a", "b.txt", "d", "'x y'", "'q\"\\'", "é", r#""$(printf 'n\nl')""#, r#""$(printf '\377\033[31m')""#, "-r"];
const FOLDERS: [&str; 5] = [".", ".", "./d", "./d/a", "./'x y'"];
const CONTENTS: [&str; 8] = [
    "seq 1 30 | sed s/^1$DIGIT/N/",
    "seq N N5 | head -40",
    "printf 'no end N'",
    "printf 'a\\r\\nN\\r\\n'",
    "printf '\\000\\377N'",
    "printf 'caf\\351 \\033[2JN\\n'",
    "printf '%s\\n' '-- N' '++ N' '' '\\ x'",
    "true",
];

fn path(dice: &mut Dice) -> String {
    let name = dice.pick(&NAMES);
    format!("{}/{}", dice.pick(&FOLDERS), if cfg!(target_os = "macos") && name.contains("377") { "a" } else { name })
}

fn operation(dice: &mut Dice) -> String {
    let (a, b, number) = (path(dice), path(dice), dice.below(900) + 100);
    let content = dice.pick(&CONTENTS).replace("$DIGIT", &(number % 10).to_string()).replace('N', &number.to_string());
    match dice.below(15) {
        0..=3 => format!("mkdir -p {}; {content} > {a}", dice.pick(&FOLDERS)),
        4 => format!("{content} >> {a}"),
        5 => format!("rm -rf {a}"),
        6 => format!("rm -rf {a}; {content} > {a}"),
        7 => format!("rm -rf {a}; mkdir -p {a}/inner"),
        8 | 9 => format!("mv {a} {b}"),
        10 => format!("cp -RP {a} ./copy && mv ./copy {b}"),
        11 => format!("rm -rf {a}; ln -s {} {a}", dice.pick(&["a", "nowhere", "b.txt"])),
        12 => format!("test -L {a} || chmod {} {a}", dice.pick(&["700", "755", "750", "a-w", "u+w"])),
        13 => format!("test -f {a} && chmod {} {a}", dice.pick(&["600", "644", "755", "444"])),
        _ => format!("test -f {a} && sed '2d;20s/$/ {number}/' {a} > ./new && mv ./new {a}"),
    }
}

/// A hard link comes last: the kernel tells nothing of a write through one that is made and removed between two looks.
fn script(dice: &mut Dice, most: usize) -> String {
    let mut operations: Vec<_> = (0..=dice.below(most)).map(|_| operation(dice)).collect();
    operations.extend((dice.below(3) == 0).then(|| format!("ln {} {}", path(dice), path(dice))));
    format!("{{ {}; }} 2>/dev/null; true", operations.join("; "))
}

struct Day<'a> {
    t: &'a Fixture,
    /// All that has been done, for a failure's message.
    story: String,
    /// Each command's id, with the tree before and after it.
    commands: Vec<(String, Tree, Tree)>,
}

impl Day<'_> {
    fn tree(&self) -> Tree {
        tree::read(&self.t.project).into_iter().filter(|(path, _)| !path.starts_with(".git")).collect()
    }

    fn user(&mut self, script: &str) {
        self.story += &format!("user: {script}\n");
        self.t.host(script).ok();
    }

    fn command(&mut self, script: &str) {
        let (t, before) = (self.t, self.tree());
        t.host("chmod -R u+rwx ../copy 2>/dev/null; rm -rf ../copy && cp -RPp . ../copy && chmod -R u+w ../copy").ok();
        let (result, after) = (t.exec(script).json(0), self.tree());
        self.story += &format!("command {}: {script}\n", result["id"]);
        let listed = result["changes"].as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap());
        let mut listed: Vec<_> = listed.filter(|path| !path.ends_with('/')).collect();
        let changed = differences(&before, &after)
            .into_iter()
            .filter(|path| [&before, &after].iter().any(|it| it.get(*path).is_some_and(|it| !it.is_folder())));
        let mut changed: Vec<_> = changed.map(|path| String::from_utf8_lossy(path.as_os_str().as_bytes())).collect();
        listed.sort_unstable();
        changed.sort_unstable();
        assert_eq!(listed, changed, "{}", self.story);

        let id = result["id"].to_string();
        let patch = t.cofferdam(["diff", &id]).exits(0).stdout_bytes;
        assert!(patch.iter().all(|byte| !byte.is_ascii_control() || b"\t\r\n".contains(byte)), "{}", self.story);
        // Git removes no folder that holds an empty one.
        let apply = "cd ../copy && find . -name .git -prune -o -type d -print0 | sort -rz | xargs -0 rmdir 2>/dev/null; git apply --allow-empty";
        let applied = t.host(apply).stdin(patch.clone()).output();
        assert_eq!(applied.code, 0, "{applied}\n{}\n{}", String::from_utf8_lossy(&patch), self.story);
        let as_git_sees = |tree: Tree| -> Tree {
            let files = tree.into_iter().filter(|(path, item)| !item.is_folder() && !path.starts_with(".git"));
            files.map(|(path, item)| (path, tree::Item { mode: item.mode & 0o170_100, ..item })).collect()
        };
        assert_same(&as_git_sees(tree::read(&t.home.join("copy"))), &as_git_sees(after.clone()), &self.story);
        self.commands.push((id, before, after));
    }

    fn undo(&mut self, words: &[&str]) -> serde_json::Value {
        let output = self.t.cofferdam(["undo", "--json"]).args(words).output();
        self.story += &format!("undo {words:?}: {}\n", output.stdout);
        assert!(output.code < 2, "{output}\n{}", self.story);
        output.json()
    }

    /// Undoes an earlier command, and then maybe that undo.
    fn undo_one(&mut self, dice: &mut Dice) {
        let ((id, before, after), found, force) =
            (self.commands[dice.below(self.commands.len())].clone(), self.tree(), dice.below(4) == 0);
        let (undone, now) = (self.undo(&[&id, "--force"][..1 + usize::from(force)]), self.tree());
        let left: Vec<PathBuf> =
            undone["left"].as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap().into()).collect();
        let changed = differences(&before, &after);
        for path in differences(&found, &now) {
            let is_a_missing_folder = !found.contains_key(path) && now[path].is_folder();
            let was_as_left = changed.contains(&path) && (force || found.get(path) == after.get(path));
            assert!(was_as_left || is_a_missing_folder, "{path:?} was not the command's\n{}", self.story);
        }
        for path in changed.into_iter().filter(|path| now.get(*path) != before.get(*path)) {
            let name = PathBuf::from(&*path.to_string_lossy());
            assert!(left.iter().any(|left| left.starts_with(&name)), "{path:?} is not named\n{}", self.story);
            // Only what others have done to it, around it or in it can have kept it.
            // Or it stays since it may be where a file was moved to that cannot be put back.
            let is_blocked = |lost: &&PathBuf| before.contains_key(*lost) && now.get(*lost) != before.get(*lost);
            let may_be_last_copy = !before.contains_key(path) && differences(&before, &after).iter().any(is_blocked);
            let is_disturbed =
                differences(&after, &found).iter().any(|other| other.starts_with(path) || path.starts_with(other));
            assert!(is_disturbed || may_be_last_copy, "{path:?} was not restored\n{}", self.story);
        }
        if !undone["id"].is_null() && (force || dice.below(2) == 0) {
            self.undo(&[&undone["id"].to_string()]);
            assert_same(&self.tree(), &found, &self.story);
        }
    }

    /// Some commands, with the user at work on files of their own, and then all of it undone.
    fn undo_several(&mut self, dice: &mut Dice) {
        let (mut expected, first) = (self.tree(), self.commands.len());
        for _ in 0..3 {
            self.command(&script(dice, 5));
            self.user(&format!("echo {} >> own", dice.below(100)));
        }
        expected.extend(self.tree().into_iter().filter(|(path, _)| path == "own"));
        let undone = self.undo(&["--since", &self.commands[first].0.clone()]);
        assert_eq!(undone["left"], serde_json::json!([]), "{}", self.story);
        assert_same(&self.tree(), &expected, &self.story);
    }
}

fn random_changes_are_shown_and_undone(t: &Fixture) {
    let own_seed = t.target.name.bytes().map(u64::from).sum();
    let first = std::env::var("COFFERDAM_TEST_SEED").map_or(own_seed, |seed| seed.parse().unwrap());
    let (seeds, turns) = if is_full_strain() { (20, 60) } else { (1, 10) };
    for seed in first..first + seeds {
        let (t, mut dice) = (&t.neighbour(), Dice(seed));
        let mut day = Day { t, story: format!("COFFERDAM_TEST_SEED={seed}\n"), commands: Vec::new() };
        (0..4).for_each(|_| day.user(&script(&mut dice, 12)));
        if seed % 3 != 0 {
            t.repository(".");
        }
        day.undo_several(&mut dice);
        for _ in 0..turns {
            match dice.below(10) {
                0..=3 => day.command(&script(&mut dice, 6)),
                4 | 5 => day.user(&script(&mut dice, 4)),
                6 if is_full_strain() && dice.below(4) == 0 => t.stop(),
                6 if is_full_strain() => day.undo_several(&mut dice),
                _ => day.undo_one(&mut dice),
            }
        }
        t.host("chmod -R u+rwx . ../copy").ok();
    }
}
