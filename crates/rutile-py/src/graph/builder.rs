//! Python's description of a traced graph to a [`Graph`].

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyString, PyTuple};
use rutile_graph::{
    Argument, Choice, DeviceId, Effect, Graph, Handle, Operator, Settings, TensorType, ValueId, ValueType,
};

use super::plan::CompiledPlan;
use super::size::{SymbolicSize, to_size};
use crate::tensors::Torch;

/// An input, a constant or a node's result.
#[pyclass(module = "rutile._rutile", frozen)]
pub struct Value(ValueId);

#[pyclass(name = "Graph", module = "rutile._rutile")]
#[derive(Default)]
pub struct GraphBuilder {
    graph: Graph,
    /// The object that each [`Handle`] names.
    objects: Vec<Py<PyAny>>,
}

#[pymethods]
impl GraphBuilder {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn symbol(&mut self, least: i64, greatest: i64, hint: i64) -> SymbolicSize {
        SymbolicSize(self.graph.symbol(least..=greatest, hint))
    }

    fn input(&mut self, ty: &Bound<'_, PyAny>) -> PyResult<Value> {
        Ok(Value(self.graph.input(to_type(ty)?)))
    }

    fn constant(&mut self, object: &Bound<'_, PyAny>, ty: &Bound<'_, PyAny>) -> PyResult<Value> {
        let handle = self.keep(object);
        Ok(Value(self.graph.constant(handle, to_type(ty)?)))
    }

    fn node(
        &mut self,
        operator: String,
        arguments: Vec<Bound<'_, PyAny>>,
        results: Vec<Bound<'_, PyAny>>,
        effect: &str,
    ) -> PyResult<Vec<Value>> {
        let effect = match effect {
            "pure" => Effect::Pure,
            "ordered" => Effect::Ordered,
            "mutates" => Effect::Mutates,
            _ => return Err(PyValueError::new_err(format!("expected pure, ordered or mutates, not {effect:?}"))),
        };
        let arguments = arguments.iter().map(|argument| self.argument(argument)).collect::<PyResult<_>>()?;
        let results = results.iter().map(to_type).collect::<PyResult<_>>()?;
        Ok(self.graph.node(Operator(operator), arguments, results, effect).into_iter().map(Value).collect())
    }

    #[getter]
    fn node_count(&self) -> usize {
        self.graph.node_count()
    }

    fn output(&mut self, output: &Bound<'_, PyAny>) -> PyResult<()> {
        let output = self.argument(output)?;
        self.graph.output(output);
        Ok(())
    }

    fn configure(&mut self, threads: u32, gpu_rounds_factors: bool, cpu_rounds_factors: bool, deterministic: bool) {
        self.graph.settings =
            Settings { threads, gpu_rounds_factors, cpu_rounds_factors, deterministic, ..Settings::default() };
    }

    fn use_cuda_graphs(&mut self) {
        self.graph.settings.cuda_graphs = true;
    }

    /// Has a product, a convolution or attention take the tile at this place, or with `None` the library.
    fn choose(&mut self, result: &Value, tile: Option<usize>) {
        self.graph.settings.choices.insert(result.0, tile.map_or(Choice::Library, Choice::Tile));
    }

    /// Leaves the builder empty. `host` is a `rutile.torch.host.Host`.
    fn compile(&mut self, host: &Bound<'_, PyAny>) -> PyResult<CompiledPlan> {
        let GraphBuilder { graph, objects } = std::mem::take(self);
        CompiledPlan::new(graph, objects, host)
    }
}

impl GraphBuilder {
    fn keep(&mut self, object: &Bound<'_, PyAny>) -> Handle {
        self.objects.push(object.clone().unbind());
        Handle(self.objects.len() - 1)
    }

    fn argument(&mut self, object: &Bound<'_, PyAny>) -> PyResult<Argument> {
        Ok(if let Ok(value) = object.cast::<Value>() {
            Argument::Value(value.get().0)
        } else if let Ok(size) = object.cast::<SymbolicSize>() {
            Argument::Int(size.get().0.clone())
        } else if object.is_none() {
            Argument::None
        } else if let Ok(flag) = object.cast::<PyBool>() {
            Argument::Bool(flag.is_true())
        } else if let Some(number) = object.cast::<PyInt>().ok().and_then(|int| int.extract::<i64>().ok()) {
            Argument::Int(number.into())
        } else if let Ok(number) = object.cast::<PyFloat>() {
            Argument::Float(number.value())
        } else if let Some(text) = object.cast::<PyString>().ok().and_then(|text| text.to_str().ok()) {
            Argument::Text(text.to_owned())
        } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            Argument::List(object.try_iter()?.map(|item| self.argument(&item?)).collect::<PyResult<_>>()?)
        } else if let Some(dtype) = Torch::get(object.py())?.dtype(object) {
            Argument::DType(dtype)
        } else {
            Argument::Handle(self.keep(object))
        })
    }
}

/// A tensor is `(dtype, device, sizes, strides)`, an integer its size, a float the class `float`, and the rest `None`.
fn to_type(ty: &Bound<'_, PyAny>) -> PyResult<ValueType> {
    Ok(if ty.is_none() {
        ValueType::Opaque
    } else if ty.is(ty.py().get_type::<PyFloat>()) {
        ValueType::Float
    } else if ty.is_instance_of::<PyTuple>() {
        let (dtype, device, sizes, strides): (Bound<'_, PyAny>, usize, Vec<_>, Vec<_>) = ty.extract()?;
        ValueType::Tensor(TensorType {
            dtype: Torch::get(ty.py())?.dtype(&dtype),
            device: DeviceId(device),
            sizes: sizes.iter().map(to_size).collect::<PyResult<_>>()?,
            strides: strides.iter().map(to_size).collect::<PyResult<_>>()?,
        })
    } else {
        ValueType::Int(to_size(ty)?)
    })
}
