//! Images on the built-in provider: where they come from, and what a bad one cannot do.

use std::path::PathBuf;

use serde_json::{Value, json};
use tar::{EntryType, Header};

use crate::support::registry::{ARCHITECTURE, Registry, digest_of, image_config, shell, without_engines};
use crate::support::{Call, Fixture};

cases![
    layers_lie_over_each_other[Everywhere, Provider("linux")],
    many_starts_pull_once_and_prune_frees_it[Provider("linux"), Tool("docker-registry")],
    bad_pulls_name_their_cause[Provider("linux"), Tool("docker-registry")],
    pull_goes_on_where_it_was_killed[Provider("linux"), Tool("docker-registry")],
    hostile_layer_writes_nothing_outside[Everywhere, Provider("linux")],
    links_and_volumes_reach_no_host_folder[Everywhere, Provider("linux")],
    layer_that_a_crash_may_have_cut_is_unpacked_again[Provider("linux")],
    image_of_an_engine_runs_and_follows_its_name[Provider("docker"), Images],
];

const STORE: &str = "state/cofferdam/image-store-1/layers";

/// An entry's kind, its path, and its content or the text of its link.
type Entry<'a> = (EntryType, &'a str, &'a str);

fn layer(t: &Fixture, name: &str, entries: &[Entry<'_>]) -> PathBuf {
    let mut archive = tar::Builder::new(Vec::new());
    for (kind, path, text) in entries {
        let mut header = Header::new_old();
        let content = if kind.is_file() { text.as_bytes() } else { &[] };
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        if kind.is_symlink() || kind.is_hard_link() {
            header.set_link_name_literal(text).unwrap();
        }
        header.set_entry_type(*kind);
        header.set_mode(if kind.is_dir() { 0o555 } else { 0o4755 });
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content).unwrap();
    }
    t.write(t.root.join(name), archive.into_inner().unwrap())
}

/// A layer with BusyBox, and the user `ada`.
pub fn base(t: &Fixture) -> PathBuf {
    let make = r#"mkdir -p base/bin base/etc && cd base && cp /bin/busybox bin
        for name in $(busybox --list); do [ -e bin/$name ] || ln -s busybox bin/$name; done
        printf 'root:x:0:0::/root:/bin/sh\nada:x:70:71::/data:/bin/sh\n' > etc/passwd && tar -cf ../base.tar ."#;
    t.host(make).dir(&t.root).ok();
    t.root.join("base.tar")
}

/// As `docker save` writes one. Returns the image's name.
pub fn archive(t: &Fixture, layers: &[PathBuf], process: Value) -> String {
    let names: Vec<_> = layers.iter().map(|layer| layer.file_name().unwrap().to_str().unwrap()).collect();
    t.write(t.root.join("config.json"), image_config(layers, process).to_string());
    t.write(t.root.join("manifest.json"), json!([{ "Config": "config.json", "Layers": names }]).to_string());
    t.host(format!("tar -czf image.tgz manifest.json config.json {}", names.join(" "))).dir(&t.root).ok();
    format!("archive:{}/image.tgz", t.root.display())
}

fn stored(t: &Fixture) -> Vec<String> {
    t.list(t.root.join(STORE))
}

fn layers_lie_over_each_other(t: &Fixture) {
    use EntryType::{Directory, Link, Regular, Symlink};
    let lower = [(Directory, "a", ""), (Regular, "a/gone", ""), (Regular, "a/kept", "1"), (Regular, "b/gone", "")];
    let upper = [
        (Directory, "a", ""),
        (Regular, "a/.wh.gone", ""),
        (Regular, "b/.wh..wh..opq", ""),
        (Regular, "b/new", "2"),
        (Link, "b/same", "b/new"),
    ];
    let odd = [(Symlink, "proc", "/"), (Symlink, "etc/hosts", "/nowhere/hosts"), (Regular, "dev", "")];
    let odd = layer(t, "odd", &odd);
    let layers = [base(t), odd.clone(), layer(t, "lower", &lower), layer(t, "upper", &upper), odd];
    let image = archive(t, &layers, json!({ "Env": ["PATH=/bin", "FROM=image"], "Volumes": { "/data": {} } }));
    t.write(".env", "KEY=hunter2");
    let run = |script: &str| t.run(script).image(&image);
    assert_eq!(
        run("echo $FROM /a/* /b/* $(cat /b/same) $(stat -c %a /a /b/new)").ok(),
        "image /a/kept /b/new /b/same 2 555 755\n"
    );
    run("touch /data/mine /workspace/mine && ! touch /mine && ! cat .env && ! cat /workspace/.env").ok();
    assert!(t.exists("mine"));
    run("rm -r /a && echo changed > /b/new && ! cat .env").opt("--user", "root").ok();
    assert_eq!(run("cat /a/kept /b/new; ls /data").ok(), "12");
    assert_eq!(t.cofferdam(["why", "/etc/passwd", "--image", &image]).json(0)["access"], "read_only");

    archive(t, &layers[..1], json!({ "Env": ["PATH=/bin", "FROM=another"] }));
    assert_eq!(run("echo $FROM").ok(), "another\n");
}

