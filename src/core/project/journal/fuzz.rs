//! What must hold for any bytes in a journal's files, and for any two versions of a project's file.

use std::path::Path;

use cofferdam_base::state::frames;

use cofferdam_os::stamp::FileStamp;

use super::entries::entries;
use super::manifest::{Manifest, Update};
use super::model::{Author, Body, Difference, Fate, Head, Node, Repository, Seen, Source, Step};
use super::patch::{self, Side};
use super::selection::{Purpose, Query, Which, choose};
use super::summary;

type Records = (Head, Vec<Step>, Vec<Update>);

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let node = |body| Some(Node::new(body, 0o644, (0, 0), false));
    let files = vec![
        Difference { path: "a".into(), before: node(Body::File([1; 20])), after: node(Body::Folder) },
        Difference { path: "a/b".into(), before: None, after: node(Body::Link("c".into())) },
    ];
    let author = |id, source, undoes| Author { began: 1, undoes, ..Author::new(id, source, "x".into(), "s") };
    let refs = vec![("HEAD".to_owned(), Some("1".to_owned()), None)];
    let repositories = vec![Repository { folder: ".git".into(), fate: Fate::Damaged, files: files.clone(), refs }];
    let undone = files.iter().map(Difference::reversed).collect();
    let steps = vec![
        Step { authors: vec![author(1, Source::Command, Vec::new())], files, repositories, ..Step::default() },
        Step { authors: vec![author(2, Source::Undo, vec![1])], files: undone, ..Step::default() },
    ];
    let mut manifest = Manifest::default();
    manifest.set(Path::new("a/b"), node(Body::Folder).map(|node| Seen { node, stamp: FileStamp::default() }));
    let records = (Head { last_id: 2, ..Head::default() }, steps, manifest.take_updates().expect("one update"));
    let framed = frames::encode(&records).expect("a frame");
    vec![framed[frames::HEADER..].to_vec(), framed, "a \"b\u{1}one\r\ntwo\n\u{1}one\n\u{1b}\u{202e}".into()]
}

pub(crate) fn check(bytes: &[u8]) {
    let _ = frames::decode::<Records>(bytes);
    // A search cannot guess checksums, so the bytes are also read as if those were right.
    if let Ok(records) = postcard::from_bytes(bytes) {
        use_records(records);
    }
    if let [name, old, new] = bytes.splitn(3, |&byte| byte == 1).collect::<Vec<_>>()[..] {
        let side = |id, content| Some(Side { mode: 0o100_644, id: [id; 20], content });
        let written = patch::change(Path::new(&*String::from_utf8_lossy(name)), side(1, old), side(2, new));
        let is_code = |c: char| c.is_control() && !"\t\n".contains(c);
        assert!(!written.readable.contains(is_code) && !written.exact.replace("\r\n", "\n").contains(is_code));
    }
}

fn use_records((head, steps, updates): Records) {
    let again = frames::encode(&(&head, &steps)).expect("what was read fits a frame");
    assert_eq!(frames::decode(&again), Ok(((head.clone(), steps.clone()), &[][..])));
    let mut manifest = Manifest::default();
    updates.into_iter().for_each(|update| drop(manifest.replay(update)));
    assert_eq!(manifest.count, manifest.listings().map(|(_, listing)| listing.len()).sum::<usize>());
    summary::summarise(&steps, &manifest, &|_| false);
    for entry in entries(&steps) {
        entry.describe(&steps);
        for which in [
            Which::Last(None),
            Which::One(entry.author.id),
            Which::Since(entry.author.id),
            Which::Session("last".into()),
        ] {
            let _ = choose(&steps, &head, &Query { which: &which, is_wanted: &|_| true, purpose: Purpose::Undo });
        }
    }
}
