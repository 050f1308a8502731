use super::Author::{Irrelevant, Sandbox, User};
use super::Verdict::{Fails, Passes};
use super::*;
use crate::project::protect::baseline::WriteAccess;
use crate::project::protect::observe::ObservedHead;

/// One change in the project `/p`, and the verdict on whatever is asked about it.
struct Case {
    attributed: AttributedChange,
    verdict: Verdict,
    suspicion: Suspicion,
    response: Response,
}

impl Case {
    fn new(change: Change, kind: Option<FileKind>, files: &[(&str, Author)], verdict: Verdict) -> Self {
        let files = files
            .iter()
            .map(|&(path, author)| AttributedFile {
                path: path.into(),
                fingerprint: Fingerprint::for_test(1, path),
                author,
            })
            .collect();
        let attributed = AttributedChange { change, kind, author: Irrelevant, files, head: None };
        Self { attributed, verdict, suspicion: Suspicion::Command, response: Response::HoldBack }
    }

    fn by(mut self, author: Author) -> Self {
        self.attributed.author = author;
        self
    }

    fn during_its_command(self) -> Self {
        Self { response: Response::Wait, ..self }
    }

    fn among_jobs(self) -> Self {
        Self { suspicion: Suspicion::Jobs, ..self }
    }

    fn actions(self) -> Vec<Action> {
        let baseline = Baseline {
            workspace: "/p".into(),
            write_access: [("/p".into(), WriteAccess::Yes)].into(),
            git_watched: ["/p/made/.git".into()].into(),
            ..Baseline::default()
        };
        let changes = [self.attributed];
        let verdicts = questions(&changes).into_iter().map(|question| (question, self.verdict.clone())).collect();
        let decider =
            Decider { baseline: &baseline, verdicts: &verdicts, suspicion: self.suspicion, response: self.response };
        decider.decide(&changes)
    }
}

fn snapshot(paths: &[&str]) -> Snapshot {
    paths.iter().map(|path| (path.into(), Fingerprint::for_test(1, path))).collect()
}

fn held(path: &str, observed: &[&str], repair: Option<Repair>) -> Action {
    Action::HoldBack(HoldBack { path: path.into(), observed: snapshot(observed), repair })
}

fn accepted(path: &str) -> Action {
    Action::Accept { path: path.into(), fingerprint: Fingerprint::for_test(1, path) }
}

fn mount(path: &str) -> Action {
    Action::Mount(path.into())
}

#[track_caller]
fn check(table: Vec<(&str, Case, Vec<Action>)>) {
    for (what, case, expected) in table {
        assert_eq!(case.actions(), expected, "{what}");
    }
}

const FOLDER: &str = "/p/.claude";
const A: &str = "/p/.claude/a";
const B: &str = "/p/.claude/b";

fn new_folder(files: &[(&str, Author)], verdict: Verdict) -> Case {
    Case::new(Change::Uncovered { path: FOLDER.into(), git_folder: None }, Some(FileKind::Folder), files, verdict)
}

#[test]
fn only_suspects_that_fail_leave_a_new_folder() {
    let users = || Action::TakeForUsers(FOLDER.into());
    let warning = Action::WarnOnce(format!("{A} could not be judged: broken"));
    check(vec![
        ("all fail", new_folder(&[(A, Sandbox), (B, Sandbox)], Fails), vec![held(FOLDER, &[A, B], None)]),
        ("its command runs", new_folder(&[(A, Sandbox)], Fails).during_its_command(), vec![Action::Wait]),
        ("harmless", new_folder(&[(A, Sandbox)], Passes), vec![accepted(A), mount(FOLDER)]),
        ("the user's", new_folder(&[(A, User)], Fails), vec![accepted(A), users(), mount(FOLDER)]),
        (
            "beside the user's",
            new_folder(&[(A, User), (B, Sandbox)], Fails),
            vec![accepted(A), held(B, &[B], None), users(), mount(FOLDER)],
        ),
        (
            "beside an accepted one",
            new_folder(&[(A, Irrelevant), (B, Sandbox)], Fails),
            vec![held(B, &[B], None), mount(FOLDER)],
        ),
        ("empty", new_folder(&[], Fails), vec![mount(FOLDER)]),
        (
            "not judged",
            new_folder(&[(A, Sandbox)], Verdict::Unknown("broken".into())),
            vec![warning, held(FOLDER, &[A], None)],
        ),
    ]);
}

#[test]
fn only_suspects_are_judged_outside_git_folders() {
    let case = new_folder(&[(A, User), (B, Sandbox), ("/p/.claude/c", Irrelevant)], Fails);
    assert_eq!(questions(&[case.attributed]), [Question::Content { path: B.into(), git_folder: None }]);
}

