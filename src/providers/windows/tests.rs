use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use cofferdam_base::state::State;
use cofferdam_policy::boundary::{Effect, PathRules, PrivateFolder, Rank, Rule};
use cofferdam_policy::settings::Host;
use cofferdam_protocol::cgroup::Limit;
use cofferdam_protocol::windows::Restrictions;

use super::canaries::judge;
use super::changes::{Changes, Descriptors};
use super::plan::Entry::{NoChange, NoMove, NoTakeover, Nothing, Pass, Read, Write};
use super::plan::{Entry, Plan, PlannedPath, Request, plan};

const WRITABLE: &[Entry] = &[Write, NoTakeover, NoMove];
const FILES: [&str; 3] = [".env", "config", "guest.exe"];

fn request(sid: &str) -> Request {
    let mut rules = PathRules::default();
    for (path, effect, rank) in [
        ("/me", Effect::Replace(PrivateFolder::Home), Rank::Default),
        ("/me/.cargo/bin", Effect::Read, Rank::Default),
        ("/me/.ssh", Effect::Forbid, Rank::Default),
        ("/me/app", Effect::Write, Rank::Chosen),
        ("/me/app/.env", Effect::Forbid, Rank::Default),
        ("/me/app/.git/config", Effect::Protect, Rank::Default),
        ("/me/app/.git/hooks", Effect::Protect, Rank::Default),
        ("/me/app/.git/hooks/mine", Effect::Write, Rank::Chosen),
        ("/me/app/missing", Effect::Protect, Rank::Default),
        ("/me/public", Effect::Forbid, Rank::Chosen),
        ("/me/state", Effect::Forbid, Rank::Fixed),
        ("/programs/git", Effect::Read, Rank::Default),
        ("/programs/hooks", Effect::Protect, Rank::Default),
        ("/shared/data", Effect::Read, Rank::Chosen),
        ("/shared/keys", Effect::Forbid, Rank::Chosen),
    ] {
        rules.add(path, Rule::default(effect, "").ranked(rank));
    }
    Request {
        sid: sid.into(),
        user: "S-user".into(),
        rules,
        home: "/me".into(),
        state: "/me/state".into(),
        private: vec!["/me/state/home".into()],
        support: "/me/state/support".into(),
        guest: "/me/state/guest.exe".into(),
        limits: vec![Limit::Memory(1 << 30), Limit::Cpu(150_000), Limit::Pids(64)],
        processors: 4,
    }
}

fn planned(sid: &str) -> Plan {
    let is_folder = |path: &Path| !FILES.iter().any(|name| path.ends_with(name));
    plan(&request(sid), |path| Ok((!path.ends_with("missing")).then(|| is_folder(path)))).unwrap()
}

#[test]
fn a_boundary_becomes_this_token_this_job_and_these_entries() {
    let paths: [(&str, bool, &[Entry]); 16] = [
        ("/me", true, &[Pass]),
        ("/me/.cargo", true, &[Pass]),
        ("/me/.cargo/bin", true, &[Read]),
        ("/me/app", true, WRITABLE),
        ("/me/app/.env", false, &[Nothing]),
        ("/me/app/.git", true, &[NoMove]),
        ("/me/app/.git/config", false, &[NoChange]),
        ("/me/app/.git/hooks", true, &[NoChange]),
        ("/me/app/.git/hooks/mine", true, WRITABLE),
        ("/me/public", true, &[Nothing]),
        ("/me/state", true, &[Pass]),
        ("/me/state/guest.exe", false, &[Read]),
        ("/me/state/home", true, WRITABLE),
        ("/me/state/support", true, &[Read]),
        ("/shared/data", true, &[Read]),
        ("/shared/keys", true, &[Nothing]),
    ];
    let of = |(path, is_folder, entries): (&str, _, &[Entry])| PlannedPath {
        path: path.into(),
        is_folder,
        entries: entries.iter().copied().collect(),
    };
    let restrictions = Restrictions {
        restricted_to: ["S-a", "S-1-1-0", "S-1-5-32-545", "S-1-5-12"].map(Into::into).into(),
        integrity: "S-1-16-4096".into(),
        own_objects: "D:(A;;GA;;;SY)(A;;GA;;;S-user)(A;;GA;;;S-a)".into(),
        memory: Some(1 << 30),
        processor_share: Some(3750),
        processes: 64,
    };
    assert_eq!(planned("S-a"), Plan { restrictions, paths: paths.map(of).into() });
}

const USUAL: &str = "D:AI(A;OICIID;FA;;;S-user)";

/// Paths that are not in it have the usual list and no label.
#[derive(Default)]
struct Memory {
    changed: RefCell<BTreeMap<(PathBuf, &'static str), String>>,
    /// The process dies, or the disk fails, at the write that takes this to zero.
    writes_left: Cell<Option<(usize, bool)>>,
}

impl Memory {
    fn get(&self, path: &Path, usual: &'static str) -> io::Result<String> {
        Ok(self.changed.borrow().get(&(path.to_owned(), usual)).map_or(usual, String::as_str).to_owned())
    }

