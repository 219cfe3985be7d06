//! The statements with which TE's schedules give a buffer its memory: `T.realize` and `buffer_bind_scope`.

use crate::base::Span;
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::visit::{Visit, walk_function};
use rustc_hash::FxHashSet;

/// The key of an attribute on `[view, source]`, whose value is a tuple of a start and an extent for each dimension.
pub const BIND_SCOPE: &str = "buffer_bind_scope";

/// The view that a `buffer_bind_scope` defines, unless `attr` is another attribute or is malformed.
pub fn bound_view(attr: &Attr) -> Option<Match> {
    let (Value::List(pair), BIND_SCOPE) = (&attr.node, &*attr.key) else { return None };
    let [Value::Buffer(view), Value::Buffer(source)] = &pair[..] else { return None };
    let numbers = attr.value.as_call_to(Intrinsic::Tuple)?;
    let is_index = |number: &Expr| number.dtype.is_integer() && number.dtype.is_scalar();
    let fits = numbers.len() == 2 * source.shape.len() && view.shape.len() <= source.shape.len();
    (fits && numbers.iter().all(is_index) && view.data != source.data).then_some(())?;
    let ranges = numbers.chunks(2).map(|pair| Range { min: pair[0].clone(), extent: pair[1].clone() }).collect();
    Some(Match { buffer: view.clone(), source: Region { buffer: source.clone(), ranges, span: attr.value.span } })
}

/// `attr`, which is a `buffer_bind_scope`, with `source` as the region of its view.
pub fn rebound(attr: &Attr, view: &Buffer, source: &Region) -> Attr {
    let numbers = source.ranges.iter().flat_map(|range| [range.min.clone(), range.extent.clone()]).collect();
    Attr {
        node: Value::List([view, &source.buffer].map(|buffer| Value::Buffer(buffer.clone())).into()),
        value: Expr::intrinsic(Intrinsic::Tuple, numbers, attr.value.dtype, attr.value.span),
        ..attr.clone()
    }
}

/// The pointers that get their memory from a `T.realize`, and from nothing else in the function.
pub fn pointers(function: &Function) -> FxHashSet<Var> {
    struct Undefined(FxHashSet<Var>);

    impl Visit for Undefined {
        fn define_var(&mut self, var: &Var) {
            self.0.remove(var);
        }
    }

    let (mut realized, mut views) = (Undefined(FxHashSet::default()), Vec::new());
    function.body.for_each(|stmt| match &stmt.kind {
        StmtKind::Realize { region, .. } => _ = realized.0.insert(region.buffer.data.clone()),
        StmtKind::Attr(attr) => views.extend(bound_view(attr)),
        _ => {}
    });
    if !realized.0.is_empty() {
        views.iter().for_each(|view| realized.define_var(&view.buffer.data));
        walk_function(&mut realized, function);
    }
    realized.0
}

/// A compact buffer that holds just `region`.
pub fn storage(region: &Region, span: Span) -> BufferData {
    let Region { buffer, ranges, .. } = region;
    let size = |(range, size): (&Range, &Expr)| {
        build::cast(range.extent.clone(), build::common_type(range.extent.dtype, size.dtype).unwrap_or(size.dtype))
    };
    let shape = ranges.iter().zip(&buffer.shape).map(size).collect();
    BufferData::new(buffer.name.clone(), buffer.data.clone(), buffer.dtype, shape, buffer.span.or(span))
}
