//! A home with a project in it, for tests of the command that start no sandbox.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

/// Paths start from the project, and `../` leads to the home.
pub struct World {
    _root: tempfile::TempDir,
    pub home: PathBuf,
    pub variables: Vec<(&'static str, &'static str)>,
}

impl World {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let world = Self { home: root.path().canonicalize().unwrap(), _root: root, variables: Vec::new() };
        fs::create_dir(world.path("")).unwrap();
        files.iter().for_each(|(name, text)| world.write(name, text));
        world
    }

    pub fn path(&self, name: &str) -> PathBuf {
        name.strip_prefix("../").map_or_else(|| self.home.join("project").join(name), |name| self.home.join(name))
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn call(&self, args: &[&str]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cofferdam"));
        command.args(args).current_dir(self.path("")).env_clear().env("HOME", &self.home);
        command.env("GEMINI_CLI_SYSTEM_SETTINGS_PATH", self.home.join("system/settings.json"));
        command.envs(self.variables.clone()).output().unwrap()
    }

    /// Its stdout, with `~` for the home folder.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        let output = self.call(args);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().replace(self.home.to_str().unwrap(), "~")
    }
}