/// A registry with the image `app`, and the digest of its one compressed layer.
fn registry_with_app(t: &Fixture) -> (Registry, String) {
    let registry = Registry::start(&t.root.join("registry"));
    let config = image_config(&[base(t)], json!({ "Env": ["PATH=/bin"] }));
    shell(&t.root, "gzip -k base.tar");
    let blob = t.root.join("base.tar.gz");
    let mut variant = registry.push("app", &config, std::slice::from_ref(&blob));
    for (tag, architecture) in [("index", ARCHITECTURE), ("foreign", "s390x")] {
        variant["platform"] = json!({ "os": "linux", "architecture": architecture });
        let kind = "application/vnd.oci.image.index.v1+json";
        registry.push_manifest("app", tag, &json!({ "schemaVersion": 2, "mediaType": kind, "manifests": [variant] }));
    }
    (registry, digest_of(&blob))
}

fn from(registry: &Registry, tag: &str, call: Call) -> Call {
    registry.with_login(call, "right").image(&format!("{}/app:{tag}", registry.address))
}

fn many_starts_pull_once_and_prune_frees_it(t: &Fixture) {
    let (registry, blob) = registry_with_app(t);
    let start = |tag| from(&registry, tag, t.run("echo ran")).env("COFFERDAM_SANDBOX", "auto").spawn();
    let outputs = ["latest", "index", "latest", "index"].map(start).map(|running| running.finish().exited(0));
    assert!(outputs.iter().all(|output| output.stdout == "ran\n"));
    assert_eq!(registry.requests().matches(&format!("GET /v2/app/blobs/{blob}")).count(), 1);

    let exec = from(&registry, "latest", t.exec("ls /etc/passwd"));
    let again = from(&registry, "latest", t.exec("cat /etc/passwd"));
    drop(registry);
    exec.ok();
    without_engines(t.cofferdam(["prune"])).ok();
    assert!(again.ok().contains("ada") && stored(t).len() == 1);
    t.stop();
    without_engines(t.cofferdam(["prune"])).ok();
    assert_eq!(stored(t), [""; 0]);
}

fn bad_pulls_name_their_cause(t: &Fixture) {
    let (registry, blob) = registry_with_app(t);
    let run = |tag| from(&registry, tag, t.run("touch ran"));
    registry.with_login(run("latest"), "wrong").refused("docker login");
    run("foreign").refused(&format!("platform linux/{ARCHITECTURE}"));
    run("missing").refused("could not pull");
    let whole = std::fs::read(registry.file_of(&blob)).unwrap();
    let mut damaged = whole.clone();
    damaged[1000] ^= 1;
    std::fs::write(registry.file_of(&blob), damaged).unwrap();
    run("latest").refused("wrong digest");
    assert!(!t.exists("ran") && stored(t).is_empty());
    std::fs::write(registry.file_of(&blob), whole).unwrap();
    run("latest").ok();
}

fn pull_goes_on_where_it_was_killed(t: &Fixture) {
    let (registry, blob) = registry_with_app(t);
    from(&registry, "missing", t.run("true")).refused("could not pull");
    let name = t.root.join(STORE).join(&digest_of(&t.root.join("base.tar"))["sha256:".len()..]);
    let whole = std::fs::read(registry.file_of(&blob)).unwrap();
    t.write(name.with_extension("download"), &whole[..100_000]);
    t.write(name.with_extension("draft").join("files/half"), "");
    from(&registry, "latest", t.run("test ! -e /half")).ok();
    assert!(registry.requests().contains(&format!("{blob} HTTP/1.1\" 206 {}", whole.len() - 100_000)));
    assert_eq!(stored(t).len(), 1);
}

