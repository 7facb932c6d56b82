//! The factors of products in shared memory: writing them there from registers, and reading fragments back.

use rutile_ir::{DType, GpuArch, InstId, ValueId};
use smallvec::SmallVec;

use super::transfer::Vector;
use super::{Lanes, Lowering, Tile};
use crate::barriers::{Footprint, Use};
use crate::emit::{FALSE, TRUE, ZERO, class_of};
use crate::layout::linear::{LinearMap, bits_of};
use crate::layout::swizzle::Swizzle;
use crate::layout::{Layout, index, subsets};
use crate::matrix::Source;
use crate::matrix::storage::Storage;
use crate::thread::{Class, Op, Operand, Reg, nvidia};

/// A factor in the layout of its unit. What lies in shared memory is read when it is first asked for.
pub struct Fragments {
    dtype: DType,
    layout: Layout,
    lanes: Vec<Option<Operand>>,
    shared: Option<Reader>,
}

struct Reader {
    start: Operand,
    /// From the index to the offset, and from a thread's number to the offset that it names.
    offsets: LinearMap,
    addresses: LinearMap,
    /// From a lane's place in what one instruction gives to its index bits.
    span: LinearMap,
    /// If the instruction is `ldmatrix`, whether it transposes.
    matrices: Option<bool>,
}

impl Reader {
    /// `ldmatrix` gives each lane a word from each of up to four matrices of eight rows of 16 bytes. Either four
    /// lanes share a row, or eight do and a word holds two rows. `together` are index bits best read at once.
    fn of_matrices(
        start: Operand,
        offsets: LinearMap,
        layout: &Layout,
        size: u32,
        together: [u32; 3],
    ) -> Option<Reader> {
        let lanes: [u32; 5] = layout.lanes().try_into().ok()?;
        let in_word = offsets.inputs_where(|offset| offset < 4);
        let (transposed, in_word, rows) = match lanes.map(|lane| offsets.apply(lane)) {
            [4, 8, ..] if size <= 4 => (false, in_word, [lanes[2], lanes[3], lanes[4]]),
            [_, _, 2, 4, 8] if size == 2 => (true, together[0], [together[0], lanes[0], lanes[1]]),
            _ => return None,
        };
        let spare = layout.register_mask() & !in_word;
        let mut matrices: SmallVec<[u32; 2]> = SmallVec::new();
        for bit in together.into_iter().chain(bits_of(spare)).filter(|bit| bit & spare != 0) {
            if matrices.len() < 2 && !matrices.contains(&bit) {
                matrices.push(bit);
            }
        }
        let named = rows.into_iter().chain(matrices.iter().copied()).chain([0; 2]).take(5);
        let addresses = named.chain(layout.warps().iter().copied()).collect::<LinearMap>().then(&offsets);
        let mut word: SmallVec<[u32; 2]> = bits_of(in_word).collect();
        word.sort_by_key(|&bit| offsets.apply(bit));
        let span = word.into_iter().chain(matrices).collect();
        (in_word & !layout.register_mask() == 0).then_some(Reader {
            start,
            offsets,
            addresses,
            span,
            matrices: Some(transposed),
        })
    }

    fn of_vectors(start: Operand, offsets: LinearMap, layout: &Layout, size: u32) -> Reader {
        let (addresses, span) = (layout.threads().then(&offsets), Swizzle::of(offsets.clone(), size).vector_of(layout));
        Reader { start, offsets, addresses, span, matrices: None }
    }
}

