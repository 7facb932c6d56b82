//! The check that precedes each call of a graph that writes to its inputs.

use pyo3::prelude::*;

use crate::runtime::libtorch;
use crate::tensors::{Torch, implementation};

/// `written` has a byte for each input, which is not zero if the graph writes to it.
#[pyfunction]
pub fn writes_may_overlap(inputs: &Bound<'_, PyAny>, written: &[u8]) -> PyResult<bool> {
    let (torch, tensors) = (Torch::get(inputs.py())?, &libtorch(inputs.py())?.tensors);
    let mut footprints = Vec::with_capacity(written.len());
    for (input, &written) in inputs.try_iter()?.zip(written) {
        let input = input?;
        if torch.is_tensor(&input) {
            // SAFETY: the tensor keeps its `TensorImpl` alive.
            let footprint = unsafe { tensors.footprint(implementation(&input)?) };
            footprints.extend(footprint.map(|footprint| (footprint, written != 0)));
        }
    }
    Ok(rutile_runtime::writes_may_overlap(&footprints))
}
