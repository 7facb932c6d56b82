//! `if` statements, conditional expressions and early returns to `Op::If`.
//!
//! The IR has no jumps. When one arm returns, breaks or continues, the statements after the `if` move into the other.
//! When that lies deeper, the `if` yields whether it happened, and the statements after it run under a second `if`.

use std::collections::BTreeSet;

use ruff_python_ast::{ElifElseClause, Expr, ExprIf, Stmt};
use ruff_text_size::Ranged;
use rutile_ir::{BlockId, DType, Op, Type, UnaryOp, ValueId, Values};

use super::forms::Form;
use super::{Evaluator, Exit, Jumps, State, Variable};
use crate::Value;
use crate::diagnostic::{Diagnostic, Result, refuse};

/// What is left to do about the statements after one.
#[derive(PartialEq, Eq)]
pub(super) enum Rest {
    ToRun,
    Done,
}

struct Arm {
    block: BlockId,
    state: State,
}

/// One value after a branch: its form, and what each arm gives, unless nothing reads it after that arm.
struct Slot {
    form: Form,
    arms: [Option<Value>; 2],
}

impl Arm {
    fn has_returned(&self) -> bool {
        matches!(self.state.exit, Exit::Returned(_))
    }

    fn has_left(&self) -> bool {
        self.has_returned() || matches!(self.state.jumps.skips, Value::Bool(true))
    }
}

