//! Runs a stretch of a plan as a CUDA graph.
//!
//! A graph holds addresses, so it is good for any run whose tensors lie where they did when it was recorded. The
//! tensors that outlive a stretch are allocated ahead of it in the usual way, and a graph is looked up by their addresses
//! and those of the tensors that it is given. In a steady loop the allocator repeats itself, so few graphs serve, nothing
//! is copied, and no result is ever overwritten. Small tensors that keep moving are copied to or from *stand-ins*.
//!
//! What lives only inside a stretch lies in scratch memory. All the graphs of a stream share that, since they run one
//! after another and none leaves anything there.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::thread::{self, ThreadId};

use rutile_graph::{Allocation, Slot};

use super::recent::Recent;
use super::run::Run;
use super::stretches::Stretch;
use super::{Framework, Literal};
use crate::cuda::{Graphs, Recording};
use crate::{Device, Error, Layout, Place, Result, Stream};

/// How many values of the symbols a stretch remembers, and how many placements of its tensors for each.
const MOST_SIZES: usize = 64;
const MOST_PLACEMENTS: usize = 128;
/// After so many new placements in a row, the tensors that moved get stand-ins.
const PATIENCE: u32 = 4;
/// A replay saves the host about as long as this many bytes take to copy, for each launch.
const STAND_IN_BYTES: u64 = 256 << 10;
/// A stretch whose recording has failed so often is not recorded again.
const MOST_FAILURES: u32 = 3;

pub(super) struct Replayer<O> {
    pub stretch: Stretch,
    ordinal: u32,
    graphs: Graphs,
    history: Mutex<History<O>>,
}

struct History<O> {
    families: Recent<(Stream, Vec<i64>), Family<O>>,
    failures: u32,
}

/// The runs on one stream with one value of each symbol.
struct Family<O> {
    /// A placement's graph with its scratch memory, if it has been seen twice.
    placements: Recent<Vec<i64>, Option<(Recording, O)>>,
    /// A library sets itself up on each thread's first call, which cannot be recorded.
    threads: Vec<ThreadId>,
    /// How many new placements have come in a row.
    misses: u32,
    /// One for each edge.
    tracks: Vec<Track<O>>,
}

struct Track<O> {
    /// The edge's address in the latest new placement, and whether it differed in another of their row.
    last: u64,
    has_moved: bool,
    stand_in: Option<StandIn<O>>,
}

struct StandIn<O> {
    tensor: O,
    address: u64,
    layout: Layout,
}

/// A tensor that enters or leaves a stretch.
struct Edge {
    slot: Slot,
    is_given: bool,
    is_written: bool,
    address: u64,
    storage: Range<u64>,
    layout: Layout,
}

impl Edge {
    fn elements(&self) -> u64 {
        self.layout.sizes.iter().product::<i64>() as u64
    }

    /// The count of elements from its first to its last.
    fn span(&self) -> u64 {
        let last: i64 = self.layout.sizes.iter().zip(&self.layout.strides).map(|(size, by)| (size - 1) * by).sum();
        if self.elements() == 0 { 0 } else { last as u64 + 1 }
    }

    fn bytes(&self) -> u64 {
        self.span() * self.layout.dtype.map_or(0, |dtype| dtype.bytes().into())
    }

    /// Whether a copy may take its place. Copying back into one with gaps would overwrite what lies in them.
    fn may_be_copied(&self, edges: &[Edge]) -> bool {
        let clashes = |other: &Edge| {
            let overlaps = self.storage.start < other.storage.end && other.storage.start < self.storage.end;
            other.slot != self.slot && overlaps && (self.is_written || other.is_written)
        };
        !self.is_given || (!self.is_written || self.span() == self.elements()) && !edges.iter().any(clashes)
    }
}

impl<O> Replayer<O> {
    pub fn new(stretch: Stretch, ordinal: u32, graphs: Graphs) -> Self {
        let history = Mutex::new(History { families: Recent::new(MOST_SIZES), failures: 0 });
        Replayer { stretch, ordinal, graphs, history }
    }
}

impl<O> Family<O> {
    fn new(edges: usize) -> Self {
        let tracks = (0..edges).map(|_| Track { last: 0, has_moved: false, stand_in: None }).collect();
        Family { placements: Recent::new(MOST_PLACEMENTS), threads: Vec::new(), misses: 0, tracks }
    }

