//! How a system is moved on.

use super::Error;

/// The arithmetic of the forces. The state and the energies are always `f64`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    /// Right to 13 digits or more.
    #[default]
    F64,
    /// About twice as fast, and right to five or six digits. Close pairs still get `f64`.
    F32,
}

/// How a [`System`](super::System) is moved on, in the units of its bodies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// The length of a step. A negative one runs time backwards. The default is 0.001.
    pub dt: f64,
    /// The Plummer softening length. The default is 0.
    pub softening: f64,
    /// The gravitational constant. The default is 1.
    pub gravity: f64,
    /// The arithmetic of the forces.
    pub precision: Precision,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings { dt: 0.001, softening: 0.0, gravity: 1.0, precision: Precision::F64 }
    }
}

impl Settings {
    pub(super) fn check(&self) -> Result<(), Error> {
        let is_size = |value: f64| value.is_finite() && value >= 0.0;
        let checks = [
            (self.dt.is_finite(), "the length of a step must be finite"),
            (is_size(self.softening), "the softening must be finite and not negative"),
            (is_size(self.gravity), "gravity must be finite and not negative"),
        ];
        checks.iter().try_for_each(|&(holds, rule)| holds.then_some(()).ok_or(Error::Setting(rule)))
    }
}
