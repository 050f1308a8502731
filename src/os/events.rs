//! Hearing from the kernel which entries of some folders have changed.

#[cfg(target_os = "linux")]
pub use linux::Events;
#[cfg(not(target_os = "linux"))]
pub use other::Events;

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::{BTreeSet, HashMap};
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use crate::folder::OpenFolder;

    /// ext4, XFS, Btrfs, F2FS, tmpfs, overlayfs, ZFS and bcachefs. Another machine's writes to a shared disk raise no event.
    const LOCAL_DISKS: [u32; 8] =
        [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xca45_1a4e];

    #[derive(Default)]
    pub struct Events {
        /// None once some change could be missed.
        queue: Option<OwnedFd>,
        folders: HashMap<i32, PathBuf>,
        local_devices: Vec<u64>,
    }

    impl Events {
        pub fn listen() -> Self {
            let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
            Self { queue: queue.inspect_err(|error| tracing::debug!(%error, "no inotify")).ok(), ..Self::default() }
        }

        /// Call this before listing `folder`. True if it was already watched under this `name`, so that no event was
        /// missed.
        pub fn watch(&mut self, folder: &OpenFolder, device: u64, name: &Path) -> bool {
            let Some(queue) = &self.queue else { return false };
            if !self.local_devices.contains(&device) {
                if !rustix::fs::fstatfs(folder).is_ok_and(|disk| LOCAL_DISKS.contains(&(disk.f_type as u32))) {
                    return self.give_up(&"its disk may be shared");
                }
                self.local_devices.push(device);
            }
            // A write through a mapping shows only when the file is closed.
            let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
            let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::EXCL_UNLINK;
            match inotify::add_watch(queue, folder.handle(), writes | names) {
                Ok(watch) => self.folders.insert(watch, name.to_owned()).is_some_and(|earlier| earlier == name),
                Err(error) => self.give_up(&error),
            }
        }

        fn give_up(&mut self, why: &dyn std::fmt::Display) -> bool {
            tracing::debug!(%why, "a folder cannot be watched, so the project is scanned for each command");
            *self = Self::default();
            false
        }

        /// What has changed since the last call. None if that could be anything.
        pub fn take(&mut self) -> Option<BTreeSet<PathBuf>> {
            let mut buffer = [MaybeUninit::uninit(); 8192];
            let mut reader = inotify::Reader::new(self.queue.as_ref()?, &mut buffer);
            let mut changed = BTreeSet::new();
            // A job that writes all the time must not keep us here.
            for _ in 0..1 << 20 {
                let event = match reader.next() {
                    Ok(event) => event,
                    Err(Errno::AGAIN) => return Some(changed),
                    Err(_) => break,
                };
                if event.events().intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) {
                    break;
                } else if event.events().contains(ReadFlags::IGNORED) {
                    self.folders.remove(&event.wd());
                } else if let Some(folder) = self.folders.get(&event.wd()) {
                    let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
                    changed.insert(name.map_or_else(|| folder.clone(), |name| folder.join(name)));
                }
            }
            None
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod other {
    use std::collections::BTreeSet;
    use std::path::{Path, PathBuf};

    use crate::folder::OpenFolder;

    /// Hears nothing, so anything may have changed.
    #[derive(Default)]
    pub struct Events {}

    impl Events {
        pub fn listen() -> Self {
            Self {}
        }

        pub fn watch(&mut self, _: &OpenFolder, _: u64, _: &Path) -> bool {
            false
        }

        pub fn take(&mut self) -> Option<BTreeSet<PathBuf>> {
            None
        }
    }
}
