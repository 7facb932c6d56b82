//! Text in, a verified function out. A value may have any name after its `%`, and `//` starts a comment.

use rustc_hash::FxHashMap;

use super::ParseError;
use super::print::fault_name;
use super::tokens::Tokens;
use crate::*;

/// A fault's id makes room for all those below it.
const MAX_FAULTS: u32 = 1 << 20;

pub fn parse(text: &str) -> Result<Function, ParseError> {
    let mut parser = Parser { tokens: Tokens::new(text), builder: Builder::new(""), names: FxHashMap::default() };
    parser.function().map_err(|expected| parser.tokens.error(expected))?;
    let function = parser.builder.finish();
    verify(&function)?;
    Ok(function)
}

/// The error is what was expected.
type Parsed<T> = Result<T, &'static str>;

struct Parser<'a> {
    tokens: Tokens<'a>,
    builder: Builder,
    names: FxHashMap<&'a str, ValueId>,
}

impl<'a> Parser<'a> {
    fn function(&mut self) -> Parsed<()> {
        self.tokens.skip_lines();
        self.tokens.expect("kernel")?;
        self.builder.function_mut().name = self.tokens.string()?;
        if self.tokens.eat("warps") {
            self.builder.function_mut().num_warps = self.tokens.number()?;
        }
        if self.tokens.eat("stages") {
            self.builder.function_mut().num_stages = self.tokens.number()?;
        }
        self.builder.function_mut().starts_early = self.tokens.eat("early");
        self.tokens.expect("(")?;
        while !self.tokens.skip_lines().eat(")") {
            self.param()?;
        }
        self.block(self.builder.current_block(), 0)?;
        self.tokens.skip_lines().expect("").map_err(|_| "the end of the text")
    }

    fn param(&mut self) -> Parsed<()> {
        let (name, label) = (self.name()?, self.tokens.string()?);
        self.tokens.expect(":")?;
        let (element, mut facts) = (self.element()?, Facts::default());
        if self.tokens.eat("multiple_of") {
            facts.multiple_of = self.tokens.number()?;
        }
        if self.tokens.eat("range") {
            facts.range = Some(self.tokens.number()?..=self.tokens.number()?);
        }
        if self.tokens.eat("storage") {
            facts.storage = StorageId(self.tokens.number()?);
        }
        self.names.insert(name, self.builder.param(label, element, facts));
        Ok(())
    }

    fn name(&mut self) -> Parsed<&'a str> {
        self.tokens.take(|token| token.strip_prefix('%')).ok_or("a value")
    }

    fn element(&mut self) -> Parsed<Element> {
        let element = |token: &str| match token.strip_prefix('*') {
            Some(pointee) => DType::from_name(pointee).map(Element::Pointer),
            None => DType::from_name(token).map(Element::Number),
        };
        self.tokens.take(element).ok_or("a type")
    }

    fn ty(&mut self) -> Parsed<Type> {
        let mut ty = Type::scalar(self.element()?);
        if self.tokens.eat("[") {
            ty.shape = self.list(|parser| parser.tokens.number())?.into();
            self.tokens.expect("]")?;
        }
        Ok(ty)
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.tokens.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn operands(&mut self) -> Parsed<Values> {
        if !self.tokens.peek().starts_with('%') {
            return Ok(Values::new());
        }
        let operand = |Parser { tokens, names, .. }: &mut Self| {
            tokens.take(|token| names.get(token.strip_prefix('%')?).copied()).ok_or("a value that has been defined")
        };
        Ok(self.list(operand)?.into())
    }

    fn block(&mut self, block: BlockId, depth: usize) -> Parsed<()> {
        if depth > MAX_NESTING {
            return Err("blocks that nest less deeply");
        }
        self.tokens.expect("{")?;
        if self.tokens.eat("(") {
            self.list(|parser| {
                let name = parser.name()?;
                let ty = parser.tokens.expect(":").and_then(|()| parser.ty())?;
                Ok(parser.names.insert(name, parser.builder.block_param(block, ty)))
            })?;
            self.tokens.expect(")")?;
        }
        self.builder.enter(block);
        while !matches!(self.tokens.skip_lines().peek(), "yield" | "}") {
            self.inst(depth)?;
        }
        self.builder.leave();
        if self.tokens.eat("yield") {
            self.builder.function_mut()[block].yields = self.operands()?;
        }
        self.tokens.skip_lines().expect("}")
    }

    fn inst(&mut self, depth: usize) -> Parsed<()> {
        let mut results = Vec::new();
        if self.tokens.peek().starts_with('%') {
            results = self.list(Self::name)?;
            self.tokens.expect("=")?;
        }
        let name = self.tokens.word().ok_or("an operation")?;
        let attributes: Vec<&str> = std::iter::from_fn(|| self.tokens.word()).collect();
        let operands = self.operands()?;
        let types = if self.tokens.eat(":") { self.list(Self::ty)? } else { Vec::new() };
        if types.len() != results.len() {
            return Err("one type for each result");
        }
        let mut blocks = Vec::new();
        while self.tokens.peek() == "{" {
            let block = self.builder.new_block([]);
            self.block(block, depth + 1)?;
            blocks.push(block);
        }
        let op = match (name, &attributes[..], &operands[..], &blocks[..]) {
            ("const", [number], [], []) => types.first().and_then(|ty| scalar(number, ty.dtype())).map(Op::Const),
            ("assert", _, &[condition], []) => self.fault(&attributes).map(|fault| Op::Assert { condition, fault }),
            (_, _, _, []) => plain_op(name, &attributes, &operands),
            _ => nesting_op(name, &attributes, &operands, &blocks),
        };
        let op = op.ok_or("an operation with the attributes, operands and blocks that it takes")?;
        self.names.extend(results.into_iter().zip(self.builder.inst(op, types)));
        Ok(())
    }

    fn fault(&mut self, attributes: &[&str]) -> Option<FaultId> {
        let [id, kind, message] = *attributes else { return None };
        let id = FaultId::from_u32(id.parse().ok().filter(|&id| id < MAX_FAULTS)?);
        let kinds = [FaultKind::Assertion, FaultKind::IndexOutOfBounds, FaultKind::DivisionByZero];
        let kind = kinds.into_iter().find(|&candidate| fault_name(candidate) == kind)?;
        let faults = &mut self.builder.function_mut().faults;
        while !faults.is_valid(id) {
            faults.push(Fault { kind, message: String::new() });
        }
        faults[id] = Fault { kind, message: string(message)? };
        Some(id)
    }
}

