//! Whether a module is well formed: every variable has a definition, and every type fits.
//!
//! It accepts what TVM's passes really produce. A pragma or a buffer's declaration may name a
//! variable ahead of its definition, two statements side by side may define the same variable, and
//! a block may use an enclosing loop's variable. A view's first dimension and a block's regions decide no address,
//! so they may name a variable that has no value.

use super::realized::{BIND_SCOPE, bound_view};
use crate::base::text::count;
use crate::base::{Code, DType, Diagnostic, ScopedMap, Span};
use crate::tir::ir::*;
use crate::tir::visit::{Visit, walk_expr, walk_function, walk_stmt};
use crate::tir::{build, parallel};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn module(module: &Module) -> Vec<Diagnostic> {
    some(module.functions.iter().map(|function| (function, None)).collect(), module)
}

/// Verifies a module that a pass has made from the well-formed functions `before`. Unchanged functions are skipped.
pub fn changes(before: Vec<Function>, module: &Module) -> Vec<Diagnostic> {
    let same_param = |(old, new): (&Param, &Param)| old.var == new.var && old.buffer == new.buffer;
    let same_head = |(old, new): (&Function, &Function)| {
        old.name == new.name
            && old.params.len() == new.params.len()
            && old.params.iter().zip(&new.params).all(same_param)
    };
    // A call that has not changed may no longer fit its callee.
    if before.len() != module.functions.len() || !before.iter().zip(&module.functions).all(same_head) {
        return self::module(module);
    }
    let changed = before.into_iter().zip(&module.functions).filter(|(old, new)| !old.body.same(&new.body));
    some(changed.map(|(old, new)| (new, Some(old))).collect(), module)
}

/// Each function comes with the one that it replaces, so that freeing that is shared among the threads too.
fn some(functions: Vec<(&Function, Option<Function>)>, module: &Module) -> Vec<Diagnostic> {
    let is_parallel = parallel::is_worthwhile(functions.iter().map(|(function, _)| *function));
    let each = parallel::map(functions, is_parallel, |(function, _)| {
        let mut verifier = Verifier::default();
        verifier.function(function);
        (verifier.calls, verifier.diagnostics)
    });
    let mut all = Verifier::default();
    for (calls, diagnostics) in each {
        all.calls.extend(calls);
        all.diagnostics.extend(diagnostics);
    }
    all.finish(module.functions.iter(), true)
}

/// Verifies functions one at a time, and then the calls between them.
#[derive(Default)]
pub struct Verifier {
    calls: Vec<Expr>,
    /// The identities of the variables in scope, and of the buffers whose fields all are.
    defined: ScopedMap<usize, ()>,
    reported: FxHashSet<Var>,
    /// The innermost statement that has a place.
    at: Span,
    diagnostics: Vec<Diagnostic>,
}

impl Verifier {
    pub fn function(&mut self, function: &Function) {
        self.at = function.span;
        walk_function(self, function);
    }

    /// Checks the calls to `functions`. Unless those are all that there are, other calls are let be.
    pub fn finish<'f>(mut self, functions: impl Iterator<Item = &'f Function>, are_all: bool) -> Vec<Diagnostic> {
        let functions: FxHashMap<&str, &Function> = functions.map(|function| (&*function.name, function)).collect();
        for call in std::mem::take(&mut self.calls) {
            let Some((name, args)) = call.as_function_call() else { continue };
            match functions.get(&**name) {
                Some(callee) => self.call(callee, args, call.span),
                None if are_all => self.diagnostics.push(Diagnostic::error(
                    Code::UndefinedName,
                    call.span,
                    format!("the module has no function `{name}`"),
                )),
                None => {}
            }
        }
        self.diagnostics
    }

    fn require(&mut self, holds: bool, span: Span, message: impl FnOnce() -> String) {
        if !holds {
            self.diagnostics.push(Diagnostic::error(Code::TypeMismatch, span.or(self.at), message()));
        }
    }

    fn same_type(&mut self, what: &str, found: DType, wanted: DType, span: Span) {
        self.require(found == wanted, span, || format!("{what} is `{found}`, but must be `{wanted}`"));
    }

    fn access(&mut self, access: &Access, dtype: DType, span: Span) {
        let (name, rank) = (&access.buffer.name, access.buffer.shape.len());
        self.require(access.indices.len() == rank, span, || {
            format!("`{name}` has {}, but is given {}", count(rank, "dimension"), count(access.indices.len(), "index"))
        });
        let integers = access.indices.iter().all(|index| index.dtype.is_integer());
        self.require(integers, span, || format!("an index of `{name}` is not an integer"));
        self.same_type("the value of this access", dtype, build::access_type(access).unwrap_or(DType::VOID), span);
    }

    fn bind_scope(&mut self, attr: &Attr, span: Span) {
        self.enter();
        match bound_view(attr) {
            Some(Match { buffer, source }) => {
                self.region(&source);
                self.match_var(&buffer.data);
                buffer.layout().filter_map(Expr::as_var).for_each(|var| self.match_var(var));
                self.body(&attr.body);
            }
            None => {
                let help = "write `T.attr([view, source], \"buffer_bind_scope\", T.tvm_tuple(...))`, with a start and \
                    an extent for each dimension of the source";
                let error = Diagnostic::error(Code::BadArgument, span, "this attribute binds no view to a region");
                self.diagnostics.push(error.help(help));
            }
        }
        self.leave();
    }

    fn call(&mut self, callee: &Function, args: &[Expr], span: Span) {
        let name = &callee.name;
        if args.len() != callee.params.len() {
            let message =
                format!("`{name}` takes {}, but is given {}", count(callee.params.len(), "argument"), args.len());
            return self
                .diagnostics
                .push(Diagnostic::error(Code::BadArgument, span, message).label(callee.span, "it is defined here"));
        }
        for (arg, Param { var, .. }) in args.iter().zip(&callee.params) {
            let (given, wanted) = (arg.dtype, var.dtype());
            // A number is converted, as it is in C.
            if given != wanted && !(given.is_number() && wanted.is_number() && given.lanes == wanted.lanes) {
                let message = format!("`{name}` takes `{wanted}` here, but this is `{given}`");
                self.diagnostics.push(
                    Diagnostic::error(Code::TypeMismatch, arg.span.or(span), message).label(var.span, "the parameter"),
                );
            }
        }
    }
}

