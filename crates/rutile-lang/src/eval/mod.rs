//! The partial evaluator: a kernel's syntax tree and arguments in, a function of the IR out.
//!
//! Calls are inlined, and a branch that a constant rules out is never looked at.

mod access;
mod branches;
mod calls;
mod constants;
mod expressions;
mod forms;
mod jumps;
mod loops;
mod operators;
mod read_only;
mod records;
mod statements;
mod text;

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use ruff_text_size::{Ranged, TextRange, TextSize};
use rustc_hash::FxHashMap;
use rutile_ir::{
    BlockId, Builder, Definition, Element, Function, Inst, LocationId, MAX_NESTING, Op, Scalar, Type, ValueId,
};

pub(crate) use calls::{Arguments, Given, Parameter, Passing, bind};
use jumps::Jumps;

use crate::diagnostic::{Result, refuse};
use crate::syntax::{self, Parsed, with_stack};
use crate::{Argument, Host, Object, ObjectKind, Options, Value, View, limits};

pub(crate) struct Evaluator<'h> {
    pub host: &'h mut dyn Host,
    pub options: Options,
    pub ir: Builder,
    /// What `tl.static_print` has printed. It is held back, since a loop's body may be evaluated more than once.
    pub printed: String,
    frame: Frame,
    functions: FxHashMap<Object, Rc<Parsed>>,
    locations: FxHashMap<(Object, TextSize, Option<LocationId>), LocationId>,
    /// Within a combiner only lane-wise operations on scalars and assertions may be built.
    in_combiner: bool,
    /// The IR blocks that are open.
    regions: usize,
    depth: usize,
    steps: usize,
}

/// One call of a jitted function.
struct Frame {
    function: Object,
    parsed: Rc<Parsed>,
    caller: Option<LocationId>,
    /// The calls around this one: none for the kernel.
    calls: usize,
    /// The loops of this function that are open.
    loops: usize,
    /// In an aggregate's `__init__`, the name of `self`.
    builds: Option<Rc<str>>,
    state: State,
}

/// What the statements so far have left behind. The two arms of a branch each start from a copy.
#[derive(Clone, Default)]
struct State {
    variables: BTreeMap<Rc<str>, Variable>,
    exit: Exit,
    jumps: Jumps,
}

#[derive(Clone)]
enum Variable {
    Bound(Value),
    /// Control flow left it without one value, for this reason. Only reading it is an error.
    Lost(Rc<str>),
}

#[derive(Clone, Default)]
enum Exit {
    #[default]
    Running,
    Returned(Value),
    /// The function has returned `result` if `returned` holds at run time.
    Maybe {
        returned: ValueId,
        result: Value,
    },
}

impl Exit {
    /// Whether the function has returned, and what.
    fn parts(&self) -> (Value, Option<Value>) {
        match self {
            Exit::Running => (Value::Bool(false), None),
            Exit::Returned(result) => (Value::Bool(true), Some(result.clone())),
            Exit::Maybe { returned, result } => (Value::Tensor(*returned), Some(result.clone())),
        }
    }
}

impl State {
    /// Whether the next statement runs on every path that has come this far.
    fn is_running(&self) -> bool {
        matches!((&self.exit, &self.jumps.skips), (Exit::Running, Value::Bool(false)))
    }
}

pub(crate) fn evaluate(
    host: &mut dyn Host,
    kernel: Object,
    arguments: &[Argument],
    options: Options,
) -> Result<Function> {
    let parsed = Rc::new(syntax::parse(host.source(kernel)?)?);
    let mut evaluator = Evaluator {
        host,
        options,
        ir: Builder::new(parsed.definition.name.as_str()),
        printed: String::new(),
        frame: Frame {
            function: kernel,
            parsed: parsed.clone(),
            caller: None,
            calls: 0,
            loops: 0,
            builds: None,
            state: State::default(),
        },
        functions: FxHashMap::default(),
        locations: FxHashMap::default(),
        in_combiner: false,
        regions: 0,
        depth: 0,
        steps: 0,
    };
    let outcome = evaluator.bind_launch(arguments);
    let outcome = outcome.and_then(|read_only| evaluator.statements(&parsed.definition.body).map(|()| read_only));
    if !evaluator.printed.is_empty() {
        evaluator.host.print(&evaluator.printed);
    }
    let read_only = outcome.map_err(|error| error.at(parsed.definition.name.range()).leaving(&parsed.text))?;
    evaluator.check_read_only(&read_only)?;
    Ok(evaluator.ir.finish())
}

