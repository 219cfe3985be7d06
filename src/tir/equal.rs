//! Structural equality: the same program, up to the names of variables, buffers and blocks.

use super::ir::*;
use crate::base::{Dialect, Difference, ScopedMap, Span, with_stack};
use rustc_hash::FxHashMap;

type Compared = Result<(), Difference>;

pub fn compare_modules(a: &Module, b: &Module) -> Compared {
    if a.dialect == Dialect::Tirx || b.dialect == Dialect::Tirx {
        // What the newer dialect cannot tell apart is no difference.
        let [a, b] = [a, b].map(|module| Module {
            functions: module.functions.iter().map(super::dialect::fitted).collect(),
            dialect: Dialect::Tir,
            ..module.clone()
        });
        return compare_modules(&a, &b);
    }
    let mut comparer = Comparer::default();
    comparer.attrs(&a.attrs, &b.attrs, None)?;
    if let ([a], [b], true) = (&a.functions[..], &b.functions[..], a.is_lone_function || b.is_lone_function) {
        // The name of a lone function is a local name too.
        let named_after_itself = |f: &Function| f.global_symbol() == Some(&f.name);
        let ignored = (named_after_itself(a) && named_after_itself(b)).then_some(key::GLOBAL_SYMBOL);
        return comparer.function(a, b, ignored);
    }
    let mut others: FxHashMap<&str, &Function> = b.functions.iter().map(|f| (&*f.name, f)).collect();
    let missing = |f: &Function, side: &str| format!("only the {side} program has the function `{}`", f.name);
    for function in &a.functions {
        let Some(other) = others.remove(&*function.name) else {
            return Err(Difference { what: missing(function, "first"), left: function.span, right: Span::NONE });
        };
        Comparer::default().function(function, other, None)?;
    }
    match b.functions.iter().find(|f| others.contains_key(&*f.name)) {
        Some(extra) => Err(Difference { what: missing(extra, "second"), left: Span::NONE, right: extra.span }),
        None => Ok(()),
    }
}

#[derive(Default)]
struct Comparer {
    /// For each side, the variable on the other side that was defined at the same place.
    bound: [ScopedMap<Var, Var>; 2],
    /// For each side, the partner of each variable that is named outside its scope. They are paired at their first
    /// mention.
    free: [FxHashMap<Var, Var>; 2],
    /// The innermost nodes being compared.
    at: (Span, Span),
}

impl Comparer {
    fn require(&self, same: bool, what: &str) -> Compared {
        if same { Ok(()) } else { self.differ(format!("the {what} differ")) }
    }

    fn differ(&self, what: String) -> Compared {
        Err(Difference { what, left: self.at.0, right: self.at.1 })
    }

    fn located(&mut self, a: Span, b: Span, compare: impl FnOnce(&mut Self) -> Compared) -> Compared {
        let outer = self.at;
        self.at = (a.or(outer.0), b.or(outer.1));
        with_stack(|| compare(self))?;
        self.at = outer;
        Ok(())
    }

    fn scoped(&mut self, compare: impl FnOnce(&mut Self) -> Compared) -> Compared {
        self.bound.iter_mut().for_each(ScopedMap::enter);
        compare(self)?;
        self.bound.iter_mut().for_each(ScopedMap::leave);
        Ok(())
    }

    fn each<T>(&mut self, a: &[T], b: &[T], what: &str, compare: fn(&mut Self, &T, &T) -> Compared) -> Compared {
        if a.len() != b.len() {
            return self.differ(format!("the number of {what} differs: {} against {}", a.len(), b.len()));
        }
        a.iter().zip(b).try_for_each(|(a, b)| compare(self, a, b))
    }

    fn optional<T>(
        &mut self,
        a: &Option<T>,
        b: &Option<T>,
        what: &str,
        compare: fn(&mut Self, &T, &T) -> Compared,
    ) -> Compared {
        match (a, b) {
            (Some(a), Some(b)) => compare(self, a, b),
            (None, None) => Ok(()),
            _ => self.differ(format!("only one side has {what}")),
        }
    }

    fn var_types(&self, a: &Var, b: &Var) -> Compared {
        let same = a.ty == b.ty && a.is_size == b.is_size;
        if same { Ok(()) } else { self.differ(format!("`{}` and `{}` have different types", a.name, b.name)) }
    }

    fn define(&mut self, a: &Var, b: &Var) -> Compared {
        self.var_types(a, b).and_then(|()| self.pair(a, b))
    }

    /// A let's text cannot say that its variable is a size, as it is where MakePackedAPI reads one from a tensor.
    fn define_let(&mut self, a: &Var, b: &Var) -> Compared {
        if a.ty == b.ty { self.pair(a, b) } else { self.define(a, b) }
    }

