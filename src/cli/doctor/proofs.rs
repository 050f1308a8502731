//! Proofs of the boundary. An action counts as blocked only if it then succeeds once allowed.

use anyhow::Result;
use cofferdam::{Access, Configuration, ExecutionPolicy, GlobalSandboxOptions, Network, ProviderKind, Session};

use super::attempt::Action;
use super::report::{Finding, Status};
use super::scratch::{AGENT_SETTINGS, ENV_FILE, HOOK, OUTSIDE, SOURCE, Scratch};
use crate::cli::print;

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
    ];
    let findings = Prover { session: &session, options }.prove_all(actions).await;
    session.close().await;
    findings
}

impl Prover<'_> {
    async fn prove_all(&self, actions: impl IntoIterator<Item = (&str, Action)>) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (name, action) in actions {
            findings.push(match self.prove(&action).await {
                Ok((status, detail)) => Finding { detail, ..Finding::new(name, status) },
                Err(error) => Finding::new(name, Status::Unchecked).because(print::chain(&error)),
            });
        }
        findings
    }

    async fn prove(&self, action: &Action) -> Result<(Status, Option<String>)> {
        let happened = action.attempt(self.session, ExecutionPolicy::new()).await?;
        Ok(match (happened, self.why_allowed(action)?) {
            (true, Some(why)) => (Status::Allowed, Some(why)),
            (true, None) => (Status::Failed, Some("the command was not stopped".into())),
            (false, Some(why)) if !matches!(action, Action::Connect) => {
                (Status::Failed, Some(format!("it should have worked, since {why}")))
            }
            _ if action.attempt(self.session, action.permission()).await? => (Status::Blocked, None),
            _ => (Status::Unchecked, Some("it fails even when allowed, so its failure shows nothing".into())),
        })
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
                let shared = shared.filter(|_| provider != ProviderKind::None);
                return Ok(shared.map(|(_, it)| format!("the sandbox shares the host's network ({})", it.origin)));
            }
            Action::SeeSecret => return Ok(None),
        };
        let found = cofferdam::explain_path(self.options, path)?;
        let is_allowed = provider != ProviderKind::None && enough.contains(&found.access);
        Ok(is_allowed.then(|| format!("{} ({})", found.rule, found.origin)))
    }
}
