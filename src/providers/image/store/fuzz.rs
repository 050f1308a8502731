//! What must hold for any layer: it changes nothing outside its folder, and makes no device or setuid program.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use tar::{EntryType, Header};

use super::room::Room;
use super::unpack::unpack;

const NAMES: [&str; 10] = ["a", "b", "..", ".", "outside", "canary", ".wh.a", ".wh..wh..opq", ".wh...", ".wh.canary"];
const MODES: [u32; 4] = [0, 0o555, 0o6755, 0o644];
const KINDS: [EntryType; 6] = [
    EntryType::Regular,
    EntryType::Directory,
    EntryType::Symlink,
    EntryType::Link,
    EntryType::Char,
    EntryType::GNULongName,
];

/// Few raw inputs have valid checksums, so each 8 bytes of the input also stand for an entry.
fn layer_of(bytes: &[u8], outside: &Path) -> Vec<u8> {
    let path =
        |steps: &[u8]| -> PathBuf { steps.iter().filter_map(|step| NAMES.get(usize::from(*step) % 16)).collect() };
    let mut layer = tar::Builder::new(Vec::new());
    for entry in bytes.chunks_exact(8).take(32) {
        let mut header = Header::new_old();
        let link = if entry[1] & 4 == 0 { path(&entry[5..]) } else { outside.join(path(&entry[7..])) };
        let fields = header.as_old_mut();
        for (field, text) in [(&mut fields.name, path(&entry[2..5])), (&mut fields.linkname, link)] {
            field.iter_mut().zip(text.as_os_str().as_bytes()).for_each(|(byte, given)| *byte = *given);
        }
        header.set_entry_type(KINDS[usize::from(entry[0]) % KINDS.len()]);
        header.set_mode(MODES[usize::from(entry[1]) % MODES.len()]);
        header.set_size(1);
        header.set_cksum();
        layer.append(&header, &b"x"[..]).expect("append to memory");
    }
    layer.into_inner().expect("finish in memory")
}

fn assert_harmless(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let Ok(found) = entry.metadata() else { continue };
        assert!(found.mode() & 0o6000 == 0 && found.rdev() == 0 && !found.file_type().is_block_device());
        if found.is_dir() {
            assert_harmless(&entry.path());
        }
    }
}

pub(crate) fn check(bytes: &[u8]) {
    let place = std::env::temp_dir().join(format!("layer-{}", cofferdam_base::state::random_id()));
    let outside = place.join("outside");
    let canary = outside.join("canary");
    std::fs::create_dir_all(&outside).and_then(|()| std::fs::write(&canary, "whole")).expect("make the canary");
    let stamps = || {
        [&outside, &canary]
            .map(|it| it.metadata().map(|it| (it.mode(), it.nlink(), it.len(), it.mtime(), it.ctime_nsec())).ok())
    };
    let before = stamps();
    for (name, layer) in [("made", layer_of(bytes, &outside)), ("raw", bytes.to_vec())] {
        // A sparse entry may be of any size, and a check is to be quick.
        let _ = unpack(&layer[..], &place.join(name), Room::at_most(16 << 20, &place));
        assert_harmless(&place.join(name));
    }
    let names = |folder: &Path| folder.read_dir().map(Iterator::count).ok();
    assert_eq!((stamps(), names(&outside), names(&place)), (before, Some(1), Some(3)));
    cofferdam_base::state::remove_tree(&place).expect("remove the layers");
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let link_and_write = vec![2, 4, 0, 15, 15, 0, 0, 15, 0, 3, 0, 5, 15, 0, 0, 0];
    let link_and_white_out = vec![2, 0, 0, 15, 15, 2, 4, 15, 0, 3, 0, 9, 15, 0, 0, 0, 3, 3, 1, 15, 15, 0, 5, 15];
    let folder_then_link = vec![1, 0, 0, 15, 15, 0, 0, 0, 2, 4, 0, 15, 15, 0, 0, 15];
    let raw = layer_of(&link_and_write, Path::new("../outside"));
    vec![link_and_write, link_and_white_out, folder_then_link, raw]
}
#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_layer_changes_anything_outside(entries in prop::collection::vec(0..16u8, 0..64)) {
            super::check(&entries);
        }
    }
}