    fn pair(&mut self, a: &Var, b: &Var) -> Compared {
        let agrees =
            self.free[0].get(a).is_none_or(|other| other == b) && self.free[1].get(b).is_none_or(|other| other == a);
        self.require(agrees, "variables that are defined")?;
        self.bound[0].insert(a.clone(), b.clone());
        self.bound[1].insert(b.clone(), a.clone());
        Ok(())
    }

    fn var(&mut self, a: &Var, b: &Var) -> Compared {
        let same = match (self.bound[0].get(a), self.bound[1].get(b)) {
            (None, None) => {
                self.var_types(a, b)?;
                self.free[0].entry(a.clone()).or_insert_with(|| b.clone()) == b
                    && self.free[1].entry(b.clone()).or_insert_with(|| a.clone()) == a
            }
            (x, y) => x == Some(b) && y == Some(a),
        };
        if same { Ok(()) } else { self.differ(format!("`{}` does not correspond to `{}`", a.name, b.name)) }
    }

    /// A buffer is only a view, so two are the same if they view the same memory in the same way.
    fn buffer(&mut self, a: &Buffer, b: &Buffer) -> Compared {
        self.var(&a.data, &b.data)?;
        self.require(a.dtype == b.dtype, "buffers' element types")?;
        self.each(&a.shape, &b.shape, "dimensions", Self::expr)?;
        self.each(&a.strides, &b.strides, "strides", Self::expr)?;
        if (a.elem_offset.as_int(), b.elem_offset.as_int()) != (Some(0), Some(0)) {
            self.expr(&a.elem_offset, &b.elem_offset)?;
        }
        self.require((a.align, a.offset_factor) == (b.align, b.offset_factor), "buffers' alignments")?;
        self.require(a.auto_broadcast == b.auto_broadcast, "buffer types")?;
        self.require(a.axis_separators == b.axis_separators, "axis separators")
    }

    fn match_vars(&mut self, a: &Buffer, b: &Buffer) -> Compared {
        let alone = a.layout().zip(b.layout()).filter_map(|(a, b)| a.as_var().zip(b.as_var()));
        for (a, b) in [(&a.data, &b.data)].into_iter().chain(alone) {
            if !self.bound[0].contains(a) && !self.bound[1].contains(b) {
                self.define(a, b)?;
            }
        }
        Ok(())
    }

    fn matched(&mut self, a: &Buffer, b: &Buffer) -> Compared {
        self.located(a.span, b.span, |c| c.match_vars(a, b).and_then(|()| c.buffer(a, b)))
    }

    fn function(&mut self, a: &Function, b: &Function, ignored_attr: Option<&str>) -> Compared {
        self.at = (a.span, b.span);
        self.each(&a.params, &b.params, "parameters", |c, a, b| {
            c.located(a.var.span, b.var.span, |c| c.define(&a.var, &b.var))
        })?;
        self.each(&a.params, &b.params, "parameters", |c, a, b| {
            c.located(a.var.span, b.var.span, |c| c.optional(&a.buffer, &b.buffer, "a buffer here", Self::match_vars))
        })?;
        self.each(&a.params, &b.params, "parameters", |c, a, b| {
            c.optional(&a.buffer, &b.buffer, "a buffer", Self::matched)
        })?;
        self.require(a.returns == b.returns, "return types")?;
        self.attrs(&a.attrs, &b.attrs, ignored_attr)?;
        // A root block that allocates nothing means nothing, and the reader adds one by itself.
        let inside = |f: &Function| {
            f.implicit_root().filter(|root| root.allocs.is_empty()).map_or(&f.body, |root| &root.body).clone()
        };
        self.body(&inside(a), &inside(b))
    }

    fn attrs(&mut self, a: &Attrs, b: &Attrs, ignored: Option<&str>) -> Compared {
        for (side, these, others) in [("first", a, b), ("second", b, a)] {
            if let Some(key) = these.keys().find(|key| !others.contains_key(*key)) {
                return self.differ(format!("only the {side} program has the attribute `{key}`"));
            }
        }
        let compared = a.iter().zip(b.values()).filter(|((key, _), _)| Some(&***key) != ignored);
        compared.into_iter().try_for_each(|((_, a), b)| self.value(a, b))
    }

