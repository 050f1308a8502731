//! The user's own git settings as a sandbox gets them: all but secrets, and what only works on the host.

use std::path::Path;

use cofferdam_base::error::Result;

use super::Global;
use super::config::{self, Entry, MAX_INCLUDES, locate};
use super::programs::names_a_program;
use crate::boundary::variables::is_secret_git_setting;
use crate::boundary::{Draft, Seed};

/// They reach keys, keychains, proxies and daemons of the host.
const HOST_SECTIONS: [&str; 4] = ["credential", "sendemail", "maintenance", "safe"];
const HOST_KEYS: [&str; 8] =
    ["proxy", "cookiefile", "templatedir", "fsmonitor", "askpass", "excludesfile", "attributesfile", "template"];
const OF_WINDOWS: [&str; 4] = ["sslbackend", "sslcainfo", "symlinks", "fscache"];
const SIGNING: [&str; 3] = ["gpgsign", "forcesignannotated", "signingkey"];
/// Where the private home has the files that go with the config.
const FOLDER: &str = ".config/git";

struct Carrier<'a, 'b> {
    draft: &'a mut Draft<'b>,
    global: &'a Global,
    has_host_tools: bool,
    can_sign: bool,
    includes: usize,
}

/// The text of the settings, whose other files are added to the private home, and whether signing was left out.
pub(super) fn settings(draft: &mut Draft<'_>, global: &Global, has_host_tools: bool) -> Result<(Vec<u8>, bool)> {
    let home = global.home.as_deref();
    let key = global.value("user.signingKey").and_then(|value| locate(&value, None, home));
    let key =
        if global.value("gpg.format").as_deref() == Some(b"ssh") { key } else { home.map(|it| it.join(".gnupg")) };
    let can_sign = key.is_some_and(|key| draft.rules.exposure(&key).shows_host());
    let mut carrier = Carrier { draft, global, has_host_tools, can_sign, includes: 0 };
    let mut text = Vec::new();
    // With the host's tools, git finds the system's file by itself.
    for (file, _) in global.readable.iter().filter(|(_, is_systems)| !(*is_systems && has_host_tools)) {
        text.extend(carrier.file(file)?);
    }
    for (section, key, usual) in [("core", "attributesFile", Some("attributes")), ("commit", "template", None)] {
        if let Some(content) = global.named_file(&format!("{section}.{key}"), usual) {
            let path = carrier.seed(key, content);
            text.extend(Entry::new(section, key, path).to_text());
        }
    }
    Ok((text, !can_sign && (global.is_on("commit.gpgSign") || global.is_on("tag.gpgSign"))))
}

impl Carrier<'_, '_> {
    fn seed(&mut self, name: &str, content: Vec<u8>) -> Vec<u8> {
        let name = Path::new(FOLDER).join(name);
        self.draft.seeds.push(Seed::File { name: name.clone(), content });
        self.draft.bytes_inside(&self.draft.home_inside.join(name))
    }

    fn file(&mut self, file: &Path) -> Result<Vec<u8>> {
        let (mut text, home) = (Vec::new(), self.global.home.as_deref());
        for mut entry in config::entries(file)? {
            if matches!((entry.section.as_str(), entry.key.as_str()), ("include" | "includeif", "path")) {
                self.includes += 1;
                let Some(included) =
                    locate(&entry.value, file.parent(), home).filter(|_| self.includes <= MAX_INCLUDES)
                else {
                    continue;
                };
                // Git itself judges the condition, in whichever repository it is.
                let (name, content) = (format!("included-{}", self.includes), self.file(&included)?);
                entry.value = self.seed(&name, content);
                entry.subsection = entry.subsection.map(|condition| with_home(condition, home));
            } else if !self.is_carried(&entry) {
                continue;
            } else if ["hookspath", "sslcainfo"].contains(&entry.key.as_str())
                && let Some(path) = locate(&entry.value, None, home)
                    .filter(|_| entry.value.starts_with(b"/") || entry.value.starts_with(b"~"))
            {
                if !self.draft.rules.has_chosen_denial(&path) && (self.has_host_tools || !path.starts_with("/etc")) {
                    self.draft.show(&path, "your git settings name it");
                }
                entry.value = path.into_os_string().into_encoded_bytes();
            }
            text.extend(entry.to_text());
        }
        Ok(text)
    }

    fn is_carried(&self, entry: &Entry) -> bool {
        let (section, key) = (entry.section.as_str(), entry.key.as_str());
        let is_for_the_host =
            HOST_SECTIONS.contains(&section) || HOST_KEYS.contains(&key) || (SIGNING.contains(&key) && !self.can_sign);
        // An image may lack a pager or an editor. Without a filter or a driver, git would store something else.
        let is_missing =
            !self.has_host_tools && names_a_program(entry) && !["alias", "filter", "lfs", "merge"].contains(&section);
        // Git for Windows names its own programs and certificates, and says what its disk cannot do.
        let is_of_windows = self.draft.names.are_used() && OF_WINDOWS.contains(&key);
        !is_for_the_host
            && !is_of_windows
            && !is_missing
            && !is_secret_git_setting(&entry.name(), &String::from_utf8_lossy(&entry.value))
    }
}

/// Commands may have another home than the one that a condition such as `gitdir:~/work/` means.
fn with_home(condition: Vec<u8>, home: Option<&Path>) -> Vec<u8> {
    match (condition.windows(3).position(|piece| piece == b":~/"), home) {
        (Some(at), Some(home)) => {
            [&condition[..=at], home.as_os_str().as_encoded_bytes(), &condition[at + 2..]].concat()
        }
        _ => condition,
    }
}
