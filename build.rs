//! Compiles the guest, the program that runs inside every sandbox, for the library to embed.
//!
//! The guest needs its own link flags, so it is built by a nested cargo from a manifest written
//! here. A second package in the repository would break `cargo package` and `cargo install --git`.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// Names a ready Linux guest, for hosts that cannot build one.
const PREBUILT: &str = "COFFERDAM_LINUX_GUEST";

/// Every crate here is also a dependency of the package, so that the build works offline.
const MANIFEST: &str = r#"
[package]
name = "cofferdam-guest"
version = "0.0.0"
edition = "2024"

[workspace]

[dependencies]
libc = "0.2"
postcard = { version = "1", default-features = false, features = ["use-std"] }
serde = { version = "1", features = ["derive"] }
tracing = { version = "0.1", default-features = false, features = ["max_level_off"] }

[target.'cfg(unix)'.dependencies]
rustix = { version = "1.1", features = ["event", "fs", "mount", "net", "pipe", "process", "pty", "stdio", "system", "termios", "thread"] }

[target.'cfg(windows)'.dependencies.windows-sys]
version = "0.61"
features = [
    "Win32_Security_Authorization", "Win32_Storage_FileSystem", "Win32_System_Console", "Win32_System_IO",
    "Win32_System_JobObjects", "Win32_System_SystemInformation", "Win32_System_SystemServices", "Win32_System_Threading",
]

[target.'cfg(target_os = "linux")'.dependencies]
seccompiler = "0.5"

[profile.release]
opt-level = "s"
lto = true
codegen-units = 1
panic = "abort"
strip = true
"#;

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let out = PathBuf::from(variable("OUT_DIR"));
    let target = variable("TARGET");

    let linux_target = linux_target(&target);

    let (native, linux) = if target.contains("linux") {
        if target.contains("gnu") && !variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static") {
            // Relocating the command's tables would take a quarter of a warm `exec`.
            println!("cargo::rustc-link-arg-bins=-no-pie");
            // With the unwinder built in, each call loads one library less.
            println!("cargo::rustc-link-arg-bins=-Wl,--push-state,--whole-archive,-l:libgcc_eh.a,--pop-state");
        }
        (Some(build(&out, &target)), None)
    } else {
        if target.contains("msvc") {
            // As much stack as Unix gives a first thread.
            println!("cargo::rustc-link-arg=/STACK:8388608");
        }
        // Apple's linker exists only on a Mac; elsewhere that target is only ever type-checked.
        let can_link = target.contains("windows") || variable("HOST").contains("apple");
        let native = can_link.then(|| build(&out, &target));
        let can_build = !target.contains("apple") || linux_target.contains("musl");
        let build = || (can_build && is_installed(&linux_target)).then(|| build(&out, &linux_target));
        (native, env::var_os(PREBUILT).map(PathBuf::from).or_else(build))
    };
    let has_loader = env::var_os("CARGO_FEATURE_KUBERNETES").is_some() && is_installed(&linux_target);
    embed(&out, "LOADER", has_loader.then(|| build_loader(&out, &linux_target)).flatten().as_deref());
    embed(&out, "NATIVE", native.as_deref());
    embed(&out, "LINUX", linux.as_deref());

    let mut sources = DefaultHasher::new();
    hash_tree(&Path::new(&variable("CARGO_MANIFEST_DIR")).join("src"), &mut sources).expect("cannot read the sources");
    println!("cargo::rustc-env=SOURCE_HASH={:016x}", sources.finish());
}

fn hash_tree(path: &Path, hasher: &mut impl Hasher) -> io::Result<()> {
    if !path.is_dir() {
        // An editor's lock file may be a dangling link.
        hasher.write(&fs::read(path).unwrap_or_default());
        return Ok(());
    }
    let mut entries = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    entries.iter().try_for_each(|entry| hash_tree(entry, hasher))
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"))
}

/// What a Linux guest is built for. Only musl can be linked on a machine that is not Linux.
fn linux_target(target: &str) -> String {
    let (host, processor) = (variable("HOST"), variable("CARGO_CFG_TARGET_ARCH"));
    if target.contains("linux") {
        target.to_owned()
    } else if host.contains("linux") && host.starts_with(&processor) {
        host
    } else {
        format!("{processor}-unknown-linux-musl")
    }
}

