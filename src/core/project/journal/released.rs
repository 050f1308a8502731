//! The records of version 1, which b118762 wrote, as far as they differ from today's.

use std::ffi::OsString;
use std::path::PathBuf;

use cofferdam_os::os_path;
use serde::Deserialize;

use super::model::{self, Difference, HistoryRange, Repository, Source};

#[derive(Deserialize)]
struct Author {
    id: u64,
    began: i64,
    command: String,
    session: String,
    source: Source,
    is_shared: bool,
    is_confined: bool,
    undoes: Vec<u64>,
}

#[derive(Deserialize)]
pub(super) struct Step {
    authors: Vec<Author>,
    files: Vec<Difference>,
    repositories: Vec<Repository>,
}

#[derive(Deserialize)]
struct Span {
    author: Author,
    owner: String,
    #[serde(with = "os_path")]
    reach: Vec<PathBuf>,
    forbidden: Vec<(OsString, Option<String>)>,
    /// The history's generation, and its length before the span's first step.
    first_step: Option<(u64, u64)>,
    expected: Vec<Difference>,
}

#[derive(Deserialize)]
pub(super) struct Head {
    last_id: u64,
    forgotten: u64,
    spans: Vec<Span>,
    generation: u64,
    history_length: u64,
    index_length: u64,
    pack: (u32, u64),
    limit: u64,
    used: u64,
    trimmed: (i64, u64),
}

impl From<Author> for model::Author {
    fn from(old: Author) -> Self {
        Self {
            began: old.began,
            is_shared: old.is_shared,
            is_confined: old.is_confined,
            undoes: old.undoes,
            ..Self::new(old.id, old.source, old.command, &old.session)
        }
    }
}

impl From<Step> for model::Step {
    fn from(old: Step) -> Self {
        let authors = old.authors.into_iter().map(Into::into).collect();
        Self { authors, files: old.files, repositories: old.repositories, ..Self::default() }
    }
}

impl Head {
    pub(super) fn upgrade(self) -> (model::Head, Vec<model::Span>) {
        let upgrade_span = |old: Span| model::Span {
            owner: old.owner,
            reach: old.reach,
            forbidden: old.forbidden,
            steps: old
                .first_step
                .map(|(generation, start)| HistoryRange { generation, bytes: start..self.history_length }),
            expected: old.expected,
            ..model::Span::new(old.author.into())
        };
        let spans = self.spans.into_iter().map(upgrade_span).collect();
        let head = model::Head {
            last_id: self.last_id,
            forgotten: self.forgotten,
            generation: self.generation,
            history_length: self.history_length,
            index_length: self.index_length,
            pack: self.pack,
            limit: self.limit,
            used: self.used,
            trimmed: self.trimmed,
            released_length: self.history_length,
            ..model::Head::default()
        };
        (head, spans)
    }
}

#[cfg(test)]
mod tests {
    use cofferdam_os::stamp::FileStamp;

    use super::super::model::{Body, Fate, Node, Seen, Skipped, Unkept};
    use super::*;

    /// If this fails, journals that users have can no longer be read: add a version, and a migration.
    #[test]
    fn version_1_keeps_its_encoding() {
        let bodies = [
            Body::File([1; 20]),
            Body::Link("text".into()),
            Body::Folder,
            Body::Object { size: 2 },
            Body::Unkept { why: Unkept::Secret, identity: 3, size: 4, modified: 5 },
            Body::Skipped { why: Skipped::Other, identity: 6 },
        ];
        let nodes = bodies.map(|body| Node::new(body, 7, (8, 9), true));
        let files =
            nodes.clone().map(|node| Difference { path: "path".into(), before: None, after: Some(node) }).to_vec();
        let author = (10_u64, 11_i64, "command", "session", Source::Undo, true, false, vec![12_u64]);
        let refs = vec![("ref".into(), None, Some("new".into()))];
        let repositories = vec![Repository { folder: ".git".into(), fate: Fate::Destroyed, files: Vec::new(), refs }];
        let step = (vec![author.clone()], files.clone(), repositories);
        let forbidden = vec![(OsString::from("base"), Some("*"))];
        let span = (author, "owner", vec![OsString::from("reach")], forbidden, Some((13_u64, 14_u64)), files.clone());
        let head = (20_u64, 21_u64, vec![span], [15_u64, 16, 17, 22, 23, 18, 19], (24_i64, 25_u64));
        let stamp = FileStamp { inode: 26, size: 27, modified: 28, changed: 29, has_other_names: true };
        let seen = Seen { node: nodes[0].clone(), stamp };
        let bytes = postcard::to_stdvec(&(step, head, &seen)).unwrap();
        assert_eq!(crc32fast::hash(&bytes), 2_386_315_899);

        let (step, head, read): (Step, Head, Seen) = postcard::from_bytes(&bytes).unwrap();
        let (head, spans) = head.upgrade();
        assert_eq!((model::Step::from(step).files, read), (files, seen));
        assert_eq!((head.last_id, head.released_length, head.trimmed), (20, 16, (24, 25)));
        assert_eq!(spans[0].steps, Some(HistoryRange { generation: 13, bytes: 14..16 }));
    }
}
