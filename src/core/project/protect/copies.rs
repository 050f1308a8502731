//! Keeping up to date the copies that commands read in place of some files, such as a config without its logins.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use cofferdam_os::stamp::FileStamp;
use cofferdam_policy::boundary::Boundary;

#[derive(Default)]
pub(super) struct Copies {
    /// The sandbox's support folder, which holds them. None until it has started.
    pub(super) folder: Option<PathBuf>,
    /// Each file, as it was when its copy was last written.
    stamps: BTreeMap<PathBuf, FileStamp>,
}

impl Copies {
    /// A copy is written in place, since it is mounted. After a failure it is only out of date.
    pub(super) fn refresh(&mut self, boundary: &Boundary) {
        let Some(folder) = &self.folder else { return };
        for file in boundary.copied_files() {
            let looked_at = SystemTime::now();
            let Some(stamp) = FileStamp::of(file).filter(|stamp| self.stamps.get(file) != Some(stamp)) else {
                continue;
            };
            if let Some((copy, content)) = boundary.refreshed_copy(file, folder)
                && std::fs::read(&copy).is_ok_and(|old| old != content)
                && let Err(error) = std::fs::write(&copy, content)
            {
                tracing::debug!(%error, "a copy is out of date");
            }
            self.stamps.insert(file.clone(), if stamp.is_too_recent(looked_at) { stamp.distrusted() } else { stamp });
        }
    }
}
