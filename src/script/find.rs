//! Finds the scripts in a file of Python: decorated definitions, those of TVM's tests that need no decorator, and strings.

use super::unit::extent;
use super::{Language, imports};
use crate::base::with_stack;
use irc_grammar::python::{self, ExprKind, Part, Stmt, StmtKind, Suite, Token, Tree, indent_at};
use irc_grammar::{ErrorKind, Range};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many times `a = b.c` is followed to find what a decorator is.
const MAX_ALIASES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Function,
    Module,
    Macro,
    /// A string, which is a script if the Python has TVM parse it.
    Text,
    /// A definition that irc does not read, with the reason.
    Refused(&'static str),
}

pub struct Script {
    pub kind: Kind,
    /// Its name after those of the definitions around it, such as `make.kernel`.
    pub title: String,
    pub name: Range,
    /// Its text, from its innermost decorator to the end of its body.
    pub whole: Range,
    /// The parts of `whole` that are TVMScript.
    pub ranges: Vec<Range>,
    /// Its statements. Those outside `ranges` are to be passed over.
    pub part: Part,
    /// The definitions inside it, if it is a module or a string.
    pub members: Vec<Script>,
    /// Whether a test's base class gives it its decorator.
    pub is_undecorated: bool,
    /// The start of its `def` or its `class`.
    pub(super) start: u32,
    /// Whether Python would accept its text.
    is_python: bool,
}

pub fn looks_like_script(text: &str) -> bool {
    let is_decorator = |line: &str| line.starts_with('@') && (line.contains("prim_func") || line.contains("ir_module"));
    text.contains('@') && text.lines().any(|line| is_decorator(line.trim_start()))
}

/// The start of `text` that is a dotted name.
fn dotted(text: &str) -> &str {
    text.split(|c: char| !c.is_alphanumeric() && !"._".contains(c)).next().unwrap_or_default()
}

/// The dotted path that each name is imported from or is short for. A relative path starts with a dot.
pub fn aliases<'t>(tree: &Tree<'t>, top: &Part) -> FxHashMap<&'t str, String> {
    let mut all = FxHashMap::default();
    for stmt in tree.suite(top).flattened() {
        match stmt.kind {
            StmtKind::Import { from, names } => {
                let (dots, bound) = imports::bound(tree, stmt, from, names);
                for (name, path) in bound {
                    all.entry(name).or_insert(if dots > 0 { format!(".{path}") } else { path });
                }
            }
            StmtKind::Assign { target, value: Some(value), .. } if matches!(tree[target].kind, ExprKind::Name) => {
                let path = dotted(tree.text(value));
                if path.contains('.') && all.contains_key(path.split('.').next().unwrap_or_default()) {
                    all.entry(tree.text(target)).or_insert(format!("={path}"));
                }
            }
            _ => {}
        }
    }
    all
}

/// The full path of the dotted name that `text` starts with.
pub fn full_path<'t, L: Language<'t>>(aliases: &FxHashMap<&str, String>, text: &str) -> Option<String> {
    let mut path = dotted(text).to_owned();
    for _ in 0..MAX_ALIASES {
        let (root, rest) = path.split_at(path.find('.').unwrap_or(path.len()));
        let start = aliases.get(root).map(|path| &**path).or_else(|| L::unimported(root))?;
        let Some(alias) = start.strip_prefix('=') else { return Some(format!("{start}{rest}")) };
        path = format!("{alias}{rest}");
    }
    None
}

struct Finder<'f, 't> {
    tree: &'f Tree<'t>,
    top: &'f Part,
    classify: &'f dyn Fn(&str) -> Option<Kind>,
    /// The classes that give their `before` and `expected` a decorator.
    comparers: FxHashSet<&'t str>,
    found: Vec<Script>,
}

