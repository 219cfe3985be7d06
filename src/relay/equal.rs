//! Structural equality: the same graphs with the same sharing, up to the names of variables.

use super::ir::*;
use super::ty::{Dim, Name, Type};
use crate::base::{Difference, Span};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

pub fn compare_modules(a: &Module, b: &Module) -> Result<(), Difference> {
    let others: FxHashMap<&str, &Def> = b.defs.iter().map(|def| (&*def.name, def)).collect();
    let missing = |def: &Def, side: &str| format!("only the {side} program has the function `@{}`", def.name);
    let mut opaque = Pairs::default();
    for def in &a.defs {
        let other = others.get(&*def.name).ok_or_else(|| Difference {
            what: missing(def, "first"),
            left: def.span,
            right: Span::NONE,
        })?;
        compare_graphs(&def.graph, &other.graph, &mut opaque)?;
    }
    let names: FxHashSet<&str> = a.defs.iter().map(|def| &*def.name).collect();
    if let Some(extra) = b.defs.iter().find(|def| !names.contains(&*def.name)) {
        return Err(Difference { what: missing(extra, "second"), left: Span::NONE, right: extra.span });
    }
    crate::tir::equal::compare_modules(&a.tir, &b.tir)?;
    let only_in = |own: &Module, other: &Module| {
        let words = |primfn: &'_ Primfn| primfn.text.split_whitespace().collect::<String>();
        let others: FxHashSet<String> = other.primfns.iter().map(words).collect();
        own.primfns.iter().find(|primfn| !others.contains(&words(primfn))).map(|primfn| primfn.span)
    };
    if let (left, right) = (only_in(a, b), only_in(b, a))
        && left.or(right).is_some()
    {
        let what = "the texts of the `primfn`s differ".to_owned();
        return Err(Difference { what, left: left.unwrap_or_default(), right: right.unwrap_or_default() });
    }
    let same = |x: &DataType, y: &DataType| {
        let mut types = Types::default();
        types.bind(&x.params, &y.params);
        let mut fields = |x: &[Type], y: &[Type]| x.len() == y.len() && x.iter().zip(y).all(|(x, y)| types.same(x, y));
        (&x.name, x.params.len(), x.constructors.len()) == (&y.name, y.params.len(), y.constructors.len())
            && x.constructors.iter().zip(&y.constructors).all(|(x, y)| x.0 == y.0 && fields(&x.1, &y.1))
    };
    let lone = |a: &'_ Module, b: &Module| {
        let others: FxHashMap<&str, &DataType> = b.types.iter().map(|data| (&*data.name, data)).collect();
        a.types.iter().find(|x| !others.get(&*x.name).is_some_and(|y| same(x, y))).map(|data| data.name.clone())
    };
    match lone(a, b).or_else(|| lone(b, a)) {
        Some(name) => Err(Difference {
            what: format!("the definitions of the type `{name}` differ"),
            left: Span::NONE,
            right: Span::NONE,
        }),
        None => Ok(()),
    }
}

/// What each item of one program stands for in the other, both ways.
type Pairs<K> = [FxHashMap<K, K>; 2];

/// Pairs the symbols of two programs as they are met, and their type parameters by position.
#[derive(Default)]
struct Types {
    symbols: Pairs<usize>,
    params: Pairs<Name>,
}

impl Types {
    fn bind(&mut self, a: &[Name], b: &[Name]) {
        self.params[0].extend(a.iter().cloned().zip(b.iter().cloned()));
        self.params[1].extend(b.iter().cloned().zip(a.iter().cloned()));
    }

    fn same(&mut self, a: &Type, b: &Type) -> bool {
        let (Type::Function(x), Type::Function(y)) = (a, b) else { return self.same_inside(a, b) };
        let outer = self.params.clone();
        self.bind(&x.type_params, &y.type_params);
        let is_same = x.type_params.len() == y.type_params.len() && self.same_inside(a, b);
        self.params = outer;
        is_same
    }

    fn same_inside(&mut self, a: &Type, b: &Type) -> bool {
        let heads_agree = match (a, b) {
            (Type::Tensor(a), Type::Tensor(b)) => {
                let mut same = |(a, b): (&Dim, &Dim)| match (a, b) {
                    (Dim::Symbol(a), Dim::Symbol(b)) => {
                        paired(&mut self.symbols, Arc::as_ptr(a) as usize, Arc::as_ptr(b) as usize)
                    }
                    _ => a == b,
                };
                a.dtype == b.dtype
                    && a.shape.len() == b.shape.len()
                    && a.shape.iter().zip(b.shape.iter()).all(&mut same)
            }
            (Type::Param(a), Type::Param(b)) => paired(&mut self.params, a.clone(), b.clone()),
            (Type::Data(a, _), Type::Data(b, _)) => a == b,
            _ => std::mem::discriminant(a) == std::mem::discriminant(b),
        };
        heads_agree && a.parts().count() == b.parts().count() && a.parts().zip(b.parts()).all(|(a, b)| self.same(a, b))
    }
}

