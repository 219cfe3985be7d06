//! Between the bytes of a file and its text.

use encoding_rs::{UTF_8, UTF_16BE};
use std::borrow::Cow;

/// UTF-8, or the UTF-16 that a Windows shell's `>` writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Encoding(&'static encoding_rs::Encoding);

impl Encoding {
    pub const UTF_8: Encoding = Encoding(UTF_8);

    /// The encoding that the byte-order mark names, or UTF-8 if there is none.
    pub fn of(bytes: &[u8]) -> Encoding {
        encoding_rs::Encoding::for_bom(bytes).map_or(Encoding::UTF_8, |(encoding, _)| Encoding(encoding))
    }

    /// The text, with its byte-order mark. The error is the text before the first byte that cannot be decoded.
    pub fn decode(self, bytes: Vec<u8>) -> Result<String, String> {
        match self.0.decode_without_bom_handling_and_without_replacement(&bytes) {
            Some(Cow::Owned(text)) => Ok(text),
            // The bytes are the text already, so a large file is not copied.
            Some(Cow::Borrowed(_)) => Ok(String::from_utf8(bytes).expect("only valid UTF-8 is borrowed")),
            None => {
                // Two bytes of UTF-16 take at most three of UTF-8, and the decoder wants room for one more character.
                let mut start = String::with_capacity(bytes.len() / 2 * 3 + 8);
                _ = self
                    .0
                    .new_decoder_without_bom_handling()
                    .decode_to_string_without_replacement(&bytes, &mut start, true);
                Err(start)
            }
        }
    }

    /// `encoding_rs` has no encoder for UTF-16, so the standard library's is used.
    pub fn encode(self, text: &str) -> Vec<u8> {
        if self == Encoding::UTF_8 {
            return text.into();
        }
        text.encode_utf16().flat_map(if self.0 == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes }).collect()
    }
}

/// The text without a terminal's colour codes, such as `mod.show()` writes.
///
/// A highlighter colours the inside of strings too. So that a string in a plain file keeps its value, text counts as
/// coloured only if a code starts a line, ahead of any string that may have several.
pub fn uncoloured(text: String) -> String {
    let starts_line = |&(at, _): &(usize, &str)| {
        let before = text[..at].trim_end_matches([' ', '\t', '\u{FEFF}']);
        before.is_empty() || before.ends_with(['\n', '\r'])
    };
    let is_outside_strings = |(at, _)| !text[..at].contains("\"\"\"") && !text[..at].contains("'''");
    let is_coloured = text.match_indices('\x1b').find(starts_line).is_some_and(is_outside_strings);
    if is_coloured { anstream::adapter::strip_str(&text).to_string() } else { text }
}
