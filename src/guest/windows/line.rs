//! Finding a program, and writing its arguments as the one line that Windows passes on.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

const EXTENSIONS: [&str; 4] = ["com", "exe", "bat", "cmd"];
const QUOTE: u16 = b'"' as u16;
const BACKSLASH: u16 = b'\\' as u16;

#[derive(Debug, PartialEq)]
pub(crate) struct Line {
    pub(crate) program: PathBuf,
    pub(crate) text: OsString,
}

/// `words` start with a program's name. One without a folder is looked for on `PATH` alone.
pub(crate) fn of(words: &[OsString], variables: &[(OsString, OsString)], folder: &Path) -> io::Result<Line> {
    let (name, arguments) = words.split_first().ok_or(ErrorKind::NotFound)?;
    let is_cmd = ["cmd", "cmd.exe"].iter().any(|it| name.eq_ignore_ascii_case(it));
    match arguments {
        [flag, line] if is_cmd && flag.eq_ignore_ascii_case("/c") => return in_shell(Some(line)),
        _ => {}
    }
    let path = variables.iter().find(|(name, _)| name.eq_ignore_ascii_case("PATH")).map(|(_, value)| value.as_os_str());
    let folders: Vec<_> = match Path::new(name).components().count() {
        1 => std::env::split_paths(path.unwrap_or_default()).filter(|folder| folder.is_absolute()).collect(),
        _ => vec![folder.to_owned()],
    };
    let ending = |file: &Path| {
        EXTENSIONS.into_iter().find(|it| file.extension().is_some_and(|own| own.eq_ignore_ascii_case(it)))
    };
    let spellings = |file: PathBuf| match ending(&file) {
        Some(_) => vec![file],
        None => EXTENSIONS.map(|ending| file.with_added_extension(ending)).into(),
    };
    let mut files = folders.iter().flat_map(|folder| spellings(folder.join(name).components().collect()));
    let program = files.find(|file| file.is_file()).ok_or(ErrorKind::NotFound)?;
    match ending(&program) {
        Some("bat" | "cmd") => in_shell(Some(&for_batch(&program, arguments)?)),
        _ => Ok(exact(&program, arguments)),
    }
}

/// The system's `cmd`, with a line that it gets as it is, or reading its input.
pub(crate) fn in_shell(line: Option<&OsStr>) -> io::Result<Line> {
    let Line { program, mut text } = exact(&crate::windows::system::system_folder()?.join("cmd.exe"), &[]);
    // Without the user's start-up commands, and with no meaning for `!`.
    text.push(" /d /v:off");
    if let Some(line) = line {
        if line.as_encoded_bytes().contains(&b'\n') {
            return Err(io::Error::other("cmd would drop all but the first line; join the lines with &&"));
        }
        text.push(" /s /c \"");
        text.push(line);
        text.push("\"");
    }
    Ok(Line { program, text })
}

/// The line that runs a batch file. `cmd` reads its arguments, so characters that no quoting hides from `cmd` are
/// refused.
fn for_batch(file: &Path, arguments: &[OsString]) -> io::Result<OsString> {
    let mut line = Vec::new();
    for word in [file.as_os_str()].into_iter().chain(arguments.iter().map(OsString::as_os_str)) {
        let bytes = word.as_encoded_bytes();
        if bytes.iter().any(|byte| b"\"%\r\n".contains(byte)) {
            return Err(io::Error::other(
                "a batch file cannot safely be given a quote, a per cent sign or a line break",
            ));
        }
        let is_plain =
            !bytes.is_empty() && bytes.iter().all(|it| it.is_ascii_alphanumeric() || b"-_./:\\@+".contains(it));
        if !line.is_empty() {
            line.push(b' ' as u16);
        }
        if is_plain {
            line.extend(word.encode_wide());
        } else {
            add_quoted(&mut line, word);
        }
    }
    Ok(OsString::from_wide(&line))
}

/// A line that the C runtime splits into exactly these arguments again.
pub(crate) fn exact(program: &Path, arguments: &[OsString]) -> Line {
    let mut line = Vec::new();
    add_quoted(&mut line, program.as_os_str());
    for word in arguments {
        line.push(b' ' as u16);
        let needs_quotes = word.is_empty() || word.as_encoded_bytes().iter().any(|byte| b" \t\n\"".contains(byte));
        if needs_quotes {
            add_quoted(&mut line, word);
        } else {
            line.extend(word.encode_wide());
        }
    }
    Line { program: program.to_owned(), text: OsString::from_wide(&line) }
}

/// Adds `word` in quotes. Backslashes need doubling only before a quote.
fn add_quoted(line: &mut Vec<u16>, word: &OsStr) {
    line.push(QUOTE);
    let mut backslashes = 0;
    for unit in word.encode_wide() {
        if unit == QUOTE {
            line.extend(std::iter::repeat_n(BACKSLASH, backslashes + 1));
        }
        backslashes = if unit == BACKSLASH { backslashes + 1 } else { 0 };
        line.push(unit);
    }
    line.extend(std::iter::repeat_n(BACKSLASH, backslashes).chain([QUOTE]));
}
