//! Compares the Relax of two modules, up to the names of variables.

use super::ir::*;
use super::print::anonymous;
use crate::base::diagnostic::Difference;
use crate::base::{Span, links};

/// The start of the source of a line of a function's text, as a span in that function's file.
fn place(function: &Function, marks: &[(usize, usize)], line: usize) -> Span {
    let start = marks.iter().rfind(|mark| mark.0 <= line).map_or(function.span.start, |mark| mark.1 as u32);
    let terms = function.body.bindings().map(|(_, value)| value.span).chain([function.body.result.span]);
    terms.into_iter().find(|span| span.start == start).unwrap_or(function.span)
}

fn functions(a: &Function, b: &Function) -> Result<(), Difference> {
    let [(left, left_constants), (right, right_constants)] = [a, b].map(anonymous);
    let [(left, left_marks), (right, right_marks)] = [left, right].map(|text| links::extract(&text));
    let differs = |what: &str, line: usize| Difference {
        what: what.to_owned(),
        left: place(a, &left_marks, line),
        right: place(b, &right_marks, line),
    };
    if left != right {
        let line = left.lines().zip(right.lines()).take_while(|(left, right)| left == right).count();
        return Err(differs(if line < 2 { "the signatures differ" } else { "the bindings differ" }, line));
    }
    match left_constants.iter().zip(&right_constants).position(|(left, right)| !left.has_same_values(right)) {
        Some(number) => Err(differs(
            "the constants differ",
            left.lines().position(|line| line.contains(&format!("\"][{number}]"))).unwrap_or(0),
        )),
        None => Ok(()),
    }
}

pub fn modules(a: &Module, b: &Module) -> Result<(), Difference> {
    if let ([a], [b], true) = (&a.functions[..], &b.functions[..], a.is_lone_function || b.is_lone_function) {
        return functions(a, b);
    }
    let lacking =
        |name: &str, left, right| Difference { what: format!("only one of the modules has `{name}`"), left, right };
    if let Some(extra) = b.functions.iter().find(|own| a.functions.iter().all(|other| other.name != own.name)) {
        return Err(lacking(&extra.name, Span::NONE, extra.span));
    }
    for own in &a.functions {
        let other = b
            .functions
            .iter()
            .find(|other| other.name == own.name)
            .ok_or_else(|| lacking(&own.name, own.span, Span::NONE))?;
        functions(own, other)?;
    }
    let declared = |module: &Module| {
        Vec::from_iter(
            module
                .devices
                .iter()
                .map(|own| (crate::tir::print::embedded::target(&own.target), own.id, own.scope.clone())),
        )
    };
    match declared(a) == declared(b) {
        true => Ok(()),
        false => Err(Difference {
            what: "the modules declare other devices".to_owned(),
            left: Span::NONE,
            right: Span::NONE,
        }),
    }
}
