//! Building a project's Dockerfile. Every base is a local image, and no step has a network.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::Signal;

use crate::support::{Call, Fixture, process};

cases![
    build_sandbox_builds_and_runs[Everywhere, Images],
    context_leaves_out_ignored_and_forbidden_files[Images],
    default_secrets_stay_out_of_the_context[Images],
    cache_mounts_last_between_builds[Images],
    steps_get_the_network_that_was_asked_for[Images],
    failure_shows_the_step_and_the_end_of_its_log[Images],
    bad_ignore_file_is_refused[Images],
    simultaneous_starts_build_once[Images],
    // Podman 4.3 does not stop a step when its client leaves.
    interrupt_cancels[Images, Provider("docker")],
    prune_removes_only_superseded_images[Images],
    approved_dockerfile_is_built_once_with_its_arguments[Images],
    changed_source_of_an_image_is_named[Images],
    native_provider_refuses[NativeLinux],
];

/// Removes the project's images when the case ends.
pub(super) struct Project<'a>(&'a Fixture, #[expect(dead_code, reason = "held")] Option<MutexGuard<'static, ()>>);

impl<'a> Project<'a> {
    pub(super) fn new(t: &'a Fixture, steps: &str) -> Self {
        // Podman's builds can fail while an image is being removed.
        static PODMAN: Mutex<()> = Mutex::new(());
        let turn = (t.target.provider == "podman").then(|| PODMAN.lock().unwrap_or_else(PoisonError::into_inner));
        let project = Self(t, turn);
        project.write(steps);
        project
    }

    /// The first steps keep cases from sharing layers, and mark the images.
    fn write(&self, steps: &str) {
        let case = self.0.root.display();
        let text = format!("FROM cofferdam-test-busybox AS base\nLABEL case={case}\nENV CASE={case}\n{steps}\n");
        self.0.write(".qwen/sandbox.Dockerfile", text);
    }

    fn build(&self) -> Call {
        self.0.cofferdam(["build", "--build-network", "none"])
    }

    fn built(&self) -> String {
        self.build().exits(0).stdout.trim().to_owned()
    }

    fn run(&self, script: &str) -> Call {
        self.0.run(script).without_image().env("BUILD_SANDBOX", "1").opt("--build-network", "none")
    }

    fn has(&self, image: &str) -> bool {
        self.0.engine(["image", "inspect", image]).output().code == 0
    }
}

impl Drop for Project<'_> {
    fn drop(&mut self) {
        let filter = format!("label=case={}", self.0.root.display());
        let ids = self.0.engine(["images", "--all", "--quiet", "--filter", &filter]).output().stdout;
        self.0.engine(["rmi", "--force"]).args(ids.lines()).output();
    }
}

fn build_sandbox_builds_and_runs(t: &Fixture) {
    let project = Project::new(t, "ARG WORD=made\nRUN echo $WORD > /a\nFROM base\nCOPY --from=base /a /b");
    assert_eq!(project.run("cat /b").exits(0).says("building cofferdam-project-").stdout, "made\n");
    assert_eq!(t.list("."), [".qwen"]);
}

fn context_leaves_out_ignored_and_forbidden_files(t: &Fixture) {
    let project = Project::new(t, "COPY . /c");
    for file in ["kept", "a.log", "deep/b.log", "out/junk", "out/wanted", "private"] {
        t.write(file, "text");
    }
    t.write(".dockerignore", "*.log\nout\n!out/wanted\n");
    t.symlink(t.write(t.home.join("outside"), "text"), "link");
    let list = || project.run("cd /c && test -L link && find * -type f | sort | xargs");
    assert_eq!(list().opt("--forbid", "private").exits(0).stdout, "deep/b.log kept out/wanted\n");
    t.write(".qwen/sandbox.Dockerfile.dockerignore", "deep\nout\n");
    assert_eq!(list().exits(0).stdout, "a.log kept private\n");
}

fn default_secrets_stay_out_of_the_context(t: &Fixture) {
    let project = Project::new(t, "COPY . /c");
    t.write(".env", "TOKEN=1");
    project.run("test -e /c/.env").exits(1);
    project.run("test -e /c/.env").opt("--allow-read", ".env").exits(0);
}

fn cache_mounts_last_between_builds(t: &Fixture) {
    let id = t.root.to_string_lossy().replace('/', "-");
    let step = |word| format!("RUN --mount=type=cache,id={id},target=/cache echo {word} >> /cache/f && cp /cache/f /f");
    let project = Project::new(t, &step("one"));
    // Podman keeps the caches of all users in one folder there.
    project.build().env("TMPDIR", &t.root).exits(0);
    project.write(&step("two"));
    assert_eq!(project.run("cat /f").env("TMPDIR", &t.root).exits(0).stdout, "one\ntwo\n");
}

