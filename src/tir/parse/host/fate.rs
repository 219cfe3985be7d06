//! What the Python around a script goes on to do with it, as far as a call that names it shows.

use super::lines::{Lexeme, Lines, nesting};
use crate::base::source::FileId;
use crate::base::{Span, Target};
use irc_grammar::python::{Token, literal};
use rustc_hash::FxHashMap;

#[derive(Clone, Default)]
pub enum Fate {
    #[default]
    Unknown,
    /// It is given as it stands to `tvm.build` or `tvm.compile`, with this target.
    Built(Target),
    /// It is given to a schedule, a tuner or a pass.
    Scheduled,
}

/// The target among the arguments that follow a call's first.
fn target(rest: &[Lexeme], source: &str, file: FileId) -> Option<Target> {
    let mut depth = 0;
    let own = rest.iter().take_while(|(token, _)| {
        depth += nesting(*token);
        depth >= 0
    });
    let words: Vec<&str> = own.map(|(_, range)| range.of(source)).collect();
    let at = words.windows(2).position(|pair| pair == ["target", "="]).map_or(1, |keyword| keyword + 2);
    let (_, range) = rest.get(at).filter(|_| words.get(at + 1).is_none_or(|next| *next == ","))?;
    let written = range.of(source);
    let mut target = Target::parse(&literal::string(written.ends_with(['"', '\'']).then_some(written)?).ok()?).ok()?;
    target.span = Span::new(file, *range);
    Some(target)
}

/// The fate of each name that is a call's first argument.
pub fn of_names<'s>(lines: &Lines<'s>, file: FileId) -> FxHashMap<&'s str, Fate> {
    let mut fates = FxHashMap::default();
    for (at, window) in lines.tokens.windows(4).enumerate().filter(|(_, window)| window[1].0 == Token::LParen) {
        let [callee, _, name, next] = [0, 1, 2, 3].map(|index| window[index].1.of(lines.source));
        match callee {
            _ if !matches!(next, "," | ")" | "[") => {}
            // A pass is called on the result of another call.
            "Schedule" | "tune_tir" | ")" => _ = fates.insert(name, Fate::Scheduled),
            "build" | "compile" if next == "," => {
                let built = target(&lines.tokens[at + 3..], lines.source, file);
                built.into_iter().for_each(|target| _ = fates.entry(name).or_insert(Fate::Built(target)));
            }
            _ => {}
        }
    }
    fates
}