impl<'t> Finder<'_, 't> {
    /// Whether Python refuses something in `whole`, or at the first thing after it. A header with no body ends before its colon.
    fn is_broken(&self, whole: Range) -> bool {
        let errors = &self.top.errors;
        errors.get(errors.partition_point(|error| error.range.start < whole.start)).is_some_and(|error| {
            let between = self.tree.source.get(whole.end as usize..error.range.start as usize).unwrap_or_default();
            python::tokens(between).all(|(token, _)| matches!(token, Token::Comment | Token::Newline | Token::Colon))
        })
    }

    /// The end of a definition that starts at `start`, as far as indentation shows.
    fn end_by_indentation(&self, start: u32) -> u32 {
        let (source, margin) = (self.tree.source, indent_at(self.tree.source, start));
        let (mut end, mut starts_line, mut headers) =
            (start, false, usize::from(source[start as usize..].starts_with('@')));
        for (token, range) in python::tokens(&source[start as usize..]).filter(|(token, _)| *token != Token::Comment) {
            // A line that starts with a no-break space or its like looks indented, and is the script's to refuse.
            let looks_inside =
                source[(start + range.start) as usize..].starts_with(|c: char| !c.is_ascii() && !c.is_alphabetic());
            let is_outside = starts_line && !looks_inside && indent_at(source, start + range.start) <= margin;
            match token {
                Token::Newline => {}
                Token::RParen | Token::RBracket | Token::RBrace => end = start + range.end,
                _ if is_outside && headers == 0 => break,
                _ => (end, headers) = (start + range.end, headers - usize::from(is_outside)),
            }
            starts_line = token == Token::Newline;
        }
        end
    }

    /// The script that a definition is. `from` starts at its innermost decorator, or else at the definition itself.
    fn script(&self, kind: Kind, from: &Suite, (stmt, body): &(&Stmt, Suite), name: Range) -> Script {
        let first = from.peek().unwrap_or(stmt);
        let is_undecorated = !matches!(first.kind, StmtKind::Decorator(_));
        let mut whole = first.range.to(extent(stmt, body));
        let is_python = !self.is_broken(whole);
        if !is_python {
            whole.end = self.end_by_indentation(whole.start);
        }
        let name = if name.start == name.end { first.range } else { name };
        let ranges = if let Kind::Refused(_) = kind { Vec::new() } else { vec![whole] };
        let (part, title) =
            (self.tree.part(from, 2 - usize::from(is_undecorated)), name.of(self.tree.source).to_owned());
        Script {
            kind,
            title,
            name,
            whole,
            ranges,
            part,
            members: Vec::new(),
            is_undecorated,
            start: stmt.range.start,
            is_python,
        }
    }

    /// Calls `visit` for each statement but the decorators, with the script that those make of it.
    fn each<'s>(
        &mut self,
        mut suite: Suite<'s>,
        mut visit: impl FnMut(&mut Self, (&'s Stmt, Suite<'s>), Suite<'s>, Option<Script>),
    ) {
        // The innermost decorator that is the language's, and whether another is below it.
        let (mut decorated, mut last) = (None, suite.clone());
        while let (from, Some(own)) = (suite.clone(), suite.next()) {
            let script = match (own.0.kind, decorated.take()) {
                (StmtKind::Decorator(id), above) => {
                    let changed = above.map(|_| Kind::Refused("another decorator changes it first"));
                    (decorated, last) = ((self.classify)(self.tree.text(id)).or(changed), from);
                    continue;
                }
                (StmtKind::Def { name, .. } | StmtKind::Class { name }, Some(kind)) => {
                    Some(self.script(kind, &last, &own, name))
                }
                _ => None,
            };
            visit(self, own, from, script);
        }
    }

    /// Whether a definition in one of TVM's comparing tests is a script. A method that makes one has `self`.
    fn is_compared(&self, stmt: &Stmt) -> Option<(Kind, Range)> {
        let (kind, name) = match stmt.kind {
            StmtKind::Def { name, params, .. }
                if self.tree[params].first().is_none_or(|&own| self.tree.text(own) != "self") =>
            {
                (Kind::Function, name)
            }
            StmtKind::Class { name } => (Kind::Module, name),
            _ => return None,
        };
        matches!(name.of(self.tree.source), "before" | "expected").then_some((kind, name))
    }

    fn search(&mut self, suite: Suite, prefix: &str, is_comparing: bool) {
        self.each(suite, |this, own, from, script| {
            let (stmt, source) = (own.0, this.tree.source);
            if this.found.last().is_some_and(|last| stmt.range.start < last.whole.end) {
                return;
            }
            let is_bare = || {
                !source[..stmt.range.start as usize]
                    .trim_end()
                    .rsplit('\n')
                    .next()
                    .is_some_and(|line| line.trim_start().starts_with('@'))
            };
            let compared = this.is_compared(stmt).filter(|_| is_comparing && is_bare());
            if let Some(mut script) =
                script.or_else(|| compared.map(|(kind, name)| this.script(kind, &from, &own, name)))
            {
                if script.kind == Kind::Module {
                    this.add_members(&mut script, own);
                }
                script.title.insert_str(0, prefix);
                return this.found.push(script);
            }
            let (prefix, is_comparing) = match stmt.kind {
                StmtKind::Def { name, .. } => (format!("{prefix}{}.", name.of(source)), false),
                StmtKind::Class { name } => {
                    let bases = super::mentioned(Range::new(name.end, stmt.range.end.max(name.end)).of(source));
                    let compares = stmt.range.of(source).contains("BeforeAfter")
                        || bases.iter().any(|base| this.comparers.contains(base) || base.contains("Compare"));
                    this.comparers.extend(compares.then(|| name.of(source)));
                    (format!("{prefix}{}.", name.of(source)), compares)
                }
                _ if own.1.peek().is_none() => return,
                _ => (prefix.to_owned(), false),
            };
            with_stack(|| this.search(own.1, &prefix, is_comparing));
        });
    }

    /// Leaves out of a module what is not the language's.
    fn add_members(&mut self, module: &mut Script, (class, body): (&Stmt, Suite)) {
        let (mut ranges, source) = (Vec::new(), self.tree.source);
        self.each(body, |this, own, from, script| {
            let refused = |name: Range, why: &'static str| this.script(Kind::Refused(why), &from, &own, name);
            let word = Range::new(own.0.range.start, own.0.range.start + dotted(own.0.range.of(source)).len() as u32);
            let member = match (script.filter(|script| script.kind != Kind::Module), own.0.kind) {
                (Some(script), _) => script,
                (None, StmtKind::Def { name, .. }) if module.is_undecorated => {
                    this.script(Kind::Function, &from, &own, name)
                }
                (None, StmtKind::Def { name, .. } | StmtKind::Class { name }) => refused(name, "it is plain Python"),
                _ if own.1.peek().is_some() => refused(word, "it is plain Python"),
                _ => return ranges.push(own.0.range),
            };
            if module.members.last().is_none_or(|last| last.whole.end <= member.whole.start) {
                ranges.extend(&member.ranges);
                module.members.push(member);
            }
        });
        let is_refused = |member: &&Script| matches!(member.kind, Kind::Refused(_));
        if !module.is_python {
            // Python's parser may have lost its way in the class, so only what is known to be something else is left out.
            module
                .members
                .retain(|member| member.whole.end <= module.whole.end && (member.is_python || !member.is_undecorated));
            let mut ends = vec![module.whole.start];
            ends.extend(
                module.members.iter().filter(is_refused).flat_map(|member| [member.whole.start, member.whole.end]),
            );
            ends.push(module.whole.end);
            module.ranges = ends.chunks(2).map(|pair| Range::new(pair[0], pair[1])).collect();
        } else if ranges.is_empty() {
            // A class with nothing left in it would be a syntax error.
            module.ranges.clear();
        } else {
            let colon = source[class.range.end as usize..].find(':').map_or(0, |at| at as u32 + 1);
            ranges.dedup();
            module.ranges = [vec![Range::new(module.whole.start, class.range.end + colon)], ranges].concat();
        }
    }

    /// Adds the strings that may be scripts. One with an escape has no place for each of its letters.
    fn add_strings(&mut self) {
        let source = self.tree.source;
        for expr in self.tree.exprs().iter().filter(|expr| matches!(expr.kind, ExprKind::Str)) {
            let written = expr.range.of(source);
            let Some(quote) =
                written.find("\"\"\"").or(written.find("'''")).filter(|at| *at < 2 && written.len() > at + 6)
            else {
                continue;
            };
            let whole = Range::new(expr.range.start + quote as u32 + 3, expr.range.end - 3);
            let has_escape = whole.of(source).split('\\').skip(1).any(|after| !after.starts_with(['\n', '\r']));
            let at = self.found.partition_point(|script| script.whole.end <= whole.start);
            let is_free = self.found.get(at).is_none_or(|next| next.whole.start >= whole.end);
            if looks_like_script(whole.of(source)) && is_free && (!has_escape || written.starts_with(['r', 'R'])) {
                let (title, name, members, part) = Default::default();
                let (kind, ranges, start) = (Kind::Text, vec![whole], whole.start);
                self.found.insert(
                    at,
                    Script {
                        kind,
                        title,
                        name,
                        whole,
                        ranges,
                        part,
                        members,
                        is_undecorated: false,
                        start,
                        is_python: false,
                    },
                );
            }
        }
    }
}

