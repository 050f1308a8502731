//! Merging every source into one value. A project's files only tighten until they are approved.

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::unless_absent;
use cofferdam_base::notice::Notice;
use cofferdam_os::names::RealPath;

use super::dialect::{self, Author, Reading, Skipped, variables};
use super::directive::{Directive, Entry, OFF};
use super::sources::{self, Format, Source};
use super::trust::{self, Trust};
use super::{
    GlobalSandboxOptions, Layer, ListAllowRules, Network, Origin, PathEffect, PathRule, ProviderChoice, Settings,
    Sourced, Tier, allowed, authorship,
};

impl Settings {
    pub fn resolve(options: &GlobalSandboxOptions, list: ListAllowRules) -> Result<Self> {
        let mut settings = Self::without_found_files(options)?;
        for named in settings.values.policy_paths.clone() {
            settings.add_named_rules(&named, Tier::User)?;
        }
        if options.reads_everywhere() {
            settings.add_files(list)?;
        }
        settings.finish(options)?;
        settings.add_saved_hosts()?;
        Ok(settings)
    }

    /// What a call to a live session says for itself: its options, its variables and the file that it names.
    pub fn of_later_call(options: &GlobalSandboxOptions) -> Result<Layer> {
        if options.settings_file.is_none() {
            return Ok(Self::of_this_call(options)?.0);
        }
        let mut values = Self::without_found_files(options)?.values;
        values.policy.pin_variables(&options.host);
        Ok(values)
    }

    fn without_found_files(options: &GlobalSandboxOptions) -> Result<Self> {
        let (host, workspace) = (options.host.clone(), options.real_workspace()?);
        let (notices, skipped, grants, files) = Default::default();
        let (workspace_name, (values, unread)) = (options.workspace.clone(), Self::of_this_call(options)?);
        let mut settings = Self {
            host,
            top: options.top(&workspace)?,
            takes_allowed_hosts: options.reads_everywhere(),
            is_for_agent: options.agent.is_some(),
            workspace,
            workspace_name,
            values,
            notices,
            skipped,
            grants,
            trust: Trust::NotNeeded,
            files,
            files_with_entries: Vec::new(),
        };
        unread.into_iter().for_each(|skipped| settings.skip(skipped));
        if let Some(path) = &options.settings_file {
            let named = settings.read(&[Source { path: path.clone(), format: Format::Any, author: Author::User }])?;
            settings.values.fill_from(merge(named));
            // It is obeyed without approval, so no command may change it.
            let protection =
                PathRule { origin: Origin::File(path.clone()), ..PathRule::new(PathEffect::Protect, path.clone()) };
            settings.values.policy.paths.push(protection);
        }
        Ok(settings)
    }

    /// What the call itself says, through options and variables.
    fn of_this_call(options: &GlobalSandboxOptions) -> Result<(Layer, Vec<Skipped>)> {
        let (host, mut values, mut skipped) = (&options.host, options.given.clone(), Vec::new());
        if options.reads_everywhere() {
            let mut reading = Reading::new(host, &options.workspace, Author::User);
            variables::read(&mut reading, |name| Some((host.text(name)?, Origin::Variable(name.into()))))?;
            skipped = reading.skipped;
            let mut variables = Layer::of(reading.entries);
            let is_on = |value: &String| !["0", "false"].contains(&value.to_ascii_lowercase().as_str());
            let origin = Origin::Variable("BUILD_SANDBOX".into());
            variables.build.now = host.text("BUILD_SANDBOX").filter(is_on).map(|_| Sourced { value: (), origin });
            values.fill_from(variables);
        }
        values.policy.pin_variables(host);
        Ok((values, skipped))
    }

