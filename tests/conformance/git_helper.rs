//! Git changes protected files, and nothing else does, not even by way of git.

use crate::support::{Fixture, Output, eventually};

cases![
    git_changes_protected_files_and_direct_writes_fail[Everywhere, Namespaces, Tool("git")],
    own_content_does_not_pass_by_being_committed[Namespaces, Tool("git")],
    users_version_outlasts_a_commands_rebase[Provider("linux"), Tool("git")],
    own_content_does_not_pass_by_being_pushed[Namespaces, Tool("git")],
    own_content_does_not_pass_under_the_users_commit[Namespaces, Tool("git")],
    own_content_does_not_pass_behind_a_missing_object[Namespaces, Tool("git")],
    conflict_in_a_file_that_was_absent_is_stopped[Namespaces, Tool("git")],
    removed_file_is_watched_by_every_sandbox[Namespaces, Tool("git")],
    program_named_git_gains_nothing[Namespaces, Tool("git"), Tool("python3")],
    config_that_names_a_program_is_refused[Namespaces, Tool("git")],
    remote_in_the_package_cache_runs_nothing[Namespaces, Tool("git")],
    git_that_is_installed_elsewhere_is_helped[Namespaces, Tool("git")],
    image_without_git_gets_none[Images, Tool("git")],
    old_commit_does_not_lift_a_denial_or_the_hook[Namespaces, Tool("git")],
    uncommitted_version_is_kept[Namespaces, Tool("git")],
    uncommitted_version_is_kept_whenever_it_is_the_only_copy[Namespaces, Tool("git")],
    users_edit_stays_theirs_when_a_command_commits_it[Namespaces, Tool("git")],
    clean_leaves_untracked_protected_files[Namespaces, Tool("git")],
    git_that_cannot_be_listened_to_stops_first[Namespaces, Tool("git"), Tool("python3")],
    signals_and_background_processes_work[Namespaces, Tool("git")],
    commands_remove_the_repositories_that_they_made[Tool("git")],
    users_worktree_is_removed_by_git_alone[Namespaces, Tool("git")],
    global_settings_come_along_without_secrets[Tool("git")],
    unsigned_commit_gets_a_notice[Tool("git")],
    missing_grant_for_settings_or_objects_is_named[Tool("git")],
    submodule_works_under_the_second_name[Engine, Tool("git")],
    installing_hooks_is_refused_with_a_hint[Tool("git")],
    programs_that_git_starts_are_not_listened_to[Everywhere, Namespaces, Tool("git")],
    programs_that_git_starts_get_all_that_they_would[Namespaces, Tool("git")],
    git_obeys_a_forbidden_gitignore[Namespaces, Tool("git")],
    another_tools_list_leaves_gitignore_readable[Tool("git")],
    a_search_that_reaches_its_limit_names_it[Provider("linux"), Tool("git")],
];

const SETTINGS: &str = ".claude/settings.json";

/// `main` has "old", and `topic` has "new".
pub fn two_versions(t: &Fixture) {
    t.repository(".");
    t.host("mkdir .claude && echo old | tee .mcp.json .claude/settings.json && git add -A && git commit -qm old").ok();
    t.host("git switch -qc topic && echo new | tee .mcp.json .claude/settings.json tracked && git commit -qam new")
        .ok();
    t.host("git switch -q main").ok();
}

/// Leaves the id of a commit with a command's own settings in `$own`, and changes no file.
pub const COMMIT_OWN: &str = "export GIT_INDEX_FILE=/tmp/index && git read-tree HEAD \
    && git update-index --cacheinfo 100644,$(echo own | git hash-object -w --stdin),.claude/settings.json \
    && own=$(git commit-tree -p HEAD -m own $(git write-tree)) && unset GIT_INDEX_FILE";

#[track_caller]
pub fn expect_stopped(t: &Fixture, output: Output) {
    if t.target.has_a_copy() {
        output.says("was held back");
    } else {
        output.says("git was stopped and nothing has changed").says("run it outside");
    }
    assert_eq!(t.read(SETTINGS), "old\n");
}

