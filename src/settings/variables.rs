//! The environment variables that choose and shape a sandbox.

use super::{Host, Layer, Origin, Sourced};
use crate::error::Result;

/// Highest first.
const PREFIXES: [&str; 3] = ["COFFERDAM", "QWEN", "GEMINI"];

pub(super) fn read(host: &Host) -> Result<Layer> {
    let first = |suffix: &str| {
        PREFIXES
            .into_iter()
            .map(|prefix| format!("{prefix}_{suffix}"))
            .find_map(|name| host.text(&name).map(|value| Sourced { value, origin: Origin::Variable(name) }))
    };
    let provider = first("SANDBOX")
        .map(|Sourced { value, origin }| match value.parse() {
            Ok(value) => Ok(Sourced { value, origin }),
            Err(error) => Err(crate::Error::at(error, origin)),
        })
        .transpose()?;
    let is_on = |value: &String| !["0", "false"].contains(&value.to_ascii_lowercase().as_str());
    let now = host
        .text("BUILD_SANDBOX")
        .filter(is_on)
        .map(|_| Sourced { value: (), origin: Origin::Variable("BUILD_SANDBOX".into()) });
    Ok(Layer {
        provider,
        build: super::Build { now, ..Default::default() },
        image: first("SANDBOX_IMAGE"),
        ..Layer::default()
    })
}
