//! The results of `irc run`, as a person or a snapshot test is given them.

use super::subject::Subject;
use super::{Console, Failure, Outcome, Verdict, run_relay};
use crate::driver::{Coverage, Results, Sample};
use crate::interp::relay::Value;
use crate::runtime::view;

/// The tensors in a run's results.
pub fn tensors(results: &[(String, Value)]) -> Results {
    let own = |(name, value): &(String, Value)| {
        value.tensors().into_iter().map(|(_, tensor)| (name.clone(), tensor)).collect::<Vec<_>>()
    };
    results.iter().flat_map(own).collect()
}

/// Prints a short view of the results, or in a snapshot test all of them.
pub fn show(subject: &Subject, sample: &Sample, results: &[(String, Value)], console: &mut Console) -> Outcome {
    let short = |(name, value): &(String, Value)| format!("{name}: {}\n", run_relay::show(value, &mut 100).trim_end());
    let short: String = results.iter().map(short).collect();
    let Some(capture) = &mut console.capture else { return console.result(&short, None) };
    let start = capture.output.len();
    for (name, value) in results {
        capture.output += &format!("{name}: ");
        write_whole(value, &mut capture.output, start)?;
        capture.output.push('\n');
    }
    capture.views.push((start..capture.output.len(), short));
    let mut coverage = Coverage::default();
    coverage.add(&subject.program, &subject.entry, sample, &tensors(results));
    capture.warnings.extend(coverage.gap().map(|gap| format!("{gap}, which shows nothing of how it was computed")));
    Ok(Verdict::Good)
}

/// Adds every element of a value to the text that begins at `start`.
fn write_whole(value: &Value, out: &mut String, start: usize) -> Result<(), Failure> {
    const MAX_BYTES: usize = 64 << 20;
    let elements = if let Value::Tensor(tensor) = value { tensor.count() } else { 0 };
    // An element takes three characters at the least.
    if out.len() - start + 3 * elements > MAX_BYTES {
        return Err(Failure::limit(format!("these results would make a snapshot of over {} MiB", MAX_BYTES >> 20)));
    }
    let (name, parts) = match value {
        Value::Tensor(tensor) => (view::whole(tensor), &[][..]),
        Value::Record(record) if !record.fields.is_empty() => {
            (record.constructor.as_deref().unwrap_or_default().to_owned(), &record.fields[..])
        }
        // A reference may hold itself, so it keeps the short view.
        _ => (run_relay::show(value, &mut 100), &[][..]),
    };
    out.push_str(&name);
    for (position, part) in parts.iter().enumerate() {
        out.push_str(if position == 0 { "(" } else { ", " });
        crate::base::with_stack(|| write_whole(part, out, start))?;
    }
    out.extend(parts.first().map(|_| ')'));
    Ok(())
}
