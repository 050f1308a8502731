//! `SANDBOX_FLAGS`: flags of `docker run`, taken for what they mean so that they hold on every provider.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, Result};

use super::{variable_rule, whole_number};
use crate::settings::directive::Directive;
use crate::settings::{PathEffect, PathRule, RunFlags};

/// These flags ask for what every sandbox has anyway.
const REDUNDANT: [&str; 7] = ["--rm", "--init", "--read-only", "-i", "-t", "-it", "--interactive"];
const REMEDY: &str = "use only --memory, --cpus, --pids-limit, --env, --volume, --publish, --network, --add-host, --user, \
                         --runtime, --shm-size, --dns, --label and --security-opt label=disable";

pub(super) fn read(line: &str, expand: impl Fn(&str) -> String) -> Result<Vec<Directive>> {
    let words = shell_words::split(line).map_err(|error| Error::invalid(error, "close the quote"))?;
    let mut words = words.iter().map(|word| expand(word));
    let mut directives = Vec::new();
    let mut flags = RunFlags::default();
    while let Some(word) = words.next() {
        if REDUNDANT.contains(&word.as_str()) {
            continue;
        }
        let (flag, attached) = split_flag(&word);
        let refuse = |what: &str| Error::unenforceable(format_args!("the flag {what} is not supported"), REMEDY);
        let mut value = || {
            let missing = || Error::invalid(format_args!("the flag {flag} has no value"), "give it one");
            attached.map(str::to_owned).or_else(|| words.next()).ok_or_else(missing)
        };
        match flag {
            "-m" | "--memory" => directives.push(Directive::Memory(value()?.parse()?)),
            "--cpus" => directives.push(Directive::Cpus(value()?.parse()?)),
            "--pids-limit" => directives.push(Directive::Pids(whole_number(&value()?)?)),
            "-e" | "--env" => directives.push(variable_rule(&value()?)?),
            "-v" | "--volume" => directives.push(mount(&value()?, PathEffect::AllowWrite)?),
            "-p" | "--publish" => directives.push(Directive::Publish(value()?.parse()?)),
            "--network" | "--net" => directives.push(Directive::Network(value()?.parse()?)),
            "--add-host" => directives.push(Directive::AddHost(value()?.parse()?)),
            "-u" | "--user" => directives.push(Directive::User(value()?.parse()?)),
            "--runtime" => flags.runtime = Some(value()?),
            "--shm-size" => flags.shared_memory = Some(value()?.parse()?),
            "--dns" => {
                let server = value()?.parse().map_err(|_| Error::invalid("--dns has no IP address", "give it one"))?;
                flags.name_servers.push(server);
            }
            "-l" | "--label" => {
                let label = value()?;
                let (name, text) = label.split_once('=').unwrap_or((&label, ""));
                flags.labels.insert(name.to_owned(), text.to_owned());
            }
            // There is never swap, nor a capability to drop.
            "--memory-swap" | "--cap-drop" => {
                value()?;
            }
            "--security-opt" | "--userns" => match value()?.as_str() {
                "label=disable" | "label:disable" => flags.without_selinux_label = true,
                "no-new-privileges" | "no-new-privileges:true" | "no-new-privileges=true" | "keep-id" | "host" => {}
                other => return Err(refuse(&format!("{flag} {other}"))),
            },
            _ => return Err(refuse(if word.starts_with('-') { flag } else { &word })),
        }
    }
    if flags != RunFlags::default() {
        directives.push(Directive::RunFlags(flags));
    }
    Ok(directives)
}

/// Splits a flag from a value in the same word, as in `-m1g`, `-m=1g` and `--memory=1g`.
fn split_flag(word: &str) -> (&str, Option<&str>) {
    if let Some((short, rest)) = word.split_at_checked(2)
        && short != "--"
        && !rest.is_empty()
    {
        return (short, Some(rest.strip_prefix('=').unwrap_or(rest)));
    }
    match word.split_once('=') {
        Some((flag, value)) => (flag, Some(value)),
        None => (word, None),
    }
}

/// Parses `FROM[:TO[:ro|rw]]`.
pub(super) fn mount(item: &str, default: PathEffect) -> Result<Directive> {
    let invalid = |why: &str| {
        Error::invalid(format_args!("the mount {item:?} {why}"), "write FROM[:TO[:ro|rw]], with absolute paths")
    };
    let mut parts = item.splitn(3, ':');
    let from = PathBuf::from(parts.next().unwrap_or_default());
    let to = parts.next().filter(|to| !to.is_empty()).map(Path::new).filter(|to| *to != from);
    if !from.is_absolute() || to.is_some_and(|to| !to.is_absolute()) {
        return Err(invalid("has a path that is not absolute"));
    }
    let effect = match parts.next().unwrap_or_default() {
        "" => default,
        "ro" => PathEffect::AllowRead,
        "rw" => PathEffect::AllowWrite,
        _ => return Err(invalid("has an option other than ro or rw")),
    };
    Ok(Directive::Path(PathRule { also_at: to.map(Path::to_owned), ..PathRule::new(effect, from) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Result<Vec<String>> {
        Ok(read(line, str::to_owned)?.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn common_flags_are_understood_and_others_refused_by_name() {
        let expected = ["limit memory to 1g", "set the variable A=\"b c\"", "start containers with --runtime runsc"];
        assert_eq!(words("--rm -m1g --runtime=runsc -e 'A=b c'").unwrap(), expected);
        for flag in ["--privileged", "--cap-add", "--security-opt seccomp=unconfined"] {
            assert!(words(flag).unwrap_err().to_string().contains(flag));
        }
    }
}
