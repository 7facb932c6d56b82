//! Emits a store whose lanes may fall on one element, and may combine with what is there.

use rutile_ir::{Access, Ordering, ValueId};

use super::{AxisSet, Emitter};
use crate::tensor::{Clashes, Scattering, atomic};

impl Emitter<'_> {
    pub(super) fn scatter(&mut self, how: Scattering, pointer: ValueId, mut value: ValueId, mask: Option<ValueId>) {
        // An update counts once for each point, even along an axis where nothing about it changes.
        let pointer = self.builder.broadcast_to(pointer, &self.shape(AxisSet::MAX));
        if let Some(op) = how.combine {
            if how.clashes == Clashes::Race {
                let atomic = atomic(op).expect("only what has an atomic update may race");
                self.builder.atomic(atomic, pointer, value, mask, Ordering::RELAXED);
                return;
            }
            let old = self.builder.load(pointer, mask, None, Access::PLAIN);
            value = self.builder.binary(op, old, value);
        }
        self.builder.store(pointer, value, mask, Access::PLAIN);
    }
}
