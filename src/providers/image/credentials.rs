//! Registry logins, from Docker's and Podman's files and the helpers that those name.

use std::collections::BTreeMap;
use std::io;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use bollard::auth::DockerCredentials;
use cofferdam_base::files;
use cofferdam_base::notice::{Notice, Observer};
use cofferdam_policy::settings::{Host, ProviderKind, Settings};
use docker_credential::{CredentialRetrievalError as Failure, DockerCredential};
use serde::Deserialize;

const MAX_FILE: u64 = 1 << 20;
/// The user whose secret is an identity token.
pub(super) const TOKEN_USER: &str = "<token>";

/// The first login that a file has for `registry`. A file that cannot be used earns a warning.
pub(super) async fn find(
    kind: ProviderKind,
    settings: &Settings,
    observer: &Observer,
    registry: &str,
) -> Option<DockerCredentials> {
    for file in files_of(kind, &settings.host) {
        let path = file.clone();
        let server = registry.to_owned();
        let host = settings.host.clone();
        let workspace = settings.workspace.clone();
        match tokio::task::spawn_blocking(move || read(&path, &server, &host, &workspace)).await.ok()? {
            Ok(Some(found)) => return Some(DockerCredentials { serveraddress: Some(registry.into()), ..found }),
            Ok(None) => {}
            Err(cause) => {
                observer(Notice::warning(format_args!("cannot use the logins in {}: {cause}", file.display())))
            }
        }
    }
    None
}

/// The files that may hold logins. The engine's own come first.
fn files_of(kind: ProviderKind, host: &Host) -> Vec<PathBuf> {
    let mut files = vec![
        host.path("REGISTRY_AUTH_FILE"),
        host.path("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json")),
        if host.uid == 0 { Some("/run/containers/0/auth.json".into()) } else { None },
        host.path_or_home("XDG_CONFIG_HOME", ".config").map(|folder| folder.join("containers/auth.json")),
        host.path_or_home("DOCKER_CONFIG", ".docker").map(|folder| folder.join("config.json")),
    ];
    if kind == ProviderKind::Docker {
        files.rotate_right(1);
    }
    files.into_iter().flatten().collect()
}

/// Which helpers a file names. They are run here, since `docker_credential` would take them from anywhere on `PATH`.
#[derive(Deserialize)]
struct Helpers {
    #[serde(rename = "credHelpers")]
    by_registry: Option<BTreeMap<String, String>>,
    #[serde(rename = "credsStore")]
    fallback: Option<String>,
    auths: Option<serde_json::Value>,
}

fn read(file: &Path, registry: &str, host: &Host, workspace: &Path) -> Result<Option<DockerCredentials>, String> {
    let bytes = match files::read_limited(file, MAX_FILE) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.map_err(|error| error.to_string())?,
    };
    let helpers: Helpers = serde_json::from_slice(&bytes).map_err(|_| Failure::ConfigReadError.to_string())?;
    if let Some(name) = helpers.by_registry.unwrap_or_default().get(registry).filter(|name| !name.is_empty()) {
        return ask_helper(name, registry, host, workspace);
    }
    let stored = serde_json::json!({ "auths": helpers.auths }).to_string();
    match (docker_credential::get_credential_from_reader(stored.as_bytes(), registry), helpers.fallback) {
        (Ok(DockerCredential::IdentityToken(token)), _) => Ok(Some(login(TOKEN_USER.into(), token))),
        (Ok(DockerCredential::UsernamePassword(user, password)), _) => Ok(Some(login(user, password))),
        (Err(Failure::NoCredentialConfigured), Some(name)) if !name.is_empty() => {
            ask_helper(&name, registry, host, workspace)
        }
        (Err(Failure::NoCredentialConfigured), _) => Ok(None),
        (Err(other), _) => Err(other.to_string()),
    }
}

fn ask_helper(name: &str, registry: &str, host: &Host, workspace: &Path) -> Result<Option<DockerCredentials>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        username: String,
        secret: String,
    }
    let name = format!("docker-credential-{name}");
    // The message leaves out what the helper printed, which may hold a secret.
    let failed = || format!("the helper {name} failed");
    let program = host.program(&name, Some(workspace)).map_err(|error| error.to_string())?.ok_or_else(failed)?;
    let mut command = host.helper(&program, Some(workspace));
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().map_err(|_| failed())?;
    if let Some(mut input) = child.stdin.take() {
        // The helper may end without reading its input.
        let _ = input.write_all(registry.as_bytes());
    }
    let output = child.wait_with_output().map_err(|_| failed())?;
    match serde_json::from_slice(&output.stdout) {
        Ok(Answer { username, secret }) if output.status.success() => Ok(Some(login(username, secret))),
        _ if String::from_utf8_lossy(&output.stdout).contains("credentials not found") => Ok(None),
        _ => Err(failed()),
    }
}

fn login(user: String, secret: String) -> DockerCredentials {
    if user == TOKEN_USER {
        DockerCredentials { identitytoken: Some(secret), ..Default::default() }
    } else {
        DockerCredentials { username: Some(user), password: Some(secret), ..Default::default() }
    }
}
