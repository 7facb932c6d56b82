//! Statements: each changes the frame's variables, builds instructions, or returns.

use ruff_python_ast::{Expr, Stmt, StmtAnnAssign, StmtAssert, StmtAugAssign, StmtReturn};
use ruff_text_size::Ranged;

use super::branches::Rest;
use super::{Evaluator, Exit, State};
use crate::Value;
use crate::diagnostic::{Result, refuse};

impl Evaluator<'_> {
    /// Runs statements in order, as far as nothing has returned or jumped.
    pub(super) fn statements(&mut self, statements: &[Stmt]) -> Result<()> {
        for (index, statement) in statements.iter().enumerate() {
            if !self.frame.state.is_running() {
                return self.unless_left(|this| this.statements(&statements[index..]));
            }
            let rest = &statements[index + 1..];
            if self.step(statement.range(), |this| this.statement(statement, rest))? == Rest::Done {
                break;
            }
        }
        // Nothing reads a variable after the function's last statement, so no branch needs to yield one.
        if statements.as_ptr_range().end == self.frame.parsed.definition.body.as_ptr_range().end {
            if self.frame.builds.is_some() {
                self.unless_left(|this| this.leave_with(Value::None))?;
            }
            self.frame.state.variables.clear();
        }
        Ok(())
    }

    fn statement(&mut self, statement: &Stmt, rest: &[Stmt]) -> Result<Rest> {
        match statement {
            Stmt::If(branch) => return self.if_statement(&branch.test, &branch.body, &branch.elif_else_clauses, rest),
            Stmt::For(repeat) => self.for_statement(repeat)?,
            Stmt::While(repeat) => self.while_statement(repeat)?,
            Stmt::Assign(assignment) => {
                let value = self.expression(&assignment.value)?;
                let value = self.held(value);
                assignment.targets.iter().try_for_each(|target| self.assign(target, value.clone()))?;
            }
            Stmt::AnnAssign(assignment) => self.annotated_assignment(assignment)?,
            Stmt::AugAssign(assignment) => self.augmented_assignment(assignment)?,
            Stmt::Return(exit) => self.return_statement(exit)?,
            Stmt::Assert(assertion) if self.options.debug || self.is_plain_python() => {
                self.assert_statement(assertion)?
            }
            // A docstring may be longer than a constant may.
            Stmt::Expr(bare) if bare.value.is_string_literal_expr() => {}
            Stmt::Expr(bare) => drop(self.expression(&bare.value)?),
            Stmt::Pass(_) | Stmt::Assert(_) => {}
            Stmt::Break(_) => self.jump(true)?,
            Stmt::Continue(_) => self.jump(false)?,
            Stmt::FunctionDef(_) | Stmt::ClassDef(_) => refuse!("a kernel cannot define a function or a class";
                help "define a function outside the kernel, decorate it with @rutile.jit, and call it"),
            Stmt::Import(_) | Stmt::ImportFrom(_) => {
                refuse!("a kernel cannot import"; help "import outside the kernel")
            }
            Stmt::Raise(_) | Stmt::Try(_) => refuse!("a kernel cannot raise or catch exceptions";
                help "use `tl.static_assert` or `tl.device_assert`"),
            _ => refuse!("this kind of statement cannot be used in a kernel"),
        }
        Ok(Rest::ToRun)
    }

    pub(super) fn assign(&mut self, target: &Expr, value: Value) -> Result<()> {
        self.step(target.range(), |this| match target {
            Expr::Name(name) => {
                this.set(&name.id, value);
                Ok(())
            }
            Expr::Tuple(targets) => this.unpack(&targets.elts, &value),
            Expr::List(targets) => this.unpack(&targets.elts, &value),
            Expr::Starred(starred) => this.assign(&starred.value, value),
            Expr::Attribute(field) => this.assign_field(field, value),
            Expr::Subscript(_) => refuse!("tiles and tuples cannot be changed in place";
                help "write to memory with `tl.store`, or make a new tile with `tl.where`"),
            _ => refuse!("only a variable can be assigned to in a kernel"),
        })
    }

    fn unpack(&mut self, targets: &[Expr], value: &Value) -> Result<()> {
        let mut items = self.items(value)?;
        if let Some(star) = targets.iter().position(Expr::is_starred_expr)
            && let Some(spare) = (items.len() + 1).checked_sub(targets.len())
        {
            let gathered = Value::tuple(items.drain(star..star + spare))?;
            items.insert(star, gathered);
        }
        if items.len() != targets.len() {
            refuse!("expected {} values to unpack, found {}", targets.len(), items.len());
        }
        targets.iter().zip(items).try_for_each(|(target, item)| self.assign(target, item))
    }

    fn annotated_assignment(&mut self, assignment: &StmtAnnAssign) -> Result<()> {
        let Some(value) = &assignment.value else { return Ok(()) };
        let value = self.expression(value)?;
        // Python never evaluates a local variable's annotation, so one that means nothing here is no error.
        let is_constexpr = match self.expression(&assignment.annotation) {
            Ok(Value::Builtin(builtin)) => builtin.name == "tl.constexpr",
            Ok(Value::Str(text)) => text.ends_with("constexpr"),
            _ => false,
        };
        self.assign(&assignment.target, if is_constexpr { value } else { self.held(value) })
    }

    fn augmented_assignment(&mut self, assignment: &StmtAugAssign) -> Result<()> {
        if assignment.target.is_subscript_expr() {
            return self.assign(&assignment.target, Value::None);
        }
        let (left, right) = (self.expression(&assignment.target)?, self.expression(&assignment.value)?);
        self.locate(assignment.range());
        let value = self.operator(assignment.op, &left, &right)?;
        self.assign(&assignment.target, self.held(value))
    }

    fn return_statement(&mut self, exit: &StmtReturn) -> Result<()> {
        let value = self.optional(exit.value.as_deref())?;
        self.leave_with(value)
    }

    fn leave_with(&mut self, value: Value) -> Result<()> {
        let result = match self.frame.builds.clone() {
            Some(made) => self.name(&made)?,
            // Nothing receives the kernel's own result, so its paths need not agree on one.
            None if self.frame.calls == 0 => Value::None,
            None => self.held(value),
        };
        self.frame.state = State { exit: Exit::Returned(result), ..State::default() };
        Ok(())
    }

    fn assert_statement(&mut self, assertion: &StmtAssert) -> Result<()> {
        let condition = self.expression(&assertion.test)?;
        if self.known_truth(&condition)? == Some(true) {
            return Ok(());
        }
        let message = match &assertion.msg {
            Some(message) => self.expression(message).and_then(|message| self.display(&message))?,
            None => self.frame.parsed.text.source.text[assertion.test.range()].to_owned(),
        };
        self.locate(assertion.range());
        self.assertion(&condition, &message)
    }
}
