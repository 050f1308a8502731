//! Knows the programs that run another command or a script, and where in their arguments it is.

pub(super) enum Inner {
    Command(Vec<String>),
    Script(String),
    /// The script is on the command's input.
    Input,
}

/// A program, its short and its long options that take a value, and how many operands precede the command.
const WRAPPERS: &[(&str, &str, &str, usize)] = &[
    ("builtin", "", "", 0),
    ("busybox", "", "", 0),
    ("caffeinate", "tw", "", 0),
    ("chroot", "", "groups userspec", 1),
    ("chrt", "DPT", "sched-deadline sched-period sched-runtime", 1),
    ("command", "", "", 0),
    ("doas", "aCu", "", 0),
    ("env", "aCPSu", "argv0 chdir split-string unset", 0),
    ("exec", "a", "", 0),
    ("flock", "Ew", "conflict-exit-code timeout wait", 1),
    ("ionice", "cn", "class classdata", 0),
    ("nice", "n", "adjustment", 0),
    ("nohup", "", "", 0),
    ("setsid", "", "", 0),
    ("stdbuf", "eio", "error input output", 0),
    ("strace", "abeEIoOpPsSuX", "output", 0),
    ("sudo", "aCcDghpRrTtUu", "chdir chroot close-from command-timeout group host other-user prompt role type user", 0),
    ("taskset", "", "", 1),
    ("time", "fo", "format output", 0),
    ("timeout", "ks", "kill-after signal", 1),
    ("watch", "nq", "equexit interval", 0),
    ("xargs", "adEIJLnPRSs", "arg-file delimiter max-args max-chars max-procs process-slot-var", 0),
];
const GIT_OPTIONS_WITH_VALUES: &str = "attr-source config-env git-dir namespace super-prefix work-tree";

/// Whether `program` hands a line to a shell that has another grammar.
pub(super) fn is_other_shell(program: &str, arguments: &[String]) -> bool {
    // `cmd` takes `/q/cLINE` too.
    let is_line_flag = |word: &String| ["/c", "/k", "/r"].iter().any(|flag| word.to_ascii_lowercase().contains(flag));
    match program {
        "cmd" => arguments.iter().any(|word| word.starts_with('/') && is_line_flag(word)),
        "powershell" | "pwsh" => !arguments.is_empty(),
        _ => false,
    }
}

/// What `program` runs when it is given `arguments`.
pub(super) fn inner_commands(program: &str, arguments: &[String]) -> Vec<Inner> {
    match program {
        "sh" | "bash" | "zsh" | "dash" | "ash" | "ksh" => shell_script(arguments).into_iter().collect(),
        "source" | "." if arguments.first().is_some_and(|file| is_stdin(file)) => vec![Inner::Input],
        "eval" => vec![Inner::Script(after_dashes(arguments).join(" "))],
        "trap" => match after_dashes(arguments) {
            [action, _, ..] if !action.starts_with('-') => vec![Inner::Script(action.clone())],
            _ => Vec::new(),
        },
        "su" | "runuser" => arguments.windows(2).filter_map(script_option).collect(),
        "find" => find_exec_commands(arguments),
        "git" => match split_options(arguments, "Cc", GIT_OPTIONS_WITH_VALUES) {
            (_, rest) if rest.len() == arguments.len() || rest.is_empty() => Vec::new(),
            (_, rest) => vec![Inner::Command([&[program.into()], rest].concat())],
        },
        _ => wrapped(program, arguments).into_iter().collect(),
    }
}

