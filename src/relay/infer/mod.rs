//! Type inference, and what it says about a type that is wrong or missing.

mod solver;

use super::ir::*;
use super::ops::{Op, OpError};
use super::ty::Type;
use super::unify::{Failure, MAX_DEPTH, MAX_PARTS};
use crate::base::{Code, Diagnostic, Span};

/// How far past a parameter of a fused group its function is looked for. A file may have an error on every line.
const MAX_GROUP: usize = 1_024;

/// Gives every node its type. With `is_whole` false, parts of the program could not be read, so a
/// type that stays unknown is no error.
pub fn infer(module: &mut Module, is_whole: bool) -> Vec<Diagnostic> {
    let (types, mut unifier, mut diagnostics) = solver::solve(module);
    diagnostics.extend(super::kernels::misuses(module));
    let mut may_complain = is_whole && diagnostics.is_empty();
    for (def, types) in module.defs.iter_mut().zip(types) {
        for id in def.graph.ids() {
            let node = &mut def.graph[id];
            let resolved = unifier.resolve(&types[id]);
            let error = match (&resolved, &node.kind) {
                (Err(failure), _) => Some(too_large(failure, node.span)),
                (Ok(Type::Unknown(_)), Kind::Var { name, .. }) => {
                    let error = Diagnostic::error(
                        Code::TypeMismatch,
                        node.span,
                        format!("nothing says what type `%{name}` has"),
                    );
                    Some(error.help(format!("give it one, as in `%{name}: Tensor[(1, 3), float32]`")))
                }
                (Ok(Type::Unknown(_)), _) => Some(
                    Diagnostic::error(Code::TypeMismatch, node.span, "nothing says what type this has")
                        .help("declare the result type of the function"),
                ),
                _ => None,
            };
            diagnostics.extend(error.filter(|_| std::mem::take(&mut may_complain)));
            // What is left open, such as the items of an empty list, may be anything.
            let open = || if is_whole && diagnostics.is_empty() { Type::unit() } else { UNTYPED };
            node.ty = resolved.map_or(UNTYPED, |ty| {
                if ty.first_unknown().is_none() {
                    ty
                } else {
                    ty.replacing(&mut |part| matches!(part, Type::Unknown(_)).then(open))
                }
            });
        }
    }
    diagnostics
}

fn too_large(failure: &Failure, span: Span) -> Diagnostic {
    let message = match failure {
        Failure::TooMany => "the types up to here have too many parts in all: a large one is used too often".to_owned(),
        _ => format!("the type of this has more than {MAX_PARTS} parts, or nests more than {MAX_DEPTH} deep"),
    };
    Diagnostic::error(Code::LimitExceeded, span, message)
}

/// The diagnostic for a call at `span` that its operator refuses. `types` are those of `args`.
pub fn op_error(graph: &Graph, op: Op, args: &[Id], types: &[Type], error: OpError, span: Span) -> Diagnostic {
    let mut diagnostic =
        Diagnostic::error(error.code, span, error.message).here(format!("in this call to `{}`", op.name()));
    for (&arg, ty) in error.culprits.iter().filter_map(|&position| args.get(position).zip(types.get(position))) {
        // FuseOps names the parameters of a group, and the user's file has the arguments in their place.
        let around = graph.nodes()[arg.index()..].iter().take(MAX_GROUP).find_map(Node::as_function);
        diagnostic = match around.is_some_and(|function| function.is_primitive() && function.params.contains(&arg)) {
            true => diagnostic.label(graph[arg].span, format!("this is `{}`", shown(ty))),
            false => origin(diagnostic, &graph[arg], ty),
        };
    }
    diagnostic.help = error.help;
    diagnostic
}

/// Adds a label that says where a value got its type.
fn origin(diagnostic: Diagnostic, node: &Node, ty: &Type) -> Diagnostic {
    let ty = shown(ty);
    let text = match &node.kind {
        Kind::Var { name, .. } => format!("`%{name}` is `{ty}`"),
        Kind::Constant(_) => format!("this is `{ty}`"),
        _ => format!("this gives `{ty}`"),
    };
    if node.span == diagnostic.span {
        diagnostic.here(text)
    } else if diagnostic.labels.iter().any(|(span, _)| *span == node.span) {
        diagnostic
    } else {
        diagnostic.label(node.span, text)
    }
}

fn shown(ty: &Type) -> String {
    let text = ty.to_string();
    text.char_indices().nth(200).map_or(text.clone(), |(end, _)| format!("{}…", &text[..end]))
}
