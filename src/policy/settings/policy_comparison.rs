//! Compares policies: whether a command fits in its session's sandbox, and whether a new policy takes access away.

use super::{Connections, EnvFiles, ExecutionPolicy, Network, PathEffect, PathRule};

impl ExecutionPolicy {
    /// Whether `session` already says everything that this does.
    #[doc(hidden)]
    pub fn is_part_of(&self, session: &Self) -> bool {
        self.fits_in(session) && self.env.iter().all(|rule| session.env.iter().any(|it| it.value == rule.value))
    }

    /// Whether a command with this policy can run in the sandbox of a session that has `session`.
    #[doc(hidden)]
    pub fn fits_in(&self, session: &Self) -> bool {
        (!self.is_read_only() || session.is_read_only())
            && (!self.forbids_gitignored() || session.forbids_gitignored())
            && self.env_files.as_ref().is_none_or(|given| given.value == session.env_file_treatment())
            && self.keeps_no_more_values_than(session)
            && self.has_network_of(session)
            && self.paths.iter().all(|rule| session.has_path_rule(rule))
    }

    /// Whether a command with this policy asks for no other connections than its session has.
    #[doc(hidden)]
    pub fn has_network_of(&self, session: &Self) -> bool {
        self.stated_network().is_none_or(|given| given.value == session.effective_network())
            && self.credentials_are_part_of(session)
            && self.connections.is_part_of(&session.connections)
    }

    /// Whether this keeps commands from reading or reaching something that `earlier` let them, or takes back a grant.
    #[doc(hidden)]
    pub fn revokes_access_of(&self, earlier: &Self) -> bool {
        !self.keeps_network_kind_of(earlier)
            || !earlier.credentials_are_part_of(self)
            || !self.keeps_connections_of(earlier)
            || (self.is_read_only() && !earlier.is_read_only())
            || (self.forbids_gitignored() && !earlier.forbids_gitignored())
            || (self.env_file_treatment() == EnvFiles::Forbidden && earlier.env_file_treatment() == EnvFiles::Masked)
            || !earlier.keeps_no_more_values_than(self)
            || earlier.paths.iter().any(|rule| rule.effect.is_grant() && !self.has_path_rule(rule))
            || self.paths.iter().any(|rule| rule.effect == PathEffect::Forbid && !earlier.has_path_rule(rule))
    }

    /// Whether this keeps commands from reading or writing some path that `other` lets them.
    #[doc(hidden)]
    pub fn denies_more_than(&self, other: &Self) -> bool {
        let same_network =
            Self { network: other.network.clone(), connections: other.connections.clone(), ..self.clone() };
        same_network.revokes_access_of(other) || self.protects_more_than(other)
    }

    #[doc(hidden)]
    pub fn protects_more_than(&self, earlier: &Self) -> bool {
        self.paths.iter().any(|rule| rule.effect == PathEffect::Protect && !earlier.has_path_rule(rule))
    }

    /// Whether the kind of network is the same as in `earlier`, or wider.
    fn keeps_network_kind_of(&self, earlier: &Self) -> bool {
        let before = earlier.effective_network();
        let now = self.effective_network();
        before == now || before == Network::None || (before == Network::Allowlist && now == Network::Open)
    }

    /// Whether every connection that `earlier` grants is still granted, and no domain is newly denied.
    fn keeps_connections_of(&self, earlier: &Self) -> bool {
        // Denials compare in the opposite direction to grants, so the two sides swap them.
        let part = Connections { denied: self.connections.denied.clone(), ..earlier.connections.clone() };
        let whole = Connections { denied: earlier.connections.denied.clone(), ..self.connections.clone() };
        part.is_part_of(&whole)
    }

    /// Whether `other` lets commands use every secret and key that this does.
    fn credentials_are_part_of(&self, other: &Self) -> bool {
        let has_secrets = self.secrets.iter().all(|route| other.secrets.iter().any(|it| it.value == route.value));
        let has_ssh_agent = match self.used_ssh_agent() {
            Some(agent) => other.used_ssh_agent().is_some_and(|it| it.value == agent.value),
            None => true,
        };
        has_secrets && has_ssh_agent
    }

    fn keeps_no_more_values_than(&self, other: &Self) -> bool {
        self.env_keep.iter().all(|name| other.env_keep.iter().any(|it| it.value == name.value))
    }

    /// Ignores the rule's origin.
    fn has_path_rule(&self, rule: &PathRule) -> bool {
        self.paths.iter().any(|own| *own == PathRule { origin: own.origin.clone(), ..rule.clone() })
    }
}
