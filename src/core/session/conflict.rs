//! Whether a later call asks for something that its live session cannot become.

use std::fmt::Display;

use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_policy::settings::{GlobalSandboxOptions, Layer, Origin, ProviderChoice, Remote, Settings, Sourced};

use crate::state::folder::SessionInfo;
use crate::state::sockets::stop_command;

pub(crate) fn check(call: &Layer, settings: &Settings, live: &SessionInfo) -> Result<()> {
    if let Some(asked) = &call.provider {
        let is_met = asked.value == ProviderChoice::Auto
            && settings.provider() != cofferdam_policy::settings::ProviderKind::None.into()
            || asked.value == settings.provider()
            || cofferdam_providers::candidates(asked.value, settings).contains(&live.provider);
        if !is_met {
            return Err(differs(live, "provider", Some(live.provider), asked));
        }
    }
    let held = &settings.values;
    let is_image_in_use = |asked: &Sourced<String>| Some(&asked.value) == live.image.as_ref();
    if !call.image.as_ref().is_some_and(is_image_in_use) {
        same(live, "image", &held.image, &call.image)?;
    }
    same(live, "memory limit", &held.limits.memory, &call.limits.memory)?;
    same(live, "processor limit", &held.limits.cpus, &call.limits.cpus)?;
    same(live, "process limit", &held.limits.pids, &call.limits.pids)?;
    same(live, "proxy command", &held.proxy_command, &call.proxy_command)?;
    let runtime = |layer: &Layer| {
        let flags = layer.run_flags.as_ref()?;
        Some(Sourced { value: flags.value.runtime.clone()?, origin: flags.origin.clone() })
    };
    same(live, "runtime", &runtime(held), &runtime(call))?;
    if !live.is_copy {
        let asked = call.remote.asked_sync();
        if asked.is_some_and(|it| live.provider.is_engine() || matches!(it.origin, Origin::Option(_))) {
            return Err(refusal(live, "with the project mounted, and not copied"));
        }
    } else if let Some(new) =
        call.remote.fetch.iter().find(|it| held.remote.fetch.iter().all(|old| old.value != it.value))
    {
        return Err(refusal(live, format_args!("without --fetch {}", new.value)));
    }
    same(live, "Kubernetes context", &held.remote.kube_context, &call.remote.kube_context)?;
    same(live, "Kubernetes namespace", &held.remote.kube_namespace, &call.remote.kube_namespace)?;
    same(live, "freshness", &held.fresh, &call.fresh)?;
    same(live, "user", &held.user, &call.user)
}

/// A session of a subfolder alone would leave out the denials at the top.
pub(super) fn check_top(options: &GlobalSandboxOptions, settings: &Settings, live: &SessionInfo) -> Result<()> {
    if settings.top == settings.workspace && options.top(&settings.workspace)? != settings.top {
        return Err(refusal(live, "without the repository around this folder"));
    }
    Ok(())
}

/// `-s` asks for a sandbox, of whatever kind.
pub(super) fn check_switch(options: &GlobalSandboxOptions, live: &SessionInfo) -> Result<()> {
    if options.switched_on && !cofferdam_providers::abilities_of(live.provider).confines() {
        return Err(differs(live, "provider", Some(live.provider), &Sourced::option("--sandbox", "a sandbox")));
    }
    Ok(())
}

/// Whether a session can follow its changed settings by replacing its sandbox.
pub(super) fn check_reload(old: &Settings, new: &Settings, live: &SessionInfo) -> Result<()> {
    fn value<T>(given: &Option<Sourced<T>>) -> Option<&T> {
        given.as_ref().map(|given| &given.value)
    }
    let (was, is) = (&old.values, &new.values);
    let candidates = |settings: &Settings| cofferdam_providers::candidates(settings.provider(), settings);
    let place = |layer: &Layer| {
        let Remote { kube_context, kube_namespace, pod_template, .. } = &layer.remote;
        (layer.remote.asked_sync().is_some(), [kube_context, kube_namespace, pod_template].map(|it| value(it).cloned()))
    };
    let is_same_image =
        value(&was.image) == value(&is.image) && value(&was.build.dockerfile) == value(&is.build.dockerfile);
    let changed = if candidates(old) != candidates(new) && !candidates(new).contains(&live.provider) {
        "provider"
    } else if live.provider.has_image() && !is_same_image {
        "image"
    } else if place(was) != place(is) {
        "place for the project"
    } else if (value(&was.user), value(&was.engine_root)) != (value(&is.user), value(&is.engine_root)) {
        "user"
    } else if value(&was.proxy_command) != value(&is.proxy_command) {
        "proxy command"
    } else {
        return cofferdam_providers::check(live.provider, new);
    };
    Err(refusal(live, format_args!("with another {changed} than its settings now call for")))
}

fn same<T: PartialEq + Display>(
    live: &SessionInfo,
    what: &str,
    held: &Option<Sourced<T>>,
    asked: &Option<Sourced<T>>,
) -> Result<()> {
    let held = held.as_ref().map(|held| &held.value);
    match asked {
        Some(asked) if Some(&asked.value) != held => Err(differs(live, what, held, asked)),
        _ => Ok(()),
    }
}

fn differs(live: &SessionInfo, what: &str, held: Option<impl Display>, asked: &Sourced<impl Display>) -> Error {
    let held = held.map_or_else(|| format!("no {what} set"), |held| format!("{what} {held}"));
    refusal(live, format_args!("with {held}, but {} asks for {}", asked.origin, asked.value))
}

pub fn refusal(live: &SessionInfo, how: impl Display) -> Error {
    let Some(name) = live.name.as_deref() else {
        return Error::new(ErrorKind::Conflict, format_args!("the session is running {how}"))
            .with_remedy("start a new one");
    };
    Error::new(ErrorKind::Conflict, format_args!("the session {name:?} is running {how}"))
        .with_remedy(format_args!("end it with `{}`, or name another with --session", stop_command(name)))
}