fn scalar(text: &str, dtype: DType) -> Option<Scalar> {
    Some(match (text.strip_prefix("0x"), dtype) {
        (Some(bits), _) => Scalar::from_bits(dtype, u64::from_str_radix(bits, 16).ok()?),
        (None, DType::F64) => Scalar::float(dtype, text.parse().ok()?),
        (None, _) if dtype.is_float() => Scalar::float(dtype, text.parse::<f32>().ok()?.into()),
        (None, _) => {
            Scalar::int(dtype, text.parse().ok().filter(|&value| analysis::Bounds::of(dtype).contains(value))?)
        }
    })
}

fn axis(text: &str) -> Option<Axis> {
    text.parse().ok().map(Axis)
}

fn string(token: &str) -> Option<String> {
    Tokens::new(token).string().ok()
}

fn atomic(op: AtomicOp, ordering: Ordering, operands: &[ValueId]) -> Option<Op> {
    let mut rest = operands.iter().copied();
    let (pointer, value) = (rest.next()?, rest.next()?);
    let expected = if op == AtomicOp::CompareExchange { rest.next() } else { None };
    let mask = rest.next();
    rest.next().is_none().then_some(Op::Atomic { op, pointer, value, expected, mask, ordering })
}

fn access(attributes: &[&str]) -> Option<Access> {
    attributes.iter().try_fold(Access::PLAIN, |access, &attribute| match attribute {
        "volatile" => Some(Access { volatile: true, ..access }),
        _ => Some(Access { eviction: Eviction::from_name(attribute)?, ..access }),
    })
}

fn loop_options(attributes: &[&str]) -> Option<LoopOptions> {
    let rest = attributes.strip_suffix(&["flatten"]);
    let stages = match rest.unwrap_or(attributes) {
        [] => None,
        ["stages", stages] => Some(stages.parse().ok()?),
        _ => return None,
    };
    Some(LoopOptions { stages, flatten: rest.is_some() })
}

/// The operands are the base, the extents, the strides and the offsets.
fn window(operands: &[ValueId], is_paired: bool) -> Option<Box<Window>> {
    let (&base, rest) = operands.split_first()?;
    let (extents, rest) = rest.split_at(operands.len() / 3);
    let (strides, offsets) = rest.split_at(rest.len() - extents.len());
    Some(Box::new(Window {
        base,
        extents: extents.into(),
        strides: strides.into(),
        offsets: offsets.into(),
        is_paired,
    }))
}

