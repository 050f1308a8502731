//! Work that a command put beside a project whose parent is in the session's own home or `/tmp`.
//!
//! That folder has to be writable, so the write cannot be refused. But it is not where the user thinks, and would end
//! with the session. There `../new` and `~/new` are one path, so what was meant is read from the command's text.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use cofferdam_base::files::read_limited;
use cofferdam_base::notice::{Goal, Notice};
use cofferdam_base::remedy::{Key, Remedy};
use cofferdam_base::tasks::locked;
use cofferdam_os::portable::symlink_details;
use cofferdam_os::stamp::{CLOCK_LAG, born};
use cofferdam_policy::boundary::{Boundary, Exposure, FileDenial, PrivateFolder};

use crate::outcome::{Denial, DenialKind};
use crate::project::quarantine::Quarantine;
use crate::state::State;
use crate::state::folder::Folder;

/// Of the entries in the project's parent.
const MAX_NAMES: usize = 10_000;
/// Of a line's words, this many are tried as the name of a script.
const MAX_WORDS: usize = 16;
const MAX_SCRIPT: u64 = 256 << 10;
/// Besides hidden ones, the folders that tools make in a home folder.
#[rustfmt::skip]
const TOOLS_FOLDERS: [&str; 16] = [
    "Android", "R", "anaconda3", "bin", "go", "miniconda3", "miniforge3", "micromamba", "nltk_data", "node_modules",
    "perl5", "scikit_learn_data", "sdk", "seaborn-data", "snap", "tensorflow_datasets",
];

/// A command's line and the scripts that it names, which say where it meant to write.
pub(crate) struct CommandText {
    text: String,
    /// The project's parent.
    parent: PathBuf,
    parent_is_home: bool,
}

impl CommandText {
    /// `folder` is where the command started. This blocks.
    pub(crate) fn read(line: &str, folder: &Path, boundary: &Boundary) -> Self {
        let mut text = line.to_owned();
        for word in words(line).filter(|word| !word.starts_with('-')).take(MAX_WORDS) {
            let name = if word == "make" { "Makefile" } else { word };
            let script = cofferdam_policy::boundary::path::normalize(&folder.join(name));
            if script.starts_with(&boundary.top)
                && let Ok(content) = read_limited(&script, MAX_SCRIPT)
            {
                text.push('\n');
                text.push_str(&String::from_utf8_lossy(&content));
            }
        }
        let parent = boundary.top.parent().unwrap_or(&boundary.top).to_owned();
        Self { text, parent_is_home: parent == boundary.home, parent }
    }

    /// Whether some path in it has the step `..`.
    pub(crate) fn goes_up(&self) -> bool {
        words(&self.text).any(|word| word.split('/').any(|step| step == ".."))
    }

    /// Whether the text shows that the new `name` was meant to be beside the project.
    pub(crate) fn means_beside(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        if name.starts_with('.') {
            return false;
        }
        if self.has_name_after("../", &name) {
            return true;
        }
        let is_mentioned = words(&self.text).any(|word| word.split('/').any(|step| step == name));
        self.goes_up() && is_mentioned && !self.means_private(&name)
    }

    /// Whether nothing shows that the new `name` was meant for the home folder.
    fn could_mean_beside(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        let parent = self.parent.to_string_lossy();
        let speaks_of_home =
            ["~", "HOME", "home(", "homedir(", "cd;", "cd &&", "cd\n"].iter().any(|it| self.text.contains(it))
                || words(&self.text).any(|word| word == parent);
        self.parent_is_home
            && !name.starts_with('.')
            && !self.means_private(&name)
            && (self.goes_up() || !speaks_of_home)
    }

    fn means_private(&self, name: &str) -> bool {
        let parent = format!("{}/", self.parent.display());
        let prefixes = ["~/", "HOME/", "HOME}/", "HOME\"/", "TMPDIR/", &parent];
        TOOLS_FOLDERS.contains(&name) || prefixes.iter().any(|prefix| self.has_name_after(prefix, name))
    }

    fn has_name_after(&self, prefix: &str, name: &str) -> bool {
        let mut rests = self.text.split(prefix).skip(1).filter_map(|rest| rest.strip_prefix(name));
        rests.any(|rest| rest.chars().next().is_none_or(|next| next == '/' || ends_word(next)))
    }
}

fn ends_word(character: char) -> bool {
    character.is_whitespace() || "\"'`;&|()<>,=".contains(character)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(ends_word).filter(|word| !word.is_empty())
}

/// A command that has ended.
pub(crate) struct CommandRun<'a> {
    pub(crate) line: &'a str,
    /// Where it started.
    pub(crate) folder: &'a Path,
    pub(crate) began: SystemTime,
    /// Whether it started in the project, and nothing else ran in the session meanwhile. Then all that is new is its work.
    pub(crate) is_alone: bool,
}

/// The names in the project's parent that are known to belong there.
#[derive(Default)]
pub(crate) struct Neighbours(Mutex<BTreeSet<OsString>>);

impl Neighbours {
    /// Accepts what is there now, such as mount points. This blocks.
    pub(crate) fn accept_present(&self, boundary: &Boundary, session: &Folder) {
        if let Some(private) = private_parent(boundary, session) {
            self.take_new(&private);
        }
    }

