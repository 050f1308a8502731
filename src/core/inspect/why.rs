//! Explaining the boundary without starting a sandbox.

use std::path::Path;

use cofferdam_base::error::{Error, Result};
use cofferdam_base::remedy::Remedy;
use cofferdam_egress::{Answer, Judge, Target};
use cofferdam_policy::boundary::{
    Access, Accounts, Boundary, Explanation, Focus, ProjectFindings, Provenance, RootPowers, SessionContext, Tools,
    removed_variables,
};
use cofferdam_policy::rules::allow_rules;
use cofferdam_policy::settings::{
    EnvRule, GlobalSandboxOptions, HostName, Network, Origin, ProviderKind, SecretRoute, Settings, Sourced,
};
use cofferdam_providers::image;

/// What a session with these options could do with this absolute path, and why.
pub fn explain_path(options: &GlobalSandboxOptions, path: &Path) -> Result<Explanation> {
    explain_in(options, &Provenance::default(), path)
}

/// As [`explain_path`], for a session that knows which files its commands have made.
pub(crate) fn explain_in(options: &GlobalSandboxOptions, provenance: &Provenance, path: &Path) -> Result<Explanation> {
    let settings = Settings::resolve(options, allow_rules)?;
    let (boundary, _) = preview_with_survey(&settings, provenance, None)?;
    boundary.with_rule_for_absent(path)?.explain(path)
}

/// The boundary that the first choice of provider would get.
pub fn preview(settings: &Settings, focus: Option<&Focus>) -> Result<Boundary> {
    Ok(preview_with_survey(settings, &Provenance::default(), focus)?.0)
}

pub(super) fn preview_with_survey(
    settings: &Settings,
    provenance: &Provenance,
    focus: Option<&Focus>,
) -> Result<(Boundary, ProjectFindings)> {
    let provider =
        cofferdam_providers::candidates(settings.provider(), settings).first().copied().unwrap_or(ProviderKind::Linux);
    let is_host_image = settings.values.image.as_ref().is_some_and(|image| image.value == image::HOST);
    let mut abilities = cofferdam_providers::abilities_of(provider);
    let is_linux_image = provider == ProviderKind::Linux && cofferdam_providers::image_for_linux(settings).is_some();
    if (abilities.is_container && !is_host_image) || is_linux_image {
        abilities.tools = Tools::Image(Accounts::default());
    }
    // Which kind of root an engine has is known only once it is asked.
    if (abilities.is_container || is_linux_image) && abilities.root == RootPowers::None {
        abilities.root = RootPowers::Real;
    }
    let surroundings = SessionContext { focus, ..SessionContext::preview(&abilities, provenance) };
    Boundary::new(settings, &settings.values.policy, surroundings)
}

/// Whether a session with these options could connect to `HOST[:PORT]`, and why. The name is not
/// resolved, so an allowed one may still be refused for its address.
pub fn explain_host(options: &GlobalSandboxOptions, host: &str) -> Result<Explanation> {
    let unreadable = || Error::invalid(format_args!("{host:?} is not a host"), "write NAME[:PORT] or an IP address");
    let (host, port) = HostName::parse_with_port(host).ok_or_else(unreadable)?;
    let settings = Settings::resolve(options, allow_rules)?;
    let policy = &settings.values.policy;
    let target = Target { host, port };
    let judge = match &settings.values.provider {
        Some(given) if given.value == ProviderKind::None.into() => {
            Judge { network: Sourced { value: Network::Host, origin: given.origin.clone() }, lists: Default::default() }
        }
        _ => {
            let network = policy.chosen_network().unwrap_or(Sourced { value: Network::None, origin: Origin::Default });
            Judge { network, lists: policy.all_connections() }
        }
    };
    let mut ruling = judge.by_name(&target);
    let goes_to_target =
        |route: &SecretRoute| route.covers(&target.host) && target.port.is_none_or(|port| port == route.port());
    for Sourced { value: route, origin } in policy.secrets.iter().filter(|route| goes_to_target(&route.value)) {
        if ruling.answer == Answer::Allowed && judge.network.value != Network::Host {
            ruling.rule +=
                &format!("; on port {} it gets the secret {}{} ({origin})", route.port(), route.name, route.limits());
        }
    }
    let (access, remedy) = match ruling.answer {
        Answer::Allowed => (Access::Allowed, None),
        Answer::Refused { remedy } => (Access::Forbidden, Some(remedy)),
    };
    Ok(Explanation { target: target.to_string(), access, rule: ruling.rule, origin: ruling.origin.to_string(), remedy })
}

/// Whether commands under these options get the caller's variable `name`, and why.
pub fn explain_variable(options: &GlobalSandboxOptions, name: &str) -> Result<Explanation> {
    let settings = Settings::resolve(options, allow_rules)?;
    let caller = &settings.host.variables;
    let policy = &settings.values.policy;
    let boundary = preview(&settings, None)?;
    let routes: Vec<_> =
        policy.secrets.iter().filter(|route| route.value.name == name && boundary.abilities.confines()).collect();
    if let Some(first) = routes.first() {
        let hosts: Vec<_> = routes.iter().map(|route| route.value.domain.to_string()).collect();
        let rule =
            format!("commands get a placeholder, which becomes the secret in requests to {}", hosts.join(" and "));
        return Ok(Explanation {
            target: format!("${name}"),
            access: Access::Private,
            rule,
            origin: first.origin.to_string(),
            remedy: None,
        });
    }
    let given = boundary.environment(caller, &Vec::new(), policy, &settings.workspace)?;
    let inside = given.iter().find(|(it, _)| it == name).map(|(_, value)| value);
    let outside = caller.get(std::ffi::OsStr::new(name));
    let ruled = policy.env.iter().rfind(
        |rule| matches!(&rule.value, EnvRule::Pass(it) | EnvRule::Set(it, _) | EnvRule::Remove(it) if it == name),
    );
    let (access, rule) = match (inside, outside) {
        (Some(_), _) if ruled.is_some() => (Access::Allowed, "it is given by name"),
        (None, _) if ruled.is_some() && outside.is_some() => (Access::Forbidden, "it is removed by name"),
        (None, None) => (Access::Forbidden, "it is not set"),
        (Some(inside), Some(outside)) if inside == outside => (Access::Allowed, "it does not look like a secret"),
        (Some(_), _) => (Access::Private, "the sandbox has its own value, or yours without its login"),
        _ if removed_variables(caller, policy).iter().any(|it| it == name) => {
            (Access::Forbidden, "it may be a secret, or goes with one")
        }
        _ => (Access::Forbidden, "it names something that only the host has"),
    };
    let origin = ruled.map_or(&Origin::Default, |rule| &rule.origin);
    let remedy = (access != Access::Allowed).then(|| Remedy::words(format_args!("--env {name}")));
    Ok(Explanation { target: format!("${name}"), access, rule: rule.into(), origin: origin.to_string(), remedy })
}