    fn value(&mut self, a: &Value, b: &Value) -> Compared {
        match (a, b) {
            (Value::None, Value::None) => Ok(()),
            (Value::Expr(a), Value::Expr(b)) => self.expr(a, b),
            (Value::Buffer(a), Value::Buffer(b)) => self.buffer(a, b),
            (Value::Target(a), Value::Target(b)) => self.located(a.span, b.span, |c| c.require(a == b, "targets")),
            (Value::List(a), Value::List(b)) => self.each(a, b, "items", Self::value),
            (Value::Dict(a), Value::Dict(b)) => self.attrs(a, b, None),
            (Value::IterVar(a), Value::IterVar(b)) => {
                self.var(&a.var, &b.var)?;
                self.optional(&a.domain, &b.domain, "a domain", Self::range)?;
                self.require((&a.kind, &a.tag) == (&b.kind, &b.tag), "kinds of iteration")
            }
            (Value::Reducer(a), Value::Reducer(b)) => self.scoped(|c| {
                c.each(&a.identity, &b.identity, "reduced values", Self::expr)?;
                c.each(&a.params, &b.params, "reduced values", Self::define)?;
                c.each(&a.results, &b.results, "reduced values", Self::expr)
            }),
            _ => self.require(false, "attribute values"),
        }
    }

    fn range(&mut self, a: &Range, b: &Range) -> Compared {
        // The text has no place for the type of an implied start of 0 or extent of 1.
        for (a, b, implied) in [(&a.min, &b.min, 0), (&a.extent, &b.extent, 1)] {
            if (a.as_int(), b.as_int()) != (Some(implied), Some(implied)) {
                self.expr(a, b)?;
            }
        }
        Ok(())
    }

    fn region(&mut self, a: &Region, b: &Region) -> Compared {
        self.located(a.span, b.span, |c| {
            c.buffer(&a.buffer, &b.buffer)?;
            c.each(&a.ranges, &b.ranges, "dimensions", Self::range)
        })
    }

    fn access(&mut self, a: &Access, b: &Access) -> Compared {
        self.buffer(&a.buffer, &b.buffer)?;
        self.each(&a.indices, &b.indices, "indices", Self::expr)?;
        self.optional(&a.predicate, &b.predicate, "a predicate", Self::expr)
    }

    fn body(&mut self, a: &Body, b: &Body) -> Compared {
        self.scoped(|c| a.iter().zip(b.iter()).try_for_each(|(a, b)| c.located(a.span, b.span, |c| c.stmt(a, b))))?;
        let (left, right) = (a.get(b.len()), b.get(a.len()));
        if left.is_none() && right.is_none() {
            return Ok(());
        }
        let side = if left.is_some() { "first" } else { "second" };
        let place =
            |extra: Option<&Stmt>, body: &Body, outer: Span| extra.or(body.last()).map_or(outer, |stmt| stmt.span);
        self.at = (place(left, a, self.at.0), place(right, b, self.at.1));
        self.differ(format!("the {side} program has one more statement here"))
    }

    fn bound(&mut self, vars: (&Var, &Var), a: &Body, b: &Body) -> Compared {
        self.scoped(|c| c.define(vars.0, vars.1).and_then(|()| c.body(a, b)))
    }

    fn stmt(&mut self, a: &Stmt, b: &Stmt) -> Compared {
        use StmtKind::*;
        match (&a.kind, &b.kind) {
            (Let { var: x, value: a }, Let { var: y, value: b }) => {
                self.expr(a, b).and_then(|()| self.define_let(x, y))
            }
            (Assert { condition: a, message: x }, Assert { condition: b, message: y }) => {
                self.expr(a, b).and_then(|()| self.expr(x, y))
            }
            (Allocate(a), Allocate(b)) => {
                self.require(a.dtype == b.dtype, "element types")?;
                self.each(&a.extents, &b.extents, "dimensions", Self::expr)?;
                self.expr(&a.condition, &b.condition)?;
                self.attrs(&a.annotations, &b.annotations, None)?;
                self.define(&a.var, &b.var)
            }
            (
                AllocateConst { var: x, extents: x_extents, values: a, annotations: x_notes, .. },
                AllocateConst { var: y, extents: y_extents, values: b, annotations: y_notes, .. },
            ) => {
                self.each(a, b, "values", Self::expr)?;
                self.each(x_extents, y_extents, "dimensions", Self::expr)?;
                self.attrs(x_notes, y_notes, None)?;
                self.define(x, y)
            }
            (DeclBuffer(a), DeclBuffer(b)) => self.buffer(a, b),
            (Scope(a), Scope(b)) => self.body(a, b),
            (Store { access: x, value: a, target: x_at }, Store { access: y, value: b, target: y_at }) => {
                self.located(*x_at, *y_at, |c| c.access(x, y)).and_then(|()| self.expr(a, b))
            }
            (Evaluate(a), Evaluate(b)) | (Return(a), Return(b)) => self.expr(a, b),
            (Prefetch(a), Prefetch(b)) => self.region(a, b),
            (For(a), For(b)) => {
                self.require(a.kind == b.kind, "kinds of loop")?;
                self.range(&a.range, &b.range)?;
                self.attrs(&a.annotations, &b.annotations, None)?;
                self.bound((&a.var, &b.var), &a.body, &b.body)
            }
            (While { condition: x, body: a }, While { condition: y, body: b }) => {
                self.expr(x, y).and_then(|()| self.body(a, b))
            }
            (If { condition: x, then: a, otherwise: a_else }, If { condition: y, then: b, otherwise: b_else }) => {
                self.expr(x, y)?;
                self.body(a, b)?;
                self.optional(a_else, b_else, "an `else`", Self::body)
            }
            (Launch(a), Launch(b)) => {
                self.require(a.tag == b.tag, "thread tags")?;
                self.expr(&a.extent, &b.extent)?;
                self.bound((&a.var, &b.var), &a.body, &b.body)
            }
            (Attr(a), Attr(b)) => {
                self.require(a.key == b.key, "attribute keys")?;
                self.value(&a.node, &b.node)?;
                self.expr(&a.value, &b.value)?;
                self.body(&a.body, &b.body)
            }
            (Block(a), Block(b)) => self.scoped(|c| c.block(a, b)),
            (
                Realize { region: x, scope: x_scope, condition: x_if, body: a },
                Realize { region: y, scope: y_scope, condition: y_if, body: b },
            ) => {
                self.region(x, y)?;
                self.require(x_scope == y_scope, "storage scopes")?;
                self.expr(x_if, y_if)?;
                self.body(a, b)
            }
            _ => self.require(false, "statements"),
        }
    }

