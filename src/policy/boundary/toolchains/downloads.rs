//! Sending each tool's downloads to the project's package cache, and letting it read those of the host.
//!
//! Commands can write all of `~/.cache`, so nothing in it is ever the source of a mount.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cofferdam_base::files::read_limited;
use cofferdam_os::identity::Ids;
use cofferdam_protocol::SUPPORT;

use super::place::{in_private_home, parts};
use super::table::{Cache, Part, Place, TOOLCHAINS};
use crate::boundary::cached::{HOME_CACHE, HostLinks, Writable};
use crate::boundary::rules::{Effect, Exposure, PrivateFolder, Rule};
use crate::boundary::{Draft, Seed};

const WHY: &str = "it is replaced by the project's package cache";
/// In `~/.cache`, for the tools that keep their downloads elsewhere.
const OTHERS: &str = ".cofferdam";

/// What this sandbox can have.
#[derive(Clone, Copy)]
pub(in crate::boundary) struct Offer<'a> {
    /// The package cache on the host.
    pub(in crate::boundary) folder: &'a Path,
    pub(in crate::boundary) has_host_tools: bool,
    /// The user whose caches may get an overlay. Writes to one are lost, so it is for sandboxes that keep no downloads.
    pub(in crate::boundary) overlays_for: Option<u32>,
    pub(in crate::boundary) signs: &'a BTreeSet<&'static str>,
}

pub(in crate::boundary) fn add(draft: &mut Draft<'_>, offer: Offer<'_>) {
    let dot_cache = draft.home_inside.join(".cache");
    draft.caches.folders.insert(HOME_CACHE.into());
    if !draft.has_mounts {
        draft.seeds.push(Seed::Link { name: ".cache".into(), to: offer.folder.join(HOME_CACHE) });
    } else if draft.rules.exposure(&dot_cache) == Exposure::Private(PrivateFolder::Home) {
        draft.rules.add(&dot_cache, Rule::default(Effect::Replace(PrivateFolder::Cache(HOME_CACHE)), WHY));
        // It is another disk than the project's, and uv would warn of that.
        if draft.settings.host.variable("UV_LINK_MODE").is_none() && offer.signs.contains("pyproject.toml") {
            draft.set("UV_LINK_MODE", "copy");
        }
    } else if draft.rules.exposure(&dot_cache) == Exposure::Read {
        draft.set("XDG_CACHE_HOME", "/tmp/.cache");
    }
    for toolchain in TOOLCHAINS {
        let is_used = toolchain.signs.iter().any(|sign| offer.signs.contains(sign));
        for part in toolchain.parts {
            if let Part::Cache(cache) = part {
                add_cache(draft, cache, offer, is_used);
            }
        }
    }
    for part in parts() {
        if let Part::SharedOutput { file, mark, variable } = part {
            move_shared_output(draft, file, mark, variable);
        }
        if let Part::Lock(place, to) = part
            && let Some(name) = name_in_home(draft, place, offer)
            && draft
                .seeds
                .iter()
                .any(|seed| matches!(seed, Seed::Link { name: it, .. } if it.parent() == name.parent()))
        {
            draft.seeds.push(Seed::Link { name, to: to.into() });
        }
    }
}

fn move_shared_output(draft: &mut Draft<'_>, file: &str, mark: &str, variable: &'static str) {
    let has_mark = |folder: &Path| {
        read_limited(&folder.join(file), 1 << 20).is_ok_and(|text| String::from_utf8_lossy(&text).contains(mark))
    };
    let is_read_only_root = |folder: &PathBuf| draft.rules.exposure(folder) == Exposure::Read && has_mark(folder);
    if draft.settings.enclosing_folders().iter().any(is_read_only_root)
        && draft.settings.host.variable(variable).is_none()
        && !has_mark(&draft.settings.workspace)
    {
        draft.set(variable, draft.home_inside.join(".cache").join(OTHERS).join(variable.to_lowercase()));
    }
}

/// Where in the private home the tool looks for `place`, if it looks there.
fn name_in_home(draft: &Draft<'_>, place: Place, offer: Offer<'_>) -> Option<PathBuf> {
    if !draft.has_mounts {
        return place.usual();
    }
    let home = draft.settings.host.home().unwrap_or_else(|| draft.home_inside.clone());
    let path = if offer.has_host_tools { place.on(&draft.settings.host)? } else { home.join(place.usual()?) };
    let inside = path.strip_prefix(home).ok().filter(|name| name.starts_with(".cache"));
    let is_cached = |name: &&Path| {
        draft.rules.exposure(&draft.home_inside.join(name)) == Exposure::Private(PrivateFolder::Cache(HOME_CACHE))
    };
    inside.filter(is_cached).map(Path::to_owned).or_else(|| in_private_home(draft, &path))
}

