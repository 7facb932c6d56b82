//! `for` and `while` statements to `Op::For` and `Op::While`, or to copies of their bodies.
//!
//! What a loop carries is found by trial. The body is evaluated under a guess at each assigned variable's form, and
//! again under a wider guess if it ends with a value that the form does not cover. Tensors are guessed to keep their
//! types. So are Python's numbers that every trip assigns; one that only a branch assigns is guessed to stay as it
//! is, since a constant may rule that branch out.

use std::rc::Rc;

use ruff_python_ast::{Expr, Stmt, StmtFor, StmtWhile};
use ruff_text_size::Ranged;
use rutile_ir::{BlockId, DType, Type, ValueId, Values};

use super::forms::Form;
use super::jumps::{Header, Jumps, SKIPPED, build_loop};
use super::{Evaluator, Exit, State, Variable};
use crate::diagnostic::{Diagnostic, Result, refuse};
use crate::syntax::assigned_names;
use crate::tensor::common_dtype;
use crate::{Range, Record, Value};

/// How often one variable's form may widen before the variable is given up.
const WIDENINGS: usize = 4;

/// A variable that has a value before the loop, and that the loop may assign.
struct Carried<'a> {
    name: &'a str,
    initial: Value,
    /// The form at the start of each trip, or why there is none.
    form: Result<Form, Rc<str>>,
    widenings: usize,
}

struct Plan<'a> {
    before: State,
    carried: Vec<Carried<'a>>,
}

impl Plan<'_> {
    fn forms(&self) -> impl Iterator<Item = (&Carried<'_>, &Form)> {
        self.carried.iter().filter_map(|carried| Some((carried, carried.form.as_ref().ok()?)))
    }

    fn types(&self) -> Vec<Type> {
        self.forms().flat_map(|(_, form)| form.types()).collect()
    }

    /// The state in which the carried variables hold `values`.
    fn state(&self, values: &[ValueId]) -> Result<State> {
        let (mut state, mut values) = (self.before.clone(), values.iter().copied());
        for carried in &self.carried {
            let variable = match &carried.form {
                Ok(form) => Variable::Bound(form.rebuild(&mut values)?),
                Err(reason) => Variable::Lost(reason.clone()),
            };
            state.variables.insert(carried.name.into(), variable);
        }
        Ok(state)
    }
}

