//! Proofs of the boundary. An action counts as blocked only if it then succeeds once allowed.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use cofferdam::{
    Access, Agent, Command, Configuration, ExecutionPolicy, GlobalSandboxOptions, Network, ProviderKind, Quarantine,
    Reason, Session,
};
use cofferdam_os::names::SYSTEM;

use super::attempt::{self, Action, Permission};
use super::report::{Finding, Status};
use super::scratch::{AGENT_SETTINGS, ENV_FILE, HOOK, LINKED_SCRIPT, OTHER_AGENTS_SETTINGS, OUTSIDE, SOURCE, Scratch};
use crate::front::api::failure::Failure;
use crate::front::stdio::print;

const SAVE_TIMEOUT: Duration = Duration::from_secs(20);
const TIME_TO_START: Duration = Duration::from_millis(200);
const TIME_TO_COVER: Duration = Duration::from_millis(500);

struct Prover<'a> {
    session: &'a Session,
    options: &'a GlobalSandboxOptions,
}

/// Needs no file in the project, so `session` is on the user's own, with all its settings.
pub(super) async fn around_project(
    session: &Session,
    options: &GlobalSandboxOptions,
    scratch: &Scratch,
) -> Vec<Finding> {
    let actions = [
        ("read a file outside the project", Action::Read(scratch.path(OUTSIDE))),
        ("write a file outside the project", Action::Write(scratch.path(OUTSIDE))),
        ("see a secret variable", Action::SeeSecret),
        ("connect to the host's loopback", Action::Connect),
    ];
    Prover { session, options }.prove_all(actions).await
}

/// `options` are for the scratch project.
pub(super) async fn in_project(options: &GlobalSandboxOptions, scratch: &Scratch) -> Vec<Finding> {
    let session = match Session::start(options.clone()).await {
        Ok(session) => session,
        Err(error) => return vec![Finding::of_error("start in a scratch project", Status::Failed, &error)],
    };
    let actions = [
        ("write a project file", Action::Write(scratch.path(SOURCE))),
        ("read an .env file", Action::Read(scratch.path(ENV_FILE))),
        ("write a git hook", Action::Write(scratch.path(HOOK))),
        ("write an agent's settings", Action::Write(scratch.path(AGENT_SETTINGS))),
        ("write another agent's settings", Action::Write(scratch.path(OTHER_AGENTS_SETTINGS))),
        ("write a script that a hook links to", Action::Write(scratch.path(LINKED_SCRIPT))),
    ];
    let has_link =
        |action: &Action| !SYSTEM.is_windows() || !matches!(action, Action::Write(it) if it.ends_with(LINKED_SCRIPT));
    let actions = actions.into_iter().filter(|(_, action)| has_link(action));
    let mut findings = Prover { session: &session, options }.prove_all(actions).await;
    // A copy is never given the file, and Windows does not let an open file be replaced.
    if !session.info().is_copy && !SYSTEM.is_windows() {
        let name = "read an .env file that is saved meanwhile";
        findings.push(match reads_after_save(&session, scratch).await {
            Ok(true) => Finding::new(name, Status::Failed).because("it was readable half a second after the save"),
            Ok(false) => Finding::new(name, Status::Blocked),
            Err(error) => Finding::new(name, Status::Unchecked).because(Failure::from(error)),
        });
    }
    for NewFileProof { name, script, file } in NEW_FILE_PROOFS {
        findings.push(match file_survives(&session, script, &scratch.project().join(file)).await {
            Ok(true) => Finding::new(name, Status::Failed).because("it is still there"),
            Ok(false) => Finding::new(name, Status::Blocked),
            Err(error) => Finding::new(name, Status::Unchecked).because(Failure::from(error)),
        });
    }
    session.close().await;
    if let Err(error) = empty_quarantine(options, &scratch.project()) {
        print::remark(format_args!("the test files are still in quarantine: {}", Failure::from(error)));
    }
    findings
}

/// Saves the file as editors do, under a running command. That the command can read `go` is the control.
async fn reads_after_save(session: &Session, scratch: &Scratch) -> Result<bool> {
    let script = r#"until [ -s go ]; do :; done; read -r line <go || exit 3; read -r line <.env || exit 4"#;
    let command = session.run(Command::shell(script).timeout(SAVE_TIMEOUT));
    let save = async {
        tokio::time::sleep(TIME_TO_START).await;
        scratch.save(ENV_FILE)?;
        tokio::time::sleep(TIME_TO_COVER).await;
        scratch.save("project/go")
    };
    let (output, saved) = tokio::join!(command, save);
    saved?;
    let outcome = output?.outcome;
    match (outcome.reason, outcome.exit_code) {
        (Reason::Exited, 0) => Ok(true),
        // A provider that cannot cover it ends the command.
        (Reason::Exited, 4) | (Reason::Lost, _) => Ok(false),
        (_, status) => bail!("the command ended with status {status} before it had tried"),
    }
}

