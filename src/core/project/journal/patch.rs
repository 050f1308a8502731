//! Writing changes as a patch that `git apply` takes. It is plain text with no control code, whatever the files hold.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use cofferdam_os::names::SYSTEM;
use similar::{Algorithm, DiffTag};

use super::objects::hex;

const CONTEXT: usize = 3;
/// After this, a longer patch than need be will do.
const PATIENCE: Duration = Duration::from_secs(2);
const BASE85: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

/// A file as git sees it.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub(super) mode: u32,
    pub(super) id: [u8; 20],
    pub(super) content: &'a [u8],
}

#[derive(Default)]
pub(super) struct Patch {
    pub(super) exact: String,
    /// With control codes spelt out, and no binary content.
    pub(super) readable: String,
    /// Added and removed. None for a binary file.
    pub(super) lines: Option<(usize, usize)>,
}

fn is_disguise(c: char) -> bool {
    (c.is_control() && c != '\t' && c != '\n') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// As git quotes a name.
fn quoted(prefix: &str, path: &Path) -> String {
    let bytes = &*SYSTEM.with_slashes(path);
    let text: String = bytes
        .iter()
        .map(|&byte| match byte {
            b'"' | b'\\' => format!("\\{}", byte as char),
            b' '..=b'~' => (byte as char).to_string(),
            _ => format!("\\{byte:03o}"),
        })
        .collect();
    if text.len() == bytes.len() && !text.contains(' ') {
        format!("{prefix}{text}")
    } else {
        format!("\"{prefix}{text}\"")
    }
}

pub(super) fn rename(from: &Path, to: &Path) -> Patch {
    let (names, from, to) = (format!("{} {}", quoted("a/", from), quoted("b/", to)), quoted("", from), quoted("", to));
    let text = format!("diff --git {names}\nsimilarity index 100%\nrename from {from}\nrename to {to}\n");
    Patch { exact: text.clone(), readable: text, lines: Some((0, 0)) }
}

pub(super) fn change(path: &Path, old: Option<Side<'_>>, new: Option<Side<'_>>) -> Patch {
    if let Some((old, new)) = old.zip(new).filter(|(old, new)| old.mode >> 12 != new.mode >> 12) {
        let (gone, made) = (change(path, Some(old), None), change(path, None, Some(new)));
        let lines = gone.lines.zip(made.lines).map(|(gone, made)| (made.0, gone.1));
        return Patch { exact: gone.exact + &made.exact, readable: gone.readable + &made.readable, lines };
    }
    let (a, b) = (quoted("a/", path), quoted("b/", path));
    let mut header = format!("diff --git {a} {b}\n");
    let (modes, same_mode) = match (old, new) {
        (Some(old), Some(new)) if old.mode == new.mode => (String::new(), format!(" {:o}", old.mode)),
        (Some(old), Some(new)) => (format!("old mode {:o}\nnew mode {:o}\n", old.mode, new.mode), String::new()),
        (Some(old), None) => (format!("deleted file mode {:o}\n", old.mode), String::new()),
        (None, new) => (format!("new file mode {:o}\n", new.map_or(0, |new| new.mode)), String::new()),
    };
    header += &modes;
    let ids = [old, new].map(|side| side.map_or([0; 20], |side| side.id));
    let contents = [old, new].map(|side| side.map_or(&[][..], |side| side.content));
    if ids[0] != ids[1] {
        header += &format!("index {}..{}{same_mode}\n", hex(&ids[0]), hex(&ids[1]));
    }
    if contents[0] == contents[1] {
        return Patch { exact: header.clone(), readable: header, lines: Some((0, 0)) };
    }
    let (a, b) = (old.map_or("/dev/null", |_| &a), new.map_or("/dev/null", |_| &b));
    let binary = || format!("{header}GIT binary patch\n{}{}", literal(contents[1]), literal(contents[0]));
    if contents.iter().any(|content| content.contains(&0)) {
        return Patch { exact: binary(), readable: format!("{header}Binary files {a} and {b} differ\n"), lines: None };
    }
    let ((hunks, lines), start) = (hunks(contents[0], contents[1]), format!("{header}--- {a}\n+++ {b}\n"));
    let shown = String::from_utf8_lossy(&hunks).replace("\r\n", "\n");
    let exact = match String::from_utf8(hunks) {
        Ok(text) if !shown.contains(is_disguise) => format!("{start}{text}"),
        Ok(_) | Err(_) => binary(),
    };
    let mut readable = start;
    shown.chars().for_each(|c| if is_disguise(c) { readable.extend(c.escape_default()) } else { readable.push(c) });
    Patch { exact, readable, lines: Some(lines) }
}

fn hunks(old: &[u8], new: &[u8]) -> (Vec<u8>, (usize, usize)) {
    let [old, new]: [Vec<_>; 2] = [old, new].map(|text| text.split_inclusive(|&byte| byte == b'\n').collect());
    let steps = similar::capture_diff_slices_deadline(Algorithm::Patience, &old, &new, Some(Instant::now() + PATIENCE));
    let (mut text, mut counts) = (Vec::new(), (0, 0));
    // Counted here, since a step's place on the side that it does not touch is not reliable.
    let mut shift = 0_isize;
    for group in similar::group_diff_ops(steps, CONTEXT) {
        let (old_length, new_length) =
            group.iter().fold((0, 0), |sum, step| (sum.0 + step.old_range().len(), sum.1 + step.new_range().len()));
        let old_start =
            group.iter().map(|step| step.old_range()).find(|range| !range.is_empty()).map_or(0, |range| range.start);
        let range = |start: usize, length: usize| format!("{},{length}", start + usize::from(length > 0));
        text.extend(
            format!(
                "@@ -{} +{} @@\n",
                range(old_start, old_length),
                range(old_start.saturating_add_signed(shift), new_length)
            )
            .bytes(),
        );
        shift += new_length as isize - old_length as isize;
        for (tag, removed, added) in group.iter().map(|step| step.as_tag_tuple()) {
            let (mark, added) = if tag == DiffTag::Equal { (b' ', 0..0) } else { (b'-', added) };
            counts = (counts.0 + added.len(), counts.1 + if tag == DiffTag::Equal { 0 } else { removed.len() });
            let marked = removed.map(|at| (mark, old[at])).chain(added.map(|at| (b'+', new[at])));
            for (mark, line) in marked {
                text.push(mark);
                text.extend_from_slice(line);
                text.extend_from_slice(if line.ends_with(b"\n") { b"" } else { b"\n\\ No newline at end of file\n" });
            }
        }
    }
    (text, counts)
}

fn literal(content: &[u8]) -> String {
    let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    // Writing to memory cannot fail.
    let packed = packer.write_all(content).and_then(|()| packer.finish()).unwrap_or_default();
    let mut text = format!("literal {}\n", content.len());
    for line in packed.chunks(52) {
        text.push(BASE85[9 + line.len()] as char);
        for group in line.chunks(4) {
            let number = u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
            text.extend((0..5).rev().map(|place| BASE85[(number / 85_u32.pow(place) % 85) as usize] as char));
        }
        text.push('\n');
    }
    text + "\n"
}
