//! Checks a new version of a TIR file, passing over the functions that cannot have gained a problem.

use crate::base::{Diagnostic, SourceFile, Target, diagnostic};
use crate::check;
use crate::tir::analysis::calls::callees;
use crate::tir::parse::{self, Extent};
use rustc_hash::FxHashSet;

/// The functions that had no diagnostic, made no call and were not called. What one of those means depends
/// only on its own text and on `surroundings`.
#[derive(Default)]
pub struct Settled {
    surroundings: String,
    texts: FxHashSet<Box<str>>,
}

/// The file, with only the name and the result type of each function.
fn surroundings(text: &str, functions: &[Extent]) -> String {
    let (mut kept, mut end) = (String::new(), 0);
    for Extent { whole, name, returns } in functions {
        let parts = [end..whole.start as usize, name.range(), returns.map_or(0..0, |returns| returns.range())];
        kept.extend(parts.into_iter().flat_map(|part| [&text[part], "\0"]));
        end = whole.end as usize;
    }
    kept + &text[end..]
}

impl Settled {
    /// Gives what `irc check` would. `target` must be the same each time.
    pub fn check(&mut self, file: &SourceFile, target: Option<&Target>) -> Vec<Diagnostic> {
        let (text, mut functions) = (&file.text, Vec::new());
        let (module, mut diagnostics) = parse::read_chosen(file, &mut |extents| {
            // One function can change the dialect of them all.
            let surroundings = surroundings(text, extents) + file.dialect().version();
            if surroundings != self.surroundings {
                *self = Settled { surroundings, ..Settled::default() };
            }
            functions.extend(extents.iter().map(|&extent| (extent, self.texts.take(&text[extent.whole.range()]))));
            functions.iter().map(|(_, settled)| settled.is_none()).collect()
        });
        self.texts.clear();
        let mut linked = FxHashSet::default();
        for function in &module.functions {
            linked.extend(callees(function).into_iter().flat_map(|callee| [callee, function.name.clone()]));
        }
        let is_linked = |extent: &Extent| linked.contains(&text[extent.name.range()]);
        if functions.iter().any(|(extent, settled)| settled.is_some() && is_linked(extent)) {
            return self.check(file, target);
        }
        diagnostics.extend(check::tir(&module, file, target));
        diagnostic::sort(&mut diagnostics);

        // A diagnostic that is in no function may be the doing of any.
        let owner = |found: &Diagnostic| {
            let index = functions.partition_point(|(extent, _)| extent.whole.end < found.span.start);
            functions
                .get(index)
                .filter(|(extent, _)| !found.span.is_none() && extent.whole.start <= found.span.start)?;
            Some(index)
        };
        let faulty: Option<FxHashSet<usize>> = diagnostics.iter().map(owner).collect();
        for (index, (extent, settled)) in functions.into_iter().enumerate() {
            let is_clean = faulty.as_ref().is_some_and(|faulty| !faulty.contains(&index)) && !is_linked(&extent);
            self.texts.extend(settled.or_else(|| is_clean.then(|| text[extent.whole.range()].into())));
        }
        diagnostics
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Sources;
    use crate::driver::{Language, Module};

    const MODULE: &str = r#"N = 4
@I.ir_module
class Module:
    @T.prim_func
    def fill(A: T.Buffer((4,), "int32")):
        for i in range(N):
            A[i] = 1

    @T.prim_func(private=True)
    def helper(n: T.int32) -> T.int32:
        T.func_attr({"target": T.target("cuda")})
        return n

    @T.prim_func
    def main(B: T.Buffer((4,), "int32")):
        B[3] = 7
"#;

    fn agrees(settled: &mut Settled, text: &str) -> usize {
        let file = Sources::default().add("edited.tir", text);
        let found = settled.check(&file, None);
        assert_eq!(found, Module::check(&file, Language::Tir, None), "{text}");
        found.len()
    }

    #[test]
    fn an_edit_reaches_the_functions_that_depend_on_it() {
        let settled = &mut Settled::default();
        // Each edit, with how many diagnostics and settled functions there are after it.
        for (old, new, expected) in [
            ("B[3]", "B[4]", (1, 2)),
            ("N = 4", "N = 5", (1, 2)),
            ("= 7", "= Module.helper(7)", (0, 1)),
            ("= 7", "= Module.helper(7, 8)", (1, 1)),
        ] {
            assert_eq!((agrees(settled, MODULE), settled.texts.len()), (0, 3));
            assert_eq!((agrees(settled, &MODULE.replace(old, new)), settled.texts.len()), expected, "{new}");
        }
    }

    #[test]
    fn no_keystroke_makes_it_differ_from_a_whole_check() {
        let settled = &mut Settled::default();
        for text in [MODULE.to_owned(), MODULE.replace("= 7", "= Module.helper(7)")] {
            for at in 0..text.len() {
                for (typed, deleted) in [("", 1), ("9", 0), ("(", 0), ("\n", 0), ("'''", 0)] {
                    agrees(settled, &[&text[..at], typed, &text[at + deleted..]].concat());
                    agrees(settled, &text);
                }
            }
        }
    }
}
