//! The user's own git settings as a sandbox gets them: all but secrets, and what only works on the host.

use std::path::Path;

use cofferdam_base::error::Result;

use super::GlobalConfig;
use super::config::{self, Entry, MAX_INCLUDES, locate};
use super::programs::names_a_program;
use crate::boundary::variables::is_secret_git_setting;
use crate::boundary::{Draft, Seed};

/// These settings reach keys, keychains, proxies and daemons of the host.
const HOST_SECTIONS: [&str; 4] = ["credential", "sendemail", "maintenance", "safe"];
const HOST_KEYS: [&str; 8] =
    ["proxy", "cookiefile", "templatedir", "fsmonitor", "askpass", "excludesfile", "attributesfile", "template"];
const WINDOWS_KEYS: [&str; 4] = ["sslbackend", "sslcainfo", "symlinks", "fscache"];
const SIGNING_KEYS: [&str; 3] = ["gpgsign", "forcesignannotated", "signingkey"];
/// Where the private home has the files that go with the config.
const FOLDER: &str = ".config/git";

struct ConfigCopier<'a, 'b> {
    draft: &'a mut Draft<'b>,
    global: &'a GlobalConfig,
    can_sign: bool,
    includes: usize,
}

pub(super) struct UserConfig {
    pub(super) text: Vec<u8>,
    /// Whether the user signs commits or tags, with a key that commands cannot reach.
    pub(super) lacks_signing: bool,
}

/// Copies the user's settings. The other files that they name are added to the private home.
pub(super) fn copy(draft: &mut Draft<'_>, global: &GlobalConfig) -> Result<UserConfig> {
    let home = global.home.as_deref();
    let key = global.value("user.signingKey").and_then(|value| locate(&value, None, home));
    let key =
        if global.value("gpg.format").as_deref() == Some(b"ssh") { key } else { home.map(|it| it.join(".gnupg")) };
    let can_sign = key.is_some_and(|key| draft.rules.exposure(&key).shows_host());
    let mut copier = ConfigCopier { draft, global, can_sign, includes: 0 };
    let mut text = Vec::new();
    for file in &global.readable {
        // With the host's tools, git finds the system's file by itself.
        if copier.draft.has_host_tools && file == global.system_file() {
            continue;
        }
        text.extend(copier.copy_file(file)?);
    }
    for (section, key, usual) in [("core", "attributesFile", Some("attributes")), ("commit", "template", None)] {
        if let Some(content) = global.named_file(&format!("{section}.{key}"), usual) {
            let path = copier.seed(key, content);
            text.extend(Entry::new(section, key, path).to_text());
        }
    }
    let lacks_signing = !can_sign && (global.is_on("commit.gpgSign") || global.is_on("tag.gpgSign"));
    Ok(UserConfig { text, lacks_signing })
}

impl ConfigCopier<'_, '_> {
    /// Adds a file to the private home, and returns its path in the sandbox.
    fn seed(&mut self, name: &str, content: Vec<u8>) -> Vec<u8> {
        let name = Path::new(FOLDER).join(name);
        self.draft.seeds.push(Seed::File { name: name.clone(), content });
        self.draft.bytes_inside(&self.draft.home_inside.join(name))
    }

    /// The text of `file` as the sandbox gets it. The files that it includes are added to the private home.
    fn copy_file(&mut self, file: &Path) -> Result<Vec<u8>> {
        let home = self.global.home.as_deref();
        let mut text = Vec::new();
        for mut entry in config::entries(file)? {
            if entry.is_include() {
                self.includes += 1;
                if self.includes > MAX_INCLUDES {
                    continue;
                }
                let Some(included) = locate(&entry.value, file.parent(), home) else { continue };
                // Git itself judges the condition, in whichever repository it is.
                let name = format!("included-{}", self.includes);
                let content = self.copy_file(&included)?;
                entry.value = self.seed(&name, content);
                entry.subsection = entry.subsection.map(|condition| expand_home(condition, home));
            } else if !self.is_copied(&entry) {
                continue;
            } else if ["hookspath", "sslcainfo"].contains(&entry.key.as_str())
                && (entry.value.starts_with(b"/") || entry.value.starts_with(b"~"))
                && let Some(path) = locate(&entry.value, None, home)
            {
                if !self.draft.rules.has_chosen_denial(&path)
                    && (self.draft.has_host_tools || !path.starts_with("/etc"))
                {
                    self.draft.show(&path, "your git settings name it");
                }
                entry.value = path.into_os_string().into_encoded_bytes();
            }
            text.extend(entry.to_text());
        }
        Ok(text)
    }

    fn is_copied(&self, entry: &Entry) -> bool {
        let section = entry.section.as_str();
        let key = entry.key.as_str();
        let is_for_the_host = HOST_SECTIONS.contains(&section)
            || HOST_KEYS.contains(&key)
            || (SIGNING_KEYS.contains(&key) && !self.can_sign);
        // An image may lack a pager or an editor. Without a filter or a driver, git would store something else.
        let is_missing = !self.draft.has_host_tools
            && names_a_program(entry)
            && !["alias", "filter", "lfs", "merge"].contains(&section);
        // Git for Windows names its own programs and certificates, and says what its disk cannot do.
        let is_for_windows = self.draft.names.are_used() && WINDOWS_KEYS.contains(&key);
        !is_for_the_host
            && !is_for_windows
            && !is_missing
            && !is_secret_git_setting(&entry.name(), &String::from_utf8_lossy(&entry.value))
    }
}

/// Expands `~` in a condition such as `gitdir:~/work/`, since commands may have another home than the user's.
fn expand_home(condition: Vec<u8>, home: Option<&Path>) -> Vec<u8> {
    match (condition.windows(3).position(|piece| piece == b":~/"), home) {
        (Some(at), Some(home)) => {
            [&condition[..=at], home.as_os_str().as_encoded_bytes(), &condition[at + 2..]].concat()
        }
        _ => condition,
    }
}
