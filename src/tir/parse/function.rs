//! A function: its signature, its attributes and its root block.

use super::arguments::Args;
use super::block::OpenBlock;
use super::hiding::Hiding;
use super::names::Binding;
use super::pending::Pending;
use super::stand_in::StandIns;
use super::val::{Arg, Object, Val};
use super::{Outcome, Reader, Reported};
use crate::base::names::identifier;
use crate::base::{Code, DType, Diagnostic, ScopedMap, Span};
use crate::tir::builtins::Form;
use crate::tir::ir::*;
use crate::tir::jumps;
use irc_grammar::python::{self as py, ExprId, Suite};
use rustc_hash::{FxHashMap, FxHashSet};

/// What is known about the function that is being read.
#[derive(Default)]
pub struct State<'t> {
    pub params: Vec<Param>,
    pub returns: Option<Type>,
    pub returns_span: Span,
    /// Outside any function, these are the module's.
    pub attrs: Attrs,
    /// The buffers of the root block.
    pub allocs: Vec<Buffer>,
    pub blocks: Vec<OpenBlock>,
    /// The regions that were written in the last outermost block. A root block gets no others.
    pub maybe_root: Option<(Vec<Region>, Vec<Region>)>,

    /// Variables that were made by `T.int32()` and its like, ahead of any definition.
    pub declared: FxHashSet<Var>,
    /// The variables in `declared` that have a definition in scope.
    pub defined: ScopedMap<Var, ()>,
    pub loops: FxHashMap<Var, Range>,
    pub thread_tags: FxHashMap<Var, Name>,
    /// The outermost buffer in scope over each pointer.
    pub buffers: ScopedMap<Var, Buffer>,
    /// Every name so far, to tell one that is out of scope from one that never was.
    pub bindings: Vec<Binding<'t>>,
    /// The definitions that hide an outer name, keyed by that name.
    pub hidings: FxHashMap<&'t str, Vec<Hiding>>,
    pub undefined: FxHashSet<&'t str>,
    pub is_in_signature: bool,
    /// Whether it is a function of the [guest](super::guest).
    pub is_guest: bool,
    /// The annotations of the current parameter and of those after it. Only the newer dialect needs them.
    pub unread_params: FxHashMap<&'t str, ExprId>,
    /// Where the annotation that is being read starts.
    pub annotation: Option<u32>,
    /// Whether an assertion's message is being read.
    pub is_in_message: bool,
    /// The position of each parameter that is a handle.
    pub handles: FxHashMap<Var, usize>,
    /// The variables that quoted sizes have made, until a parameter or a declaration names them again.
    pub quoted: FxHashMap<&'t str, Var>,
    pub has_jumps: bool,
    pub stand_ins: StandIns,
    /// For the pointer of each `T.allocate` and `T.allocate_const`, a buffer of all its memory.
    pub allocations: FxHashMap<Var, Buffer>,
    /// For each `view.data` by its place, the type of the view. The pointer itself has that of its allocation.
    pub pointee_types: FxHashMap<Span, DType>,

    /// How many bodies the current statement is in. Outside any function it is 0.
    pub depth: usize,
    pub too_deep: bool,
    /// How many of those bodies are under a line that could not be read.
    pub broken_headers: usize,
    /// Whether a statement was left out.
    pub damaged: bool,
}

impl State<'_> {
    pub fn awaits_definition(&self, var: &Var) -> bool {
        self.declared.contains(var) && !self.defined.contains(var)
    }
}

/// A `def` that is marked as TIR.
pub struct Definition<'t> {
    pub name: Binding<'t>,
    pub private: bool,
    pub s_tir: bool,
    pub sizes: &'t [ExprId],
    pub params: &'t [ExprId],
    pub returns: Option<(Type, Span)>,
    pub body: Suite<'t>,
}

