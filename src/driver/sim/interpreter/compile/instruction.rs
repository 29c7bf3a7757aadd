//! An instruction whose modifiers are taken one by one. One that is left over is refused.

use smallvec::SmallVec;

use crate::driver::sim::interpreter::math::{Rounding, Style};
use crate::ptx::syntax::{self, Operand};
use crate::ptx::{Kind, Type};

/// The error is the reason why a statement is refused.
pub(super) type Lowered<T = ()> = Result<T, String>;

pub(super) struct Instruction<'a> {
    pub opcode: &'a str,
    modifiers: SmallVec<&'a str, 8>,
    pub operands: &'a [Operand<'a>],
}

impl<'a> Instruction<'a> {
    pub fn new(syntax: &'a syntax::Instruction<'a>) -> Instruction<'a> {
        let mut words = syntax.name.split('.');
        let opcode = words.next().unwrap_or_default();
        Instruction { opcode, modifiers: words.collect(), operands: &syntax.operands }
    }

    /// Takes the first modifier that `meaning` knows.
    pub fn take<T>(&mut self, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let mut modifiers = self.modifiers.iter().enumerate();
        let (at, found) = modifiers.find_map(|(at, word)| Some((at, meaning(word)?)))?;
        self.modifiers.remove(at);
        Some(found)
    }

    pub fn has(&mut self, modifier: &str) -> bool {
        self.has_any(&[modifier])
    }

    pub fn has_any(&mut self, modifiers: &[&str]) -> bool {
        self.take(|word| modifiers.contains(&word).then_some(())).is_some()
    }

    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take(|word| choices.iter().find(|(name, _)| *name == word).map(|&(_, value)| value))
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[(&str, T)]) -> Lowered<T> {
        self.choice(choices).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("`.{name}`")).collect();
            format!("it needs one of {}", names.join(", "))
        })
    }

    /// Takes the next type, which `is_allowed` must accept.
    pub fn ty(&mut self, is_allowed: impl Fn(Type) -> bool) -> Lowered<Type> {
        let ty = self.take(Type::named).filter(|&ty| ty.bytes() <= 8 && is_allowed(ty));
        ty.ok_or_else(|| "the simulator does not know it with these types".into())
    }

    pub fn clamps(&mut self) -> Lowered<bool> {
        self.one_of(&[("clamp", true), ("wrap", false)])
    }

    pub fn is_float(&self) -> bool {
        self.modifiers.iter().filter_map(|word| Type::named(word)).any(Type::is_float)
    }

    pub fn style(&mut self) -> Style {
        use Rounding::{Down, Nearest, Up, Zero};
        let whole = self.choice(&[("rni", Nearest), ("rzi", Zero), ("rmi", Down), ("rpi", Up)]);
        let rounding = self.choice(&[("rn", Nearest), ("rz", Zero), ("rm", Down), ("rp", Up)]);
        Style {
            rounding: whole.or(rounding).unwrap_or_default(),
            whole: whole.is_some(),
            flush: self.has("ftz"),
            saturate: self.has("sat"),
            relu: self.has("relu"),
            finite: false,
        }
    }

    pub fn exactly<const N: usize>(&self) -> Lowered<&'a [Operand<'a>; N]> {
        self.operands.try_into().map_err(|_| self.wrong_count(N))
    }

    pub fn wrong_count(&self, wanted: usize) -> String {
        format!("it takes {wanted} operands, not {}", self.operands.len())
    }

    pub fn ignore_modifiers(&mut self) {
        self.modifiers.clear();
    }

    pub fn finish(self) -> Lowered {
        match self.modifiers.first() {
            Some(word) => Err(format!("the simulator does not know `.{word}` here")),
            None => Ok(()),
        }
    }

    pub fn why_unknown(&self) -> String {
        let family = match self.opcode {
            "tex" | "tld4" | "txq" | "istypep" => "textures",
            "suld" | "sust" | "sured" | "suq" => "surfaces",
            "wmma" | "mma" | "wgmma" | "ldmatrix" | "stmatrix" | "movmatrix" | "tcgen05" => {
                "tensor cores"
            }
            "mapa" | "getctarank" | "clusterlaunchcontrol" => "clusters",
            "tensormap" => "bulk copies",
            "multimem" => "multicast memory",
            _ => return "the simulator does not know this instruction".into(),
        };
        format!("the simulator has no {family}")
    }
}

pub(super) fn is_integer(ty: Type) -> bool {
    matches!(ty.kind, Kind::Bits | Kind::Unsigned | Kind::Signed)
}

/// An integer that is not a pair.
pub(super) fn is_whole(ty: Type) -> bool {
    is_integer(ty) && !ty.pair
}

pub(super) fn is_word(ty: Type) -> bool {
    is_whole(ty) && ty.bits == 32
}

pub(super) fn is_data(ty: Type) -> bool {
    ty != Type::PRED
}

/// The type of the same size that says nothing about meaning.
pub(super) fn bits_of(ty: Type) -> Type {
    if ty == Type::PRED { ty } else { Type::new(Kind::Bits, 8 * ty.bytes() as u8) }
}
