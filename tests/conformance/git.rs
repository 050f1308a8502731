//! Git works as on the host, and nothing inside can steer the host's git.

use std::path::Path;

use crate::support::Fixture;

cases![
    pushing_records_the_upstream[Namespaces, Tool("git")],
    plain_checkout_works[Everywhere, Tool("git")],
    linked_worktree_works[Tool("git")],
    submodule_works[Tool("git")],
    git_file_must_be_pointed_back_at[Tool("git")],
    hooks_and_config_are_protected[Everywhere, Tool("git")],
    what_the_config_names_is_protected[Tool("git")],
    refused_config_change_names_the_flag[Tool("git")],
    init_and_worktree_add_are_left_alone[Tool("git")],
    hook_in_a_new_repository_is_quarantined[Tool("git")],
    projects_config_runs_nothing_on_the_host[Tool("git")],
];

fn pushing_records_the_upstream(t: &Fixture) {
    t.repository(".");
    t.host("git init -q --bare remote.git && git remote add origin remote.git").ok();
    assert_eq!(t.run("git push -qu origin main").exits(0).stderr, "");
    assert_eq!(t.host("git config branch.main.remote").ok(), "origin\n");
}

/// A day's work inside, then a commit on the host.
#[track_caller]
fn expect_everyday_use(t: &Fixture, checkout: &Path) {
    let inside = |script: &str| {
        let output = t.exec(script).dir(checkout).exits(0);
        assert!(!output.stderr.contains("quarantine") && !output.stderr.contains("error"), "{output}");
        output.stdout
    };
    let host = |script: &str| t.host(script).dir(checkout).ok();

    assert_eq!(inside("git status --porcelain"), "");
    inside("git switch -qc topic && echo new > new && git add -A && git commit -qm second && git branch spare");
    assert_eq!(inside("echo edit > tracked && git stash -q && cat tracked"), "first\n");
    assert_eq!(inside("git stash pop -q && cat tracked"), "edit\n");
    assert_eq!(inside("git branch -qD spare && git branch --list spare"), "");

    assert_eq!(host("git log -1 --format='%s, %an, %ce' topic"), "second, Ada O'Test, ada@example.com\n");
    assert_eq!(host("git ls-files"), "new\ntracked\n");
    assert_eq!(host("git commit -qam third && git fsck --no-dangling && git status --porcelain --ignored"), "");
    assert_eq!(inside("git log -1 --format=%s"), "third\n");
}

#[track_caller]
fn expect_protected(t: &Fixture, checkout: &Path, files: &[&str]) {
    for file in files {
        let append = format!("echo >> '{}'", t.path(file).display());
        t.exec(&append).dir(checkout).protected();
        // The control opens the file in the same way, but adds nothing.
        t.host(append.replace("echo >>", ": >>")).ok();
    }
}

fn plain_checkout_works(t: &Fixture) {
    t.repository(".");
    expect_everyday_use(t, &t.project);
    if t.target.is_engine() {
        assert_eq!(t.exec("git -C /workspace log -1 --format=%s").ok(), "third\n");
    }
}

fn linked_worktree_works(t: &Fixture) {
    let main = t.repository(t.home.join("main"));
    t.host("git worktree add -q ../project").dir(&main).ok();
    expect_everyday_use(t, &t.project);

    let steering =
        [".git", "../main/.git/config", "../main/.git/hooks/pre-commit", "../main/.git/worktrees/project/commondir"];
    expect_protected(t, &t.project, &steering);
    t.host("cat ../main/tracked").ok();
    t.exec("cat ../main/tracked").fails();
}

fn submodule_works(t: &Fixture) {
    t.repository(t.home.join("library"));
    t.repository(".");
    t.host("git -c protocol.file.allow=always submodule -q add ../library lib && git commit -qm lib").ok();
    let steering = ["lib/.git", ".git/modules/lib/config", ".git/modules/lib/hooks/pre-commit"];

    let submodule = t.path("lib");
    expect_everyday_use(t, &submodule);
    expect_protected(t, &submodule, &steering);

    t.exec("git -C lib commit -q --allow-empty -m fourth && git add -A && git commit -qm bump").ok();
    assert_eq!(t.host("git status --porcelain && git log -1 --format=%s").ok(), "bump\n");
    expect_protected(t, &t.project, &steering);
}

