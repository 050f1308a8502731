//! Telling a file of secrets by its name, and where that is not enough by its first bytes.

use std::ffi::OsStr;
use std::io::Read;
use std::path::Path;

use cofferdam_os::folder::OpenFolder;
use cofferdam_os::names::SYSTEM;

use super::secrets;

const FIRST_BYTES: u64 = 16 << 10;
/// A name with one of these between its dots is a pattern to copy from.
const EXAMPLES: [&str; 5] = ["example", "sample", "template", "dist", "tpl"];
/// Other JSON files are not opened, since a project has thousands.
const CLOUD_KEY_WORDS: [&str; 7] = ["account", "credential", "key", "secret", "firebase", "gcp", "google"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SecretKind {
    Env,
    /// Its name says enough.
    Credentials,
    Terraform,
    /// These three count only if their content is so.
    PrivateKey,
    Login,
    CloudKey,
}

impl SecretKind {
    pub(super) fn of_name(name: &OsStr) -> Option<Self> {
        let name = name.to_str()?;
        if SYSTEM.ignores_case() { Self::of_text(&name.to_ascii_lowercase()) } else { Self::of_text(name) }
    }

    fn of_text(name: &str) -> Option<Self> {
        let ending = name.rsplit_once('.').map_or("", |(_, ending)| ending);
        let kind = match (name, ending) {
            (".dev.vars" | ".flaskenv", _) | (_, "env") => Self::Env,
            _ if [".env.", ".env-", ".env_"].iter().any(|start| name.starts_with(start)) => Self::Env,
            ("master.key" | ".git-credentials" | ".pgpass" | ".vault-token" | ".vault_pass", _) => Self::Credentials,
            (_, "tfstate" | "tfvars") => Self::Terraform,
            _ if name.ends_with(".tfstate.backup") || name.ends_with(".tfvars.json") => Self::Terraform,
            (".envrc" | ".netrc" | "_netrc" | ".npmrc" | ".pypirc" | ".yarnrc.yml" | "secrets.toml", _) => Self::Login,
            ("settings.local.json", _) => Self::Login,
            (_, "pem" | "key" | "p8" | "ppk") => Self::PrivateKey,
            (_, "") if name.starts_with("id_") || name.ends_with("_key") || name.ends_with("_rsa") => Self::PrivateKey,
            (_, "json") if CLOUD_KEY_WORDS.iter().any(|word| name.contains(word)) => Self::CloudKey,
            _ => return None,
        };
        let is_example = name.split(['.', '-', '_']).any(|word| EXAMPLES.contains(&word));
        if is_example { None } else { Some(kind) }
    }

    /// `file` has a name of this kind. One that cannot be read counts, since a command may be able to.
    pub(super) fn is_borne_out(self, file: &Path) -> bool {
        let test = match self {
            Self::Env | Self::Credentials | Self::Terraform => return true,
            Self::PrivateKey => is_private_key,
            Self::Login => has_login,
            Self::CloudKey => is_cloud_key,
        };
        first_bytes(file).map_or(true, |bytes| test(&String::from_utf8_lossy(&bytes)))
    }

    pub(super) fn goes_by_name(self) -> bool {
        matches!(self, Self::Env | Self::Credentials | Self::Terraform)
    }

    /// Why such a file is forbidden.
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::Env => "it is an .env file that is not committed",
            Self::Credentials | Self::Login => "it holds a login, and is not committed",
            Self::Terraform => "it is Terraform's state or variables, and is not committed",
            Self::PrivateKey => "it is a private key that is not committed",
            Self::CloudKey => "it is a cloud account's key that is not committed",
        }
    }
}

/// Empty for what is no file, such as a pipe.
fn first_bytes(file: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let (Some(folder), Some(name)) = (file.parent(), file.file_name())
        && let Some((opened, _)) = OpenFolder::at(folder)?.file(name)?
    {
        opened.take(FIRST_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn is_private_key(text: &str) -> bool {
    // Rails keeps a key as bare digits.
    let is_bare_key = text.trim().len() >= 32 && text.trim().bytes().all(|byte| byte.is_ascii_hexdigit());
    text.contains("PRIVATE KEY") || text.starts_with("PuTTY-User-Key-File") || is_bare_key
}

fn is_cloud_key(text: &str) -> bool {
    ["\"private_key\"", "\"client_secret\"", "\"refresh_token\""].iter().any(|field| text.contains(field))
}

/// A reference to a variable is none.
fn has_login(text: &str) -> bool {
    text.lines().any(|line| {
        let words: Vec<_> = line.split([' ', '\t', '=', ':', '"', '\'']).filter(|word| !word.is_empty()).collect();
        let is_assignment = line.contains(['=', ':']) || words.contains(&"password");
        let is_login = |pair: &[&str]| !pair[1].starts_with(['$', '/']) && secrets::is_secret(pair[0], pair[1]);
        secrets::holds_secret(line) || (is_assignment && words.windows(2).any(is_login))
    })
}

pub fn is_env_file(name: &OsStr) -> bool {
    SecretKind::of_name(name) == Some(SecretKind::Env)
}

/// Whether a file of this name can be one for [`is_secret_file`].
pub fn may_be_secret_file(name: &OsStr) -> bool {
    SecretKind::of_name(name).is_some()
}

/// Commands get such a file only if they made it, or git holds it.
pub fn is_secret_file(file: &Path) -> bool {
    file.file_name().and_then(SecretKind::of_name).is_some_and(|kind| kind.is_borne_out(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_judged_by_its_name_and_its_start() {
        let folder = tempfile::tempdir().unwrap();
        let pem = |kind: &str| format!("-----BEGIN {kind}-----\n");
        for (name, content, expected) in [
            ("prod.env", "", true),
            (".env-prod", "", true),
            (".env.example", "TOKEN=abc", false),
            ("sample.env", "TOKEN=abc", false),
            ("environment.rs", "TOKEN=abc", false),
            (".envrc", "export API_TOKEN=abc", true),
            (".envrc", "# the token comes later\ndotenv\nexport NODE_ENV=test TOKEN=$(pass app)", false),
            (".npmrc", "\u{feff}//a.test/:_authToken=abc\r\n", true),
            (".npmrc", "registry=https://a.test/\n//a.test/:_authToken=${TOKEN}\nalways-auth=true", false),
            (".netrc", "machine a.test\n\tlogin me\n\tpassword abc", true),
            ("server.pem", &(pem("CERTIFICATE") + &pem("EC PRIVATE KEY")), true),
            ("ca.pem", &pem("CERTIFICATE"), false),
            ("id_ed25519", &pem("OPENSSH PRIVATE KEY"), true),
            ("settings.local.json", "{\"env\": {\n\"API_TOKEN\": \"abc\"}}", true),
            ("settings.local.json", "{\"permissions\": {\"allow\": [\n\"Bash(npm test:*)\"]}}", false),
            ("talk.key", "PK", false),
            ("keybindings.json", "[]", false),
            ("service-account.json", "{\"private_key\": \"abc\"}", true),
        ] {
            let file = folder.path().join(name);
            std::fs::write(&file, content).unwrap();
            assert_eq!(is_secret_file(&file), expected, "{name}: {content}");
        }
    }
}
