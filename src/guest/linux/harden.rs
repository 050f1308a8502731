//! The last step before commands run, the same under every Linux provider.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

use cofferdam_protocol::Confinement;
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Gid, Resource, Rlimit, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::seccomp::{self, Allowance};
use crate::step::Step;
use crate::sys;

/// What package managers need, and engines grant.
const ADMINISTRATOR: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID);

/// Whether root is the sandbox's only id. Each keeper then has a filter of its own to apply.
static IS_ROOT_ALONE: AtomicBool = AtomicBool::new(false);

/// What `Confinement::AsStarted` comes to.
fn as_started(has_one_id: bool) -> Confinement {
    let uid = process::getuid().as_raw();
    match (uid, has_one_id) {
        (0, true) => Confinement::RootAlone,
        (0, false) => Confinement::Root,
        (_, true) => Confinement::Listener,
        (_, false) => Confinement::User { uid, gid: process::getgid().as_raw(), is_privileged: false },
    }
}

pub(crate) fn harden(asked: Option<Confinement>) -> io::Result<()> {
    let confinement =
        if let Some(Confinement::AsStarted { has_one_id }) = asked { Some(as_started(has_one_id)) } else { asked };
    if let Some(Confinement::User { uid, gid, .. }) = confinement {
        // A change of user clears the tie to the launcher.
        let tie = process::parent_process_death_signal().step("read the tie to the launcher")?;
        drop_privileges(Uid::from_raw(uid), Gid::from_raw(gid))?;
        process::set_parent_process_death_signal(tie).step("renew the tie to the launcher")?;
    }
    if confinement == Some(Confinement::Listener) {
        bound_capabilities(CapabilitySet::empty())?;
        keep_capabilities(CapabilitySet::NET_BIND_SERVICE)?;
    }
    if confinement == Some(Confinement::Root) {
        bound_capabilities(ADMINISTRATOR)?;
        keep_capabilities(ADMINISTRATOR)?;
    }
    if confinement == Some(Confinement::RootAlone) {
        IS_ROOT_ALONE.store(true, Ordering::Relaxed);
        bound_capabilities(ADMINISTRATOR)?;
        // To map root's id to another, and to listen in a pod. No program gets these, which are out of the bounding set.
        keep_capabilities(ADMINISTRATOR | CapabilitySet::SETFCAP | CapabilitySet::NET_BIND_SERVICE)?;
    }
    match confinement {
        Some(Confinement::User { is_privileged: true, .. }) => seccomp::apply(Allowance::NoSetId)?,
        // Package managers install setuid programs in the image. The host clears them from its own folders.
        Some(Confinement::User { .. } | Confinement::Root | Confinement::Listener | Confinement::AsStarted { .. }) => {
            seccomp::apply(Allowance::SetId)?
        }
        Some(Confinement::RootAlone) => seccomp::apply(Allowance::SetIdAndNesting)?,
        None => {}
    }
    process::set_child_subreaper(Some(process::getpid())).step("adopt orphans")?;
    // After the change of user, which resets it. It keeps commands out of /proc/1/fd and /proc/1/mem.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("hide the guest from commands")
}

/// Call this first in each keeper. `ids` are its command's, if those are not the guest's.
pub(super) fn confine_keeper(ids: Option<(u32, u32)>) -> io::Result<()> {
    match (IS_ROOT_ALONE.load(Ordering::Relaxed), ids) {
        (false, None) => Ok(()),
        (false, Some((uid, gid))) => drop_privileges(Uid::from_raw(uid), Gid::from_raw(gid)),
        (true, None) => {
            keep_capabilities(ADMINISTRATOR)?;
            seccomp::refuse_namespaces()?;
            seccomp::ignore_changes_of_id()
        }
        (true, Some((uid, gid))) => {
            sys::unshare_user().step("make a user namespace")?;
            // First, since writing the maps opens this process to its peers for a moment.
            seccomp::refuse_namespaces()?;
            process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
            map_root_to(uid, gid).step("change user")?;
            process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
            bound_capabilities(CapabilitySet::empty())?;
            keep_capabilities(CapabilitySet::empty())
        }
    }
}

/// In a new user namespace: has the root of the one above be this user.
pub(super) fn map_root_to(uid: impl Display, gid: impl Display) -> io::Result<()> {
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} 0 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} 0 1"))
}

/// Gives up all others.
fn keep_capabilities(wanted: CapabilitySet) -> io::Result<()> {
    let kept = wanted & thread::capabilities(None).step("read capabilities")?.permitted;
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    thread::set_capabilities(None, sets).step("drop capabilities")
}

/// Keeps programs from gaining any but `kept`. Where an engine has chosen the set, we may not change it.
fn bound_capabilities(kept: CapabilitySet) -> io::Result<()> {
    if thread::capabilities(None).step("read capabilities")?.effective.contains(CapabilitySet::SETPCAP) {
        reduce_bounding_set(kept).step("reduce the bounding set of capabilities")?;
    }
    Ok(())
}

fn drop_privileges(uid: Uid, gid: Gid) -> io::Result<()> {
    bound_capabilities(CapabilitySet::empty())?;
    if (process::getuid(), process::getgid()) != (uid, gid) {
        thread::set_thread_groups(&[]).step("drop groups")?;
        thread::set_thread_res_gid(gid, gid, gid).step("change group")?;
        thread::set_thread_res_uid(uid, uid, uid).step("change user")?;
    }
    keep_capabilities(CapabilitySet::empty())
}

fn reduce_bounding_set(kept: CapabilitySet) -> Result<(), Errno> {
    let all = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in all.filter(|capability| !kept.contains(*capability)) {
        match thread::remove_capability_from_bounding_set(capability) {
            Ok(()) => {}
            // The first number that this kernel does not have.
            Err(Errno::INVAL) => break,
            // AppArmor can deny a capability that we hold. With no_new_privs, no program gains one from the set.
            Err(Errno::PERM) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Lowers the number of processes that the sandbox's user may have.
pub(crate) fn bound_processes(most: u64) -> io::Result<()> {
    let lower = |limit: Option<u64>| Some(limit.map_or(most, |limit| limit.min(most)));
    let Rlimit { current, maximum } = process::getrlimit(Resource::Nproc);
    process::setrlimit(Resource::Nproc, Rlimit { current: lower(current), maximum: lower(maximum) })
        .step("bound the number of processes")
}

/// Makes the calling process the kernel's first choice when memory runs out, ahead of the guest.
pub(crate) fn offer_to_oom_killer() {
    // A process that is not dumpable may not open its own /proc files.
    let _ = process::set_dumpable_behavior(DumpableBehavior::Dumpable);
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
}
