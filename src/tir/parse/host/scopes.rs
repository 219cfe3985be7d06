//! Which binding a name has at a line of Python, where that is certain.

use super::bindings::{self, EVERY_NAME, Origin};
use super::lines::Lines;
use irc_grammar::python::Token;
use rustc_hash::{FxHashMap, FxHashSet};

/// The line of a `def` or a `class`, or none for the file.
type Scope = Option<usize>;

/// How many times `a = b.c` is followed to find what a decorator is.
const MAX_ALIASES: usize = 8;

pub struct Binding {
    pub line: usize,
    pub scope: Scope,
    pub origin: Origin,
}

pub enum Found {
    /// The name refers to the binding at this position in [`Scopes::bindings`].
    Binding(usize),
    /// The name's value cannot be known. The text follows the name in a message, and says why.
    Uncertain(&'static str),
    Unbound,
    /// Unbound, in a file that may bind names without spelling them.
    Open,
}

pub struct Scopes<'s> {
    pub lines: Lines<'s>,
    pub bindings: Vec<Binding>,
    /// For each line, its scope and whether it is in a loop there.
    places: Vec<(Scope, bool)>,
    /// The positions of the bindings of each name in each scope, in the order of the text.
    by_name: FxHashMap<(Scope, &'s str), Vec<usize>>,
    shared: FxHashSet<&'s str>,
    is_open: bool,
}

impl<'s> Scopes<'s> {
    pub fn of(source: &'s str) -> Self {
        let lines = Lines::of(source);
        let (mut all, mut places) = (Vec::new(), Vec::<(Scope, bool)>::new());
        let (mut by_name, mut shared) = (FxHashMap::<_, Vec<usize>>::default(), FxHashSet::default());
        for line in 0..lines.all.len() {
            places.push(lines.all[line].parent.map_or((None, false), |parent| match lines.starts_with(parent) {
                Token::Def | Token::Class => (Some(parent), false),
                Token::For | Token::While => (places[parent].0, true),
                _ => places[parent],
            }));
            let tokens = lines.tokens_of(line);
            let inner = lines.defined(line).map(|_| (Some(line), bindings::parameters(source, tokens)));
            for (scope, bound) in inner.into_iter().chain([(places[line].0, bindings::of_line(source, tokens))]) {
                for (name, origin) in bound {
                    shared.extend((origin == Origin::Shared).then_some(name));
                    by_name.entry((scope, name)).or_default().push(all.len());
                    all.push(Binding { line, scope, origin });
                }
            }
        }
        let is_open = by_name.contains_key(&(None, EVERY_NAME))
            || lines.tokens.iter().any(|(_, word)| matches!(word.of(source), "globals" | "exec"));
        Scopes { lines, bindings: all, places, by_name, shared, is_open }
    }

    /// The `def` and `class` lines around a line, innermost first.
    pub fn around(&self, line: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.places[line].0, |&scope| self.places[scope].0)
    }

    /// What `name` is when Python comes to `line`.
    pub fn resolve(&self, name: &str, line: usize) -> Found {
        let (mut at, mut may_repeat) = (line, false);
        loop {
            let (scope, is_in_loop) = self.places[at];
            let is_class = scope.is_some_and(|scope| self.lines.starts_with(scope) == Token::Class);
            may_repeat |= is_in_loop;
            match self.by_name.get(&(scope, name)) {
                // A class hides its names from the bodies of its functions, but not from their annotations.
                Some(_) if is_class && at == line => return Found::Uncertain("is set in a class"),
                Some(all) if !is_class => return self.choose(name, all, at, may_repeat),
                _ => {}
            }
            let Some(outer) = scope else { break };
            (at, may_repeat) = (outer, may_repeat || !is_class);
        }
        if self.shared.contains(name) {
            Found::Uncertain("is set by a function")
        } else if self.is_open {
            Found::Open
        } else {
            Found::Unbound
        }
    }

    /// The one of `all` that holds at the line `at` of their scope. With `may_repeat`, later lines may have run too.
    fn choose(&self, name: &str, all: &[usize], at: usize, may_repeat: bool) -> Found {
        let before = all.partition_point(|&binding| self.bindings[binding].line < at);
        let always_runs = |binding: usize| {
            let parent = self.lines.all[self.bindings[binding].line].parent;
            parent.is_none_or(|parent| at < self.lines.all[parent].end)
        };
        let certain = match (all, all[..before].last()) {
            ([only], _) if before == 1 || may_repeat => Some(*only),
            (_, Some(&last)) if always_runs(last) && (before == all.len() || !may_repeat) => Some(last),
            _ => None,
        };
        let is_hidden = |binding: usize| {
            let Binding { line, scope, .. } = self.bindings[binding];
            let star = self.by_name.get(&(scope, EVERY_NAME)).and_then(|stars| stars.last());
            star.is_some_and(|&star| self.bindings[star].line > line)
        };
        // TVM is often imported twice, or under `try`.
        let from_tvm = all.iter().take(MAX_ALIASES).find(
            |&&binding| matches!(&self.bindings[binding].origin, Origin::Import(path) if path.starts_with("tvm")),
        );
        match (certain.filter(|&binding| !self.shared.contains(name) && !is_hidden(binding)), from_tvm) {
            (Some(binding), _) | (None, Some(&binding)) => Found::Binding(binding),
            _ if before == 0 && !may_repeat => Found::Uncertain("is set further down"),
            _ => Found::Uncertain("may be set in more than one place"),
        }
    }

    /// The full path of the dotted name that `text` starts with at `line`. `unbound` gives that of a name that the
    /// file never binds.
    pub fn path(&self, text: &str, mut line: usize, unbound: fn(&str) -> Option<&str>) -> Option<String> {
        let dotted = |text: &str| text.split(|c: char| !c.is_alphanumeric() && !"._".contains(c)).next().map(str::len);
        let mut path = text[..dotted(text)?].to_owned();
        for _ in 0..MAX_ALIASES {
            let (root, rest) = path.split_at(path.find('.').unwrap_or(path.len()));
            let binding = match self.resolve(root, line) {
                Found::Binding(binding) => &self.bindings[binding],
                Found::Unbound => return Some(format!("{}{rest}", unbound(root)?)),
                Found::Uncertain(_) | Found::Open => return None,
            };
            match &binding.origin {
                Origin::Import(from) => return Some(format!("{from}{rest}")),
                Origin::Assignment { value, item: None } => {
                    let value = value.of(self.lines.source);
                    (path, line) = (format!("{}{rest}", &value[..dotted(value)?]), binding.line);
                }
                _ => return None,
            }
        }
        None
    }
}
