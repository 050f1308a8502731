//! Paths, variables, settings files and rules, as Windows spells them.

use crate::support::{Fixture, trials};

trials! {
    true =>
    settings_take_drives_backslashes_and_crlf,
    every_spelling_of_a_forbidden_path_is_forbidden,
    one_project_has_one_session_however_it_is_spelled,
    variables_have_no_letter_case,
    rules_refuse_a_line_that_they_cannot_read
}

fn access(t: &Fixture, path: &str) -> String {
    let explained = t.cofferdam(&["why", "--provider", "docker", "--json", path]).json();
    explained["access"].as_str().unwrap().to_owned()
}

fn settings_take_drives_backslashes_and_crlf(t: &Fixture) {
    for name in [r"keys\id", r"certs\site.pem", r"certs\notes.txt", "Makefile"] {
        t.write(name, "");
    }
    let keys = t.project.join("keys");
    let text = format!("\u{feff}forbid = ['{}', 'certs\\*.pem']\r\nprotect = ['.\\Makefile']\r\n", keys.display());
    // As PowerShell 5 saves it.
    let wide: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [text.as_bytes(), &wide] {
        t.write(r".cofferdam\config.toml", content);
        let found = [r"keys\id", "certs/site.pem", r"certs\notes.txt", "Makefile"].map(|path| access(t, path));
        assert_eq!(found, ["forbidden", "forbidden", "read_write", "read_only"]);
    }
}

fn every_spelling_of_a_forbidden_path_is_forbidden(t: &Fixture) {
    let whole = t.write(".env", "TOKEN=1\r\n").into_os_string().into_string().unwrap();
    t.write(r"sub\.Env.Local", "");
    let others = [whole.to_lowercase(), whole.replace('\\', "/"), format!(r"\\?\{whole}"), format!(r"\\.\{whole}")];
    for path in others.iter().map(String::as_str).chain([".ENV", r"sub\..\.env", r"SUB\.env.local", "/workspace/.env"])
    {
        assert_eq!(access(t, path), "forbidden", "{path}");
    }
    assert_eq!([access(t, "SUB"), access(t, "/workspace/sub")], ["read_write"; 2]);
}

fn one_project_has_one_session_however_it_is_spelled(t: &Fixture) {
    let project = t.project.to_str().unwrap();
    for spelling in [project.to_owned(), project.to_lowercase().replace('\\', "/"), format!(r"\\?\{project}")] {
        t.helper(&["exec", "--provider", "none", "-C", &spelling], &["exit", "0"]).ok();
    }
    let sessions = t.cofferdam(&["ps", "--json"]).json();
    assert_eq!((sessions.as_array().unwrap().len(), &sessions[0]["workspace"]), (1, &project.into()));
}

fn variables_have_no_letter_case(t: &Fixture) {
    let run = |options: &[&str]| t.helper(&[&["run"], options].concat(), &["variable", "COLOUR"]);
    let run = |options: &[&str]| run(options).env("cofferdam_Sandbox", "none").env("Colour", "red").ok();
    assert_eq!([run(&[]), run(&["--env", "colour=blue"]), run(&["--env", "cOLOUR"])], ["red", "blue", "red"]);
}

fn rules_refuse_a_line_that_they_cannot_read(t: &Fixture) {
    let run = |words: &[&str]| t.cofferdam(&[&["run", "--provider", "none"], words].concat());
    run(&["-c", "echo x>made"]).ok();
    let rule = "[[rule]]\r\ntoolName = 'run_shell_command'\r\ncommandPrefix = 'hostname'\r\ndecision = 'deny'\r\npriority = 1\r\n";
    t.write(r".cofferdam\policies\rules.toml", rule);
    // To a POSIX shell this is one harmless command.
    run(&["-c", "echo ' & host^name & echo '"]).fails(126, "rules read only POSIX shells");
    run(&["--", "CMD.EXE", "/q/chostname"]).fails(126, "rules read only POSIX shells");
    run(&["--", "powershell", "-enc", "aABvAHMAdAA="]).fails(126, "rules read only POSIX shells");
    for spelling in ["hostname", "HostName", r"C:\Windows\System32\HOSTNAME.EXE"] {
        run(&["--", spelling]).fails(126, "rules.toml");
    }
    t.helper(&["run", "--provider", "none"], &["exit", "0"]).ok();
}
