//! The hosts that a project's packages come from, as its lock files and the user's own settings name them.

use std::path::PathBuf;

use cofferdam::Domain;
use cofferdam_policy::settings::{Host, HostName, Hosts};

use super::layout::{Layout, is_python_manifest, text_of};

const MAX_HOSTS: usize = 20;

/// Each with what stands before the address of a download. Other addresses there are for people.
const LOCK_FILES: [(&str, &[&str]); 14] = [
    ("package-lock.json", &["\"resolved\":"]),
    ("npm-shrinkwrap.json", &["\"resolved\":"]),
    ("yarn.lock", &["resolved \""]),
    ("pnpm-lock.yaml", &["tarball:"]),
    (".npmrc", &["registry"]),
    (".yarnrc.yml", &["npmRegistryServer:"]),
    ("uv.lock", &["registry = ", "url = ", "git = "]),
    ("poetry.lock", &["url = "]),
    ("pdm.lock", &["url = "]),
    ("pylock.toml", &["index = ", "url = "]),
    ("Pipfile.lock", &["\"url\":"]),
    ("requirements.txt", &["index-url", "-i ", "--find-links"]),
    ("Gemfile.lock", &["remote:"]),
    ("Cargo.lock", &["\"sparse+", "\"git+"]),
];

/// A language's package managers, and where the user tells them of a registry.
struct Ecosystem {
    is_manifest: fn(&str) -> bool,
    variables: &'static [&'static str],
    /// Relative ones start at the home folder.
    files: &'static [&'static str],
    keys: &'static [&'static str],
}

const ECOSYSTEMS: [Ecosystem; 6] = [
    Ecosystem {
        is_manifest: is_python_manifest,
        variables: &["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX"],
        files: &[".config/pip/pip.conf", ".pip/pip.conf", "/etc/pip.conf", ".config/uv/uv.toml"],
        keys: &["index-url", "index_url", "url = "],
    },
    Ecosystem {
        is_manifest: |name| name == "package.json",
        variables: &["npm_config_registry", "NPM_CONFIG_REGISTRY", "YARN_NPM_REGISTRY_SERVER"],
        files: &[".npmrc", ".yarnrc.yml"],
        keys: &["registry", "npmRegistryServer:"],
    },
    Ecosystem {
        is_manifest: |name| name == "Cargo.toml",
        variables: &[],
        files: &[".cargo/config.toml"],
        keys: &["registry = ", "index = "],
    },
    Ecosystem {
        is_manifest: |name| name == "go.mod",
        variables: &["GOPROXY"],
        files: &[".config/go/env"],
        keys: &["GOPROXY="],
    },
    Ecosystem {
        is_manifest: |name| name == "Gemfile",
        variables: &[],
        files: &[".bundle/config"],
        keys: &["BUNDLE_MIRROR"],
    },
    Ecosystem {
        is_manifest: |name| ["pom.xml", "build.gradle", "build.gradle.kts", "composer.json", "mix.exs"].contains(&name),
        variables: &[],
        files: &[".m2/settings.xml"],
        keys: &["<url>"],
    },
];

#[derive(Default)]
pub(super) struct Registries {
    pub(super) hosts: Vec<Domain>,
    /// The files and variables that name them.
    pub(super) sources: Vec<String>,
    /// Whether the project installs packages at all.
    pub(super) has_manifest: bool,
}

impl Registries {
    pub(super) fn of(layout: &Layout, host: &Host) -> Self {
        let mut found = Self::default();
        for (name, keys) in LOCK_FILES {
            for file in layout.find(|it| it == name) {
                found.add(&file.name, hosts_after(keys, &file.text));
            }
        }
        for ecosystem in ECOSYSTEMS.iter().filter(|it| !layout.find(it.is_manifest).is_empty()) {
            found.has_manifest = true;
            for name in ecosystem.variables {
                let value = host.text(name).unwrap_or_default();
                found.add(name, value.split([' ', ',', '|']).filter_map(first_host).collect());
            }
            for name in ecosystem.files {
                let file = host.home().unwrap_or_else(|| PathBuf::from("/")).join(name);
                found.add(&file.display().to_string(), hosts_after(ecosystem.keys, &text_of(&file)));
            }
        }
        found
    }

    fn add(&mut self, source: &str, hosts: Vec<Domain>) {
        for host in hosts {
            if !self.hosts.contains(&host) && self.hosts.len() < MAX_HOSTS {
                self.hosts.push(host);
                if self.sources.last().is_none_or(|last| last != source) {
                    self.sources.push(source.to_owned());
                }
            }
        }
    }
}

fn hosts_after(keys: &[&str], text: &str) -> Vec<Domain> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    lines.filter_map(|line| keys.iter().find_map(|key| first_host(line.split_once(key)?.1))).collect()
}

/// The host of the first web address in `text`. A project's file cannot propose a bare address or the loopback.
fn first_host(text: &str) -> Option<Domain> {
    let (_, rest) = text.split_once("https://").or_else(|| text.split_once("http://"))?;
    let authority = rest.split(|character: char| character.is_whitespace() || "/\"'<,#?".contains(character)).next()?;
    let domain: Domain = authority.rsplit('@').next()?.parse().ok()?;
    let is_one_name = matches!(domain.hosts, Hosts::One(HostName::Name(_)));
    (is_one_name && domain.local_host().is_none()).then_some(domain)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_the_addresses_of_downloads_count() {
        let text = r#""resolved": "https://me:pw@a.test:8443/x.tgz",
            "url": "https://sponsor.test/me"
            "resolved": "http://169.254.169.254/x",
            "resolved": "https://*.b.test/x""#;
        assert_eq!(hosts_after(&["\"resolved\":"], text), ["a.test:8443".parse().unwrap()]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_host_is_one_plain_name(rest in r#"([a1é*.:@/"\\ \[\]]|\.test){0,10}"#) {
            let host = first_host(&format!("https://{rest}")).map(|host| host.to_string()).unwrap_or_default();
            prop_assert!(host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".:-_".contains(&byte)));
        }
    }
}
