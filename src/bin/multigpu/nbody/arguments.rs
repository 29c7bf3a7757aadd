//! The options of `multigpu nbody`.

use std::path::PathBuf;

use clap::{ValueEnum, value_parser};
use multigpu::nbody::file::Columns;
use multigpu::nbody::{Precision, Settings};
use serde::Serialize;

/// Keeps close pairs of the built-in sphere, whose scale is 1, within reach of the default step.
const SPHERE_SOFTENING: f64 = 0.01;

#[derive(clap::Args)]
pub struct Arguments {
    /// The bodies: a text table or an .npy array, gzipped or not [default: a Plummer sphere]
    pub file: Option<PathBuf>,
    /// How many bodies the Plummer sphere has
    #[arg(long, value_name = "N", default_value_t = 2048, conflicts_with = "file")]
    #[arg(value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..))]
    pub bodies: usize,
    /// The seed of the Plummer sphere
    #[arg(long, value_name = "S", default_value_t = 1, conflicts_with = "file")]
    pub seed: u64,
    /// How many steps to take; 0 reports the energy
    #[arg(long, value_name = "N", default_value_t = 40)]
    pub steps: u64,
    /// The length of a step; a negative one runs time backwards
    #[arg(long, value_name = "T", default_value_t = 0.001, allow_hyphen_values = true, value_parser = finite)]
    dt: f64,
    /// The Plummer softening length [default: 0 with a FILE, else 0.01]
    #[arg(long, value_name = "E", allow_hyphen_values = true, value_parser = not_negative)]
    softening: Option<f64>,
    /// The gravitational constant, in the units of the bodies
    #[arg(long, value_name = "G", default_value_t = 1.0, allow_hyphen_values = true, value_parser = not_negative)]
    gravity: f64,
    /// The arithmetic of the forces; the state and the energies are always f64
    #[arg(long, value_enum, default_value_t = Arithmetic::F64)]
    pub precision: Arithmetic,
    /// The columns of FILE, such as id,x,y,z,vx,vy,vz,m; one with any other name is ignored
    #[arg(long, value_name = "LIST", requires = "file", allow_hyphen_values = true)]
    pub columns: Option<Columns>,
    /// Write the final state: an array if the name ends in .npy, else CSV; .gz compresses
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Also write --out after every N steps
    #[arg(long, value_name = "N", requires = "out", value_parser = value_parser!(u64).range(1..))]
    pub save_every: Option<u64>,
    /// Draw the final state
    #[arg(long, value_name = "FILE.png")]
    pub picture: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Arithmetic {
    F64,
    F32,
}

impl Arguments {
    pub fn settings(&self) -> Settings {
        let default_softening = if self.file.is_some() { 0.0 } else { SPHERE_SOFTENING };
        Settings {
            dt: self.dt,
            softening: self.softening.unwrap_or(default_softening),
            gravity: self.gravity,
            precision: match self.precision {
                Arithmetic::F64 => Precision::F64,
                Arithmetic::F32 => Precision::F32,
            },
        }
    }
}

fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value: &f64| value.is_finite()).ok_or("a finite number is needed")
}

fn not_negative(text: &str) -> Result<f64, &'static str> {
    Some(finite(text)?).filter(|&value| value >= 0.0).ok_or("it cannot be negative")
}
