//! A lane-wise operation and its operands in, its result out, for scalars and vectors alike.
//!
//! Nothing here traps or gives poison for any operands, because masked-off lanes hold anything at all and pure code
//! is moved out of branches.

use rutile_ir::{BinaryOp, Comparison, DType, MathFn, Op, UnaryOp, ValueId};

use super::{Kernel, convert, exponential};
use crate::llvm::{Code, Kind, Node};

pub fn apply(code: &mut Code, kernel: &Kernel, op: &Op, result: ValueId, operands: &[Node]) -> Node {
    let function = kernel.function;
    let element = function.ty(result).element;
    let dtype = element.dtype();
    match (op, operands) {
        (Op::Const(scalar), _) => code.constant(Kind::of(dtype).times(1), scalar.bits() as i64),
        (&Op::Unary(op, _), &[a]) => unary(code, op, dtype, a),
        (&Op::Binary(op, ..), &[a, b]) => binary(code, op, dtype, a, b),
        (&Op::Compare(how, left, _), &[a, b]) => code.compare(predicate(how, function.ty(left).dtype()), a, b),
        (Op::Math(MathFn::Exp, _), &[a]) => exponential::exp(code, a),
        (Op::Fma(..), _) => code.intrinsic("fma", operands),
        (Op::Select(..), &[condition, a, b]) => code.select(condition, a, b),
        (&Op::Cast(from), &[a]) => convert::cast(code, kernel.machine, a, function.ty(from).dtype(), dtype),
        (Op::Bitcast(_), &[a]) => convert::bitcast(code, a, Kind::of(element)),
        (Op::Offset(..), &[pointer, count]) => code.advance(pointer, count, element.pointee().map_or(1, DType::bytes)),
        (Op::Hint(..), &[a]) => a,
        // The shared passes leave nothing else. If they did, LLVM would refuse the text.
        _ => code.literal(Kind::of(element).times(1), "%unlowered"),
    }
}

/// Picks by the type: for floats, for signed integers, for unsigned ones.
pub fn by_type<T: Copy>(dtype: DType, [float, signed, unsigned]: [T; 3]) -> T {
    match (dtype.is_float(), dtype.is_signed()) {
        (true, _) => float,
        (_, true) => signed,
        _ => unsigned,
    }
}

pub fn predicate(how: Comparison, dtype: DType) -> &'static str {
    let names = match how {
        Comparison::Eq => ["oeq", "eq", "eq"],
        Comparison::Ne => ["une", "ne", "ne"],
        Comparison::Lt => ["olt", "slt", "ult"],
        Comparison::Le => ["ole", "sle", "ule"],
        Comparison::Gt => ["ogt", "sgt", "ugt"],
        Comparison::Ge => ["oge", "sge", "uge"],
    };
    by_type(dtype, names)
}

fn unary(code: &mut Code, op: UnaryOp, dtype: DType, a: Node) -> Node {
    // With this flag false, the least integer and zero give no poison.
    let no = code.truth(false);
    match op {
        UnaryOp::Neg if dtype.is_float() => code.pure(code.ty(a), "fneg #0", &[a]),
        UnaryOp::Neg => negate(code, a),
        UnaryOp::Abs if dtype.is_float() => code.intrinsic("fabs", &[a]),
        UnaryOp::Abs if dtype.is_signed() => code.intrinsic("abs", &[a, no]),
        UnaryOp::Abs => a,
        UnaryOp::Not => code.not(a),
        UnaryOp::LeadingZeros => code.intrinsic("ctlz", &[a, no]),
        UnaryOp::CountOnes => code.intrinsic("ctpop", &[a]),
        UnaryOp::Floor => code.intrinsic("floor", &[a]),
        UnaryOp::Ceil => code.intrinsic("ceil", &[a]),
        UnaryOp::Trunc => code.intrinsic("trunc", &[a]),
        // The rounding mode is the default, and unlike `roundeven` every C library has this.
        UnaryOp::RoundEven => code.intrinsic("rint", &[a]),
        UnaryOp::Sqrt => code.intrinsic("sqrt", &[a]),
    }
}

fn negate(code: &mut Code, a: Node) -> Node {
    let zero = code.like(a, 0);
    code.binary("sub", zero, a)
}

