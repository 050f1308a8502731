//! What a session knows of when its commands ran, from samples of the kernel's counters.
//!
//! A command's *baseline* is a sample from before the project was last seen as the manifest has it. If a sample from after
//! a look equals that, the command has made none of the changes that the look found.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use cofferdam_base::tasks::locked;
use cofferdam_protocol::CommandCounters;

use super::model::nanos;

/// With more commands at once than this, samples would cost more than they tell.
const MAX_SAMPLED: usize = 8;
const MAX_ASLEEP_TIMES: usize = 16;
const FIRST_INTERVAL: Duration = Duration::from_millis(20);
const INTERVAL: Duration = Duration::from_millis(100);
/// For servers that have run for [`SETTLED`], whose entries are never undone unasked.
const SERVER_INTERVAL: Duration = Duration::from_secs(1);
const SETTLED: Duration = Duration::from_secs(60);

/// One sandbox.
pub(crate) trait Probe: Send + Sync {
    /// This blocks.
    fn sample(&self, with_ports: bool) -> Sample;
    /// How often it has asked for a change of a protected file.
    fn git_requests(&self) -> u64;
}

pub(crate) struct Sample {
    pub(crate) commands: Vec<CommandCounters>,
    /// The channels of the commands that have ended, and have left processes behind.
    pub(crate) leftovers: Vec<u32>,
    pub(crate) route: Route,
}

/// How a sandbox's writes reach the project.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Route {
    Mounted,
    /// Its copy has brought changes back this many times.
    Returned(u64),
    /// Its copy is doing so now.
    Returning,
}

/// The processes that a span stands for.
pub(crate) struct Observed {
    pub(crate) probe: Arc<dyn Probe>,
    /// None for all that commands have left behind.
    pub(crate) channel: Option<u32>,
    /// The probe's count before they began. None if they may have been granted a protected file.
    pub(crate) git_requests: Option<u64>,
}

/// What some processes did between two samples. The least comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Activity {
    Asleep,
    /// As far as is known, which is not up to the present.
    LatelyAsleep,
    /// They wrote no data, but can have removed, moved or emptied a file.
    Ran,
    /// Also where nothing is known.
    Wrote,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Reading {
    route: Route,
    /// None if the kernel does not say.
    wrote: Option<u64>,
    /// Also None while a process is running.
    ran: Option<u64>,
    listens: bool,
}

/// One reading for each span, from the same moment.
#[derive(Default)]
pub(super) struct Readings {
    by_span: BTreeMap<u64, Reading>,
    time: i64,
}

/// What is known of one span at a look.
pub(super) struct Testimony {
    pub(super) activity: Activity,
    pub(super) can_change_covered: bool,
    pub(super) asleep_nanos: i64,
}

/// What all samples of a span come to.
#[derive(Default)]
pub(super) struct Summary {
    pub(super) listens: bool,
    pub(super) asleep: Vec<Range<i64>>,
}

struct Watched {
    observed: Observed,
    began: Instant,
    baseline: Option<Reading>,
    /// The last tick's reading, and its time.
    last: Option<(Reading, i64)>,
    /// Between the last two ticks.
    recent: Activity,
    asleep_nanos: i64,
    summary: Summary,
}

#[derive(Default)]
struct Table {
    spans: BTreeMap<u64, Watched>,
    is_ticking: bool,
}

/// No call holds its lock for long.
#[derive(Default)]
pub(super) struct Evidence(Mutex<Table>);

fn activity_between(before: Option<Reading>, after: Option<Reading>) -> Activity {
    let (Some(before), Some(after)) = (before, after) else { return Activity::Wrote };
    if before.route == Route::Returning || after.route == Route::Returning {
        Activity::Wrote
    } else if after.route != Route::Mounted && after.route == before.route {
        Activity::Asleep
    } else if after.wrote.is_none() || after.wrote != before.wrote {
        Activity::Wrote
    } else if after.ran.is_none() || after.ran != before.ran {
        Activity::Ran
    } else if after.route == Route::Mounted {
        Activity::Asleep
    } else {
        // A copy's counters are from just before its files were read.
        Activity::LatelyAsleep
    }
}

