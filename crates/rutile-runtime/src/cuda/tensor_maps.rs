//! Encodes a kernel's tensor maps from the arguments of a launch.
//!
//! The maps travel as parameters, which the driver copies when it queues or captures the launch. So nothing is
//! allocated on the device, and nothing is shared between launches.

use std::ffi::c_void;
use std::ptr;

use cudarc::driver::sys::CUtensorMapDataType::*;
use cudarc::driver::sys::CUtensorMapSwizzle::*;
use cudarc::driver::{result, sys};
use rutile_gpu::thread::TensorMap;

use crate::{Error, Result};

/// What `cuTensorMapEncodeTiled` asks of a tensor's address and of its strides in bytes.
const ALIGNMENT: i128 = 16;
const STRIDE_LIMIT: i128 = 1 << 40;
const EXTENT_LIMIT: i128 = 1 << 32;
const MAX_RANK: usize = 5;

/// The address of a few zero bytes on a device. A map cannot have an extent of zero, so it points here in place of an
/// empty tensor, and every element reads as zero either way. The bytes after them take what is stored to one.
#[derive(Clone, Copy)]
pub struct Zeros(u64);

impl Zeros {
    /// They belong to a module, since a module may be loaded while a stream is captured, and memory not allocated.
    pub fn load() -> Result<Zeros> {
        let ptx = c".version 7.0\n.target sm_80\n.address_size 64\n.visible .global .align 16 .b8 zeros[32];\n";
        let mut address = 0;
        // SAFETY: the text ends in a zero byte, and the driver only writes the address.
        unsafe {
            let module = result::module::load_data(ptx.as_ptr().cast())?;
            sys::cuModuleGetGlobal_v2(&mut address, ptr::null_mut(), module, c"zeros".as_ptr()).result()?;
        }
        Ok(Zeros(address))
    }
}

pub struct TensorMaps {
    pub maps: Vec<TensorMap>,
    pub zeros: Zeros,
}

/// Lists start at the innermost dimension, which has no stride. Strides are in bytes.
#[derive(Debug, PartialEq, Eq)]
struct Tensor {
    base: u64,
    extents: [u64; MAX_RANK],
    strides: [u64; MAX_RANK - 1],
}

impl Tensor {
    fn of(map: &TensorMap, arguments: &[u64], zeros: Zeros) -> Result<Tensor> {
        let stand_in = zeros.0 + if map.is_written { ALIGNMENT as u64 } else { 0 };
        // A stride along an extent of 1 is never used, and so may be anything in the kernel.
        let mut tensor = Tensor { base: stand_in, extents: [1; MAX_RANK], strides: [ALIGNMENT as u64; MAX_RANK - 1] };
        let extents = || map.extents.iter().map(|extent| extent.evaluate(arguments).as_int());
        // An empty tensor's address is null, whatever extents the kernel gives it.
        let base = map.base.evaluate(arguments).bits();
        if base == 0 || extents().any(|extent| extent <= 0) {
            return Ok(tensor);
        }
        let refuse =
            |what: String| Error::Misuse { message: format!("a tensor descriptor's {what}"), trace: Vec::new() };
        tensor.base = base;
        if i128::from(tensor.base) % ALIGNMENT != 0 {
            return Err(refuse(format!("base must be aligned to {ALIGNMENT} bytes, and is {:#x}", tensor.base)));
        }
        for (slot, extent) in tensor.extents.iter_mut().zip(extents()) {
            *slot = extent.min(EXTENT_LIMIT) as u64;
        }
        for ((slot, stride), extent) in tensor.strides.iter_mut().zip(&map.strides).zip(extents().skip(1)) {
            match stride.evaluate(arguments).as_int() * i128::from(map.element_bytes) {
                _ if extent == 1 => {}
                bytes @ 0..STRIDE_LIMIT if bytes % ALIGNMENT == 0 => *slot = bytes as u64,
                bytes => {
                    let rule = format!("multiples of {ALIGNMENT} bytes from 0 to 2^40");
                    return Err(refuse(format!("strides must be {rule}, and one is {bytes} bytes")));
                }
            }
        }
        Ok(tensor)
    }
}

