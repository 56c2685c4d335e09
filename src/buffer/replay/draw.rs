//! Chooses the steps of a sample.

use super::priorities::Priorities;
use super::ring::Ring;
use crate::error::{Result, bail};
use crate::layout::Anchors;

/// Samples `count` slots from a ring that is not empty.
pub(super) fn draw(ring: &mut Ring, count: usize) -> Vec<i64> {
    match &ring.priorities {
        Some(priorities) => priorities.draw(count, &mut ring.random),
        None => (0..count).map(|_| ring.random.below(ring.history.len() as u64) as i64).collect(),
    }
}

/// As [`draw`], among the steps that are valid anchors. The stored steps of each episode form its series.
pub(super) fn draw_anchors(ring: &mut Ring, count: usize, anchors: &Anchors) -> Result<Vec<i64>> {
    let Anchors { min_past, min_future, .. } = *anchors;
    let mut slots = Vec::with_capacity(count);
    // Rejection sampling usually succeeds. It stops once it has cost about as much as listing all the anchors.
    let mut budget = ring.history.len().div_ceil(min_past.saturating_add(min_future)).max(count);
    while slots.len() < count && budget > 0 {
        let tries = draw(ring, count - slots.len());
        budget = budget.saturating_sub(tries.len());
        slots.extend(tries.into_iter().filter(|&slot| ring.history.is_anchor(slot as usize, anchors)));
    }
    if slots.len() < count {
        let all = ring.history.anchor_slots(anchors);
        if all.is_empty() {
            bail!(
                Value,
                "no episode in the buffer has the min_past={min_past} and min_future={min_future} steps of a window"
            );
        }
        let mut among = Priorities::new(all.len())?;
        among.set(&mut (0..all.len()).collect(), all.iter().map(|&slot| ring.mass(slot)));
        let rest = among.draw(count - slots.len(), &mut ring.random);
        slots.extend(rest.into_iter().map(|at| all[at as usize] as i64));
    }
    Ok(slots)
}