impl Sample {
    fn reading(&self, channel: Option<u32>) -> Reading {
        let channels = channel.as_ref().map_or(&self.leftovers[..], std::slice::from_ref);
        let found: Vec<_> = self.commands.iter().filter(|it| channels.contains(&it.channel)).collect();
        let is_known = !found.is_empty() && found.len() >= channels.len();
        let digest = |value_of: fn(&CommandCounters) -> Option<u64>| {
            let mut hasher = DefaultHasher::new();
            for counters in &found {
                (counters.channel, value_of(counters)?).hash(&mut hasher);
            }
            is_known.then(|| hasher.finish())
        };
        Reading {
            route: self.route,
            wrote: digest(|it| Some(it.wrote)),
            ran: digest(|it| it.ran),
            listens: found.iter().any(|it| it.listens),
        }
    }
}

impl Watched {
    fn tick(&mut self, reading: Option<Reading>, now: i64) {
        self.recent = activity_between(self.last.map(|(reading, _)| reading), reading);
        if let Some((_, then)) = self.last
            && self.recent == Activity::Asleep
        {
            self.add_sleep(then..now);
        }
        self.last = reading.map(|reading| (reading, now));
        self.summary.listens |= reading.is_some_and(|it| it.listens);
    }

    fn add_sleep(&mut self, time: Range<i64>) {
        self.asleep_nanos += time.end - time.start;
        let asleep = &mut self.summary.asleep;
        if let Some(last) = asleep.last_mut().filter(|last| last.end == time.start) {
            last.end = time.end;
            return;
        }
        if asleep.len() == MAX_ASLEEP_TIMES
            && let Some(shortest) = (0..asleep.len()).min_by_key(|&at| asleep[at].end - asleep[at].start)
        {
            asleep.remove(shortest);
        }
        asleep.push(time);
    }
}

impl Evidence {
    /// True if the caller is to start ticking.
    pub(super) fn watch(&self, id: u64, observed: Observed) -> bool {
        let watched = Watched {
            observed,
            began: Instant::now(),
            baseline: None,
            last: None,
            recent: Activity::Wrote,
            asleep_nanos: 0,
            summary: Summary::default(),
        };
        let mut table = locked(&self.0);
        table.spans.insert(id, watched);
        !std::mem::replace(&mut table.is_ticking, true)
    }

    pub(super) fn forget(&self, id: u64) -> Summary {
        locked(&self.0).spans.remove(&id).map(|watched| watched.summary).unwrap_or_default()
    }

    pub(super) fn listening(&self) -> Vec<u64> {
        locked(&self.0).spans.iter().filter(|(_, it)| it.summary.listens).map(|(&id, _)| id).collect()
    }

    /// How long to wait for the next tick. None ends the ticking, once nothing is watched.
    pub(super) fn next_interval(&self, has_only_servers: bool) -> Option<Duration> {
        let mut table = locked(&self.0);
        let youngest = table.spans.values().map(|watched| watched.began.elapsed()).min();
        table.is_ticking = youngest.is_some();
        match youngest? {
            age if has_only_servers && age > SETTLED => Some(SERVER_INTERVAL),
            age => Some((age / 2).clamp(FIRST_INTERVAL, INTERVAL)),
        }
    }

