//! A pod as the cluster has admitted it, held against what was asked for. A webhook can add to a request.

use serde_json::Value;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Whether `found` has all that `asked` says. The cluster fills in defaults.
fn satisfies(found: &Value, asked: &Value) -> bool {
    match asked {
        Value::Null => true,
        Value::Object(fields) => found.is_object() && fields.iter().all(|(key, value)| satisfies(&found[key], value)),
        other => found == other,
    }
}

/// Names all that the pod `found` has and `asked` does not. Both are a pod's `spec`.
pub(super) fn excess(found: &Value, asked: &Value) -> Vec<String> {
    let name = |item: &Value| item["name"].as_str().unwrap_or_default().to_owned();
    let mut excess = Vec::new();
    for key in ["hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace", "automountServiceAccountToken"] {
        if found[key] == true {
            excess.push(key.to_owned());
        }
    }
    let others = items(&found["containers"]).skip(1).chain(items(&found["initContainers"]));
    excess
        .extend(others.chain(items(&found["ephemeralContainers"])).map(|item| format!("the container {}", name(item))));
    for volume in items(&found["volumes"]) {
        let mut kinds = volume.as_object().into_iter().flat_map(|fields| fields.keys());
        let ours = items(&asked["volumes"]).find(|ours| ours["name"] == volume["name"]);
        if !ours.is_some_and(|ours| kinds.all(|kind| ours.get(kind).is_some())) {
            excess.push(format!("the volume {}", name(volume)));
        }
    }
    let container = &found["containers"][0];
    let ours = &asked["containers"][0];
    let security = &container["securityContext"];
    let is_asked = |name: &Value| items(&ours["securityContext"]["capabilities"]["add"]).any(|asked| asked == name);
    excess.extend(
        items(&security["capabilities"]["add"])
            .filter(|name| !is_asked(name))
            .map(|name| format!("the capability {name}")),
    );
    if security["privileged"] == true {
        excess.push("privileged mode".to_owned());
    }
    let secrets = items(&container["env"]).filter(|item| item["valueFrom"].get("secretKeyRef").is_some());
    excess.extend(secrets.chain(items(&container["envFrom"])).map(|item| format!("the variable {}", name(item))));
    for (what, found, asked) in [
        ("another command", &container["command"], &ours["command"]),
        ("another security context", security, &ours["securityContext"]),
        ("another user", &found["securityContext"], &asked["securityContext"]),
        ("another runtime", &found["runtimeClassName"], &asked["runtimeClassName"]),
    ] {
        if !satisfies(found, asked) {
            excess.push(what.to_owned());
        }
    }
    excess
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_webhook_adds_is_named_and_defaults_are_not() {
        let container =
            json!({ "name": "sandbox", "command": ["/loader"], "securityContext": { "readOnlyRootFilesystem": true } });
        let asked = json!({ "containers": [container], "volumes": [{ "name": "home", "emptyDir": {} }], "runtimeClassName": "gvisor" });
        let with = |key: &str, value: Value| {
            let mut found = asked.clone();
            found[key] = value;
            excess(&found, &asked).join(", ")
        };
        assert_eq!(with("dnsPolicy", json!("ClusterFirst")), "");
        assert_eq!(with("containers", json!([container, { "name": "mesh" }])), "the container mesh");
        assert_eq!(
            with("volumes", json!([{ "name": "home", "hostPath": {} }, { "name": "token" }])),
            "the volume home, the volume token"
        );
        assert_eq!(with("hostPID", json!(true)), "hostPID");
        assert_eq!(with("runtimeClassName", Value::Null), "another runtime");
    }
}
