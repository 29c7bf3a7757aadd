//! How an array is cut into shards.

use crate::error::{Error, Result};

/// How an array is cut into a shard a device.
///
/// ```
/// # use multigpu::Split;
/// assert_eq!(Split::even().lengths(10, 3)?, [4, 3, 3]);
/// assert_eq!(Split::by_weight([1.0, 3.0]).in_rows(100).lengths(800, 2)?, [200, 600]);
/// # Ok::<(), multigpu::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Split {
    weights: Option<Vec<f64>>,
    row_len: usize,
}

impl Split {
    /// Into shards that differ by at most one element, or one row.
    pub fn even() -> Split {
        Split { weights: None, row_len: 1 }
    }

    /// In proportion to a weight for each device. A weight of zero gives an empty shard.
    pub fn by_weight(weights: impl IntoIterator<Item = f64>) -> Split {
        Split { weights: Some(weights.into_iter().collect()), row_len: 1 }
    }

    /// Only between rows of this many elements. The last row may be short.
    pub fn in_rows(self, row_len: usize) -> Split {
        Split { row_len, ..self }
    }

    /// The lengths of the shards that `len` elements make on this many devices.
    pub fn lengths(&self, len: usize, devices: usize) -> Result<Vec<usize>> {
        let weights = self.weights.clone().unwrap_or_else(|| vec![1.0; devices]);
        if weights.len() != devices {
            return Err(Error::invalid(format!(
                "{} weights do not fit {devices} devices",
                weights.len()
            )));
        }
        let total: f64 = weights.iter().sum();
        if !(total.is_finite() && total > 0.0 && weights.iter().all(|&weight| weight >= 0.0)) {
            return Err(Error::invalid("weights must be finite, not negative, and not all zero"));
        }
        if self.row_len == 0 {
            return Err(Error::invalid("a row must have at least one element"));
        }

        // In whole numbers, so that the shares add up at any length.
        let parts: Vec<u128> =
            weights.iter().map(|w| (w / total * 2f64.powi(53)) as u128).collect();
        let (rows, whole) = (len.div_ceil(self.row_len) as u128, parts.iter().sum::<u128>());
        let mut shares: Vec<u128> = parts.iter().map(|part| rows * part / whole).collect();
        let mut by_remainder: Vec<usize> = (0..devices).collect();
        by_remainder.sort_by_key(|&device| std::cmp::Reverse(rows * parts[device] % whole));
        let spare = rows - shares.iter().sum::<u128>();
        by_remainder.iter().take(spare as usize).for_each(|&device| shares[device] += 1);

        let mut left = len;
        let lengths = shares.into_iter().map(|share| {
            let length = (share as usize).saturating_mul(self.row_len).min(left);
            left -= length;
            length
        });
        Ok(lengths.collect())
    }
}
