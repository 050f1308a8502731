//! Walks the grammar's tree and collects the commands in it, then those of every script that they hand on.

use std::collections::VecDeque;
use std::rc::Rc;

use brush_parser::ParserOptions;
use brush_parser::ast::{self, Command, CommandPrefixOrSuffixItem, CompoundCommand, IoFileRedirectTarget, IoRedirect};

use super::lexer::{End, Item, ItemKind, KEYWORDS, Lexed, Lexer, Redirection, Source};
use super::words::{Quoting, Word};
use super::{Budget, MAX_NESTING, Result, Unreadable, forms};

/// One command of a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SimpleCommand {
    /// As written, with its own redirections.
    pub text: String,
    /// For deny and ask rules: the command as each layer comes off (quoting, assignments, wrappers, the program's
    /// folder, git's global options). Files it is redirected to follow, also those of enclosing commands.
    pub forms: Vec<String>,
    /// Whether it or an enclosing command is redirected to or from a file or a here-document. `/dev/null` is no file.
    pub(crate) has_redirection: bool,
}

/// What a command inherits from those around it.
#[derive(Clone, Default)]
struct Scope {
    depth: usize,
    /// The end of every form: ` > a < b`.
    files: Rc<str>,
    has_redirection: bool,
    /// Literal text on the command's input, which a shell would run as a script.
    input: Option<Rc<str>>,
}

#[derive(Default)]
struct CommandCollector {
    budget: Budget,
    commands: Vec<SimpleCommand>,
    pending: VecDeque<(Source, Scope)>,
    text: String,
    items: Rc<[Item]>,
}

pub(super) fn commands(line: &str) -> Result<Vec<SimpleCommand>> {
    let mut collector = CommandCollector::default();
    match plain_words(line) {
        Some(words) => {
            collector.budget.spend_tokens(words.len())?;
            collector.add_command(line.trim().into(), &[], words, &Scope::default())?;
        }
        None => collector.read(Source::Script(line.into()), &Scope::default())?,
    }
    while let Some((source, scope)) = collector.pending.pop_front() {
        collector.read(source, &scope)?;
    }
    Ok(collector.commands)
}

/// The words of a line that has no shell syntax, and so needs no grammar.
fn plain_words(line: &str) -> Option<Vec<String>> {
    let first = line.split_ascii_whitespace().next()?;
    let is_plain = line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" -_./:=@%+,~^".contains(&byte));
    if !is_plain || first.contains('=') || KEYWORDS.contains(&first) {
        return None;
    }
    Some(line.split_ascii_whitespace().map(String::from).collect())
}

impl CommandCollector {
    fn read(&mut self, source: Source, scope: &Scope) -> Result<()> {
        if scope.depth > MAX_NESTING {
            return Err(Unreadable::TooDeep);
        }
        let (Source::Script(text) | Source::Expanded(text)) = &source;
        self.budget.spend_bytes(text.len())?;
        let mut lexer = Lexer { text, at: 0, depth: scope.depth, budget: &mut self.budget, lexed: Lexed::default() };
        let is_script = matches!(source, Source::Script(_));
        if is_script {
            lexer.script(End::Text)?;
        }
        let mut discarded = Word::default();
        while !lexer.rest().is_empty() {
            lexer.piece(&mut discarded, Quoting::Document)?;
        }
        let Lexed { items, mut scripts, sources } = lexer.lexed;
        self.text = text.clone();
        self.items = items.into();
        if is_script {
            // The lexer puts the script itself last, and its commands are to come first.
            scripts.rotate_right(1);
        }
        for (index, (tokens, depth)) in scripts.into_iter().enumerate() {
            // The grammar's own message has no use here: it would point into the tokens, not the line.
            let program = brush_parser::parse_tokens(&tokens, &ParserOptions::default()).map_err(|_| misplaced())?;
            // A substitution's output does not go where that of the script does.
            let inherited = if is_script && index == 0 { scope.clone() } else { Scope::default() };
            let scope = Scope { depth, ..inherited };
            for list in &program.complete_commands {
                self.list(list, &scope)?;
            }
        }
        self.pending.extend(sources.into_iter().map(|(source, depth)| (source, Scope { depth, ..Scope::default() })));
        Ok(())
    }

    fn list(&mut self, list: &ast::CompoundList, scope: &Scope) -> Result<()> {
        for ast::CompoundListItem(and_or, _) in &list.0 {
            let others = and_or.additional.iter().map(|(ast::AndOr::And(next) | ast::AndOr::Or(next))| next);
            for pipeline in std::iter::once(&and_or.first).chain(others) {
                let mut scope = scope.clone();
                for command in &pipeline.seq {
                    scope.input = self.command(command, &scope)?;
                }
            }
        }
        Ok(())
    }

    /// Returns the command's output where the line spells it out.
    fn command(&mut self, command: &Command, scope: &Scope) -> Result<Option<Rc<str>>> {
        let (compound, redirections) = match command {
            Command::Simple(simple) => return self.simple(simple, scope),
            Command::Compound(compound, redirections) => (Some(compound), redirections),
            Command::Function(function) => (Some(&function.body.0), &function.body.1),
            Command::ExtendedTest(_, redirections) => (None, redirections),
        };
        let all_items = Rc::clone(&self.items);
        let targets = redirections.iter().flat_map(|list| &list.0);
        let items = targets.map(|redirect| item(&all_items, target(redirect)?)).collect::<Result<Vec<_>>>()?;
        let scope = self.apply_redirections(scope, &items)?;
        let count_before = self.commands.len();
        if let Some(compound) = compound {
            for list in inner_lists(compound)? {
                self.list(list, &scope)?;
            }
        }
        // `[[ a ]] > f` runs no command, yet empties the file.
        if self.commands.len() == count_before && !items.is_empty() {
            self.add_command(self.source_text(&items), &[], Vec::new(), &scope)?;
        }
        Ok(None)
    }

