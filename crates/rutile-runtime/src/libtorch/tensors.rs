//! Where a tensor's elements lie.

use std::ffi::c_void;
use std::ops::Range;

use rutile_ir::DType;
use smallvec::SmallVec;

use super::Symbols;
use crate::{Footprint, Result};

/// An `at::Tensor`, which is a counted pointer to its `TensorImpl` and nothing else.
type Handle = *const *const c_void;
type Getter<T> = unsafe extern "C" fn(tensor: Handle, value: *mut T) -> i32;

/// PyTorch's name for a type.
pub fn dtype_name(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "bool",
        DType::I8 => "int8",
        DType::I16 => "int16",
        DType::I32 => "int32",
        DType::I64 => "int64",
        DType::U8 => "uint8",
        DType::U16 => "uint16",
        DType::U32 => "uint32",
        DType::U64 => "uint64",
        DType::F16 => "float16",
        DType::BF16 => "bfloat16",
        DType::F32 => "float32",
        DType::F64 => "float64",
        DType::F8E4M3 => "float8_e4m3fn",
        DType::F8E5M2 => "float8_e5m2",
        DType::F8E4M3Fnuz => "float8_e4m3fnuz",
        DType::F8E5M2Fnuz => "float8_e5m2fnuz",
        // PyTorch lacks it, and holds its bits.
        DType::F8E4M3B15 => "uint8",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Host,
    Cuda(u32),
}

pub struct TensorMemory {
    pub address: u64,
    pub dtype: DType,
    pub place: Place,
    /// A kernel may reach all of the storage, not only what the tensor views. Empty if the tensor is.
    pub storage: Range<u64>,
}

/// One number for each axis of a tensor.
pub type Extents = SmallVec<[i64; 6]>;

/// How a strided tensor's elements are arranged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// `None` for one that kernels do not know.
    pub dtype: Option<DType>,
    /// `None` on a device that Rutile has no back end for.
    pub place: Option<Place>,
    pub sizes: Extents,
    pub strides: Extents,
}

/// What about a tensor keeps a kernel from using it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreachable {
    DType,
    Device,
    /// It is sparse, or fake, or a wrapper, or its storage was freed.
    NoMemory,
    /// It is on a GPU, at an address that is no multiple of its element's size.
    Misaligned,
}

pub struct Tensors {
    dtype: Getter<i32>,
    device_type: Getter<i32>,
    device_index: Getter<i32>,
    layout: Getter<i32>,
    numel: Getter<i64>,
    rank: Getter<i64>,
    sizes: Getter<*const i64>,
    strides: Getter<*const i64>,
    storage_offset: Getter<i64>,
    storage_bytes: Getter<i64>,
    data: Getter<usize>,
    element_bytes: extern "C" fn(dtype: i32) -> usize,
    /// The numbers by which this build of PyTorch knows each.
    dtypes: Vec<(i32, DType)>,
    cpu: i32,
    cuda: i32,
    strided: i32,
}

impl Tensors {
    /// # Safety
    /// The symbols must be PyTorch's.
    pub(super) unsafe fn find(symbols: &Symbols) -> Result<Tensors> {
        // SAFETY: the types are the header's, and the functions that give constants take nothing.
        unsafe {
            let constant =
                |name: &str| symbols.get::<extern "C" fn() -> i32>(&format!("aoti_torch_{name}")).map(|get| get());
            let numbered = |dtype| Ok((constant(&format!("dtype_{}", dtype_name(dtype)))?, dtype));
            Ok(Tensors {
                dtype: symbols.get("aoti_torch_get_dtype")?,
                device_type: symbols.get("aoti_torch_get_device_type")?,
                device_index: symbols.get("aoti_torch_get_device_index")?,
                layout: symbols.get("aoti_torch_get_layout")?,
                numel: symbols.get("aoti_torch_get_numel")?,
                rank: symbols.get("aoti_torch_get_dim")?,
                sizes: symbols.get("aoti_torch_get_sizes")?,
                strides: symbols.get("aoti_torch_get_strides")?,
                storage_offset: symbols.get("aoti_torch_get_storage_offset")?,
                storage_bytes: symbols.get("aoti_torch_get_storage_size")?,
                data: symbols.get("aoti_torch_get_data_ptr")?,
                element_bytes: symbols.get("aoti_torch_dtype_element_size")?,
                dtypes: DType::ALL
                    .into_iter()
                    .chain([DType::F8E4M3Fnuz, DType::F8E5M2Fnuz])
                    .map(numbered)
                    .collect::<Result<Vec<(i32, DType)>>>()?,
                cpu: constant("device_type_cpu")?,
                cuda: constant("device_type_cuda")?,
                strided: constant("layout_strided")?,
            })
        }
    }

