//! How each agent is told, inside the sandbox, to use our hook and no sandbox of its own.

use std::ffi::OsString;
use std::path::Path;

use cofferdam_base::error::{Error, Result};
use cofferdam_policy::settings::Host;
use serde_json::{Value, json};

use super::table::Key;
use crate::claude::prefix;
use crate::{Agent, settings_files};

/// Asks the host's judge, and prints its answer.
const HOOK: &str = r#"bash -c 'exec 3<>"/dev/tcp/127.0.0.1/${COFFERDAM_JUDGE%:*}" &&
{ printf %s "${COFFERDAM_JUDGE#*:}"; cat; printf "\0"; } >&3 && grep . <&3' || { echo 'cofferdam: the rules could not be asked' >&2; exit 2; }"#;

/// The last three would call hosts that it cannot reach.
const CODEX_OPTIONS: [&str; 5] = [
    "sandbox_mode=\"danger-full-access\"",
    "features.hooks=true",
    "features.plugins=false",
    "analytics.enabled=false",
    "check_for_update_on_startup=false",
];
/// The model sees only that something failed, and none of our hints.
const BRIEFING: &str = "You run in a Cofferdam sandbox. Outside the project, files are read-only or absent, and in it \
    .env files, git hooks and agent settings are closed to you. If a connection is refused, ask the user to run \
    `cofferdam allow HOST` in another terminal. For a path, ask them to run `cofferdam why PATH`.";

#[derive(Default)]
pub(super) struct Setup {
    /// They go before the user's.
    pub(super) arguments: Vec<OsString>,
    pub(super) variables: Vec<(&'static str, OsString)>,
    /// By name in its home. They are written at each start.
    pub(super) files: Vec<(&'static str, String)>,
    /// Written only where there is none.
    pub(super) first_files: Vec<(&'static str, String)>,
    /// A variable that is to have the key's placeholder, in place of the one that it came in.
    pub(super) key_as: Option<&'static str>,
}

/// `key` comes with the address that it goes to, and `users` are the user's arguments.
pub(super) fn setup(
    agent: Agent,
    (host, home): (&Host, &Path),
    key: Option<(&Key, &str)>,
    users: &[OsString],
) -> Result<Setup> {
    let hook = json!({ "type": "command", "command": HOOK });
    let mut settings = json!({ "hooks": { agent.event(): [{ "matcher": ".*", "hooks": [hook] }] } });
    let briefing = json!({ "hookSpecificOutput": { "hookEventName": "SessionStart", "additionalContext": BRIEFING } });
    let brief = json!({ "type": "command", "command": shell_words::join(["printf", "%s", &briefing.to_string()]) });
    settings["hooks"]["SessionStart"] = json!([{ "hooks": [brief] }]);
    // It gets a home of its own, which must not cost the user their rules.
    let own = settings_files::read_users(agent, host)?;
    if let Some(rules) = own.iter().find_map(|file| file.value.get("permissions")).filter(|_| agent != Agent::Codex) {
        settings["permissions"] = rules.clone();
    }
    let mut setup = Setup::default();
    match agent {
        Agent::Claude => {
            refuse(users, &["--settings", "--bare"])?;
            settings["disableAllHooks"] = false.into();
            settings["sandbox"] = json!({ "enabled": false });
            settings["env"] = json!({ prefix::VARIABLE: "" });
            if key.is_some() {
                setup.first_files.push((".claude.json", json!({ "hasCompletedOnboarding": true }).to_string()));
            }
            // It asks about each key in that variable which it has not seen, and the placeholder is new each time.
            if key.is_some_and(|(key, _)| key.variable == "ANTHROPIC_API_KEY") {
                setup.key_as = Some("COFFERDAM_KEY");
                settings["apiKeyHelper"] = "printf %s \"$COFFERDAM_KEY\"".into();
            }
            setup.arguments = vec!["--settings".into(), settings.to_string().into()];
        }
        Agent::Codex => {
            setup.files.push(("hooks.json", settings.to_string()));
            let mut options = CODEX_OPTIONS.map(str::to_owned).to_vec();
            if let Some((key, address)) = key {
                let (address, variable) = (Value::from(address), key.variable);
                options.push("model_provider=\"cofferdam\"".to_owned());
                options.push(format!(
                    "model_providers.cofferdam={{name=\"OpenAI\",base_url={address},env_key=\"{variable}\"}}"
                ));
            }
            setup.arguments = options.into_iter().flat_map(|option| ["-c".into(), option.into()]).collect();
            setup.arguments.push("--dangerously-bypass-hook-trust".into());
        }
        Agent::Gemini => {
            if key.is_some() {
                settings["security"] = json!({ "auth": { "selectedType": "gemini-api-key" } });
            }
            setup.variables.push(("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", home.join("defaults.json").into()));
            setup.files.push(("defaults.json", settings.to_string()));
        }
        Agent::Qwen => {
            if let Some((_, address)) = key {
                settings["security"] = json!({ "auth": { "selectedType": "openai" } });
                setup.variables.push(("OPENAI_BASE_URL", address.into()));
                setup.key_as = Some("OPENAI_API_KEY");
            }
            setup.variables.push(("QWEN_CODE_SYSTEM_DEFAULTS_PATH", home.join("defaults.json").into()));
            setup.files.push(("defaults.json", settings.to_string()));
        }
    }
    Ok(setup)
}

fn refuse(arguments: &[OsString], flags: &[&str]) -> Result<()> {
    let names = arguments.iter().filter_map(|argument| argument.to_str()?.split('=').next());
    match names.take_while(|name| *name != "--").find(|name| flags.contains(name)) {
        Some(flag) => Err(Error::invalid(
            format_args!("with {flag} the agent would not ask the project's rules"),
            "leave it out, and put any settings in the project's .claude/settings.local.json",
        )),
        None => Ok(()),
    }
}
