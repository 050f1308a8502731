//! The user's own toolchains, for sandboxes with the host's tools: programs are read-only, writes to
//! caches never reach the host, and credentials stay out.

use std::path::{Path, PathBuf};

use super::rules::{Effect, Rule};
use super::{Draft, Seed, path};
use crate::files::read_limited;
use crate::os::identity::Ids;

/// The variable that may move each, and its usual place in the home folder.
const PROGRAMS: &[(&str, &str)] = &[
    ("RUSTUP_HOME", ".rustup"),
    ("NVM_DIR", ".nvm"),
    ("PYENV_ROOT", ".pyenv"),
    ("RBENV_ROOT", ".rbenv"),
    ("VOLTA_HOME", ".volta"),
    ("ASDF_DATA_DIR", ".asdf"),
    ("MISE_DATA_DIR", ".local/share/mise"),
    ("FNM_DIR", ".local/share/fnm"),
    ("PIPX_HOME", ".local/share/pipx"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
    ("UV_TOOL_DIR", ".local/share/uv/tools"),
    ("SDKMAN_CANDIDATES_DIR", ".sdkman/candidates"),
];
const PREFIX_VARIABLES: [&str; 4] = ["CONDA_PREFIX", "GOROOT", "JAVA_HOME", "VIRTUAL_ENV"];

const CACHES: &[(&str, &str)] = &[
    ("PIP_CACHE_DIR", ".cache/pip"),
    ("UV_CACHE_DIR", ".cache/uv"),
    ("GOCACHE", ".cache/go-build"),
    ("npm_config_cache", ".npm"),
];

/// What the programs in a `bin` folder need from beside it.
const BESIDE_BIN: [&str; 6] = ["lib", "lib64", "libexec", "include", "pyvenv.cfg", "share"];

/// Whether caches can be mounted so that writes stay in the sandbox, and for which user.
#[derive(Clone, Copy)]
pub(super) struct Overlays(pub(super) Option<u32>);

struct Toolchains<'a, 'b> {
    draft: &'a mut Draft<'b>,
    home: &'a Path,
    overlays: Overlays,
}

pub(super) fn grant(draft: &mut Draft<'_>, home: &Path, overlays: Overlays) {
    let host = &draft.settings.host;
    let mut tools = Toolchains { draft, home, overlays };
    let folders = PROGRAMS.iter().filter_map(|(variable, usual)| host.path_or_home(variable, usual));
    for folder in folders.chain(PREFIX_VARIABLES.into_iter().filter_map(|variable| host.path(variable))) {
        tools.add(&folder, Effect::Read);
    }
    host.search_path().for_each(|folder| tools.add_search_folder(&folder));
    for (variable, usual) in CACHES {
        let is_mounted = host.path_or_home(variable, usual).is_some_and(|cache| tools.add_cache(&cache));
        if !is_mounted && host.path(variable).is_some_and(|cache| !cache.starts_with(&tools.draft.settings.workspace)) {
            tools.point_home(variable, usual);
        }
    }
    tools.add_go();
    tools.add_cargo();
}

impl Toolchains<'_, '_> {
    /// Returns whether the path is now visible.
    fn add(&mut self, path: &Path, effect: Effect) -> bool {
        let Some(path) = path.exists().then(|| path::resolve(path).ok()).flatten() else { return false };
        let workspace = &self.draft.settings.workspace;
        let is_too_wide =
            self.home.starts_with(&path.real) || workspace.starts_with(&path.real) || path.real == Path::new("/tmp");
        if is_too_wide || path.links.iter().chain([&path.real]).any(|step| step.starts_with(workspace)) {
            return false;
        }
        // A command could have made such a link, to choose for itself what the next sandbox shows.
        let places = self.draft.settings.host.writable_places();
        if path.links.iter().any(|link| {
            places.hold(link).unwrap_or(true) && places.could_have_changed(link).map_or(true, |place| place.is_some())
        }) {
            return false;
        }
        if effect == Effect::Cache || !self.draft.rules.exposure(&path.real).shows_host() {
            self.draft.rules.add(&path.real, Rule::default(effect, "it belongs to one of your toolchains"));
        }
        self.draft.alias(&path.name, &path.real);
        true
    }

    fn add_search_folder(&mut self, folder: &Path) {
        if self.draft.rules.exposure(folder).shows_host() || !self.add(folder, Effect::Read) {
            return;
        }
        if let Some(prefix) = folder.parent().filter(|prefix| folder.ends_with("bin") && prefix.parent().is_some()) {
            // In these two, `share` is everybody's data.
            let is_personal = prefix == self.home || prefix.ends_with(".local");
            for name in BESIDE_BIN.into_iter().filter(|name| !(is_personal && *name == "share")) {
                self.add(&prefix.join(name), Effect::Read);
            }
        }
    }

    /// An overlay is writable only by the owner of the files under it.
    fn add_cache(&mut self, cache: &Path) -> bool {
        cache.metadata().is_ok_and(|found| Some(Ids::owning(&found).uid) == self.overlays.0)
            && self.add(cache, Effect::Cache)
    }

    fn point_home(&mut self, variable: &str, place: &str) {
        self.draft.set(variable, self.draft.home_inside.join(place));
    }

    fn add_go(&mut self) {
        let host = &self.draft.settings.host;
        let modules = host.path("GOMODCACHE").or_else(|| Some(host.path_or_home("GOPATH", "go")?.join("pkg/mod")));
        let Some(modules) = modules.filter(|modules| modules.is_dir() && !self.add_cache(modules)) else { return };
        let downloads = modules.join("cache/download");
        if self.add(&downloads, Effect::Read) {
            // Go reads a download cache as it would a proxy, and unpacks into a cache of its own.
            let further = host.text("GOPROXY").filter(|list| !super::secrets::holds_secret(list));
            let further = further.unwrap_or_else(|| "direct".to_owned());
            self.draft.set("GOPROXY", format!("file://{},{further}", downloads.display()));
            self.point_home("GOMODCACHE", ".cache/go-mod");
        }
    }

    fn add_cargo(&mut self) {
        const STAND_IN: &str = ".cache/cargo";
        let host = &self.draft.settings.host;
        let cargo = host.path_or_home("CARGO_HOME", ".cargo").and_then(|cargo| cargo.canonicalize().ok());
        let Some(cargo) = cargo.filter(|cargo| !cargo.starts_with(&self.draft.settings.workspace)) else { return };
        for name in ["credentials", "credentials.toml"] {
            self.draft.rules.add(cargo.join(name), Rule::default(Effect::Forbid, "it holds credentials"));
        }
        let config = cargo.join("config.toml");
        let is_safe = read_limited(&config, 1 << 20).is_ok_and(|text| {
            let text = String::from_utf8_lossy(&text);
            !text.contains("token") && !super::secrets::holds_secret(&text)
        });
        let mut linked: Vec<_> =
            Some(config).filter(|config| is_safe && self.add(config, Effect::Read)).into_iter().collect();
        let (registry, git) = (cargo.join("registry"), cargo.join("git"));
        if [&registry, &git].into_iter().filter(|cache| cache.exists()).all(|cache| self.add_cache(cache)) {
            return;
        }
        // Without overlays, cargo gets a home of links: it can add to the cache, and unpack from it.
        self.add(&registry, Effect::Read);
        self.add(&git, Effect::Read);
        linked.extend(children(&registry.join("index")).iter().flat_map(|index| children(index)));
        linked.extend(children(&git.join("db")));
        let seeds = linked.iter().filter_map(|to| Some((Path::new(STAND_IN).join(to.strip_prefix(&cargo).ok()?), to)));
        self.draft.seeds.extend(seeds.map(|(name, to)| Seed::Link { name, to: to.clone() }));
        for cache in children(&registry.join("cache")) {
            let name = Path::new(STAND_IN).join(cache.strip_prefix(&cargo).unwrap_or(&cache));
            self.draft.rust_seeds.push(Seed::Links { name, to: cache });
        }
        self.point_home("CARGO_HOME", STAND_IN);
    }
}

fn children(folder: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