fn wrapped(program: &str, arguments: &[String]) -> Option<Inner> {
    let (_, short, long, operands) = WRAPPERS.iter().find(|wrapper| wrapper.0 == program)?;
    let (options, rest) = split_options(arguments, short, long);
    let option = |names: &[&str]| options.iter().find(|(name, _)| names.contains(name)).map(|(_, value)| *value);
    let rest = rest.get(*operands..)?;
    match program {
        "command" if option(&["v", "V"]).is_some() => return None,
        "sudo" | "doas" if rest.is_empty() => return option(&["s", "i", "shell", "login"]).map(|_| Inner::Input),
        "watch" if option(&["x", "exec"]).is_none() => return Some(Inner::Script(rest.join(" "))),
        "flock" if rest.first().is_some_and(|word| word.starts_with('-')) => return script_option(rest),
        "env" => {
            if let Some(text) = option(&["S", "split-string"]) {
                let text = text.replace(r"\_", " ");
                let words = shell_words::split(&text).unwrap_or_else(|_| text.split(' ').map(String::from).collect());
                return Some(Inner::Command([&[program.into()], &words[..], rest].concat()));
            }
        }
        _ => {}
    }
    let takes_assignments = matches!(program, "env" | "sudo" | "time");
    let words: Vec<_> = rest.iter().skip_while(|word| takes_assignments && word.contains('=')).cloned().collect();
    if words.is_empty() { None } else { Some(Inner::Command(words)) }
}

/// Splits the leading options, each with its value, from the rest as getopt does.
fn split_options<'a>(mut rest: &'a [String], short: &str, long: &'a str) -> (Vec<(&'a str, &'a str)>, &'a [String]) {
    let mut found = Vec::new();
    while let [word, after @ ..] = rest {
        let Some(letters) = word.strip_prefix('-') else { break };
        rest = after;
        let mut next = || rest.split_off_first().map_or("", String::as_str);
        if letters == "-" {
            break;
        } else if let Some(option) = letters.strip_prefix('-') {
            let (name, value) = option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)));
            // A long option may be abbreviated.
            found.push(match long.split_whitespace().find(|known| known.starts_with(name)) {
                Some(known) => (known, value.unwrap_or_else(next)),
                None => (name, value.unwrap_or_default()),
            });
            continue;
        }
        for (at, letter) in letters.char_indices() {
            let (name, attached) = letters[at..].split_at(letter.len_utf8());
            if short.contains(letter) {
                found.push((name, if attached.is_empty() { next() } else { attached }));
                break;
            }
            found.push((name, ""));
        }
    }
    (found, rest)
}

fn shell_script(mut rest: &[String]) -> Option<Inner> {
    let mut flags = String::new();
    while let Some(word) = rest.first().filter(|word| word.starts_with(['-', '+'])) {
        let values = match word.as_str() {
            "-" | "--" => {
                rest = &rest[1..];
                break;
            }
            "--rcfile" | "--init-file" => 1,
            long if long.starts_with("--") => 0,
            letters => {
                flags.push_str(letters);
                letters.matches(['o', 'O']).count()
            }
        };
        rest = rest.get(1 + values..)?;
    }
    if flags.contains('c') {
        return rest.first().cloned().map(Inner::Script);
    }
    let reads_stdin = flags.contains('s') || rest.first().is_none_or(|file| is_stdin(file));
    reads_stdin.then_some(Inner::Input)
}

fn find_exec_commands(arguments: &[String]) -> Vec<Inner> {
    let mut commands = Vec::new();
    let mut words = arguments.iter();
    while words.any(|word| matches!(word.as_str(), "-exec" | "-execdir" | "-ok" | "-okdir")) {
        let mut command = Vec::<String>::new();
        for word in words.by_ref() {
            if word == ";" || word == "+" && command.last().is_some_and(|last| last == "{}") {
                break;
            }
            command.push(word.clone());
        }
        commands.push(Inner::Command(command));
    }
    commands
}

fn script_option(words: &[String]) -> Option<Inner> {
    let [option, script, ..] = words else { return None };
    matches!(option.as_str(), "-c" | "-lc" | "--command").then(|| Inner::Script(script.clone()))
}

fn after_dashes(arguments: &[String]) -> &[String] {
    if arguments.first().is_some_and(|word| word == "--") { &arguments[1..] } else { arguments }
}

fn is_stdin(file: &str) -> bool {
    matches!(file, "/dev/stdin" | "/dev/fd/0")
}
