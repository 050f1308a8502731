//! What the settings of Claude Code and Qwen Code keep the agent from reading. That holds for its commands too.

use cofferdam_base::error::Result;

use super::SourceReader;
use crate::settings::directive::Directive;
use crate::settings::tree::Node;
use crate::settings::{Origin, PathEffect, PathRule};

/// The agent edits these files, so an origin with a line would make each edit look like a change of settings.
pub(in crate::settings) fn read(reader: &mut SourceReader<'_>, root: &Node, origin: &Origin) -> Result<()> {
    for item in root.list_at("permissions.deny")? {
        if let Some(pattern) = item.text().ok().and_then(path_of_rule) {
            forbid(reader, &pattern, origin).map_err(|error| item.locate(error))?;
        }
    }
    for item in root.list_at("sandbox.filesystem.denyRead").unwrap_or_default() {
        forbid(reader, item.text()?, origin).map_err(|error| item.locate(error))?;
    }
    Ok(())
}

/// The path or pattern of a rule such as `Read(./private/**)`, as Cofferdam spells it.
fn path_of_rule(rule: &str) -> Option<String> {
    let pattern = rule.trim().strip_prefix("Read(")?.strip_suffix(')')?.trim();
    let whole = pattern.strip_suffix("/**").unwrap_or(pattern).trim_end_matches('/');
    if let Some(absolute) = whole.strip_prefix("//") {
        return Some(format!("/{absolute}"));
    }
    let in_project = whole.trim_start_matches("./").trim_start_matches('/');
    if ["", ".", "*", "**", "**/*"].contains(&in_project) {
        // With all of the project denied, no command could run.
        None
    } else if pattern.trim_end_matches('/').contains('/') {
        Some(in_project.to_owned())
    } else {
        Some(format!("**/{in_project}"))
    }
}

/// A grant lifts the denial of a single path, as it does a default.
fn forbid(reader: &mut SourceReader<'_>, pattern: &str, origin: &Origin) -> Result<()> {
    let rule = reader.path_rule(PathEffect::Forbid, pattern)?;
    if rule.glob.is_some() || rule.path != reader.workspace {
        reader.add(origin.clone(), Directive::Path(PathRule { yields: rule.glob.is_none(), ..rule }));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::path_of_rule;

    #[test]
    fn each_form_of_rule_has_its_base() {
        for (rule, expected) in [
            ("Read(./private/**)", Some("private")),
            ("Read(/docs/*.md)", Some("docs/*.md")),
            ("Read(//etc/hosts)", Some("/etc/hosts")),
            ("Read(~/.aws/**)", Some("~/.aws")),
            ("Read(*.pem)", Some("**/*.pem")),
            ("Read(secrets/)", Some("**/secrets")),
            ("Read(./.env.*)", Some(".env.*")),
            ("Read(**)", None),
            ("Read", None),
            ("Edit(./private/**)", None),
        ] {
            assert_eq!(path_of_rule(rule).as_deref(), expected, "{rule}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn only_two_slashes_make_a_path_absolute(pattern in r"[./*~aé ]{0,8}") {
            if let Some(path) = path_of_rule(&format!("Read({pattern})")) {
                prop_assert!(!path.is_empty());
                prop_assert_eq!(path.starts_with('/'), pattern.trim().starts_with("//"));
            }
        }
    }
}
