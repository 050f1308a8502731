//! What a released build has written, installed or started is of full use to the current one.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cofferdam_base::files::digest;
use cofferdam_os::stamp::FileId;
use serde_json::{Value, json};

use crate::faults::{expect_no_trace, kill_holder};
use crate::git_helper::{COMMIT_OWN, expect_stopped, two_versions};
use crate::mcp::Client;
use crate::state::project_folder;
use crate::support::release::FIRST;
use crate::support::{Fixture, Likeness, NotFoundServer, eventually, process};

cases![
    the_audit_log_is_read_whole[Since(FIRST), Tool("curl")],
    the_quarantine_stays_whole[Since(FIRST), Namespaces],
    installed_hooks_work[Slow, Since(FIRST)],
    its_session_is_listed_and_swept[Since(FIRST)],
    its_journal_is_shown_and_undone[Since("b118762"), Tool("git")],
    its_saved_hosts_and_package_cache_last[Since("b118762")],
    its_sandboxes_commits_stay_theirs[Since("b118762"), Tool("git")],
    its_notices_refusals_and_former_tips_are_migrated[Since("b118762"), Tool("git"), Tool("curl")],
    live_sessions_are_listed_and_stopped[Namespaces],
    a_killed_session_is_swept[Namespaces],
];

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line}"))).collect()
}

/// Rules that allow `echo`, ask about `touch` and deny `rm`.
pub fn one_rule_of_each_kind(t: &Fixture) {
    let rules = [("echo", "allow"), ("touch", "ask_user"), ("rm", "deny")].map(|(prefix, decision)| {
        format!(
            "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = '{prefix}'\ndecision = '{decision}'\n\
             priority = 1\ndenyMessage = 'Try another way.'\n"
        )
    });
    t.write("../.config/cofferdam/policies/rules.toml", rules.concat());
}

pub fn tool_call(t: &Fixture, tool: &str, input: Value) -> String {
    json!({ "session_id": "s", "cwd": t.project, "tool_name": tool, "tool_input": input }).to_string()
}

fn the_audit_log_is_read_whole(t: &Fixture) {
    one_rule_of_each_kind(t);
    t.write(".env", "A=1");
    let server = NotFoundServer::start();
    let [previous, current] = ["audit.1.jsonl", "audit.jsonl"].map(|name| t.state().join(name));
    t.released(|| {
        t.run("echo 'é \x1b[2J' hunter22").env("MY_TOKEN", "hunter22").ok();
        t.exec("cat .env").fails();
        t.exec("kill -9 $$").exits(137);
        t.exec(t.job().to_string()).opt("--timeout", "100ms").exits(124);
        // As the release does with a full file.
        fs::rename(&current, &previous).unwrap();
        t.exec("rm x").exits(126);
        t.exec("touch x").args(["--approved"]).ok();
        let fetch = t.run(format!("curl -sf http://other.test:{}/", server.port));
        fetch.loopback_names(&["other.test"]).opt("--allow-domain", "allowed.test").fails();
        t.cofferdam(["hook", "claude"]).stdin(tool_call(t, "Read", json!({ "file_path": ".env" }))).ok();
        t.stop();
    });
    let written = json_lines(&(t.read(previous) + &t.read(current)));
    assert_eq!(written.len(), 8);

    t.run("echo later").ok();
    let log = |flags: &[&str]| json_lines(&t.cofferdam(["log", "--json"]).args(flags).ok());
    let mut read = log(&[]);
    assert_eq!(read.pop().unwrap()["command"], "echo later");
    assert_eq!(read.len(), written.len());
    written.iter().zip(&read).for_each(|(old, new)| Likeness::Whole.check("an entry", old, new));
    let refusals: Vec<_> = log(&["--denied"]).iter().map(|entry| entry["denials"][0]["kind"].clone()).collect();
    assert_eq!(refusals, ["path", "command", "network", "path"]);
}

/// All that is under a folder, each with its mode and with its content or where it leads.
fn contents(folder: &Path) -> BTreeMap<PathBuf, (u32, String)> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let metadata = path.symlink_metadata().unwrap();
        let content = if metadata.is_dir() {
            found.extend(contents(&path));
            String::new()
        } else if metadata.is_symlink() {
            path.read_link().unwrap().display().to_string()
        } else {
            fs::read_to_string(&path).unwrap()
        };
        found.insert(path, (metadata.mode(), content));
    }
    found
}

