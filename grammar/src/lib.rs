//! Text to syntax trees. This crate knows no IR and no `T.*` name.
//!
//! It exists for `irc-toolchain` and makes no promise of stability to anyone else.

mod fence;
mod name;
pub mod python;
pub mod relay;

/// The deepest nesting of brackets that is parsed.
pub const MAX_NESTING: usize = 10_000;

/// The most tokens that a text may have, counting comments and line ends.
pub const MAX_TOKENS: usize = 1 << 25;

/// Parsing stops after this many errors: the rest would only flood the reader.
pub const MAX_ERRORS: usize = 100;

/// A range of bytes in the source text, which is shorter than 4 GiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Range {
    pub start: u32,
    pub end: u32,
}

impl Range {
    pub fn new(start: u32, end: u32) -> Self {
        Range { start, end }
    }

    /// From the start of this range to the end of `last`.
    pub fn to(self, last: Range) -> Self {
        Range::new(self.start, last.end)
    }

    /// The part of `source` that this range covers.
    pub fn of(self, source: &str) -> &str {
        &source[self.start as usize..self.end as usize]
    }
}

/// Why a piece of text was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// It is not the language at all.
    Malformed,
    /// It is valid, but outside the subset that is read.
    Unsupported,
    /// It is larger or deeper than a stated limit.
    Limit,
}

/// A mistake in the text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub kind: ErrorKind,
    pub range: Range,
    pub message: String,
    pub help: Option<String>,
}

impl SyntaxError {
    pub(crate) fn new(kind: ErrorKind, range: Range, message: impl Into<String>) -> Self {
        SyntaxError { kind, range, message: message.into(), help: None }
    }

    pub(crate) fn malformed(range: Range, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Malformed, range, message)
    }

    pub(crate) fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }
}

/// The error for a text with too many `tokens`, found before any memory is spent on them.
fn too_long<T>(source: &str, mut tokens: impl Iterator<Item = (T, Range)>) -> Option<SyntaxError> {
    let (_, range) = if source.len() > MAX_TOKENS { tokens.nth(MAX_TOKENS)? } else { return None };
    Some(SyntaxError::new(ErrorKind::Limit, range, format!("this file has more than {MAX_TOKENS} tokens")))
}

/// The error for a character that has no place at `offset`. It names those that look like others, or like nothing.
pub fn stray(source: &str, offset: u32) -> SyntaxError {
    let character = source[offset as usize..].chars().next().unwrap_or(' ');
    let range = Range::new(offset, offset + character.len_utf8() as u32);
    let code = format!("U+{:04X}", u32::from(character));
    let (name, help) = match character {
        '“' | '”' | '‘' | '’' | '„' => {
            (format!("curly quote `{character}` ({code})"), Some("use a plain `\"`"))
        }
        '\u{A0}' | '\u{2007}' | '\u{202F}' => (format!("no-break space ({code})"), Some("use a plain space")),
        '\u{200B}'..='\u{200F}' | '\u{2060}' | '\u{AD}' => (format!("invisible character ({code})"), Some("delete it")),
        '\u{2000}'..='\u{200A}' | '\u{3000}' => (format!("typographic space ({code})"), Some("use a plain space")),
        '\x1B' => (format!("escape character ({code})"), Some("it starts a terminal's colour code; remove those")),
        '−' | '–' | '—' => (format!("dash `{character}` ({code})"), Some("use a plain `-`")),
        '!' => ("`!`".to_owned(), Some("to negate a condition, write `not`")),
        '\\' => ("`\\`".to_owned(), Some("a backslash continues a line only as its last character")),
        _ if character.is_ascii_graphic() => (format!("`{character}`"), None),
        _ => (format!("character {code}"), None),
    };
    let error = SyntaxError::malformed(range, format!("unexpected {name}"));
    SyntaxError { help: help.map(str::to_owned), ..error }
}
