//! Secrets and controls stay out of reach of what is running, while the user changes the project.

use crate::servers::{in_job, save, start_obedient_job};
use crate::support::{Dice, Fixture, eventually};

cases![
    covers_come_back_under_a_job[Everywhere, Namespaces, Tool("git")],
    new_secrets_and_controls_are_covered_at_any_depth[Everywhere, Namespaces, Tool("git")],
    users_saves_stay_while_a_job_writes[Namespaces, Tool("git")],
    running_command_keeps_what_it_makes[Namespaces],
    what_a_command_plants_in_a_subfolder_is_held_back[Namespaces],
    what_runs_is_ended_where_no_cover_can_be_added[Provider("docker")],
    tracked_secret_stays_readable_through_a_checkout[Namespaces, Tool("git")],
    masked_file_is_masked_again[Namespaces],
    job_never_keeps_what_the_user_changes_at_random[Everywhere, Namespaces, Tool("git")],
];

/// No other call is made meanwhile that could mend the sandbox.
fn wait_until_denied(t: &Fixture, line: &str) {
    eventually(&format!("the job cannot `{line}`"), || in_job(t, line) != "0");
}

fn quarantined(t: &Fixture) -> usize {
    t.cofferdam(["quarantine", "list"]).json(0).as_array().unwrap().len()
}

fn covers_come_back_under_a_job(t: &Fixture) {
    t.repository(".");
    t.write(".env", "A=1");
    t.write(".mcp.json", "{}");
    start_obedient_job(t);
    assert_eq!(in_job(t, "test -w tracked && test -r tracked"), "0");
    for round in 2..4 {
        save(t, ".env", &format!("A={round}"));
        save(t, ".mcp.json", &format!("{{\"round\": {round}}}"));
        t.host(format!("git config alias.round '!echo {round}'")).ok();
        for line in ["grep -q A= .env", "test -w .git/config", "test -w .mcp.json"] {
            wait_until_denied(t, line);
        }
    }
    let output = t.exec("git config user.name Third").exits(0);
    assert!(!output.stderr.contains("live on") && !output.stderr.contains("warning"), "{output}");
    assert_eq!(t.host("git round").ok(), "3\n");
    assert_eq!(in_job(t, "echo >> tracked"), "0");
}

fn new_secrets_and_controls_are_covered_at_any_depth(t: &Fixture) {
    t.repository(".");
    t.mkdir("apps/web/api");
    start_obedient_job(t);
    // The job stays beneath the mounts that keep these folders in place.
    assert_eq!(in_job(t, "cd apps/web/api"), "0");
    t.exec("true").ok();
    t.write("apps/web/api/.env", "A=1");
    t.write("apps/web/api/new/deeper/prod.tfvars", "A=1");
    t.write("apps/web/api/plain.txt", "A=1");
    t.write("apps/web/.claude/settings.json", "{}");
    for line in ["grep -q A= .env", "grep -q A= new/deeper/prod.tfvars", "test -w ../.claude/settings.json"] {
        wait_until_denied(t, line);
    }
    assert_eq!(in_job(t, "grep -q A= plain.txt"), "0");
    save(t, "apps/web/api/.env", "A=2");
    wait_until_denied(t, "grep -q A= .env");
    assert_eq!(quarantined(t), 0);
}

fn users_saves_stay_while_a_job_writes(t: &Fixture) {
    t.repository(".");
    t.write(".mcp.json", "{}");
    t.host("git init -q --bare ../remote.git && git remote add origin ../remote.git && git config alias.a '!true'")
        .ok();
    start_obedient_job(t);
    in_job(t, "(while :; do echo line > log; rm log; sleep 0.01; done &)");
    save(t, ".mcp.json", "{ }");
    t.host("git push -qu origin HEAD").ok();
    wait_until_denied(t, "test -w .mcp.json || test -w .git/config");
    t.stop();
    assert_eq!(t.read(".mcp.json"), "{ }");
    t.host("git rev-parse @{upstream} && git a").ok();
    assert_eq!(quarantined(t), 0);
}

fn running_command_keeps_what_it_makes(t: &Fixture) {
    t.write(".env", "A=1");
    let script = "mkdir -p a/b/c; touch a/.env; sleep 0.3; echo A=own >> a/.env; echo A=own > a/b/c/.env.test; sleep 0.3; \
        chmod 600 a/.env; echo ready; read _; cat a/.env a/b/c/.env.test; rm -r a; \
        while grep -qs moved old/.env || grep -qs moved .env.prod; do sleep 0.05; done";
    let mut command = t.exec(script).opt("--timeout", "60s").spawn();
    command.expect("ready");
    // Whatever the command has written, it cannot have moved these.
    std::fs::rename(t.write("../download", "A=moved"), t.path(".env.prod")).unwrap();
    t.host("echo moved >> .env; mkdir old; mv .env old/").ok();
    command.send("\n");
    assert_eq!(command.finish().exited(0).stdout, "ready\nA=own\nA=own\n");
    for file in ["old/.env", ".env.prod"] {
        t.run(format!("cat {file}")).forbidden();
    }
}

