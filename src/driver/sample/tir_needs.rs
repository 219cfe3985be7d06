//! What a TIR function needs of its inputs: each use makes a demand, which flows back to where the value came from.
//!
//! The answer should be the same before and after a pass, so that one seed gives both programs the same inputs.

use crate::interp::tir::name_of;
use crate::runtime::random::Needs;
use crate::tir::analysis::calls::callees;
use crate::tir::analysis::evaluate::evaluate;
use crate::tir::analysis::memory::base_pointer;
use crate::tir::builtins::Intrinsic::{self, *};
use crate::tir::ir::*;
use crate::tir::visit::{Visit, walk_expr, walk_stmt};
use rustc_hash::{FxHashMap, FxHashSet};

/// By the names of the parameters of `signature`. `sizes` are the values of its symbolic sizes.
pub fn of(module: &Module, entry: usize, signature: &Function, sizes: &[(Var, i128)]) -> FxHashMap<String, Needs> {
    let mut uses = Uses {
        module,
        sizes,
        sources: FxHashMap::default(),
        demands: Vec::new(),
        positions: FxHashSet::default(),
        callees: vec![entry],
        may_recur: FxHashMap::default(),
    };
    let mut seen = FxHashSet::default();
    while let Some(function) = uses.callees.pop() {
        if seen.insert(function) {
            uses.body(&module.functions[function].body);
        }
    }
    let mut needs = FxHashMap::<Var, Needs>::default();
    while let Some((expr, demand)) = uses.demands.pop() {
        let var = if let ExprKind::Load(access) = &expr.kind { Some(&access.buffer.data) } else { base_of(&expr) };
        let Some(var) = var else {
            pass_on(&expr, demand, sizes, &mut uses.demands);
            continue;
        };
        let known = needs.entry(var.clone()).or_default();
        let joined = known.and(demand);
        if std::mem::replace(known, joined) != joined {
            // A bound could go on shrinking around a cycle such as `p[0] = p[0] * 2`, but it soon reaches 1.
            uses.demands.extend(uses.sources.get(var).into_iter().flatten().map(|source| (source.clone(), joined)));
        }
    }
    let own = |param: &Param| needs.get(param.buffer.as_ref().map_or(&param.var, |buffer| &buffer.data)).copied();
    signature.params.iter().filter_map(|param| Some((name_of(param).to_string(), own(param)?))).collect()
}

/// The variable that `expr` is, or that it points into.
fn base_of(expr: &Expr) -> Option<&Var> {
    if expr.dtype.is_handle() { base_pointer(expr) } else { expr.as_var() }
}

/// The terms of a sum.
fn terms(sum: &Expr) -> Vec<&Expr> {
    let (mut terms, mut pending) = (Vec::new(), vec![sum]);
    while let Some(next) = pending.pop() {
        match &next.kind {
            ExprKind::Binary(BinOp::Add, a, b) => pending.extend([a, b]),
            _ => terms.push(next),
        }
    }
    terms
}

