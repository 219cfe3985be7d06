//! Names in any script.
//!
//! Unicode's classes would make each lexer's state machine thousands of states larger, and take the compiler
//! minutes. So the lexers match ASCII, and a name that goes on beyond it is finished here.

use logos::{Lexer, Logos};
use unicode_ident::{is_xid_continue, is_xid_start};

/// The length of the letters, digits and underscores that `text` starts with.
pub fn word(text: &str) -> usize {
    let ascii = text.bytes().take_while(|&byte| byte.is_ascii_alphanumeric() || byte == b'_').count();
    match text.as_bytes().get(ascii) {
        Some(0x80..) => text.find(|c: char| !is_xid_continue(c)).unwrap_or(text.len()),
        _ => ascii,
    }
}

/// The length of the identifier that `text` starts with.
pub fn identifier(text: &str) -> usize {
    if text.starts_with(|c: char| c == '_' || is_xid_start(c)) { word(text) } else { 0 }
}

/// The length of the run of `part`s that `text` starts with, each two joined by one of `separators`.
pub fn path(text: &str, separators: &[&str], part: impl Fn(&str) -> usize) -> usize {
    let mut end = part(text);
    while end > 0
        && let Some(rest) = separators.iter().find_map(|separator| text[end..].strip_prefix(separator))
        && let length @ 1.. = part(rest)
    {
        end = text.len() - rest.len() + length;
    }
    end
}

/// Makes the current token the name that starts where it does, unless the token is the longer.
pub fn take_over<'s, T: Logos<'s, Source = str>>(lexer: &mut Lexer<'s, T>, name: impl Fn(&str) -> usize) -> bool {
    let span = lexer.span();
    let more = name(&lexer.source()[span.start..]).checked_sub(span.len());
    // A keyword is as long as the name that it is spelled like.
    more.filter(|&more| more > 0 || !lexer.slice().is_ascii()).map(|more| lexer.bump(more)).is_some()
}

#[cfg(test)]
mod tests {
    use crate::{Range, python, relay};

    fn shown<T: std::fmt::Debug>(source: &str, tokens: impl Iterator<Item = (T, Range)>) -> String {
        tokens.map(|(token, range)| format!("{token:?}({})", range.of(source))).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_name_ends_where_unicode_says() {
        let source = "größe 数 ifé if−é a·b ·a 1é \u{FEFF}ﻻ r'x'é";
        assert_eq!(
            shown(source, python::tokens(source)),
            "Name(größe) Name(数) Name(ifé) If(if) Stray(−) Name(é) Name(a·b) Stray(·) Name(a) Int(1) Name(é) Name(ﻻ) \
             Str(r'x') Name(é)"
        );
        let source = "%/é.0::b/c: @é/1. % nn.é.x.0 def.a é−fn fn. v0.0.4";
        assert_eq!(
            shown(source, relay::tokens(source, Range::new(0, source.len() as u32))),
            "Local(%/é.0::b/c) Colon(:) Global(@é/1) Stray(.) Stray(%) Name(nn.é.x) Field(.0) Name(def.a) Name(é) \
             Stray(−) Fn(fn) Fn(fn) Stray(.) Version(v0.0.4)"
        );
    }
}
