//! Turns lowered TIR into code for a device.

pub mod c;
#[cfg(feature = "llvm")]
pub mod llvm;
pub mod network;
pub mod symbols;

use crate::base::{Code, Diagnostic, Span};

fn division_by_zero(span: Span) -> Diagnostic {
    Diagnostic::error(Code::DivisionByZero, span, "this divides an integer by zero")
}
