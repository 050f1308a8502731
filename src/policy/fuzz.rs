//! What must hold for any input to this crate's parsers.

use cofferdam_base::fuzz::{Subject, owned};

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

#[cfg(test)]
mod tests {
    #[test]
    fn each_check_holds_near_its_seeds() {
        for subject in super::SUBJECTS {
            subject.check_near_seeds();
        }
    }
}