/// Turns a demand on a value into demands on its operands.
fn pass_on(expr: &Expr, needs: Needs, sizes: &[(Var, i128)], demands: &mut Vec<(Expr, Needs)>) {
    // What is asked of a value that is computed from a pointer, such as whether it is null, is not asked of its memory.
    let mut ask = |operand: &Expr, needs: Needs| {
        demands.extend((needs != Needs::NONE && !operand.dtype.is_handle()).then(|| (operand.clone(), needs)))
    };
    let size = Needs { moderate: needs.moderate, count: needs.count, ..Needs::NONE };
    let sign = Needs { positive: needs.positive, ..size };
    // Of an index that is put together in some other way, all that is known is that its parts are not far out.
    let unknown = if needs.below.is_some() { Needs::COUNT } else { Needs::NONE };
    let known = |expr: &Expr| u64::try_from(evaluate(expr.lane(), sizes)?).ok();
    let factor = |expr: &Expr| match &expr.kind {
        ExprKind::Binary(BinOp::Mul, a, b) => known(b).or_else(|| known(a)).filter(|&factor| factor > 0),
        _ => None,
    };
    match &expr.kind {
        ExprKind::Cast(inner)
        | ExprKind::Broadcast(inner)
        | ExprKind::Let { body: inner, .. }
        | ExprKind::Ramp { base: inner, .. } => ask(inner, needs),
        ExprKind::Select { then, otherwise, .. } => [then, otherwise].into_iter().for_each(|side| ask(side, needs)),
        ExprKind::Call { callee: Callee::Intrinsic(IfThenElse), args } => {
            args[1..].iter().for_each(|side| ask(side, needs))
        }
        // A check that the pipeline has inserted only repeats what its access or its division needs.
        ExprKind::Call { callee: Callee::Intrinsic(Checked), .. } => {}
        ExprKind::Binary(BinOp::Mul, a, b) if a == b => ask(a, size),
        ExprKind::Binary(BinOp::Mul, a, b) => {
            let part = needs.below.and_then(|below| Some(Needs::index(below.div_ceil(factor(expr)?))));
            [a, b]
                .into_iter()
                .for_each(|side| ask(side, Needs { not_zero: needs.not_zero, ..sign.and(part.unwrap_or(unknown)) }));
        }
        ExprKind::Binary(BinOp::Add, ..) => {
            let Some(whole) = needs.below else { return expr.kind.operands().for_each(|operand| ask(operand, sign)) };
            // In `row * 16 + column + 1`, the row is bounded by the whole, and the column by 16 less the 1.
            let (numbers, terms): (Vec<&Expr>, Vec<&Expr>) =
                terms(expr).into_iter().partition(|term| term.as_int().is_some());
            let shift = numbers.into_iter().try_fold(0u64, |all, number| all.checked_add(known(number)?));
            let mut strides = std::collections::BTreeMap::<u64, usize>::new();
            terms.iter().for_each(|term| *strides.entry(factor(term).unwrap_or(1)).or_default() += 1);
            for term in terms {
                let stride = factor(term).unwrap_or(1);
                let bound = strides.range(stride.saturating_add(1)..).next().map_or(whole, |(&next, _)| next);
                // Two terms with one stride, as in `i + offset`, share their room in a way that is not known.
                let is_alone = strides[&stride] == 1;
                let part = shift.filter(|_| is_alone).map_or(unknown, |shift| Needs::index(bound - shift % bound));
                ask(term, sign.and(part));
            }
        }
        // These keep any value in range.
        ExprKind::Binary(BinOp::FloorMod, ..) | ExprKind::Call { callee: Callee::Intrinsic(BitwiseAnd), .. }
            if !needs.count => {}
        ExprKind::Binary(BinOp::Max, a, b) => [a, b]
            .into_iter()
            .for_each(|side| ask(side, Needs { moderate: size.moderate || needs.below.is_some(), ..size })),
        ExprKind::Binary(BinOp::Div | BinOp::Min, a, b) => {
            [a, b].into_iter().for_each(|side| ask(side, sign.and(unknown)))
        }
        kind => kind.operands().for_each(|operand| ask(operand, size.and(unknown))),
    }
}

/// What an intrinsic needs of each argument.
fn demand(intrinsic: Intrinsic, position: usize, args: &[Expr]) -> Needs {
    let is_whole = |power: &Expr| power.as_scalar().is_some_and(|power| power.as_f64().fract() == 0.0);
    match (intrinsic, position) {
        (Log | Log2 | Log10 | Sqrt | Rsqrt, _) => Needs::POSITIVE,
        (Pow, 0) if !args.get(1).is_some_and(is_whole) => Needs::POSITIVE.and(Needs::MODERATE),
        (Exp | Exp2 | Exp10 | Pow | Log1p | Sinh | Cosh | Sin | Cos | Tan | Asin | Acos | Atanh, _) | (Ldexp, 1) => {
            Needs::MODERATE
        }
        (Fmod, 1) => Needs::NOT_ZERO,
        (ShiftLeft | ShiftRight, 1) => Needs::index(args[0].dtype.bits.into()),
        (Assume | QMultiplyShift | QMultiplyShiftPerAxis, _)
        | (AccessPtr | WarpShuffle | WarpShuffleUp | WarpShuffleDown, 2..) => Needs::COUNT,
        _ => Needs::NONE,
    }
}

struct Uses<'u> {
    module: &'u Module,
    sizes: &'u [(Var, i128)],
    /// For a variable, each value that it is given. For a pointer, also each that is stored through it.
    sources: FxHashMap<Var, Vec<Expr>>,
    demands: Vec<(Expr, Needs)>,
    /// The variables of loops and threads, and those that are computed from them.
    positions: FxHashSet<Var>,
    callees: Vec<usize>,
    may_recur: FxHashMap<usize, bool>,
}

