//! The Python that a venv in the project was made from, which need not be on `PATH`.
//!
//! Without it the venv does not work inside, and tools such as uv replace it with an empty one. Commands can write a
//! venv's `pyvenv.cfg`, so that file is believed only where it names an installation of Python, and only that is shown.

use std::path::{Path, PathBuf};

use cofferdam_base::files::read_limited;
use cofferdam_os::names::RealPath;

use super::programs::show;
use crate::boundary::rules::{Effect, Exposure, Rule};
use crate::boundary::{Boundary, Draft, Tools};

const CONFIG: &str = "pyvenv.cfg";
const MAX_CONFIG: u64 = 64 << 10;
/// Looked for before every command, and in the project's subfolders.
const USUAL_NAMES: [&str; 2] = [".venv", "venv"];
/// Of the entries of each folder that is searched.
const MAX_ENTRIES: usize = 256;
const MAX_LINKS: usize = 8;

/// A venv, and the folder of the interpreter that it was made from.
#[derive(Clone, Debug, PartialEq)]
struct Venv {
    folder: PathBuf,
    interpreters: PathBuf,
}

impl Venv {
    fn at(folder: PathBuf) -> Option<Self> {
        let config = read_limited(&folder.join(CONFIG), MAX_CONFIG).ok()?;
        let interpreters = home_in(&String::from_utf8_lossy(&config))?;
        Some(Self { folder, interpreters })
    }

    /// Those at the top of `workspace` that have a usual name. This is cheap.
    fn usual_in(workspace: &Path) -> impl Iterator<Item = Self> {
        USUAL_NAMES.iter().filter_map(|name| Self::at(workspace.join(name)))
    }

    /// The real folder that the interpreter is installed in, if that holds Python's own library.
    fn installation(&self) -> Option<PathBuf> {
        let interpreter = pythons_in(&self.interpreters).next()?;
        let linked = self.folder.join("bin/python").real().ok();
        [linked, interpreter.real().ok()].into_iter().flatten().find_map(|program| {
            let prefix = program.parent()?.parent()?;
            let is_python = is_named_python(&program) && standard_libraries(prefix).next().is_some();
            if is_python { Some(prefix.to_owned()) } else { None }
        })
    }
}

/// The value of `home` in a `pyvenv.cfg`, if it is an absolute path.
fn home_in(config: &str) -> Option<PathBuf> {
    let (_, home) = config.lines().filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "home")?;
    let home = PathBuf::from(home.trim());
    if home.is_absolute() { Some(home) } else { None }
}

fn entries(folder: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    folder.read_dir().into_iter().flatten().flatten()
}

/// Whether the name is that of an interpreter or of its library, such as `python`, `python3.13t` or `pypy3.10`.
fn is_named_python(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let Some(version) = name.strip_prefix("python").or(name.strip_prefix("pypy")) else { return false };
    version.chars().all(|character| character.is_ascii_digit() || ".tmd".contains(character))
}

fn pythons_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(folder).map(|entry| entry.path()).filter(|path| is_named_python(path))
}

fn standard_libraries(prefix: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let candidates = pythons_in(&prefix.join("lib")).chain(pythons_in(&prefix.join("lib64")));
    candidates.filter(|library| library.join("os.py").is_file())
}

/// The venvs of any name at the top of the project, those of a usual name one level down or around the project, and
/// the one that uv is told to use.
fn find(draft: &Draft<'_>) -> Vec<Venv> {
    let settings = draft.settings;
    let mut venvs: Vec<_> = Venv::usual_in(&settings.workspace).collect();
    let folders = entries(&settings.workspace).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    for folder in folders.take(MAX_ENTRIES).map(|entry| entry.path()) {
        match Venv::at(folder.clone()) {
            Some(venv) if venvs.contains(&venv) => {}
            Some(venv) => venvs.push(venv),
            None => venvs.extend(Venv::usual_in(&folder)),
        }
    }
    if settings.top != settings.workspace {
        venvs.extend(Venv::usual_in(&settings.top));
    }
    if let Some(named) = settings.host.variable("UV_PROJECT_ENVIRONMENT") {
        venvs.extend(Venv::at(settings.workspace.join(named)));
    }
    venvs
}

/// Shows each venv's Python. Where that cannot be, the venv becomes read-only.
pub(in crate::boundary) fn grant(draft: &mut Draft<'_>, home: &Path) {
    if draft.is_windows || draft.is_copy {
        return;
    }
    for venv in &find(draft) {
        draft.venvs.insert(venv.folder.clone(), venv.interpreters.clone());
        if draft.has_host_tools && works_inside(draft, venv) {
            continue;
        }
        let Some(prefix) = venv.installation() else { continue };
        if draft.has_host_tools {
            show_installation(draft, venv, &prefix, home);
        }
        // An image may have a Python at the same path as the host's, but not in the home folder.
        let is_missing = (draft.has_host_tools || prefix.starts_with(home)) && !works_inside(draft, venv);
        if is_missing && draft.rules.exposure(&venv.folder) == Exposure::Write && !venv.folder.is_symlink() {
            let why = "it is a venv whose Python the sandbox lacks, so tools would replace it";
            draft.rules.add(&venv.folder, Rule::default(Effect::Protect, why));
        }
    }
}

