//! What must hold for any input to this crate's parsers.

use cofferdam_base::fuzz::{Subject, owned};

use crate::image::Ignore;

pub const SUBJECTS: &[Subject] = &[
    #[cfg(target_os = "linux")]
    Subject { name: "layer", check: crate::image::store::fuzz::check, seeds: crate::image::store::fuzz::seeds },
    Subject {
        name: "dockerignore",
        check: dockerignore,
        seeds: || owned(&[b"a/b\0**/*.log\n!a/[^b-d]?\n/x/../\\*\n# c\na/**"]),
    },
];

/// The input is a path, a NUL, and the text of a `.dockerignore`.
fn dockerignore(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let Some((path, patterns)) = text.split_once('\0') else { return };
    let Ok(ignore) = Ignore::parse(patterns) else { return };
    // A folder that the walk passes over must hold nothing that is wanted.
    if let Some((folder, _)) = path.rsplit_once('/') {
        assert!(ignore.excludes(path) || !ignore.excludes(folder) || ignore.may_restore_in(folder));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_check_holds_near_its_seeds() {
        for subject in super::SUBJECTS {
            subject.check_near_seeds();
        }
    }
}
