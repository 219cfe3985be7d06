//! The text of `irc explain`. The tests run the examples in each page.

use crate::base::Code;

/// Markdown: what the diagnostic means, a program that has it, and the same program corrected.
pub fn explanation(code: Code) -> &'static str {
    match code {
        Code::SyntaxError => include_str!("explain/syntax-error.md"),
        Code::UndefinedName => include_str!("explain/undefined-name.md"),
        Code::DuplicateName => include_str!("explain/duplicate-name.md"),
        Code::TypeMismatch => include_str!("explain/type-mismatch.md"),
        Code::BadArgument => include_str!("explain/bad-argument.md"),
        Code::Misplaced => include_str!("explain/misplaced.md"),
        Code::DivisionByZero => include_str!("explain/division-by-zero.md"),
        Code::UnboundHostAccess => include_str!("explain/unbound-host-access.md"),
        Code::GpuLimit => include_str!("explain/gpu-limit.md"),
        Code::InvalidLaunch => include_str!("explain/invalid-launch.md"),
        Code::MissingTarget => include_str!("explain/missing-target.md"),
        Code::MissingPass => include_str!("explain/missing-pass.md"),
        Code::DeviceConflict => include_str!("explain/device-conflict.md"),
        Code::MissingMetadata => include_str!("explain/missing-metadata.md"),
        Code::NoMatch => include_str!("explain/no-match.md"),
        Code::OutOfBounds => include_str!("explain/out-of-bounds.md"),
        Code::AssertionFailed => include_str!("explain/assertion-failed.md"),
        Code::DataRace => include_str!("explain/data-race.md"),
        Code::DivergentBarrier => include_str!("explain/divergent-barrier.md"),
        Code::UninitializedRead => include_str!("explain/uninitialized-read.md"),
        Code::NotFinite => include_str!("explain/not-finite.md"),
        Code::InvalidBlock => include_str!("explain/invalid-block.md"),
        Code::InvalidSchedule => include_str!("explain/invalid-schedule.md"),
        Code::Unused => include_str!("explain/unused.md"),
        Code::LostAssignment => include_str!("explain/lost-assignment.md"),
        Code::Misspelling => include_str!("explain/misspelling.md"),
        Code::Unsupported => include_str!("explain/unsupported.md"),
        Code::LimitExceeded => include_str!("explain/limit-exceeded.md"),
        Code::Difference => include_str!("explain/difference.md"),
    }
}
