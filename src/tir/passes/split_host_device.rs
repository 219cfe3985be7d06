//! SplitHostDevice: moves each region that is marked with a target into a function of its own.

use super::verify_memory::unbound_accesses;
use super::{annotate_device_regions, convert_ssa, lower_device_kernel_launch};
use crate::base::names::{NameSupply, identifier};
use crate::base::pass::{Pass, PassOver, options};
use crate::base::{DType, Diagnostic, Dialect, ScopedMap, Span, Target};
use crate::tir::analysis::captures::Captures;
use crate::tir::analysis::device::marked_target;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_function, rewrite_stmt};
use crate::tir::substitute::Substitution;

options! {
    pub struct Options {
        /// Leaves the caller's target alone, as TVM 0.19 does.
        keep_target: bool = "False",
    }
}

pub static SPLIT_HOST_DEVICE: PassOver<Module, Options> = Pass {
    details: "The kernel is private and is named `<caller>_kernel`. Its parameters are the region's free variables, \
        handles first and then by name. A kernel for a CPU-like device returns a status, which the caller asserts. The \
        caller takes its target's host as its own target, or `llvm` if there is none. That hides unbound accesses from \
        later checks, so the pass warns about those that it leaves.\n\nIn the newer dialect it does the whole split, \
        as TVM does from 0.25: it marks the regions, moves them and launches them, and the caller keeps its target. It does \
        only its own part there if a region is marked already, or with `keep_target`.",
    needs: "in the dialect of TVM 0.19, regions marked by AnnotateDeviceRegions",
    ..Pass::new("SplitHostDevice", "Moves each marked region into a kernel function.", run)
};

fn run(module: &mut Module, options: &Options, diagnostics: &mut Vec<Diagnostic>) {
    if module.dialect == Dialect::Tir || options.keep_target || module.functions.iter().any(is_split) {
        return move_regions(module, options.keep_target, diagnostics);
    }
    module.functions.iter_mut().for_each(|function| annotate_device_regions::run(function, diagnostics));
    // A call is a launch only if its caller has the host's target, so the callers have that until they are lowered.
    let targets: Vec<Option<Target>> = module.functions.iter().map(|function| function.target().cloned()).collect();
    move_regions(module, false, diagnostics);
    if module.functions.len() > targets.len() || targets.iter().all(Option::is_some) {
        lower_device_kernel_launch::run(module, diagnostics);
    }
    for (function, target) in module.functions.iter_mut().zip(targets) {
        target.into_iter().for_each(|target| function.set(key::TARGET, Value::Target(target)));
    }
}

fn is_split(function: &Function) -> bool {
    function.body.contains(&mut |stmt| marked_target(stmt).is_some())
}

fn move_regions(module: &mut Module, keeps_target: bool, diagnostics: &mut Vec<Diagnostic>) {
    diagnostics.extend(unbound_accesses(module, is_split).into_iter().map(Diagnostic::into_warning));

    let mut names = module.free_names();
    let mut kernels = Vec::new();
    for function in &mut module.functions {
        let stem = format!("{}_kernel", identifier(function.global_symbol().unwrap_or(&function.name)));
        let earlier = kernels.len();
        let (dialect, in_scope) = (module.dialect, ScopedMap::default());
        rewrite_function(&mut Splitter { stem, dialect, names: &mut names, kernels: &mut kernels, in_scope }, function);
        let flags: Vec<Value> = function.launch_flags().collect();
        for kernel in &mut kernels[earlier..] {
            kernel.without_s_tir = function.without_s_tir;
            if !flags.is_empty() {
                kernel.set(key::KERNEL_LAUNCH_PARAMS, Value::List(flags.clone().into()));
            }
        }
        if kernels.len() > earlier && !keeps_target {
            let host = function.target().and_then(Target::host).unwrap_or_else(Target::llvm);
            function.set(key::TARGET, Value::Target(host));
        }
    }
    module.functions.extend(kernels);
    convert_ssa::run(module);
}

struct Splitter<'s> {
    stem: String,
    dialect: Dialect,
    names: &'s mut NameSupply,
    kernels: &'s mut Vec<Function>,
    in_scope: ScopedMap<Var, ()>,
}

