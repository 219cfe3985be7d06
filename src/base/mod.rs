//! What both languages share: places in files, diagnostics, data types, targets and arithmetic.

pub mod annotations;
pub mod diagnostic;
mod dialect;
pub mod dtype;
pub mod index;
pub mod links;
pub mod memory;
pub mod names;
pub mod ndarray;
mod order;
pub mod pass;
pub mod render;
pub mod scalar;
mod scoped;
pub mod source;
pub mod target;
mod target_tag;
pub mod tensor;
pub mod text;
mod vector_unit;

pub use diagnostic::{Code, Diagnostic, Difference, Edit, Fix, Severity};
pub use dialect::Dialect;
pub use dtype::DType;
pub use index::Index;
pub use order::callees_first;
pub use scoped::ScopedMap;
pub use source::{SourceFile, Sources, Span};
pub use target::Target;
pub use tensor::Tensor;
pub use vector_unit::VectorUnit;

/// Has serde write a type as its name and read it back, so that a saved file does not depend on any order in the code.
macro_rules! saved_by_name {
    ($type:ty, $name:expr, $named:expr) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.collect_str(&$name(*self))
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let name = String::deserialize(input)?;
                $named(&name).ok_or_else(|| serde::de::Error::custom(format!("nothing is named {name:?}")))
            }
        }
    };
}
pub(crate) use saved_by_name;

saved_by_name!(Code, Code::name, Code::from_name);
saved_by_name!(DType, std::convert::identity, DType::parse);

/// Runs `work`, first moving to a new piece of stack if little of this one is left.
///
/// Every function that recurses over a tree calls this, so the depth of a user's program never
/// depends on the size of the calling thread's stack.
#[inline]
pub fn with_stack<R>(work: impl FnOnce() -> R) -> R {
    stacker::maybe_grow(192 * 1024, 4 * 1024 * 1024, work)
}
