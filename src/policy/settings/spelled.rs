//! What a caller has asked for, spelled as on a command line.

use std::fmt::Display;

use super::{EnvRule, Layer, Origin, Sourced};

impl Layer {
    /// The path, network and environment options. No variable's value is shown.
    pub fn policy_options(&self) -> Vec<String> {
        let (policy, connections) = (&self.policy, &self.policy.connections);
        let mut words = Words::default();
        [&policy.read_only, &policy.gitignored]
            .into_iter()
            .flatten()
            .filter(|it| it.value)
            .for_each(|it| words.add(&it.origin, ""));
        policy.paths.iter().for_each(|rule| words.add(&rule.origin, rule));
        words.all(&policy.env_files);
        words.all(&policy.network);
        words.all(connections.allowed.iter().chain(&connections.denied));
        words.all(&policy.secrets);
        policy.used_ssh_agent().iter().for_each(|it| words.add(&it.origin, ""));
        words.all(&connections.host_ports);
        words.all(&connections.aliases);
        words.all(&connections.published);
        for Sourced { value: EnvRule::Pass(name) | EnvRule::Set(name, _) | EnvRule::Remove(name), origin } in
            &policy.env
        {
            words.add(origin, name.display());
        }
        words.0
    }

    /// Those, and the others that shape a sandbox.
    pub fn options(&self) -> Vec<String> {
        let mut words = Words(self.policy_options());
        words.all(&self.limits.memory);
        words.all(&self.limits.cpus);
        words.all(&self.limits.pids);
        words.all(&self.user);
        self.fresh.iter().filter(|it| it.value).for_each(|it| words.add(&it.origin, ""));
        self.remote.asked_sync().iter().for_each(|it| words.add(&it.origin, ""));
        words.all(&self.remote.fetch);
        words.all(self.remote.kube_context.iter().chain(&self.remote.kube_namespace));
        self.track.iter().for_each(|it| words.add(&it.origin, ""));
        words.0
    }
}

#[derive(Default)]
struct Words(Vec<String>);

impl Words {
    /// What a file says is not the caller's doing.
    fn add(&mut self, origin: &Origin, value: impl Display) {
        match origin {
            Origin::Option(flag) => self.0.push(format!("{flag} {value}").trim_end().to_owned()),
            Origin::Variable(name) => self.0.push(format!("{name}: {value}")),
            Origin::Default | Origin::File(_) | Origin::Line(..) => {}
        }
    }

    fn all<'a, T: Display + 'a>(&mut self, given: impl IntoIterator<Item = &'a Sourced<T>>) {
        given.into_iter().for_each(|it| self.add(&it.origin, &it.value));
    }
}
