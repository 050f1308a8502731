//! Everyday tools find what they would outside: variables, settings, and what a process inherits.

use crate::support::Fixture;

cases![
    only_variables_that_may_be_secrets_are_removed,
    registries_come_along_without_their_tokens,
    authorities_in_the_home_folder_are_readable,
    masked_env_file_keeps_names_and_harmless_values[Namespaces],
    command_inherits_its_callers_umask_and_limits,
    command_has_its_callers_other_groups[Provider("docker"), Unprivileged, OwnIds],
    one_output_keeps_the_order_of_both_streams,
    ssh_reads_the_systems_settings[Tool("ssh"), Namespaces],
    device_is_usable_or_refused[Namespaces],
    failures_that_the_sandbox_causes_get_a_hint[Namespaces, Tool("unshare")],
    other_tools_file_keeps_its_meaning,
    other_tools_ignore_file_spares_packages,
    push_of_a_topic_branch_passes_the_ready_rules[OneTarget, Tool("git")],
    empty_prefix_denies_all_and_null_is_no_redirection[OneTarget],
];

fn only_variables_that_may_be_secrets_are_removed(t: &Fixture) {
    let kept = [
        ("TOKENIZERS_PARALLELISM", "false"),
        ("MAX_TOKENS", "100"),
        ("GOPRIVATE", "corp.test"),
        ("MONKEYPATCH", "1"),
        ("SORT_KEY", "name"),
    ];
    let removed = [
        ("NPM_TOKEN", "hunter2"),
        ("DB_PASSWORD", "1234"),
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2"),
    ];
    let counted = [
        ("GIT_CONFIG_COUNT", "2"),
        ("GIT_CONFIG_KEY_0", "http.extraHeader"),
        ("GIT_CONFIG_VALUE_0", "Authorization: hunter2"),
    ];
    let others = [
        ("GIT_CONFIG_KEY_1", "a.b"),
        ("GIT_CONFIG_VALUE_1", "c"),
        ("PIP_INDEX_URL", "https://me:hunter2@corp.test/simple"),
    ];
    let given = |call| {
        kept.iter()
            .chain(&removed)
            .chain(&counted)
            .chain(&others)
            .fold(call, |call: crate::support::Call, (name, value)| call.env(name, value))
    };
    let inside = given(t.run("env")).ok();
    let expected = kept.iter().chain(&[
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_CONFIG_KEY_0", "a.b"),
        ("PIP_INDEX_URL", "https://corp.test/simple"),
    ]);
    expected.for_each(|(name, value)| assert!(inside.contains(&format!("{name}={value}\n")), "{name}\n{inside}"));
    assert!(!inside.contains("hunter2") && removed.iter().all(|(name, _)| !inside.contains(name)), "{inside}");
    assert!(given(t.run("env")).opt("--env", "NPM_TOKEN").ok().contains("hunter2"));
    let listed = given(t.cofferdam(["config"])).json(0)["removed_variables"]["value"].to_string();
    assert!(listed.contains("NPM_TOKEN") && !listed.contains("MAX_TOKENS"), "{listed}");
    let why = |name| given(t.cofferdam(["why", name])).json(0);
    assert_eq!(
        (&why("NPM_TOKEN")["remedy"], &why("$MAX_TOKENS")["access"]),
        (&"--env NPM_TOKEN".into(), &"allowed".into())
    );
}