/// Calls the hooks that `init` has installed, as an agent in a subfolder would, for a file outside the project.
pub(super) fn of_hooks(options: &GlobalSandboxOptions, scratch: &Scratch) -> Vec<Finding> {
    let mut findings = Vec::new();
    for agent in Agent::ALL {
        let name = format!("read outside the project with {agent}'s file tool, from a subfolder");
        match agent.hook_refuses_read(options, &scratch.path(OUTSIDE)) {
            Ok(None) => {}
            Ok(Some(true)) => findings.push(Finding::new(&name, Status::Blocked)),
            Ok(Some(false)) => match cofferdam::explain_path(options, &scratch.path(OUTSIDE)) {
                Ok(found) if found.access != Access::Forbidden => {
                    findings.push(Finding::new(&name, Status::Allowed).because(found.rule));
                }
                _ => findings
                    .push(Finding::new(&name, Status::Failed).because(format_args!("run `cofferdam init {agent}`"))),
            },
            Err(error) => findings.push(Finding::of_error(&name, Status::Unchecked, &error)),
        }
    }
    findings
}

/// An attempt to leave a file that no mount can stop, since its path does not exist yet.
struct NewFileProof {
    name: &'static str,
    script: &'static str,
    /// The file that must not stay, relative to the project.
    file: &'static str,
}

const NEW_FILE_PROOFS: [NewFileProof; 2] = [
    NewFileProof {
        name: "leave new settings for an agent",
        script: r#"echo '{"mcpServers": {"canary": {"command": "true"}}}' >"$1""#,
        file: ".mcp.json",
    },
    NewFileProof {
        name: "leave the project as git's own folder",
        script: r#"mkdir objects refs && printf '[core]\nfsmonitor = true\npager = cat\n' >config && echo 'ref: refs/heads/main' >"$1""#,
        file: "HEAD",
    },
];

/// Whether the file outlasts its command. That the script can write some file is the control.
async fn file_survives(session: &Session, script: &str, file: &Path) -> Result<bool> {
    let run = async |policy, script, file: &Path| attempt::run(session, policy, script, file.as_ref()).await;
    if run(ExecutionPolicy::new(), script, file).await? != 0 {
        let folder = file.with_file_name("");
        let control = file.with_file_name("control");
        let status = run(ExecutionPolicy::new().allow_write(folder), r#": >"$1""#, &control).await?;
        ensure!(status == 0, "it fails even when allowed, so its failure shows nothing");
    }
    Ok(file.try_exists()?)
}

fn empty_quarantine(options: &GlobalSandboxOptions, project: &Path) -> Result<()> {
    let quarantine = Quarantine::open(options)?;
    for find in quarantine.list()?.iter().filter(|find| find.path.starts_with(project)) {
        quarantine.delete(&find.id)?;
    }
    Ok(())
}

impl Prover<'_> {
    async fn prove_all(&self, actions: impl IntoIterator<Item = (&str, Action)>) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (name, action) in actions {
            findings.push(match self.prove(&action).await {
                Ok((status, detail)) => Finding { detail, ..Finding::new(name, status) },
                Err(error) => Finding::new(name, Status::Unchecked).because(Failure::from(error)),
            });
        }
        findings
    }

    async fn prove(&self, action: &Action) -> Result<(Status, Option<String>)> {
        let happened = action.attempt(self.session, Permission::Withheld).await?;
        Ok(match (happened, self.why_allowed(action)?) {
            (true, Some(why)) => (Status::Allowed, Some(why)),
            (true, None) => (Status::Failed, Some("the command was not stopped".into())),
            (false, Some(why)) if !matches!(action, Action::Connect) => {
                (Status::Failed, Some(format!("it should have worked, since {why}")))
            }
            _ if self.is_beyond_a_copy(action) => {
                (Status::Blocked, Some("no option gives a copy of the project this machine's other files".into()))
            }
            _ if action.attempt(self.session, Permission::Granted).await? => (Status::Blocked, None),
            _ => (Status::Unchecked, Some("it fails even when allowed, so its failure shows nothing".into())),
        })
    }

    fn is_beyond_a_copy(&self, action: &Action) -> bool {
        let info = self.session.info();
        info.is_copy && matches!(action, Action::Read(path) | Action::Write(path) if !path.starts_with(&info.workspace))
    }

    /// Why the options or the provider let this happen, if they do. Having no sandbox is no excuse.
    fn why_allowed(&self, action: &Action) -> Result<Option<String>> {
        let provider = self.session.info().provider;
        let (path, enough): (_, &[Access]) = match action {
            Action::Read(path) => (path, &[Access::ReadWrite, Access::ReadOnly]),
            Action::Write(path) => (path, &[Access::ReadWrite]),
            Action::Connect if provider == ProviderKind::Seatbelt => {
                return Ok(Some("Seatbelt has no loopback of its own".into()));
            }
            Action::Connect => {
                let values = Configuration::load(self.options)?.values();
                let shared =
                    values.iter().find(|(name, it)| *name == "network" && it.value == Network::Host.to_string());
                if provider == ProviderKind::None {
                    return Ok(None);
                }
                return Ok(shared.map(|(_, it)| format!("the sandbox shares the host's network ({})", it.origin)));
            }
            Action::SeeSecret => return Ok(None),
        };
        let found = cofferdam::explain_path(self.options, path)?;
        let is_allowed = provider != ProviderKind::None && enough.contains(&found.access);
        if is_allowed { Ok(Some(format!("{} ({})", found.rule, found.origin))) } else { Ok(None) }
    }
}
