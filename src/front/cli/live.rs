//! Asking the live session first, for the subcommands that describe one.

use anyhow::Result;
use cofferdam::{ErrorKind, GlobalSandboxOptions, NamedSession};

use crate::front::cli::session_name::SessionName;
use crate::front::stdio::print;

/// Puts `question` to the live session. None if the caller should describe a new session with `options` instead.
pub(crate) async fn ask<T>(
    name: &SessionName,
    options: &GlobalSandboxOptions,
    question: impl AsyncFnOnce(&NamedSession) -> cofferdam::Result<Option<T>>,
) -> Result<Option<T>> {
    match question(&name.open(options.clone())?).await {
        Err(refusal) if refusal.kind() == ErrorKind::Conflict => {
            print::remark(format_args!("this describes a new session, since {refusal}"));
            Ok(None)
        }
        answer => Ok(answer?),
    }
}