impl TensorMaps {
    /// The device's context must be current.
    pub fn encode(&self, arguments: &[u64]) -> Result<Vec<sys::CUtensorMap>> {
        self.maps.iter().map(|map| encode(map, &Tensor::of(map, arguments, self.zeros)?)).collect()
    }
}

fn encode(map: &TensorMap, tensor: &Tensor) -> Result<sys::CUtensorMap> {
    let malformed = || Error::Bug(format!("{map:?} is malformed"));
    // A copy only moves bits, so the element's size is all that matters of its type.
    let element = match map.element_bytes {
        1 => CU_TENSOR_MAP_DATA_TYPE_UINT8,
        2 => CU_TENSOR_MAP_DATA_TYPE_UINT16,
        4 => CU_TENSOR_MAP_DATA_TYPE_UINT32,
        8 => CU_TENSOR_MAP_DATA_TYPE_UINT64,
        _ => return Err(malformed()),
    };
    let swizzle = match map.swizzle_bytes {
        32 => CU_TENSOR_MAP_SWIZZLE_32B,
        64 => CU_TENSOR_MAP_SWIZZLE_64B,
        128 => CU_TENSOR_MAP_SWIZZLE_128B,
        _ => return Err(malformed()),
    };
    let rank = Some(map.block.len()).filter(|&rank| rank <= MAX_RANK).ok_or_else(malformed)?;
    let mut encoded = sys::CUtensorMap { opaque: [0; 16] };
    // SAFETY: each list has at least as many entries as the driver reads at this rank. It does not touch the tensor.
    let outcome = unsafe {
        sys::cuTensorMapEncodeTiled(
            &mut encoded,
            element,
            rank as u32,
            tensor.base as *mut c_void,
            tensor.extents.as_ptr(),
            tensor.strides.as_ptr(),
            map.block.as_ptr(),
            [1; MAX_RANK].as_ptr(),
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    };
    outcome.result()?;
    Ok(encoded)
}

#[cfg(test)]
mod tests {
    use rutile_gpu::thread::Formula;
    use rutile_ir::DType;

    use super::*;

    /// Of a matrix of 16-bit elements, from its address, columns, rows and stride.
    fn tensor(arguments: [i64; 4]) -> Result<Tensor> {
        let param = |index| Formula::Param(index, DType::I64);
        let (extents, strides) = (vec![param(1), param(2)], vec![param(3)]);
        let map = TensorMap {
            element_bytes: 2,
            base: param(0),
            extents,
            strides,
            block: vec![16, 8],
            swizzle_bytes: 32,
            is_written: false,
        };
        Tensor::of(&map, &arguments.map(i64::cast_unsigned), Zeros(0x100))
    }

    #[test]
    fn strides_are_in_bytes_and_only_those_in_use_are_checked() {
        let matrix = |rows, stride| Tensor { base: 32, extents: [5, rows, 1, 1, 1], strides: [stride, 16, 16, 16] };
        assert_eq!(tensor([32, 5, 7, 24]).unwrap(), matrix(7, 48));
        assert_eq!(tensor([32, 5, 1, -3]).unwrap(), matrix(1, 16));
        for arguments in [[34, 5, 7, 24], [32, 5, 7, 4], [32, 5, 7, -8], [32, 5, 7, 1 << 39]] {
            assert!(matches!(tensor(arguments), Err(Error::Misuse { .. })), "{arguments:?}");
        }
    }

    #[test]
    fn an_empty_tensor_is_one_zero() {
        for arguments in [[0, 0, 7, 3], [32, 5, -1, 24], [0, 5, 7, 24]] {
            assert_eq!(tensor(arguments).unwrap(), Tensor { base: 0x100, extents: [1; 5], strides: [16; 4] });
        }
    }
}