impl Evaluator<'_> {
    pub(super) fn if_statement(
        &mut self,
        test: &Expr,
        body: &[Stmt],
        clauses: &[ElifElseClause],
        rest: &[Stmt],
    ) -> Result<Rest> {
        let value = self.expression(test)?;
        if let Some(truth) = self.known_truth(&value)? {
            if truth { self.statements(body) } else { self.else_clauses(clauses) }?;
            return Ok(Rest::ToRun);
        }
        let condition = self.condition(&value, test)?;
        let mut arms = [self.new_arm(), self.new_arm()];
        let outside = self.ir.function().values.next_key();
        self.run_arm(&mut arms[0], |this| this.statements(body))?;
        self.run_arm(&mut arms[1], |this| this.else_clauses(clauses))?;
        let Some(left) = arms.iter().position(Arm::has_left) else {
            return self.join(condition, arms, outside).map(|()| Rest::ToRun);
        };
        self.run_arm(&mut arms[1 - left], |this| this.statements(rest))?;
        self.join(condition, arms, outside).map(|()| Rest::Done)
    }

    fn else_clauses(&mut self, clauses: &[ElifElseClause]) -> Result<()> {
        let Some((clause, later)) = clauses.split_first() else { return Ok(()) };
        let Some(test) = &clause.test else { return self.statements(&clause.body) };
        self.step(clause.range(), |this| this.if_statement(test, &clause.body, later, &[])).map(drop)
    }

    /// Runs `run` wherever the function has not returned, and the loop's trip goes on.
    pub(super) fn unless_left(&mut self, run: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (returned, result) = match &self.frame.state.exit {
            Exit::Running => return self.unless_jumped(run),
            Exit::Returned(_) => return Ok(()),
            Exit::Maybe { returned, result } => (*returned, result.clone()),
        };
        let mut arms = [self.new_arm(), self.new_arm()];
        let outside = self.ir.function().values.next_key();
        arms[0].state.exit = Exit::Returned(result);
        arms[1].state.exit = Exit::Running;
        self.run_arm(&mut arms[1], |this| this.unless_jumped(run))?;
        self.join(returned, arms, outside)
    }

    fn unless_jumped(&mut self, run: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let skips = match self.frame.state.jumps.skips {
            Value::Tensor(skips) => skips,
            Value::Bool(true) => return Ok(()),
            _ => return run(self),
        };
        let mut arms = [self.new_arm(), self.new_arm()];
        let outside = self.ir.function().values.next_key();
        arms[0].state.jumps.skips = Value::Bool(true);
        arms[1].state.jumps = Jumps::default();
        self.run_arm(&mut arms[1], run)?;
        self.join(skips, arms, outside)
    }

    /// A run-time value as the one `Bool` that a branch or a loop tests.
    pub(super) fn condition(&mut self, value: &Value, written: &Expr) -> Result<ValueId> {
        self.locate(written.range());
        if self.type_of(value).map_err(|error| error.at(written.range()))?.lanes() > 1 {
            let error = Diagnostic::from(format!("a condition must be a scalar, found {}", self.describe(value)));
            let help = "choose lane by lane with `tl.where`, or reduce the tile with `tl.max` or `tl.min`";
            return Err(error.help(help.to_owned()).at(written.range()));
        }
        let truth = self.lanes(value, DType::Bool.into())?;
        Ok(self.ir.reshape(truth, &[]))
    }

    fn new_arm(&mut self) -> Arm {
        // Copying the variables is work too.
        self.steps += self.frame.state.variables.len() / 16;
        Arm { block: self.ir.new_block([]), state: self.frame.state.clone() }
    }

    fn run_arm(&mut self, arm: &mut Arm, run: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        std::mem::swap(&mut self.frame.state, &mut arm.state);
        let outcome = self.within(arm.block, run);
        std::mem::swap(&mut self.frame.state, &mut arm.state);
        outcome
    }

    /// Builds the branch, and merges its arms' states. The values before `outside` were defined before either arm.
    fn join(&mut self, condition: ValueId, arms: [Arm; 2], outside: ValueId) -> Result<()> {
        let [(then_returned, then_result), (else_returned, else_result)] =
            arms.each_ref().map(|arm| arm.state.exit.parts());
        let returned = match (&then_returned, &else_returned) {
            (Value::Bool(true), Value::Bool(false)) => [Value::Tensor(condition), Value::Tensor(condition)],
            (Value::Bool(false), Value::Bool(true)) => {
                let opposite = self.ir.unary(UnaryOp::Not, condition);
                [Value::Tensor(opposite), Value::Tensor(opposite)]
            }
            _ => [then_returned, else_returned],
        };
        let result = self.slot([then_result, else_result], outside);
        let result =
            result.map_err(|found| format!("the function returns {found}, depending on a run-time condition"))?;
        let mut slots = vec![self.slot(returned.map(Some), outside)?, result];

        let live = arms.each_ref().map(|arm| (!arm.has_returned()).then_some(arm));
        slots.push(self.slot(live.map(|arm| Some(arm?.state.jumps.skips.clone())), outside)?);
        slots.push(self.slot(live.map(|arm| Some(arm?.state.jumps.breaks.clone())), outside)?);

        let (mut state, mut passed) = (State::default(), Vec::new());
        for name in live.iter().flatten().flat_map(|arm| arm.state.variables.keys()).collect::<BTreeSet<_>>() {
            // A variable that is new since a jump is lost at the end of the trip, before anything can miss it.
            let found = live.map(|arm| {
                let (arm, variable) = arm.map(|arm| (arm, arm.state.variables.get(name)))?;
                (variable.is_some_and(|variable| !variable.may_be_skipped()) || !arm.has_left()).then_some(variable)
            });
            match self.variable_slot(found, outside) {
                Ok(slot) => {
                    slots.push(slot);
                    passed.push(name.clone());
                }
                Err(reason) => drop(state.variables.insert(name.clone(), Variable::Lost(reason.into()))),
            }
        }

        let mut values = self.branch(condition, [arms[0].block, arms[1].block], &slots)?.into_iter();
        state.exit = match (values.next(), values.next()) {
            (Some(Value::Bool(true)), Some(result)) => Exit::Returned(result),
            (Some(Value::Tensor(returned)), Some(result)) => Exit::Maybe { returned, result },
            _ => Exit::Running,
        };
        if let (Some(skips), Some(breaks)) = (values.next(), values.next())
            && skips.is_numeric()
        {
            state.jumps = Jumps { skips, breaks };
        }
        state.variables.extend(passed.into_iter().zip(values.map(Variable::Bound)));
        self.frame.state = state;
        Ok(())
    }

    /// Each arm gives none if nothing reads the variable after it, and else the variable if it has one. The error says why it is lost.
    fn variable_slot(&mut self, arms: [Option<Option<&Variable>>; 2], outside: ValueId) -> Result<Slot, String> {
        let [then, otherwise] = arms.map(|arm| match arm {
            None => Ok(None),
            Some(Some(Variable::Bound(value))) => Ok(Some(value.clone())),
            Some(Some(Variable::Lost(reason))) => Err(reason.to_string()),
            Some(None) => Err("is assigned in only one branch of a run-time `if`".to_owned()),
        });
        self.slot([then?, otherwise?], outside).map_err(|found| format!("is {found}, depending on a run-time `if`"))
    }

    /// The error describes values that have no common form.
    fn slot(&mut self, arms: [Option<Value>; 2], outside: ValueId) -> Result<Slot, String> {
        let is_inside = |value: &Value| matches!(value, Value::Tensor(id) if *id >= outside);
        let form = match &arms {
            [Some(then), Some(otherwise)] => self.common_form(then, otherwise),
            [Some(only), None] | [None, Some(only)] => self.form_of(only, &is_inside),
            [None, None] => Some(Form::Fixed(Value::None)),
        };
        match form {
            Some(form) => Ok(Slot { form, arms }),
            None => Err(arms.iter().flatten().map(|value| self.describe(value)).collect::<Vec<_>>().join(" or ")),
        }
    }

    pub(super) fn conditional_expression(&mut self, choice: &ExprIf) -> Result<Value> {
        let value = self.expression(&choice.test)?;
        if let Some(truth) = self.known_truth(&value)? {
            return self.expression(if truth { &choice.body } else { &choice.orelse });
        }
        let condition = self.condition(&value, &choice.test)?;
        let mut arm = |expression: &Expr| {
            let (mut arm, mut value) = (self.new_arm(), Value::None);
            self.run_arm(&mut arm, |this| this.expression(expression).map(|result| value = result))?;
            Ok::<_, Diagnostic>((arm.block, value))
        };
        let arms = [arm(&choice.body)?, arm(&choice.orelse)?];
        self.choose(condition, arms)
    }

    /// The value of the block that `condition` picks.
    pub(super) fn choose(&mut self, condition: ValueId, arms: [(BlockId, Value); 2]) -> Result<Value> {
        let [(then_block, then), (else_block, otherwise)] = arms;
        let Some(form) = self.common_form(&then, &otherwise) else {
            let (then, otherwise) = (self.describe(&then), self.describe(&otherwise));
            refuse!("a run-time condition cannot choose between {then} and {otherwise}";
                help "give both the same type and shape");
        };
        let slot = Slot { form, arms: [Some(then), Some(otherwise)] };
        Ok(self.branch(condition, [then_block, else_block], &[slot])?.pop().unwrap_or(Value::None))
    }

    /// Ends both blocks, builds what picks between them, and gives each slot's value.
    fn branch(&mut self, condition: ValueId, blocks: [BlockId; 2], slots: &[Slot]) -> Result<Vec<Value>> {
        let mut yields = [Values::new(), Values::new()];
        for (side, parts) in yields.iter_mut().enumerate() {
            let flatten = |this: &mut Self| {
                slots.iter().try_for_each(|slot| this.flatten(&slot.form, slot.arms[side].as_ref(), parts))
            };
            self.within(blocks[side], flatten)?;
        }
        let types: Vec<Type> = slots.iter().flat_map(|slot| slot.form.types()).collect();
        let function = self.ir.function();
        let mut insts = blocks.iter().flat_map(|&block| &function[block].insts);
        if self.in_combiner && insts.clone().any(|&inst| function[inst].op.has_effect()) {
            refuse!("a combiner may not assert under a run-time condition"; help "pass the condition as `mask`");
        }
        let is_trivial = insts.all(|&inst| matches!(function[inst].op, Op::Const(_)))
            && types.iter().all(|ty| ty.is_scalar() && !ty.is_pointer());
        let results = if is_trivial || self.in_combiner {
            blocks.into_iter().for_each(|block| self.splice(block));
            yields[0].iter().zip(&yields[1]).map(|(&then, &other)| self.ir.select(condition, then, other)).collect()
        } else {
            for (block, parts) in blocks.into_iter().zip(yields) {
                self.ir.function_mut()[block].yields = parts;
            }
            self.ir.inst(Op::If { condition, then: blocks[0], otherwise: blocks[1] }, types)
        };
        let mut results = results.into_iter();
        slots.iter().map(|slot| slot.form.rebuild(&mut results)).collect()
    }

    /// Moves a block's instructions to the end of the current one, where they always run.
    pub(super) fn splice(&mut self, block: BlockId) {
        let (current, function) = (self.ir.current_block(), self.ir.function_mut());
        let insts = std::mem::take(&mut function[block].insts);
        function[current].insts.extend(insts);
    }
}