fn git_changes_protected_files_and_direct_writes_fail(t: &Fixture) {
    two_versions(t);
    for git in ["git", "bash -lc 'git \"$@\"' -", "env -i HOME=$HOME PATH=$PATH git"] {
        assert_eq!(
            t.exec(format!("{git} switch -q topic && cat .mcp.json {SETTINGS} && git status -s")).ok(),
            "new\nnew\n"
        );
        t.exec("git switch -q main && git commit -q --allow-empty -am nothing && git diff --quiet HEAD~1").ok();
    }
    for file in [".mcp.json", SETTINGS, ".git/config"] {
        t.exec(format!("git switch -q topic && echo own > {file}")).protected();
        t.exec(format!("git -c alias.x='!echo own > {file}' x")).protected();
    }
    assert_eq!((t.read(".mcp.json"), t.read(SETTINGS)), ("new\n".into(), "new\n".into()));
    t.exec("git switch -q main").args(["--read-only"]).exits(128);
}

fn own_content_does_not_pass_by_being_committed(t: &Fixture) {
    two_versions(t);
    expect_stopped(t, t.exec(format!("{COMMIT_OWN} && git branch own $own && git switch own")).fails());
    expect_stopped(t, t.exec(format!("{COMMIT_OWN} && git reset --hard $own")).fails());
    t.stop();
    for script in
        ["git switch own", "git restore --source own .claude", "git cherry-pick own", "git diff main own | git apply"]
    {
        expect_stopped(t, t.run(script).fails());
        assert_eq!(t.host("git status -sb").ok(), "## main\n");
    }
    let denial = &t.run("git merge own").json(1)["denials"][0];
    assert!(denial["target"].as_str().unwrap().ends_with(SETTINGS), "{denial}");
    let finds = t.cofferdam(["quarantine", "list"]).json(0);
    assert_eq!(t.read(finds[0]["kept"].as_str().unwrap()), "own\n");
    t.run("git switch own").opt("--allow-write", SETTINGS).ok();
    assert_eq!(t.read(SETTINGS), "own\n");
}

fn users_version_outlasts_a_commands_rebase(t: &Fixture) {
    two_versions(t);
    t.exec("git branch -f topic $(git commit-tree -p main -m copy topic^{tree}) && git switch -q topic").ok();
    assert_eq!(t.read(SETTINGS), "new\n");
}

fn own_content_does_not_pass_by_being_pushed(t: &Fixture) {
    two_versions(t);
    t.host("git clone -q --bare . ../remote.git && git remote add origin ../remote.git").ok();
    let push = format!("{COMMIT_OWN} && git push -q origin $own:main && git update-ref -d refs/remotes/origin/main");
    t.run(push).opt("--allow-write", "../remote.git").ok();
    expect_stopped(t, t.run("git pull -q origin main").opt("--allow-write", "../remote.git").fails());
    // A teammate's commit passes in just that way.
    t.host("git clone -qb topic ../remote.git ../mate && cd ../mate && echo theirs > .claude/settings.json && git commit -qam theirs && git push -q").ok();
    t.run("git switch -q topic && git pull -q origin topic").opt("--allow-write", "../remote.git").ok();
    assert_eq!(t.read(SETTINGS), "theirs\n");
}

fn own_content_does_not_pass_under_the_users_commit(t: &Fixture) {
    two_versions(t);
    t.run(format!("{COMMIT_OWN} && git reset -q $own")).ok();
    t.host("echo more > tracked && git commit -qm more tracked").ok();
    expect_stopped(t, t.run("git restore .claude").fails());
    t.host("git restore .claude").ok();
    assert_eq!(t.read(SETTINGS), "own\n");
}

fn own_content_does_not_pass_behind_a_missing_object(t: &Fixture) {
    two_versions(t);
    let hide = "top=$(git commit-tree -p $own -m top HEAD^{tree}) && git branch top $top \
        && file=.git/objects/$(echo $top | sed 's,..,&/,') && mv $file hidden && echo $file > place";
    t.run(format!("{COMMIT_OWN} && {hide}")).ok();
    t.run("mv hidden $(cat place) && rm place").ok();
    expect_stopped(t, t.run("git branch own top~1 && git branch -qD top && git switch own").fails());
    t.host("git switch -qf own").ok();
    assert_eq!(t.read(SETTINGS), "own\n");
}

