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
    /// For each file, its sources as they were when its copy was last written.
    stamps: BTreeMap<PathBuf, Vec<FileStamp>>,
}

impl Copies {
    /// A copy is written in place, since it is mounted. After a failure it is only out of date.
    pub(super) fn refresh(&mut self, boundary: &Boundary) {
        let Some(folder) = &self.folder else { return };
        for file in boundary.copied_files() {
            let looked_at = SystemTime::now();
            let stamps: Vec<_> = boundary.sources_of_copy(file).iter().filter_map(|it| FileStamp::of(it)).collect();
            if self.stamps.get(file) == Some(&stamps) {
                continue;
            }
            if let Some((copy, content)) = boundary.refreshed_copy(file, folder)
                && std::fs::read(&copy).is_ok_and(|old| old != content)
                && let Err(error) = std::fs::write(&copy, content)
            {
                tracing::debug!(%error, "a copy is out of date");
            }
            let to_keep = |stamp: FileStamp| if stamp.is_too_recent(looked_at) { stamp.distrusted() } else { stamp };
            self.stamps.insert(file.clone(), stamps.into_iter().map(to_keep).collect());
        }
    }
}
