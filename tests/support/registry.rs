//! A real registry on loopback that wants a login, and images to put in it.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Call, Fixture, eventually, free_port};

pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub struct Registry {
    pub address: String,
    folder: PathBuf,
    server: Child,
}

/// Runs `script` in `folder` as whoever runs the tests, and returns what it printed.
pub fn shell(folder: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

pub fn digest_of(file: &Path) -> String {
    format!("sha256:{}", &shell(Path::new("/"), &format!("sha256sum {}", file.display()))[..64])
}

/// The configuration of an image with these uncompressed layers.
pub fn image_config(layers: &[PathBuf], process: Value) -> Value {
    let ids: Vec<_> = layers.iter().map(|layer| digest_of(layer)).collect();
    json!({ "os": "linux", "architecture": ARCHITECTURE, "config": process, "rootfs": { "type": "layers", "diff_ids": ids } })
}

impl Registry {
    pub fn start(folder: &Path) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let config = json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": folder.join("data") } },
            "http": { "addr": address },
            "auth": { "htpasswd": { "realm": "test", "path": folder.join("passwords") } },
        });
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(folder.join("registry.yml"), config.to_string()).unwrap();
        for (name, login) in [("right", "me:right"), ("wrong", "me:wrong")] {
            let logins = json!({ "auths": { &address: { "auth": BASE64_STANDARD.encode(login) } } });
            shell(folder, &format!("umask 022; chmod 755 .; mkdir {name}; echo '{logins}' > {name}/config.json"));
        }
        shell(folder, "htpasswd -Bbc passwords me right");
        let mut server = Command::new("docker-registry");
        server.args(["serve", "registry.yml"]).current_dir(folder);
        let requests = std::fs::File::create(folder.join("requests")).unwrap();
        let server = server.stdout(requests).stderr(Stdio::null()).spawn().unwrap();
        eventually("the registry listens", || TcpStream::connect(&address).is_ok());
        Self { address, folder: folder.to_owned(), server }
    }

    /// Gives `call` the login `right` or `wrong`, and no engine.
    pub fn with_login(&self, call: Call, login: &str) -> Call {
        without_engines(call).env("DOCKER_CONFIG", self.folder.join(login))
    }

    /// A line for each.
    pub fn requests(&self) -> String {
        std::fs::read_to_string(self.folder.join("requests")).unwrap()
    }

    /// Where it keeps a blob.
    pub fn file_of(&self, digest: &str) -> PathBuf {
        let hex = &digest["sha256:".len()..];
        self.folder.join(format!("data/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]))
    }

    fn push_blob(&self, repository: &str, file: &Path, kind: &str) -> Value {
        let digest = digest_of(file);
        let uploads = format!("http://{}/v2/{repository}/blobs/uploads/", self.address);
        let place = shell(&self.folder, &format!("curl -fsS -u me:right -X POST -w '%header{{location}}' {uploads}"));
        shell(&self.folder, &format!("curl -fsS -u me:right -T {} '{place}&digest={digest}'", file.display()));
        json!({ "mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": file.metadata().unwrap().len() })
    }

    /// Returns its descriptor.
    pub fn push_manifest(&self, repository: &str, tag: &str, manifest: &Value) -> Value {
        let file = self.folder.join("manifest.json");
        std::fs::write(&file, manifest.to_string()).unwrap();
        let kind = manifest["mediaType"].as_str().unwrap();
        let place = format!("http://{}/v2/{repository}/manifests/{tag}", self.address);
        shell(&self.folder, &format!("curl -fsS -u me:right -H 'Content-Type: {kind}' -T manifest.json {place}"));
        json!({ "mediaType": kind, "digest": digest_of(&file), "size": manifest.to_string().len() })
    }

    /// Makes `REPOSITORY:latest`, and returns its manifest's descriptor.
    pub fn push(&self, repository: &str, config: &Value, blobs: &[PathBuf]) -> Value {
        let file = self.folder.join("image.json");
        std::fs::write(&file, config.to_string()).unwrap();
        let config = self.push_blob(repository, &file, "config.v1+json");
        let layers: Vec<_> = blobs.iter().map(|blob| self.push_blob(repository, blob, "layer.v1.tar")).collect();
        let manifest = json!({ "schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers });
        self.push_manifest(repository, "latest", &manifest)
    }

    /// Adds Docker's image with git and Python as `tools`.
    pub(super) fn push_tools(&self, t: &Fixture) {
        let layer = t.root.join("tools.tar");
        let export = r#"id=$(docker create cofferdam-test-tools true); docker export -o "$LAYER" $id; docker rm $id"#;
        t.host(export).env("LAYER", &layer).ok();
        let layers = [layer];
        self.push("tools", &image_config(&layers, json!({ "Env": ["PATH=/usr/local/bin:/usr/bin:/bin"] })), &layers);
    }
}

pub fn without_engines(call: Call) -> Call {
    call.env("DOCKER_HOST", "unix:///no-engine").env("CONTAINER_HOST", "unix:///no-engine")
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
