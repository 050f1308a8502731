//! The real Docker, reached as a remote one is: through a real sshd, or through TLS.

use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::support::{Call, Fixture, PATH, Running, eventually, free_port, process};

const SSHD: &str = "/var/cache/cofferdam-test/sshd";
const CERTIFICATES: &str = "key='-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
    openssl req $key -keyout ca.key -out ca.pem -subj /CN=authority &&
    openssl req $key -keyout key.pem -out cert.pem -subj /CN=both -CA ca.pem -CAkey ca.key \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";

cases![
    through_ssh_the_project_is_copied[Synchronised, Provider("docker")],
    through_tls_the_engine_is_verified[Synchronised, Provider("docker")],
    a_silent_cut_is_noticed_at_both_ends[Synchronised, Provider("docker")],
    a_projects_file_cannot_choose_a_remote_engine[Synchronised, Provider("docker")],
];

fn engines_socket(t: &Fixture) -> String {
    t.host("echo ${DOCKER_HOST:-unix:///var/run/docker.sock}").ok().trim().replace("unix://", "")
}

struct Front {
    folder: PathBuf,
    address: String,
    _server: Running,
}

fn certificates(t: &Fixture, name: &str) -> PathBuf {
    let folder = t.mkdir(t.root.join(name));
    t.host(CERTIFICATES).dir(&folder).ok();
    folder
}

impl Front {
    fn start(t: &Fixture) -> Self {
        let folder = certificates(t, "tls");
        t.write(folder.join("front.py"), include_str!("tls_front.py"));
        t.write(folder.join("port"), "");
        let _server = t.host(format!("exec python3 front.py {} >port", engines_socket(t))).dir(&folder).spawn();
        eventually("it listens", || t.read(folder.join("port")).contains("is the port"));
        let address = format!("tcp://127.0.0.1:{}", t.read(folder.join("port")).split(' ').next().unwrap());
        Self { folder, address, _server }
    }

    fn reach(&self, call: Call, certificates: &Path) -> Call {
        let call = call.without_env("COFFERDAM_SYNC").env("DOCKER_HOST", &self.address);
        call.env("DOCKER_TLS_VERIFY", "1").env("DOCKER_CERT_PATH", certificates)
    }
}

/// The engine is this machine's, and would mount the project if it were asked to.
fn is_copied(t: &Fixture, call: impl Fn(&str) -> Call) {
    t.write("file", "there\n");
    let mounts = format!("cat file; echo back >made; grep -c {} /proc/mounts; true", t.project.display());
    assert_eq!((call(&mounts).ok(), t.read("made")), ("there\n0\n".into(), "back\n".into()));
}

fn through_ssh_the_project_is_copied(t: &Fixture) {
    let (folder, port) = (t.mkdir(t.root.join("ssh")), free_port());
    let keys = format!(
        "for key in host user; do ssh-keygen -qt ed25519 -N '' -f $key; done; echo [127.0.0.1]:{port} $(cat host.pub) >known"
    );
    t.host(keys).dir(&folder).ok();
    let serve = format!(
        "LD_LIBRARY_PATH=$(echo {SSHD}/usr/lib/*-gnu) exec {SSHD}/usr/sbin/sshd -Def /dev/null -h $PWD/host -o PidFile=none \
         -o ListenAddress=127.0.0.1:{port} -o AuthorizedKeysFile=$PWD/user.pub -o StrictModes=no 2>&1"
    );
    let mut server = t.host(serve).dir(&folder).spawn();
    server.expect("listening");
    let ssh =
        format!("exec /usr/bin/ssh -F none -i {0}/user -o UserKnownHostsFile={0}/$KNOWN \"$@\"", folder.display());
    t.script(folder.join("bin/ssh"), &ssh);
    let reach = |call: Call| {
        let call = call.without_env("COFFERDAM_SYNC").env("PATH", format!("{}/bin:{PATH}", folder.display()));
        call.env("DOCKER_HOST", format!("ssh://127.0.0.1:{port}{}", engines_socket(t))).env("KNOWN", "known")
    };
    reach(t.run("true")).env("KNOWN", "unknown").refused("Host key verification failed");
    is_copied(t, |script| reach(t.exec(script)));

    let session = t.session("default");
    let helpers = process::tree(session.pid);
    assert!(t.cofferdam(["ps"]).ok().contains("docker at ssh://127.0.0.1") && helpers.len() > 2);
    process::signal(session.pid, Signal::KILL);
    process::wait_for_end(&helpers);
    eventually("the container has gone", || t.containers(&session.id).is_empty());
}

fn through_tls_the_engine_is_verified(t: &Fixture) {
    let front = Front::start(t);
    is_copied(t, |script| front.reach(t.run(script), &front.folder));
    front.reach(t.run("true"), &certificates(t, "strangers")).refused("certificate");
    front.reach(t.run("true"), &t.root).refused("ca.pem");

    let files = format!("host={},ca=ca.pem,cert=cert.pem,key=key.pem", front.address);
    t.engine(["context", "create", "far", "--docker", &files]).dir(&front.folder).ok();
    is_copied(t, |script| {
        t.run(script).without_env("COFFERDAM_SYNC").without_env("DOCKER_HOST").env("DOCKER_CONTEXT", "far")
    });
}

fn a_silent_cut_is_noticed_at_both_ends(t: &Fixture) {
    let front = Front::start(t);
    let exec = |script: &str| front.reach(t.exec(script), &front.folder).env("COFFERDAM_REMOTE_PATIENCE", "3s");
    t.write("file", "whole\n");
    let mut command = exec("sleep 4; echo half >file; echo ready; sleep 600").spawn();
    command.expect("ready");
    let cut = t.write(front.folder.join("cut"), "");
    command.finish().exited(125).says("nothing has come from its machine");
    eventually("the container has gone", || t.containers(&t.session("default").id).is_empty());
    std::fs::remove_file(cut).unwrap();
    assert_eq!(exec("cat file").ok(), "whole\n");
}

fn a_projects_file_cannot_choose_a_remote_engine(t: &Fixture) {
    let front = Front::start(t);
    t.write(".cofferdam/config.toml", "image = \"cofferdam-test-busybox\"\n");
    let run = front.reach(t.run("true"), &front.folder).without_image();
    run.clone().without_env("COFFERDAM_SANDBOX").refused("would send the project");
    run.ok();
}