    fn block(&mut self, a: &Block, b: &Block) -> Compared {
        self.each(&a.axes, &b.axes, "block axes", |c, a, b| {
            c.located(a.var.span, b.var.span, |c| {
                c.require(a.kind == b.kind, "kinds of axis")?;
                c.range(&a.domain, &b.domain)?;
                c.expr(&a.value, &b.value)?;
                c.define(&a.var, &b.var)
            })
        })?;
        self.optional(&a.predicate, &b.predicate, "a `T.where`", Self::expr)?;
        self.each(&a.allocs, &b.allocs, "allocated buffers", Self::matched)?;
        self.each(&a.matches, &b.matches, "matched buffers", |c, a, b| {
            c.region(&a.source, &b.source).and_then(|()| c.matched(&a.buffer, &b.buffer))
        })?;
        self.attrs(&a.annotations, &b.annotations, None)?;
        // The bodies come first: regions are often inferred, and then differ only as a result.
        self.optional(&a.init, &b.init, "a `T.init`", Self::body)?;
        self.body(&a.body, &b.body)?;
        self.each(&a.reads, &b.reads, "regions read", Self::region)?;
        self.each(&a.writes, &b.writes, "regions written", Self::region)
    }

    fn expr(&mut self, a: &Expr, b: &Expr) -> Compared {
        self.located(a.span, b.span, |c| {
            c.operands(&a.kind, &b.kind)?;
            if a.dtype == b.dtype {
                Ok(())
            } else {
                c.differ(format!("the types differ: {} against {}", a.dtype, b.dtype))
            }
        })
    }

    fn operands(&mut self, a: &ExprKind, b: &ExprKind) -> Compared {
        use ExprKind::*;
        match (a, b) {
            (Int(a), Int(b)) => self.require(a == b, "numbers"),
            (Float(a), Float(b)) => self.require(a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan(), "numbers"),
            (Str(a), Str(b)) => self.require(a == b, "strings"),
            (Var(a), Var(b)) => self.var(a, b),
            (Cast(a), Cast(b)) | (Not(a), Not(b)) | (Broadcast(a), Broadcast(b)) => self.expr(a, b),
            (Binary(x, a, c), Binary(y, b, d)) => {
                self.require(x == y, "operators")?;
                self.expr(a, b).and_then(|()| self.expr(c, d))
            }
            (Select { condition: x, then: a, otherwise: c }, Select { condition: y, then: b, otherwise: d }) => {
                [(x, y), (a, b), (c, d)].into_iter().try_for_each(|(a, b)| self.expr(a, b))
            }
            (Load(a), Load(b)) => self.access(a, b),
            (Ramp { base: a, stride: c }, Ramp { base: b, stride: d }) => {
                self.expr(a, b).and_then(|()| self.expr(c, d))
            }
            (Shuffle { vectors: a, indices: c }, Shuffle { vectors: b, indices: d }) => {
                self.each(a, b, "vectors", Self::expr).and_then(|()| self.each(c, d, "lanes", Self::expr))
            }
            (Let { var: x, value: a, body: c }, Let { var: y, value: b, body: d }) => {
                self.expr(a, b)?;
                self.scoped(|this| this.define(x, y).and_then(|()| this.expr(c, d)))
            }
            (Call { callee: x, args: a }, Call { callee: y, args: b }) => {
                self.require(x == y, "functions called")?;
                self.each(a, b, "arguments", Self::expr)
            }
            _ => self.require(false, "expressions"),
        }
    }
}