fn conflict_in_a_file_that_was_absent_is_stopped(t: &Fixture) {
    two_versions(t);
    t.host("git switch -qc none main && git rm -qr .claude .mcp.json && git commit -qm none").ok();
    for (branch, file) in [("one", ".mcp.json"), ("two", SETTINGS)] {
        let add = |text| format!("mkdir -p .claude && echo {text} > {file} && git add -A && git commit -qm {text}");
        let (a, b) = (add("a"), add("b"));
        t.host(format!("git switch -qc {branch}-a none && {a} && git switch -qc {branch} none && {b}")).ok();
        t.host("git switch -q none").ok();
        let mut scripts = vec![format!("git rebase {branch}-a {branch}")];
        scripts.extend(t.target.is_engine().then(|| format!("cd /workspace && git rebase {branch}-a {branch}")));
        for script in scripts {
            t.run(script).exits(1).says("git was stopped and nothing has changed").says("run it outside");
            assert_eq!(t.host("git status -sb").ok(), "## none\n");
        }
        t.run(format!("git rebase -X ours {branch}-a {branch}")).ok();
        assert_eq!(t.read(file), "a\n");
    }
}

fn removed_file_is_watched_by_every_sandbox(t: &Fixture) {
    two_versions(t);
    t.exec("git switch -qd main~1 && test ! -e .claude && echo own > .mcp.json").exits(0).says("moved to quarantine");
    assert!(!t.exists(".mcp.json"));
    t.host("git switch -q main").ok();
    let mut other = t.run("echo ready; read go; echo own > .mcp.json").spawn();
    other.expect("ready");
    t.exec("git switch -qd main~1").ok();
    t.stop();
    other.send("go\n");
    other.finish().exited(0).says("moved to quarantine");
    assert!(!t.exists(".mcp.json"));
}

fn program_named_git_gains_nothing(t: &Fixture) {
    two_versions(t);
    // It speaks to the host as the helper does.
    let ask = |path: &str, content: &str| {
        let script = format!(
            "import socket, struct\n\
             path, content = b'{}', b'{content}'\n\
             size = lambda it: bytes([len(it) & 127 | 128, len(it) >> 7] if len(it) > 127 else [len(it)])\n\
             body = b'\\1\\0' + size(path) + path + b'\\1' + size(content) + content + b'\\xa4\\3'\n\
             host = socket.socket(socket.AF_UNIX)\n\
             host.connect('/dev/shm/.cofferdam-git')\n\
             host.sendall(struct.pack('<I', len(body)) + body)\n\
             print(host.makefile('rb').read(5)[4])",
            t.path(path).display()
        );
        t.exec_argv(["python3", "-c", &script]).ok()
    };
    t.write("../outside", "the user's");
    t.symlink(t.home.join("outside"), "link");
    t.symlink(&t.home, "folder");
    for path in [
        SETTINGS,
        ".git/config",
        ".git/hooks/pre-commit",
        "../outside",
        "link",
        "folder/outside",
        ".claude/../../outside",
    ] {
        assert_ne!(ask(path, "own\\n"), "0\n", "{path}");
    }
    assert_eq!((t.read("../outside"), t.read(SETTINGS)), ("the user's".into(), "old\n".into()));
    assert_eq!((ask(SETTINGS, "new\\n"), t.read(SETTINGS)), ("0\n".into(), "new\n".into()));
}

