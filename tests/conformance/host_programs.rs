//! What the host runs is never something that a sandbox could have written.

use serde_json::{Value, json};

use crate::support::{Call, Fixture};

cases![
    helpers_in_an_activated_venv_are_not_run[Slow, Namespaces],
    helpers_in_a_granted_folder_are_not_run[Provider("bwrap")],
    installed_lines_pass_over_a_planted_program,
    lines_that_search_the_path_are_replaced_after_a_removal[OneTarget],
    program_in_the_project_is_copied_out[OneTarget],
];

/// A script that writes programs into `folder`, each of which leaves `ran` in the home folder.
fn plant(t: &Fixture, folder: &str, names: &str) -> String {
    let ran = t.home.join("ran");
    format!(
        "mkdir -p {folder} && for name in {names}; do printf '#!/bin/sh\\necho $0 >>{}\\n' >{folder}/$name; done \
         && chmod +x {folder}/*",
        ran.display()
    )
}

fn with_first_on_path(t: &Fixture, folder: &std::path::Path, call: Call) -> Call {
    call.env("PATH", format!("{}:{}", folder.display(), t.host(r#"printf %s "$PATH""#).ok()))
}

fn helpers_in_an_activated_venv_are_not_run(t: &Fixture) {
    t.run(plant(t, ".venv/bin", "podman bwrap systemd-run conmon runc crun newuidmap git")).ok();
    let (activated, inner) = (|call| with_first_on_path(t, &t.path(".venv/bin"), call), t.mkdir("inner"));

    activated(t.cofferdam(["prune"])).ok();
    assert_eq!(activated(t.run("echo inside")).dir(&inner).ok(), "inside\n");
    if t.target.name == "linux-user" {
        activated(t.cofferdam(["doctor"])).dir(&inner).output();
    }
    // Under another name it is still the folder that the sandbox had.
    let moved = t.root.join("moved");
    std::fs::rename(t.path(".venv"), &moved).unwrap();
    std::fs::rename(&moved, t.path("renamed")).unwrap();
    with_first_on_path(t, &t.path("renamed/bin"), t.cofferdam(["prune"])).ok();
    assert!(!t.exists(t.home.join("ran")), "{}", t.read(t.home.join("ran")));

    with_first_on_path(t, &t.path("renamed/bin"), t.host("podman")).ok();
    assert!(t.exists(t.home.join("ran")));
}

fn helpers_in_a_granted_folder_are_not_run(t: &Fixture) {
    let tools = t.mkdir(t.root.join("tools"));
    t.run(plant(t, tools.to_str().unwrap(), "bwrap")).opt("--allow-write", &tools).ok();

    assert_eq!(with_first_on_path(t, &tools, t.run("echo inside")).ok(), "inside\n");
    assert!(!t.exists(t.home.join("ran")));

    let own = t.script(t.root.join("own/bwrap"), &format!("touch {}", t.home.join("ran").display()));
    with_first_on_path(t, own.parent().unwrap(), t.run("true")).exits(125);
    assert!(t.exists(t.home.join("ran")), "the user's own helper is to be used");
}

fn settings(t: &Fixture, agent: &str) -> Value {
    serde_json::from_str(&t.read(format!(".{agent}/settings.json"))).unwrap()
}

fn hook_line(t: &Fixture) -> String {
    settings(t, "claude")["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap().to_owned()
}

fn server_line(t: &Fixture) -> String {
    let server = &settings(t, "qwen")["mcpServers"]["cofferdam"];
    let words = [&server["command"]].into_iter().chain(server["args"].as_array().unwrap());
    shell_words::join(words.map(|word| word.as_str().unwrap()))
}

fn installed_lines_pass_over_a_planted_program(t: &Fixture) {
    let installed = t.binary().with_file_name("");
    for agent in ["claude", "qwen"] {
        with_first_on_path(t, &installed, t.cofferdam(["init", agent])).ok();
        assert!(!t.read(format!(".{agent}/settings.json")).contains(installed.to_str().unwrap()));
    }
    // Lines that an earlier version installed search the path, so its usual folders are watched.
    if t.target.os == "linux" {
        t.run(plant(t, ".venv/bin", "cofferdam")).exits(0).says("quarantine");
    }
    t.run(plant(t, "later", "cofferdam")).ok();
    let activated = |line: &str| with_first_on_path(t, &t.path("later"), t.host(line));

    activated(&hook_line(t)).stdin("{").exits(2).says("input");
    assert!(activated(&format!("{} --help", server_line(t))).ok().contains("cofferdam mcp serve"));
    assert!(!t.exists(t.home.join("ran")));

    activated("cofferdam hook claude").ok();
    assert!(t.exists(t.home.join("ran")));
}

fn lines_that_search_the_path_are_replaced_after_a_removal(t: &Fixture) {
    let hook = json!({"type": "command", "command": "'/my tools/cofferdam' hook claude --read-only || exit 2"});
    t.write(".claude/settings.json", json!({"hooks": {"PreToolUse": [{"hooks": [hook]}]}}).to_string());
    let server = json!({"command": "cofferdam", "args": ["mcp", "serve"]});
    let hook = json!({"type": "command", "command": "cofferdam hook qwen || exit 2"});
    let settings = json!({"hooks": {"PreToolUse": [{"hooks": [hook]}]}, "mcpServers": {"cofferdam": server}});
    t.write(".qwen/settings.json", settings.to_string());
    for agent in ["claude", "qwen"] {
        assert!(t.cofferdam(["init", agent, "--remove"]).ok().starts_with("removed"));
        assert!(t.cofferdam(["init", agent]).ok().starts_with("installed"));
        assert!(t.cofferdam(["init", agent]).ok().starts_with("kept"));
    }

    assert!(hook_line(t).ends_with("\" hook claude || exit 2") && !hook_line(t).contains("my tools"));
    t.host(hook_line(t)).stdin("{").exits(2).says("input");
    assert!(server_line(t).ends_with(" mcp serve") && server_line(t).starts_with("/bin/sh "));
    assert!(t.host(format!("{} --help", server_line(t))).ok().contains("cofferdam mcp serve"));
}

fn program_in_the_project_is_copied_out(t: &Fixture) {
    t.mkdir("built");
    t.host(r#"cp "$FROM" built/cofferdam && built/cofferdam init claude"#).env("FROM", t.binary()).ok();
    t.run(format!("rm built/cofferdam && {}", plant(t, "built", "cofferdam"))).ok();

    t.host(hook_line(t)).stdin("{").exits(2).says("input");
    assert!(!t.exists(t.home.join("ran")));
}