impl<'t> Reader<'t> {
    /// The function, and whether all of it could be read.
    pub(super) fn function(&mut self, definition: Definition<'t>) -> (Function, bool) {
        let Definition { name: Binding { name, span }, private, s_tir, sizes, params, returns, body } = definition;
        let (returns, returns_span) = returns.map_or((None, Span::NONE), |(ty, span)| (Some(ty), span));
        let outer = std::mem::replace(&mut self.language.function, State { returns, returns_span, ..State::default() });
        let mut body = self.scoped(|this| {
            this.language.function.damaged |= this.open_signature(sizes).is_err();
            this.scoped(|this| {
                this.signature(params);
                this.body(body, span)
            })
        });
        self.warn_of_unused_hidings();
        let mut state = std::mem::replace(&mut self.language.function, outer);

        if needs_root(&state.allocs, &body) {
            let root = Block { name: "root".into(), allocs: state.allocs, body, ..Block::default() };
            body = Stmt::new(StmtKind::Block(Box::new(root)), span).into();
        } else if let (Some(stmt), Some((reads, writes))) = (body.only(), state.maybe_root)
            && let StmtKind::Block(root) = &stmt.kind
        {
            body =
                Stmt::new(StmtKind::Block(Box::new(Block { reads, writes, ..Block::clone(root) })), stmt.span).into();
        }
        if private && let Some(Value::Expr(symbol)) = state.attrs.get(key::GLOBAL_SYMBOL) {
            self.error(Code::Misplaced, symbol.span, "a private function has no `global_symbol`");
        } else if !private {
            state.attrs.entry(key::GLOBAL_SYMBOL.into()).or_insert_with(|| Value::string(name));
        }
        let is_rough = state.stand_ins.is_rough;
        self.finish_stand_ins(state.stand_ins, &mut state.params, span);
        let mut function = Function {
            name: name.into(),
            params: state.params,
            returns: state.returns,
            attrs: state.attrs,
            body,
            without_s_tir: self.is_tirx() && !s_tir,
            span,
        };
        if state.has_jumps {
            let errors = jumps::misplaced(&function);
            if self.language.for_passes && errors.is_empty() {
                jumps::remove(&mut function);
            }
            self.diagnostics.extend(errors);
        }
        (function, !state.damaged && !state.too_deep && !is_rough)
    }

    fn signature(&mut self, params: &[ExprId]) {
        let tree = self.tree;
        let annotated = |&param: &ExprId| match tree[param].kind {
            py::ExprKind::Param { name, annotation, .. } => Some((name.of(tree.source), annotation?)),
            _ => None,
        };
        if self.is_tirx() {
            self.language.function.unread_params = params.iter().filter_map(annotated).collect();
        }
        self.language.function.is_in_signature = true;
        for param in params {
            self.language.function.damaged |= self.param(*param).is_err();
            annotated(param).map(|(name, _)| self.language.function.unread_params.remove(name));
        }
        self.language.function.is_in_signature = false;
    }

    fn param(&mut self, id: ExprId) -> Outcome<()> {
        let py::ExprKind::Param { name, annotation, default } = self.tree[id].kind else {
            return Err(self.unsupported(self.span(id), "this kind of parameter"));
        };
        let binding = self.binding_at(name);
        let annotation = annotation.map(|annotation| self.eval_annotation(annotation));
        self.doubt = None;
        let repeats =
            self.names.is_innermost(&binding.name) && !self.language.function.quoted.contains_key(binding.name);
        self.bind(binding, Val::Poison);
        if repeats {
            return Err(self.repeated_param(binding));
        }
        if let Some(default) = default {
            return Err(self.unsupported(self.span(default), "a default value"));
        }
        let Some(annotation) = annotation else {
            return Err(self.untyped_param(binding, "`: T.Buffer((16,), \"float32\")`, `: T.handle` or `: T.int32`"));
        };
        let param = if let Val::Object(Object::Pending(pending)) = &annotation.val
            && let Pending::Buffer(spec) = &**pending
        {
            let var = Var::new(format!("{}_handle", binding.name), Type::Prim(DType::HANDLE), binding.span);
            Param { var, buffer: Some(self.make_matched(spec.clone(), binding)) }
        } else {
            let Some((ty, is_size)) = self.as_type(&annotation) else {
                return Err(self.expected("a type, such as `T.Buffer((16,), \"float32\")` or `T.int32`", &annotation));
            };
            let quoted = self.quoted_earlier(binding, &ty)?;
            let var =
                quoted.unwrap_or_else(|| VarData { name: binding.name.into(), ty, is_size, span: binding.span }.into());
            self.bind(binding, Val::from(Expr::var(&var, binding.span)));
            self.language
                .function
                .handles
                .extend(var.dtype().is_handle().then(|| (var.clone(), self.language.function.params.len())));
            Param { var, buffer: None }
        };
        self.language.function.params.push(param);
        Ok(())
    }

