//! Deciding whose each change is, from where each author can write and from what it was seen to do. It reads nothing.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::evidence::Activity;
use super::model::{Body, ContentId, Difference, Node, Source, Span};
use super::repository::concerns_git;

/// In place of an id, for what was written after its only possible author had ended.
pub(super) const LATER: u64 = 0;
/// Git's id for a file with nothing in it.
const EMPTY: ContentId = *b"\xe6\x9d\xe2\x9b\xb2\xd1\xd6\x43\x4b\x8b\x29\xae\x77\x5a\xd8\xc2\xe4\x8c\x53\x91";

/// A span in a sandbox.
pub(super) struct Suspect<'a> {
    pub(super) span: &'a Span,
    pub(super) activity: Activity,
    /// Whether this look is the one at its end.
    pub(super) is_ending: bool,
    pub(super) can_change_covered: bool,
}

pub(super) struct Facts<'a> {
    /// Whether a span had ended before a difference came about.
    pub(super) has_ended: &'a dyn Fn(&Span, &Difference) -> bool,
    /// Whether a mount has kept commands from writing a path themselves.
    pub(super) is_covered: &'a dyn Fn(&Path) -> bool,
}

/// What goes to one author.
#[derive(Default)]
pub(super) struct Share {
    pub(super) differences: Vec<Difference>,
    /// Whether some of it may be another's.
    pub(super) is_shared: bool,
    /// The other commands that may have done some of it.
    pub(super) rivals: BTreeSet<u64>,
}

/// Differences that get one author.
struct Group {
    differences: Vec<Difference>,
    /// The least that their author must have done.
    takes: Activity,
    /// Whether commands can write there wherever they start, as in the checkout's own git folder.
    is_for_all: bool,
    is_covered: bool,
}

/// By the ids of their authors. What nobody in a sandbox can have written is the user's, and is left out.
pub(super) fn attribute(
    differences: Vec<Difference>,
    suspects: &[Suspect<'_>],
    facts: &Facts<'_>,
) -> BTreeMap<u64, Share> {
    let mut shares = BTreeMap::<u64, Share>::new();
    for group in groups(differences, facts) {
        let reaching: Vec<_> = suspects.iter().filter(|suspect| suspect.reaches(&group)).collect();
        let has_ended = |suspect: &Suspect<'_>| group.differences.iter().any(|it| (facts.has_ended)(suspect.span, it));
        let able: Vec<_> = reaching.iter().copied().filter(|suspect| !has_ended(suspect)).collect();
        let (likely, is_in_doubt) = likeliest(&able, &group);
        let id = match likely.iter().max_by_key(|suspect| suspect.rank()) {
            Some(owner) => owner.span.author.id,
            None if able.len() < reaching.len() => LATER,
            None => continue,
        };
        let share = shares.entry(id).or_default();
        share.is_shared |= is_in_doubt;
        if is_in_doubt {
            let commands = likely.iter().map(|it| &it.span.author).filter(|it| it.source == Source::Command);
            share.rivals.extend(commands.map(|author| author.id));
        }
        share.differences.extend(group.differences);
    }
    shares.retain(|_, share| share.differences.iter().any(|it| !it.is_hidden() || it.takes_generated()));
    shares
}

/// Those of `able` that the evidence points to, and whether it leaves a doubt.
fn likeliest<'a, 'b>(able: &[&'a Suspect<'b>], group: &Group) -> (Vec<&'a Suspect<'b>>, bool) {
    let those = |is_one: &dyn Fn(&Suspect<'_>) -> bool| -> Vec<_> {
        able.iter().copied().filter(|suspect| is_one(suspect)).collect()
    };
    let exact = those(&|suspect| suspect.span.is_exact);
    if !exact.is_empty() {
        // Calls that all need a new folder do not compete for it.
        let is_in_doubt = exact.len() > 1 && !group.differences.iter().all(is_new_folder);
        return (exact, is_in_doubt);
    }
    let active = those(&|suspect| suspect.activity >= group.takes);
    if !active.is_empty() {
        let is_in_doubt = active.len() > 1;
        return (active, is_in_doubt);
    }
    // Only sleep is proof. A clone or a mapping changes a file's data with no write.
    (those(&|suspect| suspect.activity > Activity::Asleep), true)
}

fn is_new_folder(difference: &Difference) -> bool {
    difference.before.is_none() && difference.nodes().all(Node::is_folder)
}

impl Suspect<'_> {
    fn reaches(&self, group: &Group) -> bool {
        let span = self.span;
        if group.is_covered && !self.can_change_covered {
            return false;
        }
        let leads_to_it = |it: &Difference| is_new_folder(it) && span.reach.iter().any(|to| to.starts_with(&it.path));
        (group.is_for_all && !span.is_exact)
            || group.differences.iter().any(|it| span.reaches(&it.path) || (span.is_exact && leads_to_it(it)))
    }

    fn rank(&self) -> (bool, bool, u64) {
        (self.span.author.source == Source::Command, self.is_ending, self.span.author.id)
    }
}

