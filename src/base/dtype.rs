//! The types of scalars and vectors.

use super::Dialect;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    Int,
    /// With one bit, this is `bool`.
    UInt,
    Float,
    BFloat,
    FloatE4M3,
    FloatE5M2,
    Handle,
    Void,
}

/// How many elements a value has: `count`, times the machine's `vscale` if it is scalable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lanes {
    pub count: u16,
    pub scalable: bool,
}

impl Lanes {
    /// The most that any machine multiplies a scalable vector by.
    pub const MAX_VSCALE: i128 = 16;

    /// How many lanes there are on the machine with the longest vectors.
    pub fn most(self) -> i128 {
        i128::from(self.count) * if self.scalable { Lanes::MAX_VSCALE } else { 1 }
    }

    pub const ONE: Lanes = Lanes { count: 1, scalable: false };

    /// The lanes of a vector of `self` vectors, each of `other` lanes.
    pub fn times(self, other: Lanes) -> Option<Lanes> {
        let count = self.count.checked_mul(other.count).filter(|_| !(self.scalable && other.scalable))?;
        Some(Lanes { count, scalable: self.scalable || other.scalable })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DType {
    pub class: Class,
    pub bits: u8,
    pub lanes: Lanes,
}

impl DType {
    pub const BOOL: DType = DType::scalar(Class::UInt, 1);
    pub const INT32: DType = DType::scalar(Class::Int, 32);
    pub const INT64: DType = DType::scalar(Class::Int, 64);
    pub const UINT32: DType = DType::scalar(Class::UInt, 32);
    pub const UINT64: DType = DType::scalar(Class::UInt, 64);
    pub const FLOAT32: DType = DType::scalar(Class::Float, 32);
    pub const FLOAT64: DType = DType::scalar(Class::Float, 64);
    pub const HANDLE: DType = DType::scalar(Class::Handle, 64);
    pub const VOID: DType = DType::scalar(Class::Void, 0);

    /// The spellings offered when a name is not a type.
    pub const COMMON_NAMES: &[&str] = &[
        "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32",
        "float64", "bfloat16", "handle",
    ];

    pub const fn scalar(class: Class, bits: u8) -> DType {
        DType { class, bits, lanes: Lanes::ONE }
    }

    pub fn parse(name: &str) -> Option<DType> {
        const CLASSES: &[(&str, Class, u8)] = &[
            ("float8_e4m3fn", Class::FloatE4M3, 8),
            ("float8_e5m2", Class::FloatE5M2, 8),
            ("float", Class::Float, 32),
            ("int", Class::Int, 32),
            ("uint", Class::UInt, 32),
            ("bool", Class::UInt, 1),
            ("bfloat", Class::BFloat, 16),
            ("handle", Class::Handle, 64),
            ("e4m3_float", Class::FloatE4M3, 8),
            ("e5m2_float", Class::FloatE5M2, 8),
        ];
        if name == "void" || name.is_empty() {
            return Some(DType::VOID);
        }
        let (rest, class, usual_bits) =
            CLASSES.iter().find_map(|&(prefix, class, bits)| Some((name.strip_prefix(prefix)?, class, bits)))?;
        let (bits, lanes) = rest.split_once('x').map_or((rest, None), |(bits, lanes)| (bits, Some(lanes)));
        let number = |text: &str| text.parse::<u16>().ok().filter(|&n| n > 0 && !text.starts_with('+'));
        let bits = if bits.is_empty() { usual_bits } else { u8::try_from(number(bits)?).ok()? };
        let valid = match class {
            Class::Int | Class::UInt if usual_bits > 1 => bits <= 64,
            Class::Float => matches!(bits, 16 | 32 | 64),
            _ => bits == usual_bits,
        };
        let lanes = match lanes.map(|lanes| (lanes, lanes.strip_prefix("vscalex"))) {
            None => Lanes::ONE,
            Some((_, Some(factor))) => Lanes { count: number(factor)?, scalable: true },
            Some((count, None)) => Lanes { count: number(count)?, scalable: false },
        };
        valid.then_some(DType { class, bits, lanes })
    }

    pub fn with_lanes(self, lanes: Lanes) -> DType {
        DType { lanes, ..self }
    }

    pub fn element(self) -> DType {
        self.with_lanes(Lanes::ONE)
    }

    /// The type that memory holds for this one: a `bool` takes a byte.
    pub fn stored(self) -> DType {
        if self == DType::BOOL { DType::scalar(Class::Int, 8) } else { self }
    }

    pub fn is_scalar(self) -> bool {
        self.lanes == Lanes::ONE
    }

    pub fn is_bool(self) -> bool {
        self.element() == DType::BOOL
    }

    /// Signed, unsigned or `bool`.
    pub fn is_integer(self) -> bool {
        matches!(self.class, Class::Int | Class::UInt)
    }

    pub fn is_float(self) -> bool {
        matches!(self.class, Class::Float | Class::BFloat | Class::FloatE4M3 | Class::FloatE5M2)
    }

    pub fn is_number(self) -> bool {
        self.is_integer() || self.is_float()
    }

    pub fn is_handle(self) -> bool {
        self.class == Class::Handle
    }

    /// The bytes that one value takes in memory, counting `vscale` as 1.
    pub fn bytes(self) -> i128 {
        (i128::from(self.bits) * i128::from(self.lanes.count) + 7) / 8
    }

    /// The least and greatest values of an integer type.
    pub fn int_range(self) -> std::ops::RangeInclusive<i128> {
        match self.class {
            Class::Int => -(1 << (self.bits - 1))..=(1 << (self.bits - 1)) - 1,
            _ => 0..=(1 << self.bits) - 1,
        }
    }

    /// The greatest finite value of a float type.
    pub fn float_max(self) -> f64 {
        match (self.class, self.bits) {
            (Class::FloatE4M3, _) => 448.0,
            (Class::FloatE5M2, _) => 57344.0,
            (Class::BFloat, _) => half::bf16::MAX.into(),
            (_, 16) => half::f16::MAX.into(),
            (_, 32) => f32::MAX.into(),
            _ => f64::MAX,
        }
    }
}

impl DType {
    /// Its name in a dialect of TVMScript.
    pub fn spelled(self, dialect: Dialect) -> impl fmt::Display {
        Spelled(self, dialect)
    }
}

struct Spelled(DType, Dialect);

impl fmt::Display for Spelled {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Spelled(dtype, dialect) = *self;
        match dtype.class {
            _ if dtype == DType::BOOL => f.write_str("bool"),
            Class::Void => f.write_str("void"),
            Class::Handle => f.write_str("handle"),
            Class::Int => write!(f, "int{}", dtype.bits),
            Class::UInt => write!(f, "uint{}", dtype.bits),
            Class::Float => write!(f, "float{}", dtype.bits),
            Class::BFloat => f.write_str("bfloat16"),
            Class::FloatE4M3 if dialect == Dialect::Tirx => f.write_str("float8_e4m3fn"),
            Class::FloatE5M2 if dialect == Dialect::Tirx => f.write_str("float8_e5m2"),
            Class::FloatE4M3 => f.write_str("e4m3_float8"),
            Class::FloatE5M2 => f.write_str("e5m2_float8"),
        }?;
        match dtype.lanes {
            Lanes::ONE => Ok(()),
            Lanes { count, scalable: true } => write!(f, "xvscalex{count}"),
            Lanes { count, scalable: false } => write!(f, "x{count}"),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Spelled(*self, Dialect::Tir).fmt(f)
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_back() {
        for name in ["bool", "uint1x4", "int4", "float16x8", "int32xvscalex4", "e5m2_float8x2", "void"] {
            assert_eq!(DType::parse(name).unwrap().to_string(), name);
        }
        for name in ["float31", "int0", "int65", "int32x0", "int32x", "bool8", "int+8", "floaty"] {
            assert_eq!(DType::parse(name), None, "{name}");
        }
    }
}