fn add_cache(draft: &mut Draft<'_>, cache: &Cache, offer: Offer<'_>, is_used: bool) {
    let (host, Place(variable, usual, _)) = (&draft.settings.host, cache.place);
    let on_host = cache.place.on(host).filter(|_| offer.has_host_tools);
    if on_host
        .as_ref()
        .is_some_and(|path| path.starts_with(&draft.settings.top) || draft.rules.exposure(path) == Exposure::Write)
    {
        return;
    }
    let found = on_host
        .as_ref()
        .and_then(|path| draft.showable(path))
        .filter(|found| !draft.rules.has_chosen_denial(&found.real));
    let is_linked = is_used && (!cache.linked.is_empty() || cache.shared_by.is_some());
    let in_home = name_in_home(draft, cache.place, offer);
    let is_owned = |path: &Path| path.metadata().is_ok_and(|it| Some(Ids::owning(&it).uid) == offer.overlays_for);

    let folder = match (&found, in_home) {
        // Where it is linked at other times, the project's own folder has links that would lead nowhere.
        (Some(found), _) if !is_linked && is_owned(&found.real) => {
            draft.rules.add(&found.real, Rule::default(Effect::Cache, "it belongs to one of your toolchains"));
            draft.alias(&found.name, &found.real);
            if cache.linked.is_empty() {
                draft.caches.folders.insert(cache.name.into());
                draft.caches.layers.insert(found.real.clone(), cache.name);
            }
            return;
        }
        (Some(found), in_home)
            if draft.has_mounts && (in_home.is_none() || (cache.linked.is_empty() && draft.has_overlays)) =>
        {
            draft.rules.add(&found.real, Rule::default(Effect::Replace(PrivateFolder::Cache(cache.name)), WHY));
            draft.alias(&found.name, &found.real);
            PathBuf::from(cache.name)
        }
        (_, Some(name)) => link_from_home(draft, cache, name, is_used),
        (_, None) if host.path(variable).is_some() && offer.has_host_tools => {
            let moved = if usual.is_empty() { Path::new(".cache").join(cache.name) } else { usual.into() };
            draft.set(variable, draft.home_inside.join(&moved));
            link_from_home(draft, cache, moved.join(cache.place.2).components().collect(), is_used)
        }
        (_, None) => return,
    };
    if !draft.has_mounts && host.path(variable).is_some() && !usual.is_empty() {
        draft.set(variable, draft.home_inside.join(usual));
    }
    if folder == Path::new(cache.name) {
        draft.caches.folders.insert(folder.clone());
    }
    let Some(source) = found.map(|found| found.real).filter(|_| is_linked) else { return };
    let shown_at = if draft.has_mounts {
        draft.shown_in_support.push((Path::new("host").join(cache.name), source.clone()));
        Path::new(SUPPORT).join("host").join(cache.name)
    } else {
        draft.rules.add(&source, Rule::default(Effect::Read, "it belongs to one of your toolchains"));
        source.clone()
    };
    match cache.shared_by {
        Some(variable) => draft.set(variable, shown_at),
        None => {
            let (folder, patterns, rewritten) = (Writable::InCache(folder), cache.linked, cache.rewritten);
            draft.caches.links.push(HostLinks { folder, source, shown_at, patterns, rewritten });
        }
    }
}

/// Has `name` in the private home lead into the package cache, and returns its folder there.
fn link_from_home(draft: &mut Draft<'_>, cache: &Cache, name: PathBuf, is_used: bool) -> PathBuf {
    if let Ok(rest) = name.strip_prefix(".cache") {
        return Path::new(HOME_CACHE).join(rest);
    }
    let within = Path::new(OTHERS).join(cache.name);
    // Each costs the start some time. These are also run by themselves, outside any project of theirs.
    if is_used || ["npm", "cargo", "go"].contains(&cache.name) {
        draft.seeds.push(Seed::Link { name, to: draft.home_inside.join(".cache").join(&within) });
        draft.caches.folders.insert(Path::new(HOME_CACHE).join(&within));
    }
    Path::new(HOME_CACHE).join(within)
}