impl Splitter<'_> {
    /// Makes a kernel of `region`, and gives the statements that call it.
    fn split(&mut self, region: &Body, target: &Target, span: Span) -> Body {
        let captures = Captures::of(region);
        // A pragma or a declaration may name a variable that the region itself defines later.
        let mut args: Vec<&Var> = captures.vars.iter().filter(|var| self.in_scope.contains(var)).collect();
        // In the newer dialect, as in TVM, a size that only bounds a buffer is not passed.
        args.retain(|var| self.dialect == Dialect::Tir || captures.evaluated.contains(*var));
        args.sort_by_key(|var| (!var.dtype().is_handle(), &var.name));

        // Such a device can fail, where a GPU's kernel has no way to say so.
        let returns_status = matches!(target.kind(), "llvm" | "c" | "ext_dev" | "hexagon");
        let zero = Expr::int(0, DType::INT32);
        let mut body = BodyBuilder::default();
        captures
            .buffers
            .iter()
            .rev()
            .for_each(|buffer| body.push(Stmt::new(StmtKind::DeclBuffer(buffer.clone()), span)));
        body.splice(region);
        if returns_status {
            body.push(Stmt::new(StmtKind::Return(zero.clone()), span));
        }
        // Nothing checks that the caller passes a size, so the kernel does not assume it.
        let params: Vec<Var> =
            args.iter().map(|&arg| VarData { is_size: false, ..VarData::clone(arg) }.into()).collect();
        let mut to_params: Substitution =
            args.iter().zip(&params).map(|(&arg, param)| (arg.clone(), Expr::var(param, span))).collect();
        for size in captures.vars.iter().filter(|var| self.in_scope.contains(var) && !args.contains(var)) {
            to_params.insert(size.clone(), Expr::var(&size.fresh(), span));
        }
        let mut kernel = Function {
            without_s_tir: false,
            name: self.names.fresh(&self.stem).into(),
            params: params.into_iter().map(|var| Param { var, buffer: None }).collect(),
            returns: returns_status.then_some(Type::Prim(DType::INT32)),
            attrs: Attrs::new(),
            body: to_params.body(&body.finish()),
            span,
        };
        kernel.set(key::TARGET, Value::Target(target.without_host()));
        kernel.set(key::NO_ALIAS, Value::bool(true));
        kernel.set(key::IS_GLOBAL_FUNC, Value::bool(true));

        let call = ExprKind::Call {
            callee: Callee::Function(kernel.name.clone()),
            args: args.iter().map(|arg| Expr::var(arg, span)).collect(),
        };
        self.kernels.push(kernel);
        if !returns_status {
            return Stmt::new(StmtKind::Evaluate(Expr::new(call, DType::VOID, span)), span).into();
        }
        let status = Var::new("kernel_error_code", Type::Prim(DType::INT32), span);
        let condition = Expr::binary(BinOp::Eq, Expr::var(&status, span), zero, span);
        let statements = [
            StmtKind::Let { var: status, value: Expr::new(call, DType::INT32, span) },
            StmtKind::Assert { condition, message: Expr::string("Error executing compute kernel", span) },
        ];
        statements.into_iter().map(|kind| Stmt::new(kind, span)).collect()
    }
}

impl Rewrite for Splitter<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        match (marked_target(stmt), &stmt.kind) {
            (Some(target), StmtKind::Attr(attr)) => out.splice(&self.split(&attr.body, target, stmt.span)),
            (_, StmtKind::Realize { region, .. }) => {
                self.match_var(&region.buffer.data);
                out.push(rewrite_stmt(self, stmt));
            }
            _ => out.push(rewrite_stmt(self, stmt)),
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }

    fn define_var(&mut self, var: &Var) -> Var {
        self.match_var(var);
        var.clone()
    }

    fn match_var(&mut self, var: &Var) {
        self.in_scope.insert(var.clone(), ());
    }

    fn enter(&mut self) {
        self.in_scope.enter();
    }

    fn leave(&mut self) {
        self.in_scope.leave();
    }
}
