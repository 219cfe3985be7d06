//! The values of number and string tokens.

use std::borrow::Cow;

fn without_underscores(text: &str) -> Cow<'_, str> {
    if text.contains('_') { text.replace('_', "").into() } else { text.into() }
}

/// The value of an integer token, or `None` if it has no digits or does not fit.
pub fn int(text: &str) -> Option<i128> {
    if let Ok(usual) = text.parse::<u64>() {
        return Some(usual.into());
    }
    let (radix, digits) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &text[2..]),
        [b'0', b'o' | b'O', ..] => (8, &text[2..]),
        [b'0', b'b' | b'B', ..] => (2, &text[2..]),
        _ => (10, text),
    };
    i128::from_str_radix(&without_underscores(digits), radix).ok()
}

/// The value of a float token.
pub fn float(text: &str) -> Option<f64> {
    without_underscores(text).parse().ok()
}

/// The value of a string token, or the escape in it that means nothing.
pub fn string(text: &str) -> Result<Cow<'_, str>, String> {
    let quoted = text.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    let triple = quoted.len() >= 6 && (quoted.starts_with("\"\"\"") || quoted.starts_with("'''"));
    let quotes = if triple { 3 } else { 1 };
    let inner = &quoted[quotes..quoted.len() - quotes];
    if !inner.bytes().any(|byte| matches!(byte, b'\\' | b'\r')) {
        return Ok(inner.into());
    }
    let inner = inner.replace("\r\n", "\n").replace('\r', "\n");
    if text.starts_with(['r', 'R']) {
        return Ok(inner.into());
    }

    let mut value = String::with_capacity(inner.len());
    let mut chars = inner.chars().peekable();
    while let Some(c) = chars.next() {
        let Some(escape) = chars.next_if(|_| c == '\\') else {
            value.push(c);
            continue;
        };
        match escape {
            '\n' => {}
            '\\' | '\'' | '"' => value.push(escape),
            'a' => value.push('\x07'),
            'b' => value.push('\x08'),
            'f' => value.push('\x0C'),
            'n' => value.push('\n'),
            'r' => value.push('\r'),
            't' => value.push('\t'),
            'v' => value.push('\x0B'),
            '0'..='7' => {
                let more = std::iter::from_fn(|| chars.next_if(|c| c.is_digit(8))).take(2);
                let digits = std::iter::once(escape).chain(more).filter_map(|c| c.to_digit(8));
                value.extend(char::from_u32(digits.fold(0, |code, digit| code * 8 + digit)));
            }
            'x' | 'u' | 'U' => {
                let length = [('x', 2), ('u', 4)].iter().find(|e| e.0 == escape).map_or(8, |e| e.1);
                let digits: String =
                    std::iter::from_fn(|| chars.next_if(char::is_ascii_hexdigit)).take(length).collect();
                let code = u32::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == length);
                value.push(code.and_then(char::from_u32).ok_or(format!("\\{escape}{digits}"))?);
            }
            'N' => return Err("\\N".to_owned()),
            _ => value.extend(['\\', escape]),
        }
    }
    Ok(value.into())
}
