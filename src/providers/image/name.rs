//! Images' names.

use cofferdam_base::error::{Error, Result};

/// Where credential files and helpers keep Docker Hub.
const HUB: &str = "https://index.docker.io/v1/";

/// Refuses a name with odd characters, since bollard puts names into URLs as they are.
pub(super) fn check(name: &str) -> Result<()> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_.:/@-".contains(c));
    if is_plain && name.len() <= 512 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && !name.contains("..") {
        return Ok(());
    }
    Err(Error::invalid(
        format_args!("{name:?} is not an image's name"),
        "write [REGISTRY/]NAME[:TAG][@DIGEST], or host",
    ))
}

/// The registry, as credential files call it.
pub(super) fn registry(name: &str) -> &str {
    match name.split_once('/') {
        Some(("docker.io" | "index.docker.io", _)) => HUB,
        Some((first, _)) if first == "localhost" || first.contains(['.', ':']) => first,
        _ => HUB,
    }
}

/// The repository, and the digest or tag. Asked for no tag, an engine would pull them all.
pub(super) fn split(name: &str) -> (&str, &str) {
    if let Some((named, digest)) = name.split_once('@') {
        return (split(named).0, digest);
    }
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"))
}

/// What a Dockerfile's stages start from. Arguments in the names are not expanded.
pub(super) fn bases(dockerfile: &str) -> impl Iterator<Item = &str> {
    dockerfile.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        if !words.next()?.eq_ignore_ascii_case("FROM") {
            return None;
        }
        words.find(|word| !word.starts_with("--"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_no_tag_and_a_digest_beats_one() {
        assert_eq!(split("localhost:5000/a"), ("localhost:5000/a", "latest"));
        assert_eq!(split("localhost:5000/a:1"), ("localhost:5000/a", "1"));
        assert_eq!(split("a:1@sha256:ff"), ("a", "sha256:ff"));
    }

    #[test]
    fn only_a_host_name_is_a_registry() {
        assert_eq!(["a:1", "me/a", "docker.io/me/a"].map(registry), [HUB; 3]);
        assert_eq!(["localhost/a", "r.test:1/a"].map(registry), ["localhost", "r.test:1"]);
    }

    #[test]
    fn bases_are_found_behind_flags() {
        let text = "# FROM no\nfrom --platform=x a AS b\nRUN true\n FROM c\nFROM";
        assert_eq!(bases(text).collect::<Vec<_>>(), ["a", "c"]);
    }
}
