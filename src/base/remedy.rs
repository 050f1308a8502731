//! What a user can do about an error or a refusal.

use std::fmt::{self, Display};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::excerpt::excerpt;

/// What a user can do about an error or a refusal. It prints as advice for a person at the command line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Remedy {
    parts: Vec<Part>,
    /// The parts as they print.
    text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Part {
    Words(String),
    Setting { key: Key, value: String },
}

/// A setting that a remedy can name. Each is a key of the config file, and all but `host_commands` are flags too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Key {
    AllowRead,
    AllowWrite,
    AllowDomain,
    AllowHostPort,
    EnvFiles,
    Fetch,
    HostCommands,
    Network,
    User,
}

impl Key {
    fn name(self) -> &'static str {
        match self {
            Self::AllowRead => "allow_read",
            Self::AllowWrite => "allow_write",
            Self::AllowDomain => "allow_domain",
            Self::AllowHostPort => "allow_host_port",
            Self::EnvFiles => "env_files",
            Self::Fetch => "fetch",
            Self::HostCommands => "host_commands",
            Self::Network => "network",
            Self::User => "user",
        }
    }

    fn as_flag(self, value: &str) -> String {
        let flag = self.name().replace('_', "-");
        match self {
            Self::AllowRead | Self::AllowWrite | Self::Fetch => format!("--{flag} {}", shell_words::quote(value)),
            Self::HostCommands => format!("{} in .cofferdam/config.toml", self.as_config_line(value)),
            _ => format!("--{flag} {value}"),
        }
    }

    fn as_config_line(self, value: &str) -> String {
        let name = self.name();
        let quoted = toml::Value::from(value);
        match self {
            Self::AllowRead | Self::AllowWrite | Self::AllowDomain | Self::Fetch | Self::HostCommands => {
                format!("`{name} = [{quoted}]`")
            }
            Self::AllowHostPort => format!("`{name} = [{value}]`"),
            Self::EnvFiles | Self::Network | Self::User => format!("`{name} = {quoted}`"),
        }
    }
}

impl Remedy {
    fn from_parts(parts: Vec<Part>) -> Self {
        let text = render(&parts, Key::as_flag);
        Self { parts, text }
    }

    /// Advice that names no setting.
    #[doc(hidden)]
    pub fn words(text: impl Display) -> Self {
        Self::from_parts(vec![Part::Words(excerpt(text))])
    }

    /// Giving a setting this value.
    #[doc(hidden)]
    pub fn set(key: Key, value: impl Display) -> Self {
        Self::from_parts(vec![Part::Setting { key, value: value.to_string() }])
    }

    /// One sentence that goes on with `rest`.
    #[doc(hidden)]
    pub fn then(mut self, rest: Self) -> Self {
        self.parts.extend(rest.parts);
        Self::from_parts(self.parts)
    }

    /// Either of two remedies.
    #[doc(hidden)]
    pub fn or(self, other: Self) -> Self {
        self.then(Self::words(", or ")).then(other)
    }

    /// As it prints.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The advice for a model, which cannot give flags. Each setting becomes a line for the project's config.
    #[doc(hidden)]
    pub fn for_model(&self) -> Self {
        let names_a_setting = self.parts.iter().any(|part| matches!(part, Part::Setting { .. }));
        if !names_a_setting {
            return self.clone();
        }
        let advice = render(&self.parts, Key::as_config_line);
        Self::words(format_args!(
            "{advice}. That is for the user to put in .cofferdam/config.toml and approve with `cofferdam trust`: ask them"
        ))
    }
}

fn render(parts: &[Part], show_setting: fn(Key, &str) -> String) -> String {
    let mut text = String::new();
    for part in parts {
        match part {
            Part::Words(words) => text += words,
            Part::Setting { key, value } => text += &show_setting(*key, value),
        }
    }
    text
}

impl Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

/// JSON has the text alone. A holder's socket carries the parts.
impl Serialize for Remedy {
    fn serialize<S: Serializer>(&self, target: S) -> Result<S::Ok, S::Error> {
        if target.is_human_readable() { self.text.serialize(target) } else { self.parts.serialize(target) }
    }
}

impl<'a> Deserialize<'a> for Remedy {
    fn deserialize<D: Deserializer<'a>>(source: D) -> Result<Self, D::Error> {
        let parts = if source.is_human_readable() {
            vec![Part::Words(String::deserialize(source)?)]
        } else {
            Vec::deserialize(source)?
        };
        Ok(Self::from_parts(parts))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_person_gets_flags_and_a_model_gets_settings() {
        let remedy = Remedy::set(Key::EnvFiles, "masked").or(Remedy::set(Key::AllowRead, "it's a/.env"));
        assert_eq!(remedy.as_str(), "--env-files masked, or --allow-read 'it'\\''s a/.env'");
        let expected = "`env_files = \"masked\"`, or `allow_read = [\"it's a/.env\"]`. That is for";
        assert!(remedy.for_model().as_str().starts_with(expected), "{}", remedy.for_model());
        assert!(Remedy::set(Key::AllowHostPort, 5432).for_model().as_str().starts_with("`allow_host_port = [5432]`"));
    }

    #[test]
    fn words_that_look_like_a_flag_stay_words() {
        for words in ["use --no-gpg-sign", "rename the file '--allow-read x'"] {
            assert_eq!(Remedy::words(words).for_model().as_str(), words);
        }
    }

    #[test]
    fn settings_are_kept_across_a_socket() {
        let remedy = Remedy::words("use ").then(Remedy::set(Key::Network, "open"));
        let received: Remedy = postcard::from_bytes(&postcard::to_stdvec(&remedy).unwrap()).unwrap();
        assert_eq!(received, remedy);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn any_path_reads_back_as_itself(path in "[ -~é]{0,20}[a-z]") {
            let remedy = Remedy::set(Key::AllowWrite, &path);
            prop_assert_eq!(shell_words::split(remedy.as_str()).unwrap(), ["--allow-write", &path]);
            let said = remedy.for_model().to_string();
            let line = said.strip_prefix('`').unwrap().rsplit_once("`. That is").unwrap().0;
            let table = line.parse::<toml::Table>().unwrap();
            prop_assert_eq!(table["allow_write"][0].as_str(), Some(path.as_str()));
        }
    }
}
