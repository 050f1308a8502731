//! Asking the live session first, for the subcommands that describe one.

use anyhow::Result;
use cofferdam::{ErrorKind, GlobalSandboxOptions, NamedSession};

use crate::front::cli::session_name::SessionName;
use crate::front::stdio::print;

/// None if the answer is to be that of a new session with these options.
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
