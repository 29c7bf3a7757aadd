//! Why a system cannot be made or moved on.

use super::MAX_BODIES;

/// Why a [`System`](super::System) cannot be made or moved on. Bodies are counted from 0.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There are no bodies, or more than [`MAX_BODIES`].
    #[error("a system can have 1 to {MAX_BODIES} bodies, not {0}")]
    Count(usize),

    /// The devices cannot hold the bodies.
    #[error(
        "{bodies} bodies need {} MiB of memory on the card of device {device}, which has {} MiB",
        needed.div_ceil(1 << 20),
        available >> 20
    )]
    TooLarge {
        /// How many there are.
        bodies: usize,
        /// A device on the card that is too small.
        device: usize,
        /// In bytes.
        needed: u64,
        /// All of the card's memory, in bytes.
        available: u64,
    },

    /// A setting is out of range.
    #[error("{0}")]
    Setting(&'static str),

    /// The body with this index has a negative mass, or a number that is not finite.
    #[error("body {0} has a negative mass or a number that is not finite")]
    Body(usize),

    /// Two bodies are at one place, and there is no softening.
    #[error("bodies {first} and {second} are at the same place, and there is no softening")]
    Coincident {
        /// The first body that shares its place.
        first: usize,
        /// The next body there.
        second: usize,
    },

    /// A force, velocity or position left the range of numbers. The state is lost.
    #[error("{}", describe(*step))]
    NotFinite {
        /// The step in which it happened, counted from 1, or 0 for the forces at the start.
        step: u64,
    },

    /// The energy is out of the range of numbers.
    #[error("the energy is not finite: use other units, or more softening")]
    Energy,

    /// The runtime failed.
    #[error(transparent)]
    Runtime(#[from] crate::Error),
}

fn describe(step: u64) -> String {
    match step {
        0 => "the forces at the start are not finite: use more softening, or other units".into(),
        _ => format!(
            "the state is not finite after step {step}: use more softening, or a shorter step"
        ),
    }
}
