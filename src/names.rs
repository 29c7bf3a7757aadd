//! Names that operations can carry without counting references.

use std::collections::BTreeSet;

use parking_lot::Mutex;

/// The one copy of `name` that the process keeps.
pub(crate) fn intern(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock();
    if !names.contains(name) {
        names.insert(String::leak(name.into()));
    }
    names.get(name).expect("it was inserted")
}
