//! Lists a command's *forms*: its text after each layer is removed, such as quoting, assignments or a wrapper.
//! `A=1 sudo /bin/rm x` has the forms `sudo /bin/rm x`, `/bin/rm x` and `rm x`, besides itself.

use std::borrow::Cow;
use std::collections::VecDeque;

use cofferdam_os::names::SYSTEM;

use super::wrappers::{self, Inner};
use super::{Budget, MAX_WRAPPERS, Result, Unreadable};

#[derive(Default)]
pub(super) struct Unwrapped {
    pub(super) forms: Vec<String>,
    pub(super) scripts: Vec<String>,
    /// Whether a layer is a shell that reads its script from its input.
    pub(super) runs_input: bool,
}

pub(super) fn unwrap_layers(
    assignments: &[String],
    words: Vec<String>,
    files: &str,
    budget: &mut Budget,
) -> Result<Unwrapped> {
    let mut unwrapped = Unwrapped::default();
    let mut add = |words: &[String]| {
        let mut form = words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
        form.push_str(if words.is_empty() { files.trim_start() } else { files });
        budget.spend_bytes(form.len())?;
        if !form.is_empty() && !unwrapped.forms.contains(&form) {
            unwrapped.forms.push(form);
        }
        Ok(())
    };
    if !assignments.is_empty() {
        add(&[assignments, &words].concat())?;
    }
    let mut pending = VecDeque::from([words]);
    let mut layers = 0;
    while let Some(mut words) = pending.pop_front() {
        if layers > MAX_WRAPPERS {
            return Err(Unreadable::TooManyWrappers);
        }
        layers += 1;
        add(&words)?;
        let Some(program) = words.first_mut() else { continue };
        if let Some((_, name)) = program.rsplit_once('/').filter(|(_, name)| !name.is_empty()) {
            *program = name.into();
            add(&words)?;
        }
        if let Some(name) = unix_name(&words[0]) {
            words[0] = name;
            add(&words)?;
        }
        if wrappers::is_other_shell(&words[0], &words[1..]) {
            return Err(Unreadable::OtherShell);
        }
        for inner in wrappers::inner_commands(&words[0], &words[1..]) {
            match inner {
                Inner::Command(words) => pending.push_back(words),
                Inner::Script(script) => unwrapped.scripts.push(script),
                Inner::Input => unwrapped.runs_input = true,
            }
        }
    }
    Ok(unwrapped)
}

/// Windows finds `git` as `C:\Git\GIT.EXE` too. Returns the plain name, or `None` if `program` is plain already.
fn unix_name(program: &str) -> Option<String> {
    let lower = program.rsplit('\\').next()?.to_ascii_lowercase();
    let stem = [".exe", ".com", ".cmd", ".bat"].iter().find_map(|ending| lower.strip_suffix(ending));
    let name = match stem {
        Some(stem) => stem,
        None if SYSTEM.is_windows() => &lower,
        None => return None,
    };
    if name == program { None } else { Some(name.to_owned()) }
}

/// Quotes a word that would not read as one word. Globs and `~` stay bare, as rules spell them.
pub(super) fn quote(word: &str) -> Cow<'_, str> {
    let is_syntax = |char| matches!(char, '|' | '&' | ';' | '(' | ')' | '<' | '>' | '\'' | '"' | '\\' | '$' | '`');
    if word.is_empty() || word.starts_with('#') || word.contains(|char: char| char.is_whitespace() || is_syntax(char)) {
        format!("'{}'", word.replace('\'', r"'\''")).into()
    } else {
        word.into()
    }
}
