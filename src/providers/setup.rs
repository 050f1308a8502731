//! What only root can do for the native providers: an AppArmor profile, and cgroup controllers for every user.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::files::{list, look_at, unless_absent};
use cofferdam_base::state;
use cofferdam_os::identity::Ids;
use cofferdam_os::portable::MetadataExt;

use super::{guest, kernel_setting, systemd};

/// The folder of the installed launchers. `apparmor.profile` names it too.
const LAUNCHERS: &str = "/usr/local/libexec/cofferdam";
const PROFILE: ConfigFile = ConfigFile { path: "/etc/apparmor.d/cofferdam", text: include_str!("apparmor.profile") };
const DELEGATION: ConfigFile = ConfigFile {
    path: "/etc/systemd/system/user@.service.d/cofferdam.conf",
    text: "# Written by `cofferdam setup`, and removed by `cofferdam setup --remove`.\n[Service]\nDelegate=cpu memory pids\n",
};
/// How each file that we have written starts.
const MARKER: &str = "# Written by `cofferdam setup`";
/// The caller's `PATH` is not for root to search.
const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

struct ConfigFile {
    path: &'static str,
    text: &'static str,
}

/// Something that `cofferdam setup` can install for the whole machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SetupPart {
    /// A copy of the provider `linux`'s launcher that only root can write, and a profile that lets it make namespaces.
    AppArmor,
    /// Has systemd give each user the controllers that limits need.
    Delegation,
}

impl SetupPart {
    /// Whether this machine has what the part is for: AppArmor 4, or systemd on cgroup v2.
    pub fn applies(self) -> bool {
        match self {
            Self::AppArmor => has_apparmor() && Path::new("/etc/apparmor.d/abi/4.0").exists(),
            Self::Delegation => systemd::is_running() && Path::new("/sys/fs/cgroup/cgroup.controllers").exists(),
        }
    }

    /// The files that it writes, each with its text unless it is a program.
    pub fn files(self) -> Vec<(PathBuf, Option<&'static str>)> {
        let config = self.config_file();
        let mut files = Vec::new();
        if self == Self::AppArmor {
            files.push((launcher_path(), None));
        }
        files.push((config.path.into(), Some(config.text)));
        files
    }

    /// Installs it, or leaves things as they were. This takes root.
    pub fn install(self) -> Result<()> {
        require_root()?;
        let config = self.config_file();
        let file = Path::new(config.path);
        let before = self.installed_text()?;
        if self == Self::AppArmor {
            make_root_owned_folder(Path::new(LAUNCHERS))?;
        }
        write_for_root(file, config.text.as_bytes(), 0o644)?;
        let Err(error) = self.activate() else { return Ok(()) };
        if let Some(before) = before {
            write_for_root(file, before.as_bytes(), 0o644)?;
        } else {
            self.remove()?;
        }
        Err(error)
    }

    /// Makes the system take up the file that has just been written.
    fn activate(self) -> Result<()> {
        match self {
            Self::AppArmor => {
                run("apparmor_parser", &["--replace", "--skip-cache", PROFILE.path])?;
                // The launcher comes last: sandboxes use it as soon as it is there.
                write_for_root(&launcher_path(), guest::NATIVE.bytes(), 0o755)
            }
            Self::Delegation => run("systemctl", &["daemon-reload"]),
        }
    }

    /// Removes what any release has installed, and returns whether there was anything. This takes root.
    pub fn remove(self) -> Result<bool> {
        require_root()?;
        let file = Path::new(self.config_file().path);
        let was_there = self.installed_text()?.is_some();
        if self == Self::AppArmor {
            let loaded = kernel_setting("/sys/kernel/security/apparmor/profiles").unwrap_or_default();
            if was_there && loaded.lines().any(|line| line.starts_with("cofferdam ")) {
                run("apparmor_parser", &["--remove", PROFILE.path])?;
            }
            remove_launchers()?;
        }
        if was_there {
            fs::remove_file(file).on("remove", file)?;
        }
        if was_there && self == Self::Delegation {
            if let Some(folder) = file.parent() {
                // This fails if anything else is in it.
                let _ = fs::remove_dir(folder);
            }
            run("systemctl", &["daemon-reload"])?;
        }
        Ok(was_there)
    }

