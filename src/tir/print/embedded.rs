//! The parts of TIR that another language's text has in it.

use super::Printer;
use crate::base::{DType, Dialect, Target};
use crate::tir::ir::*;

fn text(write: impl FnOnce(&mut Printer)) -> String {
    let mut printer = Printer::new(&Module { dialect: Dialect::Tirx, ..Module::default() });
    write(&mut printer);
    printer.out
}

/// Some of a class's functions, each with an empty line after it, and the type variables that they need.
pub fn functions(module: &Module, functions: Vec<&Function>, is_linked: bool) -> (String, Vec<Name>) {
    let mut printer = Printer { is_linked, ..Printer::new(module) };
    if !functions.is_empty() {
        printer.members(module, functions);
    }
    (printer.out, printer.tirx.type_vars.into_iter().collect())
}

/// An expression in which a plain integer is an `int64`.
pub fn size(size: &Expr) -> String {
    text(|printer| {
        printer.bare = DType::INT64;
        printer.expr(size);
    })
}

pub fn float(value: f64) -> String {
    text(|printer| printer.bare_float(value))
}

pub fn attrs<'a>(attrs: impl Iterator<Item = (&'a Name, &'a Value)>) -> String {
    text(|printer| printer.attrs(attrs))
}

pub fn target(target: &Target) -> String {
    text(|printer| printer.json(&super::tirx::target_dict(target)))
}