    /// Asks each sandbox once, about all spans but `except`. This blocks.
    pub(super) fn read(&self, except: Option<u64>, with_ports: bool) -> Readings {
        let mut wanted = Vec::new();
        {
            let table = locked(&self.0);
            if table.spans.len() > MAX_SAMPLED {
                return Readings::default();
            }
            for (&id, watched) in table.spans.iter().filter(|(id, _)| Some(**id) != except) {
                wanted.push((id, watched.observed.channel, watched.observed.probe.clone()));
            }
        }
        let mut readings = Readings { by_span: BTreeMap::new(), time: nanos(SystemTime::now()) };
        while let Some((_, _, probe)) = wanted.first().cloned() {
            let sample = probe.sample(with_ports);
            for (id, channel, _) in wanted.extract_if(.., |(_, _, other)| Arc::ptr_eq(other, &probe)) {
                readings.by_span.insert(id, sample.reading(channel));
            }
        }
        readings
    }

    /// Takes in a tick's readings. True if no span has written since the last one, so that a look would find the project
    /// at rest.
    pub(super) fn tick(&self, readings: &Readings) -> bool {
        let spans = &mut locked(&self.0).spans;
        for (id, watched) in spans.iter_mut() {
            watched.tick(readings.by_span.get(id).copied(), readings.time);
        }
        !spans.is_empty() && spans.values().all(|watched| watched.recent != Activity::Wrote)
    }

    /// `readings` must be from before the project was found to be as the manifest has it.
    pub(super) fn set_baselines(&self, readings: &Readings) {
        let spans = &mut locked(&self.0).spans;
        for (id, reading) in &readings.by_span {
            if let Some(watched) = spans.get_mut(id) {
                watched.baseline = Some(*reading);
            }
        }
    }

    /// `readings` must be from after the look. None if the look did not wait for any.
    pub(super) fn testimonies(&self, readings: Option<&Readings>) -> BTreeMap<u64, Testimony> {
        let mut all = BTreeMap::new();
        for (&id, watched) in &locked(&self.0).spans {
            let activity = match readings {
                Some(readings) => activity_between(watched.baseline, readings.by_span.get(&id).copied()),
                None => {
                    let last = watched.last.map(|(reading, _)| reading);
                    activity_between(watched.baseline, last).max(watched.recent).max(Activity::LatelyAsleep)
                }
            };
            let Observed { probe, git_requests, .. } = &watched.observed;
            let can_change_covered = *git_requests != Some(probe.git_requests());
            all.insert(id, Testimony { activity, can_change_covered, asleep_nanos: watched.asleep_nanos });
        }
        all
    }

    /// Each span that is asleep and has no change left to be found, with since when.
    pub(super) fn sleepers(&self) -> BTreeMap<u64, i64> {
        let table = locked(&self.0);
        let is_settled =
            |it: &Watched| activity_between(it.baseline, it.last.map(|(last, _)| last)) == Activity::Asleep;
        let asleep =
            table.spans.iter().filter(|(_, watched)| watched.recent == Activity::Asleep && is_settled(watched));
        asleep.filter_map(|(&id, watched)| Some((id, watched.summary.asleep.last()?.start))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Route::{Mounted, Returned, Returning};
    use super::*;

    #[test]
    fn only_equal_counters_prove_sleep() {
        let reading = |route, ran, wrote| Some(Reading { route, ran, wrote, listens: false });
        let still = reading(Mounted, Some(1), Some(1));
        let copied = reading(Returned(1), Some(1), Some(1));
        for (before, after, expected) in [
            (still, still, Activity::Asleep),
            (None, still, Activity::Wrote),
            (still, reading(Mounted, Some(2), Some(1)), Activity::Ran),
            (reading(Mounted, None, Some(1)), reading(Mounted, None, Some(1)), Activity::Ran),
            (still, reading(Mounted, Some(2), Some(2)), Activity::Wrote),
            (reading(Mounted, None, None), reading(Mounted, None, None), Activity::Wrote),
            (copied, reading(Returned(1), None, None), Activity::Asleep),
            (copied, reading(Returned(2), Some(1), Some(1)), Activity::LatelyAsleep),
            (copied, reading(Returning, Some(1), Some(1)), Activity::Wrote),
        ] {
            assert_eq!(activity_between(before, after), expected, "{before:?} {after:?}");
        }
    }
}