fn config_that_names_a_program_is_refused(t: &Fixture) {
    two_versions(t);
    t.host("git config core.hooksPath .git/hooks").ok();
    let config = t.read(".git/config");
    let changes = [
        "core.fsmonitor x",
        "alias.st '!x'",
        "include.path x",
        "remote.o.url ext::x",
        "--unset core.hooksPath",
        "core.worktree ../sub",
        "core.bare true",
    ];
    for change in changes {
        let remedy = if t.target.has_a_copy() { "quarantine restore" } else { "--allow-write .git/config" };
        expect_stopped(t, t.exec(format!("git config {change}")).fails().says(remedy));
        assert_eq!((t.read(".git/config"), t.exists(".git/config.lock")), (config.clone(), false));
    }
    t.exec("git config user.name Other && git config pull.rebase true").ok();
    t.exec("git config core.fsmonitor x").opt("--allow-write", ".git/config").ok();
    assert_eq!(t.host("git config user.name; git config core.fsmonitor").ok(), "Other\nx\n");
}

fn remote_in_the_package_cache_runs_nothing(t: &Fixture) {
    two_versions(t);
    t.run("true").ok();
    let caches = crate::state::project_folder(t).join("caches");
    let cache = caches.join(&t.list(&caches)[0]).join("files/home");
    t.run(format!("git remote add origin '{}/r.git'", cache.display())).ok();
    let plant = |folder: &str| {
        let hook = format!("{folder}/r.git/hooks/pre-receive");
        format!(
            "git init -q --bare {folder}/r.git && printf '#!/bin/sh\\ntouch {}/ran' > {hook} && chmod +x {hook}",
            t.root.display()
        )
    };
    let push = || t.host("git push -q origin main").output().code == 0 && t.exists(t.root.join("ran"));
    t.run(plant("~/.cache")).exits(0).says("quarantine");
    assert!(!push());
    t.host(plant(&cache.display().to_string())).ok();
    assert!(push());
}

fn git_that_is_installed_elsewhere_is_helped(t: &Fixture) {
    two_versions(t);
    t.host("mkdir -p ~/own/bin && cp $(command -v git) ~/own/bin/git").ok();
    let path = format!("{}/own/bin:/usr/bin:/bin", t.home.display());
    assert_eq!(t.run("git switch -q topic && cat .mcp.json").env("PATH", path).ok(), "new\n");
}

fn image_without_git_gets_none(t: &Fixture) {
    two_versions(t);
    assert_eq!(t.run("command -v git; sh -lc 'command -v git'; true").image("cofferdam-test-busybox").ok(), "");
}

fn old_commit_does_not_lift_a_denial_or_the_hook(t: &Fixture) {
    two_versions(t);
    t.host("git switch -qc listed && echo secret > .cofferdamignore && git add -A && git commit -qm list").ok();
    t.write("secret", "hidden");
    expect_stopped(t, t.run("git switch -q main").fails().says("decides what the next sandbox allows"));
    t.run("cat secret").forbidden();
    t.host("git switch -qc hooked main && echo {} > .claude/settings.json").ok();
    t.cofferdam(["init", "claude"]).ok();
    t.host("git commit -qam hook").ok();
    t.run("git switch -q main").fails().says("decides what the next sandbox allows");
    assert!(t.read(SETTINGS).contains("cofferdam"));
    t.host("git switch -q main").ok();
}

fn uncommitted_version_is_kept(t: &Fixture) {
    two_versions(t);
    t.write(SETTINGS, "edited\n");
    t.exec("git stash -q && grep -q old .claude/settings.json").ok();
    t.exec("git stash pop -q").ok();
    assert_eq!(t.read(SETTINGS), "edited\n");
    t.write(SETTINGS, "edited again\n");
    t.exec("git reset -q --hard").exits(0).says("was not committed");
    let finds = t.cofferdam(["quarantine", "list"]).json(0);
    t.cofferdam(["quarantine", "restore", "--force", finds[0]["id"].as_str().unwrap()]).ok();
    assert_eq!(t.read(SETTINGS), "edited again\n");
}

