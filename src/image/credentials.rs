//! Registry logins, from Docker's and Podman's files and the helpers that those name.

use std::io;
use std::path::{Path, PathBuf};

use bollard::auth::DockerCredentials;
use docker_credential::{CredentialRetrievalError as Failure, DockerCredential};

use super::Supply;
use crate::files;
use crate::notice::Notice;
use crate::settings::{Host, ProviderKind};

const MAX_FILE: u64 = 1 << 20;

/// The first login that a file has for `registry`. A file that cannot be used earns a warning.
pub(super) async fn find(supply: Supply<'_>, registry: &str) -> Option<DockerCredentials> {
    for file in files_of(supply.engine.kind, &supply.settings.host) {
        let (path, server) = (file.clone(), registry.to_owned());
        match tokio::task::spawn_blocking(move || read(&path, &server)).await.ok()? {
            Ok(Some(found)) => return Some(DockerCredentials { serveraddress: Some(registry.into()), ..found }),
            Ok(None) => {}
            Err(cause) => {
                (supply.observer)(Notice::warning(format_args!("cannot use the logins in {}: {cause}", file.display())))
            }
        }
    }
    None
}

/// The engine's own come first.
fn files_of(kind: ProviderKind, host: &Host) -> Vec<PathBuf> {
    let mut files = vec![
        host.path("REGISTRY_AUTH_FILE"),
        host.path("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json")),
        (host.uid == 0).then(|| "/run/containers/0/auth.json".into()),
        host.path_or_home("XDG_CONFIG_HOME", ".config").map(|folder| folder.join("containers/auth.json")),
        host.path_or_home("DOCKER_CONFIG", ".docker").map(|folder| folder.join("config.json")),
    ];
    if kind == ProviderKind::Docker {
        files.rotate_right(1);
    }
    files.into_iter().flatten().collect()
}

fn read(file: &Path, registry: &str) -> Result<Option<DockerCredentials>, String> {
    let bytes = match files::read_limited(file, MAX_FILE) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.map_err(|error| error.to_string())?,
    };
    match docker_credential::get_credential_from_reader(&*bytes, registry) {
        Ok(DockerCredential::IdentityToken(token)) => {
            Ok(Some(DockerCredentials { identitytoken: Some(token), ..Default::default() }))
        }
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Ok(Some(DockerCredentials { username: Some(user), password: Some(password), ..Default::default() }))
        }
        Err(Failure::NoCredentialConfigured) => Ok(None),
        Err(Failure::HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => Ok(None),
        // What it printed may hold a secret.
        Err(Failure::HelperFailure { helper, .. }) => Err(format!("the helper {helper} failed")),
        Err(other) => Err(other.to_string()),
    }
}
