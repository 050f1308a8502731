//! What must hold for any input to this crate's parsers.

use cofferdam_base::fuzz::{Subject, owned};

use crate::boundary::git::refs::{self, reftable};
use crate::rules::shell;
use crate::settings::dotenv;

pub const SUBJECTS: &[Subject] = &[
    Subject { name: "env", check: env, seeds: || owned(&[b"# c\nexport A = b # c\nB=\"x\\\"\ny\" # z\nC: 'd'\r\n"]) },
    Subject {
        name: "shell",
        check: shell_line,
        seeds: || {
            owned(&[
            b"A=1 env -i sudo -u x git -C . push >f 2>&1 | tee \"$(ls `pwd`)\" && { b; } &",
            b"for a in {1..3} $'\\x41'; do case $a in x|y) sh -c 'c <(d)';; esac; done <<E\n${x:-$(e)} $((1+2))\nE\n",
            b"f() { if [[ a =~ (b) ]]; then ((i++)); fi; }; while ! x=(1 2); do eval \"g\"; done; find -exec h {} +",
        ])
        },
    },
    Subject { name: "refs", check: git_refs, seeds: git_refs_seeds },
];

fn env(bytes: &[u8]) {
    let text = format!("{}\nLAST=1", String::from_utf8_lossy(bytes));
    let last = dotenv::parse(&text).pop().expect("the last line");
    assert_eq!((last.line, last.name, last.value.as_deref()), (text.split('\n').count(), "LAST", Some("1")));
}

fn shell_line(bytes: &[u8]) {
    if let Ok(commands) = shell::parse(&format!("rm x\n{}", String::from_utf8_lossy(bytes))) {
        assert_eq!(commands[0].text, "rm x");
    }
}

/// The files of git's refs, which a command can write.
fn git_refs(bytes: &[u8]) {
    refs::decode_loose(bytes);
    refs::decode_packed(bytes);
    let _ = reftable::Reflog::of("HEAD").add(bytes);
    let mut stack = reftable::Stack::default();
    if stack.add(bytes).is_ok() {
        let once = stack.refs.clone();
        assert_eq!(stack.add(bytes), Ok(()));
        assert_eq!(stack.refs, once, "a table says the same when it is added again");
    }
}

/// A table with a symbolic ref, a deletion and a branch, and a `packed-refs`.
fn git_refs_seeds() -> Vec<Vec<u8>> {
    let header = [&b"REFT\x01\0\x10\0"[..], &[0; 16]].concat();
    let records = [&b"\0\x23HEAD\0\x06refs/b\0\x30refs/a\0\x05\x09b\0"[..], &[1; 20]].concat();
    let length = (header.len() + 4 + records.len() + 5) as u8;
    let table = [&header[..], b"r\0\0", &[length], &records, b"\0\0\x1c\0\x01", &header, &[0; 44]].concat();
    let id = "a".repeat(40);
    vec![table, format!("# pack-refs with: peeled \n{id} refs/tags/a\n^{id}\n").into_bytes()]
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_check_holds_near_its_seeds() {
        for subject in super::SUBJECTS {
            subject.check_near_seeds();
        }
    }
}
