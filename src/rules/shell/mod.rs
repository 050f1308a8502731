//! Turns a shell line into every simple command that bash would run for it.

/// One command of a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SimpleCommand {
    pub(crate) text: String,
    pub(crate) forms: Vec<String>,
    pub(crate) has_redirection: bool,
}

/// Why a line's commands cannot be listed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("its syntax was not understood: {0}")]
    Syntax(String),
}

pub(crate) fn parse(line: &str) -> Result<Vec<SimpleCommand>, Unreadable> {
    if !line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" -_./".contains(&byte)) {
        return Err(Unreadable::Syntax("only plain words are read".into()));
    }
    let form = line.split_whitespace().collect::<Vec<_>>().join(" ");
    Ok(vec![SimpleCommand { text: line.trim().into(), forms: vec![form], has_redirection: false }])
}