#[test]
fn a_git_folder_keeps_what_is_harmless() {
    const NEW: &str = "/p/new/.git/config";
    const MADE: &str = "/p/made/.git/config";
    let config = |path: &str, author, verdict| {
        let change = Change::Uncovered { path: path.into(), git_folder: Path::new(path).parent().map(Path::to_owned) };
        Case::new(change, Some(FileKind::File), &[(path, author)], verdict)
    };
    let in_part = Verdict::FailsInPart { harmless_part: b"rest".to_vec() };
    check(vec![
        (
            "names a program",
            config(NEW, Sandbox, in_part),
            vec![held(NEW, &[NEW], Some(Repair::File(b"rest".to_vec())))],
        ),
        ("the user's, harmless", config(NEW, User, Passes), vec![accepted(NEW), mount(NEW)]),
        ("harmless, in a command's repository", config(MADE, Sandbox, Passes), vec![accepted(MADE)]),
        (
            "the user's program, in a command's repository",
            config(MADE, User, Fails),
            vec![accepted(MADE), Action::TakeForUsers(MADE.into()), mount(MADE)],
        ),
    ]);
}

#[test]
fn a_link_is_put_back_unless_the_change_is_the_users_or_committed() {
    let change = || Change::Relinked { link: FOLDER.into(), text: "shared".into() };
    let removed = |author, verdict| Case::new(change(), None, &[], verdict).by(author);
    let replaced = |author, verdict| Case::new(change(), Some(FileKind::Folder), &[(A, author)], verdict);
    let put_back = |observed| vec![held(FOLDER, observed, Some(Repair::Link("shared".into())))];
    let stays = || vec![Action::ForgetLink(FOLDER.into()), mount(FOLDER)];
    check(vec![
        ("removed by a command", removed(Sandbox, Fails), put_back(&[])),
        ("removed by a commit", removed(Sandbox, Passes), stays()),
        ("removed by the user", removed(User, Fails), stays()),
        ("replaced by a command", replaced(Sandbox, Fails), put_back(&[A])),
        ("replaced by a commit", replaced(Sandbox, Passes), stays()),
        ("replaced by the user", replaced(User, Fails), stays()),
    ]);
}

#[test]
fn a_rigged_checkout_loses_only_its_head() {
    let checkout = |author, verdict, text_to_put_back| {
        let change = Change::CheckoutIsGitFolder("/p".into());
        let mut case = Case::new(change, Some(FileKind::File), &[("/p/config", author)], verdict);
        case.attributed.head = Some(ObservedHead { snapshot: snapshot(&["/p/HEAD"]), text_to_put_back });
        case
    };
    let head = || held("/p/HEAD", &["/p/HEAD"], None);
    let real_head = held("/p/.git/HEAD", &[], Some(Repair::File(b"ref".to_vec())));
    check(vec![
        ("rigged", checkout(Sandbox, Fails, None), vec![head()]),
        ("rigged with the real HEAD", checkout(Sandbox, Fails, Some(b"ref".to_vec())), vec![real_head, head()]),
        ("harmless", checkout(Sandbox, Passes, None), vec![]),
        ("the user's", checkout(User, Fails, None), vec![accepted("/p/config")]),
    ]);
}

#[test]
fn a_stopped_rebase_is_only_reported() {
    const TODO: &str = "/p/.git/rebase-merge/git-rebase-todo";
    let todo =
        |author, verdict| Case::new(Change::Unfinished(TODO.into()), Some(FileKind::File), &[(TODO, author)], verdict);
    let runs = || Verdict::WouldRun("make".into());
    check(vec![
        ("runs nothing", todo(Sandbox, Passes), vec![]),
        ("the user's", todo(User, runs()), vec![accepted(TODO)]),
        ("its command runs", todo(Sandbox, runs()).during_its_command(), vec![Action::Wait]),
    ]);
    let actions = todo(Sandbox, runs()).actions();
    assert!(
        matches!(&actions[..], [Action::Warn(text), Action::Accept { .. }] if text.contains("`make`")),
        "{actions:?}"
    );
}

#[test]
fn an_env_file_stays_readable_only_if_a_command_made_it() {
    use EnvTreatment::{CoverUnlessKnown, CoverUnlessTracked, Ignore, KeepReadable};
    let stamp = Some(FileStamp { size: 1, ..FileStamp::default() });
    let arrival = crate::project::protect::scan::Arrival::Unknown;
    let env = |path: &str, kind, author| {
        Case::new(Change::EnvFile { path: path.into(), stamp, arrival }, kind, &[], Fails).by(author)
    };
    let action = |path: &str, distrusts_settings, treatment| {
        vec![Action::EnvFile(EnvFileAction { path: path.into(), stamp, distrusts_settings, treatment })]
    };
    let file = Some(FileKind::File);
    check(vec![
        ("a command's", env("/p/.env", file, Sandbox), action("/p/.env", true, KeepReadable)),
        ("its command runs", env("/p/.env", file, Sandbox).during_its_command(), action("/p/.env", true, KeepReadable)),
        (
            "a job's or the user's",
            env("/p/.env", file, Sandbox).among_jobs(),
            action("/p/.env", true, CoverUnlessKnown),
        ),
        ("the user's", env("/p/.env", file, User), action("/p/.env", false, CoverUnlessTracked)),
        ("holds no settings", env("/p/.env.test", file, Sandbox), action("/p/.env.test", false, KeepReadable)),
        ("gone", env("/p/.env", None, Irrelevant), action("/p/.env", false, Ignore)),
    ]);
}
