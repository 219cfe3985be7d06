//! LowerDeviceKernelLaunch: turns a call that crosses from one target to another into a launch or
//! an external call.

use crate::base::names::NameSupply;
use crate::base::pass::{Pass, PassOver};
use crate::base::{Code, DType, Diagnostic, Span, Target};
use crate::tir::analysis::device::{marked_target, threads};
use crate::tir::arith::Linear;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};
use crate::tir::substitute::Substitution;
use crate::tir::visit::{Visit, any_part, walk_stmt};
use crate::tir::{build, print};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

pub static LOWER_DEVICE_KERNEL_LAUNCH: PassOver<Module> = Pass {
    details: "A call to another kind of device becomes `T.call_packed`, with the arguments, then a size for each \
        thread tag, then the bytes of dynamic shared memory. A call to the same kind of device under another target \
        becomes `T.call_extern`.",
    needs: "a target on every caller and callee",
    ..Pass::new("LowerDeviceKernelLaunch", "Turns calls to kernels into launches.", |module, _, diagnostics| {
        run(module, diagnostics)
    })
};

/// The launch parameter that follows the threads, if the kernel has dynamic shared memory.
const DYNAMIC_SHARED_MEMORY: &str = "tir.use_dyn_shared_memory";

pub fn run(module: &mut Module, diagnostics: &mut Vec<Diagnostic>) {
    let mut symbols = NameSupply::default();
    module.functions.iter().filter_map(Function::global_symbol).for_each(|symbol| symbols.reserve(symbol));
    let functions = module.functions.iter().map(|function| (&*function.name, function)).collect();
    let mut calls =
        Calls { functions, symbols, reached: FxHashMap::default(), caller: None, target: None, diagnostics };
    let mut bodies = Vec::new();
    for function in &module.functions {
        (calls.caller, calls.target) = (Some(function), function.target().map(Target::without_host));
        bodies.push(calls.body(&function.body));
    }
    let mut reached = calls.reached;
    for (function, body) in module.functions.iter_mut().zip(bodies) {
        function.body = body;
        let Some(Reached { symbol, sizes, .. }) = reached.remove(&function.name) else { continue };
        function.set(key::GLOBAL_SYMBOL, Value::string(symbol));
        function.set(key::IS_GLOBAL_FUNC, Value::bool(true));
        if let Some(sizes) = sizes {
            function.set(key::CALLING_CONV, Value::int(DEVICE_KERNEL_LAUNCH));
            let (shared, threads): (Vec<Name>, _) = sizes.into_keys().partition(|tag| &**tag == DYNAMIC_SHARED_MEMORY);
            let [threads, shared] = [threads, shared].map(|tags| tags.into_iter().map(Value::string));
            let tags = threads.chain(function.launch_flags()).chain(shared).collect();
            function.set(key::KERNEL_LAUNCH_PARAMS, Value::List(tags));
            drop_status(function);
        }
    }
}

/// A launch reports its own status, so a kernel that could only succeed returns nothing.
fn drop_status(kernel: &mut Function) {
    if let [rest @ .., last] = &kernel.body[..]
        && matches!(&last.kind, StmtKind::Return(status) if status.as_int() == Some(0))
    {
        let rest: Body = rest.iter().cloned().collect();
        if !rest.contains(&mut |stmt| matches!(stmt.kind, StmtKind::Return(_))) {
            (kernel.body, kernel.returns) = (rest, None);
        }
    }
}

/// A function that is called from another target.
struct Reached {
    symbol: Name,
    /// If it is launched, each launch parameter with its value in terms of the function's own.
    sizes: Option<IndexMap<Name, Expr>>,
    first_call: Span,
}

struct Calls<'m> {
    functions: FxHashMap<&'m str, &'m Function>,
    symbols: NameSupply,
    reached: FxHashMap<Name, Reached>,
    caller: Option<&'m Function>,
    /// The target of the code that is being rewritten.
    target: Option<Target>,
    diagnostics: &'m mut Vec<Diagnostic>,
}

impl Calls<'_> {
    fn lower(&mut self, call: &Expr, name: &Name, args: &[Expr]) -> Result<Expr, Diagnostic> {
        let span = call.span;
        let fail = |code: Code, message: String| Diagnostic::error(code, span, message);
        let callee = *self
            .functions
            .get(&**name)
            .ok_or_else(|| fail(Code::UndefinedName, format!("the module has no function `{name}`")))?;
        let (Some(from), Some(to)) = (&self.target, callee.target()) else {
            let lacking = self.caller.filter(|_| self.target.is_none()).unwrap_or(callee);
            let error = fail(
                Code::MissingTarget,
                format!("`{}` has no target, so it is not known whether this call is a launch", lacking.name),
            );
            return Err(error
                .label(lacking.span, "this needs a target")
                .help("add one with `T.func_attr`, or run BindTarget first"));
        };
        if *from == to.without_host() {
            return Ok(call.clone());
        }
        let launches = from.device() != to.device();
        let reached = self.reached.entry(name.clone()).or_insert_with(|| Reached {
            symbol: callee.global_symbol().cloned().unwrap_or_else(|| self.symbols.fresh(name).into()),
            sizes: launches.then(|| launch_sizes(callee, self.diagnostics)),
            first_call: span,
        });
        if reached.sizes.is_some() != launches {
            let error =
                fail(Code::InvalidLaunch, format!("`{name}` is both launched as a kernel and called as a function"));
            return Err(error.label(reached.first_call, "the other use"));
        }
        let mut operands: Vec<Expr> =
            [Expr::string(reached.symbol.clone(), span)].into_iter().chain(args.iter().cloned()).collect();
        let Some(sizes) = &reached.sizes else {
            return Ok(Expr::intrinsic(Intrinsic::CallExtern, operands, call.dtype, span));
        };
        if ![DType::VOID, DType::INT32].contains(&call.dtype) {
            return Err(fail(
                Code::InvalidLaunch,
                format!("`{name}` runs on another device, so it cannot return a `{}`", call.dtype),
            ));
        }
        // The device gets exactly the types that the kernel declares.
        for (operand, param) in operands[1..].iter_mut().zip(&callee.params) {
            *operand = build::cast(operand.clone(), param.var.dtype());
        }
        let mut to_args: Substitution =
            callee.params.iter().map(|param| param.var.clone()).zip(operands[1..].iter().cloned()).collect();
        operands.extend(sizes.values().map(|size| to_args.expr(size)));
        Ok(Expr::intrinsic(Intrinsic::CallPacked, operands, DType::INT32, span))
    }
}

