//! The host's system folders, as a sandbox with the host's tools sees them.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{read_limited, unless_absent, unless_out_of_reach};
use cofferdam_base::tasks::locked;
use cofferdam_os::names::RealPath;
use cofferdam_os::permissions::denies_reading;
use cofferdam_os::portable::MetadataExt;
use cofferdam_protocol::{SUPPORT, ZONE_FILE, ZONE_NAME, ZONES};

use super::rules::{Effect, Exposure, Rule};
use super::{Draft, Focus, Identity, RootPowers};

/// Programs, libraries and their settings. Not `/var`, `/run` or `/srv`, which hold data and sockets.
const FOLDERS: &[&str] = &[
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/gnu/store",
    "/run/current-system",
    "/home/linuxbrew/.linuxbrew",
    "/var/lib/dpkg",
    "/var/cache/fontconfig",
];

/// Members of some groups may read these.
const SECRETS: [&str; 6] =
    ["/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private", "/etc/pki/tls/private"];

/// The links among the top folders, such as `/bin` to `usr/bin`, each with its text.
pub fn links() -> Vec<(PathBuf, PathBuf)> {
    FOLDERS.iter().map(Path::new).filter_map(|folder| Some((folder.to_owned(), folder.read_link().ok()?))).collect()
}

pub(super) fn grant(draft: &mut Draft<'_>) -> Result<()> {
    for folder in FOLDERS.iter().map(Path::new) {
        if let Some(real) = unless_out_of_reach(folder.real()).on("look at", folder)? {
            draft.rules.add(real, Rule::default(Effect::Read, "it is part of the system"));
        }
    }
    Ok(())
}

/// Covers the secrets in `/etc`. Root needs no capability to read them, since it owns them.
pub(super) fn cover_secrets(
    draft: &mut Draft<'_>,
    identity: &Identity,
    root: RootPowers,
    focus: Option<&Focus>,
) -> Result<()> {
    let is_caller = identity.uid == draft.settings.host.uid || root == RootPowers::IsTheCaller;
    let mut secrets = Vec::new();
    for path in SECRETS.map(Path::new) {
        // What the caller cannot read needs no cover, if commands run as the caller.
        let is_closed = is_caller && denies_reading(path);
        if !is_closed {
            secrets.push(path.to_owned());
        }
    }
    if draft.settings.host.uid == 0
        && identity.uid == 0
        && let Some(top) = unless_out_of_reach(Path::new("/etc").real()).on("look at", Path::new("/etc"))?
        && focus.is_none_or(|focus| focus.has_any_in(&top))
    {
        secrets.extend(private_files(top)?);
    }
    for secret in secrets {
        if let Some(real) = unless_out_of_reach(secret.real()).on("look at", &secret)? {
            draft.rules.add(real, Rule::default(Effect::Forbid, "it holds the system's secrets"));
        }
    }
    Ok(())
}

/// What in `top` is closed to other users. This cannot be cached: no folder shows a change of a file's mode.
fn private_files(top: PathBuf) -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    let mut secrets = Vec::new();
    search_one(&top, &mut folders, &mut secrets)?;
    let folders = Mutex::new(folders);
    let search = || -> Result<Vec<PathBuf>> {
        let mut pending = Vec::new();
        let mut secrets = Vec::new();
        while let Some(folder) = pending.pop().or_else(|| locked(&folders).pop()) {
            search_one(&folder, &mut pending, &mut secrets)?;
        }
        Ok(secrets)
    };
    // This search is the longest step of root's start, so two threads share it.
    std::thread::scope(|scope| {
        let helper = std::thread::Builder::new().spawn_scoped(scope, search).on("start a thread to search", &top)?;
        secrets.extend(search()?);
        secrets.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        Ok(secrets)
    })
}

fn search_one(folder: &Path, folders: &mut Vec<PathBuf>, secrets: &mut Vec<PathBuf>) -> Result<()> {
    for entry in unless_out_of_reach(folder.read_dir()).on("list", folder)?.into_iter().flatten() {
        let entry = entry.on("list", folder)?;
        if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
            continue;
        }
        match unless_absent(entry.metadata()).on("list", folder)? {
            Some(found) if found.mode() & 0o004 == 0 && found.len() > 0 => secrets.push(entry.path()),
            Some(found) if found.is_dir() => folders.push(entry.path()),
            Some(_) | None => {}
        }
    }
    Ok(())
}

/// Replaces the files that ssh's system settings include with the user's own copies. Ssh refuses an included file
/// that belongs to anyone but root or its user, and in an ordinary user's namespace root's files belong to `nobody`.
pub(super) fn copy_ssh_settings(draft: &mut Draft<'_>) -> Result<()> {
    let folder = Path::new("/etc/ssh/ssh_config.d");
    for entry in unless_out_of_reach(folder.read_dir()).on("list", folder)?.into_iter().flatten() {
        let file = entry.on("list", folder)?.path();
        if let Some(real) = unless_out_of_reach(file.real()).on("look at", &file)?
            && draft.rules.exposure(&real) == Exposure::Read
            && let Ok(content) = read_limited(&real, 1 << 20)
        {
            draft.replace_content(&real, content, "it is part of the system");
        }
    }
    Ok(())
}

/// Gives an image the host's time zone. The guest uses our copy of its file only if the image has none.
pub(super) fn share_time_zone(draft: &mut Draft<'_>) {
    let of_system = || {
        let link = Path::new("/etc/localtime").read_link().ok()?;
        Some(link.to_str()?.split_once("zoneinfo/")?.1.to_owned())
    };
    let Some(name) = draft.settings.host.text("TZ").or_else(of_system) else { return };
    if name.ends_with("UTC") {
        return;
    }
    draft.set("TZ", &name);
    let content = read_limited(&Path::new(ZONES).join(name.trim_start_matches(':')), 1 << 20);
    if let Some(content) = content.ok().filter(|content| content.starts_with(b"TZif")) {
        draft.support_files.extend([(ZONE_FILE, content), (ZONE_NAME, name.into_bytes())]);
    }
}

/// Where root is the only id, apt would find that it has not become its own user, and stop.
pub(super) fn keep_apt_as_root(draft: &mut Draft<'_>) {
    draft.support_files.push(("apt.conf", b"APT::Sandbox::User \"root\";\n".to_vec()));
    draft.set("APT_CONFIG", Path::new(SUPPORT).join("apt.conf"));
}

/// Whether an image has files of its own at `path`, by the look of it.
pub(super) fn is_in_every_image(path: &Path) -> bool {
    ["/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib64", "/var"].iter().any(|folder| path.starts_with(folder))
}
