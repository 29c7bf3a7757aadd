//! Which rank drives which GPUs.

use super::communicator::{Communicator, failure};
use crate::{Error, Result, Split, driver};

/// The spec of this rank's devices. `all` and `auto` are shared out, and any other stands as it is.
pub(super) fn own_spec(wire: &Communicator, spec: &str) -> Result<String> {
    let is_shared = ["all", "auto"].iter().any(|word| spec.trim().eq_ignore_ascii_case(word));
    let visible = match is_shared.then(|| driver::select(spec)) {
        Some(Ok(found)) if found.fallback.is_none() => {
            Vec::from_iter(found.driver.topology().devices.iter().map(|it| &*it.uuid)).join(",")
        }
        // Opening gives the error, after the other ranks have had their answer.
        _ => String::new(),
    };
    let all = wire.all_gather(visible.as_bytes())?;
    if visible.is_empty() {
        return Ok(spec.into());
    }
    share(&Vec::from_iter(all.iter().map(|list| String::from_utf8_lossy(list))), wire.rank)
}

/// A UUID names one GPU in the world. So the ranks that list the same ones are on one node, and a
/// rank that a batch system has given GPUs of its own keeps them all.
fn share(lists: &[impl AsRef<str>], rank: usize) -> Result<String, Error> {
    let (own, others) = (lists[rank].as_ref(), || lists.iter().map(AsRef::as_ref));
    let gpus: Vec<&str> = own.split(',').collect();
    if others().any(|other| other != own && other.split(',').any(|gpu| gpus.contains(&gpu))) {
        return Err(failure(
            "ranks of one node see different GPUs, and some the same: name each rank's devices",
        ));
    }
    let rivals = others().filter(|&other| other == own).count();
    if rivals > gpus.len() {
        let count = gpus.len();
        return Err(failure(format!(
            "{rivals} ranks cannot share out the {count} GPUs of a node: start at most one rank a GPU"
        )));
    }
    let (lengths, place) = (
        Split::even().lengths(gpus.len(), rivals)?,
        others().take(rank).filter(|&it| it == own).count(),
    );
    Ok(gpus[lengths[..place].iter().sum()..][..lengths[place]].join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_gpu_goes_to_one_rank() {
        let lists = ["a,b,c", "d,e", "a,b,c", "f,g", "d,e"];
        assert_eq!(
            [0, 1, 2, 3, 4].map(|rank| share(&lists, rank).unwrap()),
            ["a,b", "d", "c", "f,g", "e"]
        );
        assert!(share(&["a", "a"], 0).unwrap_err().to_string().contains("2 ranks cannot share"));
        assert!(
            share(&["a,b", "b"], 1).unwrap_err().to_string().contains("name each rank's devices")
        );
    }
}
