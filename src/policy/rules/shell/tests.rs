use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::limits::MAX_TOKENS;
use super::*;

fn forms(line: &str) -> Vec<String> {
    let commands = parse(line).unwrap_or_else(|error| panic!("{line:?}: {error}"));
    commands.into_iter().flat_map(|command| command.forms).collect()
}

fn runner(cases: u32) -> TestRunner {
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 50, ..Config::default() };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}

/// Places where bash runs a script: `@@` is the script, `%%` the script as one quoted word, `^^` it in backticks,
/// and `END` a delimiter of its own.
#[rustfmt::skip]
const PLACES: &[&str] = &[
    "true && @@", "false || @@", ": | @@", ": |& { @@\n}", "( @@\n)", "( ( @@\n) )", "(( :; @@\n) | cat)", "! { @@\n}",
    "{ @@\n} & wait", "time -p { @@\n}", "# it's (\n@@", ": $( @@\n)", ": \"a $( @@\n) b\"", ": ^^", "cat <( @@\n)",
    "cat < <( @@\n)", "v=$( @@\n)", "v=(a $( @@\n))", "v[1<<1]=$( @@\n)", ": ${u:-$( @@\n)}", ": ${u:-^^}",
    ": ${PATH#$( @@\n)}", ": $(( 1 + 0$( @@\n) ))", "(( 1 << 0$( @@\n) ))", ": $[0$( @@\n)]", "[[ -n $( @@\n) ]]",
    "[[ a =~ (a|b) && a < $( @@\n) ]]", ": > /dev/null$( @@\n)", ": <<< $( @@\n)", ": <<END\n ' $( @@\n)\nEND",
    ": <<END\n^^\nEND", ": <<-END\n\ta\n\tEND\n@@", ": <<END\nEN\\\nD_\nEND\n@@", "f() { @@\n}; f; unset -f f",
    "function g { @@\n}; g", "for i in 1; do @@\ndone", "for i in $( @@\n); do :; done",
    "for ((i = 0; i < 1; i++)); do ( @@\n) done", "while :; do @@\nbreak; done", "until { @@\n:; }; do :; done",
    "select s in a; do @@\nbreak; done <<< 1", "if false; then :; elif :; then @@\nelse :; fi",
    "case a in (b) ;; a|c) @@\nesac", ": $(case a in a) @@\n;; esac)", "sh -c ': \"$0\"'; bash -ec %%",
    "bash --norc -o pipefail -c -- %% name", "bash <<'END'\n@@\nEND", "bash -s <<< %%", "cat <<'END' | bash\n@@\nEND",
    "eval %%", "builtin eval -- %%", "(trap %% EXIT; :)", "env A=1 bash -c %%", ": \"$(cat <<'END'\n')\nEND\n)\"; @@",
];

/// Ways to run `probe` with the one argument `@@`.
#[rustfmt::skip]
const SPELLINGS: &[&str] = &[
    "probe @@", "'pro'\"be\" @@", "\\probe '@@'", "pro\\\nbe @@", "$'\\x70r\\157be' $\"@@\"", "A=1 B='a b' probe @@",
    "./probe @@", "{probe,@@}", "2>&1 probe @@", "env -u X A=1 probe @@", "env -S 'probe @@'", "nice -n 1 probe @@",
    "command -- probe @@", "(exec -a x probe @@)", "time probe @@", "echo a | xargs -I {} probe @@",
    "find . -maxdepth 0 -exec probe @@ \\;", "probe @@ # probe no",
];

fn place(template: &str, script: &str, delimiter: &str) -> String {
    let template = template.replace("END", delimiter).replace("f()", &format!("f{delimiter}()"));
    let template = template.replace("; f;", &format!("; f{delimiter};"));
    if template.contains("%%") {
        template.replace("%%", &format!("'{}'", script.replace('\'', r"'\''")))
    } else if template.contains("^^") {
        template.replace("^^", &format!("`{}\n`", script.replace('\\', r"\\").replace('`', r"\`")))
    } else {
        template.replace("@@", script)
    }
}

/// Runs lines in bash, with a `probe` program that logs how it was called.
struct Bash(tempfile::TempDir);

