//! Makes shapes and extents smaller. A size must change wherever it stands, in shapes, loops, strides and attributes
//! alike, so this works on the text, and the reader refuses what no longer fits.

use std::ops::Range;

/// The whole numbers in a program, each with its place. Those in names, floats and metadata are left out.
fn numbers(text: &str) -> impl Iterator<Item = (Range<usize>, u64)> {
    let program = &text[..text.find("\n#[metadata]").unwrap_or(text.len())];
    let words = program.split(|c: char| !c.is_alphanumeric() && !"_.%\"".contains(c));
    words.filter_map(move |word| {
        let (start, digits) = (word.as_ptr().addr() - text.as_ptr().addr(), word.trim_end_matches("i64"));
        Some((start..start + digits.len(), digits.parse().ok()?))
    })
}

/// It falls with each size that shrinks, even if the text stays as long.
pub fn total(text: &str) -> u64 {
    numbers(text).fold(0, |sum, (_, number)| sum.saturating_add(number))
}

/// The sizes that could shrink, from the largest down.
pub fn sizes(text: &str) -> Vec<u64> {
    std::collections::BTreeSet::from_iter(numbers(text).map(|(_, number)| number).filter(|&number| number > 1))
        .into_iter()
        .rev()
        .collect()
}

/// `text` with each number that `change` gives another for replaced. A graph's result type is left to be inferred.
pub fn replaced(text: &str, change: impl Fn(u64) -> u64) -> String {
    let (mut new, mut copied) = (String::new(), 0);
    for (place, number) in numbers(text) {
        new.extend([&text[copied..place.start], &change(number).to_string()]);
        copied = place.end;
    }
    let without_result =
        |line: &str| match line.rsplit_once(") -> ").filter(|_| line.starts_with("def @") && line.ends_with("{\n")) {
            Some((head, _)) => format!("{head}) {{\n"),
            None => line.to_owned(),
        };
    (new + &text[copied..]).split_inclusive('\n').map(without_result).collect()
}
