//! Inline assembly: from its text and constraints, as LLVM reads them, to one instruction for each group of lanes.

use std::sync::Arc;

use rutile_ir::{Assembly, CompileError, DType, InstId, ValueId};

use super::transfer::Vector;
use super::{Lanes, Lowering};
use crate::barriers::Footprint;
use crate::emit::{TRUE, ZERO};
use crate::thread::nvidia::{self, Word};
use crate::thread::{Class, Op, Operand, Reg};

/// How the text takes an operand (LLVM's Language Reference, "Supported Constraint Code List", for NVPTX).
#[derive(Clone, Copy)]
enum Input {
    Register(Class),
    Constant,
    /// In the register of the output with this number.
    Tied(usize),
}

/// Assembly that has been read and checked.
struct Statement {
    words: Arc<[Word]>,
    outputs: Vec<Class>,
    inputs: Vec<Input>,
}

fn class(code: &str) -> Result<Class, String> {
    match code {
        "b" => Ok(Class::Pred),
        "c" | "h" => Ok(Class::B16),
        "r" | "f" => Ok(Class::B32),
        "l" | "d" | "N" => Ok(Class::B64),
        _ => Err(format!("has the constraint {code:?}; expected b, c, h, r, f, l, d, n or an output's number")),
    }
}

/// Splits the text at each `$0`, `${0}`, `${0:modifier}` and `${:uid}`. `$$` is a dollar sign.
fn words(text: &str, operands: usize) -> Result<Vec<Word>, String> {
    if !text.is_ascii() || text.contains('\0') {
        return Err("has a character that PTX does not allow; keep its text to ASCII".into());
    }
    let (mut words, mut rest) = (Vec::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        let (name, after) = match after.strip_prefix('{').and_then(|braced| braced.split_once('}')) {
            Some(parts) => parts,
            None if after.starts_with('$') => after.split_at(1),
            None => after.split_at(after.bytes().take_while(u8::is_ascii_digit).count()),
        };
        let word = match (name, name.split(':').next().and_then(|digits| digits.parse().ok())) {
            ("$", _) => Word::Text("$".into()),
            (":uid", _) => Word::Unique,
            (_, Some(number)) if number < operands => Word::Operand(number),
            _ => return Err(format!("names `${name}`, but has {operands} operands; write `$$` for a dollar sign")),
        };
        words.extend([Word::Text(before.into()), word]);
        rest = after;
    }
    words.push(Word::Text(rest.into()));
    Ok(words)
}

impl Statement {
    /// `counts` are the registers that its results and its operands fill.
    fn read(assembly: &Assembly, counts: [usize; 2]) -> Result<Statement, String> {
        let (mut outputs, mut inputs) = (Vec::new(), Vec::new());
        for code in assembly.constraints.split(',').map(str::trim) {
            match (code, code.strip_prefix('='), code.parse()) {
                _ if code.is_empty() || code.starts_with('~') => {}
                (_, Some(_), _) if !inputs.is_empty() => return Err("must list its outputs before its inputs".into()),
                (_, Some(code), _) => outputs.push(class(code.trim_start_matches('&'))?),
                ("n" | "i", ..) => inputs.push(Input::Constant),
                (.., Ok(output)) if output < outputs.len() => inputs.push(Input::Tied(output)),
                _ => inputs.push(Input::Register(class(code)?)),
            }
        }
        let [results, operands] = counts;
        if [outputs.len(), inputs.len()] != counts {
            return Err(format!(
                "has constraints for {} outputs and {} inputs, but with pack={} its results fill {results} registers \
                 and its operands {operands}",
                outputs.len(),
                inputs.len(),
                assembly.pack
            ));
        }
        Ok(Statement { words: words(&assembly.text, results + operands)?.into(), outputs, inputs })
    }
}

/// How many of `pack` lanes share a register.
fn per_register(dtype: DType, pack: usize) -> usize {
    if dtype == DType::Bool { 1 } else { (4 / dtype.bytes() as usize).clamp(1, pack) }
}

fn check_width(dtype: DType, lanes: usize, class: Class) -> Result<(), String> {
    let bits = dtype.bits() * lanes as u32;
    let fits = bits <= class.bits() && (class == Class::B64) == (bits == 64);
    if fits { Ok(()) } else { Err(format!("puts {bits} bits of {dtype} in a register of {}", class.bits())) }
}