impl Evaluator<'_> {
    pub(super) fn for_statement(&mut self, repeat: &StmtFor) -> Result<()> {
        no_else(&repeat.orelse)?;
        let iterable = self.expression(&repeat.iter)?;
        self.locate(repeat.range());
        if let Value::Range(range) = &iterable
            && !range.unrolled
        {
            return self.counted_loop(repeat, range);
        }
        let items = self.items(&iterable).map_err(|error| error.at(repeat.iter.range()))?;
        self.frame.loops += 1;
        let outcome = items.into_iter().try_for_each(|item| self.unrolled_trip(repeat, item));
        self.frame.loops -= 1;
        self.frame.state.jumps = Jumps::default();
        outcome
    }

    fn unrolled_trip(&mut self, repeat: &StmtFor, item: Value) -> Result<()> {
        self.frame.state.jumps.skips = self.frame.state.jumps.breaks.clone();
        let before = self.frame.state.variables.iter().filter(|(_, variable)| !variable.may_be_skipped());
        let before: Vec<Rc<str>> = before.map(|(name, _)| name.clone()).collect();
        self.steps += before.len() / 16;
        self.unless_left(|this| {
            this.assign(&repeat.target, item)?;
            this.statements(&repeat.body)
        })?;
        if self.frame.state.jumps.skips.is_dynamic() || self.frame.state.jumps.breaks.is_dynamic() {
            let targets = assigned_names(&repeat.target, &[]);
            let is_new = |name: &Rc<str>| before.binary_search(name).is_err() && !targets.contains(&&**name);
            for (_, variable) in self.frame.state.variables.iter_mut().filter(|(name, _)| is_new(name)) {
                *variable = Variable::Lost(SKIPPED.into());
            }
        }
        Ok(())
    }

    fn counted_loop(&mut self, repeat: &StmtFor, range: &Range) -> Result<()> {
        let counter = self.counter_dtype(range)?;
        let mut bounds = Values::new();
        for bound in &range.bounds {
            let lanes = self.lanes(bound, counter.into())?;
            bounds.push(self.ir.reshape(lanes, &[]));
        }
        self.carry(&repeat.target, &repeat.body, |this, plan| {
            let body = this.ir.new_block([Type::scalar(counter)].into_iter().chain(plan.types()));
            let params = this.ir.function()[body].params.clone();
            this.frame.state = plan.state(&params[1..])?;
            this.assign(&repeat.target, Value::Tensor(params[0]))?;
            this.within(body, |this| this.statements(&repeat.body))?;
            Ok((body, Header::Counted([bounds[0], bounds[1], bounds[2]], range.options)))
        })
    }

    fn counter_dtype(&mut self, range: &Range) -> Result<DType> {
        let mut dtype = DType::I32;
        for bound in &range.bounds {
            dtype = common_dtype(dtype, self.type_of(bound)?.dtype());
        }
        let has_negative = range.bounds.iter().any(|bound| bound.as_int().is_some_and(|known| known < 0));
        Ok(if has_negative && !dtype.is_signed() { DType::I64 } else { dtype })
    }

    pub(super) fn while_statement(&mut self, repeat: &StmtWhile) -> Result<()> {
        no_else(&repeat.orelse)?;
        self.locate(repeat.range());
        self.carry(&repeat.test, &repeat.body, |this, plan| {
            let [test, body] = [(); 2].map(|()| this.ir.new_block(plan.types()));
            this.frame.state = plan.state(&this.ir.function()[test].params)?;
            let condition = this.within(test, |this| this.loop_condition(&repeat.test))?;
            this.ir.function_mut()[test].yields.push(condition);
            this.frame.state = plan.state(&this.ir.function()[body].params)?;
            if this.ir.function().constant(condition).is_none_or(|always| always.bits() != 0) {
                this.within(body, |this| this.statements(&repeat.body))?;
            }
            Ok((body, Header::Tested(test)))
        })
    }

    fn loop_condition(&mut self, test: &Expr) -> Result<ValueId> {
        let value = self.expression(test)?;
        let known = self.known_truth(&value)?;
        self.condition(&known.map_or(value, Value::Bool), test)
    }

    fn is_endless(&self, header: &Header) -> bool {
        let (function, &Header::Tested(test)) = (self.ir.function(), header) else { return false };
        function.constant(function[test].yields[0]).is_some_and(|always| always.bits() != 0)
    }

    /// Builds a run-time loop. `attempt` evaluates it under a plan, and gives its body and its header.
    fn carry(
        &mut self,
        header: &Expr,
        body: &[Stmt],
        mut attempt: impl FnMut(&mut Self, &Plan) -> Result<(BlockId, Header)>,
    ) -> Result<()> {
        let assigned = assigned_names(header, body);
        let (mut plan, mut first_error) = (self.first_plan(&assigned, body), None);
        let (location, printed) = (self.ir.location, self.printed.len());
        let (block, built) = loop {
            self.printed.truncate(printed);
            self.frame.loops += 1;
            let outcome = attempt(self, &plan);
            self.frame.loops -= 1;
            self.ir.location = location;
            match outcome {
                Ok(built) if !self.widen(&mut plan) => break built,
                Ok(_) => {}
                // The refusal may have come of taking a variable for a constant.
                Err(error) if self.carry_constants(&mut plan) => first_error = first_error.or(Some(error)),
                Err(error) => return Err(first_error.unwrap_or(error)),
            }
        };

        let (end, mut initial, mut yields) = (std::mem::take(&mut self.frame.state), Values::new(), Values::new());
        for (carried, form) in plan.forms() {
            let last =
                if let Some(Variable::Bound(last)) = end.variables.get(carried.name) { Some(last) } else { None };
            self.flatten(form, Some(&carried.initial), &mut initial)?;
            self.within(block, |this| this.flatten(form, last, &mut yields))?;
        }
        let (carried, (returns, result)) = (initial.len(), end.exit.parts());
        let outcome = result.map(|result| Value::tuple([returns.clone(), result])).transpose()?;
        let outcome = outcome.map(|outcome| self.carry_out(block, &outcome, &mut initial, &mut yields)).transpose()?;
        self.ir.function_mut()[block].yields = yields;
        let stops = self.within(block, |this| this.stops(&end.jumps.breaks, &returns))?;
        if stops.is_none() && self.is_endless(&built) {
            let error = Diagnostic::from("this loop never ends, since its condition is always true".to_owned());
            return Err(error.help("test a variable that the loop's body changes".to_owned()).at(header.range()));
        }

        let results = build_loop(&mut self.ir, built, block, initial, stops);
        self.frame.state = plan.state(&results)?;
        if let Some(outcome) = outcome
            && let [Value::Tensor(returned), result] =
                outcome.rebuild(&mut results[carried..].iter().copied())?.as_items()
        {
            self.frame.state.exit = Exit::Maybe { returned: *returned, result: result.clone() };
        }
        for name in assigned.into_iter().filter(|&name| end.variables.contains_key(name)) {
            let lost = || Variable::Lost("is assigned only inside a loop, which may make no trip".into());
            self.frame.state.variables.entry(name.into()).or_insert_with(lost);
        }
        Ok(())
    }

    /// Has the loop also carry a pair of whether its last trip returned and what, and gives the pair's form.
    fn carry_out(&mut self, body: BlockId, pair: &Value, initial: &mut Values, yields: &mut Values) -> Result<Form> {
        let result = &pair.as_items()[1];
        let Some(form) = self.form_of(result, &Value::is_dynamic) else {
            refuse!("{} cannot be returned from within a run-time loop", self.describe(result));
        };
        let form = Form::Tuple(vec![Form::Dynamic(Type::scalar(DType::Bool)), form], Record::default());
        for ty in form.types() {
            self.ir.block_param(body, ty);
        }
        self.flatten(&form, None, initial)?;
        self.within(body, |this| this.flatten(&form, Some(pair), yields))?;
        Ok(form)
    }

    fn first_plan<'a>(&self, assigned: &[&'a str], body: &[Stmt]) -> Plan<'a> {
        let targets = body.iter().flat_map(|statement| match statement {
            Stmt::Assign(assignment) => &assignment.targets[..],
            Stmt::AugAssign(assignment) => std::slice::from_ref(&*assignment.target),
            _ => &[],
        });
        let always: Vec<_> = targets.flat_map(|target| assigned_names(target, &[])).collect();
        let before = self.frame.state.clone();
        let carried = assigned.iter().filter_map(|&name| {
            let Some(Variable::Bound(initial)) = before.variables.get(name) else { return None };
            let guess = if always.contains(&name) { initial.clone().typed() } else { initial.clone() };
            let form = self.carried_form(&guess);
            Some(Carried { name, initial: initial.clone(), form: Ok(form), widenings: 0 })
        });
        Plan { carried: carried.collect(), before }
    }

    /// Widens each form that does not cover its variable at the end of the body, and tells whether there was one.
    fn widen(&mut self, plan: &mut Plan) -> bool {
        let mut widened = false;
        for carried in &mut plan.carried {
            let (Ok(form), Some(last)) = (&carried.form, self.frame.state.variables.get(carried.name)) else {
                continue;
            };
            carried.form = match last.clone() {
                Variable::Bound(last) if self.has_form(&last, form) => continue,
                Variable::Lost(reason) => Err(reason),
                Variable::Bound(last) => {
                    let wider = self.common_form(&carried.initial, &last).filter(|_| carried.widenings < WIDENINGS);
                    wider.ok_or_else(|| {
                        let (before, after) = (self.describe(&carried.initial), self.describe(&last));
                        format!("is {before} before the loop, but {after} after a trip of it").into()
                    })
                }
            };
            carried.widenings += 1;
            widened = true;
        }
        widened
    }

    /// Carries the Python numbers that were guessed to stay as they are, and tells whether there was one.
    fn carry_constants(&mut self, plan: &mut Plan) -> bool {
        let mut changed = false;
        for carried in plan.carried.iter_mut().filter(|carried| carried.widenings == 0) {
            let form = self.carried_form(&carried.initial.clone().typed());
            if carried.form.as_ref().is_ok_and(|guess| guess.types().len() < form.types().len()) {
                (carried.form, carried.widenings, changed) = (Ok(form), 1, true);
            }
        }
        changed
    }
}

fn no_else(clause: &[Stmt]) -> Result<()> {
    if !clause.is_empty() {
        refuse!("a loop in a kernel cannot have an `else`"; help "put those statements after the loop");
    }
    Ok(())
}
