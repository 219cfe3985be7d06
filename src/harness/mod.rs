//! Runs commands on programs and judges what they give, for `irc test` and `irc reduce`.

mod directives;
mod expectations;
mod filecheck;
pub mod judge;
mod process;
pub mod reports;
pub mod snapshot;
mod tool;
