//! Accesses to windows: a window's scalars in, each lane's address and whether it lies inside the tensor out.

use super::lanes::{Lanes, each};
use super::{Program, load, store};
use crate::*;

impl Program<'_> {
    pub(super) fn load_window(&self, window: &Window, padding: Padding, inst: &Inst) -> Result<Lanes, RunError> {
        let (ty, location) = (self.function.ty(inst.results[0]), inst.location);
        let (addresses, mask) = self.locate(window, ty, location)?;
        let others = vec![padding.value(ty.dtype()).bits(); addresses.len()];
        load(self.memory, ty.dtype(), &addresses, Some(&mask), others)
            .map_err(|access| RunError::OutOfBounds { access, location })
    }

    pub(super) fn store_window(&mut self, window: &Window, value: ValueId, inst: &Inst) -> Result<(), RunError> {
        let (ty, location) = (self.function.ty(value), inst.location);
        let (addresses, mask) = self.locate(window, ty, location)?;
        store(self.memory, ty.dtype(), &addresses, Some(&mask), &self.values[value])
            .map_err(|access| RunError::OutOfBounds { access, location })
    }

    fn locate(&self, window: &Window, ty: &Type, location: Option<LocationId>) -> Result<(Lanes, Lanes), RunError> {
        let (bits, size) = (|value: ValueId| self.values[value][0], u64::from(ty.dtype().bytes()));
        let aligned = |bytes: u64, part| {
            if bytes.is_multiple_of(Window::ALIGNMENT.into()) {
                Ok(bytes)
            } else {
                Err(RunError::MisalignedWindow { part, location })
            }
        };
        aligned(bits(window.offsets[ty.rank() - 1]) * size, "last offset")?;
        let (mut addresses, mut mask) = (vec![aligned(bits(window.base), "base")?], vec![1]);
        for (axis, &count) in ty.shape.iter().enumerate() {
            let stride = window
                .strides
                .get(axis)
                .map_or(Ok(size), |&stride| aligned(bits(stride).wrapping_mul(size), "stride"))?;
            let [offset, extent] =
                [window.offsets[axis], window.extents[axis]].map(|value| i64::from(bits(value) as i32));
            let (count, lanes) = (count as usize, mask.len() * count as usize);
            let place = |lane: usize| offset + (lane % count) as i64;
            addresses = each(lanes, |i| addresses[i / count].wrapping_add(stride.wrapping_mul(place(i) as u64)));
            mask = each(lanes, |i| mask[i / count] & u64::from(0 <= place(i) && place(i) < extent));
        }
        Ok((addresses, mask))
    }
}