    fn set(&self, path: &Path, usual: &'static str, text: &str) -> io::Result<()> {
        match self.writes_left.take() {
            Some((0, true)) => std::panic::resume_unwind(Box::new(())),
            Some((0, false)) => return Err(io::ErrorKind::StorageFull.into()),
            left => self.writes_left.set(left.map(|(count, dies)| (count - 1, dies))),
        }
        self.changed.borrow_mut().insert((path.to_owned(), usual), text.to_owned());
        self.changed.borrow_mut().retain(|(_, usual), text| text != usual);
        Ok(())
    }
}

impl Descriptors for &Memory {
    fn access_list(&self, path: &Path) -> io::Result<String> {
        self.get(path, USUAL)
    }

    fn set_access_list(&self, path: &Path, text: &str, _: bool) -> io::Result<()> {
        self.set(path, USUAL, text)
    }

    fn label(&self, path: &Path) -> io::Result<String> {
        self.get(path, "S:")
    }

    fn set_label(&self, path: &Path, text: &str) -> io::Result<()> {
        self.set(path, "S:", text)
    }
}

fn state_in(folder: &Path) -> State {
    let mut host = Host::current();
    host.variables.insert("XDG_STATE_HOME".into(), folder.into());
    host.open_state().unwrap()
}

#[test]
fn two_sandboxes_share_a_project_and_the_last_puts_its_label_back() {
    let (folder, disk, project) = (tempfile::tempdir().unwrap(), &Memory::default(), Path::new("/me/app"));
    let changes = Changes::of(&state_in(folder.path()), disk);
    disk.set_label(project, "S:(ML;OICI;NW;;;ME)").unwrap();
    changes.make("one", "S-a", &planned("S-a").paths).unwrap();
    assert_eq!(
        disk.access_list(project).unwrap(),
        "D:AI(D;;0x10000;;;S-a)(D;OICI;0xc0040;;;S-a)(A;OICI;0x1301bf;;;S-a)(A;OICIID;FA;;;S-user)"
    );
    assert_eq!(disk.access_list("/me/app/.env".as_ref()).unwrap(), "D:AI(D;;0x1f01ff;;;S-a)(A;OICIID;FA;;;S-user)");
    changes.make("two", "S-b", &planned("S-b").paths).unwrap();
    disk.set_access_list(project, &format!("{}(A;;FR;;;S-friend)", disk.access_list(project).unwrap()), true).unwrap();

    changes.put_back(|change| change.session == "one").unwrap();
    let list = disk.access_list(project).unwrap();
    assert!(list.contains("S-b") && !list.contains("S-a"), "{list}");
    assert_eq!(disk.label(project).unwrap(), "S:(ML;OICI;NW;;;LW)");
    changes.put_back(|change| change.session == "two").unwrap();
    let left: Vec<_> = disk.changed.borrow().values().cloned().collect();
    assert_eq!(left, ["D:AI(A;OICIID;FA;;;S-user)(A;;FR;;;S-friend)", "S:(ML;OICI;NW;;;ME)"]);
}

#[test]
fn a_crash_or_a_failure_at_any_write_leaves_nothing_and_never_a_grant_without_its_denials() {
    let (folder, disk, paths) = (tempfile::tempdir().unwrap(), &Memory::default(), planned("S-a").paths);
    let changes = || Changes::of(&state_in(folder.path()), disk);
    let has_entry = |path: &str| disk.access_list(path.as_ref()).unwrap() != USUAL;
    let writes = paths.len() + paths.iter().filter_map(PlannedPath::label).count();
    for (at, dies) in (0..2 * writes).flat_map(|at| [(at, true), (at, false)]) {
        disk.writes_left.set(Some((at, dies)));
        let live = || changes().make("one", "S-a", &paths).and_then(|()| changes().put_back(|_| true));
        assert!(!matches!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(live)), Ok(Ok(()))), "{at}");
        assert!(!dies || !has_entry("/me/app") || (has_entry("/me/app/.env") && has_entry("/me/app/.git/hooks")));
        changes().put_back(|change| change.session == "one").unwrap();
        assert_eq!(*disk.changed.borrow(), BTreeMap::new(), "{at}");
    }
}

#[test]
fn a_disk_without_access_lists_is_refused() {
    let (folder, disk) = (tempfile::tempdir().unwrap(), &Memory::default());
    disk.set_access_list("/me/app".as_ref(), "D:NO_ACCESS_CONTROL", true).unwrap();
    let error = Changes::of(&state_in(folder.path()), disk).make("one", "S-a", &planned("S-a").paths).unwrap_err();
    assert!(error.to_string().contains("its disk has no access lists"), "{error}");
    assert_eq!(disk.changed.borrow().len(), 1);
}

#[test]
fn the_proof_needs_every_canary_to_fail_and_every_control_to_succeed() {
    let allowed = "write the project\r\nread a protected file\r\n";
    let free = [allowed, &super::canaries::DENIED.join("\n")].concat();
    assert_eq!(judge(&free, allowed), Ok(()));
    let said = |free: &str, confined: &str| judge(free, confined).unwrap_err().to_string();
    assert!(said(&free, &format!("{allowed}read a forbidden file")).ends_with("lets a command read a forbidden file"));
    assert!(said(&free, "").ends_with("cannot write the project"));
    assert!(said(&free.replace("write a protected file", ""), allowed).ends_with("cannot write a protected file"));
}
