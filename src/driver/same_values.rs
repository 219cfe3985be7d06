//! Runs two programs on the same inputs and compares their results, for `irc diff --values`.

use super::{
    Coverage, Error, Job, Result, Results, Runner, Sample, Subject, Timer, Tolerance, compare, compare_on, results,
};
use crate::base::text::count;
use crate::base::{Code, Diagnostic};
use crate::runtime::random::Spread;

/// The small and the varied sample, and for open sizes one that fills whole tiles and one with a single element.
fn samples(subject: &Subject) -> Vec<Sample> {
    let mut samples = vec![subject.suited(Spread::Small)];
    samples.extend(subject.missing().next().map(|_| subject.suited(Spread::Wide)));
    if subject.open_shapes(&samples[0]).is_some() {
        samples.extend([128, 1].into_iter().filter_map(|size| subject.with_sizes(size)));
    }
    samples
}

/// The results, or else the program's errors.
fn run((job, subject): (&Job, &Subject), sample: &Sample) -> Result<std::result::Result<Results, Vec<Diagnostic>>> {
    let (module, inputs, timer, mut found) =
        (subject.module.clone(), subject.inputs(sample), &mut Timer::start(1), Vec::new());
    let outputs = match job.target {
        Some(_) => job.run(module, inputs, timer, &mut Runner::new(&mut found)),
        None => job.interpret(module, inputs, None, timer, &mut Runner::new(&mut found)),
    };
    found.retain(Diagnostic::is_error);
    match outputs {
        Err(Error::Rejected) => Ok(Err(found)),
        outputs => Ok(Ok(results::tensors(&outputs?))),
    }
}

/// What was compared, and the diagnostics, which have an error unless the two agree. The second must have the first
/// one's names, and the inputs are made up for the first.
pub fn compare_values(first: (&Job, &Subject), second: (&Job, &Subject)) -> Result<(String, Vec<Diagnostic>)> {
    let (subject, mut coverage) = (first.1, Coverage::default());
    let difference = |message: String| {
        Diagnostic::error(Code::Difference, subject.span, message)
            .here("the first program")
            .label(second.1.span, "the second")
    };
    let is_half = [subject, second.1].iter().any(|own| Tolerance::of(&own.module) == Tolerance::HalfRounding);
    let tolerance = if is_half { Tolerance::HalfRounding } else { Tolerance::Rounding };
    let (mut agreed, mut skipped, mut refusal, mut is_exact) = (Vec::new(), Vec::new(), Vec::new(), true);
    for sample in samples(subject) {
        let shapes = subject.open_shapes(&sample);
        let with_shapes = |found: Diagnostic| {
            shapes.iter().fold(found, |own, shapes| own.note(format!("the made-up shapes were {shapes}")))
        };
        let is_refusal = |errors: &[Diagnostic]| {
            errors.iter().all(|own| matches!(own.code, Code::AssertionFailed | Code::LimitExceeded))
        };
        match (run(first, &sample)?, run(second, &sample)?) {
            (Ok(old), Ok(new)) => {
                if let Err(how) = compare_on(&sample, &old, &new, tolerance) {
                    return Ok((
                        String::new(),
                        vec![with_shapes(difference(format!("the second program gives other values: {how}")))],
                    ));
                }
                is_exact &= compare(&old, &new, Tolerance::Exact).is_ok();
                coverage.add(&subject.module, &subject.entry, &sample, &old);
                agreed.push(shapes);
            }
            (Ok(_), Err(errors)) | (Err(errors), Ok(_)) if !is_refusal(&errors) => {
                return Ok((
                    String::new(),
                    errors
                        .into_iter()
                        .map(|own| with_shapes(own.note("the other program runs on these inputs")))
                        .collect(),
                ));
            }
            // A program may rule these sizes out, and if both fail the inputs suit neither.
            (Err(errors), _) | (_, Err(errors)) => {
                skipped.push(format!(
                    "Not compared{}: {}\n",
                    shapes.as_ref().map_or(String::new(), |own| format!(" at {own}")),
                    errors.first().map_or("", |own| &own.message)
                ));
                refusal = if refusal.is_empty() { errors.into_iter().map(with_shapes).collect() } else { refusal };
            }
        }
    }
    skipped.extend(coverage.gap().map(|gap| format!("Not compared: {gap}\n")));
    if !coverage.has_evidence() {
        refusal.push(
            difference("nothing was compared".to_owned()).help("give inputs that suit the programs with `--inputs`"),
        );
        return Ok((skipped.concat(), refusal));
    }
    let sizes = String::from_iter(agreed.iter().flatten().map(|shapes| format!("  {shapes}\n")));
    let how = if is_exact { "give the same values" } else { "agree, up to rounding," };
    Ok((format!("The two {how} on {} of inputs.\n{sizes}{}", count(agreed.len(), "set"), skipped.concat()), Vec::new()))
}
