//! The last step before commands run, the same under every Linux provider.

use std::io;

use cofferdam_protocol::Confinement;
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Gid, Resource, Rlimit, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::seccomp::{self, SetId};
use crate::step::Step;

pub(crate) fn harden(confinement: Option<Confinement>) -> io::Result<()> {
    if let Some(Confinement::User { uid, gid, .. }) = confinement {
        // A change of user clears the tie to the launcher.
        let tie = process::parent_process_death_signal().step("read the tie to the launcher")?;
        drop_privileges(Uid::from_raw(uid), Gid::from_raw(gid))?;
        process::set_parent_process_death_signal(tie).step("renew the tie to the launcher")?;
    }
    if confinement == Some(Confinement::Listener) {
        empty_bounding_set().step("empty the bounding set of capabilities")?;
        let kept = CapabilitySet::NET_BIND_SERVICE;
        let inheritable = CapabilitySet::empty();
        thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })
            .step("drop capabilities")?;
    }
    match confinement {
        Some(Confinement::User { is_privileged: true, .. }) => seccomp::apply(SetId::Refused)?,
        // Package managers install setuid programs in the image. The host clears them from its own folders.
        Some(Confinement::User { .. } | Confinement::Root | Confinement::Listener) => seccomp::apply(SetId::Allowed)?,
        None => {}
    }
    process::set_child_subreaper(Some(process::getpid())).step("adopt orphans")?;
    // After the change of user, which resets it. It keeps commands out of /proc/1/fd and /proc/1/mem.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("hide the guest from commands")
}

fn drop_privileges(uid: Uid, gid: Gid) -> io::Result<()> {
    if thread::capabilities(None).step("read capabilities")?.effective.contains(CapabilitySet::SETPCAP) {
        empty_bounding_set().step("empty the bounding set of capabilities")?;
    }
    if (process::getuid(), process::getgid()) != (uid, gid) {
        thread::set_thread_groups(&[]).step("drop groups")?;
        thread::set_thread_res_gid(gid, gid, gid).step("change group")?;
        thread::set_thread_res_uid(uid, uid, uid).step("change user")?;
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .step("drop capabilities")
}

fn empty_bounding_set() -> Result<(), Errno> {
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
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
