//! The driver trait on `cust`.

use std::sync::Arc;

use super::Driver;
use super::spec::Request;
use crate::error::{Error, Result};

pub(super) fn select(_spec: &str, _requests: Option<&[Request]>) -> Result<Arc<dyn Driver>> {
    Err(Error::NoGpu { reason: "the CUDA driver is not written yet".into() })
}
