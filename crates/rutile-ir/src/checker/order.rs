//! Which stretches of which programs are known to come before the one that is running.
//!
//! A program is cut into segments where it releases or acquires, and each segment lists those that it follows. Unlike
//! a vector clock this costs nothing for each program of the grid: a search is made only when two programs have
//! touched one place, and only back to the earlier of the two accesses.

use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};

/// Counts from 1, and is greater than every segment that it follows. Zero stands for none.
pub type Segment = u32;

/// What one program knows.
#[derive(Default)]
struct Strand {
    segment: Segment,
    earlier: FxHashSet<Segment>,
    /// Those of `earlier` whose own lists have not been searched.
    frontier: BinaryHeap<Segment>,
}

pub struct Order {
    /// The list of segment `s` lies in `lists` from `ends[s - 1]` to `ends[s]`.
    ends: Vec<usize>,
    lists: Vec<Segment>,
    running: Strand,
    waiting: FxHashMap<[u32; 3], Strand>,
}

impl Strand {
    fn learn(&mut self, segments: &[Segment]) {
        self.frontier.extend(segments.iter().filter(|&&segment| self.earlier.insert(segment)));
    }
}

impl Order {
    pub fn new() -> Order {
        Order { ends: vec![0], lists: Vec::new(), running: Strand::default(), waiting: FxHashMap::default() }
    }

    /// A new segment that follows these.
    pub fn after(&mut self, segments: impl IntoIterator<Item = Segment>) -> Segment {
        self.lists.extend(segments.into_iter().filter(|&segment| segment != 0));
        self.ends.push(self.lists.len());
        (self.ends.len() - 1) as Segment
    }

    pub fn resume(&mut self, place: [u32; 3]) {
        self.running = self.waiting.remove(&place).unwrap_or_default();
    }

    /// Gives how many programs wait now.
    pub fn leave(&mut self, place: [u32; 3], has_ended: bool) -> usize {
        if !has_ended {
            self.waiting.insert(place, std::mem::take(&mut self.running));
        }
        self.waiting.len()
    }

    /// The running program's segment.
    pub fn current(&mut self) -> Segment {
        if self.running.segment == 0 {
            self.end_segment();
        }
        self.running.segment
    }

    pub fn end_segment(&mut self) {
        self.running.segment = self.after([self.running.segment]);
    }

    /// From now on the running program follows these segments.
    pub fn acquire(&mut self, mut segments: Vec<Segment>) {
        segments.retain(|segment| *segment != 0 && !self.running.earlier.contains(segment));
        segments.sort_unstable();
        segments.dedup();
        if !segments.is_empty() {
            self.running.learn(&segments);
            self.running.segment = self.after(segments.into_iter().chain([self.running.segment]));
        }
    }

    /// Whether the running program follows a segment of another.
    pub fn follows(&mut self, segment: Segment) -> bool {
        while !self.running.earlier.contains(&segment) {
            let Some(&later) = self.running.frontier.peek().filter(|&&later| later > segment) else { return false };
            self.running.frontier.pop();
            self.running.learn(&self.lists[self.ends[later as usize - 1]..self.ends[later as usize]]);
        }
        true
    }
}
