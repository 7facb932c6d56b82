//! What running a plan needs of the program that owns the tensors.

use rutile_graph::{DeviceId, Handle, Operator};
use rutile_ir::DType;

use crate::{Device, Layout, Place, Product, Result, Stream, Strided, TensorMemory};

/// What the framework can make an object of.
#[derive(Clone, Copy, Debug)]
pub enum Literal<'a> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a str),
    DType(DType),
    /// Sizes or strides.
    Extents(&'a [i64]),
    Handle(Handle),
}

/// Told of each launch and call of a run, by its place in the plan's steps.
pub trait Observer<O> {
    fn begin(&self, step: usize) -> Result<()>;
    /// `call` has a call's arguments and what it returned.
    fn end(&self, step: usize, call: Option<(&[O], &O)>) -> Result<()>;
}

pub trait Framework {
    /// A counted reference to a tensor or any other value.
    type Object: Send + Sync;

    fn share(&self, object: &Self::Object) -> Self::Object;
    fn literal(&self, literal: Literal<'_>) -> Result<Self::Object>;
    fn list(&self, items: Vec<Self::Object>) -> Result<Self::Object>;
    fn as_int(&self, object: &Self::Object) -> Result<i64>;
    fn as_float(&self, object: &Self::Object) -> Result<f64>;

    /// A new tensor at a multiple of 16 bytes.
    fn allocate(
        &self,
        device: DeviceId,
        dtype: DType,
        sizes: Self::Object,
        strides: Self::Object,
    ) -> Result<Self::Object>;
    /// `offset` counts elements from the tensor's first.
    fn view(
        &self,
        tensor: &Self::Object,
        sizes: Self::Object,
        strides: Self::Object,
        offset: i64,
    ) -> Result<Self::Object>;
    /// A new tensor at a multiple of 16 bytes, with the same elements under these strides. Without a `dtype`
    /// it keeps its own.
    fn copy(&self, tensor: &Self::Object, dtype: Option<DType>, strides: &[i64]) -> Result<Self::Object>;
    /// Copies the elements of one tensor into another of the same sizes.
    fn overwrite(&self, tensor: &Self::Object, from: &Self::Object) -> Result<()>;
    /// `None` if the object is not a strided tensor.
    fn layout(&self, object: &Self::Object) -> Result<Option<Layout>>;
    /// It is an error if the tensor has elements but no memory.
    fn memory(&self, tensor: &Self::Object) -> Result<TensorMemory>;

    /// Gives a callee for an operator and the count of leading arguments that it takes. It has absorbed the rest.
    /// `arguments` has those that are the same on every run.
    fn bind(&self, operator: &Operator, arguments: &[Option<&Self::Object>]) -> Result<(Self::Object, usize)>;
    fn call(&self, callee: &Self::Object, arguments: &[Self::Object]) -> Result<Self::Object>;
    /// Whether a product is still the framework's own, so that [`Framework::multiply`] may stand in for its call.
    fn is_stock(&self, operator: &Operator, device: DeviceId) -> Result<bool>;
    /// Writes the product of the other tensors to the first. Gives false if only a call can do it, or say what failed.
    ///
    /// # Safety
    /// The tensors must lie at `place`, and each view within its tensor's storage.
    unsafe fn multiply(
        &self,
        product: Product,
        place: Place,
        tensors: &[(&Self::Object, Option<Strided>)],
    ) -> Result<bool>;
    /// Whether a call does nothing but queue the same work on the current stream each time, and give new tensors.
    /// `arguments` are as for [`Framework::bind`].
    fn may_record(&self, operator: &Operator, arguments: &[Option<&Self::Object>]) -> Result<bool>;
    /// Appends what is in nested tuples and lists, or else the object itself.
    fn flatten(&self, object: Self::Object, leaves: &mut Vec<Self::Object>);

    /// This thread's current stream.
    fn stream(&self, device: Device) -> Result<Stream>;
    /// Waits for this thread's current streams, so that any other may read what they wrote. Gives false if they only
    /// record their work, as while a CUDA graph is captured.
    fn finish_queued_work(&self) -> Result<bool>;
    /// Calls `work` while a GPU's current stream is one that only this thread uses, and its new tensors lie in scratch
    /// memory that belongs to the stream which was current. That lasts as long as the object which this gives. Gives
    /// `None` if `work` failed, unless the user interrupted it.
    fn aside<T>(&self, device: DeviceId, work: impl FnOnce() -> Result<T>) -> Result<Option<(T, Self::Object)>>;
    /// Lets the framework's other threads run during `work`.
    fn unlocked<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T;
}