impl Lowering<'_> {
    /// Makes ready the buffers that `inst` is the first to read.
    pub(super) fn open_buffers(&mut self, inst: InstId) {
        let (plan, computes) = (self.plan, !self.produces);
        let mut needs_fence = false;
        for (place, buffer) in plan.buffers.iter().enumerate().filter(|(_, buffer)| buffer.span[0] == inst && computes)
        {
            match &buffer.stream {
                Some(stream) => {
                    self.acquire(place, stream);
                    needs_fence |= buffer.feeds_warpgroups && stream.tensor_map.is_none();
                }
                None => self.stage(place),
            }
        }
        if needs_fence {
            self.emit.push(Op::Nvidia(nvidia::Op::ProxyFence));
        }
    }

    /// Frees the buffers that `inst` is the last to read.
    pub(super) fn close_buffers(&mut self, inst: InstId) {
        let (plan, computes) = (self.plan, !self.produces);
        for (place, buffer) in plan.buffers.iter().enumerate().filter(|(_, buffer)| buffer.span[1] == inst && computes)
        {
            match &buffer.stream {
                Some(stream) => self.release(place, stream),
                None => {
                    // A product that ran on may have read it after any barrier so far.
                    self.announce_read(place);
                    self.shared.free(place);
                }
            }
        }
    }

    pub(super) fn announce_read(&mut self, buffer: usize) {
        if let Some(bytes) = self.shared.held(buffer) {
            self.announce(Footprint::Shared { kind: Use::Read, bytes });
        }
    }

    fn stage(&mut self, place: usize) {
        let buffer = &self.plan.buffers[place];
        let (dtype, tiles) = (self.dtype(buffer.tile), &self.tiles[buffer.tile]);
        let Tile { layout, .. } =
            tiles.iter().find(|tile| buffer.writer.as_ref() == Some(&tile.layout)).unwrap_or(&tiles[0]).clone();
        let lanes = self.with_zero_padding(buffer.tile, &layout);
        let bytes = self.shared.hold(place, buffer.storage.bytes());
        self.starts[place] = Operand::Imm(bytes.start.into());
        self.announce(Footprint::Shared { kind: Use::Write, bytes });
        self.write_tile(dtype, &Tile { layout, lanes }, self.starts[place], &buffer.storage, buffer.storage.bytes());
        if buffer.feeds_warpgroups {
            self.emit.push(Op::Nvidia(nvidia::Op::ProxyFence));
        }
    }

    /// From sm_90 on, what `ldmatrix` could read `stmatrix` can write. Registers that would lie from `end` on are left out.
    pub(super) fn write_tile(
        &mut self,
        dtype: DType,
        Tile { layout, lanes }: &Tile,
        start: Operand,
        storage: &Storage,
        end: u32,
    ) {
        let has_matrices = matches!(self.arch, GpuArch::Nvidia(90..)) && layout.copies() == 0 && dtype.bytes() < 4;
        let matrices =
            has_matrices.then(|| Reader::of_matrices(start, storage.offsets(), layout, dtype.bytes(), [0; 3]));
        if let Some(Reader { offsets, addresses, span, matrices: Some(false), .. }) = matrices.flatten() {
            for first in subsets(layout.register_mask() & !span.reach()).filter(|&first| offsets.apply(first) < end) {
                let lane = |at| lanes[layout.register_of(first | span.apply(at))];
                let words = self.words(dtype, &(0..1 << span.images().len()).map(lane).collect::<Vector>());
                let srcs = words.into_iter().map(|word| self.emit.in_register(Class::B32, word)).collect();
                let address = self.swizzled_place(start, &addresses, offsets.apply(first), TRUE).address;
                self.emit.push(Op::Nvidia(nvidia::Op::StoreMatrices { srcs, address }));
            }
            return;
        }
        let (swizzle, owns) = (Swizzle::of(storage.offsets(), dtype.bytes()), self.emit.thread_lacks(layout.copies()));
        let is_within = Vec::from_iter(layout.indices().map(|at| swizzle.offsets.apply(at) < end));
        for (place, registers) in
            self.swizzled(start, &swizzle, layout, owns, 0).into_iter().filter(|it| is_within[it.1[0]])
        {
            self.write(place, dtype, &registers.iter().map(|&register| lanes[register]).collect::<Vector>());
        }
    }

    pub(super) fn with_zero_padding(&mut self, value: ValueId, layout: &Layout) -> Lanes {
        let (ty, lanes) = (self.function.ty(value), self.get(value, layout));
        let inside = self.is_element(&ty.shape, layout, index::axes(&ty.shape));
        lanes
            .iter()
            .zip(inside)
            .map(|(&lane, inside)| self.emit.select(class_of(ty.dtype()), inside, lane, ZERO))
            .collect()
    }

    /// `together` are the index bits of the lanes that one instruction of the unit takes, those within a word first.
    pub(super) fn fragments(&mut self, source: &Source, together: [u32; 3]) -> Fragments {
        let (dtype, layout) = (self.dtype(source.value), source.layout.clone());
        let Some((buffer, storage)) = &source.shared else {
            let lanes = self.with_zero_padding(source.value, &layout).iter().copied().map(Some).collect();
            return Fragments { dtype, layout, lanes, shared: None };
        };
        let (start, size) = (self.starts[*buffer], dtype.bytes());
        let reader = (together[0] != 0).then(|| Reader::of_matrices(start, storage.offsets(), &layout, size, together));
        let shared = reader.flatten().unwrap_or_else(|| Reader::of_vectors(start, storage.offsets(), &layout, size));
        Fragments { dtype, lanes: vec![None; layout.registers()], layout, shared: Some(shared) }
    }

    pub(super) fn read_addend(&mut self, load: InstId) {
        let (plan, value) = (self.plan, self.function[load].results[0]);
        let (layout, shape) = (&plan.addends[&load], &self.function.ty(value).shape);
        let buffer = plan.buffers.iter().position(|buffer| buffer.tile == value);
        let shared = buffer.map(|buffer| (buffer, plan.buffers[buffer].storage.clone()));
        let first = bits_of(layout.register_mask()).next().unwrap_or(0);
        let mut fragments = self.fragments(&Source { value, layout: layout.clone(), shared }, [first, 0, 0]);
        let lanes = layout.indices().zip(self.is_element(shape, layout, index::axes(shape)));
        let lanes: Lanes = lanes
            .map(|(at, inside)| if inside == FALSE { ZERO } else { self.fragment_lane(&mut fragments, at) })
            .collect();
        self.define(value, layout, lanes);
    }

    pub(super) fn fragment_lane(&mut self, fragments: &mut Fragments, index: u32) -> Operand {
        let Fragments { dtype, ref layout, ref mut lanes, ref shared } = *fragments;
        if let (None, Some(reader)) = (lanes[layout.register_of(index)], shared) {
            let (first, count) = (index & !reader.span.reach(), 1 << reader.span.images().len());
            let place = self.swizzled_place(reader.start, &reader.addresses, reader.offsets.apply(first), TRUE);
            let read = match reader.matrices {
                None => self.read(place, dtype, &Vector::from_elem(ZERO, count)),
                Some(transposed) => {
                    let per_word = 4 / dtype.bytes() as usize;
                    let dsts: SmallVec<_> = (0..count / per_word).map(|_| self.emit.fresh(Class::B32)).collect();
                    self.emit.push(Op::Nvidia(nvidia::Op::LoadMatrices {
                        dsts: dsts.clone(),
                        address: place.address,
                        transposed,
                    }));
                    (0..count).map(|at| self.lane_of_word(dtype, dsts[at / per_word].into(), at % per_word)).collect()
                }
            };
            for (at, lane) in (0..).zip(read) {
                lanes[layout.register_of(first | reader.span.apply(at))] = Some(lane);
            }
        }
        lanes[layout.register_of(index)].expect("the lane was in a register or has just been read")
    }

    /// The register with the lanes from `first` on along the index bits `in_word`.
    pub(super) fn fragment_word(&mut self, fragments: &mut Fragments, first: u32, in_word: u32) -> Reg {
        let lanes: Vector = subsets(in_word).map(|along| self.fragment_lane(fragments, first | along)).collect();
        let word = if let [only] = lanes[..] { only } else { self.emit.pack(fragments.dtype, &lanes) };
        self.emit.in_register(Class::B32, word)
    }
}