    /// All that a graph takes for granted, unless a stand-in does not suit this run.
    fn placement(&self, edges: &[Edge], numbers: Vec<i64>) -> Option<Vec<i64>> {
        let mut words = numbers;
        for (edge, Track { stand_in, .. }) in edges.iter().zip(&self.tracks) {
            let Layout { dtype, sizes, strides, .. } = &edge.layout;
            stand_in.iter().all(|it| it.layout == edge.layout && edge.may_be_copied(edges)).then_some(())?;
            let address = stand_in.as_ref().map_or(edge.address, |it| it.address);
            words.extend([address as i64, (*dtype)? as i64, sizes.len() as i64]);
            words.extend(sizes.iter().chain(strides));
        }
        Some(words)
    }

    /// Notes a new placement. Gives the edges that should get stand-ins, which is of use only if all that move can.
    fn miss(&mut self, edges: &[Edge], launches: usize) -> Vec<usize> {
        for (edge, track) in edges.iter().zip(&mut self.tracks) {
            track.has_moved = self.misses > 0 && (track.has_moved || track.last != edge.address);
            track.last = edge.address;
        }
        self.misses += 1;
        if self.misses < PATIENCE {
            return Vec::new();
        }
        self.misses = 0;
        let copied = (0..edges.len()).filter(|&at| self.tracks[at].has_moved || self.tracks[at].stand_in.is_some());
        let pays = copied.clone().count() <= launches / 2 + 1
            && copied.clone().map(|at| edges[at].bytes()).sum::<u64>() <= launches as u64 * STAND_IN_BYTES
            && copied.clone().all(|at| edges[at].may_be_copied(edges));
        copied.filter(|&at| pays && self.tracks[at].stand_in.is_none()).collect()
    }
}