impl Visit for Verifier {
    fn stmt(&mut self, stmt: &Stmt) {
        let outer = self.at;
        self.at = stmt.span.or(outer);
        match &stmt.kind {
            StmtKind::Let { var, value } => {
                self.same_type("the value of this let", value.dtype, var.dtype(), value.span)
            }
            StmtKind::Store { access, value, target } => self.access(access, value.dtype, *target),
            StmtKind::For(For { var, range, .. }) => {
                self.same_type("the start of this loop", range.min.dtype, var.dtype(), stmt.span);
                self.same_type("the extent of this loop", range.extent.dtype, var.dtype(), stmt.span);
            }
            StmtKind::If { condition, .. } | StmtKind::While { condition, .. } | StmtKind::Assert { condition, .. } => {
                self.require(condition.dtype.is_integer(), condition.span, || "this is not a condition".to_owned());
            }
            _ => {}
        }
        match &stmt.kind {
            // Its fields are checked where it is used.
            StmtKind::DeclBuffer(_) => {}
            StmtKind::Realize { region, .. } => {
                self.enter();
                self.match_var(&region.buffer.data);
                walk_stmt(self, stmt);
                self.leave();
            }
            StmtKind::Attr(attr) if &*attr.key == BIND_SCOPE => self.bind_scope(attr, stmt.span),
            // The same threads may be launched again, further in.
            StmtKind::Launch(node) if self.defined.contains(&node.var.id()) => {
                self.expr(&node.extent);
                self.body(&node.body);
            }
            _ => walk_stmt(self, stmt),
        }
        self.at = outer;
    }

    fn expr(&mut self, expr: &Expr) {
        match &expr.kind {
            ExprKind::Var(var) => self.same_type("this use of a variable", expr.dtype, var.dtype(), expr.span),
            ExprKind::Binary(_, a, b)
            | ExprKind::Select { then: a, otherwise: b, .. }
            | ExprKind::Ramp { base: a, stride: b } => {
                self.same_type("the second operand", b.dtype, a.dtype, expr.span);
            }
            ExprKind::Cast(value) => {
                self.require(value.dtype.lanes == expr.dtype.lanes, expr.span, || {
                    "this cast changes the number of lanes".to_owned()
                });
            }
            ExprKind::Load(access) => self.access(access, expr.dtype, expr.span),
            ExprKind::Call { callee: Callee::Function(_), .. } => self.calls.push(expr.at(expr.span.or(self.at))),
            ExprKind::Let { var, value, body } => {
                // Copies of one let may end up inside one another.
                self.same_type("the value of this let", value.dtype, var.dtype(), value.span);
                self.expr(value);
                self.enter();
                self.match_var(var);
                crate::base::with_stack(|| self.expr(body));
                return self.leave();
            }
            _ => {}
        }
        walk_expr(self, expr);
    }

    fn value(&mut self, _: &Value, _: Span) {}

    fn declared_region(&mut self, region: &Region) {
        self.use_buffer(&region.buffer, region.span);
    }

    fn use_var(&mut self, var: &Var, span: Span) {
        if !self.defined.contains(&var.id()) && self.reported.insert(var.clone()) {
            let (span, name) = (span.or(self.at), &var.name);
            let error = Diagnostic::error(Code::UndefinedName, span, format!("nothing gives `{name}` a value here"));
            let help = match var.dtype().is_handle() {
                true => "memory comes from a parameter, `T.alloc_buffer`, `T.allocate` or `T.decl_buffer`",
                false => {
                    "a variable gets its value from a parameter, a loop, a launch, a let, or a dimension of `T.match_buffer`"
                }
            };
            self.diagnostics
                .push(if var.span == span { error } else { error.label(var.span, "it is declared here") }.help(help));
        }
    }

    fn use_buffer(&mut self, buffer: &Buffer, span: Span) {
        if !self.defined.contains(&buffer.id()) {
            self.define_buffer(buffer);
            self.use_var(&buffer.data, span);
            buffer.layout().skip(usize::from(!buffer.shape.is_empty())).for_each(|field| self.expr(field));
        }
    }

    fn define_var(&mut self, var: &Var) {
        if self.defined.contains(&var.id()) {
            let message = format!("`{}` is defined again while it still has a value", var.name);
            self.diagnostics
                .push(Diagnostic::error(Code::DuplicateName, self.at, message).label(var.span, "it is declared here"));
        }
        self.defined.insert(var.id(), ());
    }

    fn match_var(&mut self, var: &Var) {
        self.defined.insert(var.id(), ());
    }

    fn define_buffer(&mut self, buffer: &Buffer) {
        self.defined.insert(buffer.id(), ());
    }

    fn enter(&mut self) {
        self.defined.enter();
    }

    fn leave(&mut self) {
        self.defined.leave();
    }
}
