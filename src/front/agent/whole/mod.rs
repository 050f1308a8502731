//! Running a whole agent in the sandbox, with all its tools.

mod judge;
mod setup;
mod table;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, Result};
use cofferdam_base::files::digest;
use cofferdam_base::notice::Notice;
use cofferdam_base::tasks::blocking;
use cofferdam_core::command::Command;
use cofferdam_core::state;
use cofferdam_core::state::folder::Owner;
use cofferdam_os::portable::OsStrExt;
use cofferdam_policy::boundary::Identity;
use cofferdam_policy::rules::allow_rules;
use cofferdam_policy::settings::{ExecutionPolicy, GlobalSandboxOptions, SecretRoute, Settings};

use self::judge::Judge;
use self::setup::Setup;
use self::table::{Key, Needs};
use super::Agent;
use super::settings_files::{self, SettingsFile, split_our_line};

const START: &str = include_str!("start.sh");

/// How an agent in a sandbox proves who its user is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SignIn {
    /// With the key in the caller's variables, of which it gets a placeholder; failing that, with a login that it has kept.
    Key,
    /// With a login, which it makes and keeps inside, where its commands can read it.
    Login,
}

/// An agent that is ready to run. Keep this while it does, since it answers the agent's hook.
#[derive(Debug)]
#[non_exhaustive]
pub struct ConfinedAgent {
    /// For a `Session` of its own.
    pub options: GlobalSandboxOptions,
    /// Starts the agent in that session.
    pub command: Command,
    /// What to tell the user first.
    pub notices: Vec<Notice>,
    _judge: Judge,
}

/// Where an agent finds its API.
#[derive(Clone)]
struct Address {
    text: String,
    /// The variable or file that says so.
    source: String,
}

impl Agent {
    /// Adds to `options` what the agent needs: its program, its API, its key as a secret, and a home that lasts.
    pub async fn confine(
        self,
        options: GlobalSandboxOptions,
        arguments: Vec<OsString>,
        sign_in: SignIn,
    ) -> Result<ConfinedAgent> {
        super::program::check_system()?;
        let judge = Judge::start(self, options.clone()).await?;
        blocking("prepare the agent", move || self.prepare(options, &arguments, sign_in, judge)).await
    }

    fn prepare(
        self,
        mut options: GlobalSandboxOptions,
        arguments: &[OsString],
        sign_in: SignIn,
        judge: Judge,
    ) -> Result<ConfinedAgent> {
        let (settings, needs) = (Settings::resolve(&options, allow_rules)?, table::needs(self));
        let program = self.program(&settings, &needs)?;
        self.refuse_old_hook(&settings)?;
        let home = self.home(&settings)?;
        let has_value = |name: &str| {
            settings.host.variable(name).is_some()
                || settings.values.policy.secrets.iter().any(|it| it.value.name == name)
        };
        let key = needs.keys.iter().find(|key| sign_in == SignIn::Key && has_value(key.variable));
        let chosen = self.chosen_address(&settings, &needs)?;
        let usual = |key: &Key| Address { text: key.address.into(), source: "Cofferdam".into() };
        let key = key.map(|key| (key, chosen.clone().unwrap_or_else(|| usual(key))));

        let mut policy = ExecutionPolicy::new().allow_read(package_of(&program)).allow_write(&home);
        let mut notices = Vec::new();
        match &key {
            // The user's own route has said where it goes, and where it comes from.
            Some((key, _)) if settings.values.policy.secrets.iter().any(|it| it.value.name == key.variable) => {}
            Some((key, address)) => policy = policy.secret(route(key, address, &needs)?),
            None if sign_in == SignIn::Login || home.join(needs.login_file).symlink_metadata().is_ok() => {
                policy = needs
                    .login_hosts
                    .iter()
                    .try_fold(policy, |policy, host| host.parse().map(|it| policy.allow_domain(it)))?;
                notices.push(Notice::warning(format_args!(
                    "{self}'s login lives inside the sandbox, in {}, where its commands can read it. A key in {} would stay outside",
                    home.display(),
                    names(&needs)
                )));
            }
            None => {
                return Err(Error::invalid(
                    format_args!("{self} has no key, and has not logged in for this project"),
                    format_args!("set {}; or use --login, which keeps the login inside the sandbox", names(&needs)),
                ));
            }
        }
        let setup = setup::setup(
            self,
            (&settings.host, &home),
            key.as_ref().map(|(key, address)| (*key, address.text.as_str())),
            arguments,
        )?;
        if let Some(address) = chosen {
            policy = policy.env(needs.address_variable, address.text);
        }
        policy = policy.allow_host_port(judge.port).env(needs.home_variable, &home);
        policy = policy.env("COFFERDAM_JUDGE", format!("{}:{}", judge.port, judge.password));
        let variables =
            needs.variables.iter().map(|(name, value)| (*name, value.into())).chain(setup.variables.clone());
        policy = variables.fold(policy, |policy, (name, value): (_, OsString)| policy.env(name, value));
        options.given.policy.fill_from(policy);
        options.given.prefers_host_image = true;

        let key_name = key.map_or("", |(key, _)| key.variable);
        let mut command = start_command(&home, key_name, &setup).args([program]).args(&setup.arguments).args(arguments);
        let words = arguments.iter().map(|word| word.to_string_lossy());
        command.agent_line = Some(shell_words::join([self.to_string().into()].into_iter().chain(words)));
        Ok(ConfinedAgent { options: options.track_by_default(), command, notices, _judge: judge })
    }

