//! Each project's package cache, and what commands get of the host's downloads and tools.

use crate::support::Fixture;

cases![
    downloads_last_for_their_project_alone,
    cache_over_its_limit_is_emptied,
    hosts_downloads_are_read_and_never_written[Namespaces],
    a_lock_file_limits_what_is_shared[NativeLinux],
    links_in_the_cache_lead_nowhere_on_the_host[Namespaces],
    tools_can_be_installed_privately[Namespaces],
];

const PLACES: &str = "~/.cache/pip ~/.cache/uv ~/.cache/anything ~/.npm ~/.cargo/registry ~/go/pkg/mod";

fn downloads_last_for_their_project_alone(t: &Fixture) {
    for place in [".cache/pip", ".npm"] {
        t.write(t.home.join(place).join("hosts"), "");
    }
    let online = |script: &str| t.run(script).opt("--allow-domain", "example.test");
    let count = format!("for place in {PLACES}; do cat $place/downloaded; done 2>/dev/null | wc -l");
    online(&format!(
        "for place in {PLACES}; do mkdir -p $place && echo x > $place/downloaded || exit; done; touch ~/other"
    ))
    .ok();
    assert_eq!(online(&count).ok().trim(), "6");
    assert_eq!(t.run(format!("{count}; test ! -e ~/other")).ok().trim(), "6");
    assert_eq!(t.host(&count).ok().trim(), "0");
    assert_eq!(t.run(&count).dir(t.mkdir("../other")).ok().trim(), "0");
    assert_eq!(t.run(format!("{count}; touch ~/.cache/fresh")).args(["--fresh"]).ok().trim(), "0");
    t.exec("test ! -e ~/.cache/fresh").ok();
    // It is in use.
    t.cofferdam(["prune"]).ok();
    assert_eq!(t.exec(&count).ok().trim(), "6");
    t.stop();
    assert!(t.cofferdam(["prune"]).ok().contains("1 package caches"));
    assert_eq!(t.run(&count).ok().trim(), "0");
}

fn cache_over_its_limit_is_emptied(t: &Fixture) {
    t.write("../.config/cofferdam/config.toml", "cache_limit = '8m'\n");
    t.run("head -c 1000000 /dev/zero > ~/.cache/small").ok();
    t.run("test -e ~/.cache/small && head -c 9000000 /dev/zero > ~/.cache/large").ok();
    crate::support::eventually("the cache has been emptied", || t.run("test -e ~/.cache/large").output().code == 1);
    t.run("test ! -e ~/.cache/small").ok();
}

fn hosts_downloads_are_read_and_never_written(t: &Fixture) {
    let files = [
        ("pom.xml", ".m2/repository/org/a/1/a-1.jar"),
        ("Cargo.toml", ".cargo/registry/cache/index/a-1.crate"),
        ("go.mod", "go/pkg/mod/cache/download/a/@v/v1.zip"),
        ("build.gradle", ".gradle/wrapper/dists/gradle-8/hash/gradle.zip"),
        ("package.json", ".cache/ms-playwright/chromium-1/chrome"),
        (".pre-commit-config.yaml", ".cache/pre-commit/repoabc/hook.py"),
    ];
    for (sign, file) in files {
        t.write(sign, "");
        t.write(t.home.join(file), "the host's");
    }
    for (_, file) in files {
        assert_eq!(t.exec(format!("cat ~/{file}; echo own > ~/{file}; true")).ok(), "the host's", "{file}");
        assert_eq!(t.read(t.home.join(file)), "the host's");
    }
    t.exec("echo own > ~/.m2/repository/org/a/1/new.jar && echo own > ~/.cargo/registry/cache/index/new.crate").ok();
    assert!(!t.exists("../.m2/repository/org/a/1/new.jar"));
    // A live session follows what the user downloads and removes.
    t.host("cd ~/.cargo/registry/cache/index && mv a-1.crate b-1.crate").ok();
    assert_eq!(t.exec("ls ~/.cargo/registry/cache/index").ok(), "b-1.crate\nnew.crate\n");
}

fn links_in_the_cache_lead_nowhere_on_the_host(t: &Fixture) {
    let victim = t.mkdir("../victim");
    t.write("Cargo.toml", "");
    t.write("../.cargo/registry/cache/index/a-1.crate", "");
    t.write("../.cache/pip/hosts", "");
    t.write("../victim/secret", "secret");
    let plant = format!(
        "for it in ~/.cargo/registry/cache ~/.cache/uv; do rm -rf $it && ln -s '{}' $it || exit; done",
        victim.display()
    );
    t.run(plant).ok();
    t.write("../.cargo/registry/cache/index/b-1.crate", "");
    t.write("../.cache/uv/hosts", "");
    assert_eq!(t.run("cat ~/.cache/uv/secret ~/.cargo/registry/cache/secret; true").ok(), "");
    assert_eq!(t.list(&victim), ["secret"]);
    assert_eq!(t.host("cat ../victim/secret").ok(), "secret");
}

fn tools_can_be_installed_privately(t: &Fixture) {
    t.script("../.local/share/uv/tools/old/bin/old", "echo old");
    t.mkdir("../.local/bin");
    t.symlink(t.home.join(".local/share/uv/tools/old/bin/old"), "../.local/bin/old");
    let exec = |script: &str| t.exec(script).env("PATH", format!("{}/.local/bin:/usr/bin:/bin", t.home.display()));
    exec("mkdir ~/.local/share/uv/tools/new && printf '#!/bin/sh\\necho new' > ~/.local/bin/new && chmod +x ~/.local/bin/new").ok();
    t.script("../.local/bin/later", "echo later");
    assert_eq!(exec("old; new; later").ok(), "old\nnew\nlater\n");
    exec("echo >> ~/.local/bin/later").protected();
    assert_eq!(t.list("../.local/bin"), ["later", "old"]);
}

fn a_lock_file_limits_what_is_shared(t: &Fixture) {
    let registry = t.home.join(".cargo/registry");
    for name in ["public", "private"] {
        t.write(registry.join(format!("cache/r/{name}-1.0.0.crate")), format!("{name}\n"));
        t.write(registry.join(format!("src/r/{name}-1.0.0/lib.rs")), format!("{name}\n"));
    }
    t.write("Cargo.toml", "");
    let shared = || t.run("grep -Rhs . ~/.cargo/registry/cache ~/.cargo/registry/src /.cofferdam/host | sort -u");
    assert_eq!(shared().ok(), "private\npublic\n");
    t.write("Cargo.lock", "[[package]]\nname = \"public\"\nversion = \"1.0.0\"\n");
    assert_eq!(shared().ok(), "public\n");
    t.run("! find ~/.cargo/registry/ | grep private").ok();
    assert_eq!(shared().opt("--allow-read", &registry).ok(), "private\npublic\n");
}