impl Uses<'_> {
    /// Whether a value follows a loop's variable in any other way than by being read from memory.
    fn is_position(&self, expr: &Expr) -> bool {
        match &expr.kind {
            ExprKind::Var(var) => self.positions.contains(var),
            ExprKind::Load(_) => false,
            kind => expr.descend(|| kind.operands().any(|operand| self.is_position(operand))),
        }
    }

    fn flows(&mut self, value: &Expr, to: &Var) {
        if self.is_position(value) {
            self.positions.insert(to.clone());
        }
        self.sources.entry(to.clone()).or_default().push(value.clone());
    }

    fn counts<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) {
        self.demands.extend(exprs.into_iter().map(|expr| (expr.clone(), Needs::COUNT)));
    }

    fn access(&mut self, access: &Access) {
        for (index, size) in access.indices.iter().zip(&access.buffer.shape) {
            let size = evaluate(size, self.sizes).and_then(|size| u64::try_from(size).ok());
            self.demands.push((index.clone(), size.map_or(Needs::COUNT, Needs::index)));
        }
    }

    fn call(&mut self, args: &[Expr], is_callee: impl Fn(&Function) -> bool) {
        let Some(callee) = self.module.functions.iter().position(is_callee) else { return };
        self.callees.push(callee);
        let params = &self.module.functions[callee].params;
        params.iter().zip(args).for_each(|(param, arg)| self.flows(arg, &param.var));
        self.counts(args.get(params.len()..).unwrap_or_default());
        // If the callee makes calls of its own, an argument may be the depth of a recursion.
        let calls = |function: &Function| !callees(function).is_empty();
        if *self.may_recur.entry(callee).or_insert_with(|| calls(&self.module.functions[callee])) {
            self.counts(args.iter().filter(|arg| arg.dtype.is_integer()));
        }
    }
}

impl Visit for Uses<'_> {
    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Let { var, value } => self.flows(value, var),
            StmtKind::Store { access, value, .. } => {
                self.flows(value, &access.buffer.data);
                self.access(access);
            }
            StmtKind::For(node) => {
                self.positions.insert(node.var.clone());
                self.counts([&node.range.min, &node.range.extent]);
            }
            StmtKind::Launch(node) => {
                self.positions.insert(node.var.clone());
                self.counts([&node.extent]);
            }
            StmtKind::Allocate(node) => self.counts(&node.extents),
            StmtKind::Assert { condition, .. } => self.counts([condition]),
            StmtKind::While { condition, .. } => self.counts([condition]),
            StmtKind::Block(block) => {
                block.axes.iter().for_each(|axis| self.flows(&axis.value, &axis.var));
                for Match { buffer, source } in &block.matches {
                    self.flows(&Expr::var(&source.buffer.data, source.span), &buffer.data);
                    self.counts(source.ranges.iter().flat_map(|range| [&range.min, &range.extent]));
                }
            }
            _ => {}
        }
        walk_stmt(self, stmt);
    }

    fn expr(&mut self, expr: &Expr) {
        match &expr.kind {
            ExprKind::Load(access) => self.access(access),
            ExprKind::Let { var, value, .. } => self.flows(value, var),
            // In a guard such as `i < length`, a large length would let the loop run past its buffers.
            ExprKind::Binary(BinOp::Lt | BinOp::Le | BinOp::Gt | BinOp::Ge, a, b)
                if a.dtype.is_integer() && self.is_position(expr) =>
            {
                self.counts([a, b])
            }
            ExprKind::Call { callee: Callee::Intrinsic(Checked), .. } => return,
            ExprKind::Shuffle { indices, .. } => self.counts(indices),
            ExprKind::Binary(op, _, divisor) if op.divides() => self.demands.push((divisor.clone(), Needs::NOT_ZERO)),
            ExprKind::Call { callee: Callee::Function(name), args } => {
                self.call(args, |function| function.name == *name)
            }
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } => {
                match args.first().map(|first| &first.kind) {
                    Some(ExprKind::Str(symbol)) => {
                        self.call(&args[1..], |function| function.global_symbol() == Some(symbol))
                    }
                    _ => self
                        .demands
                        .extend(args.iter().zip(0..).map(|(arg, at)| (arg.clone(), demand(*intrinsic, at, args)))),
                }
            }
            _ => {}
        }
        expr.descend(|| walk_expr(self, expr));
    }

    fn define_buffer(&mut self, buffer: &Buffer) {
        self.counts(buffer.layout());
    }

    fn region(&mut self, _: &Region) {}
}
