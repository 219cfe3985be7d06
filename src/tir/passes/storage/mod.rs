//! The passes that decide where allocations live, and which of them share memory.

mod in_place;
mod lifetimes;
pub mod merge_shared;
mod relocate;
pub mod reuse;
mod slots;
mod vector_types;