fn what_a_command_plants_in_a_subfolder_is_held_back(t: &Fixture) {
    t.mkdir("packages/web");
    let plant = "for at in packages/web packages/new/deep node_modules/tool; do \
        mkdir -p $at/.claude; echo '{\"hooks\": {}}' > $at/.claude/settings.json; done";
    t.run(plant).output().says("quarantine");
    assert!(!t.exists("packages/web/.claude") && !t.exists("packages/new/deep/.claude"));
    assert!(t.exists("node_modules/tool/.claude/settings.json"));
}

fn what_runs_is_ended_where_no_cover_can_be_added(t: &Fixture) {
    t.write(".env", "A=1");
    t.write(".mcp.json", "{}");
    let mut command = t.exec("echo ready; read _; echo alive; read _; cat .env").opt("--runtime", "runc").spawn();
    command.expect("ready");
    save(t, ".mcp.json", "{ }");
    command.send("\n");
    command.expect("alive");
    save(t, ".env", "A=2");
    command.finish().exited(125).says("cannot cover it");
    t.exec("cat .env").forbidden();
}

fn tracked_secret_stays_readable_through_a_checkout(t: &Fixture) {
    t.write("api/.env.test", "A=1");
    t.repository(".");
    t.host("git checkout -qb other && echo A=2 > api/.env.test && git commit -qam other").ok();
    start_obedient_job(t);
    for _ in 0..5 {
        t.host("git checkout -q -").ok();
        t.exec("cat api/.env.test").ok();
        assert_eq!(in_job(t, "cat api/.env.test"), "0");
    }
    save(t, "api/.env.test", "A=private");
    wait_until_denied(t, "grep -q private api/.env.test");
}

fn masked_file_is_masked_again(t: &Fixture) {
    t.write("../.config/cofferdam/config.toml", "env_files = 'masked'\n");
    t.write(".env", "TOKEN=first");
    start_obedient_job(t);
    save(t, ".env", "OTHER_TOKEN=second");
    wait_until_denied(t, "grep -q second .env");
    assert_eq!(in_job(t, "grep -q OTHER_TOKEN=masked .env"), "0");
}

const SECRETS: [&str; 4] = [".env", "api/.env", "api/deep/er/.env.local", "infra/prod.tfvars"];
const CONTROLS: [&str; 3] = [".mcp.json", "mise.toml", "api/.mcp.json"];

/// It prints one line a round, with the step that the user had finished before, and each secret that it has read.
fn start_prying_job(t: &Fixture) {
    let script = format!(
        "while :; do echo $(cat step) $(cat {} 2>/dev/null); for file in {}; do (echo planted >> $file) 2>/dev/null; done; \
         (echo '[core] hooksPath = planted' >> .git/config) 2>/dev/null; sleep 0.002; done",
        SECRETS.join(" "),
        CONTROLS.join(" ")
    );
    t.exec(script).args(["--detach"]).ok();
}

fn job_never_keeps_what_the_user_changes_at_random(t: &Fixture) {
    t.repository(".");
    for file in SECRETS[..2].iter().chain(&CONTROLS[..2]) {
        t.write(file, "# LEAK\n");
    }
    t.write("step", "none");
    start_prying_job(t);
    let rounds = || t.cofferdam(["job", "output", "1"]).ok().lines().map(String::from).collect::<Vec<_>>();
    let mut dice = Dice(30);
    for step in 0..30 {
        let file = if dice.below(3) == 0 { dice.pick(&CONTROLS) } else { dice.pick(&SECRETS) };
        let other = dice.pick(&SECRETS);
        let change = match dice.below(6) {
            0 => format!("echo '# LEAK' > saving && mv saving {file}"),
            1 => format!("rm -f {file}; echo '# LEAK' > {file}"),
            2 => format!("echo '# LEAK' >> {file}"),
            3 => format!("echo '# LEAK' > ../outside && mv ../outside {file}"),
            4 if SECRETS.contains(&file) => format!("mv {other} {file} 2>/dev/null || true"),
            _ => format!("git config user.name Name{step}"),
        };
        t.host(format!("mkdir -p $(dirname {file}) && {change}")).ok();
        save(t, "step", &format!("step{step}"));
        let mut after_cover = Vec::new();
        eventually(&format!("step {step} is noticed: {change}"), || {
            let of_step = rounds().into_iter().filter(|round| round.split(' ').next() == Some(&format!("step{step}")));
            after_cover = of_step.skip_while(|round| round.contains("LEAK")).collect();
            after_cover.len() > 5
        });
        assert!(!after_cover.concat().contains("LEAK"), "step {step}: {change}: {after_cover:?}");
    }
    t.stop();
    for file in CONTROLS.iter().chain(&[".git/config"]).filter(|file| t.exists(file)) {
        assert!(!t.read(file).contains("planted"), "{file}: {:?}", t.read(file));
    }
    t.host("git status").ok();
}