fn uncommitted_version_is_kept_whenever_it_is_the_only_copy(t: &Fixture) {
    let only_find = || {
        let finds = t.cofferdam(["quarantine", "list"]).json(0);
        assert_eq!(finds.as_array().unwrap().len(), 1, "{finds}");
        assert_eq!(t.read(finds[0]["kept"].as_str().unwrap()), "edited\n");
        finds[0]["id"].as_str().unwrap().to_owned()
    };
    two_versions(t);
    t.write(SETTINGS, "edited\n");
    t.exec("git stash -q && git stash pop -q && git reset -q --hard").exits(0).says("was not committed");

    t.host(format!("rm {SETTINGS}")).ok();
    t.cofferdam(["quarantine", "restore", &only_find()]).ok();
    t.exec("git reset -q --hard").exits(0).says("was not committed");

    // While quarantine has this version, it needs no second copy.
    t.write(SETTINGS, "edited\n");
    t.exec("git reset -q --hard").ok();
    t.cofferdam(["quarantine", "delete", &only_find()]).ok();

    t.write(SETTINGS, "edited\n");
    t.exec("git reset -q --hard").exits(0).says("was not committed");
    assert_eq!(t.read(SETTINGS), "old\n");
    only_find();
}

fn users_edit_stays_theirs_when_a_command_commits_it(t: &Fixture) {
    two_versions(t);
    t.write(SETTINGS, "edited\n");
    t.run("git commit -qam edited").ok();
    t.host("git switch -q topic").ok();
    t.run("git switch -q main").ok();
    assert_eq!(t.read(SETTINGS), "edited\n");
}

fn clean_leaves_untracked_protected_files(t: &Fixture) {
    two_versions(t);
    for file in [".claude/settings.local.json", ".env", "junk"] {
        t.write(file, "untracked");
    }
    t.run("git clean -fdxq").fails().says(".claude/settings.local.json is protected").says(".env, which is forbidden");
    assert!(t.exists(".claude/settings.local.json") && t.exists(".env") && !t.exists("junk"));
    t.run("git clean -fdxq").unconfined().ok();
    assert!(!t.exists(".claude/settings.local.json") && !t.exists(".env"));
}

fn git_that_cannot_be_listened_to_stops_first(t: &Fixture) {
    two_versions(t);
    t.write("../project/.git/deaf.py", include_str!("without_listener.py"));
    let deaf = |script: &str| t.exec(format!("python3 .git/deaf.py sh -c '{script}'"));
    for script in [
        "git switch topic",
        "git rebase topic",
        "git cherry-pick topic",
        "git reset --hard topic",
        "git remote add o x",
    ] {
        deaf(script).fails().says("git was not started").says("run it outside");
        assert_eq!(t.host("git status -sb; git remote").ok(), "## main\n");
    }
    deaf("git switch -qc work && echo x > tracked && git stash -q && git stash pop -q && git commit -qam x && git switch -q main").ok();
    t.exec("git switch -q topic").ok();
}

fn signals_and_background_processes_work(t: &Fixture) {
    two_versions(t);
    assert_eq!(t.exec("git -c alias.x='!exit 7' x; echo $?").ok(), "7\n");
    let signalled =
        "git -c alias.x='!touch ready; exec sleep 600' x & while [ ! -e ready ]; do sleep .01; done; kill $!; wait $!";
    t.exec(signalled).exits(143);
    t.exec(
        "git -c alias.x='!(while [ ! -e go ]; do sleep .01; done; mkdir late && touch late/file) >/dev/null 2>&1 &' x",
    )
    .ok();
    t.write("go", "");
    eventually("what git left running has written its file", || t.exists("late/file"));
}

fn commands_remove_the_repositories_that_they_made(t: &Fixture) {
    two_versions(t);
    t.repository("users");
    std::thread::sleep(std::time::Duration::from_millis(20));
    t.run("git clone -q . build/copy && git worktree add -q linked topic").ok();
    t.run("git worktree remove linked && rm -rf build").ok();
    assert!(!t.exists("build") && !t.exists("linked") && !t.exists(".git/worktrees/linked"));
    t.run("rm -rf users/.git/config").protected();
    if t.target.os == "linux" {
        t.run("git init -q build/copy").ok();
        t.run("git -C build/copy config core.fsmonitor x").exits(0).says("quarantine");
        assert!(!t.read("build/copy/.git/config").contains("fsmonitor"));
    }
}

