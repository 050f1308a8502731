//! A session's secrets: getting their values, keeping those from the guest, and logging each use.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{decode_text, read_limited};
use cofferdam_base::tasks::blocking;
use cofferdam_egress::{Keyring, Renew, SecretUse, Stream, Vault, ssh_agent};
use cofferdam_os::names::SYSTEM;
use cofferdam_os::portable::OsStringExt;
use cofferdam_os::processes;
use cofferdam_policy::boundary::path::resolve;
use cofferdam_policy::rules::{Decision, Verdict};
use cofferdam_policy::settings::{
    ExecutionPolicy, LONGEST_SECRET, Origin, Secret, SecretRoute, SecretSource, Settings,
};
use cofferdam_protocol::Spawn;
use tokio::io::AsyncReadExt;
use tokio_util::task::TaskTracker;

use crate::audit::LogEntry;
use crate::state::State;
use crate::state::folder::SessionInfo;

/// A password manager may wait for the user.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// Past this many reads, or other uses, uses are only counted, so that a command cannot push all else out of the log.
const MAX_LOGGED: u64 = 5000;

pub(super) type OnSecretUse = Arc<dyn Fn(SecretUse) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Secrets {
    pub(crate) vault: Arc<Vault>,
    /// What each command of the user's has printed.
    printed: Arc<tokio::sync::Mutex<Vec<(String, Secret)>>>,
}

impl Secrets {
    /// Learns the values that `policy` has already, so that they are kept out of the log whatever comes of its command.
    pub(crate) fn note(&self, policy: &ExecutionPolicy) -> Result<()> {
        let values = policy.secrets.iter().filter_map(|route| route.value.value.as_ref());
        for value in values.filter(|value| value.check("").is_ok()) {
            self.vault.placeholder(value)?;
        }
        Ok(())
    }

    /// Gets the values of the secrets. None if `policy` has no secret.
    pub(super) async fn keyring(
        &self,
        policy: &ExecutionPolicy,
        settings: &Arc<Settings>,
    ) -> Result<Option<Arc<Keyring>>> {
        if policy.secrets.is_empty() {
            return Ok(None);
        }
        let mut routes = Vec::new();
        for route in &policy.secrets {
            let what = format!("the secret {} ({})", route.value.name, route.origin);
            let value = self
                .value_of(&route.value, settings)
                .await
                .map_err(|error| error.in_step(format_args!("get {what}")))?;
            value.check(what)?;
            routes.push((route.clone(), value));
        }
        let vault = self.vault.clone();
        let renew = self.renewer(settings.clone());
        let settings = settings.clone();
        blocking("prepare the secrets", move || Ok(Some(vault.keyring(routes, &settings.host, renew)?.into()))).await
    }

    /// Reads a secret's file, or runs its command, again. Later sandboxes get the new value too.
    fn renewer(&self, settings: Arc<Settings>) -> Renew {
        let secrets = self.clone();
        Box::new(move |route| {
            let secrets = secrets.clone();
            let settings = settings.clone();
            Box::pin(async move {
                if let SecretSource::Command(line) = &route.source {
                    secrets.printed.lock().await.retain(|(known, _)| known != line);
                }
                let value = secrets.value_of(&route, &settings).await?;
                value.check("its new value")?;
                secrets.vault.placeholder(&value)?;
                Ok(value)
            })
        })
    }

    async fn value_of(&self, route: &SecretRoute, settings: &Arc<Settings>) -> Result<Secret> {
        match (&route.value, route.source.clone()) {
            (Some(value), _) => Ok(value.clone()),
            (None, SecretSource::Variable) => Err(Error::invalid(
                "that variable is not set, or is empty",
                format_args!("export {}, or leave the secret out", route.name),
            )),
            (None, SecretSource::Given) => Err(Error::invalid(
                "its value cannot reach a named session",
                "give it as a variable, a file or a command",
            )),
            (None, SecretSource::File(path)) if path.is_relative() => {
                Err(Error::invalid("its file's path is relative", "give an absolute one"))
            }
            (None, SecretSource::File(path)) => {
                let settings = settings.clone();
                blocking("read a secret", move || read_file(&path, &settings)).await
            }
            (None, SecretSource::Command(line)) => {
                let mut printed = self.printed.lock().await;
                if let Some((_, value)) = printed.iter().find(|(known, _)| *known == line) {
                    return Ok(value.clone());
                }
                let value = run_command(line.clone(), settings.clone()).await?;
                printed.push((line, value.clone()));
                Ok(value)
            }
        }
    }