    /// The entries of each source.
    fn read(&mut self, sources: &[Source]) -> Result<Vec<Vec<Entry>>> {
        let mut read = Vec::new();
        for source in sources {
            self.watch(&source.path);
            let Reading { mut entries, skipped, .. } = source.read(&self.host, &self.workspace)?;
            if source.format == Format::Dotenv
                && source.author == Author::Project
                && authorship::is_a_commands(&self.host, &self.workspace, &entries)?
            {
                let why = "a command wrote it; if you want it, say it in .cofferdam/config.toml";
                for entry in entries.drain(..) {
                    self.skip(Skipped {
                        origin: entry.origin.to_string(),
                        what: entry.value.discreetly(),
                        why: why.into(),
                    });
                }
            }
            if !entries.is_empty() {
                self.files_with_entries.push(source.path.clone());
                tracing::debug!(file = %source.path.display(), entries = entries.len(), "read settings");
            }
            skipped.into_iter().for_each(|skipped| self.skip(skipped));
            for off in entries.extract_if(.., |entry| source.author == Author::UserElsewhere && entry.value == OFF) {
                let why = "another tool's file cannot do that; if you mean it, use --provider none".to_owned();
                self.skip(Skipped { origin: off.origin.to_string(), what: off.value.to_string(), why });
            }
            for entry in &entries {
                if let Directive::Dockerfile(dockerfile) = &entry.value {
                    self.watch(&dockerfile.path);
                }
            }
            read.push(entries);
        }
        Ok(read)
    }

    fn skip(&mut self, skipped: Skipped) {
        self.notices
            .push(Notice::warning(format_args!("{}: skipped \"{}\": {}", skipped.origin, skipped.what, skipped.why)));
        self.skipped.push(skipped);
    }

    fn add_files(&mut self, list: ListAllowRules) -> Result<()> {
        let mut users = self.read(&sources::of_user(&self.host))?;
        let is_home = self.host.home().and_then(|home| home.real().ok()).as_ref() == Some(&self.workspace);
        let mut projects = if is_home { Vec::new() } else { self.read(&sources::of_project(&self.workspace))? };
        // Whoever names it, a Dockerfile in the project is the project's.
        let is_projects = |entry: &mut Entry| matches!(&entry.value, Directive::Dockerfile(file) if !is_home && file.path.starts_with(&self.workspace));
        projects.extend(users.iter_mut().map(|entries| entries.extract_if(.., is_projects).collect()));
        let user = merge(users);

        self.add_rules_of_machine()?;
        for named in &user.policy_paths {
            // A user's file speaks of every project, and not every project has that file.
            let exists = unless_absent(named.value.0.symlink_metadata()).on("look at", &named.value.0)?.is_some();
            match (!is_home && named.value.0.starts_with(&self.workspace), exists) {
                (true, false) => self.watch(&named.value.0),
                (true, true) => self.add_named_rules(named, Tier::Project)?,
                (false, _) => self.add_named_rules(named, Tier::User)?,
            }
        }
        let names_rules = |entry: &mut Entry| matches!(entry.value, Directive::Rules(_));
        let naming = merge(projects.iter_mut().map(|entries| entries.extract_if(.., names_rules).collect()).collect());
        naming.policy_paths.iter().try_for_each(|named| self.add_named_rules(named, Tier::Project))?;
        if !is_home {
            self.add_rules_in(&self.workspace.clone(), Tier::Project)?;
        }
        projects.push(self.allow_rules_of_project(list)?);

        self.grants = projects.iter().flatten().filter(|entry| !entry.value.only_tightens(&user)).cloned().collect();
        self.watch(&trust::file(&self.host, &self.workspace));
        self.trust = trust::judge(&self.host, &self.workspace, &self.grants)?;
        tracing::debug!(trust = ?self.trust, grants = self.grants.len(), "judged the project's files");
        let is_building = self.values.build.now.is_some();
        let is_consented = |directive: &Directive| {
            is_building && matches!(directive, Directive::Dockerfile(_) | Directive::BuildArgument(..))
        };
        let is_withheld = |entry: &mut Entry| {
            self.trust != Trust::Trusted && !entry.value.only_tightens(&user) && !is_consented(&entry.value)
        };
        let mut withheld: Vec<_> =
            projects.iter_mut().flat_map(|entries| entries.extract_if(.., is_withheld).collect::<Vec<_>>()).collect();
        // Where the call itself has chosen, approval would change nothing.
        let is_decided = self.values.provider.is_some() || self.values.policy.chosen_network().is_some();
        withheld.retain(|entry| !(is_decided && entry.value == Directive::OpenByDefault));
        self.report_withheld(&withheld);

        let mut project = merge(projects);
        // Consent to a build is not consent to hand it the user's variables. Approval is.
        for argument in project.build.arguments.values_mut().filter(|_| self.trust == Trust::Trusted) {
            argument.value = dialect::expand(&argument.value, &self.host);
        }
        let enclosing = self.add_enclosing()?;
        self.values.fill_from(Layer::of(enclosing));
        self.values.fill_from(project);
        self.values.fill_from(user);
        Ok(())
    }