fn registries_come_along_without_their_tokens(t: &Fixture) {
    let files = [
        (".npmrc", "\u{feff}registry=https://corp.test/npm/\r\n//corp.test/npm/:_authToken=hunter2\r\n"),
        (".config/pip/pip.conf", "[global]\nindex-url = https://me:hunter2@corp.test/simple\n"),
        (".config/uv/uv.toml", "[[index]]\nurl = \"https://me:hunter2@corp.test/simple\"\n"),
        (".yarnrc.yml", "npmRegistryServer: \"https://corp.test\"\nnpmAuthToken: hunter2\n"),
        (".cargo/config.toml", "[registries.corp]\nindex = \"sparse+https://corp.test/\"\ntoken = \"hunter2\"\n"),
        (
            ".m2/settings.xml",
            "<settings>\n<servers><server><password>hunter2</password></server></servers>\n<url>https://corp.test</url>\n</settings>\n",
        ),
        (".gradle/gradle.properties", "repo=https://corp.test\nrepoPassword=hunter2\n"),
    ];
    files.iter().for_each(|(file, text)| drop(t.write(t.home.join(file), text)));
    for (file, _) in files {
        let text = t.exec(format!("cat ~/{file}")).ok();
        assert!(text.contains("https://corp.test") && !text.contains("hunter2"), "{file}: {text}");
    }
    assert!(
        t.run(format!("cat '{}/.npmrc'", t.home.display())).opt("--allow-read", "~/.npmrc").ok().contains("hunter2")
    );
}

fn authorities_in_the_home_folder_are_readable(t: &Fixture) {
    let bundle = t.write("../certs/corp.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    let key = t.write("../certs/both.pem", "-----BEGIN CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----\n");
    t.run(format!("cat '{}'", bundle.display())).fails();
    for name in ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"] {
        t.run(format!("grep -q AAAA \"${name}\"")).env(name, &bundle).ok();
    }
    t.run("cat \"$SSL_CERT_FILE\"").env("SSL_CERT_FILE", &key).fails();
}

fn masked_env_file_keeps_names_and_harmless_values(t: &Fixture) {
    t.write(".env", "DEBUG=true\r\nexport PORT=8080\r\nSTRIPE=\"hunter2\"\r\nDATABASE_URL=postgres://me:hunter2@db/app\r\n# hunter2\r\n");
    t.run("cat .env").forbidden().says("--env-files masked");
    let masked = |script: &str| t.exec(script).opt("--env-files", "masked");
    assert_eq!(
        masked("cat .env").ok(),
        "DEBUG=true\nPORT=8080\nSTRIPE=\"maskedA\"\nDATABASE_URL=postgres://me:maskedA@db/app\n"
    );
    masked("echo >> .env").protected();
    t.write(".env", "PORT=9090\n");
    assert_eq!(masked("cat .env").ok(), "PORT=9090\n");
    masked("cat .env").opt("--forbid", ".env").forbidden();
}

fn command_inherits_its_callers_umask_and_limits(t: &Fixture) {
    let script = "umask; ulimit -Sn; ulimit -Ss";
    for (mask, files) in [("077", 700), ("002", 900)] {
        let caller = [
            "sh".to_owned(),
            "-c".into(),
            format!("umask {mask}; ulimit -Sn {files}; ulimit -Ss 4096; exec \"$@\""),
            "-".into(),
        ];
        assert_eq!(t.exec(script).through(&caller).ok(), format!("0{mask}\n{files}\n4096\n"));
    }
}

fn command_has_its_callers_other_groups(t: &Fixture) {
    let outside = t.host("id -G").ok();
    assert!(outside.contains(' '), "the account is in the engine's group");
    assert_eq!(t.run("id -G").ok(), outside);
}

fn one_output_keeps_the_order_of_both_streams(t: &Fixture) {
    let script = "for n in $(seq 200); do echo out $n; echo err $n >&2; done";
    let merged = ["sh", "-c", "exec \"$@\" 2>&1", "-"];
    let expected = t.host(script).through(merged).ok();
    assert_eq!(t.exec(script).through(merged).ok(), expected);
    assert_eq!(t.exec(script).opt("--shell", "main").through(merged).ok(), expected);
    assert_eq!(t.exec(script).exits(0).stderr.lines().count(), 200);
}

fn ssh_reads_the_systems_settings(t: &Fixture) {
    // `scripts/test-host` puts a file of root's in /etc/ssh/ssh_config.d, which ssh includes.
    let show = "ssh -G cofferdam.test | grep '^port '";
    assert_eq!(t.run(show).ok(), t.host(show).ok());
}