    /// Replaces secrets' values with their placeholders, as the last step before an order goes to the guest.
    pub(super) fn conceal(vault: &Vault, order: &mut Spawn) {
        for text in order.program.words_mut().iter_mut().chain(order.env.iter_mut().map(|(_, value)| value)) {
            let mut bytes = std::mem::take(text).into_vec();
            vault.conceal(&mut bytes);
            *text = OsString::from_vec(bytes);
        }
        if let Some(shell) = &mut order.shell {
            vault.conceal(&mut shell.prefix);
            vault.conceal(&mut shell.line);
        }
    }
}

/// This blocks.
fn read_file(file: &Path, settings: &Settings) -> Result<Secret> {
    // A commit or a command could point a link at another of the user's files.
    for link in resolve(file)?.links {
        if link.starts_with(&settings.top) || settings.host.writable_places().hold(&link).on("look at", &link)? {
            let message = format_args!("{} is a link that a project could change", link.display());
            return Err(Error::invalid(message, "name the file that it leads to"));
        }
    }
    read_limited(file, 4 * LONGEST_SECRET as u64)
        .and_then(|bytes| decode_text(&bytes))
        .on("read", file)
        .map(Secret::new)
}

/// Runs a secret's command outside the project, whose files commands choose. Its error output may hold the secret, so
/// that is discarded.
async fn run_command(line: String, settings: Arc<Settings>) -> Result<Secret> {
    let [shell, arguments @ ..] = SYSTEM.shell(&line);
    let program = PathBuf::from(&shell);
    let shell = Path::new(&shell);
    let helper = move || Ok(settings.host.helper(&program, Some(&settings.workspace)));
    let mut command = blocking("find a secret's command", helper).await?;
    processes::add_shell_arguments(&mut command, arguments);
    let mut command = tokio::process::Command::from(command);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn().on("run", shell)?;
    let mut printed = Vec::new();
    let finish = async {
        if let Some(output) = child.stdout.take() {
            output.take(2 * LONGEST_SECRET as u64).read_to_end(&mut printed).await?;
        }
        child.wait().await
    };
    let failed = |why: &dyn std::fmt::Display| {
        Error::invalid(format_args!("its command {why}"), "run that command by hand, in /")
    };
    match tokio::time::timeout(COMMAND_TIMEOUT, finish)
        .await
        .map_err(|_| failed(&"took over a minute"))?
        .on("run", shell)?
    {
        status if status.success() => Ok(Secret::new(printed)),
        status => Err(failed(&format_args!("ended with {status}"))),
    }
}

/// Writes an entry to the audit log for each use.
pub(super) fn logger(info: &SessionInfo, state: &State, tasks: &TaskTracker) -> OnSecretUse {
    let info = info.clone();
    let state = state.clone();
    let tasks = tasks.clone();
    let harmless_uses = AtomicU64::new(0);
    let other_uses = AtomicU64::new(0);
    Arc::new(move |SecretUse { name, origin, mut request, is_sent }| {
        let is_harmless = !is_sent || request.starts_with("GET ");
        let uses = if is_harmless { &harmless_uses } else { &other_uses };
        match uses.fetch_add(1, Ordering::Relaxed) + 1 {
            ..=MAX_LOGGED => {}
            count if count.is_multiple_of(MAX_LOGGED) => {
                request += &format!(" (and {} more of its kind)", MAX_LOGGED - 1)
            }
            _ => return,
        }
        let decision = if is_sent { Decision::Allow } else { Decision::Deny };
        let verdict = Verdict { decision, rule: Some(origin.to_string()), ..Verdict::UNMATCHED };
        let entry = LogEntry::new(info.name.as_ref().unwrap_or(&info.id), &info.workspace, request, &verdict);
        let entry = LogEntry { provider: Some(info.provider), secret: Some(name), ..entry };
        let state = state.clone();
        tasks.spawn_blocking(move || {
            if let Err(error) = entry.append(&state, &Default::default()) {
                tracing::warn!(%error, "a secret's use is not logged");
            }
        });
    })
}

/// The user's ssh agent, as one sandbox reaches it.
#[derive(Clone)]
pub(super) struct SshAgent {
    pub(super) socket: PathBuf,
    pub(super) on_secret_use: OnSecretUse,
}

impl SshAgent {
    pub(super) async fn serve(self, client: impl Stream) {
        let on_signing = |key| {
            let request = format!("sign with {key}");
            (self.on_secret_use)(SecretUse {
                name: "ssh-agent".into(),
                origin: Origin::Option("--ssh-agent".into()),
                request,
                is_sent: true,
            });
        };
        let ended = ssh_agent::serve(client, &self.socket, on_signing).await;
        tracing::debug!(?ended, "a client of the ssh agent has ended");
    }
}
