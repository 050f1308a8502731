//! Deciding whose a change is. Nothing tells writers apart but when and where each can have written.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::model::{Difference, Source, Span};
use super::repository::concerns_git;

/// In place of an id, for what was written after its only possible author had ended.
pub(super) const LATER: u64 = 0;

/// `differences`, by the ids of their authors. What nobody can have written is the user's, and is left out.
/// `has_ended` says whether a span had ended before a difference came about.
pub(super) fn attribute(
    mut differences: Vec<Difference>,
    spans: &[Span],
    has_ended: impl Fn(&Span, &Difference) -> bool,
) -> BTreeMap<Vec<u64>, Vec<Difference>> {
    // What is not recorded only matters if it has gone, or has been moved.
    let gone: HashSet<_> = differences.iter().filter_map(|it| it.before.as_ref()?.identity()).collect();
    let matters = |it: &Difference| {
        !it.is_hidden() || it.nodes().any(|node| node.identity().is_some_and(|id| gone.contains(&id)))
    };
    differences.retain(matters);
    // A git folder's changes stay together, since some of them alone may look like damage.
    let mut outlived = HashSet::new();
    for difference in differences.iter().filter(|it| concerns_git(it)) {
        let ended = spans.iter().filter(|span| has_ended(span, difference));
        outlived.extend(ended.map(|span| (span.author.id, git_folder(&difference.path))));
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for difference in differences {
        let folder = concerns_git(&difference).then(|| git_folder(&difference.path));
        // Commands in a subfolder can write the checkout's own git folder too.
        let is_for_all = folder.as_ref().is_some_and(|folder| folder == ".git" || folder.is_absolute());
        let able =
            || spans.iter().filter(|span| span.is_in_a_sandbox() && (is_for_all || span.reaches(&difference.path)));
        let is_running = |span: &&Span| match &folder {
            Some(folder) => !outlived.contains(&(span.author.id, folder.clone())),
            None => !has_ended(span, &difference),
        };
        let ids = |source: Source| -> Vec<_> {
            able().filter(|span| span.author.source == source).filter(is_running).map(|span| span.author.id).collect()
        };
        let later = able().take(1).map(|_| LATER).collect();
        if let Some(ids) =
            [ids(Source::Command), ids(Source::Background), later].into_iter().find(|ids| !ids.is_empty())
        {
            groups.entry(ids).or_default().push(difference);
        }
    }
    groups.retain(|_, differences| differences.iter().any(|it| !it.is_hidden()));
    groups
}

/// The outermost one that `path` is in, or else the root.
fn git_folder(path: &Path) -> PathBuf {
    path.ancestors().filter(|folder| folder.ends_with(".git")).last().unwrap_or(Path::new("/")).to_owned()
}

#[cfg(test)]
mod tests {
    use super::super::model::{Author, Body, Node};
    use super::*;

    fn span(id: u64, source: Source, reach: &str) -> Span {
        let (command, session, undoes, forbidden, first_step, expected) = Default::default();
        let author = Author { id, began: 0, command, session, source, is_shared: false, is_confined: true, undoes };
        Span { author, owner: "session".into(), reach: vec![reach.into()], forbidden, first_step, expected }
    }

    #[test]
    fn commands_come_before_jobs_and_only_where_they_reach() {
        let spans = [
            span(1, Source::Background, "web"),
            span(2, Source::Command, "web/src"),
            span(3, Source::Command, "web/src/a"),
        ];
        let after = Some(Node::new(Body::Folder, 0o755, (0, 0), true));
        for (path, ended, expected) in [
            ("web/src/a/x", 0, vec![vec![2, 3]]),
            ("web/src/a/x", 3, vec![vec![2]]),
            ("web/x", 0, vec![vec![1]]),
            ("web/x", 1, vec![vec![LATER]]),
            ("x", 0, vec![]),
        ] {
            let differences = vec![Difference { path: path.into(), before: None, after: after.clone() }];
            let groups = attribute(differences, &spans, |span, _| span.author.id == ended);
            assert_eq!(groups.into_keys().collect::<Vec<_>>(), expected, "{path}");
        }
    }
}
