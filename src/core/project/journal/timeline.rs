//! Which command was at work at a given time.

use std::collections::BTreeSet;

use cofferdam_base::error::Result;

use super::entries::entries;
use super::model::{Author, Source};
use super::notes;
use super::store::Store;

#[derive(Default)]
pub(super) struct Timeline {
    /// By their beginnings. One that is still at work ends at the end of time.
    authors: Vec<Author>,
    /// For each of them, the latest end of all up to that one.
    latest_ends: Vec<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Owner {
    pub(super) id: u64,
    /// Whether another was awake too.
    pub(super) is_shared: bool,
}

impl Timeline {
    /// The commands that have run since all generated folders were last looked at.
    pub(super) fn since_last_look(store: &Store) -> Result<Self> {
        let steps = store.steps()?;
        let ended = entries(&steps).into_iter().map(|entry| entry.author);
        let mut authors: Vec<Author> = ended.filter(|it| it.ended > store.head.generated_until).cloned().collect();
        let sessions: BTreeSet<&str> = store.spans.in_sandboxes().map(|span| span.owner.as_str()).collect();
        for session in sessions {
            let sleepers = notes::read_sleepers(&store.place, session);
            for span in store.spans.iter().filter(|span| span.owner == session) {
                let mut author = span.author.clone();
                author.asleep.extend(sleepers.get(&author.id).map(|&since| since..i64::MAX));
                authors.push(author);
            }
        }
        Ok(Self::of(authors))
    }

    fn of(mut authors: Vec<Author>) -> Self {
        authors.sort_by_key(|author| (author.began, author.id));
        let mut latest = 0;
        let mut latest_ends = Vec::new();
        for author in &authors {
            latest = latest.max(end_of(author));
            latest_ends.push(latest);
        }
        Self { authors, latest_ends }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.authors.is_empty()
    }

    pub(super) fn has_any_by(&self, time: i64) -> bool {
        self.authors.first().is_some_and(|first| first.began <= time)
    }

    pub(super) fn author(&self, id: u64) -> Option<&Author> {
        self.authors.iter().find(|author| author.id == id)
    }

    /// None if no process of a sandbox was awake then.
    pub(super) fn owner_at(&self, time: i64) -> Option<Owner> {
        let begun = self.authors.partition_point(|author| author.began <= time);
        let may_last = (0..begun).rev().take_while(|&index| self.latest_ends[index] >= time);
        let mut awake: Vec<&Author> = may_last.map(|index| &self.authors[index]).collect();
        awake.retain(|author| end_of(author) >= time && !author.asleep.iter().any(|asleep| asleep.contains(&time)));
        let agents: Vec<u64> = awake.iter().filter_map(|author| author.parent).collect();
        awake.retain(|author| !agents.contains(&author.id));
        let owner = awake.iter().max_by_key(|author| (author.source == Source::Command, author.id))?;
        // Files' clock is coarse, so a command that had just ended seems to overlap with the next.
        let is_rival = |other: &&Author| other.id != owner.id && end_of(other) > time + OVERLAP;
        Some(Owner { id: owner.id, is_shared: awake.iter().any(is_rival) })
    }
}

const OVERLAP: i64 = cofferdam_os::stamp::CLOCK_LAG.as_nanos() as i64;

fn end_of(author: &Author) -> i64 {
    if author.ended == 0 { i64::MAX } else { author.ended }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;

    #[test]
    fn a_time_belongs_to_the_command_that_was_awake() {
        let author = |id, source, began, ended| Author {
            began: began * SECOND,
            ended: ended * SECOND,
            ..Author::new(id, source, String::new(), "")
        };
        let mut server = author(1, Source::Background, 10, 0);
        server.asleep.push(20 * SECOND..60 * SECOND);
        let timeline =
            Timeline::of(vec![author(3, Source::Command, 70, 80), server, author(2, Source::Command, 30, 40)]);
        for (second, expected) in [
            (5, None),
            (15, Some((1, false))),
            (35, Some((2, false))),
            (50, None),
            (75, Some((3, true))),
            (90, Some((1, false))),
        ] {
            assert_eq!(timeline.owner_at(second * SECOND).map(|it| (it.id, it.is_shared)), expected, "{second}");
        }
    }
}
