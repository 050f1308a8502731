//! The cluster of `scripts/test-cluster`.

use std::process::Command;

use serde_json::Value;

/// A kubeconfig with the Role that the project ships.
pub const LEAST_RIGHTS: &str = "/var/cache/cofferdam-test/cluster/run/user.conf";
/// As the administrator.
pub const KUBECTL: [&str; 3] = [
    "/var/cache/cofferdam-test/cluster/programs/bin/kubectl",
    "--kubeconfig=/var/cache/cofferdam-test/cluster/run/outside.conf",
    "--cache-dir=/var/cache/cofferdam-test/cluster/run/kubectl",
];

pub fn kubectl(args: &[&str]) -> String {
    let output = Command::new(KUBECTL[0]).env_clear().args(&KUBECTL[1..]).args(args).output().unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn objects(kinds: &str, session: &str) -> Vec<Value> {
    let listed = kubectl(&["get", kinds, "-o", "json", "-l", &format!("dev.cofferdam.session={session}")]);
    serde_json::from_str::<Value>(&listed).unwrap()["items"].as_array().unwrap().clone()
}
