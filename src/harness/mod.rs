//! Runs commands on programs and judges what they give, for `irc test` and `irc reduce`.

mod expectations;
pub mod judge;
pub mod snapshot;
