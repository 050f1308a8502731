//! `SEATBELT_PROFILE`: a built-in name, or a profile file of Qwen Code or Gemini CLI.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_os::names::RealPath;
use cofferdam_os::portable::open_without_waiting;

use super::{Host, Trust};

const VARIABLE: &str = "SEATBELT_PROFILE";
const MAX_NAME: usize = 64;
const MAX_BYTES: usize = 64 * 1024;

#[derive(Clone, Debug, PartialEq)]
pub enum Profile {
    /// The boundary alone decides about files, so only the end of a built-in name counts.
    BuiltIn(Traffic),
    Custom(Custom),
}

/// The most network traffic that a built-in profile allows. It never adds to the boundary's network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    Open,
    Proxied,
    Closed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Custom {
    pub file: PathBuf,
    pub text: String,
    pub author: Author,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    User,
    /// Whoever wrote the project, who may be a stranger.
    Project,
}

/// The profile that the variable chooses, if it is set. `workspace` must have its links resolved.
pub fn read(host: &Host, workspace: &Path, trust: Trust) -> Result<Option<Profile>> {
    let Some(name) = host.text(VARIABLE) else { return Ok(None) };
    if let Some(traffic) = built_in(&name) {
        return Ok(Some(Profile::BuiltIn(traffic)));
    }
    let custom = read_custom(host, workspace, &name, trust).map_err(|error| error.at(VARIABLE))?;
    Ok(Some(Profile::Custom(custom)))
}

fn read_custom(host: &Host, workspace: &Path, name: &str, trust: Trust) -> Result<Custom> {
    let (file, author) = find(host, workspace, name)?;
    if author == Author::Project && trust != Trust::Trusted {
        return Err(Error::invalid(
            format_args!("{} comes from a project that is not trusted", file.display()),
            "read it, then run `cofferdam trust`; or use a built-in profile",
        ));
    }
    Ok(Custom { text: load(&file)?, file, author })
}

fn built_in(name: &str) -> Option<Traffic> {
    let (file_access, traffic) = name.split_once('-')?;
    if !["permissive", "restrictive", "strict"].contains(&file_access) {
        return None;
    }
    match traffic {
        "open" => Some(Traffic::Open),
        "proxied" => Some(Traffic::Proxied),
        "closed" => Some(Traffic::Closed),
        _ => None,
    }
}

fn file_name(name: &str) -> Result<String> {
    if name.len() > MAX_NAME || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)) {
        return Err(Error::invalid(
            format_args!("{name:?} is not a profile's name"),
            format_args!("give the NAME of sandbox-macos-NAME.sb, not a path: up to {MAX_NAME} letters, digits, _ . -"),
        ));
    }
    Ok(format!("sandbox-macos-{name}.sb"))
}

fn find(host: &Host, workspace: &Path, name: &str) -> Result<(PathBuf, Author)> {
    let file_name = file_name(name)?;
    let user_folder = host.home().map(|home| home.join(".gemini"));
    let folders = [Some(workspace.join(".qwen")), user_folder, Some(workspace.join(".gemini"))];
    let mut files = folders.into_iter().flatten().map(|folder| folder.join(&file_name));
    let file = files.find(|file| file.symlink_metadata().is_ok()).ok_or_else(|| {
        Error::invalid(
            format_args!("there is no profile {name:?}"),
            format_args!(
                "write permissive-, restrictive- or strict- and then open, proxied or closed; \
                 or put {file_name} in ~/.gemini, or in the project's .qwen or .gemini"
            ),
        )
    })?;
    let is_projects = file.starts_with(workspace) || file.real().on("read", &file)?.starts_with(workspace);
    Ok((file, if is_projects { Author::Project } else { Author::User }))
}

fn load(path: &Path) -> Result<String> {
    let refuse = |why: &str| {
        let remedy = format_args!("a profile is a text file of at most {} KiB", MAX_BYTES / 1024);
        Error::invalid(format_args!("{} {why}", path.display()), remedy)
    };
    // Opening a named pipe would otherwise wait for ever.
    let file = open_without_waiting(File::options().read(true), path).on("read", path)?;
    if !file.metadata().on("read", path)?.is_file() {
        return Err(refuse("is not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).on("read", path)?;
    if bytes.len() > MAX_BYTES {
        return Err(refuse("is too large"));
    }
    String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or_else(|| refuse("is not text"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Reads the profile `name`, given these files below `home/` and `project/`.
    fn read_among(files: &[(&str, &[u8])], name: &str, trust: Trust) -> Result<Option<Profile>> {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for (path, content) in files {
            std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            std::fs::write(root.join(path), content).unwrap();
        }
        let variables = [("HOME".into(), root.join("home").into()), (VARIABLE.into(), name.into())].into();
        read(&Host { variables, uid: 1, gid: 1, ..Host::current() }, &root.join("project"), trust)
    }

    const USERS: &str = "home/.gemini/sandbox-macos-x.sb";

    #[test]
    fn built_in_names_say_how_much_gets_out() {
        let read = |name| read_among(&[], name, Trust::Untrusted);
        assert_eq!(read(""), Ok(None));
        assert_eq!(read("permissive-closed"), Ok(Some(Profile::BuiltIn(Traffic::Closed))));
        assert_eq!(read("restrictive-proxied"), Ok(Some(Profile::BuiltIn(Traffic::Proxied))));
        assert_eq!(read("strict-open"), Ok(Some(Profile::BuiltIn(Traffic::Open))));
        assert_eq!(read("lax-open").unwrap_err().to_string(), "SEATBELT_PROFILE: there is no profile \"lax-open\"");
        assert!(read("../x").unwrap_err().to_string().contains("not a profile's name"));
    }

    #[test]
    fn only_a_projects_profile_needs_trust() {
        let author = |path, trust| match read_among(&[(path, b"(version 1)")], "x", trust)? {
            Some(Profile::Custom(custom)) if custom.text == "(version 1)" => Ok::<_, Error>(custom.author),
            other => panic!("{other:?}"),
        };
        assert_eq!(author(USERS, Trust::Untrusted), Ok(Author::User));
        for path in ["project/.qwen/sandbox-macos-x.sb", "project/.gemini/sandbox-macos-x.sb"] {
            assert!(author(path, Trust::Untrusted).unwrap_err().to_string().contains("not trusted"));
            assert_eq!(author(path, Trust::Trusted), Ok(Author::Project));
        }
    }

    #[test]
    fn a_profile_is_a_small_text_file() {
        let read = |path: &str, content: &[u8]| read_among(&[(path, content)], "x", Trust::Untrusted);
        assert!(read(USERS, &[b' '; MAX_BYTES]).is_ok());
        assert!(read(USERS, &[b' '; MAX_BYTES + 1]).unwrap_err().to_string().contains("too large"));
        assert!(read(USERS, b"a\0").unwrap_err().to_string().contains("not text"));
        assert!(read(&format!("{USERS}/inner"), b"").unwrap_err().to_string().contains("not a regular file"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_name_never_leaves_its_folder(name in "[a./\\\\ é-]{0,6}") {
            prop_assert!(file_name(&name).ok().is_none_or(|file| Path::new(&file).file_name() == Some(file.as_ref())));
        }
    }
}