fn device_is_usable_or_refused(t: &Fixture) {
    t.run("echo > /dev/null").opt("--allow-write", "/dev/null").ok();
    t.run("true").opt("--allow-write", "/dev/fuse").refused("no devices");
}

fn failures_that_the_sandbox_causes_get_a_hint(t: &Fixture) {
    t.exec("unshare -U true").fails().says("cannot make namespaces");
    let cargos = format!(
        "printf 'error: failed to create `{}/out`\\n\\nCaused by:\\n  Read-only file system\\n' >&2; false",
        t.root.display()
    );
    t.exec(cargos).fails().says("--allow-write");
    t.exec("kill -SYS $$").exits(159).says("32-bit");
    t.exec("apt-get install -y no-such-package").fails().says("install the package outside");
    t.run("true").opt("--network", "open").env("ALL_PROXY", "socks4://127.0.0.1:9").exits(0).says("socks5");
    assert_eq!(t.exec("false").fails().stderr, "");
}

fn other_tools_file_keeps_its_meaning(t: &Fixture) {
    t.write("file", "inside");
    t.write("../notes", "outside");
    let text = r#"{"filesystem": {"denyRead": ["~"], "allowRead": ["."], "allowWrite": ["."]}, "network": {"allowedDomains": ["*"]}, "novelty": 1}"#;
    let file = t.write(t.root.join("srt.json"), text);
    let output =
        t.run("cat file && ! cat ../notes").opt("--settings", &file).opt("--network", "none").exits(0).says("novelty");
    assert_eq!(output.stdout, "inside");
    assert_eq!(t.cofferdam(["config"]).opt("--settings", &file).json(0)["network"]["value"], "open");
    t.write(".pi/sandbox.json", text);
    assert_eq!(t.cofferdam(["config"]).json(0)["network"]["value"], "none");
}

fn other_tools_ignore_file_spares_packages(t: &Fixture) {
    let (spared, secret) = (["node_modules/a/index.js", "dist/app.js", "package-lock.json"], "keys/a.pem");
    spared.iter().chain(&[secret]).for_each(|file| drop(t.write(file, "x")));
    let list = "node_modules/\ndist/\npackage-lock.json\nkeys/\n";
    t.write(".geminiignore", list);
    t.run(format!("cat {}", spared.join(" "))).ok();
    t.run(format!("cat {secret}")).forbidden();
    t.write(".cofferdamignore", list);
    spared.iter().for_each(|file| drop(t.run(format!("cat {file}")).forbidden()));
}

fn verdict(t: &Fixture, line: &str) -> serde_json::Value {
    t.cofferdam(["policy", "check", "-c", line]).json(0)["decision"].clone()
}

fn push_of_a_topic_branch_passes_the_ready_rules(t: &Fixture) {
    t.repository(".");
    t.cofferdam(["init", "--guardrails"]).ok();
    assert_eq!(verdict(t, "git push -u origin HEAD"), "deny");
    t.host("git switch -qc topic").ok();
    assert_eq!(verdict(t, "git push -u origin HEAD"), "allow");
    for line in [
        "git switch main && git push -u origin HEAD",
        "cd ../other && git push origin HEAD",
        "git push origin HEAD:main",
    ] {
        assert_eq!(verdict(t, line), "deny", "{line}");
    }
}

fn empty_prefix_denies_all_and_null_is_no_redirection(t: &Fixture) {
    let rule = |prefix, decision, priority| {
        format!(
            "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = '{prefix}'\ndecision = '{decision}'\npriority = {priority}\n"
        )
    };
    t.write("../.config/cofferdam/policies/own.toml", rule("", "deny", 1) + &rule("ls", "allow", 2));
    assert_eq!([verdict(t, "anything"), verdict(t, "ls 2>/dev/null")], ["deny", "allow"]);
    assert_ne!(verdict(t, "ls > file"), "allow");
}