    fn take_new(&self, private: &Path) -> Vec<OsString> {
        let entries = private.read_dir().into_iter().flatten().flatten().take(MAX_NAMES);
        let present: BTreeSet<_> = entries.map(|entry| entry.file_name()).collect();
        let mut known = locked(&self.0);
        let new = present.difference(&known).cloned().collect();
        *known = present;
        new
    }

    /// Moves what `command` put beside the project to quarantine, from where it can be restored. This blocks.
    pub(crate) fn rescue(
        &self,
        command: &CommandRun<'_>,
        boundary: &Boundary,
        session: &Folder,
        state: &State,
    ) -> Vec<(Notice, Denial)> {
        let Some(private) = private_parent(boundary, session) else { return Vec::new() };
        let mut names = self.take_new(&private);
        if !command.is_alone {
            // Another command's review may have come first.
            names = locked(&self.0).iter().cloned().collect();
        }
        let is_new = |name: &OsString| {
            !name.as_encoded_bytes().starts_with(b".")
                && symlink_details(&private.join(name)).is_ok_and(|found| born(&found) + CLOCK_LAG >= command.began)
        };
        names.retain(is_new);
        if names.is_empty() {
            return Vec::new();
        }
        let text = CommandText::read(command.line, command.folder, boundary);
        let mut rescued = Vec::new();
        for name in names {
            let meant = text.parent.join(&name);
            // In /tmp a worktree is meant to be temporary, unless the text says otherwise.
            let is_worktree = text.parent_is_home && private.join(&name).join(".git").is_file();
            let is_beside =
                is_worktree || text.means_beside(&name) || (command.is_alone && text.could_mean_beside(&name));
            if is_beside && !boundary.rules.shows_any_in(&meant) && !is_mount_point(&private.join(&name), &meant) {
                rescued.push(quarantine(&private.join(&name), &meant, state));
                locked(&self.0).remove(&name);
            }
        }
        rescued
    }
}

/// Where the host has the project's parent, if commands can write there and no link leads to it.
fn private_parent(boundary: &Boundary, session: &Folder) -> Option<PathBuf> {
    if boundary.abilities.denies != FileDenial::Mounts || boundary.copied.is_some() {
        return None;
    }
    let parent = boundary.top.parent()?;
    let decision = boundary.rules.decide(parent);
    let mut private = match decision.exposure {
        Exposure::Private(PrivateFolder::Home) => session.home(),
        Exposure::Private(PrivateFolder::Tmp) => session.tmp(),
        Exposure::Private(PrivateFolder::VarTmp) => session.var_tmp(),
        _ => return None,
    };
    let (top, _) = decision.cause?;
    for name in parent.strip_prefix(top).ok()? {
        private.push(name);
        if private.is_symlink() {
            return None;
        }
    }
    Some(private)
}

/// The mount point of a path that another sandbox is allowed has the same name as what it shows.
fn is_mount_point(private: &Path, meant: &Path) -> bool {
    let is_empty_file = symlink_details(private).is_ok_and(|found| found.len() == 0);
    meant.exists() && (is_empty_file || private.read_dir().is_ok_and(|mut entries| entries.next().is_none()))
}

fn quarantine(private: &Path, meant: &Path, state: &State) -> (Notice, Denial) {
    let shown = shell_words::quote(&meant.to_string_lossy()).into_owned();
    let fate = match Quarantine::of(state).take(private, meant) {
        Ok(id) => format!("`cofferdam quarantine restore {id}` puts it there"),
        Err(error) => format!("it will end with the session ({error})"),
    };
    let rule = "it is beside the project, and no option allows it (default)".to_owned();
    let remedy = Remedy::words("make the folder outside the sandbox, and use ")
        .then(Remedy::set(Key::AllowWrite, meant.display()));
    let notice = Notice::warning(format_args!("{shown} was not written, since it is beside the project: {fate}"))
        .with_remedy(Goal::Allow, remedy.clone());
    (notice, Denial { kind: DenialKind::Path, target: meant.display().to_string(), rule, remedy })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether `two` is beside the project: for sure, and for a command that ran alone.
    fn verdicts(text: &str) -> [bool; 2] {
        let text = CommandText { text: text.into(), parent: "/home/me".into(), parent_is_home: true };
        let is_sure = text.means_beside("two".as_ref());
        [is_sure, is_sure || text.could_mean_beside("two".as_ref())]
    }

    #[test]
    fn the_text_says_which_folder_was_meant() {
        for text in ["mkdir ../two", "cd .. && mkdir two", "os.makedirs('../two/x')", "cd ..; cp ~/seed two"] {
            assert_eq!(verdicts(text), [true, true], "{text}");
        }
        for text in ["./generator", "cd .. && git clone $URL", "mkdir ../twofold"] {
            assert_eq!(verdicts(text), [false, true], "{text}");
        }
        for text in ["mkdir ~/two", "cp ../x \"$HOME\"/two", "touch /home/me/two", "cd ~ && mkdir two", "cd; mkdir two"]
        {
            assert_eq!(verdicts(text), [false, false], "{text}");
        }
    }
}
