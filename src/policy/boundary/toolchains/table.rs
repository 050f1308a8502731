//! Where each toolchain keeps its programs, its downloads and its settings.

use std::path::Path;

use crate::boundary::cached::Rewritten;

/// The variable that may move a folder, its usual place in the home folder, and what is meant within it.
#[derive(Clone, Copy)]
pub(super) struct Place(pub(super) &'static str, pub(super) &'static str, pub(super) &'static str);

const fn home(usual: &'static str) -> Place {
    Place("", usual, "")
}

const fn moved(variable: &'static str, usual: &'static str) -> Place {
    Place(variable, usual, "")
}

/// Only its variable says where it is.
const fn named(variable: &'static str) -> Place {
    Place(variable, "", "")
}

#[derive(Clone, Copy)]
pub(super) enum Part {
    /// Read-only.
    Programs(Place),
    /// Each version in it is read-only, and commands can add their own.
    Versions(Place),
    /// Commands see what is installed, and can add to it for their session.
    Installs(Place),
    Cache(Cache),
    /// Commands get a copy without its secrets. A variable names the file itself, unless something is meant within.
    Settings(Place),
    /// As those, but it names programs of the host's, which an image lacks.
    HostSettings(Place),
    Credentials(Place),
    /// A lock that guards a cache from beside it, and a place for it in that cache.
    Lock(Place, &'static str),
    /// If a folder above the workspace has `file` with `mark` in it, the tool builds there, which is read-only.
    /// `variable` moves that into the package cache.
    SharedOutput {
        file: &'static str,
        mark: &'static str,
        variable: &'static str,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Cache {
    /// Its folder in the project's package cache.
    pub(super) name: &'static str,
    pub(super) place: Place,
    /// What the tool can use of the host's through links. See [`HostLinks`](crate::boundary::HostLinks).
    pub(super) linked: &'static [&'static str],
    pub(super) rewritten: Option<Rewritten>,
    /// The variable through which the tool can read the host's by itself.
    pub(super) shared_by: Option<&'static str>,
}

const fn cache(name: &'static str, place: Place, linked: &'static [&'static str]) -> Cache {
    Cache { name, place, linked, rewritten: None, shared_by: None }
}

pub(super) struct Toolchain {
    /// Files that show that a project uses it. Only then are the host's downloads linked, which takes time.
    pub(super) signs: &'static [&'static str],
    pub(super) parts: &'static [Part],
}

fn cargo_rewrites(file: &Path, lock: &str) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    // Without a lock file, Cargo may ask for the latest of any crate.
    let is_needed = || lock.is_empty() || lock.contains(&format!("name = \"{name}\""));
    name == "config.json" || (file.iter().any(|step| step == ".cache") && is_needed())
}

fn maven_rewrites(file: &Path, pom: &str) -> bool {
    let [name, version, artifact] = [0, 1, 2].map(|up| file.iter().nth_back(up).unwrap_or_default().to_string_lossy());
    name.starts_with("maven-metadata") || (version.ends_with("SNAPSHOT") && pom.contains(&format!("{artifact}<")))
}

use Part::{Cache as Downloads, Credentials, HostSettings, Installs, Lock, Programs, Settings, SharedOutput, Versions};

#[rustfmt::skip]
pub(super) const TOOLCHAINS: &[Toolchain] = &[
    Toolchain { signs: &["Cargo.toml"], parts: &[
        Programs(moved("RUSTUP_HOME", ".rustup")),
        Installs(Place("CARGO_HOME", ".cargo", "bin")),
        Downloads(Cache {
            rewritten: Some(Rewritten { list: "Cargo.lock", includes: cargo_rewrites }),
            ..cache("cargo", Place("CARGO_HOME", ".cargo", "registry"), &["cache/*/*", "src/*/*", "index/*/config.json", "index/*/.cache/**"])
        }),
        Downloads(cache("cargo-git", Place("CARGO_HOME", ".cargo", "git"), &["db/*", "checkouts/*/*"])),
        Lock(Place("CARGO_HOME", ".cargo", ".package-cache"), "registry/.package-cache"),
        SharedOutput { file: "Cargo.toml", mark: "[workspace", variable: "CARGO_TARGET_DIR" },
        HostSettings(Place("CARGO_HOME", ".cargo", "config.toml")),
        Credentials(Place("CARGO_HOME", ".cargo", "credentials")),
        Credentials(Place("CARGO_HOME", ".cargo", "credentials.toml")),
    ] },
    Toolchain { signs: &["pyproject.toml", "requirements.txt", "setup.py"], parts: &[
        Programs(moved("PYENV_ROOT", ".pyenv")),
        Programs(named("VIRTUAL_ENV")),
        Programs(named("CONDA_PREFIX")),
        Programs(home(".local/share/pypoetry")),
        Programs(home(".local/pipx")),
        Programs(Place("PIPX_HOME", ".local/share/pipx", "shared")),
        Programs(Place("PIXI_HOME", ".pixi", "envs")),
        Versions(moved("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python")),
        Installs(home(".local/bin")),
        Installs(moved("UV_TOOL_DIR", ".local/share/uv/tools")),
        Installs(Place("PIPX_HOME", ".local/share/pipx", "venvs")),
        Downloads(cache("pip", moved("PIP_CACHE_DIR", ".cache/pip"), &[])),
        Downloads(cache("uv", moved("UV_CACHE_DIR", ".cache/uv"), &[])),
        SharedOutput { file: "pyproject.toml", mark: "[tool.uv.workspace", variable: "UV_PROJECT_ENVIRONMENT" },
        Settings(moved("PIP_CONFIG_FILE", ".config/pip/pip.conf")),
        Settings(home(".pip/pip.conf")),
        Settings(moved("UV_CONFIG_FILE", ".config/uv/uv.toml")),
        Settings(home(".config/pypoetry/config.toml")),
        Settings(moved("CONDARC", ".condarc")),
    ] },
    Toolchain { signs: &[".pre-commit-config.yaml"], parts: &[
        Downloads(Cache {
            rewritten: Some(Rewritten { list: ".pre-commit-config.yaml", includes: |file, _| file.ends_with("db.db") }),
            ..cache("pre-commit", moved("PRE_COMMIT_HOME", ".cache/pre-commit"), &["repo*", "db.db"])
        }),
    ] },
    Toolchain { signs: &["package.json", "deno.json"], parts: &[
        Programs(moved("NVM_DIR", ".nvm")),
        Programs(moved("VOLTA_HOME", ".volta")),
        Programs(moved("FNM_DIR", ".local/share/fnm")),
        Programs(moved("NODENV_ROOT", ".nodenv")),
        Programs(Place("PNPM_HOME", ".local/share/pnpm", "global")),
        Programs(home(".config/yarn/global")),
        Programs(Place("BUN_INSTALL", ".bun", "install/global")),
        Installs(Place("BUN_INSTALL", ".bun", "bin")),
        Installs(Place("DENO_INSTALL", ".deno", "bin")),
        Downloads(cache("npm", moved("npm_config_cache", ".npm"), &[])),
        Downloads(cache("pnpm", Place("PNPM_HOME", ".local/share/pnpm", "store"), &[])),
        Downloads(cache("yarn", moved("YARN_CACHE_FOLDER", ".cache/yarn"), &["v*/npm-*"])),
        Downloads(cache("yarn-berry", home(".yarn/berry/cache"), &["*"])),
        Downloads(cache("bun", Place("BUN_INSTALL", ".bun", "install/cache"), &[])),
        Downloads(cache("corepack", moved("COREPACK_HOME", ".cache/node/corepack"), &["v*/*/*"])),
        Downloads(cache("node-gyp", home(".cache/node-gyp"), &["*"])),
        Settings(moved("NPM_CONFIG_USERCONFIG", ".npmrc")),
        Settings(home(".yarnrc")),
        Settings(home(".yarnrc.yml")),
        Settings(home(".config/pnpm/rc")),
        Settings(home(".bunfig.toml")),
    ] },
    Toolchain { signs: &["package.json", "pyproject.toml", "requirements.txt", "pom.xml"], parts: &[
        Downloads(cache("playwright", moved("PLAYWRIGHT_BROWSERS_PATH", ".cache/ms-playwright"), &["*"])),
        Downloads(cache("puppeteer", moved("PUPPETEER_CACHE_DIR", ".cache/puppeteer"), &["*/*"])),
        Downloads(cache("cypress", moved("CYPRESS_CACHE_FOLDER", ".cache/Cypress"), &["*"])),
    ] },
    Toolchain { signs: &["go.mod"], parts: &[
        Programs(named("GOROOT")),
        Programs(moved("GOENV_ROOT", ".goenv")),
        Installs(Place("GOPATH", "go", "bin")),
        Downloads(cache("go", Place("GOPATH", "go", "pkg/mod"), &["cache/download/**"])),
        Downloads(cache("go-modules", named("GOMODCACHE"), &["cache/download/**"])),
        Downloads(cache("go-build", moved("GOCACHE", ".cache/go-build"), &[])),
        Settings(moved("GOENV", ".config/go/env")),
    ] },
    Toolchain { signs: &["pom.xml", "build.gradle", "build.gradle.kts", "build.sbt"], parts: &[
        Programs(named("JAVA_HOME")),
        Programs(moved("SDKMAN_CANDIDATES_DIR", ".sdkman/candidates")),
        Programs(moved("JENV_ROOT", ".jenv")),
        Downloads(Cache {
            rewritten: Some(Rewritten { list: "pom.xml", includes: maven_rewrites }),
            ..cache("maven", home(".m2/repository"), &["**"])
        }),
        Downloads(cache("maven-wrapper", home(".m2/wrapper"), &["dists/*/*"])),
        Downloads(Cache { shared_by: Some("GRADLE_RO_DEP_CACHE"), ..cache("gradle", Place("GRADLE_USER_HOME", ".gradle", "caches"), &[]) }),
        Downloads(cache("gradle-wrapper", Place("GRADLE_USER_HOME", ".gradle", "wrapper"), &["dists/*/*/*"])),
        Downloads(cache("coursier", moved("COURSIER_CACHE", ".cache/coursier"), &[])),
        Settings(home(".m2/settings.xml")),
        Settings(Place("GRADLE_USER_HOME", ".gradle", "gradle.properties")),
    ] },
    Toolchain { signs: &["Gemfile"], parts: &[
        Programs(moved("RBENV_ROOT", ".rbenv")),
        Programs(home(".rvm")),
        Programs(home(".gem/ruby")),
        Programs(home(".local/share/gem/ruby")),
        Downloads(cache("bundler", home(".bundle/cache"), &[])),
        Settings(home(".gemrc")),
    ] },
    Toolchain { signs: &["composer.json"], parts: &[
        Programs(home(".config/composer/vendor")),
        Programs(home(".composer/vendor")),
        Downloads(cache("composer", moved("COMPOSER_CACHE_DIR", ".cache/composer"), &["files/*/*/*"])),
    ] },
    Toolchain { signs: &["global.json", "Directory.Build.props", "nuget.config"], parts: &[
        Programs(named("DOTNET_ROOT")),
        Downloads(cache("nuget", moved("NUGET_PACKAGES", ".nuget/packages"), &["*/*"])),
        Settings(home(".nuget/NuGet/NuGet.Config")),
    ] },
    Toolchain { signs: &["pubspec.yaml"], parts: &[Downloads(cache("pub", Place("PUB_CACHE", ".pub-cache", "hosted"), &["*/*"]))] },
    Toolchain { signs: &["mix.exs"], parts: &[Downloads(cache("hex", Place("HEX_HOME", ".hex", "packages"), &["*/*"]))] },
    Toolchain { signs: &[], parts: &[
        Programs(moved("ASDF_DATA_DIR", ".asdf")),
        Programs(moved("MISE_DATA_DIR", ".local/share/mise")),
        Programs(home(".ghcup")),
        Programs(moved("OPAMROOT", ".opam")),
        Programs(moved("ELAN_HOME", ".elan")),
        HostSettings(home(".tool-versions")),
    ] },
];

/// The sign in the table that a file of this name is, if it is one.
pub(in crate::boundary) fn sign(name: &std::ffi::OsStr) -> Option<&'static str> {
    TOOLCHAINS.iter().flat_map(|toolchain| toolchain.signs).copied().find(|sign| name == *sign)
}