    fn config_file(self) -> ConfigFile {
        if self == Self::AppArmor { PROFILE } else { DELEGATION }
    }

    /// The text of the part's file, if there is one. Fails if someone else has written that file.
    fn installed_text(self) -> Result<Option<String>> {
        let file = Path::new(self.config_file().path);
        match unless_absent(fs::read_to_string(file)).on("read", file)? {
            Some(text) if !text.starts_with(MARKER) => {
                Err(Error::invalid(format_args!("{} is your own file", file.display()), "move it away first"))
            }
            text => Ok(text),
        }
    }
}

pub(super) fn has_apparmor() -> bool {
    kernel_setting("/sys/module/apparmor/parameters/enabled").as_deref() == Some("Y")
}

/// The command that runs the setup. It has the program's whole path, since sudo does not search a user's own folders.
pub(super) fn command_line() -> String {
    let program = std::env::current_exe().ok().filter(|program| program.ends_with("cofferdam"));
    let program = program.as_ref().map_or("cofferdam".into(), |program| program.to_string_lossy());
    format!("sudo {} setup", shell_words::quote(&program))
}

fn launcher_path() -> PathBuf {
    Path::new(LAUNCHERS).join(format!("guest-{}", guest::NATIVE.hash()))
}

/// The launcher that has a profile, if this build's has been installed. This blocks.
pub(super) fn launcher() -> Result<Option<PathBuf>> {
    let path = launcher_path();
    match look_at(&path)? {
        Some(found) if found.is_file() && is_writable_only_by_root(&found) => Ok(Some(path)),
        _ => Ok(None),
    }
}

fn is_writable_only_by_root(found: &fs::Metadata) -> bool {
    Ids::owning(found).uid == 0 && found.mode() & 0o022 == 0
}

fn require_root() -> Result<()> {
    if Ids::current().uid == 0 {
        return Ok(());
    }
    Err(Error::invalid("only root can change that", format_args!("run `{}`, with the same options", command_line())))
}

fn remove_launchers() -> Result<()> {
    let folder = Path::new(LAUNCHERS);
    if look_at(folder)?.is_none() {
        return Ok(());
    }
    make_root_owned_folder(folder)?;
    let is_ours = |file: &Path| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"guest-"));
    for (launcher, _) in list(folder)?.into_iter().filter(|(file, _)| is_ours(file)) {
        fs::remove_file(&launcher).on("remove", &launcher)?;
    }
    // This fails if anything else is in it.
    let _ = fs::remove_dir(folder);
    Ok(())
}

fn write_for_root(file: &Path, content: &[u8], mode: u32) -> Result<()> {
    if let Some(folder) = file.parent() {
        make_root_owned_folder(folder)?;
    }
    state::write_atomically(file, content, mode)
}

/// Whoever could replace a folder on the way could have any program take the profile.
fn make_root_owned_folder(deepest: &Path) -> Result<()> {
    for folder in deepest.ancestors().collect::<Vec<_>>().into_iter().rev() {
        match look_at(folder)? {
            Some(found) if found.is_dir() && is_writable_only_by_root(&found) => {}
            Some(_) => {
                let message = format_args!("{} is a link, or others than root can write it", folder.display());
                return Err(Error::invalid(message, "make it a folder of root's, with the mode 755"));
            }
            None => {
                fs::create_dir(folder).on("create", folder)?;
                state::set_mode(folder, 0o755)?;
            }
        }
    }
    Ok(())
}

fn run(program: &str, arguments: &[&str]) -> Result<()> {
    let output = Command::new(program).args(arguments).env_clear().env("PATH", SYSTEM_PATH).current_dir("/").output();
    let output = output.on("run", Path::new(program))?;
    if output.status.success() {
        return Ok(());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(Error::new(ErrorKind::Io, format_args!("{program} failed: {}", stderr.trim())).with_remedy("fix what it names"))
}
