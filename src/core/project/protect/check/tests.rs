//! Whole checks of a real folder, in which someone saves a file after the check has read it.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use cofferdam_policy::settings::Host;
use tempfile::TempDir;

use super::*;
use crate::project::protect::baseline::{Denied, WriteAccess};
use crate::project::quarantine::Quarantine;

/// A git config that names a program, and so may not stay.
const PLANTED_CONFIG: &str = "[core]\n\tfsmonitor = planted\n";

struct Project {
    _root: TempDir,
    watch: Watch,
}

#[derive(Clone, Copy, Debug)]
enum Saving {
    InPlace,
    ByRename,
}

impl Project {
    /// Commands can write all of it. `.mcp.json` and `.claude` are protected, and absent.
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        let home = root.path().canonicalize().unwrap();
        let workspace = home.join("project");
        fs::create_dir(&workspace).unwrap();
        let host = Host { variables: [("HOME".into(), home.into())].into(), ..Host::current() };
        let baseline = Baseline {
            identity: cofferdam_os::stamp::FileId::of(&workspace).unwrap(),
            top: workspace.clone(),
            write_access: [(workspace.clone(), WriteAccess::Yes)].into(),
            absent: [".mcp.json", ".claude"].map(|name| (workspace.join(name), Denied::Protected)).into(),
            checkouts: vec![workspace.clone()],
            workspace,
            ..Baseline::default()
        };
        let watch = Watch::new(baseline, Scanner::default(), Stamps::default(), &host, &host.open_state().unwrap());
        Self { _root: root, watch }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.watch.baseline.workspace.join(name)
    }

    /// `after_reading` runs each time that the check has read the project, with the number of earlier times.
    fn check(&mut self, suspicion: Suspicion, after_reading: impl Fn(usize)) -> CheckResult {
        let readings = Cell::new(0);
        let suspicion = || {
            after_reading(readings.replace(readings.get() + 1));
            suspicion
        };
        let provenance = Provenance::default();
        let request = CheckRequest {
            if_remote_pending: IfRemotePending::Fail,
            may_have_run: true,
            suspicion: &suspicion,
            response: Response::HoldBack,
            provenance: &provenance,
        };
        check(&mut self.watch, &request)
    }

    /// `save` runs once, between the first reading and the quarantine.
    fn check_during(&mut self, suspicion: Suspicion, save: impl Fn()) -> CheckResult {
        self.check(suspicion, |earlier_readings| {
            if earlier_readings == 0 {
                save();
            }
        })
    }

    /// The content of each file in quarantine.
    fn quarantined(&self) -> Vec<String> {
        let finds = Quarantine::of(&self.watch.state).list().unwrap();
        finds.iter().map(|find| fs::read_to_string(&find.kept).unwrap()).collect()
    }
}

fn save(path: &Path, text: &str, how: Saving) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    match how {
        Saving::InPlace => fs::write(path, text).unwrap(),
        Saving::ByRename => {
            let draft = path.with_extension("draft");
            fs::write(&draft, text).unwrap();
            fs::rename(draft, path).unwrap();
        }
    }
}

/// Has a job move `path` into place without writing, and returns the evidence for that.
fn plant_by_a_quiet_job(path: &Path) -> Suspicion {
    save(path, "planted", Saving::ByRename);
    let tick = 3 * cofferdam_os::stamp::CLOCK_LAG;
    std::thread::sleep(tick);
    let suspicion = Suspicion::NoWritesSince(std::time::SystemTime::now());
    std::thread::sleep(tick);
    suspicion
}

#[test]
fn a_suspect_that_nobody_touches_is_held_back() {
    let mut project = Project::new();
    let file = project.path(".mcp.json");
    let suspicion = plant_by_a_quiet_job(&file);
    assert_eq!(project.check_during(suspicion, || {}).quarantined.len(), 1);
    assert_eq!(project.quarantined(), ["planted"]);
    assert!(!file.exists());
}

#[test]
fn the_users_save_over_a_suspect_stays() {
    let mut project = Project::new();
    let file = project.path(".mcp.json");
    let suspicion = plant_by_a_quiet_job(&file);
    project.check_during(suspicion, || save(&file, "mine", Saving::ByRename));
    assert_eq!(fs::read_to_string(file).unwrap(), "mine");
    assert!(project.quarantined().is_empty());
}

#[test]
fn the_users_new_file_does_not_go_along_with_a_suspects_folder() {
    let mut project = Project::new();
    let mine = project.path(".claude/mine.md");
    let suspicion = plant_by_a_quiet_job(&project.path(".claude/settings.json"));
    project.check_during(suspicion, || save(&mine, "mine", Saving::InPlace));
    assert_eq!(fs::read_to_string(mine).unwrap(), "mine");
    assert_eq!(project.quarantined(), ["planted"]);
}

#[test]
fn a_repaired_config_has_the_setting_that_the_user_added_meanwhile() {
    for how in [Saving::InPlace, Saving::ByRename] {
        let mut project = Project::new();
        let config = project.path(".git/config");
        save(&project.path(".git/HEAD"), "ref: refs/heads/main\n", Saving::InPlace);
        fs::create_dir(project.path(".git/objects")).unwrap();
        fs::create_dir(project.path(".git/refs")).unwrap();
        save(&config, PLANTED_CONFIG, Saving::InPlace);
        let edited = format!("{PLANTED_CONFIG}[user]\n\tname = Mine\n");

        project.check_during(Suspicion::Command, || save(&config, &edited, how));

        let repaired = fs::read_to_string(config).unwrap();
        assert!(repaired.contains("Mine") && !repaired.contains("planted"), "{how:?}: {repaired}");
        assert_eq!(project.quarantined(), [edited], "{how:?}");
    }
}

#[test]
fn a_link_that_the_user_has_put_back_is_left_alone() {
    let mut project = Project::new();
    let link = project.path(".codex");
    project.watch.baseline.links.insert(link.clone(), "shared".into());
    let result = project.check_during(Suspicion::Command, || symlink("shared", &link).unwrap());
    assert!(result.notices.is_empty() && result.quarantined.is_empty());
    assert_eq!(link.read_link().unwrap(), Path::new("shared"));
}

#[test]
fn a_file_that_never_stops_changing_is_held_back_in_its_last_version() {
    for how in [Saving::InPlace, Saving::ByRename] {
        let mut project = Project::new();
        let file = project.path(".mcp.json");
        save(&file, "planted", how);
        project.check(Suspicion::Jobs, |earlier_readings| save(&file, &earlier_readings.to_string(), how));
        assert!(!file.exists(), "{how:?}");
        assert_eq!(project.quarantined(), [MAX_RESTARTS.to_string()], "{how:?}");
    }
}
