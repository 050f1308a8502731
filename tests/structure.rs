//! Imports in `src/` point one way: down the order of the modules, and never in a circle of files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};

/// A module imports only from the rows after its own. `docs/architecture.md` shows the same order.
const ORDER: &[&[&str]] = &[
    &["fuzz"],
    &["agent"],
    &["holder"],
    &["session"],
    &["inspect", "sandbox"],
    &["project", "image", "egress", "audit"],
    &["command"],
    &["provider", "rules"],
    &["boundary", "outcome", "state"],
    &["settings"],
    &["wire", "os", "notice", "change"],
    &["files"],
    &["protocol", "tasks"],
    &["error", "os::portable", "os::names"],
];

/// Only these may ask which system they are built for.
const SYSTEM_SPECIFIC: [&str; 4] = ["os", "provider", "guest", "loader"];

/// A shell line holds words, and a word holds shell lines.
const RECURSIVE: [&str; 3] = ["rules::shell::lexer", "rules::shell::lexer::redirections", "rules::shell::words"];

type Name = Vec<String>;

/// One source file, without its tests.
#[derive(Default)]
struct Module {
    /// What each `use` makes known, by the name that it gets.
    uses: BTreeMap<String, Name>,
    /// Every path that is written in the file.
    paths: Vec<Name>,
    children: Vec<(String, Option<String>)>,
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    let condition = |attribute: &syn::Attribute| attribute.meta.require_list().ok().map(|list| list.tokens.to_string());
    let mut conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg")).filter_map(condition);
    conditions.any(|text| text == "test" || text.starts_with("all (test"))
}

impl Module {
    fn add_use(&mut self, mut path: Name, tree: &syn::UseTree) {
        let (name, known_as) = match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            syn::UseTree::Group(group) => return group.items.iter().for_each(|item| self.add_use(path.clone(), item)),
            syn::UseTree::Glob(_) => return self.paths.push(path),
            syn::UseTree::Name(last) => (&last.ident, None),
            syn::UseTree::Rename(last) => (&last.ident, Some(last.rename.to_string())),
        };
        if name != "self" {
            path.push(name.to_string());
        }
        self.uses.insert(known_as.unwrap_or_else(|| path.last().unwrap().clone()), path.clone());
        self.paths.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(Vec::new(), &item.tree);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.content.is_some() && !is_for_tests(&item.attrs) {
            // Its `super` is this very file.
            let mut inner = Self::default();
            visit::visit_item_mod(&mut inner, item);
            self.paths.extend(inner.paths.into_iter().filter(|path| path[0] == "crate"));
        } else if !is_for_tests(&item.attrs) {
            // Where there are two, the one for Unix has the module's name.
            let moved = item.attrs.iter().find(|attribute| attribute.path().is_ident("path"));
            let moved = moved.map(|attribute| match &attribute.meta.require_name_value().unwrap().value {
                syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(path), .. }) => path.value(),
                _ => panic!("a module's path is text"),
            });
            self.children.push((item.ident.to_string(), moved));
        }
    }

    /// `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// A macro's arguments are only tokens, so their paths are picked out of the text.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words = text.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
        let paths = words.filter(|word| word.contains("::"));
        self.paths.extend(paths.map(|path| path.split("::").map(str::to_owned).collect()));
    }
}

struct Crate(BTreeMap<Name, Module>);

impl Crate {
    fn read(root: &str) -> Self {
        let mut modules = BTreeMap::new();
        let mut pending = vec![(Name::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join(root))];
        while let Some((name, file)) = pending.pop() {
            let mut module = Module::default();
            module.visit_file(&syn::parse_file(&std::fs::read_to_string(&file).unwrap()).unwrap());
            for (child, moved) in &module.children {
                let names = [moved.clone().unwrap_or(format!("{child}.rs")), format!("{child}/mod.rs")];
                let found: Option<PathBuf> = names.iter().map(|it| file.with_file_name(it)).find(|it| it.exists());
                pending.push(([&name[..], std::slice::from_ref(child)].concat(), found.expect("a module's file")));
            }
            modules.insert(name, module);
        }
        Self(modules)
    }