    /// # Safety
    /// `implementation` must point to a live `TensorImpl`.
    pub unsafe fn memory(&self, implementation: *const c_void) -> std::result::Result<TensorMemory, Unreachable> {
        let tensor = Tensor(&implementation);
        let (dtype, place) = (self.dtype_of(&tensor)?, self.place_of(&tensor)?);
        if tensor.get(self.layout)? != self.strided {
            return Err(Unreachable::NoMemory);
        }
        let address = tensor.get(self.data)? as u64;
        if address == 0 && tensor.get(self.numel)? == 0 {
            return Ok(TensorMemory { address, dtype, place, storage: 0..0 });
        }
        let start = address.saturating_sub(tensor.get(self.storage_offset)? as u64 * u64::from(dtype.bytes()));
        let storage = start..start + tensor.get(self.storage_bytes)? as u64;
        if start == 0 || storage.is_empty() {
            Err(Unreachable::NoMemory)
        } else if place != Place::Host && !address.is_multiple_of(dtype.bytes().into()) {
            Err(Unreachable::Misaligned)
        } else {
            Ok(TensorMemory { address, dtype, place, storage })
        }
    }

    /// `None` if the tensor is not strided.
    ///
    /// # Safety
    /// As for [`Tensors::memory`].
    pub unsafe fn layout(&self, implementation: *const c_void) -> Option<Layout> {
        let tensor = Tensor(&implementation);
        let [sizes, strides] = self.extents(&tensor)?.map(Extents::from_slice);
        Some(Layout { dtype: self.dtype_of(&tensor).ok(), place: self.place_of(&tensor).ok(), sizes, strides })
    }

    /// For any dtype and device. `None` if the tensor is not strided, or has no elements in memory.
    ///
    /// # Safety
    /// As for [`Tensors::memory`].
    pub unsafe fn footprint(&self, implementation: *const c_void) -> Option<Footprint> {
        let tensor = Tensor(&implementation);
        let [sizes, strides] = self.extents(&tensor)?;
        let (address, width) = (tensor.get(self.data).ok()?, (self.element_bytes)(tensor.get(self.dtype).ok()?));
        // Without memory, as on the meta device, an address is only the offset.
        (address != tensor.get(self.storage_offset).ok()? as usize * width).then_some(())?;
        Footprint::new(address as u64, width as u64, sizes, strides)
    }

    /// The sizes and the strides, if the tensor is strided.
    fn extents<'a>(&self, tensor: &Tensor<'a>) -> Option<[&'a [i64]; 2]> {
        (tensor.get(self.layout).ok()? == self.strided).then_some(())?;
        let rank = tensor.get(self.rank).ok()? as usize;
        let read = |getter: Getter<*const i64>| {
            let first = tensor.get(getter).ok()?;
            // SAFETY: the tensor keeps a size and a stride for each of its axes there.
            Some(if rank == 0 { &[][..] } else { unsafe { std::slice::from_raw_parts(first, rank) } })
        };
        Some([read(self.sizes)?, read(self.strides)?])
    }

    fn dtype_of(&self, tensor: &Tensor<'_>) -> std::result::Result<DType, Unreachable> {
        let number = tensor.get(self.dtype)?;
        self.dtypes.iter().find(|&&(known, _)| known == number).map(|&(_, dtype)| dtype).ok_or(Unreachable::DType)
    }

    fn place_of(&self, tensor: &Tensor<'_>) -> std::result::Result<Place, Unreachable> {
        match tensor.get(self.device_type)? {
            kind if kind == self.cuda => Ok(Place::Cuda(tensor.get(self.device_index)? as u32)),
            kind if kind == self.cpu => Ok(Place::Host),
            _ => Err(Unreachable::Device),
        }
    }
}

/// Made only by the unsafe methods of [`Tensors`], whose caller vouches for the tensor.
struct Tensor<'a>(&'a *const c_void);

impl Tensor<'_> {
    fn get<T: Default>(&self, getter: Getter<T>) -> std::result::Result<T, Unreachable> {
        let mut value = T::default();
        // SAFETY: the tensor is live, and a getter only borrows it and writes the value.
        if unsafe { getter(self.0, &mut value) } == 0 { Ok(value) } else { Err(Unreachable::NoMemory) }
    }
}
