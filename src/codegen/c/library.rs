//! The names of types, and the definitions that come before the kernels. Each is written when first used.

use super::syntax::{Syntax, VECTOR_BYTES};
use super::text::Pointee;
use crate::base::DType;
use crate::base::dtype::Class;
use indexmap::IndexMap;
use rustc_hash::FxHashSet;

pub fn unsigned(bits: u8) -> DType {
    DType::scalar(Class::UInt, bits)
}

/// Whether C has a type for each lane of this one.
pub fn is_supported(dtype: DType) -> bool {
    match dtype.class {
        Class::Int | Class::UInt => dtype.is_bool() || matches!(dtype.bits, 8 | 16 | 32 | 64),
        Class::Float | Class::BFloat => true,
        Class::Handle | Class::Void => dtype.is_scalar(),
        Class::FloatE4M3 | Class::FloatE5M2 => false,
    }
}

/// `float16` or `bfloat16`.
pub fn is_short_float(dtype: DType) -> bool {
    dtype.is_float() && dtype.bits == 16
}

/// The type as which memory holds each lane.
pub fn storage(dtype: DType) -> DType {
    if is_short_float(dtype) { unsigned(16) } else { dtype.element().stored() }
}

/// The type in which C computes with each lane.
pub fn computed(dtype: DType) -> DType {
    if is_short_float(dtype) { DType::FLOAT32 } else { dtype.element() }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| word.starts_with("irc_"))
}

pub struct Library {
    pub syntax: &'static dyn Syntax,
    /// The bytes that an array is aligned to, if it needs more than its elements do.
    pub array_align: i128,
    /// By name, each after those that it uses.
    definitions: IndexMap<String, String>,
}

impl Library {
    pub fn new(syntax: &'static dyn Syntax) -> Library {
        Library { syntax, array_align: VECTOR_BYTES, definitions: IndexMap::new() }
    }

    /// What ends the declaration of an aligned array.
    pub fn aligned(&self) -> String {
        (self.syntax.words().aligned)(self.array_align)
    }

    /// The definitions that `code` needs. A value may have been worked out and then not written.
    pub fn into_definitions(self, code: &[String]) -> Vec<String> {
        let mut named: FxHashSet<&str> = code.iter().flat_map(|text| words(text)).collect();
        let mut needed = Vec::new();
        for (name, text) in self.definitions.iter().rev() {
            if !name.starts_with("irc_") || named.contains(&**name) {
                named.extend(words(text));
                needed.push(text.clone());
            }
        }
        needed.reverse();
        needed
    }

    /// The C type of one lane of a number.
    pub fn ty(&self, dtype: DType) -> &'static str {
        let size = usize::from(dtype.bits.clamp(8, 64).ilog2() as u8 - 3);
        match dtype.class {
            _ if dtype.is_bool() => "bool",
            Class::Int => self.syntax.words().integers[0][size],
            Class::UInt => self.syntax.words().integers[1][size],
            Class::Handle | Class::Void => "void",
            _ if dtype.bits == 64 => "double",
            _ => "float",
        }
    }

    pub fn pointer_type(&self, pointee: Pointee) -> String {
        self.pointer_to(self.ty(pointee.element), pointee)
    }

    /// A pointer like one to `pointee`, but with another element type.
    pub fn pointer_to(&self, element: &str, pointee: Pointee) -> String {
        let volatile = if pointee.is_volatile { "volatile " } else { "" };
        format!("{volatile}{}{element}*", self.syntax.qualifier(pointee.space))
    }

    /// The same type as `element`, through which memory of any other type may be read and written.
    pub fn aliasing(&mut self, element: DType) -> String {
        let (name, ty) = (format!("irc_aliased_{element}"), self.ty(element));
        self.define(name.clone(), |_| format!("typedef {ty} __attribute__((may_alias)) {name};\n"))
    }

    /// Gives `name` back, once it is defined.
    pub fn define(&mut self, name: String, text: impl FnOnce(&mut Library) -> String) -> String {
        if !self.definitions.contains_key(&name) {
            let text = text(self);
            self.definitions.insert(name.clone(), text);
        }
        name
    }

    /// Defines a helper function. The lines of `body` are not indented.
    pub fn function(
        &mut self,
        name: String,
        result: &str,
        params: &str,
        body: impl FnOnce(&mut Library) -> String,
    ) -> String {
        self.define(name.clone(), |library| {
            let indented = |line: &str| format!("{}{line}\n", if line.starts_with('#') { "" } else { "    " });
            let body: String = body(library).lines().map(indented).collect();
            format!("{}inline {result} {name}({params}) {{\n{body}}}\n", library.syntax.words().device_function)
        })
    }

    /// The name of a function of C's maths library, for this type.
    pub fn maths(&self, name: &str, dtype: DType) -> String {
        format!("{name}{}", if dtype.bits == 64 { "" } else { self.syntax.words().float_suffix })
    }
}
