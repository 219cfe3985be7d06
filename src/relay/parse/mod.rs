//! Reads Relay: resolves the names in a syntax tree, and then infers types.
//!
//! What cannot be read becomes a variable of unknown type, about which inference says nothing more.

mod attrs;
mod call;
mod coverage;
mod device;
mod expr;
mod kernels;
mod literal;
mod types;

pub use call::FORMS;

use super::infer::infer;
use super::ir::*;
use super::metadata::Metadata;
use super::schedule::Schedule;
use super::ty::{FunctionType, Name, Symbol, Type};
use crate::base::diagnostic::{self, has_errors};
use crate::base::source::FileId;
use crate::base::{Code, Diagnostic, Index, ScopedMap, SourceFile, Span};
use irc_grammar::Range;
use irc_grammar::relay::{self as syntax, Kind as Syntax, NodeId, Token, Tree};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// What a name stands for, for an editor.
#[derive(Clone)]
pub enum Meaning {
    /// A variable or a `%0`, with the index of its definition.
    Node(usize, Id),
    Global(Name),
    Constructor(Name),
    DataType(Name),
    Op(super::ops::Op),
    Form(&'static call::Form),
}

/// The module with its graphs as they were written, and what each name in it stands for.
pub fn index(file: &SourceFile, probe: Option<u32>) -> (Module, Index<Meaning>) {
    let mut index = Index::new(probe);
    (read_untidied(file, Some(&mut index)).0, index)
}

/// The module, the function of each definition, and the diagnostics.
fn read_untidied(file: &SourceFile, index: Option<&mut Index<Meaning>>) -> (Module, Vec<Id>, Vec<Diagnostic>) {
    let (tree, errors) = syntax::parse(&file.text);
    let metadata = metadata(&tree, file);
    let mut found = Vec::new();
    let (tir, primfns) = (kernels::script(&tree, file, &mut found), kernels::primfns(&tree, file, &mut found));
    let mut reader = Reader::new(&tree, metadata.as_ref().ok(), file.id);
    reader.index = index;
    reader.diagnostics.extend(errors.into_iter().map(|error| Diagnostic::from_syntax(file.id, error)));
    let functions = tir.functions.iter().map(|function| (&*function.name, function.span));
    for (name, span) in functions.chain(primfns.iter().map(|primfn| (&*primfn.name, primfn.span))) {
        reader.declare_kernel(name, span, !has_errors(&found));
    }
    let (module, roots) = reader.module();
    let mut diagnostics = reader.diagnostics;
    let mut module = Module { tir, primfns, ..module };
    diagnostics.extend(found);
    diagnostics.extend(metadata.err());
    if let Some(range) =
        tree.version.filter(|range| !["0.0.4", "0.0.5"].iter().any(|known| range.of(&file.text).contains(known)))
    {
        diagnostics.push(Diagnostic::error(
            Code::Unsupported,
            Span::new(file.id, range),
            "only versions 0.0.4 and 0.0.5 of Relay's text format are supported",
        ));
    }
    // Before the graphs are tidied, so that a binding which nothing uses is checked too.
    diagnostics.extend(infer(&mut module, !has_errors(&diagnostics)));
    (module, roots, diagnostics)
}

fn metadata(tree: &Tree, file: &SourceFile) -> Result<Metadata, Diagnostic> {
    let Some(range) = tree.metadata.filter(|range| !range.of(&file.text).trim().is_empty()) else {
        return Ok(Metadata::default());
    };
    Metadata::read(range.of(&file.text)).map_err(|error| {
        let at = file.text.floor_char_boundary(range.start as usize + error.offset);
        if error.offset > 0 && file.text[at..].starts_with(|c: char| !c.is_ascii()) {
            return Diagnostic::from_syntax(file.id, irc_grammar::stray(&file.text, at as u32));
        }
        let place = if error.offset == 0 { at - "#[metadata]".len()..at } else { at..at };
        Diagnostic::error(
            if error.too_large { Code::LimitExceeded } else { Code::SyntaxError },
            file.span(place),
            error.message,
        )
    })
}

/// Reads a file. If there is no error among the diagnostics, the module is well formed and typed.
pub fn read(file: &SourceFile) -> (Module, Vec<Diagnostic>) {
    let (mut module, roots, mut diagnostics) = read_untidied(file, None);
    if !has_errors(&diagnostics) {
        for (def, root) in module.defs.iter_mut().zip(roots) {
            diagnostics.extend(lost_writes(&def.graph, root));
            def.graph = std::mem::take(&mut def.graph).tidied(root);
            diagnostics.extend(Schedule::of(&def.graph).err());
        }
        diagnostics.extend(coverage::check(&module));
    }
    diagnostic::sort(&mut diagnostics);
    (module, diagnostics)
}

/// `%0 = ref_write(...);` looks like a statement, but is dropped if nothing uses `%0`.
fn lost_writes(graph: &Graph, root: Id) -> Vec<Diagnostic> {
    let mut is_needed = graph.per_node(false);
    is_needed[root] = true;
    let mut warnings = Vec::new();
    for id in graph.ids().rev() {
        match &graph[id].kind {
            kind if is_needed[id] => kind.operands().into_iter().for_each(|operand| is_needed[operand] = true),
            Kind::WriteRef { .. } => {
                let warning = Diagnostic::error(
                    Code::Misplaced,
                    graph[id].span,
                    "this write never happens, since nothing uses its result",
                );
                warnings.push(warning.into_warning().help("bind it with `let`"));
            }
            _ => {}
        }
    }
    warnings
}

/// Proof that a failure already has its diagnostic.
#[derive(Clone, Copy)]
struct Reported;

type Outcome<T> = Result<T, Reported>;

struct Reader<'t> {
    tree: &'t Tree<'t>,
    file: FileId,
    diagnostics: Vec<Diagnostic>,
    /// It is `None` if the section is there and could not be read.
    metadata: Option<&'t Metadata>,
    /// Whether each function could be parsed.
    globals: FxHashMap<&'t str, bool>,
    /// Those of `globals` that are TIR.
    kernels: FxHashSet<&'t str>,
    /// How many parameters each data type has.
    data_types: FxHashMap<&'t str, usize>,
    /// How many fields each has.
    constructors: FxHashMap<&'t str, usize>,
    /// The names in definitions of types that could not be parsed.
    doubtful: FxHashSet<&'t str>,
    symbols: FxHashMap<String, Arc<Symbol>>,
    constants: FxHashMap<usize, Arc<Constant>>,
    local: Local<'t>,
    /// The index of the definition that is being read.
    def: usize,
    index: Option<&'t mut Index<Meaning>>,
}