impl Bash {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        // Written by a child, since a file that this process has open for writing may be busy when it is run.
        let write = r#"printf '#!/bin/sh\necho "probe $*" >>log\n' >probe"#;
        assert!(Command::new("sh").args(["-c", write]).current_dir(&folder).status().unwrap().success());
        std::fs::set_permissions(folder.path().join("probe"), PermissionsExt::from_mode(0o755)).unwrap();
        Self(folder)
    }

    fn ran(&self, line: &str) -> Vec<String> {
        let (folder, log) = (self.0.path(), self.0.path().join("log"));
        std::fs::write(&log, "").unwrap();
        let mut bash = Command::new("bash");
        bash.env_clear().env("HOME", folder).env("PATH", format!("{}:/usr/bin:/bin", folder.display()));
        bash.args(["-c", line]).current_dir(folder).stdin(Stdio::null()).output().unwrap();
        std::fs::read_to_string(log).unwrap().lines().map(String::from).collect()
    }
}

#[test]
fn every_place_and_spelling_is_seen() {
    let bash = Bash::new();
    let places = PLACES.iter().map(|template| place(template, "probe a", "END"));
    for line in places.chain(SPELLINGS.iter().map(|spelling| spelling.replace("@@", "a"))) {
        assert!(forms(&line).contains(&"probe a".into()), "{line:?} gave {:?}", forms(&line));
        // The bash of macOS is too old for some of these.
        if cfg!(target_os = "linux") {
            assert_eq!(bash.ran(&line), ["probe a"], "{line:?}");
        }
    }
}

#[test]
fn bash_runs_no_literal_command_that_is_not_listed() {
    let (bash, checked) = (Bash::new(), std::cell::Cell::new(0));
    let nested = (select(SPELLINGS), prop::collection::vec(select(PLACES), 1..4));
    let result = runner(150).run(&prop::collection::vec(nested, 1..3), |parts| {
        let mut line = String::new();
        for (index, (spelling, places)) in parts.iter().enumerate() {
            let script = spelling.replace("@@", &format!("n{index}"));
            let nest = |script: String, (level, template): (_, &&str)| place(template, &script, &format!("E{level}"));
            line += &(places.iter().enumerate().fold(script, nest) + "\n");
        }
        let Ok(commands) = parse(&line) else { return Ok(()) };
        for ran in bash.ran(&line) {
            prop_assert!(commands.iter().any(|command| command.forms.contains(&ran)), "{ran} in {line}");
            checked.set(checked.get() + 1);
        }
        Ok(())
    });
    result.unwrap();
    assert!(checked.get() > 150, "only {} commands ran", checked.get());
}

#[test]
fn forms_lose_one_layer_at_a_time() {
    let table: &[(&str, &[&str])] = &[
        ("", &[]),
        (" git   push ", &["git push"]),
        ("sudo -Eu me ls", &["sudo -Eu me ls", "ls"]),
        ("A=1 /bin/git -C d push", &["A=1 /bin/git -C d push", "/bin/git -C d push", "git -C d push", "git push"]),
        ("timeout --sig KILL 5 doas a", &["timeout --sig KILL 5 doas a", "doas a", "a"]),
        ("busybox sh -lc 'a; b' >f", &["busybox sh -lc 'a; b' > f", "sh -lc 'a; b' > f", "a > f", "b > f"]),
        ("git >out push 2>&1", &["git push > out"]),
        ("{ a <i; b; } &>>'o p'", &["a < i >> 'o p'", "b >> 'o p'"]),
        (">f", &["> f"]),
        ("[[ a ]] >|f", &["> f"]),
        ("a x{1,{2,3}} '{4,5}' {}", &["a x1 x2 x3 {4,5} {}"]),
        ("coproc name { a; }; coproc b c", &["a", "b c"]),
        ("echo 'a b' | sh", &["echo 'a b'", "sh", "a b"]),
        ("git commit -m \"don't; git push\"", &[r"git commit -m 'don'\''t; git push'"]),
        ("echo git push '$(a)' \"\\`b\\`\" # ; c", &["echo git push '$(a)' '`b`'"]),
        ("cat <<'E' >f\n$(a)\nb\nE", &["cat > f"]),
        ("cat <<E\nb \\$(a)\nE", &["cat"]),
        ("bash script <<E\na\nE", &["bash script"]),
        ("command -v git", &["command -v git"]),
    ];
    for (line, expected) in table {
        assert_eq!(forms(line), *expected, "{line:?}");
    }
}

