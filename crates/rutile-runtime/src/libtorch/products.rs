//! PyTorch's matrix products, called without Python or the dispatcher.
//!
//! The declarations are those of `torch/csrc/inductor/aoti_torch/generated/c_shim_cpu.h` and `c_shim_cuda.h`, which
//! differ only in the device's name.

use std::ffi::c_void;
use std::ptr;

use smallvec::SmallVec;

use super::{Extents, Place, Symbols};
use crate::Result;

/// An `at::Tensor`, which is a counted pointer to its `TensorImpl` and nothing else.
type Handle = *const *const c_void;
type Plain = unsafe extern "C" fn(out: Handle, left: Handle, right: Handle) -> i32;
type Added = unsafe extern "C" fn(out: Handle, term: Handle, left: Handle, right: Handle, beta: f64, alpha: f64) -> i32;
type Reinterpret = unsafe extern "C" fn(
    tensor: Handle,
    rank: i64,
    sizes: *const i64,
    strides: *const i64,
    offset: i64,
    view: *mut Handle,
) -> i32;

/// `mm`, `bmm`, `addmm` or `baddbmm`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Product {
    pub batched: bool,
    /// The `beta` and `alpha` of one that adds its first operand.
    pub scales: Option<[f64; 2]>,
}

/// The arguments of `as_strided`, but that `offset` counts from the tensor's own first element.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strided {
    pub offset: i64,
    pub sizes: Extents,
    pub strides: Extents,
}

/// One device's functions: the one for a matrix, and then the one for a batch.
struct Functions {
    plain: [Plain; 2],
    added: [Added; 2],
}

pub struct Products {
    reinterpret: Reinterpret,
    delete: unsafe extern "C" fn(tensor: Handle) -> i32,
    host: Option<Functions>,
    /// A build without CUDA lacks them.
    cuda: Option<Functions>,
}

impl Products {
    /// # Safety
    /// The symbols must be PyTorch's.
    pub(super) unsafe fn find(symbols: &Symbols) -> Result<Products> {
        // SAFETY: the types are the headers'.
        unsafe {
            let functions = |device: &str| {
                let name = |product: &str| format!("aoti_torch_{device}_{product}_out");
                Some(Functions {
                    plain: [symbols.get(&name("mm")).ok()?, symbols.get(&name("bmm")).ok()?],
                    added: [symbols.get(&name("addmm")).ok()?, symbols.get(&name("baddbmm")).ok()?],
                })
            };
            Ok(Products {
                reinterpret: symbols.get("aoti_torch__reinterpret_tensor")?,
                delete: symbols.get("aoti_torch_delete_tensor_object")?,
                host: functions("cpu"),
                cuda: functions("cuda"),
            })
        }
    }

    /// Writes the product of the other tensors to the first. Gives false if it did not, and cannot say why.
    ///
    /// # Safety
    /// Each address must be that of a live `TensorImpl` of a plain tensor at `place`, and each view must lie within
    /// its tensor's storage.
    pub unsafe fn multiply(&self, product: Product, place: Place, tensors: &[(usize, Option<&Strided>)]) -> bool {
        let Some(functions) = (if place == Place::Host { &self.host } else { &self.cuda }) else { return false };
        let wholes: SmallVec<[*const c_void; 4]> = tensors.iter().map(|&(address, _)| address as _).collect();
        let (mut handles, mut views) = (SmallVec::<[Handle; 4]>::new(), SmallVec::<[Handle; 4]>::new());
        for (whole, (_, view)) in wholes.iter().zip(tensors) {
            let mut handle = ptr::from_ref(whole);
            if let Some(Strided { offset, sizes, strides }) = view {
                let rank = sizes.len().min(strides.len()) as i64;
                // SAFETY: the function borrows the tensor, reads `rank` sizes and strides, and writes a new handle.
                if unsafe { (self.reinterpret)(handle, rank, sizes.as_ptr(), strides.as_ptr(), *offset, &mut handle) }
                    != 0
                {
                    break;
                }
                views.push(handle);
            }
            handles.push(handle);
        }
        let form = usize::from(product.batched);
        // SAFETY: the functions borrow their tensors and check their sizes and types. Each view is deleted once.
        unsafe {
            let status = match (product.scales, &handles[..]) {
                (None, &[out, left, right]) => functions.plain[form](out, left, right),
                (Some([beta, alpha]), &[out, term, left, right]) => {
                    functions.added[form](out, term, left, right, beta, alpha)
                }
                _ => 1,
            };
            views.into_iter().for_each(|view| _ = (self.delete)(view));
            status == 0
        }
    }
}