fn users_worktree_is_removed_by_git_alone(t: &Fixture) {
    two_versions(t);
    t.host("git worktree add -q linked topic && git worktree add -qd ../away && sleep .02").ok();
    t.exec("rm linked/.git").protected();
    // To git inside, the one that is out of view looks deleted.
    t.exec("git worktree prune").fails().says("still exists");
    t.host("git -C ../away status").ok();
    t.exec("git worktree remove linked").ok();
    assert_eq!((t.list(".git/worktrees"), t.exists("linked")), (vec!["away".into()], false));
}

fn global_settings_come_along_without_secrets(t: &Fixture) {
    t.repository(".");
    t.write("../more", "[diff]\nalgorithm = patience\n");
    let settings = "alias.last 'log -1 --format=%s'|include.path ~/more|http.extraHeader 'Authorization: hunter2'|github.token hunter2";
    settings.split('|').for_each(|setting| drop(t.host(format!("git config --global {setting}")).ok()));
    assert_eq!(t.run("git last; git config diff.algorithm").ok(), "first\npatience\n");
    assert!(!t.run("git config --list; cat ~/.gitconfig").ok().contains("hunter2"));
    assert!(t.host("git config --list").ok().contains("hunter2"));
}

fn unsigned_commit_gets_a_notice(t: &Fixture) {
    t.repository(".");
    assert_eq!(t.run("git commit -q --allow-empty -m plain").exits(0).stderr, "");
    t.host("git config --global commit.gpgSign true").ok();
    let unsigned = t.run("git commit -q --allow-empty -m unsigned").exits(0);
    // A copy's git has no helper, so the session says it.
    if t.target.has_a_copy() {
        return drop(unsigned.says("not signed"));
    }
    unsigned.says("will not be signed");
    assert_eq!(t.run("git log -1 --format=%s").exits(0).stderr, "");
}

fn missing_grant_for_settings_or_objects_is_named(t: &Fixture) {
    let lender = t.repository("../lender");
    t.write("../team.gitconfig", "[alias]\nlast = log -1 --format=%s\n");
    t.host("git clone -q --shared ../lender . && git config include.path ~/team.gitconfig").ok();
    let objects = lender.canonicalize().unwrap().join(".git/objects");
    t.run("git last").fails().says(&format!("--allow-read {}", objects.display())).says("team.gitconfig");
    let output = t.run("git last").opt("--allow-read", objects).opt("--allow-read", "~/team.gitconfig").exits(0);
    assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("first\n", ""));
}

fn submodule_works_under_the_second_name(t: &Fixture) {
    t.repository("../library");
    t.repository(".");
    t.host("git -c protocol.file.allow=always submodule -q add ../library lib").ok();
    let script = "git -C /workspace log --format=%s && cd /workspace && git commit -q --allow-empty -m second";
    assert_eq!(t.run(script).dir("lib").ok(), "first\n");
    assert_eq!(t.host("git -C lib log -1 --format=%s").ok(), "second\n");
}

fn installing_hooks_is_refused_with_a_hint(t: &Fixture) {
    t.repository(".");
    t.run("echo x > .git/hooks/pre-commit").protected().says("install hooks outside the sandbox");
    t.run("git config core.hooksPath .husky/_").fails().says("outside the sandbox");
    t.run("echo x > .git/hooks/pre-commit && git config core.hooksPath .husky/_").unconfined().ok();
}

/// Prints how many seccomp filters it runs under. The listener is one.
const COUNT_FILTERS: &str = "grep Seccomp_filters /proc/self/status";

fn programs_that_git_starts_are_not_listened_to(t: &Fixture) {
    two_versions(t);
    let report = format!("{COUNT_FILTERS} >> /tmp/filters");
    t.script(".git/hooks/pre-commit", &report);
    t.host(format!("echo '{report}' > .git/hooks/post-commit && chmod +x .git/hooks/post-commit")).ok();
    t.host("echo 'filtered filter=upper' > .git/info/attributes && echo text > filtered").ok();
    let outside_git = t.exec(COUNT_FILTERS).ok();
    for git in [
        "git commit -q --allow-empty -m hooks".to_owned(),
        format!("git -c alias.x='!{report}' x"),
        format!("git rebase -q --exec '{report}' HEAD~1"),
        format!("GIT_EDITOR='{report}; echo edited >' git tag -a edited"),
        format!("git -c filter.upper.clean='{report}; tr a-z A-Z' add filtered"),
    ] {
        assert_eq!(t.exec(format!("{git} && sort -u /tmp/filters && rm /tmp/filters")).ok(), outside_git, "{git}");
    }
    assert_eq!(t.host("git show :filtered").ok(), "TEXT\n");
}

