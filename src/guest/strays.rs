//! Mounts that nobody ordered.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use cofferdam_os::mountinfo::Entry;
use rustix::fs::{Access, access};

/// Without privileges an engine cannot make these, so it mounts the host's.
const DEVICES: [&str; 7] = ["null", "zero", "full", "random", "urandom", "tty", "console"];
/// What Podman writes for each container, in a folder named `userdata`.
const PODMANS_FILES: [&str; 8] =
    [".containerenv", "hostname", "hosts", "resolv.conf", "localtime", "passwd", "group", "fips-config"];

/// The writable mounts on read-only ones that are not among those `ordered`.
pub(crate) fn arrived<'a, 'b>(entries: &'a [Entry<'b>], ordered: &[PathBuf]) -> Vec<&'a Entry<'b>> {
    let read_only: HashSet<_> = entries.iter().filter(|entry| entry.is_read_only).map(|entry| entry.id).collect();
    let is_expected = |point: &PathBuf| point == "/proc" || point.starts_with("/dev") || ordered.contains(point);
    let is_wider = |entry: &&Entry<'_>| !entry.is_read_only && read_only.contains(&entry.parent);
    entries.iter().filter(is_wider).filter(|entry| !is_expected(&entry.point)).collect()
}

/// What Podman has mounted besides the `expected`. It does not list the mounts that its own settings add.
pub(crate) fn added<'a, 'b>(entries: &'a [Entry<'b>], expected: &[PathBuf]) -> Vec<&'a Entry<'b>> {
    let expected: HashSet<_> = expected.iter().collect();
    entries.iter().filter(|entry| !expected.contains(&entry.point) && !is_in_every_container(entry)).collect()
}

fn is_in_every_container(entry: &Entry<'_>) -> bool {
    let Entry { point, root, filesystem, source, .. } = entry;
    let is_named = |path: &Path, names: &[&str]| names.iter().any(|name| path.ends_with(name));
    match point.to_str() {
        Some("/") => true,
        Some("/dev") => *filesystem == b"tmpfs",
        Some("/dev/pts") => *filesystem == b"devpts",
        Some("/dev/mqueue") => *filesystem == b"mqueue",
        Some("/dev/shm") => *source == b"shm",
        _ if point.parent() == Some(Path::new("/dev")) => is_named(point, &DEVICES),
        // Runtimes let nothing but masks be mounted there.
        _ if point.starts_with("/proc") => true,
        _ if point.starts_with("/sys") => {
            let governs_the_host = matches!(*filesystem, b"sysfs" | b"cgroup" | b"cgroup2");
            !governs_the_host || access(point, Access::WRITE_OK).is_err()
        }
        // On a host in FIPS mode, from the image itself.
        _ if root.ends_with("crypto-policies/back-ends/FIPS") => true,
        _ => root.parent().is_some_and(|folder| folder.ends_with("userdata")) && is_named(root, &PODMANS_FILES),
    }
}

#[cfg(test)]
mod tests {
    use cofferdam_os::mountinfo;

    use super::*;

    fn points(found: Vec<&Entry<'_>>) -> Vec<String> {
        found.iter().map(|entry| entry.point.display().to_string()).collect()
    }

    #[test]
    fn only_a_writable_mount_on_a_read_only_one_has_arrived() {
        let table = b"1 0 0:1 / / ro - tmpfs t rw\n2 1 0:2 / /proc rw - proc p rw\n3 1 8:1 /d /d ro - ext4 x rw\n\
                      4 3 8:1 /d/p /d/p rw - ext4 x rw\n5 4 8:2 / /d/p/disk rw - ext4 x rw\n\
                      6 3 8:3 / /d/early ro - ext4 x rw\n7 3 8:4 / /d/late rw - ext4 x rw\n";
        let entries: Vec<_> = mountinfo::parse(table).collect();
        assert_eq!(points(arrived(&entries, &["/d".into(), "/d/p".into()])), ["/d/late"]);
    }

    #[test]
    fn the_hosts_files_are_told_from_podmans_under_the_same_names() {
        let table = b"1 0 0:1 / / ro - overlay o rw\n2 1 0:2 /c/userdata/hosts /etc/hosts ro - tmpfs t rw\n\
                      3 1 8:1 /etc/group /etc/group rw - ext4 x rw\n4 1 0:3 / /dev rw - tmpfs t rw\n\
                      5 4 0:4 / /dev/shm rw - tmpfs tmpfs rw\n6 4 0:5 /null /dev/null rw - devtmpfs d rw\n\
                      7 4 0:5 /kvm /dev/kvm rw - devtmpfs d rw\n8 1 8:1 /p /p rw - ext4 x rw\n";
        let entries: Vec<_> = mountinfo::parse(table).collect();
        assert_eq!(points(added(&entries, &["/p".into()])), ["/etc/group", "/dev/shm", "/dev/kvm"]);
    }
}
