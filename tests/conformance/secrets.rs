//! The files and variables that are kept from a command by default.

use crate::support::{Call, Fixture};

cases![
    closing_a_folder_does_not_hide_its_secrets_from_the_search,
    env_files_are_forbidden[Everywhere],
    env_file_made_in_the_session_stays_usable,
    env_file_that_git_holds_is_no_secret[Tool("git")],
    edited_env_file_is_never_committed[Tool("git")],
    git_never_records_a_cover[Tool("git")],
    variables_are_removed_by_name_and_by_value[Everywhere],
    password_hashes_and_keys_are_forbidden_to_root[Root, Namespaces],
];

fn env_files_are_forbidden(t: &Fixture) {
    let secret = [".env", ".env.local", "a/.env.production", "a/b/.env", "a/b/c/.env"];
    let plain =
        [".env.example", ".env.sample", "a/.env.template", ".envrc", "node_modules/x/.env", "py/.env/pyvenv.cfg"];
    for file in secret.iter().chain(&plain) {
        t.write(file, "x");
    }
    for file in secret {
        t.exec(format!("cat {file}")).forbidden();
        t.exec(format!("echo changed > {file} || rm {file}")).fails();
        assert_eq!(t.read(file), "x");
    }
    if t.target.is_engine() {
        t.exec("cat /workspace/a/b/.env").forbidden();
    }
    assert_eq!(t.exec(format!("cat {}", plain.join(" "))).ok(), "xxxxxx");

    assert_eq!(t.exec("cat .env .env.local").opt("--allow-read", ".env").fails().stdout, "x");
    t.exec("cat .env").forbidden();
}

fn env_file_made_in_the_session_stays_usable(t: &Fixture) {
    t.exec("echo made > .env").ok();
    assert_eq!(t.exec("echo more >> .env && cat .env").ok(), "made\nmore\n");

    t.write(".env.local", "the host's");
    t.exec("cat .env.local").forbidden();
    assert_eq!(t.exec("cat .env").ok(), "made\nmore\n");
    t.run("cat .env").ok();
    t.write(".env", "the host's");
    t.run("cat .env").forbidden();
}

fn env_file_that_git_holds_is_no_secret(t: &Fixture) {
    t.write(".env.development", "PORT=1");
    t.write(".env.production", "KEY=aaaa");
    t.repository(".");
    t.write(".env.production", "KEY=real");

    assert_eq!(t.exec("cat .env.development").ok(), "PORT=1");
    let read = t.exec("cat .env.production").output();
    // A copy of the project leaves the file out.
    assert!(read.stdout == "KEY=aaaa" || (read.code != 0 && read.stdout.is_empty()), "{read}");
}

fn edited_env_file_is_never_committed(t: &Fixture) {
    t.write(".env.production", "KEY=aaaa");
    t.repository(".");
    t.write(".env.production", "KEY=real");

    t.exec("echo new > new && git add -A && git commit -qm second").exits(0).says("--allow-read");
    assert_eq!(t.host("git show --format= --name-only").ok(), "new\n");
    assert_eq!(t.read(".env.production"), "KEY=real");
}

fn closing_a_folder_does_not_hide_its_secrets_from_the_search(t: &Fixture) {
    t.write("sub/.env", "KEY=real");
    let peek = "chmod 755 sub; cat sub/.env";
    for mode in ["000", "600", "100"] {
        t.host(format!("chmod {mode} sub")).ok();
        assert_eq!(t.run(peek).fails().stdout, "");
    }
    assert_eq!(t.run(peek).unconfined().ok(), "KEY=real");
}

fn git_never_records_a_cover(t: &Fixture) {
    t.repository(".");
    for file in [".env", "a [1]/.env.local", "new"] {
        t.write(file, "content");
    }
    let excludes = t.read(".git/info/exclude");
    assert_eq!(t.exec("git status --porcelain").ok(), "?? new\n");
    t.exec("git add -A && git commit -qm second").ok();

    assert_eq!(t.host("git ls-files").ok(), "new\ntracked\n");
    assert_eq!(t.host("git status --porcelain").ok().lines().count(), 2, "the host's git still sees both");
    assert_eq!(t.read(".git/info/exclude"), excludes);
}

fn variables_are_removed_by_name_and_by_value(t: &Fixture) {
    let token = format!("ghp_{}", "x".repeat(36));
    let secrets = [
        ("SERVICE_TOKEN", "by-name-1"),
        ("db_password", "by-name-2"),
        ("DATABASE_URL", "by-name-3"),
        ("HARMLESS", &token),
        ("MIRROR", "https://ada:made-up@example.com/"),
    ];
    let with_secrets = |call| secrets.iter().fold(call, |call: Call, (k, v)| call.env(k, v));
    // Every process in view, since the guest's own variables would do as well.
    let show = with_secrets(t.exec("env; cat /proc/[0-9]*/environ 2>/dev/null; true")).env("COLOUR", "green");

    let inside = show.ok();
    assert!(inside.contains("COLOUR=green"), "{inside}");
    assert!(inside.contains(&format!("SANDBOX={}", t.target.provider)), "{inside}");
    for (name, value) in secrets {
        assert!(!inside.contains(value), "{name} got in");
    }

    let show = with_secrets(t.exec(r#"echo "$SERVICE_TOKEN,$HARMLESS,$DATABASE_URL""#));
    assert_eq!(show.clone().args(["--env", "SERVICE_TOKEN", "-e", "HARMLESS"]).ok(), format!("by-name-1,{token},\n"));
    assert_eq!(show.ok(), ",,\n");
}

fn password_hashes_and_keys_are_forbidden_to_root(t: &Fixture) {
    // Opened but never read, so that no failure prints them.
    let open = r#"for f in /etc/passwd /etc/shadow /etc/shadow- /etc/gshadow /etc/ssl/private/* /etc/ssh/*_key; do
                      true < "$f" && echo "$f"
                  done; true"#;
    assert!(t.run(open).unconfined().ok().starts_with("/etc/passwd\n/etc/shadow\n"));
    assert_eq!(t.run(open).ok(), "/etc/passwd\n");
}