/// What is known about the definition that is being read.
#[derive(Default)]
struct Local<'t> {
    graph: Graph,
    vars: ScopedMap<&'t str, Id>,
    /// `%0 = ...` names a node for the rest of the definition, as in TVM, whose dumps rely on that.
    shared: FxHashMap<&'t str, Id>,
    /// Where each of those names is bound, until something uses it.
    unused: FxHashMap<&'t str, Span>,
    constants: FxHashMap<usize, Id>,
    type_params: Vec<Name>,
    free_vars: Option<Vec<Id>>,
    depth: usize,
}

impl<'t> Reader<'t> {
    fn new(tree: &'t Tree<'t>, metadata: Option<&'t Metadata>, file: FileId) -> Self {
        Reader {
            tree,
            file,
            diagnostics: Vec::new(),
            metadata,
            globals: FxHashMap::default(),
            kernels: FxHashSet::default(),
            data_types: FxHashMap::from_iter([("Storage", 0)]),
            constructors: FxHashMap::default(),
            doubtful: FxHashSet::default(),
            symbols: FxHashMap::default(),
            constants: FxHashMap::default(),
            local: Local::default(),
            def: 0,
            index: None,
        }
    }

    fn span(&self, id: NodeId) -> Span {
        self.at(self.tree[id].range)
    }

    fn at(&self, range: Range) -> Span {
        Span::new(self.file, range)
    }