    /// Where the user has the agent find its API. A key for a gateway must not go to the usual place.
    fn chosen_address(self, settings: &Settings, needs: &Needs) -> Result<Option<Address>> {
        let in_file = |file: &SettingsFile| {
            let (value, provider) = (&file.value, file.value["model_provider"].as_str().unwrap_or_default());
            let places = [
                &value["env"][needs.address_variable],
                &value["model_providers"][provider]["base_url"],
                &value["openai_base_url"],
                &value["security"]["auth"]["baseUrl"],
            ];
            let text = places.into_iter().find_map(|it| it.as_str())?;
            Some(Address { text: text.into(), source: file.path.display().to_string() })
        };
        let files = settings_files::read_users(self, &settings.host)?;
        let in_variable = |text| Address { text, source: needs.address_variable.into() };
        Ok(settings.host.text(needs.address_variable).map(in_variable).or_else(|| files.iter().find_map(in_file)))
    }

    /// Inside, a line that names Cofferdam by its path would block every call.
    fn refuse_old_hook(self, settings: &Settings) -> Result<()> {
        let Some(file) = SettingsFile::read(self.settings_file(&settings.workspace))? else { return Ok(()) };
        let mut ours = file.hooks(self).filter_map(|(_, hook)| split_our_line(hook["command"].as_str()?, self));
        if ours.any(|(program, _)| program.trim_start_matches(['\'', '"']).starts_with('/')) {
            let message = format_args!("the hook in {} calls Cofferdam by a path on the host", file.path.display());
            return Err(Error::invalid(message, format_args!("run `cofferdam init {self}`, which replaces that line")));
        }
        Ok(())
    }

    /// Its real path.
    fn program(self, settings: &Settings, needs: &Needs) -> Result<PathBuf> {
        match settings.host.program(&self.to_string(), Some(&settings.workspace))? {
            Some(found) => Ok(cofferdam_policy::boundary::path::resolve(&found)?.real),
            None => Err(Error::unavailable(
                format_args!("{self} is not installed: there is no such program on PATH, outside the project"),
                format_args!("install it, as with `{}`", needs.install),
            )),
        }
    }

    /// One for each project, so that what a project's commands leave there reaches no other.
    fn home(self, settings: &Settings) -> Result<PathBuf> {
        let project = &digest([settings.workspace.as_os_str().as_bytes()])[..16];
        let home = settings.host.agents_homes().join(project).join(self.to_string());
        if !home.exists() {
            let kind = cofferdam_providers::candidates(settings.provider(), settings).first().copied();
            let ids = kind.map(|kind| Identity::choose(settings, &cofferdam_providers::abilities_of(kind)).ids());
            let owner = ids.map_or(Owner::Caller, |ids| Owner::of(ids, settings.host.uid));
            state::private_folder(&home)?;
            state::set_mode(&home, owner.folder_mode())?;
            owner.take(&home)?;
        }
        Ok(cofferdam_policy::boundary::path::resolve(&home)?.real)
    }
}

fn names(needs: &Needs) -> String {
    needs.keys.iter().map(|key| key.variable).collect::<Vec<_>>().join(" or ")
}

fn route(key: &Key, address: &Address, needs: &Needs) -> Result<SecretRoute> {
    let parsed = address.text.parse::<hyper::Uri>().ok().filter(|it| it.scheme_str() == Some("https"));
    let Some(host) = parsed.as_ref().and_then(hyper::Uri::authority).filter(|it| !it.as_str().contains('@')) else {
        return Err(Error::invalid(
            format_args!(
                "the API's address in {} is not an https one, and a key travels only over HTTPS",
                address.source
            ),
            "correct it, or remove it",
        ));
    };
    let mut route = SecretRoute::new(key.variable, host.as_str())?;
    needs.header.map_or(Ok(()), |header| route.set("header", header))?;
    Ok(route)
}

/// The folder of the package that `program` came in, or the program alone.
fn package_of(program: &Path) -> &Path {
    let installed = program.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    installed
        .or_else(|| program.ancestors().take(4).find(|it| it.join("codex-package.json").exists()))
        .unwrap_or(program)
}

fn start_command(home: &Path, key: &str, setup: &Setup) -> Command {
    let command = Command::shell(START).args(["cofferdam"]).args([home]).args([key, setup.key_as.unwrap_or_default()]);
    let files = [("always", &setup.files), ("once", &setup.first_files)];
    let files =
        files.into_iter().flat_map(|(when, files)| files.iter().flat_map(move |(name, text)| [when, name, text]));
    command.args(files).args(["--"])
}