/// The scripts in the order of the text, and the tree with their statements added.
pub fn scripts<'t, L: Language<'t>>(
    mut tree: Tree<'t>,
    top: &Part,
    aliases: &FxHashMap<&str, String>,
) -> (Tree<'t>, Vec<Script>) {
    let classify = |text: &str| {
        let path = full_path::<L>(aliases, text)?;
        // The project may have a module of its own that passes the language's names on.
        let usual = || L::decorator(&full_path::<L>(&FxHashMap::default(), text)?);
        L::decorator(&path)
            .or_else(|| usual().filter(|_| path.split('.').nth_back(1) == dotted(text).split('.').nth_back(1)))
    };
    let mut finder =
        Finder { tree: &tree, top, classify: &classify, comparers: FxHashSet::default(), found: Vec::new() };
    finder.search(tree.suite(top), "", false);
    if ["from_source", ".parse(", "irc.check("].iter().any(|word| tree.source.contains(word)) {
        finder.add_strings();
    }
    let (mut found, mut repeats) = (finder.found, FxHashMap::<String, usize>::default());
    for script in &mut found {
        let part;
        (tree, part) = python::parse_into(tree, &script.ranges);
        script.take_part(part, &tree);
        match *repeats.entry(script.title.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => {}
            count => script.title += &format!("#{count}"),
        }
    }
    (tree, found)
}