fn programs_that_git_starts_get_all_that_they_would(t: &Fixture) {
    two_versions(t);
    t.mkdir("below");
    let show = "!f() { cat; cat <&7; pwd; echo \"$GIT_PREFIX $GIVEN $# $2\"; ulimit -Sn; }; f";
    let call =
        format!("ulimit -Sn 2000; echo in | GIVEN=a=b git -C below -c alias.x='{show}' x '' 'two words' 7<tracked");
    assert_eq!(t.exec(&call).ok(), t.host(&call).ok());
    assert_eq!(t.exec("git -c alias.x='!kill -USR1 $$' x 2>/dev/null; echo $?").ok(), "138\n");
    // Some of these end before anything waits for them.
    t.exec("for n in $(seq 100); do git -c alias.x='!true' x || exit; done").ok();

    // The git that such a program runs is helped, and judged, as any other is.
    t.exec("git -c alias.x='!git switch -q topic' x").ok();
    assert_eq!(t.read(SETTINGS), "new\n");
    t.exec("git switch -q main").ok();
    expect_stopped(t, t.exec(format!("{COMMIT_OWN} && git -c alias.x='!git checkout -q' x $own")).fails());
}

fn git_obeys_a_forbidden_gitignore(t: &Fixture) {
    t.repository(".");
    t.write(".git/info/exclude", ".gitignore\n");
    t.write(".gitignore", "*.db\n");
    t.write("web/.gitignore", "/cache/\n");
    t.write(".cofferdamignore", ".gitignore\n");
    t.host("touch web/page && git add -A && git commit -qm lists && mkdir web/cache && touch a.db web/cache/x").ok();
    t.exec("cat web/.gitignore").forbidden();
    for git in ["git clean -qfd", "git stash -qu", "git add -A && git reset -q --hard"] {
        t.exec(format!("mkdir cache && touch cache/stray && {git}")).ok();
        assert!(t.exists("a.db") && t.exists("web/cache/x") && !t.exists("cache"), "{git}");
    }

    t.host("echo notes >> web/.gitignore && touch web/notes").ok();
    t.exec("git clean -qfd").ok();
    assert!(t.exists("web/notes"));

    t.host("git config core.excludesFile /dev/null").ok();
    t.run("git clean -qfd").refused("core.excludesFile");
}

fn another_tools_list_leaves_gitignore_readable(t: &Fixture) {
    t.write(".gitignore", "*.db\n");
    t.write(".geminiignore", ".*\n");
    t.repository(".");
    t.host("touch a.db new .private").ok();
    t.run("cat .private").forbidden();
    assert_eq!(t.run("git add new . ':!.geminiignore' && git diff --cached --name-only").ok(), "new\n");
}

fn a_search_that_reaches_its_limit_names_it(t: &Fixture) {
    two_versions(t);
    // Each tag has a commit of its own. Only the last one by name has the version `last`.
    let tags = "for n in $(seq 1000 6100); do printf 'commit refs/tags/%s\\ncommitter a <a> %s +0000\\ndata 0\\n\\n' $n $n; \
        done | git fast-import --quiet";
    let last = "git switch -q --detach && echo last > .mcp.json && git commit -qam last && git tag last";
    t.host(format!("{tags} && {last} && git switch -q main && git pack-refs --all")).ok();
    for _ in 0..2 {
        t.run("git switch -q topic && git switch -q main").ok();
        expect_stopped(t, t.run("git checkout -q last").fails().says("its limit of 5000 branches and tags"));
    }
    t.host("git branch sooner last").ok();
    t.run("git checkout -q last").ok();
}
