//! Repositories with reftable or SHA-256 work as any other does.

use serde_json::json;

use crate::git_helper::{COMMIT_OWN, expect_stopped, two_versions};
use crate::support::Fixture;
use crate::undo::entries;

cases![
    only_the_users_commits_pass_with_reftable[NativeLinux, Tool("git")],
    only_the_users_commits_pass_with_sha256[Everywhere, Namespaces, Tool("git")],
    the_journal_follows_git_with_reftable[Provider("linux"), Tool("git")],
    the_journal_follows_git_with_sha256[Provider("linux"), Tool("git")],
    damaged_reftables_are_put_back[Provider("linux"), Tool("git")],
    a_committed_env_file_is_readable_with_sha256[Provider("linux"), Tool("git")],
];

const REFTABLE: &str = "--ref-format=reftable";
const SHA256: &str = "--object-format=sha256";

/// A later `git init` keeps the format.
fn init(t: &Fixture, format: &str) {
    t.host(format!("git init -q -b main {format}")).ok();
}

fn only_the_users_commits_pass(t: &Fixture, format: &str) {
    init(t, format);
    two_versions(t);
    t.host("git gc -q").ok();
    // The user's commit is then on no branch any more.
    t.exec("git branch -f topic $(git commit-tree -p main -m copy topic^{tree}) && git switch -q topic").ok();
    assert_eq!(t.read(".claude/settings.json"), "new\n");
    t.exec("git switch -q main && echo more > tracked && git commit -qam more").ok();
    assert_eq!(t.host("git log -1 --format=%s && git status -s").ok(), "more\n");

    t.exec(format!("{COMMIT_OWN} && git branch own $own")).ok();
    t.stop();
    expect_stopped(t, t.run("git switch own").fails());
}

fn only_the_users_commits_pass_with_reftable(t: &Fixture) {
    only_the_users_commits_pass(t, REFTABLE);
}

fn only_the_users_commits_pass_with_sha256(t: &Fixture) {
    only_the_users_commits_pass(t, SHA256);
}

fn the_journal_follows_git(t: &Fixture, format: &str) {
    init(t, format);
    t.repository(".");
    let old = t.host("git branch gone && git rev-parse HEAD").ok();
    let stashes = t.host("for n in 1 2; do echo $n > tracked; git stash -q; done; git stash list --format=%H").ok();

    t.exec("echo second > tracked && git commit -qam second && git branch -qD gone && git gc -q --prune=now").ok();
    let new = t.host("git rev-parse HEAD").ok();
    let moved = |name, new| json!({ "repository": ".git", "name": name, "old": old.trim(), "new": new });
    let expected = json!([moved("refs/heads/gone", None), moved("refs/heads/main", Some(new.trim()))]);
    assert_eq!(entries(t)[0]["refs"], expected);
    t.cofferdam(["undo"]).ok();
    assert_eq!(t.host("git status -s; git rev-parse main gone").ok(), old.repeat(2));

    for accident in ["git stash clear", "git stash drop -q", "echo 3 > tracked; git stash -q"] {
        t.exec(accident).ok();
        t.cofferdam(["undo"]).ok();
        assert_eq!(t.host("git stash list --format=%H").ok(), stashes, "{accident}");
    }

    t.exec("rm -rf .git/objects/* tracked").exits(0).says("git's history");
    t.cofferdam(["undo"]).exits(0);
    assert_eq!(t.host("git fsck --no-dangling && git log -1 --format=%s && cat tracked").ok(), "first\nfirst\n");
}

fn the_journal_follows_git_with_reftable(t: &Fixture) {
    the_journal_follows_git(t, REFTABLE);
}

fn the_journal_follows_git_with_sha256(t: &Fixture) {
    the_journal_follows_git(t, SHA256);
}

fn damaged_reftables_are_put_back(t: &Fixture) {
    init(t, REFTABLE);
    two_versions(t);
    let refs = || t.host("git show-ref --head").ok();
    let before = refs();
    for damage in [
        "rm -r .git/reftable",
        "rm .git/reftable/*.ref",
        ": > .git/reftable/tables.list",
        "cd .git/reftable && echo damaged > $(tail -1 tables.list)",
    ] {
        t.exec(damage).ok();
        t.cofferdam(["undo"]).exits(0);
        assert_eq!(refs(), before, "{damage}");
    }
    t.exec("git switch -q topic").ok();
}

fn a_committed_env_file_is_readable_with_sha256(t: &Fixture) {
    init(t, SHA256);
    t.write(".env", "MODE=test\n");
    t.repository(".");
    assert_eq!(t.run("cat .env").ok(), "MODE=test\n");
    t.write(".env", "TOKEN=secret\n");
    assert_eq!(t.run("cat .env").exits(0).says("the version that git has").stdout, "MODE=test\n");
}
