//! Which step is in which slot of the ring, and which steps follow each other in an episode.

use std::iter::successors;

use crate::error::{Result, error};
use crate::layout::Anchors;

const NONE: usize = usize::MAX;

/// A step's links within its episode. `previous` and `next` are slots that have not been overwritten.
#[derive(Clone, Copy)]
pub(super) struct StepLink {
    previous: usize,
    next: usize,
    pub env: usize,
    /// The number of earlier steps in the episode, including overwritten ones.
    pub position: u64,
}

/// The latest slot of an environment's unfinished episode, and the position of its next step.
#[derive(Clone, Copy)]
struct OpenEpisode {
    slot: usize,
    position: u64,
}

/// Steps fill the slots in order, so their serial numbers are computed from the count and the cursor.
pub(super) struct History {
    capacity: usize,
    links: Vec<StepLink>,
    /// One for each environment, and a last one for recorded episodes, which have no environment.
    open_episodes: Vec<OpenEpisode>,
    /// The slot that is written next.
    cursor: usize,
    /// The serial number of the step that is written next.
    added: u64,
}

impl History {
    pub fn new(capacity: usize, envs: usize) -> Result<Self> {
        let mut links = Vec::new();
        links.try_reserve_exact(capacity).map_err(|_| error!(Memory, "the memory cannot be allocated"))?;
        Ok(Self {
            capacity,
            links,
            open_episodes: vec![OpenEpisode { slot: NONE, position: 0 }; envs + 1],
            cursor: 0,
            added: 0,
        })
    }