fn the_quarantine_stays_whole(t: &Fixture) {
    let plant = "mkdir -p .claude/deep && echo planted > .claude/deep/notes && chmod 750 .claude/deep/notes \
                 && ln -s deep/notes .claude/link && echo {} > .mcp.json";
    t.released(|| {
        t.run(plant).exits(0).says("quarantine");
    });
    let quarantine = t.state().join("quarantine");
    let (finds, before) = (t.list(&quarantine), contents(&quarantine));

    t.exec("echo later > .mcp.json").exits(0).says("quarantine");
    t.stop();
    t.run("true").ok();
    t.cofferdam(["prune"]).ok();

    let mut after = contents(&quarantine);
    after.retain(|path, _| before.contains_key(path));
    assert_eq!(after, before);
    for (origin, file, content) in [(".claude", ".claude/link", "planted\n"), (".mcp.json", ".mcp.json", "{}\n")] {
        let is_its = |find: &PathBuf| json_lines(&t.read(find.join("record.json")))[0]["path"] == json!(t.path(origin));
        let find = finds.iter().map(|name| quarantine.join(name)).find(is_its).expect("a record names it");
        assert_eq!(t.read(find.join("files").join(file)), content);
    }
    for find in crate::own_files::quarantined(t).iter().filter(|find| find["path"] == json!(t.path(".claude"))) {
        t.cofferdam(["quarantine", "restore", find["id"].as_str().unwrap()]).ok();
    }
    assert_eq!(t.read(".claude/link"), "planted\n");
}