impl Lowering<'_> {
    pub(super) fn assembly(
        &mut self,
        inst: InstId,
        assembly: &Assembly,
        operands: &[ValueId],
    ) -> Result<(), CompileError> {
        self.each_group(inst, assembly, operands).map_err(|problem| CompileError::Refused {
            message: format!("the inline assembly {problem}"),
            location: self.function[inst].location,
        })
    }

    /// Threads that hold copies of a lane each run the text, as in Triton, since it may need whole warps.
    fn each_group(&mut self, inst: InstId, assembly: &Assembly, operands: &[ValueId]) -> Result<(), String> {
        let (layout, results, pack) =
            (self.assignment.of_inst(inst), &self.function[inst].results, assembly.pack as usize);
        let registers = |&value: &ValueId| pack.div_ceil(per_register(self.dtype(value), pack));
        let statement = Statement::read(assembly, [&results[..], operands].map(|all| all.iter().map(registers).sum()))?;
        let tiles: Vec<Lanes> = operands.iter().map(|&operand| self.get(operand, layout)).collect();
        let mut active = vec![TRUE; layout.registers()];
        if !assembly.is_pure {
            active = operands.first().map_or(active, |&operand| self.is_active(operand, None, layout));
            self.announce(Footprint::Unknown);
        }
        let mut outputs = vec![Vec::new(); results.len()];
        for first in (0..layout.registers()).step_by(pack) {
            let (mut srcs, mut ties) = (Vec::new(), Vec::new());
            for (&operand, lanes) in operands.iter().zip(&tiles) {
                // A thread that has too few lanes repeats some.
                let group: Vec<_> = (first..first + pack).map(|register| lanes[register % lanes.len()]).collect();
                for lanes in group.chunks(per_register(self.dtype(operand), pack)) {
                    let class = match (statement.inputs[srcs.len()], lanes) {
                        (Input::Register(class), _) => class,
                        (Input::Tied(output), _) => {
                            ties.push((srcs.len(), output));
                            statement.outputs[output]
                        }
                        (Input::Constant, &[constant @ Operand::Imm(_)]) => {
                            srcs.push(constant);
                            continue;
                        }
                        (Input::Constant, _) => return Err("takes a constant that is known only at run time".into()),
                    };
                    srcs.push(self.input(self.dtype(operand), lanes, class)?.into());
                }
            }
            let dsts: Vec<Reg> = statement.outputs.iter().map(|&class| self.emit.variable(class, ZERO)).collect();
            let (words, is_pure) = (statement.words.clone(), assembly.is_pure);
            let copy = nvidia::Assembly { words, dsts: dsts.clone(), srcs, ties, is_pure };
            self.emit.push_if(active[first], Op::Nvidia(nvidia::Op::Assembly(copy.into())));
            let mut dsts = dsts.into_iter();
            for (&result, lanes) in results.iter().zip(&mut outputs) {
                let each = per_register(self.dtype(result), pack);
                for (done, dst) in (0..pack).step_by(each).zip(&mut dsts) {
                    lanes.extend(self.output(self.dtype(result), each.min(pack - done), dst)?);
                }
            }
        }
        for (&result, lanes) in results.iter().zip(outputs) {
            self.define(result, layout, &lanes[..layout.registers()]);
        }
        Ok(())
    }

    fn input(&mut self, dtype: DType, lanes: &[Operand], class: Class) -> Result<Reg, String> {
        check_width(dtype, lanes.len(), class)?;
        let word = match *lanes {
            [lane] if dtype == DType::Bool && class != Class::Pred => self.emit.count_of(lane),
            [lane] => lane,
            _ => self.emit.pack(dtype, lanes),
        };
        let word = if class == Class::B16 { self.emit.low_half(word) } else { word };
        Ok(self.emit.in_register(class, word))
    }

    fn output(&mut self, dtype: DType, lanes: usize, dst: Reg) -> Result<Vector, String> {
        check_width(dtype, lanes, self.emit.regs[dst])?;
        let word = match self.emit.regs[dst] {
            Class::Pred => self.emit.count_of(dst.into()),
            Class::B16 => self.emit.zero_extend(dst),
            Class::B32 | Class::B64 => dst.into(),
        };
        Ok((0..lanes).map(|place| self.lane_of_word(dtype, word, place)).collect())
    }
}
