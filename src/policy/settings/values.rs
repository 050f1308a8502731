//! The kinds of value that options and settings hold, and how they are spelt.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use cofferdam_base::error::{Error, Result};
use serde::{Deserialize, Serialize};

/// A way to make a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProviderKind {
    /// A Docker container.
    Docker,
    /// A Podman container.
    Podman,
    /// Bubblewrap.
    Bwrap,
    /// The built-in provider: Linux namespaces and seccomp, with nothing to install.
    Linux,
    /// The sandbox of macOS.
    Seatbelt,
    /// No sandbox at all.
    None,
    /// A pod, with a copy of the project.
    Kubernetes,
    /// A restricted token of low integrity, in a job object.
    Windows,
}

impl ProviderKind {
    /// Whether its programs come from an image.
    #[doc(hidden)]
    pub fn has_image(self) -> bool {
        self.is_engine() || self == Self::Kubernetes
    }

    #[doc(hidden)]
    pub fn is_engine(self) -> bool {
        matches!(self, Self::Docker | Self::Podman)
    }
}

impl Display for ProviderKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::Kubernetes => "kubernetes",
            Self::Bwrap => "bwrap",
            Self::Linux => "linux",
            Self::Seatbelt => "seatbelt",
            Self::Windows => "windows",
            Self::None => "none",
        })
    }
}

/// Which provider to use. Parses from what `--provider` takes, in any letter case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProviderChoice {
    /// An engine if an image is configured; else [`Os`](Self::Os); else an engine. On Windows an engine comes first.
    Auto,
    /// What `true` means to Qwen Code: Seatbelt on macOS, else Docker, else Podman.
    On,
    /// The system's own: Seatbelt on macOS, `windows` on Windows; on Linux the built-in one if it works, else bubblewrap.
    Os,
    /// This one and no other.
    Only(ProviderKind),
}

impl ProviderChoice {
    /// Whether no sandbox has been asked for, so that `--sandbox` has something to add.
    pub(super) fn is_off_or_auto(self) -> bool {
        matches!(self, Self::Auto | Self::Only(ProviderKind::None))
    }
}

impl From<ProviderKind> for ProviderChoice {
    fn from(kind: ProviderKind) -> Self {
        Self::Only(kind)
    }
}

impl FromStr for ProviderChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Self::Auto,
            "true" | "1" => Self::On,
            "os" => Self::Os,
            "docker" => ProviderKind::Docker.into(),
            "podman" => ProviderKind::Podman.into(),
            "kubernetes" => ProviderKind::Kubernetes.into(),
            "bwrap" => ProviderKind::Bwrap.into(),
            "macos" | "seatbelt" | "sandbox-exec" => ProviderKind::Seatbelt.into(),
            "linux" => ProviderKind::Linux.into(),
            "windows" | "windows-native" => ProviderKind::Windows.into(),
            "false" | "0" | "none" => ProviderKind::None.into(),
            _ => {
                let remedy = "use auto, docker, podman, kubernetes, os, bwrap, linux, seatbelt, windows or none";
                return Err(Error::invalid(format_args!("unknown provider {text:?}"), remedy));
            }
        })
    }
}

impl Display for ProviderChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::On => f.write_str("true"),
            Self::Os => f.write_str("os"),
            Self::Only(kind) => kind.fmt(f),
        }
    }
}

/// What to use when the provider that was asked for cannot start. Parses from `os` or `fail`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Fallback {
    /// Nothing: the start fails. There is never a fallback to running without a sandbox.
    Fail,
    /// The system's own provider, with the same boundary.
    Os,
}

impl FromStr for Fallback {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "os" => Ok(Self::Os),
            "fail" => Ok(Self::Fail),
            _ => Err(Error::invalid(
                format_args!("{text:?} is not a fallback"),
                "write os, or fail; nothing ever falls back to running without a sandbox",
            )),
        }
    }
}

impl Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Os { "os" } else { "fail" })
    }
}

/// Who commands run as, when that is not the invoking user. Parses from a name or `UID[:GID]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum User {
    /// Root. In an image it may also change the image's files, as package managers need to.
    Root,
    /// A user id and a group id.
    Ids(u32, u32),
    /// A user of the image, or of this machine if there is no image. Only parsing makes one.
    #[doc(hidden)]
    Named(UserName),
}

const MAX_USER_NAME: usize = 32;

