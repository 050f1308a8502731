//! Pulls from a real registry that wants a password. It listens on loopback only.

#![cfg(target_os = "linux")]

#[allow(dead_code, unused_imports)]
mod support;

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use support::{Fixture, Need, Scratch, TARGETS};
use testcontainers::core::{AccessMode, Mount, WaitFor};
use testcontainers::runners::AsyncRunner;
use testcontainers::{GenericImage, ImageExt};

const TEST: &str = "pulls_with_a_password";

fn fixture(name: &str, scratch: &Arc<Scratch>) -> Option<Fixture> {
    let needs = [Need::Images, Need::Tool("docker-registry"), Need::Tool("htpasswd")];
    let site = TARGETS.iter().find(|target| target.name == name)?.find(scratch);
    let site =
        site.and_then(|site| needs.iter().find_map(|&need| site.lacks(need)).map_or(Ok(site), |gap| Err(gap.into())));
    let required = std::env::var("COFFERDAM_TEST_REQUIRE").unwrap_or_default();
    if let Err(gap) = &site {
        assert!(!required.split(',').any(|wanted| ["all", name].contains(&wanted)), "{name} is required: {gap}");
        eprintln!("left out: {name}: {gap}");
    }
    site.ok().map(|site| Fixture::new(&site))
}

/// Removes these names from the engine when the test ends.
struct Names<'a>(&'a Fixture, Vec<String>);

impl Names<'_> {
    fn remove(&self) {
        self.0.engine(["rmi"]).args(&self.1).output();
    }
}

impl Drop for Names<'_> {
    fn drop(&mut self) {
        self.remove();
    }
}

fn log_in(t: &Fixture, registry: &str, password: &str) {
    let auth = BASE64_STANDARD.encode(format!("me:{password}"));
    t.write(t.home.join(".docker/config.json"), json!({ "auths": { registry: { "auth": auth } } }).to_string());
}

#[tokio::test]
async fn pulls_with_a_password() {
    let scratch = Arc::new(Scratch::new());
    let Some(docker) = fixture("docker", &scratch) else { return };
    // testcontainers finds the daemon only through this process's own variables.
    let daemon = docker.host("printf %s \"$DOCKER_HOST\"").ok();
    if daemon != std::env::var("DOCKER_HOST").unwrap_or_default() {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        return assert!(again.arg(TEST).env("DOCKER_HOST", daemon).status().unwrap().success());
    }

    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let config = json!({
        "version": "0.1",
        "storage": { "inmemory": {} },
        "http": { "addr": address },
        "auth": { "htpasswd": { "realm": "test", "path": "/passwords" } },
    });
    // The host's network, since testcontainers would publish a port on every interface.
    let mut registry = GenericImage::new("cofferdam-test-busybox", "latest")
        .with_wait_for(WaitFor::message_on_stderr("listening on"))
        .with_network("host")
        .with_copy_to("/config.yml", config.to_string().into_bytes())
        .with_copy_to("/passwords", docker.host("htpasswd -Bbn me right").ok().into_bytes())
        .with_cmd(["/usr/bin/docker-registry", "serve", "/config.yml"]);
    for folder in ["/usr", "/lib", "/lib64"].into_iter().filter(|folder| std::path::Path::new(folder).exists()) {
        registry = registry.with_mount(Mount::bind_mount(folder, folder).with_access_mode(AccessMode::ReadOnly));
    }
    let _registry = registry.start().await.unwrap();

    let image = format!("{address}/private:1");
    let pushed = Names(&docker, vec![image.clone()]);
    let pack = "mkdir bin && cp /bin/busybox bin/sh && echo pulled > mark && tar -c bin mark";
    docker.host(format!("{pack} | docker import - {image}")).exits(0);
    log_in(&docker, &address, "right");
    let report = docker.engine(["push", &image]).exits(0).stdout;
    let digest = report.split_whitespace().find(|word| word.starts_with("sha256:")).unwrap();
    let by_digest = format!("{address}/private@{digest}");
    drop(pushed);

    check_pulls(&docker, &address, &image, &by_digest);
    // A daemon in a network namespace of its own has a loopback that Podman cannot reach.
    if let Some(podman) = fixture("podman", &scratch).filter(|_| TcpStream::connect(&address).is_ok()) {
        check_pulls(&podman, &address, &image, &by_digest);
    } else {
        eprintln!("left out: pulls on podman");
    }
}

fn check_pulls(t: &Fixture, address: &str, image: &str, by_digest: &str) {
    let names = Names(t, vec![image.into(), by_digest.into()]);
    let plain_http =
        t.write(t.root.join("registries.conf"), format!("[[registry]]\nlocation='{address}'\ninsecure=true\n"));
    let run =
        |image| t.run("read word < /mark && echo $word").image(image).env("CONTAINERS_REGISTRIES_CONF", &plain_http);

    log_in(t, address, "wrong");
    run(image).exits(125).says("could not pull").says("login");
    log_in(t, address, "right");
    assert_eq!(run(image).exits(0).says("pulled").says("omplete").stdout, "pulled\n");
    assert_eq!(run(image).exits(0).stderr, "", "an image that is there is not pulled");
    names.remove();

    let answer = json!({ "Username": "me", "Secret": "right" });
    let helper =
        t.write(t.root.join("bin/docker-credential-test"), format!("#!/bin/sh\ncat >/dev/null\necho '{answer}'\n"));
    t.host(format!("chmod +x {}", helper.display())).ok();
    t.write(t.home.join(".docker/config.json"), json!({ "credHelpers": { address: "test" } }).to_string());
    let path = format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", t.root.join("bin").display());
    assert_eq!(run(by_digest).env("PATH", path).exits(0).says("pulling").stdout, "pulled\n");
}
