//! This machine, and what `scripts/test-host` has set up on it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{env, process};

use tempfile::TempDir;

const TEST_USER: &str = "cofferdam-test";
const TEST_USER_HOME: &str = "/var/cache/cofferdam-test/home";
const TEST_USER_RUNTIME: &str = "/run/cofferdam-test/user";
const CONTAINERS_CONF: &str = "/var/cache/cofferdam-test/containers.conf";
const PRIVATE_DOCKER: &str = "/run/cofferdam-test/docker.sock";

/// Only system folders, so that no case depends on the tools in the developer's home.
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Holds `claude` and `codex`.
pub const AGENTS: &str = "/var/cache/cofferdam-test/agents/bin";

pub fn has_tool(name: &str) -> bool {
    env::split_paths(PATH).any(|dir| dir.join(name).exists())
}

pub fn has_fuse() -> bool {
    fs::File::open("/dev/fuse").is_ok() && Path::new("/usr/lib/python3/dist-packages/fusepy.py").exists()
}

/// Whoever invokes Cofferdam.
#[derive(Clone, Debug)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    /// Whether this is the set-up's user, whom root has to become first.
    is_test_user: bool,
}

impl Account {
    fn current() -> Self {
        Self { uid: rustix::process::geteuid().as_raw(), gid: rustix::process::getegid().as_raw(), is_test_user: false }
    }

    pub fn root() -> Result<Self, String> {
        Some(Self::current())
            .filter(|account| account.uid == 0)
            .ok_or_else(|| "the tests are not running as root".into())
    }

    pub fn ordinary() -> Result<Self, String> {
        let current = Self::current();
        if current.uid != 0 {
            return Ok(current);
        }
        let runtime = fs::metadata(TEST_USER_RUNTIME).map_err(|_| format!("the user {TEST_USER} is not set up"))?;
        Ok(Self { uid: runtime.uid(), gid: runtime.gid(), is_test_user: true })
    }

    /// The words that run `program` as this account, in the same process.
    pub fn argv(&self, program: &OsStr) -> Vec<OsString> {
        let switch = ["setpriv", "--reuid", TEST_USER, "--regid", TEST_USER, "--init-groups", "--"];
        let prefix = if self.is_test_user { &switch[..] } else { &[] };
        prefix.iter().map(OsString::from).chain([program.into()]).collect()
    }

    /// Where rootless Podman keeps its images and its namespace, which a fake HOME would hide.
    pub fn podman_variables(&self) -> Vec<(&'static str, OsString)> {
        let real = |name| env::var_os(name).filter(|_| !self.is_test_user);
        let (home, runtime) = if self.is_test_user {
            (Some(TEST_USER_HOME.into()), Some(TEST_USER_RUNTIME.into()))
        } else {
            (real("HOME"), real("XDG_RUNTIME_DIR"))
        };
        let data = real("XDG_DATA_HOME").or_else(|| Some(Path::new(&home?).join(".local/share").into()));
        [("XDG_DATA_HOME", data), ("XDG_RUNTIME_DIR", runtime)]
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect()
    }
}

/// What leads to this machine's engines, in an otherwise clean environment.
pub fn engine_variables() -> Vec<(&'static str, OsString)> {
    let docker = match UnixStream::connect(PRIVATE_DOCKER) {
        Ok(_) => Some(format!("unix://{PRIVATE_DOCKER}").into()),
        Err(_) => env::var_os("DOCKER_HOST"),
    };
    let podman =
        env::var_os("CONTAINERS_CONF").or_else(|| Path::new(CONTAINERS_CONF).exists().then(|| CONTAINERS_CONF.into()));
    [("DOCKER_HOST", docker), ("CONTAINERS_CONF", podman)]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
}

/// One run's folder, with a copy of the binary that every account can execute.
pub struct Scratch {
    dir: TempDir,
}

impl Scratch {
    /// Call before starting threads: a fork during the copy would leave the binary busy.
    pub fn new() -> Self {
        // Not under /tmp: the sandbox's own /tmp would hide the files whatever the boundary says.
        let parent = fs::canonicalize("/var/tmp").expect("find /var/tmp");
        let dir = tempfile::Builder::new()
            .prefix(&format!("cfd{}", process::id()))
            .rand_bytes(2)
            .tempdir_in(parent)
            .expect("make a scratch folder");
        let scratch = Self { dir };
        fs::copy(env!("CARGO_BIN_EXE_cofferdam"), scratch.binary()).expect("copy the binary");
        for path in [scratch.path(), &scratch.binary()] {
            fs::set_permissions(path, Permissions::from_mode(0o755)).expect("share the binary");
        }
        scratch
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Makes the calling thread, and all that it starts from now on, the set-up's user. Says whether it could.
    #[allow(dead_code, reason = "for the benchmark")]
    pub fn leave_root(&self) -> bool {
        #[cfg(target_os = "linux")]
        if let Ok(Account { uid, gid, is_test_user: true }) = Account::ordinary() {
            use rustix::thread::{Gid, Uid, set_thread_gid, set_thread_groups, set_thread_uid};
            std::os::unix::fs::chown(self.path(), Some(uid), Some(gid)).expect("hand the folder over");
            // That user is in Docker's group.
            let docker =
                std::fs::metadata("/var/run/docker.sock").map(|found| std::os::unix::fs::MetadataExt::gid(&found));
            let groups =
                set_thread_groups(&Vec::from_iter(docker.map(Gid::from_raw))).and(set_thread_gid(Gid::from_raw(gid)));
            return groups.and(set_thread_uid(Uid::from_raw(uid))).is_ok();
        }
        false
    }

    pub fn binary(&self) -> PathBuf {
        self.path().join("cofferdam")
    }
}
