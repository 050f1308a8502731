//! One black-box suite, run on every provider as `<target>::<area>::<case>`.
//!
//! Targets that this machine lacks are named and left out, unless `COFFERDAM_TEST_REQUIRE` (`all`,
//! or target names with commas between) asks for them. `scripts/test --setup` provides them all.
//! `COFFERDAM_TEST_TARGETS` runs only the targets that it names. Unless they are named, the engines and
//! bubblewrap run every case as an ordinary user, and as root those in which the account matters.
//!
//! A case is a function of a [`Fixture`], listed in its file's `cases!` with any [`Need`]s. A case
//! which shows that something cannot be done also shows it being done where it is allowed. No case
//! asserts how long anything takes.

/// Lists a file's cases, each with what it needs in brackets.
macro_rules! cases {
    ($($case:ident $([$($need:expr),+])?),+ $(,)?) => {
        pub const CASES: &[crate::Case] = {
            #[allow(unused_imports)]
            use crate::support::Need::*;
            &[$(crate::Case {
                module: module_path!(),
                name: stringify!($case),
                needs: &[$($($need),+)?],
                body: $case,
            }),+]
        };
    };
}

mod agents;
mod allow;
mod as_asked;
mod basics;
mod builds;
mod clients;
mod commands;
mod copies;
mod covers;
mod differential;
mod docs;
mod doctor;
mod downloads;
mod failing;
mod faults;
mod git;
mod git_helper;
mod host_programs;
mod hosts;
mod identity;
mod images;
mod interleaving;
mod isolation;
mod journal;
mod leads;
mod lifetime;
mod limits;
mod live_session;
mod mcp;
mod network;
mod own_files;
mod paths;
mod pods;
mod policy;
mod ports;
mod providers;
mod real_agents;
mod released_commands;
mod released_state;
mod remote_engines;
mod secrets;
mod selection;
mod serve;
mod servers;
mod sessions;
mod settings;
mod shells;
mod strain;
mod strain_features;
mod streams;
mod subfolders;
#[path = "../support/mod.rs"]
mod support;
mod terminals;
mod tokens;
mod tools;
mod undo;
mod undo_at_random;
mod upstream;
mod waiting;
mod whole_agent;
mod why;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::sync::Arc;
use std::{env, thread};

use libtest_mimic::{Arguments, Failed, Trial};
use support::{Fixture, Need, Scratch, Site, TARGETS, Target, release};

const AREAS: &[&[Case]] = &[
    agents::CASES,
    real_agents::CASES,
    whole_agent::CASES,
    allow::CASES,
    differential::CASES,
    downloads::CASES,
    git_helper::CASES,
    servers::CASES,
    subfolders::CASES,
    tokens::CASES,
    tools::CASES,
    undo::CASES,
    undo_at_random::CASES,
    journal::CASES,
    as_asked::CASES,
    live_session::CASES,
    interleaving::CASES,
    own_files::CASES,
    leads::CASES,
    host_programs::CASES,
    basics::CASES,
    builds::CASES,
    clients::CASES,
    commands::CASES,
    copies::CASES,
    covers::CASES,
    docs::CASES,
    doctor::CASES,
    failing::CASES,
    faults::CASES,
    git::CASES,
    hosts::CASES,
    identity::CASES,
    images::CASES,
    isolation::CASES,
    lifetime::CASES,
    limits::CASES,
    mcp::CASES,
    network::CASES,
    paths::CASES,
    pods::CASES,
    policy::CASES,
    ports::CASES,
    providers::CASES,
    released_commands::CASES,
    released_state::CASES,
    remote_engines::CASES,
    secrets::CASES,
    selection::CASES,
    serve::CASES,
    sessions::CASES,
    settings::CASES,
    shells::CASES,
    strain::CASES,
    strain_features::CASES,
    streams::CASES,
    terminals::CASES,
    upstream::CASES,
    waiting::CASES,
    why::CASES,
];

struct Case {
    module: &'static str,
    name: &'static str,
    needs: &'static [Need],
    body: fn(&Fixture),
}

impl Case {
    fn name_on(&self, target: &Target) -> String {
        let area = self.module.rsplit("::").next().unwrap_or_default();
        format!("{}::{area}::{}", target.name, self.name)
    }

    fn depends_on_the_account(&self) -> bool {
        let areas =
            ["as_asked", "identity", "isolation", "lifetime", "limits", "own_files", "policy", "released_state"];
        areas.iter().any(|area| self.module.ends_with(area))
            || self.needs.iter().any(|need| matches!(need, Need::Root | Need::RealAgents | Need::Mounts))
    }

