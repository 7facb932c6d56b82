//! Takes contractions one by one, and makes one launch of those in a row that are alike and do not depend on each other.
//!
//! Each of attention's three projections may leave much of a GPU idle in its last wave of tiles. Abreast they have one
//! last wave between them.

use rutile_ir::{CompileError, Target};

use super::Planner;
use super::launches::{Form, Request};
use crate::{Size, Work};

/// The kernel has the code of each.
const MOST: usize = 3;
/// Beyond this many multiplications, a last wave is too little of a product's time to repay that.
const LARGE: u64 = 1 << 35;

impl Planner<'_> {
    /// Like a call, a contraction keeps its place, so that what it reads is made just before it.
    pub(super) fn contraction(&mut self, request: Request) -> Result<(), CompileError> {
        let program = &request.form.program;
        let gains = matches!(self.target(request.form.device)?, Target::Gpu(_))
            && request.work.flops / 2 < LARGE
            && !program.axes.iter().map(|axis| &axis.extent).any(Size::has_symbols);
        let is_apart = |other: &Request| {
            let mut pairs =
                other.buffers.iter().flat_map(|theirs| request.buffers.iter().map(move |own| (own, theirs)));
            other.form == request.form && pairs.all(|(a, b)| a.slot != b.slot || !(a.written || b.written))
        };
        if !(gains && self.queue.is_empty() && self.abreast.len() < MOST && self.abreast.iter().all(is_apart)) {
            self.flush()?;
        }
        self.abreast.push(request);
        Ok(())
    }

    pub(super) fn flush_abreast(&mut self) -> Result<(), CompileError> {
        let requests = std::mem::take(&mut self.abreast);
        let Some(Request { form, .. }) = requests.first() else { return Ok(()) };
        let form = Form { abreast: requests.len(), ..form.clone() };
        let work = Work::joined(requests.iter().map(|request| &request.work));
        let buffers = requests.into_iter().flat_map(|request| request.buffers).collect();
        let launch = self.launch(Request { form, buffers, work })?;
        let steps = self.started(launch);
        self.plan.steps.extend(steps);
        Ok(())
    }
}