    fn text(&self, range: Range) -> &'t str {
        range.of(self.tree.source)
    }

    fn report(&mut self, diagnostic: Diagnostic) -> Reported {
        self.diagnostics.push(diagnostic);
        Reported
    }

    fn error(&mut self, code: Code, span: Span, message: impl Into<String>) -> Reported {
        self.report(Diagnostic::error(code, span, message))
    }

    /// Notes for an editor that the name at `span` is the definition of `meaning`, or else a use.
    fn note(&mut self, span: Span, meaning: Meaning, defines: bool) {
        let Some(index) = &mut self.index else { return };
        let key = match &meaning {
            Meaning::Global(name) => format!("@{name}"),
            Meaning::Constructor(name) => format!("constructor {name}"),
            Meaning::DataType(name) => format!("type {name}"),
            // `%0 = %x` gives one node two names.
            Meaning::Node(def, id) => format!("{def} {id:?} {}", &self.tree.source[span.range()]),
            Meaning::Op(_) | Meaning::Form(_) => return index.add_builtin(span, meaning),
        };
        index.add_keyed(key, span, meaning, defines);
    }

    fn declare_kernel(&mut self, name: &'t str, span: Span, is_whole: bool) {
        self.globals.insert(name, is_whole);
        if !self.kernels.insert(name) {
            self.error(Code::DuplicateName, span, format!("`@{name}` is defined twice"));
        }
    }

    /// Notes every name that a definition gives, since they may be used in any order.
    fn declare(&mut self, item: NodeId) {
        let tree = self.tree;
        let mut names: Vec<(Range, bool)> = Vec::new();
        match tree[item].kind {
            Syntax::Def { name, .. } => self.note(self.at(name), Meaning::Global(self.text(name)[1..].into()), true),
            Syntax::TypeDef { name, .. } => self.note(self.at(name), Meaning::DataType(self.text(name).into()), true),
            _ => {}
        }
        match tree[item].kind {
            Syntax::Def { name, .. } => names.push((name, self.globals.insert(&self.text(name)[1..], true).is_none())),
            Syntax::TypeDef { name, params, constructors } => {
                let earlier = self.data_types.insert(self.text(name), tree[params].len());
                names.push((name, earlier.is_none() || self.text(name) == "Storage"));
                for &constructor in &tree[constructors] {
                    let (name, fields) = if let Syntax::Call { callee, args } = tree[constructor].kind {
                        (callee, tree[args].len())
                    } else {
                        (constructor, 0)
                    };
                    self.note(self.span(name), Meaning::Constructor(tree.text(name).into()), true);
                    names.push((tree[name].range, self.constructors.insert(tree.text(name), fields).is_none()));
                }
            }
            Syntax::Broken => {
                let mut tokens = syntax::tokens(tree.source, tree[item].range);
                match (tokens.next(), tokens.next()) {
                    (Some((Token::Def, _)), Some((Token::Global, name))) => {
                        _ = self.globals.entry(&self.text(name)[1..]).or_insert(false)
                    }
                    (Some((Token::Type, _)), name) => {
                        self.doubtful.extend(name.into_iter().chain(tokens).map(|(_, name)| name.of(tree.source)))
                    }
                    _ => {}
                }
            }
            _ => names.push((tree[item].range, self.globals.insert("main", true).is_none())),
        }
        for (name, _) in names.into_iter().filter(|(_, is_new)| !is_new) {
            let error = match tree[item].kind {
                Syntax::Def { .. } | Syntax::TypeDef { .. } => Diagnostic::error(
                    Code::DuplicateName,
                    self.at(name),
                    format!("`{}` is defined twice", self.text(name)),
                ),
                _ => Diagnostic::error(
                    Code::Misplaced,
                    self.at(name).prefix(1),
                    "this is outside any function, and there is a `@main` already",
                ),
            };
            self.report(error);
        }
    }

    /// The module, with the function of each definition.
    fn module(&mut self) -> (Module, Vec<Id>) {
        let tree = self.tree;
        let is_definition =
            |item: NodeId| matches!(tree[item].kind, Syntax::Broken | Syntax::Def { .. } | Syntax::TypeDef { .. });
        // After a syntax error, what seems to be a bare expression is what is left of a definition.
        let has_strays = !self.diagnostics.is_empty() && tree.items.len() > 1;
        let items: Vec<NodeId> =
            tree.items.iter().copied().filter(|&item| is_definition(item) || !has_strays).collect();
        items.iter().for_each(|&item| self.declare(item));
        if items.is_empty() && self.diagnostics.is_empty() {
            let error = Diagnostic::error(Code::SyntaxError, self.at(Range::default()), "this file has no function");
            self.report(error.help("start one with `def @main(...) { ... }`"));
        }
        let (mut module, mut roots) = (Module::default(), Vec::new());
        for item in items {
            let (name, span, root) = match tree[item].kind {
                Syntax::Broken => continue,
                Syntax::TypeDef { name, params, constructors } => {
                    module.types.push(self.data_type(name, params, constructors));
                    continue;
                }
                Syntax::Def { name, function } => {
                    let root = self.expr(function);
                    self.local.graph[root].span = self.at(name);
                    (&self.text(name)[1..], self.at(name), root)
                }
                _ => ("main", self.span(item).prefix(1), self.bare_expression(item)),
            };
            let Local { graph, unused, shared, .. } = std::mem::take(&mut self.local);
            // A write that nothing uses has a warning of its own, and a line with an error may have had the use.
            let is_plain =
                |name: &&str| !name.starts_with('_') && !matches!(graph[shared[name]].kind, Kind::WriteRef { .. });
            let is_whole = !unused.is_empty() && !has_errors(&self.diagnostics);
            for (name, span) in unused.into_iter().filter(|(name, _)| is_whole && is_plain(name)) {
                let warning = Diagnostic::error(Code::Unused, span, format!("`%{name}` is never used")).into_warning();
                self.diagnostics.push(warning.help("it is not computed; delete it, or start its name with `_`"));
            }
            module.defs.push(Def { name: name.into(), graph, span });
            roots.push(root);
            self.def += 1;
        }
        (module, roots)
    }

    /// A file that is one expression is `@main`, with its free variables as parameters.
    fn bare_expression(&mut self, item: NodeId) -> Id {
        self.local.free_vars = Some(Vec::new());
        let body = self.expr(item);
        let params = self.local.free_vars.take().unwrap_or_default();
        let graph = &mut self.local.graph;
        if params.is_empty() && body == graph.root() && graph[body].as_function().is_some() {
            return body;
        }
        let ty =
            Type::Function(Arc::new(FunctionType { type_params: Vec::new(), params: Vec::new(), result: UNTYPED }));
        graph.add(
            Kind::Function(Box::new(Function { params, body, attrs: Vec::new(), device: None })),
            ty,
            Span::new(self.file, self.tree[item].range).prefix(1),
        )
    }
}
