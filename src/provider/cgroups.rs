//! Limits for the native Linux providers: new cgroups beneath our own, or a scope from systemd.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tokio::process::Command;

use super::limits::{self, DEFAULT_PIDS};
use super::{Order, guest, process};
use crate::error::{IoContext, Result};
use crate::protocol::cgroup::{CPU_PERIOD, Group, Limit, Version};
use crate::protocol::launch::{Mount, MountKind};
use crate::settings::ProviderKind;

const HIERARCHY: &str = "/sys/fs/cgroup";
/// In a sandbox's support folder: the groups made for it, with NUL between, for a later sweep.
const NOTE: &str = "cgroups";

/// How one sandbox is limited. Dropping it removes the groups that the launcher has not.
#[derive(Default)]
pub(super) struct Cgroups {
    pub(super) made: Vec<PathBuf>,
    /// Show the groups inside, where the guest checks them and runtimes size themselves by them.
    pub(super) mounts: Vec<Mount>,
}

/// The groups for `order`, and the command that starts the launcher.
pub(super) fn arrange(provider: ProviderKind, order: &Order<'_>) -> Result<(Cgroups, Command)> {
    let asked = limits::asked(&order.boundary.limits);
    let mut cgroups = Cgroups::default();
    for &limit in &asked {
        match cgroups.impose(limit, order) {
            Ok(group) => cgroups.show(limit, group),
            Err(cause) => {
                drop(cgroups);
                return scope(&asked, order)?.ok_or_else(|| limits::refusal(provider, limit, cause));
            }
        }
    }
    // The kernel exempts root from the resource limit that serves everyone else.
    if order.host.uid == 0 && order.boundary.limits.pids.is_none() {
        let before = cgroups.made.len();
        if cgroups.impose(Limit::Pids(DEFAULT_PIDS), order).is_err() {
            cgroups.made.drain(before..).for_each(|folder| drop(fs::remove_dir(folder)));
        }
    }
    Ok((cgroups, process::guest_command(order.state, "launch")?))
}

impl Cgroups {
    fn impose(&mut self, limit: Limit, order: &Order<'_>) -> Result<Group, String> {
        let controller = limit.controller();
        let own = Group::own(controller).ok_or_else(|| format!("no cgroup has the {controller} controller"))?;
        let folder = own.folder.join(order.name);
        if !self.made.contains(&folder) {
            self.make(&folder, &order.places.support.join(NOTE)).map_err(|error| error.to_string())?;
        }
        for (name, value) in settings(limit, own.version) {
            let file = folder.join(name);
            // Without swap accounting these are absent. The guest then insists that there is no swap.
            if file.exists() || !(name.contains("swap") || name.contains("memsw")) {
                fs::write(&file, value).on("write", &file).map_err(|error| error.to_string())?;
            }
        }
        Ok(Group { folder, ..own })
    }

    fn make(&mut self, folder: &Path, note: &Path) -> Result<()> {
        let all = self.made.iter().map(PathBuf::as_path).chain([folder]);
        fs::write(note, all.map(|path| path.as_os_str().as_bytes()).collect::<Vec<_>>().join(&0)).on("write", note)?;
        fs::create_dir(folder).on("create the cgroup", folder)?;
        self.made.push(folder.to_owned());
        Ok(())
    }

