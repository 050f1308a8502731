//! The system call filter. It removes kernel surface that no build needs; namespaces do the isolating.

use std::collections::BTreeMap;
use std::io;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

use crate::step::Step;

const REFUSED: &[libc::c_long] = &[
    // Changing mounts would lift covers.
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    libc::SYS_setns,
    // Opens a file without walking its path.
    libc::SYS_open_by_handle_at,
    // The kernel's keyrings are shared with the host.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // Frequent ways into the kernel, and its log.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_syslog,
];

/// Calls whose arguments a filter cannot read. ENOSYS makes programs fall back to older ones.
const MISSING: &[libc::c_long] = &[libc::SYS_clone3, libc::SYS_io_uring_setup];

/// Marks the x32 twin of every x86-64 call, which would match no rule.
const X32_BIT: u32 = 0x4000_0000;

/// The same on every architecture, though the libc crate lacks it on some.
const SYS_FCHMODAT2: libc::c_long = 452;

/// The calls that set a file's mode: the mode's argument, and that of any flags which say whether it is used.
/// `mkdir` ignores the setuid and setgid bits.
const MODE_CALLS: &[(libc::c_long, u8, Option<u8>)] = &[
    (libc::SYS_fchmod, 1, None),
    (libc::SYS_fchmodat, 2, None),
    (SYS_FCHMODAT2, 2, None),
    (libc::SYS_mknodat, 2, None),
    (libc::SYS_openat, 3, Some(2)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, 1, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 2, Some(1)),
];

/// The calls that change a file's owner or a process's user.
#[rustfmt::skip]
const CHANGES_OF_ID: &[libc::c_long] = &[
    libc::SYS_fchown, libc::SYS_fchownat, libc::SYS_setuid, libc::SYS_setgid, libc::SYS_setreuid, libc::SYS_setregid,
    libc::SYS_setresuid, libc::SYS_setresgid, libc::SYS_setgroups, libc::SYS_capset,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
];

const NAMESPACES: [libc::c_int; 7] = [
    libc::CLONE_NEWUSER,
    libc::CLONE_NEWNS,
    libc::CLONE_NEWNET,
    libc::CLONE_NEWPID,
    libc::CLONE_NEWIPC,
    libc::CLONE_NEWUTS,
    libc::CLONE_NEWCGROUP,
];

/// What the filter leaves possible.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Allowance {
    NoSetId,
    /// Making files setuid or setgid.
    SetId,
    /// Also making a user namespace, until [`refuse_namespaces`].
    SetIdAndNesting,
}

pub(super) fn apply(allowance: Allowance) -> io::Result<()> {
    let program =
        [guards(allowance), refusals(allowance).map_err(io::Error::other).step("compile the seccomp filter")?].concat();
    install(&program)
}

pub(super) fn refuse_namespaces() -> io::Result<()> {
    let compile = || {
        let with_any = || NAMESPACES.into_iter().map(|flag| has_flag(0, flag as u32)).collect::<Result<Vec<_>, _>>();
        answering(libc::EPERM, BTreeMap::from([(libc::SYS_clone, with_any()?), (libc::SYS_unshare, with_any()?)]))
    };
    install(&compile().map_err(io::Error::other)?)
}

/// Where root is the only id, these calls would fail, and package managers with them.
pub(super) fn ignore_changes_of_id() -> io::Result<()> {
    install(&answering(0, CHANGES_OF_ID.iter().map(|&call| (call, Vec::new())).collect()).map_err(io::Error::other)?)
}

fn has_flag(argument: u8, flag: u32) -> Result<SeccompRule, seccompiler::BackendError> {
    let test = SeccompCmpOp::MaskedEq(flag.into());
    SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, flag.into())?])
}

/// A filter that gives `errno` for the calls that match `rules`.
fn answering(
    errno: i32,
    rules: BTreeMap<libc::c_long, Vec<SeccompRule>>,
) -> Result<BpfProgram, seccompiler::BackendError> {
    let answer = SeccompAction::Errno(errno as u32);
    SeccompFilter::new(rules, SeccompAction::Allow, answer, std::env::consts::ARCH.try_into()?)?.try_into()
}

fn install(program: &BpfProgram) -> io::Result<()> {
    let applied = seccompiler::apply_filter(program).map_err(|error| match error {
        seccompiler::Error::Prctl(cause) | seccompiler::Error::Seccomp(cause) => cause,
        other => io::Error::other(other),
    });
    applied.step("apply the seccomp filter")
}

/// seccompiler has one answer per filter and no x32 guard, so these instructions go before its own.
fn guards(allowance: Allowance) -> BpfProgram {
    let instruction = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let missing = instruction(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0);
    let mut program = vec![instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    program.extend([instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32_BIT, 1), missing.clone()]);
    let mut missing_calls = MISSING.to_vec();
    if allowance == Allowance::NoSetId {
        // The mode of `openat2` is behind a pointer, where a filter cannot read it.
        missing_calls.push(libc::SYS_openat2);
    }
    for call in missing_calls {
        program.extend([instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, call as u32, 1), missing.clone()]);
    }
    program
}

fn refusals(allowance: Allowance) -> Result<BpfProgram, seccompiler::BackendError> {
    let when = |argument, test, value: u32| {
        SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value.into())?])
    };
    let mut rules: BTreeMap<_, _> = REFUSED.iter().map(|&call| (call, Vec::new())).collect();
    // A nested user namespace hands out every capability again.
    if allowance != Allowance::SetIdAndNesting {
        for call in [libc::SYS_clone, libc::SYS_unshare] {
            rules.insert(call, vec![has_flag(0, libc::CLONE_NEWUSER as u32)?]);
        }
    }
    // A network namespace does not contain vsock, which reaches a virtual machine's host.
    rules.insert(libc::SYS_socket, vec![when(0, SeccompCmpOp::Eq, libc::AF_VSOCK as u32)?]);
    // Typing into a terminal on another program's behalf.
    let typing = [libc::TIOCSTI, libc::TIOCLINUX].map(|request| when(1, SeccompCmpOp::Eq, request as u32));
    rules.insert(libc::SYS_ioctl, typing.into_iter().collect::<Result<_, _>>()?);
    if allowance == Allowance::NoSetId {
        for &(call, mode, flags) in MODE_CALLS {
            rules.insert(call, set_id_rules(mode, flags)?);
        }
    }
    answering(libc::EPERM, rules)
}

fn set_id_rules(mode: u8, flags: Option<u8>) -> Result<Vec<SeccompRule>, seccompiler::BackendError> {
    let has = |argument, bit: u32| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(bit.into()), bit.into())
    };
    let mut rules = Vec::new();
    for bit in [libc::S_ISUID, libc::S_ISGID] {
        match flags {
            None => rules.push(SeccompRule::new(vec![has(mode, bit)?])?),
            // Where no file is made, the mode may be whatever was left in its register.
            Some(flags) => {
                for makes_a_file in [libc::O_CREAT, libc::O_TMPFILE & !libc::O_DIRECTORY] {
                    rules.push(SeccompRule::new(vec![has(mode, bit)?, has(flags, makes_a_file as u32)?])?);
                }
            }
        }
    }
    Ok(rules)
}
