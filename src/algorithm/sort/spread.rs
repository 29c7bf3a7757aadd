//! Turns sorted shards into a sorted array.

use super::classes::Classes;
use super::cuts::Cutter;
use super::local::LocalSort;
use super::merge::Merger;
use crate::Result;
use crate::algorithm::exchange::Exchange;
use crate::algorithm::key::RawKey;
use crate::algorithm::records::Part;
use crate::collective::Copier;

/// Classes go straight to their places if there are this few, or if their runs average this many
/// words. Otherwise the copies would cost more than a merge.
const FEW_CLASSES: usize = 8;
const LONG_RUN_WORDS: usize = 1 << 20;

/// The way to do it, with all the memory that it takes.
pub(super) struct Spread {
    lengths: Vec<usize>,
    way: Way,
    copier: Copier,
    /// For each part that grows, one or two that have room.
    larger: Vec<Vec<Part>>,
}

enum Way {
    Place(Exchange),
    Merge(Cutter, Vec<Merger>),
}

impl Spread {
    pub fn new(
        parts: &[Part],
        sorts: &[LocalSort],
        key: RawKey,
        lengths: Vec<usize>,
    ) -> Result<Spread> {
        let (way, needed) = match Classes::of(sorts).filter(|it| is_worth_placing(it, &key)) {
            Some(classes) => {
                let runs = classes.runs.into_iter().map(|(_, run)| run);
                (Way::Place(Exchange::cut(runs, &lengths)), 1)
            }
            None => {
                let mergers =
                    parts.iter().zip(&lengths).map(|(part, &len)| Merger::new(part, key, len));
                (Way::Merge(Cutter::new(parts, sorts, key)?, mergers.collect::<Result<_>>()?), 2)
            }
        };
        let larger = parts.iter().zip(&lengths).map(|(part, &len)| {
            let count = if len > part.capacity() { needed } else { 0 };
            (0..count).map(|_| part.empty_twin(len)).collect()
        });
        let copier = Copier::across_links(&parts[0].device)?;
        Ok(Spread { larger: larger.collect::<Result<_>>()?, lengths, way, copier })
    }

    pub fn run(mut self, parts: &mut [Part], mut sorts: Vec<LocalSort>) -> Result<()> {
        LocalSort::finish_all(&mut sorts, parts)?;
        let (exchange, mergers) = match self.way {
            Way::Place(exchange) => (exchange, Vec::new()),
            Way::Merge(cutter, mergers) => (cutter.cut(parts, &sorts, &self.lengths)?, mergers),
        };
        let mut spares: Vec<Part> = sorts.into_iter().map(LocalSort::into_spare).collect();
        let mut enlarge = |spares: &mut [Part]| {
            for (spare, larger) in spares.iter_mut().zip(&mut self.larger) {
                if let Some(larger) = larger.pop() {
                    *spare = larger;
                }
            }
        };
        enlarge(&mut spares);
        exchange.fill(&mut spares, parts, self.copier)?;
        parts.swap_with_slice(&mut spares);
        enlarge(&mut spares);
        mergers.iter().enumerate().try_for_each(|(index, merger)| {
            merger.merge(&mut parts[index], &mut spares[index], &exchange.0[index])
        })
    }
}

fn is_worth_placing(classes: &Classes, key: &RawKey) -> bool {
    let records: usize = classes.ranges().map(|(_, range)| range.len()).sum();
    classes.ranges().count() <= FEW_CLASSES
        || records * key.record_words() / classes.runs.len() >= LONG_RUN_WORDS
}