    /// Adds those of `cofferdam allow --save`, unless the call itself has turned the network off.
    fn add_saved_hosts(&mut self) -> Result<()> {
        let (file, policy) = (allowed::saved_file(&self.host, &self.workspace), &mut self.values.policy);
        let is_off = |given: &Sourced<Network>| {
            given.value == Network::None && matches!(given.origin, Origin::Option(_) | Origin::Variable(_))
        };
        if self.takes_allowed_hosts && !policy.network.as_ref().is_some_and(is_off) {
            let saved =
                allowed::read(&file)?.into_iter().map(|value| Sourced { value, origin: Origin::File(file.clone()) });
            *policy = std::mem::take(policy).allowing(&saved.collect::<Vec<_>>());
        }
        Ok(())
    }

    fn report_withheld(&mut self, withheld: &[Entry]) {
        const SHOWN: usize = 4;
        let why = if self.trust == Trust::Changed {
            "the project's files have changed since you approved them"
        } else {
            "the project is not trusted"
        };
        let skipped = withheld.iter().map(|entry| Skipped {
            origin: entry.origin.to_string(),
            what: entry.value.discreetly(),
            why: why.into(),
        });
        self.skipped.extend(skipped);
        // The rules give their own notice.
        let withheld: Vec<_> = withheld.iter().filter(|it| !matches!(it.value, Directive::AllowRule(_))).collect();
        if !withheld.is_empty() {
            let mut list: Vec<_> = withheld
                .iter()
                .take(SHOWN)
                .map(|entry| format!("{} ({})", entry.value.discreetly(), entry.origin))
                .collect();
            list.extend((withheld.len() > SHOWN).then(|| format!("and {} more", withheld.len() - SHOWN)));
            let list = list.join("; ");
            self.notices.push(Notice::warning(format_args!(
                "{why}, so this was skipped: {list}. `cofferdam trust` shows and approves it"
            )));
        }
    }

    fn finish(&mut self, options: &GlobalSandboxOptions) -> Result<()> {
        let values = &mut self.values;
        if options.switched_on && values.provider.as_ref().is_none_or(|given| given.value.is_off_or_open()) {
            values.provider = Some(Sourced::option("--sandbox", ProviderChoice::On));
        }
        let selector = values
            .provider
            .as_ref()
            .map(|given| &given.origin)
            .filter(|origin| values.open_by_default.contains(origin));
        if let Some(origin) = selector.filter(|_| values.policy.chosen_network().is_none()) {
            self.notices.push(Notice::info(format_args!(
                "the network is open, as is usual with {origin}; --network none closes it"
            )));
            values.policy.network = Some(Sourced { value: Network::Open, origin: origin.clone() });
        }
        values.policy.pin_variables(&self.host);
        values.policy.check()
    }
}

/// Merges the entries of several sources, strongest first.
fn merge(sources: Vec<Vec<Entry>>) -> Layer {
    let mut merged = Layer::default();
    sources.into_iter().for_each(|entries| merged.fill_from(Layer::of(entries)));
    merged
}
