//! Real git at work on both sides.

use std::process::Command;

use super::{Direction, World};

impl World {
    /// A repository with one commit on `main`, `old` and `topic/a`, and a copy of it. None if git lacks `options`.
    fn with_repository(options: &str) -> Option<Self> {
        let mut world = Self::new();
        world.try_run("host", &format!("git init -qb main {options}")).ok()?;
        world.run("host", "commit first && git branch old && git branch topic/a");
        world.synchronise(Direction::Both).unwrap();
        Some(world)
    }

    /// `commit NAME` commits a new file of that name.
    fn try_run(&self, side: &str, script: &str) -> Result<String, String> {
        let script = format!("set -e; commit() {{ echo $1 >$1; git add $1; git commit -qm $1; }}; {script}");
        let mut command = Command::new("sh");
        command.args(["-c", &script]).current_dir(self.path(side)).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            command.env(format!("GIT_{role}_NAME"), "Test").env(format!("GIT_{role}_EMAIL"), "test@example.test");
        }
        let output = command.output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() { Ok(text.split_whitespace().collect::<Vec<_>>().join(" ")) } else { Err(text) }
    }

    fn run(&self, side: &str, script: &str) -> String {
        self.try_run(side, script).unwrap_or_else(|output| panic!("{script} in the {side}: {output}"))
    }

    /// Synchronises, and returns each branch with its last subject, on which both sides must agree.
    fn settled_branches(&mut self) -> String {
        self.synchronise(Direction::Both).unwrap();
        let script = "git fsck --no-dangling; git for-each-ref --format='%(refname:short)=%(subject)' refs/heads";
        let branches = self.run("host", script);
        assert_eq!(self.run("copy", script), branches);
        branches
    }
}

const PACKINGS: [&str; 2] = ["true", "git gc -q --prune=now"];

/// Calls `test` with refs that are loose or packed, before the copy and then on each side.
fn however_refs_are_stored(test: impl Fn(World, &str, &str)) {
    for before in PACKINGS {
        for on_host in PACKINGS {
            for in_copy in PACKINGS {
                println!("before: {before}; on the host: {on_host}; in the copy: {in_copy}");
                let mut world = World::with_repository("").unwrap();
                world.run("host", before);
                world.synchronise(Direction::Both).unwrap();
                test(world, on_host, in_copy);
            }
        }
    }
}

#[test]
fn changes_to_different_refs_all_cross() {
    however_refs_are_stored(|mut world, on_host, in_copy| {
        world.run(
            "host",
            &format!("git branch -f topic/a $(git commit-tree -p main -m users main^{{tree}}); {on_host}"),
        );
        world
            .run("copy", &format!("commit work; git branch -D old; git branch old/new; git branch topic/b; {in_copy}"));
        world.stream.is_busy = true;
        world.synchronise(Direction::Out).unwrap();
        world.stream.is_busy = false;
        assert_eq!(world.settled_branches(), "main=work old/new=work topic/a=users topic/b=work");
        assert_eq!(world.run("host", "git status --short"), "");
        assert!(world.policy.held.is_empty(), "{:?}", world.policy.held);
    });
}

#[test]
fn the_users_commit_never_leaves_its_branch() {
    however_refs_are_stored(|mut world, on_host, in_copy| {
        world.run("host", &format!("git commit -q --allow-empty -m users; {on_host}"));
        let id =
            world.run("copy", &format!("commit work; git branch new; git branch -qD old; {in_copy}; git rev-parse @"));
        world.stream.is_busy = true;
        world.synchronise(Direction::Out).unwrap();
        world.stream.is_busy = false;
        assert_eq!(world.settled_branches(), "main=users new=work old=first topic/a=first");
        assert_eq!(world.run("host", "git status --short; git reflog --format=%s main"), "?? work users first");
        assert!(world.policy.quarantine().contains(&("main", &format!("{id}\n"))));
    });
}

#[test]
fn a_branch_stays_with_an_index_that_is_held_back() {
    let mut world = World::with_repository("").unwrap();
    world.run("host", "echo staged >staged; git add staged");
    world.run("copy", "commit work");
    assert_eq!(world.settled_branches(), "main=first old=first topic/a=first");
    assert_eq!(world.run("host", "git status --short"), "A staged ?? work");
}

#[test]
fn neither_sides_gc_takes_what_the_others_commits_need() {
    for (pruning, committing) in [("copy", "host"), ("host", "copy")] {
        let mut world = World::with_repository("").unwrap();
        let unreachable = world.run("host", "git commit-tree -p main -m dangling main^{tree}");
        world.synchronise(Direction::Both).unwrap();
        world.run(pruning, "git gc -q --prune=now");
        world.run(committing, &format!("git branch found $(git commit-tree -p {unreachable} -m on-top main^{{tree}})"));
        assert_eq!(world.settled_branches(), "found=on-top main=first old=first topic/a=first");
    }
}