    /// Waits for the groups to empty, as they may not have if the launcher was killed. Says whether they went.
    pub(super) async fn remove(self) -> bool {
        for _ in 0..500 {
            if self.made.iter().all(|folder| remove(folder)) {
                return true;
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        false
    }

    fn show(&mut self, limit: Limit, group: Group) {
        let target = match group.version {
            Version::V1 => Path::new(HIERARCHY).join(limit.controller()),
            Version::V2 => HIERARCHY.into(),
        };
        let mount = Mount { target, source: group.folder, kind: MountKind::ReadOnly };
        if !self.mounts.contains(&mount) {
            self.mounts.push(mount);
        }
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.made.iter().for_each(|folder| drop(fs::remove_dir(folder)));
    }
}

/// False while the group still has a process.
fn remove(group: &Path) -> bool {
    !fs::remove_dir(group).is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy)
}

/// The files to write, in order.
fn settings(limit: Limit, version: Version) -> Vec<(&'static str, String)> {
    match (limit, version) {
        (Limit::Memory(bytes), Version::V1) => {
            vec![("memory.limit_in_bytes", bytes.to_string()), ("memory.memsw.limit_in_bytes", bytes.to_string())]
        }
        (Limit::Memory(bytes), Version::V2) => vec![("memory.max", bytes.to_string()), ("memory.swap.max", "0".into())],
        (Limit::Cpu(quota), Version::V1) => {
            vec![("cpu.cfs_period_us", CPU_PERIOD.to_string()), ("cpu.cfs_quota_us", quota.to_string())]
        }
        (Limit::Cpu(quota), Version::V2) => vec![("cpu.max", format!("{quota} {CPU_PERIOD}"))],
        (Limit::Pids(count), _) => vec![("pids.max", count.to_string())],
    }
}

/// A launcher that starts in a transient scope, if systemd has every controller to give.
fn scope(asked: &[Limit], order: &Order<'_>) -> Result<Option<(Cgroups, Command)>> {
    let Order { host, name, .. } = order;
    let (manager, flag, slice) = match host.uid {
        0 => (PathBuf::from(HIERARCHY), "--system", "system.slice"),
        uid => (format!("{HIERARCHY}/user.slice/user-{uid}.slice/user@{uid}.service").into(), "--user", "app.slice"),
    };
    let offered = fs::read_to_string(manager.join("cgroup.controllers")).unwrap_or_default();
    let is_offered = |limit: &Limit| offered.split_whitespace().any(|name| name == limit.controller());
    let usable = asked.iter().all(is_offered) && Path::new("/run/systemd/system").exists();
    let Some(program) = host.program("systemd-run", Some(&order.boundary.workspace)).filter(|_| usable) else {
        return Ok(None);
    };
    let mut command = host.command(&program);
    command.args([flag, "--scope", "--quiet", "--collect", "--slice", slice, "--unit", name]);
    command.args(properties(asked).into_iter().map(|property| format!("--property={property}")));
    // systemd-run needs the caller's variables to find its manager. The guest must not have them.
    command.args(["--", "/usr/bin/env", "-i"]).arg(guest::NATIVE.install(order.state)?).arg("launch");
    let source = manager.join(slice).join(format!("{name}.scope"));
    let mounts = vec![Mount { target: HIERARCHY.into(), source, kind: MountKind::ReadOnly }];
    Ok(Some((Cgroups { made: Vec::new(), mounts }, command)))
}

fn properties(asked: &[Limit]) -> Vec<String> {
    let of = |limit: &Limit| match *limit {
        Limit::Memory(bytes) => vec![format!("MemoryMax={bytes}"), "MemorySwapMax=0".into()],
        Limit::Cpu(quota) => vec![format!("CPUQuota={}%", quota * 100 / CPU_PERIOD)],
        Limit::Pids(count) => vec![format!("TasksMax={count}")],
    };
    // Without delegation, systemd stops the whole scope at the first memory kill.
    asked.iter().flat_map(of).chain(["Delegate=yes".into()]).collect()
}

/// Removes the groups noted in a dead session's folder, and says whether none is left.
pub(crate) fn sweep(session_folder: &Path, session: &str) -> bool {
    let prefix = format!("cofferdam-{session}-");
    let is_its_own =
        |group: &&Path| group.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()));
    let mut is_clean = true;
    for entry in fs::read_dir(session_folder).into_iter().flatten().flatten() {
        let note = fs::read(entry.path().join(NOTE)).unwrap_or_default();
        for group in note.split(|&byte| byte == 0).map(|name| Path::new(OsStr::from_bytes(name))).filter(is_its_own) {
            is_clean &= remove(group);
        }
    }
    is_clean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_2_and_systemd_get_each_limit_and_no_swap() {
        let asked = [Limit::Memory(4096), Limit::Cpu(150_000), Limit::Pids(9)];
        let files = asked.iter().flat_map(|&limit| settings(limit, Version::V2));
        let files: Vec<_> = files.map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(files, ["memory.max=4096", "memory.swap.max=0", "cpu.max=150000 100000", "pids.max=9"]);
        let expected = ["MemoryMax=4096", "MemorySwapMax=0", "CPUQuota=150%", "TasksMax=9", "Delegate=yes"];
        assert_eq!(properties(&asked), expected);
    }
}
