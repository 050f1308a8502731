//! Which system this is, and how it spells paths and variables. Each rule takes the system, so tests try all three.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    Linux,
    MacOs,
    Windows,
}

pub const SYSTEM: System = if cfg!(windows) {
    System::Windows
} else if cfg!(target_os = "macos") {
    System::MacOs
} else {
    System::Linux
};

/// With any ending, these name a device to most programs on Windows.
const DEVICES: [&str; 6] = ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"];

impl System {
    pub const fn is_linux(self) -> bool {
        matches!(self, Self::Linux)
    }

    pub const fn is_macos(self) -> bool {
        matches!(self, Self::MacOs)
    }

    pub const fn is_windows(self) -> bool {
        matches!(self, Self::Windows)
    }

    /// Whether its usual disks take two names for one if they differ only in letter case.
    pub const fn ignores_case(self) -> bool {
        !self.is_linux()
    }

    /// Why no file that comes from a sandbox may have this name here, if none may.
    pub fn objection_to(self, name: &OsStr) -> Option<&'static str> {
        if self.ignores_case() && name != ".git" && name.eq_ignore_ascii_case(".git") {
            return Some("git would take it for .git here");
        } else if !self.is_windows() {
            return None;
        }
        let name = name.to_string_lossy();
        let stem = name.split('.').next().unwrap_or_default().trim_end().to_ascii_uppercase();
        let number = stem.strip_prefix("COM").or(stem.strip_prefix("LPT")).unwrap_or_default();
        let is_port = number.chars().count() == 1 && number.chars().all(char::is_numeric);
        let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        if name.contains(|it: char| it < ' ' || "<>:\"/\\|?*\u{fffd}".contains(it)) {
            Some("Windows allows none of < > : \" \\ | ? * in a name, and nothing that is not text")
        } else if name.ends_with(['.', ' ']) {
            Some("Windows drops a dot or a space at the end of a name")
        } else if is_port || DEVICES.contains(&stem.as_str()) {
            Some("Windows keeps that name for a device")
        } else if stem.chars().count() <= 8 && stem.rsplit_once('~').is_some_and(|(_, suffix)| is_number(suffix)) {
            Some("on Windows that could be the short name of another file")
        } else {
            None
        }
    }

    /// The spelling by which a variable is looked up.
    pub fn variable(self, name: &OsStr) -> Cow<'_, OsStr> {
        if self.is_windows() { name.to_ascii_uppercase().into() } else { name.into() }
    }

    /// A path's bytes as git and Linux write them, with `/` between the names.
    pub fn with_slashes(self, path: &Path) -> Cow<'_, [u8]> {
        let bytes = path.as_os_str().as_encoded_bytes();
        if self.is_windows() { replaced(bytes, b'\\', b'/').into() } else { bytes.into() }
    }

    /// The inverse of [`Self::with_slashes`].
    pub fn with_own_separators(self, bytes: Vec<u8>) -> Vec<u8> {
        if self.is_windows() { replaced(&bytes, b'/', b'\\') } else { bytes }
    }

    /// The one spelling of a path's start: no `\\?\`, and a capital for its drive.
    pub fn plain(self, path: &Path) -> PathBuf {
        if !self.is_windows() {
            return path.to_owned();
        }
        let Some(text) = path.to_str() else { return path.to_owned() };
        let text = text.replace('/', "\\");
        let has_drive = |text: &str| matches!(text.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic());
        let unprefixed = text.strip_prefix(r"\\?\").or(text.strip_prefix(r"\\.\"));
        let mut plain = match unprefixed {
            Some(rest) if has_drive(rest) => rest.to_owned(),
            Some(rest)
                if let Some((start, share)) = rest.split_at_checked(4)
                    && start.eq_ignore_ascii_case(r"UNC\") =>
            {
                format!(r"\\{share}")
            }
            Some(_) | None => text,
        };
        if has_drive(&plain) {
            plain[..1].make_ascii_uppercase();
        }
        plain.into()
    }

    /// The words that run a line in its own shell, on the host.
    pub fn shell(self, line: &str) -> [OsString; 3] {
        if self.is_windows() { ["cmd", "/c", line] } else { ["/bin/sh", "-c", line] }.map(Into::into)
    }
}

fn replaced(bytes: &[u8], from: u8, to: u8) -> Vec<u8> {
    bytes.iter().map(|&byte| if byte == from { to } else { byte }).collect()
}

pub trait RealPath {
    /// With every link followed, and in the disk's own letter case. `canonicalize` would add `\\?\` on Windows.
    fn real(&self) -> io::Result<PathBuf>;
}

impl RealPath for Path {
    fn real(&self) -> io::Result<PathBuf> {
        self.canonicalize().map(|real| SYSTEM.plain(&real))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::System::{Linux, MacOs, Windows};

    #[test]
    fn every_spelling_of_a_drive_or_a_share_becomes_one() {
        for (given, plain) in [
            (r"c:\Work", r"C:\Work"),
            ("c:/Work/a", r"C:\Work\a"),
            (r"\\?\c:\Work", r"C:\Work"),
            (r"\\.\C:\Work", r"C:\Work"),
            ("//?/C:/Work", r"C:\Work"),
            (r"\\?\UNC\server\share\a", r"\\server\share\a"),
            (r"\\.\pipe\docker_engine", r"\\.\pipe\docker_engine"),
        ] {
            assert_eq!(Windows.plain(given.as_ref()).as_os_str(), plain);
            assert_eq!(Linux.plain(given.as_ref()).as_os_str(), given);
        }
    }

    #[test]
    fn a_name_that_windows_would_take_for_another_is_refused_there_alone() {
        let others = [r"..\x", "C:x", ".git::$INDEX_ALLOCATION", ".git.", ".env ", "GIT~1", "ENV~12.loc", "a\nb"];
        for name in others.into_iter().chain(["nul", "aux.c", "Com1.tar.gz", "lpt²", "con .txt", "why?"]) {
            assert!(Windows.objection_to(name.as_ref()).is_some(), "{name}");
            assert_eq!(Linux.objection_to(name.as_ref()).or(MacOs.objection_to(name.as_ref())), None, "{name}");
        }
        for name in [".git", ".github", "console.c", "com10", "notes.txt~", "a b", "überall", "backup-of-it~1"] {
            assert_eq!(Windows.objection_to(name.as_ref()), None, "{name}");
        }
        assert_eq!([Linux, MacOs, Windows].map(|it| it.objection_to(".Git".as_ref()).is_some()), [false, true, true]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_plain_path_stays_as_it_is(path in r"(\\\\[?.]\\)?(UNC\\|c:|é)?[a-c\\/.é]{0,8}") {
            let plain = Windows.plain(path.as_ref());
            prop_assume!(!plain.to_string_lossy().starts_with(r"\\.\"));
            prop_assert_eq!(Windows.plain(&plain), plain);
        }
    }
}