#[test]
fn the_users_gc_reaches_a_copy_that_needs_nothing_of_it() {
    let mut world = World::with_repository("").unwrap();
    world.run("host", "git gc -q --prune=now");
    world.synchronise(Direction::Out).unwrap();
    world.run("copy", "git status");
    world.settled_branches();
    for side in ["host", "copy"] {
        assert!(world.run(side, "git count-objects").starts_with("0 objects"), "{side}");
    }
}

#[test]
fn both_sides_entries_stay_in_a_reflog() {
    let mut world = World::with_repository("").unwrap();
    world.run(
        "host",
        "git update-ref -m users refs/heads/old $(git commit-tree -m a main^{tree}); git branch -f old main",
    );
    world.run("copy", "git update-ref -m sandboxes refs/heads/old $(git commit-tree -m b main^{tree})");
    assert_eq!(world.settled_branches(), "main=first old=b topic/a=first");
    let log = world.run("host", "git reflog --format=%gs old");
    assert!(log.starts_with("sandboxes") && log.contains("users"), "{log}");
}

#[test]
fn only_a_worktree_that_the_copy_has_had_can_be_removed() {
    let mut world = World::with_repository("").unwrap();
    world.run("host", "git worktree add -q ../outside/theirs && git worktree add -q ignored/nested");
    world.synchronise(Direction::Both).unwrap();
    world.run("copy", "git worktree add -q ../outside/own");
    world.synchronise(Direction::Both).unwrap();
    world.run("copy", "rm -r .git/worktrees");
    world.synchronise(Direction::Both).unwrap();
    for side in ["host", "copy"] {
        assert_eq!(world.run(side, "ls .git/worktrees"), "nested theirs");
    }
    assert_eq!(world.run("outside/theirs", "git status --short"), "");
    assert!(world.policy.held.is_empty(), "{:?}", world.policy.held);
}

#[test]
fn a_worktree_that_the_copy_has_removed_in_part_stays_whole() {
    for removed in ["HEAD", "gitdir", "commondir", "HEAD index logs"] {
        let mut world = World::with_repository("").unwrap();
        world.run("host", "git worktree add -q ../outside/theirs");
        world.synchronise(Direction::Both).unwrap();
        let whole = world.run("host", "ls -R .git/worktrees");
        world.run("copy", &format!("cd .git/worktrees/theirs && rm -r {removed}"));
        world.synchronise(Direction::Both).unwrap();
        for side in ["host", "copy"] {
            assert_eq!(world.run(side, "ls -R .git/worktrees"), whole, "{side} without {removed}");
        }
    }
}

#[test]
fn a_repository_with_new_work_on_the_host_is_not_removed() {
    let mut world = World::with_repository("").unwrap();
    world.run("host", "commit users");
    world.run("copy", "rm -rf .git");
    assert_eq!(world.settled_branches(), "main=users old=first topic/a=first");
    assert_eq!(world.policy.held, [world.path("host/.git")]);
}

#[test]
fn a_lock_on_the_host_holds_up_all_of_gits_state_and_nothing_else() {
    let mut world = World::with_repository("").unwrap();
    world.write("host/.git/index.lock", "");
    let id = world.run("copy", "commit work; git rev-parse @");
    assert!(world.synchronise(Direction::Last).is_err());
    assert_eq!(
        world.run("host", &format!("cat work; git log --format=%s main; git log -1 --format=%s {id}")),
        "work first work"
    );
    assert!(world.policy.quarantine().contains(&("main", &format!("{id}\n"))));
}

#[test]
fn other_formats_of_a_repository_cross_too() {
    for options in ["--object-format=sha256", "--ref-format=reftable"] {
        let Some(mut world) = World::with_repository(options) else {
            println!("this git has no {options}");
            continue;
        };
        world.run("host", "cp .git/index ../before; touch -d 2001-01-01 first; git status; ! cmp .git/index ../before");
        world.run("copy", "commit work; git pack-refs --all");
        assert_eq!(world.settled_branches(), "main=work old=first topic/a=first", "{options}");
        assert!(world.policy.held.is_empty(), "{options}: {:?}", world.policy.held);

        world.run("host", "git commit -q --allow-empty -m users; git pack-refs --all");
        world.run("copy", "commit more");
        assert_eq!(world.settled_branches(), "main=users old=first topic/a=first", "{options}");
        assert_eq!(world.run("host", "git status --short"), "?? more", "{options}");
    }
}