impl Boundary {
    /// A venv that the user has made since, from a Python that is out of view. This blocks.
    pub fn new_venv(&self) -> Option<PathBuf> {
        if !self.abilities.confines() || self.abilities.runs_windows_programs() || self.copied.is_some() {
            return None;
        }
        let is_known = |venv: &Venv| self.venvs.get(&venv.folder) == Some(&venv.interpreters);
        let is_out_of_view = |prefix: PathBuf| {
            let is_the_images = self.abilities.tools != Tools::Host && !prefix.starts_with(&self.home);
            !is_the_images && !self.rules.exposure(&prefix.join("bin")).shows_host()
        };
        let is_in_view = |venv: &Venv| self.rules.exposure(&venv.interpreters).shows_host();
        let mut venvs = Venv::usual_in(&self.workspace).filter(|venv| !is_known(venv) && !is_in_view(venv));
        venvs.find(|venv| venv.installation().is_some_and(is_out_of_view)).map(|venv| venv.folder)
    }
}

/// A venv's own `python` is a link to the interpreter, or a copy that looks for its library beside that.
fn works_inside(draft: &Draft<'_>, venv: &Venv) -> bool {
    let sees_interpreter = is_in_view(draft, &venv.interpreters)
        || pythons_in(&venv.interpreters).any(|interpreter| is_in_view(draft, &interpreter));
    sees_interpreter && is_in_view(draft, &venv.folder.join("bin/python"))
}

/// Whether commands see `program`, and each link on the way from it.
fn is_in_view(draft: &Draft<'_>, program: &Path) -> bool {
    let Ok(resolved) = crate::boundary::path::resolve(program) else { return false };
    let is_shown = |path: &PathBuf| draft.rules.exposure(path).shows_host();
    let is_aliased = |link: &PathBuf| draft.aliases.iter().any(|alias| alias.name.starts_with(link));
    let is_system_link = |link: &PathBuf| link.parent() == Some(Path::new("/"));
    is_shown(&resolved.real)
        && resolved.links.iter().all(|link| is_shown(link) || is_aliased(link) || is_system_link(link))
}

fn show_installation(draft: &mut Draft<'_>, venv: &Venv, prefix: &Path, home: &Path) {
    // Under every name that the venv reaches it by, since Python finds its library from there.
    let mut names: Vec<_> = pythons_in(&venv.interpreters).chain(pythons_in(&prefix.join("bin"))).collect();
    let mut link = venv.folder.join("bin/python");
    for _ in 0..MAX_LINKS {
        let Ok(text) = link.read_link() else { break };
        link = crate::boundary::path::normalize(&link.with_file_name("").join(text));
        names.push(link.clone());
    }
    let programs = prefix.join("bin");
    names.retain(|name| name.real().is_ok_and(|real| real.parent() == Some(&programs) && is_named_python(&real)));
    let mut prefixes = vec![prefix.to_owned()];
    for name in &names {
        show(draft, name);
        let Some(other) = name.parent().and_then(Path::parent) else { continue };
        if !prefixes.iter().any(|known| known == other) && standard_libraries(other).next().is_some() {
            prefixes.push(other.to_owned());
        }
    }
    for prefix in prefixes {
        show_libraries(draft, &prefix, home);
    }
}

/// A venv needs none of the packages that are installed in its Python, and those may be another project's.
fn hide_packages(draft: &mut Draft<'_>, prefix: &Path) {
    for library in standard_libraries(prefix) {
        if let Ok(packages) = library.join("site-packages").real()
            && !draft.rules.exposure(&packages).shows_host()
        {
            draft.rules.add(packages, Rule::default(Effect::Forbid, "it holds the packages of a venv's own Python"));
        }
    }
}

fn show_libraries(draft: &mut Draft<'_>, prefix: &Path, home: &Path) {
    hide_packages(draft, prefix);
    // There, `lib` holds the files of all the user's programs.
    if prefix == home || prefix.ends_with(".local") {
        let is_shared_library =
            |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libpython"));
        let shared_libraries = entries(&prefix.join("lib")).map(|entry| entry.path()).filter(is_shared_library);
        for path in standard_libraries(prefix).chain(shared_libraries).chain(pythons_in(&prefix.join("include"))) {
            show(draft, &path);
        }
    } else {
        for name in ["lib", "lib64", "include"] {
            show(draft, &prefix.join(name));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pythons_own_names_count() {
        let names = ["python", "python3.13t", "pypy3.10", "python3-config", "python-secrets", "pip"];
        assert_eq!(names.map(|name| is_named_python(name.as_ref())), [true, true, true, false, false, false]);
        assert_eq!(home_in("version = 3\nhome = ../elsewhere\n"), None);
    }
}
