//! Between the bytes of a file and its text.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    /// What a Windows shell's `>` writes.
    Utf16 {
        big_endian: bool,
    },
}

impl Encoding {
    pub fn of(bytes: &[u8]) -> Encoding {
        match bytes {
            [0xFE, 0xFF, ..] => Encoding::Utf16 { big_endian: true },
            [0xFF, 0xFE, ..] => Encoding::Utf16 { big_endian: false },
            _ => Encoding::Utf8,
        }
    }

    /// The text, in which a byte-order mark is kept, or as much as there is before a bad byte.
    pub fn decode(self, bytes: Vec<u8>) -> Result<String, String> {
        let Encoding::Utf16 { big_endian } = self else {
            return String::from_utf8(bytes)
                .map_err(|error| error.as_bytes().utf8_chunks().next().map_or("", |chunk| chunk.valid()).to_owned());
        };
        let (pairs, odd) = bytes.as_chunks();
        let units =
            pairs.iter().map(|&pair| if big_endian { u16::from_be_bytes(pair) } else { u16::from_le_bytes(pair) });
        let text: String = char::decode_utf16(units).map_while(Result::ok).collect();
        if odd.is_empty() && text.encode_utf16().count() == pairs.len() { Ok(text) } else { Err(text) }
    }

    pub fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Encoding::Utf8 => text.into(),
            Encoding::Utf16 { big_endian } => {
                text.encode_utf16().flat_map(if big_endian { u16::to_be_bytes } else { u16::to_le_bytes }).collect()
            }
        }
    }
}

/// The text without a terminal's colour codes, such as `mod.show()` writes.
///
/// A highlighter colours the inside of strings too. So that a string in a plain file keeps its value, text counts as
/// coloured only if a code starts a line, ahead of any string that may have several.
pub fn uncoloured(text: String) -> String {
    const START: &str = "\x1b[";
    let starts_line = |&(at, _): &(usize, &str)| {
        let before = text[..at].trim_end_matches([' ', '\t', '\u{FEFF}']);
        before.is_empty() || before.ends_with(['\n', '\r'])
    };
    let is_outside_strings = |(at, _)| !text[..at].contains("\"\"\"") && !text[..at].contains("'''");
    if !text.match_indices('\x1b').find(starts_line).is_some_and(is_outside_strings) {
        return text;
    }
    let mut parts = text.split(START);
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        // `K` clears the rest of the line, and `grep --color` puts one after each colour.
        match part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';' || c == ':').strip_prefix(['m', 'K']) {
            Some(rest) => plain.push_str(rest),
            None => plain.extend([START, part]),
        }
    }
    plain
}
