//! Two sandboxes are played by two folders, which take turns at one path.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use cofferdam_protocol::carry::{CarryScope, CarryStep};

use super::scope::Scope;
use super::take_step;

struct Stage(PathBuf);

impl Stage {
    /// Both sandboxes start with what `image` makes.
    fn new(name: &str, image: &str) -> Self {
        let stage = Self(std::env::temp_dir().canonicalize().unwrap().join(format!("{name}-{}", std::process::id())));
        fs::create_dir_all(stage.0.join("old")).unwrap();
        stage.shell("old", &format!("{image}; cp -a . ../new"));
        stage
    }

    fn shell(&self, side: &str, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(self.0.join(side)).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn step(&self, side: &str, step: CarryStep, input: &[u8]) -> std::io::Result<Vec<u8>> {
        let root = self.0.join("root");
        let asked = CarryScope { roots: vec![root.clone()], excluded: Vec::new() };
        let mount_point = root.join(format!("mounted-in-{side}"));
        let scope = Scope::new(&asked, [mount_point].into_iter());
        let mut output = Vec::new();
        fs::rename(self.0.join(side), &root).unwrap();
        let result = take_step(step, &scope, &mut &*input, &mut output);
        fs::rename(&root, self.0.join(side)).unwrap();
        result.map(|()| output)
    }

    fn changes(&self) -> Vec<u8> {
        let listing = self.step("new", CarryStep::List, &[]).unwrap();
        self.step("old", CarryStep::Pack { changed_within: Duration::from_secs(3600) }, &listing).unwrap()
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.shell(".", "chmod -R u+rwx . && rm -rf \"$PWD\"");
    }
}

#[test]
fn every_kind_of_change_is_carried() {
    let stage =
        Stage::new("carry-kinds", "mkdir -p gone/deep was-folder; echo a | tee gone/deep/file was-file same-look");
    stage.shell(
        "old",
        "rm -r gone was-folder was-file; echo b >was-folder; mkdir was-file; echo c >was-file/inner; chmod 500 was-file
         echo z >same-look; touch -r ../new/same-look same-look; ln -s nowhere link; mkfifo fifo
         echo d >one; ln one two; chmod 4711 one; truncate -s 1G sparse; echo e >>sparse",
    );
    assert!(stage.changes().len() < 1 << 20);
    assert_eq!(stage.step("new", CarryStep::Unpack, &stage.changes()).unwrap(), b"");
    let describe = "find . -printf '%p %y %m %l\\n' -type f -printf '%n %s %T@\\n' | sort
                    cat same-look two was-file/inner; tail -c 2 sparse";
    assert_eq!(stage.shell("new", describe), stage.shell("old", describe));
}

#[test]
fn what_both_sides_changed_is_kept_twice() {
    let stage = Stage::new("carry-conflicts", "echo base | tee both removed");
    stage.shell("old", "echo theirs >both; rm removed");
    let changes = stage.changes();
    stage.shell("new", "echo ours | tee both removed");
    let named = String::from_utf8(stage.step("new", CarryStep::Unpack, &changes).unwrap()).unwrap();
    assert!(named.ends_with("/both.conflict-1\n"), "{named}");
    assert_eq!(stage.shell("new", "cat both both.conflict-1 removed"), "ours\ntheirs\nours\n");
}

#[test]
fn no_mount_is_touched_and_no_link_is_followed() {
    let stage = Stage::new("carry-bounds", "mkdir mounted-in-old mounted-in-new folder; echo a >folder/victim");
    stage.shell("old", "touch mounted-in-old/file mounted-in-new/file folder/file; rm folder/victim");
    let changes = stage.changes();
    stage.shell("new", "mv folder ../outside; ln -s ../outside folder");
    stage.step("new", CarryStep::Unpack, &changes).unwrap();
    assert_eq!(stage.shell("new", "find . ../outside -type f"), "./folder/file\n../outside/victim\n");
}

#[test]
fn changes_that_break_off_are_an_error() {
    let stage = Stage::new("carry-cut", "echo base >file");
    stage.shell("old", "seq 1000 >file");
    let changes = stage.changes();
    assert!(stage.step("new", CarryStep::Unpack, &changes[..changes.len() / 2]).is_err());
    assert_eq!(stage.shell("new", "ls -A; cat file"), "file\nbase\n");
}