impl Script {
    /// Takes the statements that TVMScript's grammar gives, unless only Python's own accepts them all.
    fn take_part(&mut self, mut part: Part, tree: &Tree) {
        if self.is_python && part.errors.iter().any(|error| error.kind != ErrorKind::Limit) {
            return;
        }
        for error in &mut part.errors {
            let has = |member: &&Script| (member.whole.start..member.whole.end).contains(&error.range.start);
            if error.kind == ErrorKind::Malformed
                && self.members.iter().find(has).is_some_and(|member| member.is_python)
            {
                (error.kind, error.message) = (ErrorKind::Unsupported, "this Python is not supported here".to_owned());
            }
        }
        if self.kind == Kind::Text {
            let mut names = tree.suite(&part).flattened().iter().filter_map(|stmt| match stmt.kind {
                StmtKind::Def { name, .. } | StmtKind::Class { name } => Some(name),
                _ => None,
            });
            self.name = names.next().unwrap_or(Range::new(self.whole.start, self.whole.start));
            self.title = self.name.of(tree.source).to_owned();
        }
        self.part = part;
    }

    /// Whether a statement of [`Script::part`] that starts at `offset` is TVMScript.
    pub fn has(&self, offset: u32) -> bool {
        self.ranges
            .get(self.ranges.partition_point(|range| range.end <= offset))
            .is_some_and(|range| range.start <= offset)
    }
}