fn steps_get_the_network_that_was_asked_for(t: &Fixture) {
    let project = Project::new(t, "RUN echo devices=$(grep -c : /proc/net/dev) $(readlink /proc/self/ns/net)");
    let hosts = t.host("readlink /proc/self/ns/net").ok();
    let closed = project.build().exits(0).says("devices=1 ");
    assert!(!closed.stderr.contains(&hosts), "{closed}");
    // A Docker daemon may itself live in another namespace.
    if t.target.provider == "podman" {
        t.cofferdam(["build", "--no-cache", "--build-network", "host"]).exits(0).says(&hosts);
    }
}

fn failure_shows_the_step_and_the_end_of_its_log(t: &Fixture) {
    let project = Project::new(t, "RUN seq 1000 1100 && exit 3");
    let output = project.run("touch ran").exits(125).says("could not build");
    let error = &output.stderr[output.stderr.find("could not build").unwrap()..];
    assert!(error.lines().any(|line| line.contains("step: ") && line.contains("RUN seq")), "{output}");
    assert!(error.contains("| 1100") && !error.contains("| 1001"), "{output}");
    assert!(!t.exists("ran"));
}

fn bad_ignore_file_is_refused(t: &Fixture) {
    let project = Project::new(t, "");
    t.write(".dockerignore", "fine\n[");
    project.build().exits(125).says(".dockerignore:2");
}

fn simultaneous_starts_build_once(t: &Fixture) {
    let job = format!("600.{}{}", std::process::id(), t.root.file_name().unwrap().display());
    let project = Project::new(t, &format!("RUN sleep {job} || true"));
    // With its errors on standard output, a call can be waited for.
    let start = || project.run("echo ran").through(["sh", "-c", "exec \"$@\" 2>&1", "sh"]).spawn();
    let mut first = start();
    first.expect("building");
    let mut second = start();
    second.expect("waiting for another build");
    process::signal(sleeper(&job), Signal::KILL);
    first.finish().exited(0);
    let second = second.finish().exited(0);
    assert!(second.stdout.ends_with("ran\n") && !second.stdout.contains("building"), "{second}");
}

/// Waits for the step that sleeps this long.
fn sleeper(seconds: &str) -> u32 {
    let find = || process::all().into_iter().find(|found| found.args.trim() == format!("sleep {seconds}"));
    crate::support::eventually("the step runs", || find().is_some());
    find().unwrap().pid
}

fn interrupt_cancels(t: &Fixture) {
    let job = format!("601.{}{}", std::process::id(), t.root.file_name().unwrap().display());
    let project = Project::new(t, &format!("RUN sleep {job}"));
    let building = project.build().spawn();
    let step = sleeper(&job);
    building.signal(Signal::INT);
    building.finish().exited(130);
    process::wait_for_none(|found| found.pid == step);
}

fn prune_removes_only_superseded_images(t: &Fixture) {
    let project = Project::new(t, "ENV V=1");
    let old = project.built();
    project.write("ENV V=2");
    let named = project.built();
    t.engine(["tag", &named, &format!("{named}-mine")]).exits(0);
    project.write("ENV V=3");
    let latest = project.built();
    assert!(project.has(&old));
    assert!(t.cofferdam(["prune"]).exits(0).stdout.contains("1 images"));
    assert_eq!([&old, &named, &latest].map(|image| project.has(image)), [false, true, true]);
}

fn approved_dockerfile_is_built_once_with_its_arguments(t: &Fixture) {
    let _project = Project::new(t, "ARG WORD\nRUN echo \"$WORD\" > /word");
    t.write(".qwen/settings.json", r#"{"tools": {"sandbox": {"buildArgs": {"WORD": "a&b c"}}}}"#);
    t.cofferdam(["trust", "--yes"]).exits(0);
    let run = || t.run("cat /word").without_image().opt("--build-network", "none").exits(0);
    assert_eq!(run().says("building").stdout, "a&b c\n");
    assert!(!run().stderr.contains("building"));
    t.run("test -e /word").image("cofferdam-test-busybox").exits(1);
}

fn changed_source_of_an_image_is_named(t: &Fixture) {
    let project = Project::new(t, "COPY packages.txt /");
    t.write("packages.txt", "old");
    t.cofferdam(["trust", "--yes"]).ok();
    let run = || t.run("cat /packages.txt").without_image().opt("--build-network", "none").exits(0);
    run();
    t.write("other.txt", "");
    assert_eq!(run().stderr, "");
    t.write("packages.txt", "new");
    run().says("packages.txt changed").says("cofferdam build");
    project.built();
    let output = run();
    assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("new", ""));
}

fn native_provider_refuses(t: &Fixture) {
    t.write(".qwen/sandbox.Dockerfile", "FROM scratch\n");
    t.run("true").ok();
    t.run("true").env("BUILD_SANDBOX", "1").refused("BUILD_SANDBOX");
    t.cofferdam(["build"]).refused("engine");
}
