//! What a real application meets: `init`, its `.env`, its worktrees, and the everyday needs of its tools.

use serde_json::json;

use crate::support::{Fixture, PATH};

cases![
    init_proposes_what_the_project_names_and_writes_it_on_a_yes[OneTarget],
    init_trusts_nothing_but_its_own_proposals[OneTarget],
    hook_for_all_projects_comes_and_goes[OneTarget],
    worktrees_share_trust_hosts_and_the_cache[Provider("linux"), Tool("git")],
    less_than_was_approved_stays_approved[OneTarget],
    masked_file_keeps_shapes_and_the_names_that_are_kept[Namespaces],
    git_works_around_an_edited_tracked_env[Namespaces, Tool("git")],
    stash_leaves_the_hook_and_clean_says_little[Namespaces, Tool("git")],
    var_tmp_is_private[Namespaces],
    program_on_the_path_runs_with_what_it_links_to[Provider("linux")],
    hints_come_through_a_pipe[OneTarget],
    result_names_what_was_quarantined[OneTarget, Tool("git")],
    image_has_the_hosts_offset_and_its_own_files[Engine],
];

const CONFIG: &str = ".cofferdam/config.toml";

fn write_application(t: &Fixture) {
    t.write("requirements.txt", "Django==5.0\n");
    t.write("web/package.json", r#"{"devDependencies": {"vite": "5"}}"#);
    t.write(
        "web/package-lock.json",
        "{\n\"resolved\": \"https://npm.test/a.tgz\",\n\"url\": \"https://sponsor.test\"\n}",
    );
    t.write(".env.example", "SECRET_KEY=\n");
    t.write("compose.yml", "services:\n  db:\n    ports:\n      - \"5433:5432\"\n");
}

fn values(t: &Fixture, key: &str) -> serde_json::Value {
    t.cofferdam(["config"]).json(0)[key]["value"].clone()
}

fn init_proposes_what_the_project_names_and_writes_it_on_a_yes(t: &Fixture) {
    write_application(t);
    let init = || t.cofferdam(["init"]).env("PIP_INDEX_URL", "https://me:hunter2@pip.test/simple");
    let shown = init().ok();
    assert!(shown.contains("npm.test") && shown.contains("init --yes") && !shown.contains("hunter2"), "{shown}");
    assert_eq!(values(t, "allow_domain"), json!([]));

    let own = "\u{feff}# Mine.\r\nask = false\r\n[build_args]\r\n";
    t.write(CONFIG, own);
    init().args(["--yes"]).ok();
    assert_eq!(values(t, "allow_domain"), json!(["npm.test", "pip.test"]));
    assert_eq!(values(t, "publish"), json!(["127.0.0.1:5173:5173", "127.0.0.1:8000:8000"]));
    assert_eq!(values(t, "allow_host_port"), json!([5433]));
    assert_eq!(values(t, "host_commands"), json!(["docker compose"]));
    assert_eq!((values(t, "env_files"), values(t, "ask")), (json!("masked"), json!(false)));
    let written = t.read(CONFIG);
    assert!(
        written.starts_with("\u{feff}# Mine.\r\n") && written.ends_with("ask = false\r\n[build_args]\r\n"),
        "{written}"
    );
    init().args(["--yes"]).ok();
    assert_eq!(t.read(CONFIG), written);
}

fn init_trusts_nothing_but_its_own_proposals(t: &Fixture) {
    write_application(t);
    t.write(CONFIG, "allow_read = ['~']\n");
    t.cofferdam(["init", "--yes"]).exits(125).says("not trusted");
    assert_eq!(values(t, "allow_read"), json!([]));
}

fn hook_for_all_projects_comes_and_goes(t: &Fixture) {
    let own = "{\n  \"model\": \"mine\"\n}\n";
    let file = t.write(t.home.join(".claude/settings.json"), own);
    t.cofferdam(["init", "claude", "--user"]).dir(&t.home).ok();
    let settings: serde_json::Value = serde_json::from_str(&t.read(&file)).unwrap();
    let hook = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap();
    let secret = t.write(".env", "KEY=hunter2");
    let call = json!({ "hook_event_name": "PreToolUse", "cwd": t.path("."), "tool_name": "Read", "tool_input": { "file_path": secret } });
    assert!(t.host(hook).stdin(call.to_string()).ok().contains("\"deny\"") && !t.exists(".claude"));
    t.cofferdam(["init", "claude", "--user", "--remove"]).ok();
    assert_eq!(t.read(&file), own);
}

fn worktrees_share_trust_hosts_and_the_cache(t: &Fixture) {
    t.write(CONFIG, "allow_read = ['.env']\nenv = ['GRANTED=yes']\n");
    t.repository(".");
    let (worktree, copy) = (t.root.join("worktree"), t.root.join("copy"));
    t.host(format!("git add -A && git -c user.name=a -c user.email=a@a.test commit -qm config --allow-empty && git worktree add -q {0} && cp -r {0} {1}", worktree.display(), copy.display())).ok();
    t.cofferdam(["trust", "--yes"]).ok();
    t.cofferdam(["allow", "--save", "one.test"]).dir(&worktree).ok();
    t.run("echo kept > ~/.cache/mark").ok();
    let look = "echo $GRANTED; cat ~/.cache/mark";
    assert_eq!(t.run(look).dir(&worktree).ok(), "yes\nkept\n");
    assert_eq!(values(t, "allow_domain"), json!(["one.test"]));
    // Its `.git` file names the repository, which does not name it.
    assert_eq!(t.run(look).dir(&copy).output().stdout, "\n");
    // A narrower approval holds against what another checkout was given before.
    t.write(worktree.join(CONFIG), "allow_read = ['.env']\nenv = ['GRANTED=yes', 'MORE=yes']\n");
    t.cofferdam(["trust", "--yes"]).dir(&worktree).ok();
    t.write(CONFIG, "env = ['OTHER=yes']\n");
    t.cofferdam(["trust", "--yes"]).ok();
    t.host("git checkout -q .cofferdam").ok();
    assert_eq!(values(t, "env"), json!([]));
    assert_eq!(t.run("echo $GRANTED").dir(&worktree).ok(), "yes\n");
    t.cofferdam(["trust", "--revoke"]).dir(&worktree).ok();
    assert_eq!(t.run("echo $GRANTED").dir(&worktree).output().stdout, "\n");
    assert_eq!(values(t, "env"), json!([]));
}

fn less_than_was_approved_stays_approved(t: &Fixture) {
    t.write(CONFIG, "allow_domain = ['one.test', 'two.test']");
    t.cofferdam(["trust", "--yes"]).ok();
    t.write(CONFIG, "allow_domain = ['two.test']");
    assert_eq!(values(t, "allow_domain"), json!(["two.test"]));
    t.write(CONFIG, "allow_domain = ['two.test', 'three.test']");
    assert_eq!(values(t, "allow_domain"), json!([]));
}

fn masked_file_keeps_shapes_and_the_names_that_are_kept(t: &Fixture) {
    t.write(".env", "TZ=Europe/Berlin\nDATABASE_URL=postgres://app:hunter2@localhost:5432/app\nAPI_KEY=hunter3\n");
    t.write(CONFIG, "env_keep = ['DATABASE_URL']");
    let read = || t.run("cat .env").opt("--env-files", "masked").ok();
    assert_eq!(read(), "TZ=Europe/Berlin\nDATABASE_URL=postgres://app:maskedA@localhost:5432/app\nAPI_KEY=maskedA\n");
    t.cofferdam(["trust", "--yes"]).ok();
    assert_eq!(read(), "TZ=Europe/Berlin\nDATABASE_URL=postgres://app:hunter2@localhost:5432/app\nAPI_KEY=maskedA\n");
    t.run("cat .env").forbidden();
}

fn git_works_around_an_edited_tracked_env(t: &Fixture) {
    t.repository(".");
    t.git_identity();
    t.host("echo PORT=1 > .env && echo one > main.py && git add -A && git commit -qm first").ok();
    for treatment in ["forbidden", "masked"] {
        t.sandboxed("start").opt("--env-files", treatment).ok();
        t.write(".env", "PORT=2\nSECRET_KEY=hunter2\n");
        let committed = t.host("git show HEAD:.env").ok();
        let said = t
            .exec("date +%N > main.py; cat .env; git diff; git stash; git stash pop; git add -A; git commit -am next")
            .ok();
        assert!(said.contains("main.py") && !said.contains("hunter2"), "{said}");
        assert_eq!(t.host("git show HEAD:.env; git status --short").ok(), format!("{committed} M .env\n"));
        assert_eq!(t.read(".env"), "PORT=2\nSECRET_KEY=hunter2\n");

        // Nor does git inside take back what the user has committed since.
        t.host(format!("echo PORT={treatment} > .env && git commit -qam port && echo SECRET_KEY=hunter2 >> .env")).ok();
        t.exec("date +%N > main.py; git commit -qam last").ok();
        assert_eq!(t.host("git show HEAD:.env").ok(), format!("PORT={treatment}\n"));
        t.stop();
    }
}

fn stash_leaves_the_hook_and_clean_says_little(t: &Fixture) {
    t.repository(".");
    t.git_identity();
    t.host("echo one > a && echo data > .gitignore && git add -A && git commit -qm first && mkdir data && cd data && touch $(seq 200)").ok();
    t.cofferdam(["init", "claude"]).ok();
    t.cofferdam(["init"]).ok();
    let hook = t.read(".claude/settings.json");
    t.exec("echo two > a; echo new > b; git stash push -u -m 'my work'").ok();
    assert!(t.read("a") == "one\n" && !t.exists("b") && t.read(".claude/settings.json") == hook && t.exists(CONFIG));
    t.exec("git stash pop").ok();
    assert!(t.read("a") == "two\n" && t.exists("b"));

    let said = t.run("git clean -fdx data").opt("--protect", "data").output().stderr;
    assert!((1..=5).contains(&said.matches("cofferdam:").count()) && t.list("data").len() == 200, "{said}");
}

fn var_tmp_is_private(t: &Fixture) {
    let file = format!("/var/tmp/{}.scratch", t.root.file_name().unwrap().display());
    t.exec(format!("echo kept > {file}")).ok();
    assert_eq!(t.exec(format!("cat {file}")).ok(), "kept\n");
    assert!(!t.exists(&file));
    t.run(format!("cat {file}")).fails();
}

fn program_on_the_path_runs_with_what_it_links_to(t: &Fixture) {
    let (venv, brew) = (t.home.join("apps/tool"), t.home.join("brew"));
    t.script(venv.join("bin/tool"), &format!("cat {}/lib/data", venv.display()));
    t.write(venv.join("lib/data"), "tool\n");
    t.write(venv.join("notes"), "private");
    t.write(venv.join("bin/.env"), "KEY=hunter2");
    t.script(brew.join("Cellar/x/1/bin/x"), &format!("cat {}/opt/y/data", brew.display()));
    t.write(brew.join("Cellar/y/1/data"), "brew\n");
    t.write(t.home.join("notes"), "private");
    for (target, link) in [
        ("../Cellar/x/1/bin/x", "brew/bin/x"),
        ("../Cellar/y/1", "brew/opt/y"),
        ("../apps/tool/bin/tool", "bin/tool"),
        ("../notes", "bin/notes"),
    ] {
        t.mkdir(t.home.join(link).parent().unwrap());
        t.symlink(target, t.home.join(link));
    }
    let path = format!("{0}/bin:{0}/brew/bin:{PATH}", t.home.display());
    assert_eq!(
        t.run("tool && x && ! cat ~/apps/tool/notes && ! cat ~/bin/notes && ! cat ~/apps/tool/bin/.env")
            .env("PATH", path)
            .ok(),
        "tool\nbrew\n"
    );
}

fn hints_come_through_a_pipe(t: &Fixture) {
    t.write(".env", "KEY=hunter2");
    for line in ["cat .env | tail", "cat .env 2>&1 | tail", "cat .env; true"] {
        assert_eq!(t.run(line).exits(0).hints().len(), 1, "{line}");
    }
    assert!(t.run("echo 'cat: .env: Permission denied' | tail").exits(0).hints().is_empty());
    t.run("echo 'Cannot connect to the Docker daemon' >&2; exit 1").exits(1).says("host_commands");
    t.run("true").args(["--read-only", "--allow-write", "build"]).exits(0).says("make it first");
}

fn result_names_what_was_quarantined(t: &Fixture) {
    let result = t.run("git init -q && echo make > .git/hooks/pre-commit").json(0);
    assert!(!t.exists(".git/hooks/pre-commit") && result["denials"].to_string().contains("hooks"), "{result}");
}

fn image_has_the_hosts_offset_and_its_own_files(t: &Fixture) {
    let image = "cofferdam-test-busybox";
    assert_eq!(t.run("test ! -e /usr/share/zoneinfo && date +%z").image(image).env("TZ", "Asia/Tokyo").ok(), "+0900\n");
    let why =
        |user: &str| t.cofferdam(["why", "/etc/motd", "--image", image, "--user", user]).json(0)["access"].clone();
    assert_eq!((why("root"), why("1234")), (json!("private"), json!("read_only")));
    if !t.target.has_a_copy() {
        t.run("grep -q lo /proc/net/if_inet6 || test ! -e /proc/net/if_inet6").image(image).ok();
    }
}
