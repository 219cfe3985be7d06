//! Literals, casts, and the way between a value and its bits.

use super::library::{Library, computed, is_short_float, storage, unsigned};
use super::text::Text;
use crate::base::DType;
use crate::base::dtype::Class;
use crate::base::scalar::{self, Scalar};

/// The bits of a float that its type holds exactly.
pub fn float_bits(value: f64, dtype: DType) -> u64 {
    match (dtype.class, dtype.bits) {
        (Class::BFloat, _) => half::bf16::from_f64(value).to_bits().into(),
        (_, 16) => half::f16::from_f64(value).to_bits().into(),
        (_, 32) => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

impl Library {
    pub fn zero(&mut self, dtype: DType) -> Text {
        self.literal(Scalar::Int(0), dtype)
    }

    pub fn literal(&mut self, value: Scalar, dtype: DType) -> Text {
        let dtype = dtype.element();
        match scalar::cast(value, dtype) {
            Scalar::Int(value) => self.integer(value, dtype),
            Scalar::Float(value) if value.is_nan() => {
                let dtype = computed(dtype);
                let bits = self.hexadecimal(float_bits(value, dtype), dtype.bits);
                self.syntax.bit_cast(self, &bits, unsigned(dtype.bits), dtype)
            }
            Scalar::Float(value) if value.is_infinite() => {
                let size = self.syntax.infinity(self);
                let signed = if value < 0.0 { size.prefix("-") } else { size };
                if dtype.bits == 64 { signed.cast("double") } else { signed }
            }
            Scalar::Float(value) if value.fract() == 0.0 && value.abs() < 1e20 => {
                Text::name(format!("{value:.1}{}", if dtype.bits == 64 { "" } else { "f" }))
            }
            // Rust prints the shortest digits that read back to the same float.
            Scalar::Float(value) if dtype.bits == 64 => Text::name(format!("{value:?}")),
            Scalar::Float(value) => Text::name(format!("{:?}f", value as f32)),
        }
    }

    pub fn integer(&self, value: i128, dtype: DType) -> Text {
        let long = if dtype.bits == 64 { self.syntax.words().long_suffix } else { "" };
        Text::name(match dtype.class {
            _ if dtype.is_bool() => (value != 0).to_string(),
            _ if dtype.bits < 32 => value.to_string(),
            Class::UInt => format!("{value}u{long}"),
            // C reads a minus sign as an operator, and what follows it would not fit.
            _ if value == *dtype.int_range().start() => format!("({}{long} - 1)", value + 1),
            _ => format!("{value}{long}"),
        })
    }

    pub fn hexadecimal(&self, value: u64, bits: u8) -> Text {
        Text::name(format!("{value:#x}u{}", if bits == 64 { self.syntax.words().long_suffix } else { "" }))
    }

    /// The value of type `dtype` that memory holds as `held`.
    pub fn loaded(&mut self, held: Text, dtype: DType) -> Text {
        let params = format!("{} bits", self.ty(unsigned(16)));
        let mut value = match dtype.class {
            _ if dtype.is_bool() => return held.infix("!=", &Text::name(0)),
            _ if !is_short_float(dtype) => return held,
            Class::BFloat => {
                let body = |library: &mut Library| {
                    let wide = Text::name("bits").cast(library.ty(DType::UINT32)).infix("<<", &Text::name(16));
                    format!("return {};", library.syntax.bit_cast(library, &wide, DType::UINT32, DType::FLOAT32))
                };
                Text::call(&self.function("irc_from_bfloat".into(), "float", &params, body), [&held])
            }
            _ => {
                let body = |library: &mut Library| library.syntax.half_to_float(library);
                Text::call(&self.function("irc_from_half".into(), "float", &params, body), [&held])
            }
        };
        value.stored = Some(Box::new(held));
        value
    }

    /// `value` as memory holds it. A `float` is rounded on the way to a 16-bit type.
    pub fn stored(&mut self, value: Text, dtype: DType) -> Text {
        let result = self.ty(unsigned(16));
        let convert = match (&value.stored, dtype.class) {
            _ if !is_short_float(dtype) => return value,
            (Some(held), _) => return Text::clone(held),
            (_, Class::BFloat) => self.function("irc_to_bfloat".into(), result, "float x", |library| {
                let bits = library.syntax.bit_cast(library, &Text::name("x"), DType::FLOAT32, DType::UINT32);
                let rounded = "(x != x ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1u)) >> 16";
                format!("{} bits = {bits};\nreturn {rounded};", library.ty(DType::UINT32))
            }),
            _ => {
                self.function("irc_to_half".into(), result, "float x", |library| library.syntax.float_to_half(library))
            }
        };
        Text::call(&convert, [&value])
    }

    /// The result of an operation that C computed, as a value of `dtype`.
    pub fn rounded(&mut self, value: Text, dtype: DType) -> Text {
        if !is_short_float(dtype) {
            return value;
        }
        let name = format!("irc_round_{}", if dtype.class == Class::BFloat { "bfloat" } else { "half" });
        let name = self.function(name, "float", "float x", |library| {
            let held = library.stored(Text::name("x"), dtype);
            format!("return {};", library.loaded(held, dtype))
        });
        let mut rounded = Text::call(&name, [&value]);
        rounded.stored = Some(Box::new(self.stored(value.without_stored(), dtype)));
        rounded
    }

    pub fn cast(&mut self, value: Text, from: DType, to: DType) -> Text {
        let (from, to) = (from.element(), to.element());
        match () {
            _ if from == to => value,
            _ if to.is_bool() => value.infix("!=", &self.zero(from)),
            _ if from.is_float() && to.is_integer() => self.saturated(&value, computed(from), to),
            _ if is_short_float(to) => {
                // An integer that a float cannot hold is infinite as a half, but not as a bfloat.
                let rounds_twice =
                    from == DType::FLOAT64 || from.is_integer() && from.bits > 16 && to.class == Class::BFloat;
                let near = match rounds_twice {
                    true => self.rounded_to_odd(&value),
                    false => self.cast(value, from, DType::FLOAT32),
                };
                self.rounded(near, to)
            }
            _ if computed(from) == to => value.without_stored(),
            _ => value.cast(self.ty(to)),
        }
    }

    fn saturated(&mut self, value: &Text, from: DType, to: DType) -> Text {
        let (result, range) = (self.ty(to), to.int_range());
        let name = self.function(format!("irc_{from}_to_{to}"), result, &format!("{} x", self.ty(from)), |library| {
            let [least, greatest] = [*range.start(), *range.end()].map(|end| library.integer(end, to));
            let [low, high] = [*range.start(), range.end() + 1].map(|end| library.literal(Scalar::Int(end), from));
            format!("return x != x ? 0 : x <= {low} ? {least} : x >= {high} ? {greatest} : ({result})x;")
        });
        Text::call(&name, [value])
    }

    /// A float that rounds to any narrower type as the double itself would.
    fn rounded_to_odd(&mut self, value: &Text) -> Text {
        let name = self.function("irc_round_to_odd".into(), "float", "double x", |library| {
            let bits = library.syntax.bit_cast(library, &Text::name("y"), DType::FLOAT32, DType::UINT32);
            let odd = Text::name(format!("({bits} - (x < 0 ? y < x : y > x)) | 1u"));
            let odd = library.syntax.bit_cast(library, &odd, DType::UINT32, DType::FLOAT32);
            format!("float y = (float)x;\nreturn y == x || x != x ? y : {odd};")
        });
        Text::call(&name, [value])
    }

    /// The bits of `value`, as an unsigned integer of its size.
    pub fn bits_of(&mut self, value: Text, dtype: DType) -> Text {
        let (held, bits) = (self.stored(value, dtype), unsigned(dtype.bits));
        match storage(dtype) {
            own if own.is_float() => self.syntax.bit_cast(self, &held, own, bits),
            own => self.cast(held, own, bits),
        }
    }

    /// The reverse of [`Library::bits_of`].
    pub fn with_bits(&mut self, value: Text, dtype: DType) -> Text {
        let held = match (storage(dtype), unsigned(dtype.bits)) {
            (own, bits) if own.is_float() => self.syntax.bit_cast(self, &value, bits, own),
            (own, bits) => self.cast(value, bits, own),
        };
        self.loaded(held, dtype)
    }
}