fn plain_op(name: &str, attributes: &[&str], operands: &[ValueId]) -> Option<Op> {
    let optional = |index| operands.get(index).copied();
    Some(match (name, attributes, operands) {
        ("program_id", [which], []) => Op::ProgramId(axis(which)?),
        ("num_programs", [which], []) => Op::NumPrograms(axis(which)?),
        ("iota", [], []) => Op::Iota,
        ("fma", [], &[a, b, c]) => Op::Fma(a, b, c),
        ("select", [], &[condition, a, b]) => Op::Select(condition, a, b),
        ("cast", [], &[a]) => Op::Cast(a),
        ("bitcast", [], &[a]) => Op::Bitcast(a),
        ("offset", [], &[pointer, count]) => Op::Offset(pointer, count),
        ("splat", [], &[a]) => Op::Splat(a),
        ("broadcast", [], &[a]) => Op::Broadcast(a),
        ("expand_dims", [which], &[a]) => Op::ExpandDims(a, axis(which)?),
        ("reshape", [], &[a]) => Op::Reshape(a),
        ("permute", order, &[a]) => Op::Permute(a, order.iter().map(|which| axis(which)).collect::<Option<_>>()?),
        ("concat", [which], &[a, b]) => Op::Concat(a, b, axis(which)?),
        ("slice", [which, start], &[a]) => Op::Slice(a, axis(which)?, start.parse().ok()?),
        ("gather", [which], &[source, index]) => Op::Gather { source, index, axis: axis(which)? },
        ("histogram", [], &[a]) => Op::Histogram(a),
        ("atomic", [op, order, scope], _) => {
            let ordering = Ordering { order: MemoryOrder::from_name(order)?, scope: Scope::from_name(scope)? };
            atomic(AtomicOp::from_name(op)?, ordering, operands)?
        }
        ("print", [label] | [label, "hex"], [] | [_]) => {
            Op::Print(Printed { label: string(label)?, hex: attributes.len() == 2 }.into(), optional(0))
        }
        ("assembly", [text, constraints, pack] | [text, constraints, pack, "pure"], _) => {
            let (text, constraints, is_pure) = (string(text)?, string(constraints)?, attributes.len() == 4);
            Op::Assembly(Assembly { text, constraints, pack: pack.parse().ok()?, is_pure }.into(), operands.into())
        }
        ("dot", [precision], &[a, b, acc]) => Op::Dot { a, b, acc, precision: Precision::from_name(precision)? },
        ("load_window", [padding] | [padding, "paired"], _) => {
            Op::LoadWindow { window: window(operands, attributes.len() == 2)?, padding: Padding::from_name(padding)? }
        }
        ("store_window", [], &[ref rest @ .., value]) => Op::StoreWindow { window: window(rest, false)?, value },
        ("load", _, &[pointer, ..]) if operands.len() <= 3 => {
            Op::Load { pointer, mask: optional(1), other: optional(2), access: access(attributes)? }
        }
        ("store", _, &[pointer, value, ..]) if operands.len() <= 3 => {
            Op::Store { pointer, value, mask: optional(2), access: access(attributes)? }
        }
        (_, [], &[a]) if let Some(op) = UnaryOp::from_name(name) => Op::Unary(op, a),
        (_, [], &[a, b]) if let Some(op) = BinaryOp::from_name(name) => Op::Binary(op, a, b),
        (_, [], &[a, b]) if let Some(comparison) = Comparison::from_name(name) => Op::Compare(comparison, a, b),
        (_, [], _) => Op::Math(MathFn::from_name(name)?, operands.into()),
        (_, figures, &[a]) => {
            let figures = figures.iter().map(|figure| figure.parse().ok()).collect::<Option<_>>()?;
            Op::Hint(HintKind::from_name(name)?, figures, a)
        }
        _ => return None,
    })
}

fn nesting_op(name: &str, attributes: &[&str], operands: &[ValueId], blocks: &[BlockId]) -> Option<Op> {
    Some(match (name, attributes, operands, blocks) {
        ("reduce", [which], inputs, &[combiner]) => Op::Reduce { inputs: inputs.into(), axis: axis(which)?, combiner },
        ("scan", [which, direction], inputs, &[combiner]) => Op::Scan {
            inputs: inputs.into(),
            axis: axis(which)?,
            direction: Direction::from_name(direction)?,
            combiner,
        },
        ("if", [], &[condition], &[then, otherwise]) => Op::If { condition, then, otherwise },
        ("for", _, &[start, stop, step, ref initial @ ..], &[body]) => {
            Op::For { start, stop, step, initial: initial.into(), body, options: loop_options(attributes)? }
        }
        ("while", [], initial, &[test, body]) => Op::While { initial: initial.into(), test, body },
        _ => return None,
    })
}
