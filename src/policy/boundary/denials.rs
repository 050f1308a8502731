//! What is forbidden or protected: by default, by the user, and by the project's ignore files.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::{decode_text, read_limited, unless_out_of_reach};
use cofferdam_os::names::RealPath;
use cofferdam_os::permissions::{denies_entering, denies_reading};
use cofferdam_os::portable::MetadataExt;

use super::ignore_files::{IGNORE_FILES, IgnoreFile};
use super::patterns::{Pattern, Patterns};
use super::rules::{Effect, Rank, Rule};
use super::survey::{Findings, Matchers, bound_sockets, survey};
use super::{Draft, controls, git, masking};
use crate::settings::{EnvFiles, ExecutionPolicy, Host, PathRule};

const UNTRACKED: &str = "it is an .env file that git does not hold";
const MASKED: &str = "it is an .env file, in which the values that could be secrets are replaced";
/// A larger `.env` file is forbidden instead.
const MAX_MASKED: u64 = 1 << 20;

/// In the home folder. These matter once a grant reaches down to them.
const CREDENTIALS: &[&str] = &[
    ".aws",
    ".azure",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".docker",
    ".env",
    ".gemini/.env",
    ".gemini/oauth_creds.json",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".qwen/.env",
    ".qwen/oauth_creds.json",
    ".ssh",
    "AppData/Local/Microsoft/Credentials",
    "AppData/Roaming/GitHub CLI",
    "AppData/Roaming/Microsoft/Credentials",
    "AppData/Roaming/gcloud",
    "Library/Keychains",
];

/// Absolute, or in the user's data folder.
const ENGINE_STORES: [&str; 5] =
    ["/var/lib/docker", "/var/lib/containerd", "/var/lib/containers", "containers", "docker"];

/// Denies what can be named without a search, and returns what to search with.
pub(super) fn add_named(draft: &mut Draft<'_>, policy: &ExecutionPolicy, home: &Path) -> Result<Matchers> {
    let (host, workspace) = (&draft.settings.host, &draft.settings.workspace);
    let fixed = |name| Rule::default(Effect::Forbid, name).ranked(Rank::Fixed);
    for state in [host.state_folder(), home.join(".local/state/cofferdam")] {
        draft.deny(&state, &fixed("it is Cofferdam's own state"))?;
    }
    draft.deny(&host.agents_homes(), &Rule::default(Effect::Forbid, "it holds agents' logins and histories"))?;
    for socket in engine_sockets(host)? {
        if !needs_no_cover(draft, &socket) {
            draft.deny(&socket, &fixed("it would give control of a container engine"))?;
        }
    }

    controls::protect(draft)?;
    if draft.rules.has_chosen_grant_near(home, workspace) {
        let credentials = Rule::default(Effect::Forbid, "it holds credentials");
        CREDENTIALS.iter().try_for_each(|name| draft.deny(&home.join(name), &credentials))?;
        controls::protect_in_home(draft, home)?;
    }

    if policy.paths.iter().any(|rule| rule.effect.is_grant() && rule.glob.is_none() && rule.path.parent().is_none()) {
        add_beyond_project(draft, home)?;
    }

    let mut patterns = Vec::new();
    let (denials, worktrees) =
        (policy.paths.iter().filter(|rule| !rule.effect.is_grant()), controls::worktrees(workspace)?);
    // What is said of the project holds in an agent's other checkouts of it.
    let repeated = denials.clone().flat_map(|rule| {
        let below =
            [workspace, &draft.settings.workspace_name].into_iter().find_map(|it| rule.path.strip_prefix(it).ok());
        let paths = worktrees.iter().filter_map(move |worktree| Some(worktree.join(below?)));
        paths.map(|path| PathRule { path, ..rule.clone() })
    });
    for rule in denials.chain(&repeated.collect::<Vec<_>>()) {
        match &rule.glob {
            Some(glob) => patterns.push(Pattern::compile(rule, glob)?),
            None => draft.deny(&rule.path, &Rule::chosen(rule))?,
        }
    }
    let folders: Vec<_> = draft.settings.enclosing_folders().into_iter().rev().chain([workspace.clone()]).collect();
    let mut read_lists = |names: &[&str]| -> Result<Vec<IgnoreFile>> {
        let mut lists = Vec::new();
        for (folder, name) in folders.iter().flat_map(|folder| names.iter().map(move |name| (folder, name))) {
            if let Some(list) = IgnoreFile::read(folder, name, &mut draft.notices)? {
                protect_list(draft, &folder.join(name))?;
                lists.push(list);
            }
        }
        Ok(lists)
    };
    let ignore_files = read_lists(&IGNORE_FILES)?;
    let gitignores = if policy.forbids_gitignored() { Some(read_lists(&[".gitignore"])?) } else { None };
    Ok(Matchers { patterns: Patterns::new(patterns)?, ignore_files, gitignores })
}

