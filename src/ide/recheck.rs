//! Checks a new version of a TIR file, and keeps what is known of the functions that an edit did not touch.
//!
//! What is wrong with a function depends on its own text, on the text between the functions, and on the functions that
//! it calls or is called by. So functions that name each other form a group, which is read together or not at all.

use super::is_word;
use crate::base::{Code, Diagnostic, SourceFile, Span, diagnostic};
use crate::check::Config;
use crate::driver::tir_findings;
use crate::tir::parse::{self, Piece};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::sync::Arc;

/// The names that a text gives to functions, and those that may be of functions that it uses, as hashes.
#[derive(Default)]
struct Words {
    defined: Vec<u64>,
    used: Vec<u64>,
}

impl Words {
    fn of(text: &str) -> Words {
        let (mut words, mut previous) = (Words::default(), "");
        for word in text.split(|c: char| !is_word(c)).filter(|word| !word.is_empty()) {
            let start = word.as_ptr().addr() - text.as_ptr().addr();
            let (before, after) = (text[..start].trim_end(), text[start + word.len()..].trim_start());
            let is_member = before.ends_with('.') && !word.starts_with(|c: char| c.is_ascii_digit());
            match previous {
                "def" | "global_symbol" => words.defined.push(FxBuildHasher.hash_one(word)),
                "T" if is_member => {}
                _ if is_member || after.starts_with('(') || before.ends_with(['"', '\'']) => {
                    words.used.push(FxBuildHasher.hash_one(word))
                }
                _ => {}
            }
            previous = word;
        }
        words.used.sort_unstable();
        words.used.dedup();
        words
    }
}

/// A function's text, by a number that no other text has had.
struct Known {
    number: u64,
    words: Words,
}

/// The diagnostics of a group, and where each of its pieces started when they were found.
struct Verdict {
    diagnostics: Vec<Diagnostic>,
    starts: Vec<u32>,
}

#[derive(Default)]
pub struct Settled {
    /// All that is in no function.
    surroundings: String,
    around: Words,
    texts: FxHashMap<Box<str>, Arc<Known>>,
    numbers: u64,
    /// By the numbers of a group's texts.
    verdicts: FxHashMap<smallvec::SmallVec<[u64; 2]>, Verdict>,
    /// How many functions the last check had to read.
    read: usize,
}

/// For each of `words`, the first of its group.
fn groups(words: &[&Words]) -> Vec<usize> {
    fn root(parents: &mut [usize], mut at: usize) -> usize {
        while parents[at] != at {
            parents[at] = parents[parents[at]];
            at = parents[at];
        }
        at
    }
    let mut parents = Vec::from_iter(0..words.len());
    let mut definers = FxHashMap::with_capacity_and_hasher(words.len(), FxBuildHasher);
    let mut join = |a: usize, b: usize| {
        let (a, b) = (root(&mut parents, a), root(&mut parents, b));
        parents[a.max(b)] = a.min(b);
    };
    for (at, own) in words.iter().enumerate() {
        own.defined.iter().for_each(|name| join(at, *definers.entry(name).or_insert(at)));
    }
    for (at, own) in words.iter().enumerate() {
        own.used.iter().filter_map(|name| definers.get(name)).for_each(|&definer| join(at, definer));
    }
    (0..words.len()).map(|at| root(&mut parents, at)).collect()
}

fn spans(diagnostic: &mut Diagnostic) -> impl Iterator<Item = &mut Span> {
    let diagnostic = &mut **diagnostic;
    let edits = diagnostic.fixes.iter_mut().flat_map(|fix| &mut fix.edits).map(|edit| &mut edit.span);
    [&mut diagnostic.span].into_iter().chain(diagnostic.labels.iter_mut().map(|(span, _)| span)).chain(edits)
}

impl Verdict {
    /// Moves the diagnostics to where the group's pieces now start.
    fn shift(&mut self, starts: Vec<u32>) {
        for span in self.diagnostics.iter_mut().flat_map(spans) {
            let at = self.starts.partition_point(|&start| start <= span.start) - 1;
            (span.start, span.end) =
                (span.start - self.starts[at] + starts[at], span.end - self.starts[at] + starts[at]);
        }
        self.starts = starts;
    }
}

impl Settled {
    /// Forgets everything if the text around the functions has changed, and gives what is known of each function.
    fn recognize(&mut self, file: &SourceFile, pieces: &[Piece], functions: &[Piece]) -> Vec<Arc<Known>> {
        let text = |piece: &Piece| piece.range.of(&file.text);
        let margin = functions.first().map_or("", |first| text(first).split('@').next().unwrap_or_default());
        let around = pieces.iter().filter(|piece| !piece.is_function).map(text);
        // One function can change the dialect of them all.
        let surroundings: String = around.chain(["\0", margin, file.dialect().version()]).collect();
        if surroundings != self.surroundings {
            (self.around, self.surroundings) = (Words::of(&surroundings), surroundings);
            self.verdicts.clear();
        }
        let mut recognize = |piece: &Piece| match self.texts.get(text(piece)) {
            Some(known) => known.clone(),
            None => {
                self.numbers += 1;
                let known = Arc::new(Known { number: self.numbers, words: Words::of(text(piece)) });
                self.texts.insert(text(piece).into(), known.clone());
                known
            }
        };
        let known = functions.iter().map(&mut recognize).collect();
        self.texts.retain(|_, known| Arc::strong_count(known) > 1);
        known
    }

