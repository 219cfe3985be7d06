//! Which memory each pointer points into.

use super::realized::bound_view;
use crate::base::DType;
use crate::tir::abi::Field;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::visit::{Visit, any_part, walk_stmt};
use rustc_hash::FxHashMap;

/// For each pointer that is derived from another, the parameter or allocation that it comes from.
#[derive(Default)]
pub struct Origins(FxHashMap<Var, Var>);

impl Origins {
    pub fn of(function: &Function) -> Origins {
        let mut origins = Origins::default();
        origins.0.extend(
            function.params.iter().filter_map(|param| Some((param.var.clone(), param.buffer.as_ref()?.data.clone()))),
        );
        origins.body(&function.body);
        origins
    }

    /// The same, but pointers that may point into one memory have one origin. The buffers of a function do not
    /// overlap. Its plain pointers may, since another function of the module can pass one pointer twice.
    pub fn merging_aliases(function: &Function) -> Origins {
        let mut origins = Origins::of(function);
        let pointers = function.params.iter().filter(|param| param.is_plain_pointer());
        let mut aliases: Vec<Var> = pointers.map(|param| param.var.clone()).collect();
        // Only an entry is known by its name, and only there is `tir.noalias` a promise that irc checks.
        if function.flag(key::NO_ALIAS) && function.global_symbol().is_some() {
            aliases.clear();
        }
        function.body.for_each(|stmt| {
            if let StmtKind::Let { var, value } = &stmt.kind
                && var.dtype().is_handle()
                && base_pointer(value).is_none()
                && value.as_call_to(Intrinsic::StructGet).is_none()
            {
                // It is chosen from other pointers, or made from a number.
                any_part(value, |part| {
                    aliases.extend(base_pointer(part).filter(|from| from.dtype().is_handle()).cloned());
                    false
                });
                aliases.push(var.clone());
            }
        });
        let (mut by_scope, mut merged) = (FxHashMap::default(), FxHashMap::default());
        for origin in aliases.iter().map(|pointer| origins.get(pointer)) {
            merged.insert(origin.clone(), by_scope.entry(origin.scope()).or_insert(origin).to_owned().clone());
        }
        origins.0.values_mut().for_each(|origin| *origin = merged.get(origin).unwrap_or(origin).clone());
        origins.0.extend(merged);
        origins
    }

    pub fn get<'v>(&'v self, pointer: &'v Var) -> &'v Var {
        self.0.get(pointer).unwrap_or(pointer)
    }

    fn derive(&mut self, pointer: &Var, from: &Var) {
        self.0.insert(pointer.clone(), self.get(from).clone());
    }
}

/// The pointer that `value` is computed from.
pub fn base_pointer(mut value: &Expr) -> Option<&Var> {
    loop {
        value = match &value.kind {
            ExprKind::Var(var) => return Some(var),
            ExprKind::Cast(inner) => inner,
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } => match (intrinsic, &args[..]) {
                (Intrinsic::AddressOf, [element]) => {
                    return if let ExprKind::Load(access) = &element.kind { Some(&access.buffer.data) } else { None };
                }
                (Intrinsic::AccessPtr, [_, inner, ..])
                | (Intrinsic::Reinterpret | Intrinsic::AddByteOffset, [inner, ..]) => inner,
                (Intrinsic::StructGet, [inner, _, field]) if field.as_int() == Some(Field::Data as i128) => inner,
                _ => return None,
            },
            _ => return None,
        };
    }
}

/// The type that `pointer` points to, if it says.
pub fn pointee_type(pointer: &Expr) -> Option<DType> {
    let ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } = &pointer.kind else {
        return if let Type::Pointer { element, .. } = pointer.as_var()?.ty { Some(element) } else { None };
    };
    match (intrinsic, args.first()?) {
        (Intrinsic::AccessPtr, unit) => Some(unit.dtype),
        (Intrinsic::AddressOf, element) if let ExprKind::Load(access) = &element.kind => Some(access.buffer.dtype),
        _ => None,
    }
}

impl Visit for Origins {
    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Let { var, value } if var.dtype().is_handle() => {
                base_pointer(value).into_iter().for_each(|from| self.derive(var, from))
            }
            StmtKind::Block(block) => {
                block.matches.iter().for_each(|each| self.derive(&each.buffer.data, &each.source.buffer.data))
            }
            StmtKind::Attr(attr) => {
                bound_view(attr).iter().for_each(|each| self.derive(&each.buffer.data, &each.source.buffer.data))
            }
            _ => {}
        }
        walk_stmt(self, stmt);
    }

    fn expr(&mut self, _: &Expr) {}
}