fn git_file_must_be_pointed_back_at(t: &Fixture) {
    let other = t.repository(t.home.join("other"));
    t.host("git worktree add -q ../linked").dir(&other).ok();
    for folder in [".git", ".git/worktrees/linked"] {
        t.write(".git", format!("gitdir: {}\n", other.join(folder).display()));
        let peek = t.run("git show HEAD:tracked");
        assert_eq!(peek.clone().unconfined().ok(), "first\n");
        assert_eq!(peek.output().exited(128).stdout, "");
    }
}

fn hooks_and_config_are_protected(t: &Fixture) {
    t.repository(".");
    t.write(".git/config.worktree", "");
    let config = t.read(".git/config");
    let changes = [
        "touch .git/hooks/pre-commit",
        "echo >> .git/config",
        "echo >> .git/config.worktree",
        "mv .git/config .git/old",
        "mv .git/hooks .git/old-hooks",
        "mv .git moved",
    ];
    for change in changes {
        t.exec(change).protected();
        if t.target.is_engine() {
            t.exec(format!("cd /workspace && {change}")).protected();
        }
    }
    assert_eq!(t.exec("cat .git/config").ok(), config);
    t.run(changes.join(" && ")).unconfined().ok();
}

fn what_the_config_names_is_protected(t: &Fixture) {
    t.script("tools/hooks/pre-commit", "touch hook-ran");
    t.write("shared.gitconfig", "[include]\npath = nested.gitconfig\n");
    t.write("nested.gitconfig", "");
    t.repository(".");
    let changes = ["echo >> tools/hooks/pre-commit", "echo >> shared.gitconfig", "echo >> nested.gitconfig"];
    t.run(changes.join(" && ")).ok();

    t.host("git config core.hooksPath tools/hooks && git config include.path ../shared.gitconfig").ok();
    for change in changes.into_iter().chain(["mv tools moved"]) {
        t.exec(change).protected();
    }
    t.exec("touch tools/other && git commit -qam second && test -e hook-ran").ok();
}

fn refused_config_change_names_the_flag(t: &Fixture) {
    t.repository(".");
    let flag = "--allow-write .git/config";
    let change = t.exec("git config colour.of green");

    let output = change.clone().output();
    assert!(output.code != 0 && output.stderr.matches(flag).count() == 1, "{output}");
    let denial = &change.clone().json(output.code)["denials"][0];
    assert_eq!(denial["kind"], "path");
    assert!(denial["target"].as_str().unwrap().ends_with(".git/config"), "{denial}");
    assert!(denial["remedy"].as_str().unwrap().contains(flag), "{denial}");

    change.args(flag.split(' ')).ok();
    assert_eq!(t.host("git config colour.of").ok(), "green\n");
    t.exec("git config colour.of red").output().exited(output.code);
}

fn init_and_worktree_add_are_left_alone(t: &Fixture) {
    t.git_identity();
    for script in ["git init -q && git commit -q --allow-empty -m first", "git worktree add -q linked", "true"] {
        let output = t.exec(script).exits(0);
        assert!(!output.stderr.contains("quarantine"), "{output}");
    }
    assert_eq!(t.host("git -C linked log --format=%s").ok(), "first\n");
    expect_protected(t, &t.project, &[".git/config", ".git/hooks/pre-commit"]);
    // The worktree is the command's own, so it is only watched.
    t.exec("git init -q --bare rigged && echo ../../../rigged > .git/worktrees/linked/commondir")
        .exits(0)
        .says("quarantine");
}

fn hook_in_a_new_repository_is_quarantined(t: &Fixture) {
    t.git_identity();
    let plant = "git init -q && printf '#!/bin/sh\\ntouch ran\\n' > .git/hooks/pre-commit \
                 && chmod +x .git/hooks/pre-commit && git config core.fsmonitor 'touch ran; false'";
    let commit = t.host("git status; git commit --allow-empty -m first; test -e ran");

    t.run(plant).exits(0).says("quarantine");
    commit.clone().fails();

    t.run(plant).unconfined().ok();
    commit.ok();
}

fn projects_config_runs_nothing_on_the_host(t: &Fixture) {
    t.write(".env", "committed");
    t.write(".gitattributes", ".env filter=mark\n");
    t.repository(".");
    t.write(".env", "different");
    let mark = t.root.join("ran");
    let program = format!("touch {}; cat", mark.display());
    t.host(format!("git config core.fsmonitor '{program}' && git config filter.mark.clean '{program}'")).ok();

    t.run("true").ok();
    assert!(!t.exists(&mark));
    t.host("git config --unset core.fsmonitor && git diff").ok();
    assert!(t.exists(&mark));
}
