//! What must hold whatever a guest answers about its copy.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Result, session_ended};
use cofferdam_base::files::list;
use cofferdam_os::feed::ChangeFeed;
use cofferdam_os::stamp::FileStamp;
use cofferdam_protocol::sync::{Item, ProcessOrder, Reply, Request, Stat, What};

use super::digest::Digester;
use super::mirror::Mirror;
use super::passes::synchronise;
use super::policy::{Admission, Arrival, Entry, Hold, Sharing, SyncPolicy};
use super::remote::Remote;
use super::run::{Direction, SyncContext};
use crate::project::git_paths::GitPart;
use crate::state;

const KEPT: &[u8] = b"the user's";

struct Script(VecDeque<Reply>);

impl Remote for Script {
    fn has_processes(&self) -> bool {
        false
    }

    fn order(&mut self, _: ProcessOrder) {}

    fn send(&mut self, _: &Path, _: Request) -> Result<()> {
        Ok(())
    }

    fn receive(&mut self) -> Result<Reply> {
        self.0.pop_front().ok_or_else(session_ended)
    }
}

/// Lets everything cross but the file `secret`.
struct OneSecret;

impl SyncPolicy for OneSecret {
    fn look_again(&mut self) {}

    fn sharing(&mut self, entry: Entry<'_>) -> Sharing {
        if entry.path.ends_with("secret") { Sharing::Forbidden } else { Sharing::Shared }
    }

    fn is_protected(&self, _: &Path) -> bool {
        false
    }

    fn admit(&mut self, path: &Path, _: Option<&Stat>, _: Arrival<'_>) -> Result<Admission> {
        Ok(if path.ends_with("secret") { Admission::Refused(String::new()) } else { Admission::Granted })
    }

    fn hold_back(&mut self, _: Hold<'_>, _: Arrival<'_>) -> Result<Option<String>> {
        Ok(None)
    }

    fn admit_move(&mut self, _: &Path, _: &Path) -> Result<Admission> {
        Ok(Admission::Refused(String::new()))
    }

    fn discard(&mut self, _: &Path, _: &str) {}

    fn stays_inside(&mut self, _: &Path) {}

    fn not_pulled(&mut self, _: &Path, _: Option<&Stat>, _: &str) {}

    fn not_pushed(&mut self, _: &Path, _: &str) {}
}

struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = state::remove_tree(&self.0);
    }
}

/// A link to the folder outside, and then a folder with a file in that link's place.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let stat = |what| Stat {
        what,
        mode: 0o755,
        stamp: FileStamp { size: 1, modified: 1, changed: 1, inode: 1, has_other_names: false },
        is_settled: true,
    };
    let (entry, end) = (|name: &str, what| Item::Entry(name.into(), stat(what)), || Item::End(Ok(None)));
    let replies = [
        vec![Item::AnythingChanged],
        vec![entry("a", What::Link("../outside".into())), end()],
        vec![Item::Changed(PathBuf::new())],
        vec![entry("a", What::Folder), end()],
        vec![entry("kept", What::File), end()],
        vec![Item::Data(b"x".to_vec()), Item::End(Ok(Some(stat(What::File))))],
    ];
    vec![postcard::to_stdvec(&replies.map(|items| Reply { items, has_more: false })[..]).expect("bytes")]
}

pub(crate) fn check(bytes: &[u8]) {
    let Ok(replies) = postcard::from_bytes(bytes) else { return };
    let scratch = Scratch(std::env::temp_dir().join(format!("cofferdam-fuzz-{}", state::random_id())));
    let [project, outside] = ["project", "outside"].map(|name| scratch.0.join(name));
    let kept = [project.join("secret"), outside.join("kept")];
    [&project, &outside].into_iter().for_each(|folder| state::private_folder(folder).expect("a folder"));
    kept.iter().for_each(|file| fs::write(file, KEPT).expect("a file"));

    let mut mirror = Mirror::new(&project, false, None, ChangeFeed::private()).expect("a mirror");
    let mut script = Script(replies);
    let mut policy = OneSecret;
    let mut context = SyncContext::new(&mut script, &mut policy, &scratch.0, Direction::Both);
    while synchronise(&mut mirror, &mut context).is_ok() {}

    assert!(kept.iter().all(|file| fs::read(file).is_ok_and(|content| content == KEPT)));
    assert_eq!([&scratch.0, &outside].map(|folder| list(folder).expect("a listing").len()), [2, 1]);
}

/// Git's index, as it comes back from a copy.
pub(crate) fn check_index(bytes: &[u8]) {
    let mut digester = Digester::new(Path::new("index"), Some(GitPart::Checkout));
    digester.add(bytes);
    digester.finish();
}
