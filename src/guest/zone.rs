//! The host's time zone, in an image that has no file for it.

use std::path::Path;

use cofferdam_protocol::{Environment, SUPPORT, ZONE_FILE, ZONE_NAME, ZONES};

/// Has `TZ` name the host's own file, where the system would otherwise fall back to UTC.
pub(crate) fn use_hosts_if_missing(variables: &mut Environment) {
    let Some((_, zone)) = variables.iter_mut().find(|(name, _)| name == "TZ") else { return };
    let support = Path::new(SUPPORT);
    let Ok(name) = std::fs::read_to_string(support.join(ZONE_NAME)) else { return };
    if *zone == *name && !Path::new(ZONES).join(name.trim_start_matches(':')).exists() {
        *zone = format!(":{SUPPORT}/{ZONE_FILE}").into();
    }
}