    pub fn len(&self) -> usize {
        self.links.len()
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The environment index that is used for recorded episodes.
    pub fn recorded_env(&self) -> usize {
        self.open_episodes.len() - 1
    }

    /// The slot that is written next.
    pub fn cursor(&self) -> usize {
        self.cursor
    }

    pub fn added(&self) -> u64 {
        self.added
    }

    pub fn link(&self, slot: usize) -> StepLink {
        self.links[slot]
    }

    /// The newest step of `env`, if it is still stored and has not ended its episode.
    pub fn open_slot(&self, env: usize) -> Option<usize> {
        Some(self.open_episodes[env].slot).filter(|&slot| slot != NONE)
    }

    /// Assigns the next slot to a step of `env`. Once the ring is full, this overwrites the oldest step.
    #[inline]
    pub fn push(&mut self, env: usize, ends_episode: bool) -> usize {
        let slot = self.cursor;
        if let Some(&oldest) = self.links.get(slot) {
            if oldest.next != NONE {
                self.links[oldest.next].previous = NONE;
            }
            if self.open_episodes[oldest.env].slot == slot {
                self.open_episodes[oldest.env].slot = NONE;
            }
        }
        let OpenEpisode { slot: previous, position } = self.open_episodes[env];
        let link = StepLink { previous, next: NONE, env, position };
        match self.links.get_mut(slot) {
            Some(oldest) => *oldest = link,
            None => self.links.push(link),
        }
        if previous != NONE {
            self.links[previous].next = slot;
        }
        self.open_episodes[env] = if ends_episode {
            OpenEpisode { slot: NONE, position: 0 }
        } else {
            OpenEpisode { slot, position: position + 1 }
        };
        self.cursor = if slot + 1 == self.capacity { 0 } else { slot + 1 };
        self.added += 1;
        slot
    }

    /// As `count` calls of [`Self::push`] with steps of `env` that end no episode.
    pub fn push_run(&mut self, env: usize, mut count: usize) {
        while count > 0 {
            let before = self.push(env, false);
            count -= 1;
            let slots = before + 1..(before + 1 + count).min(self.capacity);
            // The bulk path also visits every environment, which is not worth it for a few steps.
            if slots.len() <= self.open_episodes.len() {
                continue;
            }
            let position = self.open_episodes[env].position;
            let live = slots.end.min(self.len());
            let link = |slot: usize| StepLink {
                previous: slot - 1,
                next: slot + 1,
                env,
                position: position + (slot - slots.start) as u64,
            };
            for slot in slots.start..live {
                let next = std::mem::replace(&mut self.links[slot], link(slot)).next;
                if next != NONE && !slots.contains(&next) {
                    self.links[next].previous = NONE;
                }
            }
            self.links.extend((live..slots.end).map(link));
            for open in self.open_episodes.iter_mut().filter(|open| slots.contains(&open.slot)) {
                open.slot = NONE;
            }
            self.links[before].next = slots.start;
            self.links[slots.end - 1].next = NONE;
            self.open_episodes[env] = OpenEpisode { slot: slots.end - 1, position: position + slots.len() as u64 };
            self.cursor = slots.end % self.capacity;
            self.added += slots.len() as u64;
            count -= slots.len();
        }
    }

    /// The position that the next step of `env` will have.
    pub fn next_position(&self, env: usize) -> u64 {
        self.open_episodes[env].position
    }

    pub fn serial(&self, slot: usize) -> u64 {
        let age = if slot < self.cursor { self.cursor - slot } else { self.cursor + self.capacity - slot };
        self.added - age as u64
    }

    /// The slot of a step that has been added, unless it has been overwritten since.
    pub fn slot(&self, serial: u64) -> Option<usize> {
        let age = usize::try_from(self.added - serial).ok().filter(|&age| age <= self.len())?;
        Some(if age <= self.cursor { self.cursor - age } else { self.cursor + self.capacity - age })
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = usize> + use<> {
        (self.cursor..self.len()).chain(0..self.cursor)
    }

    /// `slot`, then the later steps of its episode.
    pub fn onward(&self, slot: usize) -> impl Iterator<Item = usize> {
        successors(Some(slot), |&slot| Some(self.links[slot].next).filter(|&next| next != NONE))
    }

    /// The earlier steps of the episode of `slot`, nearest first.
    pub fn before(&self, slot: usize) -> impl Iterator<Item = usize> {
        successors(Some(slot), |&slot| Some(self.links[slot].previous).filter(|&previous| previous != NONE)).skip(1)
    }

    /// Whether the step in `slot` is a valid anchor. It follows the links no further than needed.
    pub fn is_anchor(&self, slot: usize, anchors: &Anchors) -> bool {
        let past = self.before(slot).take(anchors.min_past).count();
        let future = self.onward(slot).take(anchors.min_future).count();
        anchors.eligible(past + future).contains(&past)
    }

    /// The slots of all valid anchors.
    pub fn anchor_slots(&self, anchors: &Anchors) -> Vec<usize> {
        let mut slots = Vec::new();
        for first in (0..self.len()).filter(|&slot| self.links[slot].previous == NONE) {
            let eligible = anchors.eligible(self.onward(first).count());
            slots.extend(self.onward(first).take(eligible.end).skip(eligible.start));
        }
        slots
    }

    /// The position that each environment's next step will have.
    pub fn next_positions(&self) -> Vec<u64> {
        self.open_episodes[..self.recorded_env()].iter().map(|open| open.position).collect()
    }

    /// Sets the position of the next step of `env` in its episode. Position 0 starts a new episode.
    pub fn resume_env(&mut self, env: usize, position: u64) {
        let slot = if position == 0 { NONE } else { self.open_episodes[env].slot };
        self.open_episodes[env] = OpenEpisode { slot, position };
    }

    /// Makes an empty history continue from `serial`, in `slot`. Unless `slot` is 0, a full ring of steps must follow.
    pub fn resume_at(&mut self, serial: u64, slot: usize) {
        if slot > 0 {
            self.links.resize(self.capacity, StepLink { previous: NONE, next: NONE, env: 0, position: 0 });
        }
        self.added = serial;
        self.cursor = slot;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn a_run_is_its_steps_one_by_one() {
        let mut random = Random(0);
        let state = |history: &History| {
            let links =
                Vec::from_iter(history.links.iter().map(|link| (link.previous, link.next, link.env, link.position)));
            let open = Vec::from_iter(history.open_episodes.iter().map(|open| (open.slot, open.position)));
            (links, open, history.cursor, history.added)
        };
        for capacity in [2, 7, 30] {
            let [mut runs, mut steps] = [(); 2].map(|()| History::new(capacity, 2).unwrap());
            for _ in 0..300 {
                let [env, count, ends] = [3, 40, 2].map(|bound| random.below(bound) as usize);
                runs.push_run(env, count);
                for _ in 0..count {
                    steps.push(env, false);
                }
                assert_eq!(runs.push(env, ends == 1), steps.push(env, ends == 1));
                assert_eq!(state(&runs), state(&steps));
            }
        }
    }
}
