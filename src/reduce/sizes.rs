//! Makes shapes and extents smaller. A size must change wherever it stands, in shapes, loops, strides and attributes
//! alike, so this works on the text, and the reader refuses what no longer fits.

use std::ops::Range;

/// The whole numbers in a program, each with its place. Those in names, floats and metadata are left out, as are
/// those by which it names its constants.
fn numbers(text: &str) -> impl Iterator<Item = (Range<usize>, u64)> {
    // Relax has its metadata in the first line, and Relay at the end.
    let first = text.starts_with("metadata = ").then(|| text.find('\n')).flatten().unwrap_or(0);
    let program = &text[first..text.find("\n#[metadata]").unwrap_or(text.len())];
    let words = program.split(|c: char| !c.is_alphanumeric() && !"_.%\"".contains(c));
    words.filter_map(move |word| {
        let (start, digits) = (word.as_ptr().addr() - text.as_ptr().addr(), word.trim_end_matches("i64"));
        let is_constant_number = ["\"][", "Constant]["].iter().any(|before| text[..start].ends_with(before));
        Some((start..start + digits.len(), digits.parse().ok().filter(|_| !is_constant_number)?))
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

#[test]
fn constants_and_their_numbers_are_not_sizes() {
    let relax = "metadata = tvm.ir.load_json(\"[4, 5]\")\ny: R.Tensor((4,)) = x + metadata[\"c\"][4]\n";
    assert_eq!(replaced(relax, |_| 1), relax.replace("(4,)", "(1,)"));
    let relay = "add(%x /* (4) */, meta[relay.Constant][4])\n#[metadata]\n[4, 5]";
    assert_eq!(replaced(relay, |_| 1), relay.replace("(4)", "(1)"));
}