    /// The annotation of a parameter, in which a name that has been quoted may also be used without quotes.
    pub fn eval_annotation(&mut self, annotation: ExprId) -> Arg {
        self.language.function.annotation = Some(self.span(annotation).start);
        let value = self.eval(annotation);
        self.language.function.annotation = None;
        value
    }

    pub fn repeated_param(&mut self, Binding { name, span }: Binding) -> Reported {
        self.error(Code::DuplicateName, span, format!("there are two parameters named `{name}`"))
    }

    pub fn untyped_param(&mut self, Binding { name, span }: Binding, examples: &str) -> Reported {
        let error = Diagnostic::error(Code::TypeMismatch, span, format!("the parameter `{name}` needs a type"));
        self.report(error.help(format!("add one such as {examples}")))
    }

    pub(super) fn result_type(&mut self, annotation: &Arg) -> Outcome<Option<Type>> {
        match annotation.val {
            Val::None => Ok(None),
            _ => Ok(Some(self.ty(annotation)?).filter(|ty| *ty != Type::Prim(DType::VOID))),
        }
    }

    pub(super) fn describe_function(&mut self, form: Form, args: &Args) -> Outcome<()> {
        if (form == Form::ModuleAttrs) != (self.language.function.depth == 0) {
            let place = if form == Form::ModuleAttrs { "directly in the module's class" } else { "inside a function" };
            return Err(self.misplaced(args.span, format!("`{}` belongs {place}", form.signature().path())));
        }
        match form {
            Form::FuncName => {
                let symbol = Value::Expr(Expr::string(self.label(&args[0])?, args.span));
                self.language.function.attrs.insert(key::GLOBAL_SYMBOL.into(), symbol);
            }
            Form::FuncRet => {
                (self.language.function.returns, self.language.function.returns_span) =
                    (self.result_type(&args[0])?, args.span)
            }
            _ => {
                let mut attrs = std::mem::take(&mut self.language.function.attrs);
                let outcome =
                    self.add_attrs(&args[0], &mut attrs).and_then(|()| self.check_known_attrs(&attrs, args.span));
                self.language.function.attrs = attrs;
                outcome?;
            }
        }
        Ok(())
    }

    fn check_known_attrs(&mut self, attrs: &Attrs, span: Span) -> Outcome<()> {
        let (value, message) = match (attrs.get(key::TARGET), attrs.get(key::GLOBAL_SYMBOL)) {
            (Some(target), _) if target.as_target().is_none() => {
                (target, "`target` must be a target, such as `T.target(\"cuda\")`")
            }
            (_, Some(symbol)) if symbol.as_str().is_none() => (symbol, "`global_symbol` must be a string"),
            _ => return Ok(()),
        };
        let span = if let Value::Expr(expr) = value { expr.span } else { span };
        Err(self.error(Code::TypeMismatch, span, message))
    }
}

/// TVM calls a function that stands alone by its symbol.
pub fn name_after_symbol(function: &mut Function) {
    if let Some(symbol) = function.global_symbol() {
        function.name = identifier(symbol).into();
    }
}
