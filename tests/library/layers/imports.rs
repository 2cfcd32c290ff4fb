//! Finds which files of a crate each file imports, by `use` or by a path in its code or macros.
//!
//! A name that another file only re-exports counts for the file that defines it. Test modules are skipped.

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// A file, as the path of its module. The crate's root is empty.
pub type Module = Vec<String>;
type Segments = Vec<String>;

/// The paths in one file, as they are written.
#[derive(Default)]
struct File {
    paths: Vec<Segments>,
    /// What each name that `use` brings in stands for.
    names: BTreeMap<String, Segments>,
    /// The types of its `impl` blocks that are for no trait.
    extended: Vec<Segments>,
}

pub struct Crate {
    files: BTreeMap<Module, File>,
    imports: BTreeMap<Module, BTreeSet<Module>>,
}

impl Crate {
    pub fn read(root: &Path) -> Self {
        let (mut sources, mut pending) = (Vec::new(), vec![root.to_owned()]);
        while let Some(path) = pending.pop() {
            let relative = path.strip_prefix(root).unwrap();
            let has_other_crates = relative == Path::new("bin") || relative == Path::new("crates");
            if path.is_dir() && !has_other_crates {
                pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else if path.extension().is_some_and(|it| it == "rs") && !path.ends_with("tests.rs") {
                sources.push((relative.to_owned(), std::fs::read_to_string(&path).unwrap()));
            }
        }
        Self::parse(sources)
    }

    /// Each source is a path below the crate's folder, and its text.
    pub fn parse(sources: impl IntoIterator<Item = (PathBuf, String)>) -> Self {
        let mut source = Self { files: BTreeMap::new(), imports: BTreeMap::new() };
        for (path, text) in sources {
            let mut module = Module::from_iter(path.with_extension("").iter().map(|it| it.to_str().unwrap().into()));
            module.pop_if(|last| ["mod", "lib", "main"].contains(&last.as_str()));
            source.files.entry(module).or_default().scan(text.parse().unwrap(), 0);
        }
        let imports = source.files.iter().map(|(module, file)| (module.clone(), source.others(module, &file.paths)));
        Self { imports: imports.collect(), ..source }
    }

    pub fn files(&self) -> impl Iterator<Item = &Module> {
        self.files.keys()
    }

    pub fn imported_by(&self, file: &Module) -> &BTreeSet<Module> {
        &self.imports[file]
    }

    /// The other files to whose types `file` adds methods.
    pub fn types_extended_by(&self, file: &Module) -> BTreeSet<Module> {
        self.others(file, &self.files[file].extended)
    }

    pub fn uses_crate(&self, file: &Module, name: &str) -> bool {
        self.files[file].paths.iter().any(|path| path[0] == name)
    }

    fn others(&self, file: &Module, paths: &[Segments]) -> BTreeSet<Module> {
        let targets = paths.iter().filter_map(|path| self.resolve(file.clone(), path, false));
        targets.filter(|target| target != file && self.files.contains_key(target)).collect()
    }

    /// The file that defines `path`, seen from `module`. `None` for another crate's, and for a name that is not imported.
    fn resolve(&self, mut module: Module, path: &[String], is_inside_crate: bool) -> Option<Module> {
        let Some((first, rest)) = path.split_first() else { return Some(module) };
        let child = [&module[..], std::slice::from_ref(first)].concat();
        let is_child = self.files.keys().any(|file| file.starts_with(&child));
        let import = self.files.get(&module).and_then(|file| file.names.get(first));
        match (first.as_str(), import) {
            ("crate", _) => module.clear(),
            ("super", _) => _ = module.pop(),
            ("self", _) => {}
            // A function may have the name of a module.
            _ if is_child && (import.is_none() || !rest.is_empty()) => module = child,
            // A path that starts with its own name, as in `use queue::queue`, leads to a child or another crate.
            (_, Some(import)) if import[0] != *first || is_child => {
                return self.resolve(module, &[import, rest].concat(), false);
            }
            _ => return is_inside_crate.then_some(module),
        }
        self.resolve(module, rest, true)
    }
}

impl File {
    /// `depth` counts the inline modules around the tokens.
    fn scan(&mut self, tokens: TokenStream, depth: usize) {
        let tokens = Vec::from_iter(tokens);
        let (mut rest, mut is_for_tests) = (&tokens[..], false);
        while let Some((token, after)) = rest.split_first() {
            rest = match (token, after) {
                (TokenTree::Ident(word), [_, TokenTree::Group(body), after @ ..]) if word == "mod" => {
                    if !std::mem::take(&mut is_for_tests) {
                        self.scan(body.stream(), depth + 1);
                    }
                    after
                }
                (TokenTree::Ident(word), _) if word == "use" => self.scan_use(after, Vec::new(), depth),
                (TokenTree::Ident(word), _) if word == "impl" => {
                    self.extended.extend(extended_type(after));
                    after
                }
                (TokenTree::Ident(_), _) => {
                    let (path, after) = take_path(rest);
                    self.paths.extend((path.len() > 1).then(|| from_the_file(path, depth)));
                    after
                }
                (TokenTree::Group(group), _) => {
                    let text = group.to_string().replace(' ', "");
                    is_for_tests = text.starts_with("[cfg(test") || text.starts_with("[cfg(all(test");
                    self.scan(group.stream(), depth);
                    after
                }
                _ => after,
            };
        }
    }