impl Evaluator<'_> {
    /// Gives the IR's parameters that only reads may go through.
    fn bind_launch(&mut self, arguments: &[Argument]) -> Result<Vec<Range<usize>>> {
        let parsed = self.frame.parsed.clone();
        let parameters = &parsed.definition.parameters;
        if parameters.len() != arguments.len() {
            refuse!(
                "the kernel's source has {} parameters, and the launch gives {}",
                parameters.len(),
                arguments.len()
            );
        }
        let mut read_only = Vec::new();
        for (parameter, argument) in parameters.iter().zip(arguments) {
            let first = self.ir.function().params.len();
            let value = self.launch_value(parameter.name(), argument).map_err(|error| error.at(parameter.range()))?;
            self.set(parameter.name(), value);
            let annotation = parameter.annotation().map_or("", |written| &parsed.text.source.text[written.range()]);
            if annotation.trim_matches(['"', '\'']).rsplit('.').next() == Some("const") {
                read_only.push(first..self.ir.function().params.len());
            }
        }
        Ok(read_only)
    }

    fn launch_value(&mut self, name: &str, argument: &Argument) -> Result<Value> {
        match argument {
            Argument::Value(element, facts) => {
                let param = self.ir.param(name, *element, facts.clone());
                // Triton makes a constant of an argument that is 1, and kernels assert statically that a stride is.
                let only = facts.range.as_ref().filter(|range| range.start() == range.end());
                Ok(match (element, only) {
                    (Element::Number(dtype), Some(only)) => Value::Scalar(Scalar::int(*dtype, *only.start())),
                    _ => Value::Tensor(param),
                })
            }
            Argument::Constant(value) => Ok(value.clone()),
            Argument::Tuple(items) => Value::tuple(self.launch_values(name, items)?),
            Argument::NamedTuple { class, items } => {
                Ok(Value::record(self.launch_values(name, items)?, self.record_of(*class)?)?)
            }
            Argument::Descriptor { scalars, block, padding } => {
                let scalars = self.launch_values(name, scalars)?;
                self.check_shape(block)?;
                let pointee =
                    scalars.first().map(|base| self.type_of(base)).transpose()?.and_then(|ty| ty.element.pointee());
                let Some(dtype) = pointee.filter(|_| scalars.len() == 2 * block.len()) else {
                    refuse!("a descriptor's scalars do not match its block");
                };
                Ok(Value::View(Rc::new(View::descriptor(Type::tile(dtype, block), *padding, &scalars)?)))
            }
        }
    }

    fn launch_values(&mut self, name: &str, items: &[Argument]) -> Result<Vec<Value>> {
        let item = |(index, item)| with_stack(|| self.launch_value(&format!("{name}.{index}"), item));
        items.iter().enumerate().map(item).collect()
    }

    /// What a variable holds once `value` is assigned to it. Plain Python keeps its numbers as they are.
    fn held(&self, value: Value) -> Value {
        if self.is_plain_python() { value } else { value.typed() }
    }

    /// Whether the function being evaluated is one that Triton would run in Python.
    fn is_plain_python(&self) -> bool {
        self.frame.function.kind != ObjectKind::Jitted
    }

    fn set(&mut self, name: &str, value: Value) {
        self.frame.state.variables.insert(name.into(), Variable::Bound(value));
    }

    /// Makes each variable that holds `old` hold `new`, which must be equal to it. A value from outside the current
    /// block stays, or the block would have to yield it.
    pub fn rebind(&mut self, old: ValueId, new: ValueId) {
        let (function, current) = (self.ir.function(), self.ir.current_block());
        let is_local = match function[old].definition {
            Definition::Param(_) => current == function.body,
            Definition::BlockParam(block, _) => block == current,
            Definition::Result(inst, _) => function[current].insts.iter().rev().any(|&local| local == inst),
        };
        if !is_local {
            return;
        }
        for variable in self.frame.state.variables.values_mut() {
            if matches!(variable, Variable::Bound(Value::Tensor(held)) if *held == old) {
                *variable = Variable::Bound(Value::Tensor(new));
            }
        }
    }

    /// Evaluates one statement or expression, within the limits, and points its refusals at it.
    fn step<T>(&mut self, span: TextRange, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let first_new = self.ir.function().insts.len();
        self.depth += 1;
        let outcome = self.spend(1).and_then(|()| with_stack(|| run(self)));
        self.depth -= 1;
        outcome.and_then(|value| self.check_combiner(first_new).map(|()| value)).map_err(|error| error.at(span))
    }

    pub fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps > limits::STEPS || self.ir.function().insts.len() > limits::INSTRUCTIONS {
            refuse!("the kernel grows too large as its loops are unrolled and its calls inlined";
                help "use `range` in place of `tl.static_range` for a long loop");
        }
        if self.depth > limits::EVALUATION_DEPTH {
            refuse!("expressions and calls nest more than {} deep", limits::EVALUATION_DEPTH);
        }
        Ok(())
    }

    /// A combiner may make a tile, as helpers do to learn a promoted type, but no scalar or effect may come of one.
    fn check_combiner(&self, first_new: usize) -> Result<()> {
        let function = self.ir.function();
        let allowed = |inst: &Inst| match inst.op {
            Op::Const(_) => true,
            Op::Assert { .. } => inst.op.operands().iter().all(|&operand| function.ty(operand).is_scalar()),
            Op::Iota | Op::Splat(_) | Op::Broadcast(_) | Op::ExpandDims(..) | Op::Reshape(_) => {
                makes_tile(function, inst)
            }
            _ => inst.op.is_lanewise(),
        };
        let new = &function.insts.values().as_slice()[first_new..];
        if self.in_combiner && !new.iter().all(allowed) {
            refuse!("a combiner may only compute with its scalars";
                help "move memory accesses, tiles, program ids and loops out of the combiner");
        }
        Ok(())
    }

    /// Gives the instructions built from now on the place where `span` starts.
    fn locate(&mut self, span: TextRange) {
        let Frame { function, caller, ref parsed, .. } = self.frame;
        let location = *self.locations.entry((function, span.start(), caller)).or_insert_with(|| {
            let (line, column) = parsed.text.position(span.start());
            let file = parsed.text.source.file.clone();
            self.ir.function_mut().locations.push(rutile_ir::Location { file, line, column, caller })
        });
        self.ir.location = Some(location);
    }

    /// Builds at the end of `block`, and leaves it again whatever happens.
    fn within<T>(&mut self, block: BlockId, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        // The deepest level is kept for the combiners of builtins.
        if self.regions + 2 >= MAX_NESTING {
            refuse!("run-time loops, branches and early returns nest more than {} deep", MAX_NESTING - 2);
        }
        let location = self.ir.location;
        self.regions += 1;
        self.ir.enter(block);
        let outcome = run(self);
        self.ir.leave();
        self.regions -= 1;
        self.ir.location = location;
        outcome
    }

    /// Builds the body of a reduction's or a scan's combiner.
    pub fn within_combiner<T>(&mut self, block: BlockId, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (outer, first_new) = (std::mem::replace(&mut self.in_combiner, true), self.ir.function().insts.len());
        let outcome = self.within(block, run).and_then(|value| self.check_combiner(first_new).map(|()| value));
        self.in_combiner = outer;
        let function = self.ir.function_mut();
        let mut insts = std::mem::take(&mut function[block].insts);
        insts.retain(|&inst| !makes_tile(function, &function[inst]));
        function[block].insts = insts;
        outcome
    }

    /// Whether the code being evaluated runs in every program, whatever the launch's arguments are.
    pub fn is_unconditional(&self) -> bool {
        self.regions == 0
    }
}

fn makes_tile(function: &Function, inst: &Inst) -> bool {
    inst.results.iter().any(|&result| !function.ty(result).is_scalar())
}
