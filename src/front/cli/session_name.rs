//! The flag `--session`.

use anyhow::Result;
use cofferdam::{GlobalSandboxOptions, NamedSession};

use crate::front::api::options::holder;
use crate::front::stdio::print;

#[derive(Debug, clap::Args)]
pub(crate) struct SessionName {
    /// The session's name within the project
    #[arg(long = "session", id = "session", global = true, value_name = "NAME", default_value = NamedSession::DEFAULT)]
    pub(crate) name: String,
}

impl Default for SessionName {
    fn default() -> Self {
        Self { name: NamedSession::DEFAULT.to_owned() }
    }
}

impl SessionName {
    pub(crate) fn open(&self, options: GlobalSandboxOptions) -> Result<NamedSession> {
        Ok(NamedSession::new(options, &self.name, holder()?, print::notice)?)
    }
}
