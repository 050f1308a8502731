//! What the user asked for, in options, variables and files, resolved into one value with origins.

pub(crate) mod authorship;
mod canonical;
mod dialect;
mod directive;
mod engine;
mod host;
mod layer;
mod limits;
mod mode;
mod network;
mod options;
mod origin;
mod policy;
mod reeboot;
mod resolve;
mod resolved;
mod rule_file;
mod rule_search;
pub(crate) mod seatbelt;
mod sources;
mod spelled;
pub(crate) mod tree;
pub(crate) mod trust;
mod values;
pub(crate) mod writable;

pub use dialect::Skipped;
#[cfg(any(test, fuzzing))]
pub(crate) use dialect::dotenv;
pub(crate) use engine::{Build, Dockerfile, RunFlags};
pub(crate) use host::Host;
pub(crate) use layer::Layer;
pub use limits::{Cpus, Memory};
pub(crate) use limits::{DEFAULT_PIDS, Limits};
pub use mode::Mode;
pub(crate) use network::{Connections, HostName};
pub use network::{Domain, HostAlias, Publication};
pub use options::GlobalSandboxOptions;
pub(crate) use options::WholeOptions;
pub(crate) use origin::{Origin, Sourced};
pub use policy::ExecutionPolicy;
pub(crate) use policy::{EnvRule, PathEffect, PathRule};
pub use reeboot::{McpProfile, McpServer};
pub(crate) use resolved::Settings;
pub(crate) use rule_file::{AllowRule, ListAllowRules, RuleFile, RulePath, Tier};
pub use trust::Trust;
pub use values::{Fallback, Network, ProviderChoice, ProviderKind, User, parse_duration};