impl Rewrite for Calls<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let outer = marked_target(stmt).map(|target| self.target.replace(target.without_host()));
        let mut new = rewrite_stmt(self, stmt);
        // A launch gives a status even where the call gave nothing.
        if let StmtKind::Let { var, value } = &new.kind
            && var.dtype() != value.dtype
        {
            new = Stmt::new(StmtKind::Evaluate(value.clone()), new.span);
        }
        out.push(new);
        if let Some(outer) = outer {
            self.target = outer;
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        let expr = rewrite_expr(self, expr);
        let Some((name, args)) = expr.as_function_call() else { return expr };
        self.lower(&expr, name, args).unwrap_or_else(|error| {
            self.diagnostics.push(error);
            expr.clone()
        })
    }
}

fn launch_sizes(kernel: &Function, diagnostics: &mut Vec<Diagnostic>) -> IndexMap<Name, Expr> {
    let mut finder =
        SizeFinder { kernel, lets: Substitution::default(), threads: IndexMap::new(), shared: None, diagnostics };
    finder.body(&kernel.body);
    let shared = finder.shared.map(|sized| (DYNAMIC_SHARED_MEMORY.into(), sized));
    finder.threads.into_iter().chain(shared).map(|(name, (size, _))| (name, size)).collect()
}

struct SizeFinder<'k> {
    kernel: &'k Function,
    /// The values of the kernel's lets, in terms of its parameters.
    lets: Substitution,
    /// Each size with where it is given.
    threads: IndexMap<Name, (Expr, Span)>,
    shared: Option<(Expr, Span)>,
    diagnostics: &'k mut Vec<Diagnostic>,
}

impl SizeFinder<'_> {
    /// `size` in terms of the kernel's parameters.
    fn outside(&mut self, size: &Expr, span: Span) -> Expr {
        let size = self.lets.expr(size);
        let mut culprit = None;
        any_part(&size, |part| {
            let is_local = part.as_var().is_some_and(|var| !self.kernel.params.iter().any(|param| param.var == *var));
            culprit = (is_local || matches!(part.kind, ExprKind::Load(_))).then(|| part.clone());
            culprit.is_some()
        });
        if let Some(culprit) = culprit {
            let message = format!(
                "this size is needed to launch the kernel, but `{}` has a value only inside it",
                print::expr(&culprit)
            );
            self.diagnostics.push(
                Diagnostic::error(Code::InvalidLaunch, span, message)
                    .help("compute the size from the kernel's scalar parameters"),
            );
        }
        size
    }
}

impl Visit for SizeFinder<'_> {
    fn stmt(&mut self, stmt: &Stmt) {
        if let Some((tag, extent)) = threads(stmt) {
            let span = stmt.span.or(extent.span);
            let size = self.outside(extent, span);
            let (first, first_span) = self.threads.entry(tag.clone()).or_insert_with(|| (size.clone(), span));
            if Linear::of(first).distance_from(&Linear::of(&size)) != Some(0) {
                self.diagnostics.push(two_extents(tag, (first, *first_span), (&size, span)));
            }
        }
        match &stmt.kind {
            StmtKind::Let { var, value } if effect(value) == Effect::Pure => {
                let value = self.lets.expr(value);
                if value.size < 1000 {
                    self.lets.insert(var.clone(), value);
                }
            }
            StmtKind::Allocate(node) if node.var.scope() == "shared.dyn" => {
                let bytes = self.outside(&(build::product(&node.extents) * node.dtype.bytes()), stmt.span);
                if let Some((_, first)) = self.shared.replace((bytes, stmt.span)) {
                    let error = Diagnostic::error(
                        Code::InvalidLaunch,
                        stmt.span,
                        "a kernel may have only one allocation of dynamic shared memory",
                    );
                    self.diagnostics.push(
                        error
                            .label(first, "the first is here")
                            .help("allocate once, and give each buffer its own part"),
                    );
                }
            }
            _ => {}
        }
        walk_stmt(self, stmt);
    }

    fn expr(&mut self, _: &Expr) {}
}

/// The error for one tag that a kernel launches with two extents, each given with its place.
pub fn two_extents(tag: &str, first: (&Expr, Span), second: (&Expr, Span)) -> Diagnostic {
    let shown = |extent: &Expr| format!("{} here", print::expr(extent));
    Diagnostic::error(Code::InvalidLaunch, second.1, format!("`{tag}` has two different extents in one kernel"))
        .here(shown(second.0))
        .label(first.1, shown(first.0))
        .help("use the larger extent for both, and put the smaller part under an `if`")
}