    /// The module that defines what `path` names in `from`, past every re-export. None for another crate's.
    fn definer(&self, from: &Name, path: &[String]) -> Option<Name> {
        let mut at = from.clone();
        for (index, step) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(step)].concat();
            match step.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => at = child,
                _ => {
                    return match self.0[&at].uses.get(step).filter(|used| used[0] != *step) {
                        Some(used) => self.definer(&at, &[used, &path[index + 1..]].concat()),
                        None => (index > 0).then_some(at),
                    };
                }
            }
        }
        Some(at)
    }

    fn imports(&self) -> BTreeMap<String, BTreeSet<String>> {
        let of = |(name, module): (&Name, &Module)| {
            let others = module.paths.iter().filter_map(|path| self.definer(name, path)).filter(|to| to != name);
            (name.join("::"), others.map(|to| to.join("::")).collect())
        };
        self.0.iter().map(of).collect()
    }
}

/// Each set of files that import each other, however indirectly.
fn circles(imports: &BTreeMap<String, BTreeSet<String>>) -> BTreeSet<Vec<&str>> {
    let reach = |start: &String| {
        let (mut seen, mut pending) = (BTreeSet::new(), Vec::from_iter(&imports[start]));
        while let Some(next) = pending.pop() {
            if seen.insert(next) {
                pending.extend(&imports[next]);
            }
        }
        seen
    };
    let reached: BTreeMap<_, _> = imports.keys().map(|name| (name, reach(name))).collect();
    let circle_of = |name| reached[name].iter().filter(|other| reached[*other].contains(name)).map(|it| it.as_str());
    imports.keys().map(|name| circle_of(name).collect::<Vec<_>>()).filter(|circle| !circle.is_empty()).collect()
}

#[test]
fn modules_import_down_their_order() {
    let is_listed = |name: &str| ORDER.iter().any(|row| row.contains(&name));
    let top = |name: &str| if is_listed(name) { name } else { name.split("::").next().unwrap() }.to_owned();
    let row = |name: &str| {
        ORDER.iter().position(|row| row.contains(&&*top(name))).unwrap_or_else(|| panic!("give {name:?} a row"))
    };
    let imports = Crate::read("src/lib.rs").imports();
    assert!(imports["session::run"].contains("session::call"), "imports are not being seen");
    let all =
        imports.iter().filter(|(from, _)| !from.is_empty()).flat_map(|(from, to)| to.iter().map(move |to| (from, to)));
    let upward: Vec<_> = all.filter(|(from, to)| top(from) != top(to) && row(from) >= row(to)).collect();
    assert!(upward.is_empty(), "these imports go up or sideways: {upward:#?}");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let programs = ["src/lib.rs", "src/main.rs", "src/guest/main.rs"].map(|root| Crate::read(root).imports());
    let (recursive, others): (Vec<_>, Vec<_>) =
        programs.iter().flat_map(circles).partition(|circle| *circle == RECURSIVE);
    assert!(others.is_empty(), "{others:#?}");
    assert_eq!(recursive.len(), 1, "the shell parser's own circle shows that circles are seen");
}

#[test]
fn only_os_the_providers_and_the_guest_know_the_system() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let signs =
        ["target_os", "(unix)", "(windows)", "(windows,", "std::os::", "rustix::", "windows_sys", ".canonicalize()"];
    let (mut pending, mut found) = (vec![source.clone()], BTreeSet::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|it| it == "rs") && !path.ends_with("tests.rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            found.extend(
                signs.iter().any(|sign| code.contains(sign)).then(|| path.strip_prefix(&source).unwrap().to_owned()),
            );
        }
    }
    let (allowed, others): (Vec<_>, Vec<_>) =
        found.iter().partition(|path| SYSTEM_SPECIFIC.iter().any(|it| path.starts_with(it)));
    assert!(others.is_empty() && !allowed.is_empty(), "{others:#?}");
}