fn protect_list(draft: &mut Draft<'_>, file: &Path) -> Result<()> {
    draft.note_deciding(file)?;
    draft.deny(file, &Rule::default(Effect::Protect, "it lists forbidden paths"))
}

/// With all of `/` in view, sockets and `.env` files outside the project matter too.
fn add_beyond_project(draft: &mut Draft<'_>, home: &Path) -> Result<()> {
    let workspace = &draft.settings.workspace;
    let is_searched = home != workspace && draft.rules.exposure(home).shows_host();
    let in_home = if is_searched {
        survey((home, home), &draft.rules, &Matchers::default(), draft.opener)?
    } else {
        Findings::default()
    };
    let env_files = in_home.env_files.into_iter().filter(|file| !file.starts_with(workspace));
    let env_files = env_files.map(|file| (file, Rule::default(Effect::Forbid, "it is an .env file")));
    let mut stores = Vec::new();
    let data = [home.join(".local/share")].into_iter().chain(draft.settings.host.path("XDG_DATA_HOME"));
    for store in data.flat_map(|folder| ENGINE_STORES.map(|store| folder.join(store))) {
        stores.extend(unless_out_of_reach(store.real()).on("look at", &store)?);
    }
    stores.retain(|store| !needs_no_cover(draft, store));
    let stores = stores.into_iter().map(|at| (at, Rule::default(Effect::Forbid, "it holds other containers' files")));
    let sockets =
        bound_sockets()?.into_iter().map(|at| (at, Rule::default(Effect::Forbid, "it is a socket of the host")));
    for (path, rule) in env_files.chain(in_home.denied).chain(stores).chain(sockets) {
        if draft.rules.exposure(&path).shows_host() {
            draft.rules.add(path, rule);
        }
    }
    Ok(())
}

/// Nothing in a rootless engine can enter a folder that root keeps to itself, and runc cannot mount on it.
fn needs_no_cover(draft: &Draft<'_>, path: &Path) -> bool {
    draft.has_rootless_engine
        && path.metadata().is_ok_and(|found| found.is_dir() && found.uid() == 0)
        && denies_reading(path)
        && denies_entering(path)
}

fn engine_sockets(host: &Host) -> Result<Vec<PathBuf>> {
    let system = ["/var/run/docker.sock", "/run/docker", "/run/podman", "/run/containerd"].map(PathBuf::from);
    let runtime = host.path("XDG_RUNTIME_DIR").unwrap_or_else(|| format!("/run/user/{}", host.uid).into());
    let rootless = ["docker.sock", "docker", "podman"].map(|name| runtime.join(name));
    let desktops =
        [".docker/run", ".docker/desktop", ".colima", ".orbstack/run", ".local/share/containers/podman/machine"];
    let desktops = host.home().into_iter().flat_map(|home| desktops.map(|name| home.join(name)));
    let named = ["DOCKER_HOST", "CONTAINER_HOST"].into_iter().filter_map(|name| host.text(name));
    let named = named.filter_map(|address| address.strip_prefix("unix://").map(PathBuf::from));
    let mut sockets = Vec::new();
    for path in system.into_iter().chain(rootless).chain(desktops).chain(named).filter(|path| path.is_absolute()) {
        if unless_out_of_reach(path.metadata()).on("look at", &path)?.is_some() {
            sockets.push(path);
        }
    }
    Ok(sockets)
}

/// Denies what the search found, and returns the `.env` files that stay readable.
pub(super) fn add_found(draft: &mut Draft<'_>, findings: &Findings, treatment: EnvFiles) -> Result<Vec<PathBuf>> {
    findings.denied.iter().try_for_each(|(path, rule)| draft.deny(path, rule))?;
    findings.ignore_files.iter().try_for_each(|file| protect_list(draft, file))?;
    draft.notices.extend(findings.notices.iter().cloned());
    let mut indexes = git::Indexes::default();
    let mut readable = Vec::new();
    for file in &findings.env_files {
        if draft.provenance.keeps_readable(file, (&draft.settings.workspace, &draft.settings.top), &mut indexes) {
            readable.push(file.clone());
        } else if treatment == EnvFiles::Masked
            && let Ok(bytes) = read_limited(file, MAX_MASKED)
        {
            let text = decode_text(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).replace("\r\n", "\n"));
            draft.replace_content(file, masking::masked(&text).into_bytes(), MASKED);
        } else {
            draft.rules.add(file, Rule::default(Effect::Forbid, UNTRACKED));
        }
    }
    Ok(readable)
}