impl<F: Framework> Run<'_, F> {
    /// Takes a stretch's steps: by a graph if there is one for this run, and else one by one.
    pub fn take_stretch(&mut self, replayer: &Replayer<F::Object>) -> Result<()> {
        let (stretch, stream) = (&replayer.stretch, self.framework.stream(Device::Cuda(replayer.ordinal))?);
        // The lock is held across calls into the framework, so to wait for it could deadlock.
        let history = replayer.history.try_lock().ok();
        if let Some(mut history) = history.filter(|it| it.failures < MOST_FAILURES && replayer.graphs.is_live(stream)) {
            for Allocation { slot, dtype, device, sizes, strides } in &stretch.results {
                let [sizes, strides] = [sizes, strides].map(|it| self.extents(&self.evaluate(it)));
                self.set(*slot, Some(self.framework.allocate(*device, *dtype, sizes?, strides?)?));
            }
            if self.replay(replayer, &mut history, stream)? {
                stretch.freed.iter().for_each(|&slot| self.set(slot, None));
                self.plan.replays.fetch_add(1, Ordering::Relaxed);
                return Ok(());
            }
        }
        self.take(&self.plan.steps[stretch.steps.clone()], None)
    }

    fn extents(&self, numbers: &[i64]) -> Result<F::Object> {
        self.framework.literal(Literal::Extents(numbers))
    }

    /// `None` unless all are plain tensors on the stretch's GPU.
    fn edges(&self, Replayer { stretch, ordinal, .. }: &Replayer<F::Object>) -> Option<Vec<Edge>> {
        let edge = |(slot, is_given, is_written)| {
            let tensor = self.get(slot).ok()?;
            let layout = self.framework.layout(tensor).ok()?.filter(|it| it.place == Some(Place::Cuda(*ordinal)))?;
            let memory = self.framework.memory(tensor).ok()?;
            Some(Edge { slot, is_given, is_written, address: memory.address, storage: memory.storage, layout })
        };
        let given = stretch.given.iter().map(|&(slot, is_written)| (slot, true, is_written));
        given.chain(stretch.results.iter().map(|result| (result.slot, false, true))).map(edge).collect()
    }

    /// Gives false if it has queued nothing.
    fn replay(&self, replayer: &Replayer<F::Object>, history: &mut History<F::Object>, stream: Stream) -> Result<bool> {
        let Replayer { stretch, graphs, .. } = replayer;
        let Some(edges) = self.edges(replayer) else { return Ok(false) };
        let number = |&slot: &Slot| Ok(self.framework.as_float(self.get(slot)?)?.to_bits() as i64);
        let numbers = stretch.numbers.iter().map(number).collect::<Result<_>>()?;
        let (family, _) = history.families.entry((stream, self.symbols.clone()), || Family::new(edges.len()));
        let Some(placement) = family.placement(&edges, numbers) else { return Ok(false) };
        let is_warm = family.threads.contains(&thread::current().id());
        family.threads.extend((!is_warm).then(|| thread::current().id()));

        let (recorded, is_known) = family.placements.entry(placement, || None);
        if !is_known {
            for at in family.miss(&edges, stretch.length) {
                family.tracks[at].stand_in = Some(self.stand_in(stretch, &edges[at].layout)?);
            }
            return Ok(false);
        }
        family.misses = 0;
        if recorded.is_none() && is_warm {
            *recorded = self.record(replayer, &edges, &family.tracks)?;
            history.failures += u32::from(recorded.is_none());
        }
        let Some((recording, _)) = recorded else { return Ok(false) };
        let copied = edges.iter().zip(&family.tracks).filter(|(edge, _)| edge.elements() > 0);
        let copied = copied.filter_map(|(edge, track)| Some((edge, track.stand_in.as_ref()?.address)));
        // SAFETY: the graph was recorded with tensors of these layouts at these addresses, which live through this call
        // and are reused only later on the stream. It keeps its scratch memory, and a stand-in has its edge's layout.
        unsafe {
            for (edge, stand_in) in copied.clone().filter(|(edge, _)| edge.is_given) {
                graphs.copy(stand_in, edge.address, edge.bytes(), stream)?;
            }
            recording.replay(stream)?;
            for (edge, stand_in) in copied.filter(|(edge, _)| edge.is_written) {
                graphs.copy(edge.address, stand_in, edge.bytes(), stream)?;
            }
        }
        Ok(true)
    }

    fn stand_in(&self, stretch: &Stretch, layout: &Layout) -> Result<StandIn<F::Object>> {
        let dtype = layout.dtype.ok_or_else(|| Error::Bug("a placement has a tensor of no dtype".to_owned()))?;
        let (sizes, strides) = (self.extents(&layout.sizes)?, self.extents(&layout.strides)?);
        let tensor = self.framework.allocate(stretch.device, dtype, sizes, strides)?;
        Ok(StandIn { address: self.framework.memory(&tensor)?.address, tensor, layout: layout.clone() })
    }

    /// Takes the steps in a run of their own, so that a failure leaves this one as it was.
    fn record(
        &self,
        Replayer { stretch, ordinal, graphs, .. }: &Replayer<F::Object>,
        edges: &[Edge],
        tracks: &[Track<F::Object>],
    ) -> Result<Option<(Recording, F::Object)>> {
        let (framework, mut run, mut homes) = (self.framework, self.with_no_slots(), Vec::new());
        for &slot in &stretch.numbers {
            run.set(slot, Some(framework.share(self.get(slot)?)));
        }
        for (edge, Track { stand_in, .. }) in edges.iter().zip(tracks) {
            let own = (self.get(edge.slot)?, edge.address);
            let (tensor, address) = stand_in.as_ref().map_or(own, |it| (&it.tensor, it.address));
            run.set(edge.slot, Some(framework.share(tensor)));
            homes.extend((!edge.is_given).then_some((edge.slot, address)));
        }
        framework.aside(stretch.device, move || {
            graphs.record(framework.stream(Device::Cuda(*ordinal))?, || {
                run.take(&run.plan.steps[stretch.steps.clone()], None)?;
                homes.iter().try_for_each(|&(slot, home)| match framework.memory(run.get(slot)?)?.address == home {
                    true => Ok(()),
                    false => Err(Error::Untraced("a call's result is not".to_owned())),
                })
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use rutile_ir::DType;

    use super::*;

    /// Of 64 floats, `step` apart, in the storage that starts at `address`.
    fn edge(slot: u32, address: u64, step: i64, is_written: bool) -> Edge {
        let layout =
            Layout { dtype: Some(DType::F32), place: None, sizes: [64][..].into(), strides: [step][..].into() };
        let storage = address..address + 256 * step as u64;
        Edge { slot: Slot::from_u32(slot), is_given: true, is_written, address, storage, layout }
    }

    fn stand_ins(edges: impl Fn(u64) -> [Edge; 2]) -> Vec<Vec<usize>> {
        let mut family = Family::<()>::new(2);
        (1..=u64::from(PATIENCE)).map(|turn| family.miss(&edges(turn << 32), 8)).filter(|it| !it.is_empty()).collect()
    }

    #[test]
    fn only_what_keeps_moving_gets_a_stand_in() {
        assert_eq!(stand_ins(|moving| [edge(0, 4096, 1, false), edge(1, moving, 1, true)]), [[1]]);
    }

    #[test]
    fn nothing_is_copied_that_is_large_has_written_gaps_or_overlaps_what_is_written() {
        assert!(stand_ins(|moving| [edge(0, 4096, 1, false), edge(1, moving, 1 << 20, false)]).is_empty());
        assert!(stand_ins(|moving| [edge(0, 4096, 1, false), edge(1, moving, 2, true)]).is_empty());
        assert!(stand_ins(|moving| [edge(0, moving, 1, false), edge(1, moving + 16, 1, true)]).is_empty());
    }
}
