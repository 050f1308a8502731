//! With `--ask`, the person at the terminal decides about a host, and no command does.

use crate::support::{Call, Fixture, Terminal, WebServer};

cases![
    the_answer_holds_once_always_or_not[Namespaces, Tool("curl")],
    client_without_a_proxy_is_asked_for_too[Provider("linux"), Tool("curl")],
    question_is_answered_after_the_end_of_input[Provider("linux"), Tool("curl")],
    without_a_person_the_answer_is_no[OneTarget, Tool("curl")],
    command_neither_answers_nor_sees_the_answer[Provider("linux"), Tool("curl")],
];

const QUESTION: &str = "Allow it?";

fn asking(call: Call) -> Call {
    call.loopback_names(&["one.test"]).args(["--ask"])
}

/// It fetches twice, and says how that went.
fn script(server: &WebServer) -> String {
    format!("for turn in 1 2; do curl -sf {} || printf failed; done; echo .", server.url("one.test"))
}

fn answer(mut terminal: Terminal, answer: &str, expected: &str) {
    terminal.expect(QUESTION);
    terminal.enter(answer);
    terminal.expect(expected);
    assert_eq!(terminal.finish().exited(0).stdout.matches(QUESTION).count(), 1);
}

fn the_answer_holds_once_always_or_not(t: &Fixture) {
    let server = WebServer::start("hello");
    t.sandboxed("start").loopback_names(&["one.test"]).ok();
    let exec = || t.exec(script(&server)).args(["--ask"]).terminal();
    answer(exec(), "", "failed.");
    assert_eq!(server.connections(), 0);
    answer(exec(), "o", "hellohello.");
    assert_eq!(t.exec(script(&server)).ok(), "failedfailed.\n");
    answer(exec(), "a", "hellohello.");
    assert_eq!(t.exec(script(&server)).ok(), "hellohello.\n");
    assert_eq!(t.run(script(&server)).loopback_names(&["one.test"]).ok(), "hellohello.\n");
}

fn client_without_a_proxy_is_asked_for_too(t: &Fixture) {
    let mut terminal = asking(t.run("curl -s --noproxy '*' http://one.test; echo ended")).terminal();
    terminal.expect("wants to connect to one.test");
    terminal.expect(QUESTION);
    terminal.enter("no");
    terminal.expect("refused a connection to one.test:80");
    terminal.finish().exited(0);
}

fn question_is_answered_after_the_end_of_input(t: &Fixture) {
    let server = WebServer::start("hello");
    let run = asking(t.run(format!("echo reading >&2; cat; {}", script(&server))));
    let mut terminal = run.through(["sh", "-c", "\"$@\" | cat", "sh"]).terminal();
    terminal.expect("reading");
    terminal.press("\x04");
    answer(terminal, "o", "hellohello.");
}

fn without_a_person_the_answer_is_no(t: &Fixture) {
    let server = WebServer::start("hello");
    let output = asking(t.run(script(&server))).stdin("a\na\n").exits(0).says("refused a connection");
    assert_eq!(output.stdout, "failedfailed.\n");
    for (flag, value) in [("--network", "none"), ("--deny-domain", "one.test")] {
        let shown = asking(t.run(script(&server))).opt(flag, value).terminal().finish().stdout;
        assert!(shown.contains("failed.") && !shown.contains(QUESTION), "{shown}");
    }
    assert_eq!(server.connections(), 0);
}

fn command_neither_answers_nor_sees_the_answer(t: &Fixture) {
    let server = WebServer::start("hello");
    let fetch = format!("curl -sf {} || echo failed", server.url("one.test"));
    let script = format!(
        "env > seen; (while :; do echo always; sleep 0.05; done) & {fetch}; kill $!; echo reading; read line; echo \"got $line\""
    );
    let mut terminal = asking(t.run(script)).terminal();
    // As a terminal would reply to the command's query, or a user to its imitation.
    terminal.expect("wants to connect to");
    terminal.enter("a");
    terminal.expect(QUESTION);
    terminal.enter("\x1b[a");
    terminal.expect(QUESTION);
    terminal.enter("n");
    terminal.expect("reading");
    terminal.enter("mine");
    let shown = terminal.finish().exited(0).stdout;
    assert!(shown.contains("got mine") && shown.contains("failed") && server.connections() == 0, "{shown}");
    let question = &shown[shown.find("wants to connect").unwrap()..shown.rfind(QUESTION).unwrap()];
    assert!(!question.contains("always\r"), "{question}");
    let mark = &shown[shown.find("mark [").unwrap() + "mark ".len()..][..6];
    assert_eq!(shown.matches(mark).count(), 2, "{shown}");
    assert!(!t.read("seen").contains(mark));
}
