//! The types of registers, variables and instructions.

/// How bits are understood.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    /// IEEE 754.
    Float,
    /// bfloat16: the upper half of an `f32`.
    Brain,
}

/// A type such as `.s32` or `.f16x2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub kind: Kind,
    /// The width of one value.
    pub bits: u8,
    /// Whether two values are packed side by side.
    pub pair: bool,
}

impl Type {
    pub const PRED: Type = Type::new(Kind::Predicate, 1);
    pub const U32: Type = Type::new(Kind::Unsigned, 32);
    pub const S32: Type = Type::new(Kind::Signed, 32);
    pub const U64: Type = Type::new(Kind::Unsigned, 64);
    pub const S64: Type = Type::new(Kind::Signed, 64);
    pub const F16: Type = Type::new(Kind::Float, 16);
    pub const F32: Type = Type::new(Kind::Float, 32);
    pub const F64: Type = Type::new(Kind::Float, 64);

    pub const fn new(kind: Kind, bits: u8) -> Type {
        Type { kind, bits, pair: false }
    }

    /// The type with this name, which has no leading dot.
    pub fn named(name: &str) -> Option<Type> {
        let (name, pair) = name.strip_suffix("x2").map_or((name, false), |name| (name, true));
        let (kind, bits) = match name {
            "pred" => (Kind::Predicate, 1),
            "bf16" => (Kind::Brain, 16),
            "b128" => (Kind::Bits, 128),
            "b8" | "b16" | "b32" | "b64" => (Kind::Bits, name[1..].parse().ok()?),
            "u8" | "u16" | "u32" | "u64" => (Kind::Unsigned, name[1..].parse().ok()?),
            "s8" | "s16" | "s32" | "s64" => (Kind::Signed, name[1..].parse().ok()?),
            "f16" | "f32" | "f64" => (Kind::Float, name[1..].parse().ok()?),
            _ => return None,
        };
        (!pair || bits == 16 || name == "f32").then_some(Type { kind, bits, pair })
    }

    pub fn bytes(self) -> usize {
        usize::from(self.bits).div_ceil(8) << u8::from(self.pair)
    }

    pub fn is_float(self) -> bool {
        matches!(self.kind, Kind::Float | Kind::Brain)
    }

    pub fn is_signed(self) -> bool {
        self.kind == Kind::Signed
    }
}