#[test]
fn text_is_as_written() {
    let commands = parse("A=é  b 'c' 2>&1 && d $(e  f) | { g; } >h").unwrap();
    let seen: Vec<_> = commands.iter().map(|command| (command.text.as_str(), command.has_redirection)).collect();
    assert_eq!(seen, [("A=é  b 'c' 2>&1", false), ("d $(e  f)", false), ("g", true), ("e  f", false)]);
}

#[test]
fn bad_syntax_is_unreadable() {
    for line in
        ["a 'b", "a \"b", "a $(b", "a `b", "a )", "a &&", "a ;; b", "if a; fi", "a >", "a\0", "sh -c 'a ('", "${a"]
    {
        assert!(matches!(parse(line), Err(Unreadable::Syntax(_))), "{line:?}");
    }
}

#[test]
fn limits_hold_on_a_small_stack() {
    let check = || {
        #[rustfmt::skip]
        let pairs = [
            ("$(", ")"), ("( ", " )"), ("{ ", "; }"), ("\"${a:-", "}\""), ("if a; then ", "; fi"), ("a <(", ")"),
            ("f() { ", "; }"), ("while a; do ", "; done"), ("eval ", ""), ("a=($(", "))"), ("$[", "]"),
            ("case a in a) ", "; esac"),
        ];
        for (open, close) in pairs {
            let nest = |levels| format!("{}a{}", open.repeat(levels), close.repeat(levels));
            assert!(parse(&nest(MAX_NESTING)).is_ok(), "{open}");
            assert_eq!(parse(&nest(MAX_NESTING + 1)), Err(Unreadable::TooDeep), "{open}");
            assert_eq!(parse(&nest(1000)), Err(Unreadable::TooDeep), "{open}");
        }
        assert_eq!(parse(&"(".repeat(100_000)), Err(Unreadable::TooDeep));
        assert!(parse(&format!("{}a && {}", "(".repeat(30), ") ".repeat(30))).is_err());
        assert_eq!(parse(&"a".repeat(MAX_LINE_BYTES + 1)), Err(Unreadable::TooLong));
        assert_eq!(parse(&"a;".repeat(MAX_TOKENS)), Err(Unreadable::TooManyTokens));
        assert_eq!(parse(&"{a,b}".repeat(17)), Err(Unreadable::TooManyTokens));
        assert_eq!(parse(&"sudo ".repeat(1000)), Err(Unreadable::TooManyWrappers));
        assert_eq!(
            parse(&format!("{{ {} }} >{}", "a;".repeat(1000), "f".repeat(99_999))),
            Err(Unreadable::TooMuchWork)
        );
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn a_large_document_full_of_brackets_is_data() {
    let code = "if (((a[{ it's \"${b} << case\n".repeat(20_000);
    assert_eq!(forms(&format!("cat >f <<'E'\n{code}E\nb")), ["cat > f", "b"]);
    assert_eq!(forms(&format!("cat >f <<E\n{code}$(c)\nE")), ["cat > f", "c"]);
    assert_eq!(forms(&format!("a \"$(cat <<'E'\n{code}E\n)\""))[1..], ["cat"]);
}

#[test]
fn no_mix_of_syntax_panics() {
    let syntax = "$( ( ) (( )) { } ${ $' ' \" ` \\ << <<- < > & | ; ;; é a a= [ ] [[ ]] , # 9 -c sh env -S \\x";
    let pieces: Vec<_> = syntax.split(' ').chain([" ", " ", "\n", " in "]).chain(lexer::KEYWORDS.to_vec()).collect();
    let result = runner(5000).run(&prop::collection::vec(select(pieces), 0..12), |pieces| {
        let commands = parse(&pieces.concat()).unwrap_or_default();
        prop_assert!(commands.iter().all(|command| !command.text.is_empty()));
        Ok(())
    });
    result.unwrap();
}