    fn simple(&mut self, simple: &ast::SimpleCommand, scope: &Scope) -> Result<Option<Rc<str>>> {
        let all_items = Rc::clone(&self.items);
        let part = |part: &CommandPrefixOrSuffixItem| match part {
            CommandPrefixOrSuffixItem::Word(word) => item(&all_items, word),
            CommandPrefixOrSuffixItem::IoRedirect(redirect) => item(&all_items, target(redirect)?),
            _ => Err(misplaced()),
        };
        let items = (simple.prefix.iter().flat_map(|prefix| &prefix.0).map(part))
            .chain(simple.word_or_name.iter().map(|word| item(&all_items, word)))
            .chain(simple.suffix.iter().flat_map(|suffix| &suffix.0).map(part))
            .collect::<Result<Vec<_>>>()?;
        let mut assignments = Vec::new();
        let mut words = Vec::new();
        for item in &items {
            match &item.kind {
                ItemKind::Assignment(assignment) => assignments.push(assignment.clone()),
                ItemKind::Words(more) => words.extend_from_slice(more),
                ItemKind::Redirection(_) => {}
            }
        }
        let scope = self.apply_redirections(scope, &items)?;
        let output = match words.split_first() {
            Some((program, arguments)) if program == "echo" => {
                let option_count = arguments.iter().take_while(|word| word.starts_with('-')).count();
                Some(arguments[option_count..].join(" ").into())
            }
            Some((program, _)) if program == "cat" || program == "tee" => scope.input.clone(),
            _ => None,
        };
        self.add_command(self.source_text(&items), &assignments, words, &scope)?;
        Ok(output)
    }

    fn source_text(&self, items: &[&Item]) -> String {
        let span = items.first().zip(items.last()).map(|(first, last)| first.span.start..last.span.end);
        span.and_then(|span| self.text.get(span)).unwrap_or_default().into()
    }

    fn apply_redirections(&mut self, outer: &Scope, items: &[&Item]) -> Result<Scope> {
        let mut scope = outer.clone();
        let mut files = String::new();
        for item in items {
            let ItemKind::Redirection(redirection) = &item.kind else { continue };
            scope.has_redirection |= match redirection {
                Redirection::File { target, .. } => target != "/dev/null",
                Redirection::Input(_) => true,
                Redirection::Descriptor => false,
            };
            match redirection {
                Redirection::File { operator, target } => files.extend([" ", operator, " ", &forms::quote(target)]),
                Redirection::Input(text) => {
                    // Which of several inputs is read depends on descriptors, so they are joined.
                    let joined = scope.input.map_or_else(|| Rc::clone(text), |first| format!("{first}\n{text}").into());
                    self.budget.spend_bytes(joined.len())?;
                    scope.input = Some(joined);
                }
                Redirection::Descriptor => {}
            }
        }
        if !files.is_empty() {
            scope.files = (files + &outer.files).into();
            self.budget.spend_bytes(scope.files.len())?;
        }
        Ok(scope)
    }

    fn add_command(&mut self, text: String, assignments: &[String], words: Vec<String>, scope: &Scope) -> Result<()> {
        self.budget.spend_bytes(text.len())?;
        let unwrapped = forms::unwrap_layers(assignments, words, &scope.files, &mut self.budget)?;
        let inner = Scope { depth: scope.depth + 1, ..scope.clone() };
        self.pending.extend(unwrapped.scripts.into_iter().map(|script| (Source::Script(script), inner.clone())));
        if unwrapped.runs_input
            && let Some(input) = &scope.input
        {
            self.budget.spend_bytes(input.len())?;
            self.pending.push_back((Source::Script(input.to_string()), Scope { input: None, ..inner }));
        }
        self.commands.push(SimpleCommand { text, forms: unwrapped.forms, has_redirection: scope.has_redirection });
        Ok(())
    }
}

fn inner_lists(compound: &CompoundCommand) -> Result<Vec<&ast::CompoundList>> {
    Ok(match compound {
        CompoundCommand::BraceGroup(group) => vec![&group.list],
        CompoundCommand::Subshell(subshell) => vec![&subshell.list],
        CompoundCommand::ForClause(clause) => vec![&clause.body.list],
        CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => vec![&clause.0, &clause.1.list],
        CompoundCommand::IfClause(clause) => {
            let others = clause.elses.iter().flatten().flat_map(|other| other.condition.iter().chain([&other.body]));
            [&clause.condition, &clause.then].into_iter().chain(others).collect()
        }
        // The lexer passes none of these on.
        CompoundCommand::CaseClause(_)
        | CompoundCommand::Arithmetic(_)
        | CompoundCommand::ArithmeticForClause(_)
        | CompoundCommand::Coprocess(_) => {
            return Err(misplaced());
        }
    })
}

fn target(redirect: &IoRedirect) -> Result<&ast::Word> {
    match redirect {
        IoRedirect::File(_, _, IoFileRedirectTarget::Filename(word)) => Ok(word),
        _ => Err(misplaced()),
    }
}

fn item<'a>(items: &'a [Item], word: &ast::Word) -> Result<&'a Item> {
    let index = word.value.strip_prefix('w').and_then(|index| index.parse::<usize>().ok());
    index.and_then(|index| items.get(index)).ok_or_else(misplaced)
}

fn misplaced() -> Unreadable {
    Unreadable::Syntax("an operator or a keyword is missing or out of place".into())
}
