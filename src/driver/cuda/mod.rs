//! The driver trait on `cust`.
