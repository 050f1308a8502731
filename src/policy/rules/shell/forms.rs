//! Spells a command out once for each layer that comes off it.

use std::borrow::Cow;
use std::collections::VecDeque;

use cofferdam_os::names::SYSTEM;

use super::wrappers::{self, Inner};
use super::{Budget, MAX_WRAPPERS, Result, Unreadable};

#[derive(Default)]
pub(super) struct Peeled {
    pub(super) forms: Vec<String>,
    pub(super) scripts: Vec<String>,
    /// Whether a layer is a shell that reads its script from its input.
    pub(super) runs_input: bool,
}

pub(super) fn peel(assignments: &[String], words: Vec<String>, files: &str, budget: &mut Budget) -> Result<Peeled> {
    let mut peeled = Peeled::default();
    let mut add = |words: &[String]| {
        let mut form = words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
        form.push_str(if words.is_empty() { files.trim_start() } else { files });
        budget.spend_bytes(form.len())?;
        if !form.is_empty() && !peeled.forms.contains(&form) {
            peeled.forms.push(form);
        }
        Ok(())
    };
    if !assignments.is_empty() {
        add(&[assignments, &words].concat())?;
    }
    let (mut waiting, mut layers) = (VecDeque::from([words]), 0);
    while let Some(mut words) = waiting.pop_front() {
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
        if let Some(name) = as_unix_names_it(&words[0]) {
            words[0] = name;
            add(&words)?;
        }
        if wrappers::is_other_shell(&words[0], &words[1..]) {
            return Err(Unreadable::OtherShell);
        }
        for inner in wrappers::inside(&words[0], &words[1..]) {
            match inner {
                Inner::Command(words) => waiting.push_back(words),
                Inner::Script(script) => peeled.scripts.push(script),
                Inner::Input => peeled.runs_input = true,
            }
        }
    }
    Ok(peeled)
}

/// Windows finds `git` as `C:\Git\GIT.EXE` too. None if this is no other spelling.
fn as_unix_names_it(program: &str) -> Option<String> {
    let lower = program.rsplit('\\').next()?.to_ascii_lowercase();
    let stem = [".exe", ".com", ".cmd", ".bat"].iter().find_map(|ending| lower.strip_suffix(ending));
    stem.or(SYSTEM.is_windows().then_some(&lower)).filter(|name| *name != program).map(str::to_owned)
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