    fn run(&self, site: &Arc<Site>) {
        if self.needs.contains(&Need::Released) {
            release::binaries().for_each(|binary| (self.body)(&Fixture::new(site).with_release(Some(binary))));
        } else {
            (self.body)(&Fixture::new(site));
        }
    }

    /// A trial that only has the name.
    fn left_out(&self, target: &Target) -> Trial {
        Trial::test(self.name_on(target), || Err("this machine cannot run it".into())).with_ignored_flag(true)
    }
}

thread_local! {
    /// What the case on this thread has panicked with. `None` outside a case.
    static PANICS: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Keeps a case's panic, with its place, for the list of failures instead of printing it amid other cases.
fn hold_back_panics() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        PANICS.with_borrow_mut(|panics| match panics {
            Some(panics) => panics.push_str(&format!("{info}\n")),
            None => print(info),
        });
    }));
}

fn report_panic(case: impl FnOnce()) -> Result<(), Failed> {
    PANICS.set(Some(String::new()));
    let result = panic::catch_unwind(AssertUnwindSafe(case));
    let panics = PANICS.take().unwrap_or_default();
    result.map_err(|_| panics.into())
}

/// A target's trials, and what this machine lacks for them.
fn plan(target: &'static Target, args: &Arguments, scratch: &Arc<Scratch>) -> (Vec<Trial>, BTreeSet<String>) {
    let is_whole = !matches!(target.name, "docker" | "podman" | "bwrap")
        || env::var_os("COFFERDAM_TEST_TARGETS").is_some()
        || support::is_full_strain();
    let cases: Vec<_> = AREAS
        .iter()
        .flat_map(|area| area.iter())
        .filter(|case| case.needs.iter().all(|&need| target.suits(need)))
        .filter(|case| !target.leaves_out(&case.name_on(target)[target.name.len() + 2..]))
        .filter(|case| is_whole || case.depends_on_the_account())
        .filter(|case| !args.is_filtered_out(&case.left_out(target)))
        .collect();
    let mut gaps = BTreeSet::new();
    if cases.is_empty() {
        return (Vec::new(), gaps);
    }
    let site = match target.find(scratch) {
        Ok(site) => site,
        Err(cause) => return (Vec::new(), [cause].into()),
    };
    let trials = cases.into_iter().map(|case| {
        if let Some(lacking) = case.needs.iter().find_map(|&need| site.lacks(need)) {
            gaps.insert(format!("the cases that need {lacking}"));
            return case.left_out(target);
        }
        let site = site.clone();
        Trial::test(case.name_on(target), move || report_panic(|| case.run(&site)))
    });
    (trials.collect(), gaps)
}

fn main() -> ExitCode {
    support::terminal::act_as_wrapper_if_asked();
    hold_back_panics();
    let mut args = Arguments::from_args();
    // Cases mostly wait for an engine.
    let cores = thread::available_parallelism().map_or(1, usize::from);
    args.test_threads.get_or_insert((cores * 2).min(12));

    let named = env::var("COFFERDAM_TEST_TARGETS").ok();
    let is_wanted = |target: &Target| match &named {
        Some(names) => names.split(',').any(|name| name == target.name),
        None => !target.runs_only_if_named(),
    };
    let targets = || TARGETS.iter().filter(|target| target.os == env::consts::OS && is_wanted(target));
    let required = env::var("COFFERDAM_TEST_REQUIRE").unwrap_or_default();
    let required: Vec<_> = required.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    if let Some(name) = required.iter().find(|&&name| name != "all" && targets().all(|t| t.name != name)) {
        eprintln!("COFFERDAM_TEST_REQUIRE: this system has no target named {name}");
        return ExitCode::FAILURE;
    }

    let scratch = Arc::new(Scratch::new());
    let mut trials = Vec::new();
    let mut gaps = Vec::new();
    for target in targets() {
        let (planned, lacking) = plan(target, &args, &scratch);
        if named.is_some() && planned.is_empty() && !lacking.is_empty() {
            eprintln!("COFFERDAM_TEST_TARGETS: {}: {lacking:?}", target.name);
            return ExitCode::FAILURE;
        }
        trials.extend(planned);
        gaps.extend(lacking.into_iter().map(|gap| (target.name, gap)));
    }

    let mut code = libtest_mimic::run(&args, trials).exit_code();
    for (name, gap) in &gaps {
        if required.contains(&"all") || required.contains(name) {
            eprintln!("error: required, but left out: {name}: {gap}");
            code = ExitCode::FAILURE;
        } else {
            eprintln!("left out: {name}: {gap}");
        }
    }
    if !gaps.is_empty() {
        eprintln!("scripts/test sets up and runs every target");
    }
    code
}