    /// Reads one tree of a `use`, and returns what follows it.
    fn scan_use<'a>(&mut self, tokens: &'a [TokenTree], prefix: Segments, depth: usize) -> &'a [TokenTree] {
        let (more, rest) = take_path(tokens);
        let mut path = [prefix, more].concat();
        path.pop_if(|last| last == "self");
        let name = match rest {
            [TokenTree::Group(list), after @ ..] => {
                for tree in Vec::from_iter(list.stream()).split(|it| is_punct(it, ',')).filter(|it| !it.is_empty()) {
                    self.scan_use(tree, path.clone(), depth);
                }
                return after;
            }
            [TokenTree::Ident(word), TokenTree::Ident(alias), ..] if word == "as" => Some(alias.to_string()),
            [star, ..] if is_punct(star, '*') => None,
            _ => path.last().cloned(),
        };
        if !path.is_empty() {
            let path = from_the_file(path, depth);
            self.names.extend(name.map(|name| (name, path.clone())));
            self.paths.push(path);
        }
        rest
    }
}

fn is_punct(token: &TokenTree, sign: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == sign)
}

/// The names of `a::b::c` at the start, and what follows.
fn take_path(mut tokens: &[TokenTree]) -> (Segments, &[TokenTree]) {
    let mut path = Vec::new();
    while let [TokenTree::Ident(name), rest @ ..] = tokens {
        path.push(name.to_string());
        match rest {
            [TokenTree::Punct(colon), _, rest @ ..] if colon.as_char() == ':' && colon.spacing() == Spacing::Joint => {
                tokens = rest
            }
            _ => return (path, rest),
        }
    }
    (path, tokens)
}

/// Replaces each `super` that only leaves an inline module.
fn from_the_file(mut path: Segments, depth: usize) -> Segments {
    path.iter_mut().take(depth).filter(|it| *it == "super").for_each(|it| *it = "self".into());
    path
}

/// `tokens` follow the word `impl`. `None` if it is for a trait.
fn extended_type(tokens: &[TokenTree]) -> Option<Segments> {
    let is_body = |token: &TokenTree| matches!(token, TokenTree::Group(it) if it.delimiter() == Delimiter::Brace);
    let mut head = &tokens[..tokens.iter().position(is_body)?];
    if is_punct(head.first()?, '<') {
        head = &head[head.iter().position(|it| is_punct(it, '>'))? + 1..];
    }
    head.iter().all(|it| it.to_string() != "for").then(|| take_path(head).0)
}