/// A git folder's changes stay together, since some of them alone may look like damage.
fn groups(mut differences: Vec<Difference>, facts: &Facts<'_>) -> Vec<Group> {
    let earlier = || differences.iter().filter_map(|it| it.before.as_ref());
    let gone: HashSet<u64> = earlier().filter_map(Node::identity).collect();
    let old_contents: HashSet<ContentId> = earlier().filter_map(Node::content_id).chain([EMPTY]).collect();
    let is_moved = |node: &Node| node.identity().is_some_and(|id| gone.contains(&id));
    // What is not recorded only matters if it has gone, or has been moved.
    differences.retain(|it| !it.is_hidden() || it.nodes().any(is_moved));

    let mut groups = Vec::<Group>::new();
    let mut of_git_folder = BTreeMap::new();
    for difference in differences {
        let has_new_data = difference.after.as_ref().is_some_and(|node| match &node.body {
            Body::File(id) => !old_contents.contains(id),
            Body::Object { .. } => true,
            _ => false,
        });
        let is_covered = (facts.is_covered)(&difference.path);
        let folder = (concerns_git(&difference) && !is_covered).then(|| git_folder(&difference.path));
        let is_for_all = concerns_git(&difference) && is_own_git_folder(&git_folder(&difference.path));
        let index = match folder {
            Some(folder) => *of_git_folder.entry(folder).or_insert(groups.len()),
            None => groups.len(),
        };
        if index == groups.len() {
            groups.push(Group { differences: Vec::new(), takes: Activity::Ran, is_for_all, is_covered });
        }
        if has_new_data {
            groups[index].takes = Activity::Wrote;
        }
        groups[index].differences.push(difference);
    }
    groups
}

fn is_own_git_folder(folder: &Path) -> bool {
    folder == ".git" || folder.is_absolute()
}

/// The outermost one that `path` is in, or else the root.
fn git_folder(path: &Path) -> PathBuf {
    path.ancestors().filter(|folder| folder.ends_with(".git")).last().unwrap_or(Path::new("/")).to_owned()
}

#[cfg(test)]
mod tests {
    use super::super::model::Author;
    use super::super::packs::id_of;
    use super::Activity::{Asleep, LatelyAsleep, Ran, Wrote};
    use super::*;

    const SERVER: u64 = 1;
    const COMMAND: u64 = 2;

    fn span(id: u64, source: Source, reach: &str) -> Span {
        Span { reach: vec![reach.into()], ..Span::new(Author::new(id, source, String::new(), "")) }
    }

    fn written(path: &str) -> Difference {
        Difference { path: path.into(), before: None, after: Some(Node::new(Body::File([1; 20]), 0, (0, 0), true)) }
    }

    /// The owner, and whether it is in doubt. A server can write anywhere, and a command in `web`.
    fn owner(difference: Difference, activities: [Activity; 2], ended: u64) -> Option<(u64, bool)> {
        let spans = [span(SERVER, Source::Background, ""), span(COMMAND, Source::Command, "web")];
        let suspect = |(span, activity)| Suspect { span, activity, is_ending: false, can_change_covered: false };
        let suspects: Vec<_> = spans.iter().zip(activities).map(suspect).collect();
        let facts =
            Facts { has_ended: &|span, _| span.author.id == ended, is_covered: &|path| path.ends_with("covered") };
        attribute(vec![difference], &suspects, &facts).pop_first().map(|(id, share)| (id, share.is_shared))
    }

    #[test]
    fn a_change_goes_to_whoever_did_enough_to_make_it() {
        let (data, deletion) = (written("web/a"), written("web/a").reversed());
        for (what, difference, activities, expected) in [
            ("a server sleeps", &data, [Asleep, Wrote], Some((COMMAND, false))),
            ("another session's server sleeps", &data, [LatelyAsleep, Wrote], Some((COMMAND, false))),
            ("a server only wakes", &data, [Ran, Wrote], Some((COMMAND, false))),
            ("waking is enough to delete", &deletion, [Ran, Wrote], Some((COMMAND, true))),
            ("both write", &data, [Wrote, Wrote], Some((COMMAND, true))),
            ("only the server writes", &data, [Wrote, Ran], Some((SERVER, false))),
            ("all sleep", &data, [Asleep, Asleep], None),
            ("data with no write", &data, [Asleep, Ran], Some((COMMAND, true))),
            ("a deletion with no write", &deletion, [Asleep, Ran], Some((COMMAND, false))),
            ("out of the command's reach", &written("a"), [Asleep, Wrote], None),
            ("under a mount", &written("web/covered"), [Wrote, Wrote], None),
        ] {
            assert_eq!(owner(difference.clone(), activities, 0), expected, "{what}");
        }
        assert_eq!(owner(written("a"), [Wrote, Wrote], SERVER).map(|(id, _)| id), Some(LATER));
    }

    #[test]
    fn the_empty_content_has_gits_id() {
        assert_eq!(id_of(b"").unwrap(), EMPTY);
    }
}