fn paired<K: Clone + Eq + std::hash::Hash>(maps: &mut Pairs<K>, a: K, b: K) -> bool {
    *maps[0].entry(a.clone()).or_insert_with(|| b.clone()) == b && *maps[1].entry(b).or_insert_with(|| a.clone()) == a
}

/// `opaque` pairs the numbers of the constants whose values are unknown, which must be shared alike.
fn compare_graphs(a: &Graph, b: &Graph, opaque: &mut Pairs<usize>) -> Result<(), Difference> {
    let (mut nodes, mut types) = (Pairs::<Id>::default(), Types::default());
    // The last two are the nodes that use the first two.
    let mut stack = vec![(a.root(), b.root(), a.root(), b.root())];
    let mut type_difference = None;
    while let Some((x, y, x_user, y_user)) = stack.pop() {
        let differ = |what: &str, x: Id, y: Id| Difference {
            what: format!("the {what} differ"),
            left: a[x].span,
            right: b[y].span,
        };
        let is_named = |node: &Node| matches!(node.kind, Kind::Var { .. });
        if !matches!(a[x].kind, Kind::Constant(_) | Kind::Global(_)) {
            let is_new = !nodes[0].contains_key(&x);
            if !paired(&mut nodes, x, y) || is_named(&a[x]) != is_named(&b[y]) {
                return Err(differ("operands", x_user, y_user));
            } else if !is_new {
                continue;
            }
        }
        if let Some(what) = own_difference(&a[x].kind, &b[y].kind) {
            return Err(differ(what, x, y));
        }
        if let (Some(i), Some(j)) = (a[x].opaque_index(), b[y].opaque_index())
            && !paired(opaque, i, j)
        {
            let what = "the constants differ: one program uses the same constant again here, and the other does not";
            return Err(Difference { what: what.to_owned(), ..differ("", x_user, y_user) });
        }
        if let (Kind::Function(_), Some(f), Some(g)) = (&a[x].kind, a[x].function_type(), b[y].function_type()) {
            types.bind(&f.type_params, &g.type_params);
        }
        // Most types follow from something else, which is the better thing to point at.
        if !types.same(&a[x].ty, &b[y].ty) {
            if is_named(&a[x]) {
                return Err(differ("types", x, y));
            }
            type_difference = Some(differ("types", x, y));
        }
        let (xs, ys) = (a[x].kind.ids(), b[y].kind.ids());
        if xs.len() != ys.len() {
            return Err(differ("numbers of parts", x, y));
        }
        stack.extend(xs.into_iter().zip(ys).rev().map(|(inner_x, inner_y)| (inner_x, inner_y, x, y)));
    }
    type_difference.map_or(Ok(()), Err)
}

/// What differs between two nodes, apart from their operands.
fn own_difference(a: &Kind, b: &Kind) -> Option<&'static str> {
    let (same, what) = match (a, b) {
        (Kind::Var { device: a, .. }, Kind::Var { device: b, .. }) => (a == b, "devices"),
        (Kind::Global(a), Kind::Global(b)) | (Kind::Construct { name: a, .. }, Kind::Construct { name: b, .. }) => {
            (a == b, "names")
        }
        (Kind::Constant(a), Kind::Constant(b)) => match (&**a, &**b) {
            (Constant::Known(a), Constant::Known(b)) => (a.has_same_values(b), "constants"),
            (a, b) => (matches!((a, b), (Constant::Opaque { .. }, Constant::Opaque { .. })), "constants"),
        },
        (Kind::Op { op: a, .. }, Kind::Op { op: b, .. }) if a != b => (false, "operators"),
        (Kind::Op { attrs: a, .. }, Kind::Op { attrs: b, .. }) => (a == b, "attributes"),
        (Kind::Field(_, a), Kind::Field(_, b)) => (a == b, "fields"),
        (Kind::OnDevice(_, a), Kind::OnDevice(_, b)) => (a == b, "devices"),
        (Kind::Copy { from, to, .. }, Kind::Copy { from: other_from, to: other_to, .. }) => {
            ((from, to) == (other_from, other_to), "devices")
        }
        (Kind::Function(a), Kind::Function(b)) => (
            a.device == b.device && a.attrs.len() == b.attrs.len() && a.attrs.iter().all(|attr| b.attrs.contains(attr)),
            "functions' attributes",
        ),
        (Kind::Match { clauses: a, is_partial: x, .. }, Kind::Match { clauses: b, is_partial: y, .. }) => {
            (x == y && a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_pattern(&a.0, &b.0)), "patterns")
        }
        _ => (std::mem::discriminant(a) == std::mem::discriminant(b), "expressions"),
    };
    (!same).then_some(what)
}

fn same_pattern(a: &Pattern, b: &Pattern) -> bool {
    let all = |a: &[Pattern], b: &[Pattern]| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_pattern(a, b));
    match (a, b) {
        (Pattern::Tuple(a), Pattern::Tuple(b)) => all(a, b),
        (Pattern::Constructor(x, a, _), Pattern::Constructor(y, b, _)) => x == y && all(a, b),
        _ => matches!((a, b), (Pattern::Any, Pattern::Any) | (Pattern::Var(_), Pattern::Var(_))),
    }
}