fn installed_hooks_work(t: &Fixture) {
    one_rule_of_each_kind(t);
    let folder = t.mkdir(t.root.join("my tools"));
    let program = folder.join("cofferdam");
    let install = || t.host(r#"rm -f "$TO" && cp "$FROM" "$TO""#).env("FROM", t.binary()).env("TO", &program).ok();
    let usual_path = t.host(r#"printf %s "$PATH""#).ok();
    let forms = [("cofferdam", format!("{}:{usual_path}", folder.display())), (program.to_str().unwrap(), usual_path)];

    for (name, path) in forms {
        let shell = |line: &str| t.host(line).env("PATH", &path).env("COFFERDAM_SANDBOX", t.target.provider);
        let init = |agent| shell(&shell_words::join([name, "init", agent])).ok();
        let settings = |agent| serde_json::from_str::<Value>(&t.read(format!(".{agent}/settings.json"))).unwrap();
        let agents = ["claude", "gemini", "qwen"];
        t.released(install);
        t.released(|| agents.map(init));
        let installed = agents.map(settings);
        install();

        let [claude, gemini, qwen] = &installed;
        let hook = |groups: &Value| {
            let line = groups[0]["hooks"][0]["command"].as_str().unwrap();
            assert!(t.release() != FIRST || shell_words::split(line).unwrap()[0] == name, "{line}");
            shell(line).stdin("{").exits(2).says("input");
            shell(line)
        };
        let answer = |groups, tool, command: &str| {
            hook(groups).stdin(tool_call(t, tool, json!({ "command": command }))).exits(0).json()
        };
        let routes = [
            (&claude["hooks"]["PreToolUse"], "Bash", "updatedInput", "/hookSpecificOutput/permissionDecision"),
            (&gemini["hooks"]["BeforeTool"], "run_shell_command", "tool_input", "/decision"),
        ];
        for (groups, tool, input, decision) in routes {
            let routed = &answer(groups, tool, "echo \"it's\" $SANDBOX")["hookSpecificOutput"][input]["command"];
            assert_eq!(shell(routed.as_str().unwrap()).ok(), format!("it's {}\n", t.target.provider));
            assert_eq!(answer(groups, tool, "rm x").pointer(decision), Some(&json!("deny")));
        }
        // Later releases switch its own shell off.
        let harmless = if t.release() == FIRST { "allow" } else { "deny" };
        for (line, decision) in [("echo", harmless), ("rm x", "deny")] {
            let answer = answer(&qwen["hooks"]["PreToolUse"], "run_shell_command", line);
            assert_eq!(answer["hookSpecificOutput"]["permissionDecision"], decision);
        }

        let server = &qwen["mcpServers"]["cofferdam"];
        let command = server["command"].as_str().unwrap();
        assert!(t.release() != FIRST || command == name, "{command}");
        let args = server["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
        let mut client = Client::initialized(shell(&shell_words::join([command].into_iter().chain(args))));
        let printed = format!(r#""stdout":"{}\n""#, t.target.provider);
        client.call("run_shell_command", json!({ "command": "echo $SANDBOX" }), &printed);
        client.leave();

        t.cofferdam(["stop", "--all"]).ok();
        for agent in agents {
            init(agent);
            assert_eq!(settings(agent).to_string().matches(" hook ").count(), 1, "it did not know the old hook");
            fs::remove_dir_all(t.path(format!(".{agent}"))).unwrap();
        }
    }
}

fn its_session_is_listed_and_swept(t: &Fixture) {
    let session = t.released(|| {
        let session = t.start();
        kill_holder(&session);
        session
    });
    // A session lives for as long as its folder is locked.
    let lock = fs::File::open(t.state().join("sessions").join(&session.id)).unwrap();
    lock.lock().unwrap();
    assert_eq!(t.sessions(), std::slice::from_ref(&session));
    lock.unlock().unwrap();

    expect_to_be_swept(t, &session.id);
}

/// The journal and the package cache go by the inode of the project's folder, which a recording cannot keep.
fn project_identity(t: &Fixture) -> String {
    FileId::of(&t.project).unwrap().unwrap().name()
}

fn its_journal_is_shown_and_undone(t: &Fixture) {
    t.write("large", "0123456789abcdef\n".repeat(1000));
    let (identity, entries, patch) = t.released(|| {
        t.git_identity();
        t.host("echo first > tracked && git init -q -b main --template= && git add tracked && git commit -qm first")
            .ok();
        t.exec("echo second > tracked && mkdir folder && ln -s ../tracked folder/link").ok();
        t.exec("rm large && chmod 700 tracked && git branch topic").ok();
        t.exec("echo mistake > tracked").ok();
        t.cofferdam(["undo"]).ok();
        t.stop();
        (project_identity(t), t.cofferdam(["changes"]).json(0), t.cofferdam(["diff", "1"]).ok())
    });
    let journals = t.state().join("journals-1");
    let [name] = &t.list(&journals)[..] else { panic!("the release left one journal") };
    fs::rename(journals.join(name), journals.join(name.replace(&identity, &project_identity(t)))).unwrap();

    assert_eq!(entries.as_array().unwrap().len(), 4);
    // All of them find the journal, though only one can move it.
    for reader in [(); 4].map(|()| t.cofferdam(["changes", "--json"]).spawn()) {
        Likeness::Whole.check("the entries", &entries, &reader.finish().exited(0).json());
    }
    assert_eq!(t.list(&journals), [""; 0]);
    assert_eq!(t.cofferdam(["diff", "1"]).ok(), patch);
    t.exec("echo later > later").ok();
    t.cofferdam(["undo", "2"]).ok();
    t.cofferdam(["undo", "1"]).ok();
    assert_eq!(t.list("."), [".git", "large", "later", "tracked"]);
    assert_eq!(t.read("tracked"), "first\n");
    assert_eq!(t.read("large"), "0123456789abcdef\n".repeat(1000));
}

fn its_saved_hosts_and_package_cache_last(t: &Fixture) {
    let key = |identity: &str| digest([t.project.to_str().unwrap(), identity, &format!("{} ", t.uid)])[..32].to_owned();
    let old_key = t.released(|| {
        t.cofferdam(["allow", "--save", "saved.test", "*.other.test:8443"]).ok();
        t.exec("echo downloaded > ~/.cache/package").ok();
        t.stop();
        key(&project_identity(t))
    });
    let caches = t.state().join("caches-1");
    fs::rename(caches.join(old_key), caches.join(key(&project_identity(t)))).unwrap();

    let access = |host: &str| t.cofferdam(["why", "--host", host]).json(0)["access"].take();
    let expect_saved_hosts = || {
        assert_eq!(["saved.test", "a.other.test:8443", "b.test"].map(access), ["allowed", "allowed", "forbidden"]);
    };
    expect_saved_hosts();
    let released_file = t.state().join("allowed").join(&t.list(t.state().join("allowed"))[0]);
    let released_hosts = t.read(&released_file);
    for first_start in [(); 4].map(|()| t.run("cat ~/.cache/package").spawn()) {
        assert_eq!(first_start.finish().exited(0).stdout, "downloaded\n");
    }
    expect_saved_hosts();
    for folder in ["allowed", "commands-1", "networked-1"] {
        assert!(!t.exists(t.state().join(folder)), "{folder} was not migrated");
    }
    assert!(t.exists(project_folder(t).join("commands")) && t.exists(t.state().join("shared/networked")));

    // A migration that was killed has left the old file beside the new one.
    t.cofferdam(["allow", "--save", "later.test"]).ok();
    t.write(&released_file, released_hosts);
    t.cofferdam(["allow", "--forget", "saved.test"]).ok();
    assert_eq!(["saved.test", "a.other.test:8443", "later.test"].map(access), ["forbidden", "allowed", "allowed"]);
}

fn its_sandboxes_commits_stay_theirs(t: &Fixture) {
    t.released(|| {
        two_versions(t);
        t.host("rm -r .git/hooks").ok();
        t.exec(format!("{COMMIT_OWN} && git branch own $own")).ok();
        t.stop();
    });

    expect_stopped(t, t.run("git switch own").fails());
    t.cofferdam(["prune"]).ok();
    expect_stopped(t, t.run("git switch own").fails());
    t.run("git switch topic").ok();
    assert_eq!(t.read(".claude/settings.json"), "new\n");
}

fn its_notices_refusals_and_former_tips_are_migrated(t: &Fixture) {
    let server = NotFoundServer::start();
    let former_tip = t.released(|| {
        two_versions(t);
        t.host("rm -r .git/hooks").ok();
        let tip = t.host("git rev-parse topic").ok().trim().to_owned();
        t.run("git branch -D topic").ok();
        let fetch = t.run(format!("curl -sf http://other.test:{}/", server.port));
        fetch.loopback_names(&["other.test"]).opt("--allow-domain", "allowed.test").fails();

        let session = t.start();
        t.exec("until [ -e go ]; do sleep 0.1; done; mkdir .gemini && echo {} > .gemini/settings.json")
            .args(["--detach"])
            .ok();
        t.write("go", "");
        eventually("a notice is kept", || !t.list(t.state().join("notices")).is_empty());
        kill_holder(&session);
        t.run("true").args(["--fresh"]).dir(t.mkdir("../other")).ok();
        tip
    });
    let released_stores = ["commands-1", "former-tips-1", "notices", "refused-1"].map(|name| t.state().join(name));
    assert!(released_stores.iter().all(|store| !t.list(store).is_empty()));

    t.run("true").exits(0).says(".gemini").says("quarantine");
    assert_eq!(t.run("true").exits(0).stderr, "");
    assert!(released_stores.iter().all(|store| !store.exists()));
    // By now it is too old for `allow --refused` to show.
    t.host("grep -q other.test refused").dir(project_folder(t)).ok();

    let check_out = format!("git checkout {former_tip} -- .claude/settings.json");
    t.host("mv former-tips hidden").dir(project_folder(t)).ok();
    expect_stopped(t, t.run(&check_out).fails());
    t.host("mv hidden former-tips").dir(project_folder(t)).ok();
    t.run(&check_out).ok();
    assert_eq!(t.read(".claude/settings.json"), "new\n");
}

/// A copy of this build that takes itself for another. A unit test holds the bytes of `stop` to what releases read.
fn another_build(t: &Fixture) -> PathBuf {
    let copy = t.root.join("cofferdam");
    let version = env!("CARGO_PKG_VERSION");
    let script = format!(r#"sed -E 's/{version}-[0-9a-f]{{16}}/{version}-0000000000000000/g' "$FROM" > "$TO""#);
    t.host(format!(r#"{script} && chmod +x "$TO""#)).env("FROM", t.binary()).env("TO", &copy).ok();
    copy
}

fn live_sessions_are_listed_and_stopped(t: &Fixture) {
    let other = another_build(t);
    let [job, foreground] = [t.job(), t.job()];
    let (first, client) = t.with_build(other.clone(), || {
        let first = t.start();
        t.exec(job.to_string()).args(["--detach"]).ok();
        (first, t.exec(foreground.to_string()).opt("--session", "second").spawn())
    });
    let mut processes = vec![job.wait_for_start(), foreground.wait_for_start()];
    let second = t.with_build(other, || t.session("second"));
    assert_eq!([t.session("default"), t.session("second")], [first.clone(), second.clone()]);
    assert_eq!(t.containers(&first.id).len(), usize::from(t.target.is_engine()));
    processes.extend([first.pid, second.pid].into_iter().flat_map(process::tree));

    t.exec("true").refused("another version");
    t.stop();
    assert_eq!(t.session_folders(), std::slice::from_ref(&second.id));
    job.wait_for_end();
    assert!(foreground.is_running(), "the other session was stopped too");

    t.cofferdam(["stop", "--all"]).ok();
    assert_eq!(t.session_folders(), [""; 0]);
    assert_ne!(client.finish().code, 0);
    expect_no_trace(t, &processes, &[first.id, second.id]);
}

fn a_killed_session_is_swept(t: &Fixture) {
    let session = t.with_build(another_build(t), || t.start());
    let processes = process::tree(session.pid);
    kill_holder(&session);
    expect_to_be_swept(t, &session.id);
    expect_no_trace(t, &processes, &[session.id]);
}

fn expect_to_be_swept(t: &Fixture, id: &str) {
    assert_eq!(t.sessions(), []);
    assert_eq!(t.session_folders(), [id]);
    let has_socket = || t.list(t.state().join("sockets")).iter().any(|name| !name.ends_with(".lock"));
    assert!(has_socket());

    // Unlike `prune`, this searches no engine, and so has only the record to go by.
    t.cofferdam(["stop", "--all"]).ok();
    assert_eq!(t.session_folders(), [""; 0]);
    assert!(!has_socket());
}
