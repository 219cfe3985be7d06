//! Runs commands on programs and judges what they give, for `irc test`, `irc reduce` and `irc bisect`.

mod directives;
mod expectations;
mod filecheck;
pub mod judge;
mod process;
pub mod reports;
pub mod snapshot;
pub mod supervise;
mod tool;
