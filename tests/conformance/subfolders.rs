//! Started in a package of a larger repository.

use crate::support::Fixture;

cases![
    checkout_is_readable_and_git_works[Tool("git")],
    denials_and_rules_of_the_top_hold[Tool("git")],
    git_that_would_rewrite_other_files_stops[Tool("git")],
    workspace_member_builds_in_the_package_cache[Tool("git")],
    repository_at_the_home_folder_does_not_count[Tool("git")],
];

const PACKAGE: &str = "packages/app";

fn monorepo(t: &Fixture) {
    t.write("packages/app/main.txt", "main\n");
    t.write("testdata/input", "input\n");
    t.repository(".");
}

fn checkout_is_readable_and_git_works(t: &Fixture) {
    monorepo(t);
    let inside = |script: &str| t.exec(script).dir(PACKAGE);
    assert_eq!(inside("cat ../../testdata/input && git status -s").ok(), "input\n");
    inside("git switch -qc topic && echo more >> main.txt && git commit -qam more && git switch -q main && git merge -q topic").ok();
    assert_eq!(t.host("git log -1 --format=%s; git status -s").ok(), "more\n");
    inside("touch ../../testdata/new").protected().says("-C ");
    inside("touch ../../.git/hooks/pre-commit").protected();
    // Flags start at the current folder.
    inside("cat main.txt").opt("--forbid", "main.txt").forbidden();
    t.run("cat ../../testdata/input").opt("-C", PACKAGE).fails();
    t.run("touch testdata/new").ok();
}

fn denials_and_rules_of_the_top_hold(t: &Fixture) {
    monorepo(t);
    let files = ["../../keys/a", "b.pem", "../../.env", "../../listed"];
    files.iter().for_each(|file| drop(t.write(format!("{PACKAGE}/{file}"), "secret")));
    t.run("cat ../../keys/a b.pem ../../listed && echo fine").dir(PACKAGE).ok();
    t.write(".cofferdam/config.toml", "forbid = ['keys', '**/*.pem']\nnetwork = 'host'\n");
    t.write(".cofferdamignore", "listed\n");
    let rule = "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'echo'\ndecision = 'deny'\npriority = 1\n";
    t.write(".cofferdam/policies/top.toml", rule);
    // A repository of a command's own making is no way out.
    t.run("git init -q").dir(PACKAGE).ok();
    files.iter().for_each(|file| drop(t.run(format!("cat {file}")).dir(PACKAGE).forbidden()));
    t.run("echo fine").dir(PACKAGE).exits(126);
    assert_eq!(t.cofferdam(["config"]).dir(PACKAGE).json(0)["network"]["value"], "none");
}

fn git_that_would_rewrite_other_files_stops(t: &Fixture) {
    monorepo(t);
    t.host("git switch -qc topic && echo x | tee packages/app/main.txt testdata/input && git commit -qam x && git switch -q main").ok();
    t.host("echo y > packages/app/own && git add -A && git commit -qm own").ok();
    let state = || t.host("git status -sb; git log --oneline --all; cat packages/app/*; ls .git").ok();
    let before = state();
    for script in ["git switch topic", "git merge --no-edit topic", "git rebase topic", "git reset --hard topic"] {
        t.run(script).dir(PACKAGE).fails().says(&format!("-C {}", t.project.display()));
        assert_eq!(state(), before, "{script}");
    }
    t.run("git rebase -q topic").opt("-C", &t.project).dir(PACKAGE).ok();
}

fn repository_at_the_home_folder_does_not_count(t: &Fixture) {
    t.write("../notes", "private");
    t.repository("..");
    t.host("cat ../notes").ok();
    t.run("cat ../notes").fails();
}

fn workspace_member_builds_in_the_package_cache(t: &Fixture) {
    monorepo(t);
    let build = || t.run("mkdir -p \"${CARGO_TARGET_DIR:-../../target}\"").dir(PACKAGE);
    build().protected();
    t.write("Cargo.toml", "[workspace]\nmembers = ['packages/*']\n");
    build().ok();
    assert!(!t.exists("target"));
}
