//! Small helpers for the words in messages and printed programs.

use std::fmt::Write;

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let length = word.chars().count();
    if length > 100 {
        return None;
    }
    let allowed = length.div_ceil(3).min(length.saturating_sub(1));
    let lower = word.to_lowercase();
    let close = candidates.into_iter().filter(|&other| other != word && other.len().abs_diff(word.len()) <= allowed);
    close
        .map(|other| (strsim::osa_distance(&lower, &other.to_lowercase()), strsim::osa_distance(word, other), other))
        .filter(|&(distance, ..)| distance <= allowed)
        .min()
        .map(|(.., other)| other)
}

/// Asks whether `word` is a misspelling of the [`nearest`] candidate, if there is one.
pub fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    nearest(word, candidates).map(|near| format!("did you mean `{near}`?"))
}

/// `1 argument`, `2 arguments`.
pub fn count(number: usize, noun: &str) -> String {
    match (number, noun) {
        (1, _) => format!("1 {noun}"),
        (_, "index") => format!("{number} indices"),
        (_, "axis") => format!("{number} axes"),
        (_, "fix" | "pass") => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    }
}

/// `` `a`, `b` or `c` ``, with `last` as the final joining word.
pub fn listed<T: AsRef<str>>(items: impl IntoIterator<Item = T>, last: &str) -> String {
    let items: Vec<String> = items.into_iter().map(|item| format!("`{}`", item.as_ref())).collect();
    match items.split_last() {
        Some((final_item, rest)) if !rest.is_empty() => format!("{} {last} {final_item}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// `text` with the middle left out of each long `name`, and then its end, so that it fits on a few lines.
pub fn shortened(text: String) -> String {
    const LONGEST: usize = 600;
    const LONGEST_NAME: usize = 160;
    if text.len() <= LONGEST {
        return text;
    }
    let mut short = String::new();
    for (index, part) in text.split('`').enumerate().take(LONGEST) {
        short.push_str(if index == 0 { "" } else { "`" });
        if index % 2 == 1 && part.len() > LONGEST_NAME {
            let (head, tail) = (part.floor_char_boundary(LONGEST_NAME - 40), part.ceil_char_boundary(part.len() - 30));
            short.extend([&part[..head], "…", &part[tail..]]);
        } else {
            short.push_str(&part[..part.floor_char_boundary(LONGEST + 4)]);
        }
        if short.len() > LONGEST {
            short.truncate(short.floor_char_boundary(LONGEST - '…'.len_utf8()));
            return short + "…";
        }
    }
    short
}

/// Keeps a user's text from moving the cursor or filling the screen.
pub fn printable(text: &str) -> String {
    shortened(text.replace(|c: char| c.is_control() && c != '\t', "\u{FFFD}"))
}

/// What a caught panic said.
pub fn panic_message(panic: &(dyn std::any::Any + Send)) -> &str {
    panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("no message")
}

/// Writes `text` as a double-quoted Python string.
pub fn write_quoted(out: &mut String, text: &str) {
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            _ if c.is_control() => _ = write!(out, "\\x{:02x}", u32::from(c)),
            _ => out.push(c),
        }
    }
    out.push('"');
}

/// As [`write_quoted`], as a new string.
pub fn quoted(text: &str) -> String {
    let mut out = String::new();
    write_quoted(&mut out, text);
    out
}

/// Writes a finite number as C's `%.{digits}g` would.
pub fn write_general(out: &mut String, value: f64, digits: usize) {
    let scientific = format!("{value:.*e}", digits - 1);
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    let exponent: i32 = exponent.parse().unwrap_or(0);
    fn trimmed(number: &str) -> &str {
        if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
    }
    if exponent < -4 || exponent >= digits as i32 {
        _ = write!(out, "{}e{exponent:+03}", trimmed(mantissa));
    } else {
        out.push_str(trimmed(&format!("{value:.*}", (digits as i32 - 1 - exponent) as usize)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggestions_are_close_or_absent() {
        assert_eq!(nearest("gird", ["grid", "block"]), Some("grid"));
        assert_eq!(nearest("a", ["b", "A"]), Some("A"));
        assert_eq!(nearest("a", ["b"]), None);
        assert_eq!(nearest("buffer", ["grid", "block"]), None);
    }

    #[test]
    fn a_long_message_keeps_its_own_words() {
        let message = shortened(format!("`{}z` is not `a`", "é".repeat(1000)));
        assert!(message.starts_with("`éé") && message.contains("é…é") && message.ends_with("éz` is not `a`"));
        for endless in ["é", "`", "`a`, "] {
            let message = shortened(endless.repeat(1000));
            assert!((500..=600).contains(&message.len()), "{message}");
        }
    }

    #[test]
    fn numbers_print_as_in_c() {
        for (value, expected) in
            [(0.1, "0.10000000000000001"), (1e-5, "1.0000000000000001e-05"), (-2.5, "-2.5"), (1e17, "1e+17")]
        {
            let mut out = String::new();
            write_general(&mut out, value, 17);
            assert_eq!(out, expected);
        }
    }
}