/// It is padded with zeros, so that a `User` can be copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserName([u8; MAX_USER_NAME]);

impl UserName {
    fn parse(text: &str) -> Option<Self> {
        let is_name = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        let mut padded = [0; MAX_USER_NAME];
        padded.get_mut(..text.len())?.copy_from_slice(text.as_bytes());
        is_name.then_some(Self(padded))
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default().trim_end_matches('\0')
    }
}

impl FromStr for User {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let id = |part: &str| if part == "root" { Some(0) } else { part.parse().ok().filter(|&id| id < u32::MAX) };
        let (uid, gid) = text.split_once(':').unwrap_or((text, text));
        match id(uid).zip(id(gid)) {
            Some((0, 0)) => Ok(Self::Root),
            Some((uid, gid)) => Ok(Self::Ids(uid, gid)),
            None => UserName::parse(text).map(Self::Named).ok_or_else(|| {
                Error::invalid(
                    format_args!("{text:?} is not a user"),
                    "write a name such as root, or numbers as UID[:GID]",
                )
            }),
        }
    }
}

impl Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => f.write_str("root"),
            Self::Ids(uid, gid) => write!(f, "{uid}:{gid}"),
            Self::Named(name) => f.write_str(name.as_str()),
        }
    }
}

/// What a sandbox can reach over the network. Parses from what `--network` takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    /// Its own loopback only.
    None,
    /// Its own loopback, and the allowed domains.
    Allowlist,
    /// Any other machine, but not the host's loopback.
    Open,
    /// The host's own network, with the services on its loopback.
    Host,
    /// An engine's network of this name.
    Named(String),
}

impl FromStr for Network {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_name = text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        Ok(match text.to_ascii_lowercase().as_str() {
            "none" => Self::None,
            "allowlist" => Self::Allowlist,
            "open" | "bridge" => Self::Open,
            "host" => Self::Host,
            _ if is_name => Self::Named(text.to_owned()),
            _ => {
                let remedy = "write none, allowlist, open, host, or the name of an engine's network";
                return Err(Error::invalid(format_args!("{text:?} is not a network"), remedy));
            }
        })
    }
}

impl Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Allowlist => "allowlist",
            Self::Open => "open",
            Self::Host => "host",
            Self::Named(name) => name,
        })
    }
}

/// Reads a duration as `--timeout` does: more than zero, and with a unit, such as `90s` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    // In lower case, since to humantime `5M` is five months.
    let parsed = humantime::parse_duration(text.trim().to_ascii_lowercase().as_str()).ok();
    parsed.filter(|duration| !duration.is_zero()).ok_or_else(|| {
        Error::invalid(format_args!("{text:?} is not a duration"), "write a number above 0 and a unit, as in 90s or 5m")
    })
}

/// What commands get in place of an untracked or modified `.env` file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum EnvFiles {
    /// Nothing: reading it fails.
    #[default]
    Forbidden,
    /// A read-only copy with every name, in which the values that could be secrets are replaced.
    Masked,
}

impl FromStr for EnvFiles {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "forbidden" => Ok(Self::Forbidden),
            "masked" => Ok(Self::Masked),
            _ => {
                Err(Error::invalid(format_args!("{text:?} is no way to treat .env files"), "write forbidden or masked"))
            }
        }
    }
}

impl Display for EnvFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Masked { "masked" } else { "forbidden" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn providers_read_in_any_case() {
        assert_eq!(" Docker ".parse(), Ok(ProviderChoice::Only(ProviderKind::Docker)));
        assert_eq!("TRUE".parse(), Ok(ProviderChoice::On));
        assert_eq!("0".parse(), Ok(ProviderChoice::Only(ProviderKind::None)));
        assert!("lxc".parse::<ProviderChoice>().unwrap_err().to_string().contains("lxc"));
    }

    #[test]
    fn users_are_names_or_numbers() {
        assert_eq!("0:0".parse(), Ok(User::Root));
        assert_eq!("1000".parse(), Ok(User::Ids(1000, 1000)));
        assert_eq!("www-data".parse::<User>().unwrap().to_string(), "www-data");
        assert!(["a b", "a:b", "", "4294967295", &"a".repeat(33)].iter().all(|text| text.parse::<User>().is_err()));
    }

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(parse_duration("5M"), Ok(Duration::from_secs(300)));
        assert!(parse_duration("30").is_err() && parse_duration("0s").is_err());
    }
}
