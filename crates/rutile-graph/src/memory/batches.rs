//! Takes the launches between two calls and gives steps, in which alike launches that do not depend on each other
//! are one. An optimiser's update of every parameter so takes a few launches, and so does a long `cat`.

use rustc_hash::FxHashMap;
use rutile_ir::CompileError;

use super::Planner;
use super::launches::{Buffer, Form, Request};
use crate::expr::Atom;
use crate::tensor::Clashes;
use crate::{KernelArgument, Launch, Size, Slot, Step, Symbol, Work, emit};

/// Fewer launches than this gain too little to repay a kernel of their own.
const FEWEST: usize = 4;
/// The most arguments of one launch, well within the 4,096 bytes that CUDA allows a kernel's parameters.
const MOST_ARGUMENTS: usize = 256;
/// Extents that are multiples of this are kept apart from the rest, since their vectors need no mask of their own.
const VECTOR: i64 = 16;

/// For each request, the length of the longest chain of others that must run before it.
fn depths(requests: &[Request]) -> Vec<usize> {
    // The least depth at which each slot may be read, and at which it may be written.
    let mut free: FxHashMap<Slot, [usize; 2]> = FxHashMap::default();
    let depth = |Request { form, buffers, .. }: &Request| {
        let writes = |place: usize| form.program.stores.iter().any(|store| store.buffer == place);
        let apart = form.program.clashes() == Some(Clashes::Never);
        let waits = buffers.iter().enumerate().filter(|&(place, _)| !(apart && writes(place)));
        let waits = waits.filter_map(|(place, buffer)| Some(free.get(&buffer.slot)?[usize::from(writes(place))]));
        let depth = waits.max().unwrap_or(0);
        for (place, buffer) in buffers.iter().enumerate() {
            let [to_read, to_write] = free.entry(buffer.slot).or_default();
            *to_read = (*to_read).max(if writes(place) { depth + 1 } else { 0 });
            *to_write = (*to_write).max(depth + 1);
        }
        depth
    };
    requests.iter().map(depth).collect()
}

/// The extent of the outermost axis, if a kernel could take it as a parameter and need no other symbol.
fn outer_extent(Form { program, .. }: &Form) -> Option<i64> {
    let extents = program.axes.iter().map(|axis| &axis.extent);
    let fixed = !program.exprs().chain(extents).any(Size::has_symbols) && !program.searches();
    program.axes.first().filter(|axis| fixed && !axis.reduced)?.extent.as_constant()
}

fn unit(extent: i64) -> i64 {
    if extent % VECTOR == 0 { VECTOR } else { 1 }
}

/// The form with a symbol in place of its outer extent, which is at most `most` of its units.
fn opened(form: &Form, unit: i64, most: i64) -> Form {
    let symbol = Symbol { index: usize::MAX, min: 1, max: most, hint: most };
    Form { program: form.program.with_outer_extent(Size::from(symbol) * unit), ..form.clone() }
}

/// The requests in runs that can each be one launch, in an order in which those can run.
fn batches(requests: Vec<Request>) -> Vec<Vec<Request>> {
    let depths = if requests.len() < FEWEST { Vec::new() } else { depths(&requests) };
    let mut kinds: FxHashMap<(usize, Form), Vec<usize>> = FxHashMap::default();
    for (place, (Request { form, .. }, depth)) in requests.iter().zip(&depths).enumerate() {
        let kind = outer_extent(form).map_or_else(|| form.clone(), |extent| opened(form, unit(extent), 1 << 40));
        kinds.entry((*depth, kind)).or_default().push(place);
    }
    if kinds.values().all(|places| places.len() < FEWEST) {
        return requests.into_iter().map(|request| vec![request]).collect();
    }
    let mut kinds: Vec<Vec<usize>> = kinds.into_values().collect();
    kinds.sort_by_key(|places| (depths[places[0]], places[0]));
    let mut requests: Vec<Option<Request>> = requests.into_iter().map(Some).collect();
    kinds.iter().map(|places| places.iter().filter_map(|&place| requests[place].take()).collect()).collect()
}

impl Planner<'_> {
    /// Takes the queued launches as steps.
    pub(super) fn flush(&mut self) -> Result<(), CompileError> {
        self.flush_abreast()?;
        for batch in batches(std::mem::take(&mut self.queue)) {
            for launch in self.launches(batch)? {
                let steps = self.started(launch);
                self.plan.steps.extend(steps);
            }
        }
        Ok(())
    }

    /// A launch, after the allocations that it is the first to need.
    pub(super) fn started(&mut self, launch: Launch) -> Vec<Step> {
        let allocations = launch.arguments.iter().filter_map(|argument| match argument {
            KernelArgument::Pointer { slot, .. } => self.unallocated.remove(slot).map(Step::Allocate),
            _ => None,
        });
        let mut steps: Vec<Step> = allocations.collect();
        steps.push(Step::Launch(launch));
        steps
    }

    fn launches(&mut self, batch: Vec<Request>) -> Result<Vec<Launch>, CompileError> {
        let first = &batch[0];
        if batch.len() < FEWEST {
            return batch.into_iter().map(|request| self.launch(request)).collect();
        }
        let extents: Vec<i64> = batch.iter().map(|request| outer_extent(&request.form).unwrap_or(1)).collect();
        let (unit, most) = (unit(extents[0]), extents.iter().copied().max().unwrap_or(1));
        let varies = extents.iter().any(|&extent| extent != most);
        let form = if varies { opened(&first.form, unit, most / unit) } else { first.form.clone() };
        let sizes = emit::emit("", &form.program, &form.parameters, 1, self.target(form.device)?).sizes.len();
        let joined = (MOST_ARGUMENTS / (first.buffers.len() + sizes + 1)).max(1);
        let joined = batch.len().div_ceil(batch.len().div_ceil(joined));
        let one = self.kernel_for(form, joined, &first.work.nodes)?;
        let members: Vec<(&Request, i64)> = batch.iter().zip(extents).collect();
        let launch = |members: &[(&Request, i64)]| {
            let (mut programs, mut arguments) = (Size::ZERO, Vec::new());
            for place in 0..joined {
                // A place that is left over repeats the last launch, with no programs.
                let (request, extent) = members[place.min(members.len() - 1)];
                let units = |atom: &Atom| if let Atom::Symbol(_) = atom { extent / unit } else { 0 };
                let own = |size: &Size| if varies { size.evaluate_with(&units).into() } else { size.clone() };
                arguments.extend((place > 0).then(|| KernelArgument::Int(programs.clone())));
                arguments.extend(request.buffers.iter().map(Buffer::argument));
                arguments.extend(one.arguments.iter().map(|argument| match argument {
                    KernelArgument::Int(size) => KernelArgument::Int(own(size)),
                    other => other.clone(),
                }));
                programs = programs + if place < members.len() { own(&one.programs) } else { Size::ZERO };
            }
            let work = Work::joined(members.iter().map(|(request, _)| &request.work));
            Launch { kernel: one.kernel, programs, arguments, work }
        };
        Ok(members.chunks(joined).map(launch).collect())
    }
}
