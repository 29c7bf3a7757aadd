//! Which card each item of a spec means, and how it is to be used.

use crate::driver::spec::{CardName, Request, Slices, within_limit};

#[derive(Debug, PartialEq)]
pub(super) enum Part<'a> {
    Whole,
    /// One of several separate contexts.
    Context,
    Slices(&'a Slices),
}

/// The ordinal of each request's card. Without requests, every card.
pub(super) fn resolve<'a>(
    requests: Option<&'a [Request]>,
    uuids: &[String],
) -> Result<Vec<(usize, Part<'a>)>, String> {
    let Some(requests) = requests else {
        return Ok((0..within_limit(uuids.len())?).map(|card| (card, Part::Whole)).collect());
    };
    let cards = requests.iter().map(|request| find(&request.card, uuids));
    let cards = cards.collect::<Result<Vec<_>, _>>()?;
    let parts = requests.iter().zip(&cards).map(|(request, &card)| {
        let is_repeated = cards.iter().filter(|&&other| other == card).count() > 1;
        match (&request.slices, is_repeated) {
            (None, false) => Ok((card, Part::Whole)),
            (None, true) => Ok((card, Part::Context)),
            (Some(slices), false) => Ok((card, Part::Slices(slices))),
            (Some(_), true) => Err(format!("GPU {card} is sliced, so it can be named only once")),
        }
    });
    parts.collect()
}

fn find(name: &CardName, uuids: &[String]) -> Result<usize, String> {
    let is_named = |&card: &usize| match name {
        CardName::Ordinal(ordinal) => card == *ordinal,
        CardName::Uuid(start) => {
            uuids[card].split_once('-').is_some_and(|(_, id)| id.starts_with(start))
        }
    };
    let problem = match ((0..uuids.len()).filter(is_named).collect::<Vec<_>>().as_slice(), name) {
        (&[card], _) => return Ok(card),
        (_, CardName::Ordinal(ordinal)) => format!("there is no GPU {ordinal}"),
        ([], CardName::Uuid(start)) => format!("no GPU's UUID starts with `{start}`"),
        (_, CardName::Uuid(start)) => format!("several GPUs' UUIDs start with `{start}`"),
    };
    let cards = uuids.iter().enumerate().map(|(card, uuid)| format!("{card} ({uuid})"));
    Err(format!("{problem}; the driver sees {}", cards.collect::<Vec<_>>().join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uuids() -> [String; 3] {
        ["GPU-ab12", "GPU-ab34", "MIG-cd56"].map(String::from)
    }

    fn ordinal(card: usize, slices: Option<Slices>) -> Request {
        Request { card: CardName::Ordinal(card), slices }
    }

    fn uuid(start: &str) -> Request {
        Request { card: CardName::Uuid(start.into()), slices: None }
    }

    #[test]
    fn a_card_that_is_named_twice_gets_separate_contexts() {
        let requests =
            [uuid("cd"), ordinal(1, None), ordinal(0, Some(Slices::Equal(2))), uuid("ab3")];
        let expected = [
            (2, Part::Whole),
            (1, Part::Context),
            (0, Part::Slices(&Slices::Equal(2))),
            (1, Part::Context),
        ];
        assert_eq!(resolve(Some(&requests), &uuids()).unwrap(), expected);
    }

    #[test]
    fn a_name_must_fit_one_card() {
        for (requests, expected) in [
            (vec![ordinal(3, None)], "there is no GPU 3; the driver sees 0 (GPU-ab12), 1"),
            (vec![uuid("ab")], "several"),
            (vec![uuid("ef")], "no GPU's UUID starts with `ef`"),
            (vec![ordinal(0, None), ordinal(0, Some(Slices::Equal(2)))], "named only once"),
        ] {
            let reason = resolve(Some(&requests), &uuids()).unwrap_err();
            assert!(reason.contains(expected), "{reason}");
        }
    }
}