pub fn binary(code: &mut Code, op: BinaryOp, dtype: DType, a: Node, b: Node) -> Node {
    use BinaryOp::*;
    let names = match op {
        Min | Max | MinNan | MaxNan if dtype.is_float() => return float_extreme(code, op, a, b),
        Min | MinNan => return code.intrinsic(by_type(dtype, ["", "smin", "umin"]), &[a, b]),
        Max | MaxNan => return code.intrinsic(by_type(dtype, ["", "smax", "umax"]), &[a, b]),
        Div if dtype.is_float() => ["fdiv"; 3],
        Div => return divide(code, dtype, a, b).0,
        Rem => return divide(code, dtype, a, b).1,
        Shl | Shr => return shift(code, op, dtype, a, b),
        MulHigh => return multiply_high(code, dtype, a, b),
        Add => ["fadd", "add", "add"],
        Sub => ["fsub", "sub", "sub"],
        Mul => ["fmul", "mul", "mul"],
        And => ["and"; 3],
        Or => ["or"; 3],
        Xor => ["xor"; 3],
    };
    code.binary(by_type(dtype, names), a, b)
}

/// `a > b ? a : b` is one instruction, and gives `b` if either is a NaN. One more test mends the wrong case.
fn float_extreme(code: &mut Code, op: BinaryOp, a: Node, b: Node) -> Node {
    let is_number = |code: &Code, node| match code.ty(node).kind {
        Kind::Float => code.known(node).is_some_and(|bits| !f32::from_bits(bits as u32).is_nan()),
        _ => code.known(node).is_some_and(|bits| !f64::from_bits(bits).is_nan()),
    };
    let (a, b) = if is_number(code, a) { (b, a) } else { (a, b) };
    let predicate = if matches!(op, BinaryOp::Max | BinaryOp::MaxNan) { "ogt" } else { "olt" };
    // Only `b` is tested, so that an accumulator in `a` waits for no test.
    let (plain, if_nan) = match op {
        BinaryOp::Max | BinaryOp::Min => (code.pick(predicate, a, b), a),
        _ => (code.pick(predicate, b, a), b),
    };
    if is_number(code, b) {
        return plain;
    }
    let is_ordered = code.compare("ord", b, b);
    code.select(is_ordered, plain, if_nan)
}

fn shift(code: &mut Code, op: BinaryOp, dtype: DType, a: Node, count: Node) -> Node {
    let widest = code.like(count, i64::from(dtype.bits()) - 1);
    let fits = code.compare("ule", count, widest);
    if op == BinaryOp::Shr && dtype.is_signed() {
        let count = code.select(fits, count, widest);
        return code.binary("ashr", a, count);
    }
    let (shifted, zero) = (code.binary(if op == BinaryOp::Shl { "shl" } else { "lshr" }, a, count), code.like(a, 0));
    code.select(fits, shifted, zero)
}

fn multiply_high(code: &mut Code, dtype: DType, a: Node, b: Node) -> Node {
    // Written out, because constants fold only within 64 bits.
    let (narrow, wide) = (code.ty(a), Kind::Int(dtype.bits() * 2).times(code.lanes(a)));
    let [a, b] =
        [a, b].map(|half| code.pure(wide, format!("{} #0 to {wide}", by_type(dtype, ["", "sext", "zext"])), &[half]));
    let product = code.pure(wide, "mul #0, $1", &[a, b]);
    let count =
        if wide.lanes == 1 { dtype.bits().to_string() } else { format!("splat ({} {})", wide.kind, dtype.bits()) };
    let high = code.pure(wide, format!("lshr #0, {count}"), &[product]);
    code.pure(narrow, format!("trunc #0 to {narrow}"), &[high])
}

/// The quotient and the remainder.
fn divide(code: &mut Code, dtype: DType, a: Node, b: Node) -> (Node, Node) {
    let signed = dtype.is_signed();
    let negates =
        if signed { code.compare_to("eq", b, -1) } else { code.constant(Kind::Int(1).times(code.lanes(a)), 0) };
    let is_zero = code.compare_to("eq", b, 0);
    let (would_trap, one) = (code.binary("or", is_zero, negates), code.like(b, 1));
    let divisor = code.select(would_trap, one, b);
    let quotient = if code.lanes(a) > 1 && dtype.bits() <= 32 && code.known(divisor).is_none() {
        // No processor divides vectors of integers. A quotient that is not whole is further from a whole number than
        // rounding moves it, if the float has more digits than the dividend.
        let float = if dtype.bits() <= 16 { Kind::Float } else { Kind::Double };
        let [a, b] = [a, divisor].map(|node| code.cast(if signed { "sitofp" } else { "uitofp" }, node, float));
        let ratio = code.binary("fdiv", a, b);
        code.cast(if signed { "fptosi" } else { "fptoui" }, ratio, Kind::of(dtype))
    } else {
        code.binary(if signed { "sdiv" } else { "udiv" }, a, divisor)
    };
    let whole = code.binary("mul", quotient, divisor);
    let negated = negate(code, a);
    (code.select(negates, negated, quotient), code.binary("sub", a, whole))
}
