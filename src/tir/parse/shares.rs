//! Reads a large module on several threads. Each takes a share of the functions, and all the text between them.

use super::Piece;
use crate::base::{Diagnostic, diagnostic};
use crate::tir::ir::Module;
use rayon::prelude::*;

/// Less text than this is read before a thread would have started.
const LEAST_BYTES: u32 = 16 << 10;

type Read = (Module, Vec<Diagnostic>);

/// It gives nothing where one reader must see all the functions: if they call each other, or if there is an error,
/// since one error may hide others.
pub fn read(text: &str, pieces: &[Piece], read: impl Fn(&[Piece]) -> Read + Sync) -> Option<Read> {
    let (functions, between): (Vec<Piece>, Vec<Piece>) = pieces.iter().partition(|piece| piece.is_function);
    let bytes = |pieces: &[Piece]| pieces.iter().map(|piece| piece.range.end - piece.range.start).sum::<u32>();
    let most = (bytes(&functions) / LEAST_BYTES.max(4 * bytes(&between).min(u32::MAX / 4))) as usize;
    let has_function = |piece: &Piece| piece.range.of(text).contains("prim_func");
    // A share of one function would be read as a lone function.
    let count = most.min(functions.len() / 2);
    if count < 2 || between.iter().any(has_function) || ["cls.", "Module."].iter().any(|call| text.contains(call)) {
        return None;
    }
    let count = count.min(4 * rayon::current_num_threads());
    let share = |number: usize| {
        let mut own =
            [&between, &functions[functions.len() * number / count..functions.len() * (number + 1) / count]].concat();
        own.sort_by_key(|piece| piece.range.start);
        Some(read(&own)).filter(|(_, found)| !diagnostic::has_errors(found))
    };
    let mut shares = (0..count).into_par_iter().map(share).collect::<Option<Vec<Read>>>()?.into_iter();
    let (mut module, mut diagnostics) = shares.next()?;
    for (other, found) in shares {
        module.functions.extend(other.functions);
        diagnostics.extend(found);
    }
    diagnostic::sort(&mut diagnostics);
    (module.positions().len() == module.functions.len()).then_some((module, diagnostics))
}