    /// Gives what `irc check` would. `config` must be the same each time.
    pub fn check(&mut self, file: &SourceFile, config: &Config) -> Vec<Diagnostic> {
        // A function of Relax depends on the bodies of those that it calls.
        if crate::relax::read::is_mentioned(&file.text) {
            return crate::driver::Module::check(file, crate::driver::Language::Tir, config);
        }
        let pieces = parse::pieces(file);
        let functions = Vec::from_iter(pieces.iter().copied().filter(|piece| piece.is_function));
        let known = self.recognize(file, &pieces, &functions);
        // The surroundings come first, so the functions that they name are in group 0.
        let firsts = groups(&Vec::from_iter([&self.around].into_iter().chain(known.iter().map(|own| &own.words))));
        let mut members = Vec::from_iter(0..functions.len());
        members.sort_by_key(|at| firsts[at + 1]);
        let key = |group: &[usize]| group.iter().map(|&at| known[at].number).collect();
        let starts = |group: &[usize]| Vec::from_iter(group.iter().map(|&at| functions[at].range.start));

        let (mut old, mut all, mut fresh) = (std::mem::take(&mut self.verdicts), Vec::new(), Vec::new());
        self.verdicts.reserve(old.len());
        for group in members.chunk_by(|a, b| firsts[a + 1] == firsts[b + 1]) {
            // The first two are always read: a class needs a body, and a lone function is named differently.
            match old.remove_entry(&key(group)).filter(|_| group[0] >= 2 && firsts[group[0] + 1] != 0) {
                Some((key, mut verdict)) => {
                    if !verdict.diagnostics.is_empty() {
                        verdict.shift(starts(group));
                        all.extend(verdict.diagnostics.iter().cloned());
                    }
                    self.verdicts.insert(key, verdict);
                }
                None => fresh.push(group),
            }
        }
        let mut chosen = Vec::from_iter(pieces.iter().copied().filter(|piece| !piece.is_function));
        chosen.extend(fresh.iter().copied().flatten().map(|&at| functions[at]));
        chosen.sort_by_key(|piece| piece.range.start);
        self.read = chosen.iter().filter(|piece| piece.is_function).count();
        let (module, read) = parse::read_pieces(file, &chosen, false);
        // The name of a function that was left out may be the one to suggest.
        let is_of_module = |before: &str| before.ends_with('.') && !before.ends_with("T.");
        if chosen.len() < pieces.len()
            && read
                .iter()
                .any(|each| each.code == Code::UndefinedName && is_of_module(&file.text[..each.span.start as usize]))
        {
            self.verdicts.clear();
            return self.check(file, config);
        }
        let mut found = config.gather(file, read, tir_findings(&module, file, config));

        let owner = |span: Span| {
            let at = functions.partition_point(|piece| piece.range.start <= span.start).checked_sub(1)?;
            (span.file == file.id && span.end <= functions[at].range.end).then(|| firsts[at + 1])
        };
        // A diagnostic that reaches outside its group may be the doing of any function that was read.
        let mut of_groups = FxHashMap::<usize, Vec<Diagnostic>>::default();
        let are_apart = found.iter_mut().all(|each| {
            let Some(group) = owner(each.span) else { return false };
            of_groups.entry(group).or_default().push(each.clone());
            spans(each).all(|span| owner(*span) == Some(group))
        });
        for group in fresh.into_iter().filter(|_| are_apart) {
            let diagnostics = of_groups.remove(&firsts[group[0] + 1]).unwrap_or_default();
            self.verdicts.insert(key(group), Verdict { diagnostics, starts: starts(group) });
        }
        all.extend(found);
        diagnostic::sort(&mut all);
        all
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
    def first():
        pass

    @T.prim_func
    def second():
        pass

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

    @T.prim_func
    def racy(C: T.Buffer((4,), "int32")):
        for t in T.thread_binding(4, thread="threadIdx.x"):
            C[0] = t
"#;

    fn agrees(settled: &mut Settled, text: &str) -> usize {
        let file = Sources::default().add("edited.tir", text);
        let found = settled.check(&file, &Config::default());
        assert_eq!(found, Module::check(&file, Language::Tir, &Config::default()), "{text}");
        found.len()
    }

    #[test]
    fn an_edit_reaches_the_functions_that_depend_on_it() {
        let settled = &mut Settled::default();
        // Each edit, with how many diagnostics there are after it, and how many functions were read for that.
        for (old, new, expected) in [
            ("B[3]", "B[40]", (2, 3)),
            ("N = 4", "N = 5", (2, 6)),
            ("= 7", "= Module.helper(7)", (1, 4)),
            ("= 7", "= Module.helper(7, 8)", (2, 4)),
            ("= 7", "= Module.helpr(7)", (2, 6)),
            ("def fill", "def main", (2, 4)),
        ] {
            assert_eq!(agrees(settled, MODULE), 1);
            assert_eq!((agrees(settled, &MODULE.replace(old, new)), settled.read), expected, "{new}");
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