fn hostile_layer_writes_nothing_outside(t: &Fixture) {
    use EntryType::{Link, Regular, Symlink};
    let canary = t.write(t.root.join("outside/canary"), "whole");
    let outside = canary.parent().unwrap().to_str().unwrap();
    let base = base(t);
    let run = |layers: &[PathBuf]| {
        t.run("true").image(&archive(t, &[std::slice::from_ref(&base), layers].concat(), json!({})))
    };
    for (entries, cause) in [
        (&[(Regular, "../../../../../../outside/canary", "x")][..], "leads outside"),
        (&[(Symlink, "out", outside), (Regular, "out/canary", "x")], "link"),
        (&[(Symlink, "out", outside), (Regular, "out/.wh.canary", "")], "link"),
        (&[(Symlink, "out", outside), (Link, "mine", "out/canary"), (Regular, "mine", "x")], "hard link"),
        (&[(Link, "mine", canary.to_str().unwrap())], "hard link"),
    ] {
        run(&[layer(t, "bad", entries)]).refused(cause);
    }
    let through_lower =
        [layer(t, "lower", &[(Symlink, "out", outside)]), layer(t, "upper", &[(Regular, "out/canary", "x")])];
    run(&through_lower).ok();

    let mut huge = Header::new_gnu();
    huge.set_path("huge").unwrap();
    huge.set_size(1 << 40);
    huge.set_cksum();
    run(&[t.write(t.root.join("huge"), huge.as_bytes())]).refused("limit of 64 GiB");
    assert_eq!((t.read(&canary), t.list(outside).len()), ("whole".to_owned(), 1));
    assert!(stored(t).iter().all(|name| !name.contains('.')));

    t.run("true").image("archive:none.tar").refused("docker save");
    t.run("true").image(&format!("archive:{}", base.display())).refused("manifest.json");
}

fn links_and_volumes_reach_no_host_folder(t: &Fixture) {
    use EntryType::{Regular, Symlink};
    t.write(".env", "KEY=hunter2");
    let top = t.project.iter().nth(1).unwrap().to_str().unwrap();
    let links =
        layer(t, "links", &[(Regular, "moved/file", "kept"), (Symlink, top, "/moved"), (Symlink, "sys", "/nowhere")]);
    let volumes: serde_json::Map<_, _> = (3..60).map(|fd| (format!("/proc/self/fd/{fd}/planted"), json!({}))).collect();
    let image = archive(t, &[base(t), links], json!({ "Env": ["PATH=/bin"], "Volumes": volumes }));
    let script =
        format!("test ! -L /{top} && ! touch /{top}/new && ! cat .env && cat /{top}/file; find /moved -name .env");
    assert_eq!(t.run(script).image(&image).ok(), "kept");
    assert_eq!(t.host("find . -name planted").dir(&t.root).ok(), "");
}

fn layer_that_a_crash_may_have_cut_is_unpacked_again(t: &Fixture) {
    let image = archive(t, &[base(t)], json!({ "Env": ["PATH=/bin"] }));
    let read = || t.run("cat /etc/passwd").image(&image).opt("--user", "root").ok();
    read();
    let folder = t.root.join(STORE).join(&stored(t)[0]);
    t.write(folder.join("files/etc/passwd"), "");
    assert!(!read().contains("ada"));
    t.write(folder.join("unsynced"), "an earlier boot");
    assert!(read().contains("ada"));
}

fn image_of_an_engine_runs_and_follows_its_name(t: &Fixture) {
    let name = format!("cofferdam-test-{}", t.root.to_str().unwrap().replace('/', "").to_lowercase());
    let run = || t.run("echo $SANDBOX $PATH").opt("--provider", "linux").image(&name).output();
    t.engine(["tag", "cofferdam-test-noshell", &name]).ok();
    let before = run();
    t.engine(["tag", "cofferdam-test-busybox", &name]).ok();
    let after = run();
    t.engine(["rmi", &name]).ok();
    assert!(before.code != 0 && before.stderr.contains("shell"), "{before}");
    assert!(after.stdout.starts_with("linux ") && after.stdout.contains("/image-path"), "{after}");
    without_engines(t.run("true").opt("--provider", "linux").image(&name)).ok();
}