/// None for a processor whose system calls it does not know.
fn build_loader(out: &Path, target: &str) -> Option<PathBuf> {
    if !target.starts_with("x86_64") && !target.starts_with("aarch64") {
        return None;
    }
    let (source, loader) = (Path::new(&variable("CARGO_MANIFEST_DIR")).join("src/loader/main.rs"), out.join("loader"));
    let linking = match target.contains("musl") {
        true => ["-Clinker=rust-lld", "-Clink-self-contained=no"],
        false => ["-Clink-arg=-nostdlib", "-Clink-arg=-static"],
    };
    let output = Command::new(variable("RUSTC"))
        .args(["--edition=2024", "--target", target, "-Cpanic=abort", "-Copt-level=s", "-Clto", "-Cstrip=symbols"])
        .args(["-Crelocation-model=static", linking[0], linking[1], "-o"])
        .args([&loader, &source])
        .output()
        .expect("cannot run rustc");
    assert!(output.status.success(), "cannot build the loader:\n{}", String::from_utf8_lossy(&output.stderr));
    Some(loader)
}

fn is_installed(target: &str) -> bool {
    let output = Command::new(variable("RUSTC")).args(["--print", "target-libdir", "--target", target]).output();
    output.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir())
}

fn build(out: &Path, target: &str) -> PathBuf {
    let package = PathBuf::from(variable("CARGO_MANIFEST_DIR"));
    let folder = out.join("guest");
    fs::create_dir_all(&folder).expect("cannot create the guest's build folder");
    let is_for_windows = target.contains("windows");
    let source = package.join(if is_for_windows { "src/guest/windows/main.rs" } else { "src/guest/main.rs" });
    let manifest = format!("{MANIFEST}\n[[bin]]\nname = \"guest\"\npath = {source:?}\n");
    fs::write(folder.join("Cargo.toml"), manifest).expect("cannot write the guest's manifest");

    // Those say how to link for Windows.
    let inherited = variable("CARGO_ENCODED_RUSTFLAGS");
    let mut flags: Vec<_> = inherited.split('\x1f').filter(|flag| is_for_windows && !flag.is_empty()).collect();
    if target.contains("linux") {
        // With nothing to relocate, each fork has fewer pages to copy.
        flags.extend(["-Ctarget-feature=+crt-static", "-Crelocation-model=static"]);
    }
    if target.contains("musl") {
        flags.push("-Clinker=rust-lld");
    }
    let compile = || {
        Command::new(variable("CARGO"))
            .args(["build", "--release", "--offline", "--target", target, "--target-dir", "target"])
            .current_dir(&folder)
            // The inherited value would override RUSTFLAGS and leave the guest dynamically linked.
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .env_remove("RUSTC_WORKSPACE_WRAPPER")
            .output()
            .expect("cannot run cargo")
    };

    let lock = folder.join("Cargo.lock");
    let locked = fs::copy(package.join("Cargo.lock"), &lock).is_ok();
    let mut output = compile();
    if locked && !output.status.success() {
        // As a dependency, or installed without --locked, other versions than ours were fetched.
        let _ = fs::remove_file(&lock);
        output = compile();
    }
    assert!(
        output.status.success(),
        "cannot build the static guest (it needs glibc's libc.a: libc6-dev on Debian, glibc-static on Fedora):\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    folder.join("target").join(target).join(if is_for_windows { "release/guest.exe" } else { "release/guest" })
}

/// Leaves the binary, or an empty file for a guest that this build lacks, and its content hash.
fn embed(out: &Path, name: &str, binary: Option<&Path>) {
    let bytes = binary.map_or_else(Vec::new, |path| {
        fs::read(path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
    });
    let mut hasher = DefaultHasher::new();
    hasher.write(&bytes);
    let file = out.join(format!("{name}.guest"));
    fs::write(&file, bytes).expect("cannot write the guest");
    println!("cargo::rustc-env=GUEST_{name}_FILE={}", file.display());
    println!("cargo::rustc-env=GUEST_{name}_HASH={:016x}", hasher.finish());
}
