//! What each dialect can say. Both are read to one IR, which is a little wider than either.

mod fit;
mod fragments;
mod limits;

pub use fit::fitted;
pub use limits::unsayable;
