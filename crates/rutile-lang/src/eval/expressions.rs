//! Expressions to values: the dispatch over their kinds, with literals, sequences and comprehensions.

use std::rc::Rc;

use ruff_python_ast::{Comprehension, DictItem, Expr, Number};
use ruff_text_size::Ranged;

use super::Evaluator;
use crate::diagnostic::{Result, refuse};
use crate::{Value, limits};

impl Evaluator<'_> {
    pub(super) fn expression(&mut self, expression: &Expr) -> Result<Value> {
        self.step(expression.range(), |this| {
            let value = this.evaluate(expression)?;
            // Whatever uses a tuple may walk all of it.
            this.spend(value.weight() / 16)?;
            Ok(value)
        })
    }

    pub(super) fn optional(&mut self, expression: Option<&Expr>) -> Result<Value> {
        expression.map_or(Ok(Value::None), |expression| self.expression(expression))
    }

    fn evaluate(&mut self, expression: &Expr) -> Result<Value> {
        match expression {
            Expr::NoneLiteral(_) => Ok(Value::None),
            Expr::EllipsisLiteral(_) => Ok(Value::Ellipsis),
            Expr::BooleanLiteral(literal) => Ok(Value::Bool(literal.value)),
            Expr::NumberLiteral(literal) => number(&literal.value),
            Expr::StringLiteral(literal) => Value::string(literal.value.to_str()),
            Expr::FString(literal) => self.formatted_string(literal),
            Expr::Name(name) => self.name(&name.id),
            Expr::Attribute(access) => self.attribute_expression(access),
            Expr::Subscript(access) => self.subscript_expression(access),
            Expr::Call(call) => self.call_expression(call),
            Expr::BinOp(operation) => {
                let (left, right) = (self.expression(&operation.left)?, self.expression(&operation.right)?);
                self.locate(operation.range());
                self.operator(operation.op, &left, &right)
            }
            Expr::UnaryOp(operation) => {
                let operand = self.expression(&operation.operand)?;
                self.locate(operation.range());
                self.unary_operator(operation.op, &operand)
            }
            Expr::Compare(comparison) => self.comparison_chain(comparison),
            Expr::BoolOp(operation) => self.logical_chain(operation),
            Expr::If(choice) => self.conditional_expression(choice),
            Expr::Tuple(tuple) => self.sequence(&tuple.elts),
            Expr::List(list) => self.sequence(&list.elts),
            Expr::Set(set) => self.set_display(&set.elts),
            Expr::Dict(dict) => self.dict_display(&dict.items),
            Expr::ListComp(list) => self.comprehension(&list.elt, &list.generators),
            Expr::Generator(generator) => self.comprehension(&generator.elt, &generator.generators),
            Expr::Slice(slice) => {
                let [start, stop, step] = [&slice.lower, &slice.upper, &slice.step].map(Option::as_deref);
                Ok(Value::Slice(Rc::new([self.optional(start)?, self.optional(stop)?, self.optional(step)?])))
            }
            Expr::Lambda(_) => refuse!("a kernel cannot define a lambda";
                help "define a function outside the kernel, and decorate it with @rutile.jit"),
            Expr::Named(_) => refuse!("`:=` cannot be used in a kernel"; help "assign in a statement of its own"),
            _ => refuse!("this kind of expression cannot be used in a kernel"),
        }
    }

    fn sequence(&mut self, elements: &[Expr]) -> Result<Value> {
        let mut items = Vec::with_capacity(elements.len());
        for element in elements {
            items.extend(self.spread(element)?);
        }
        Value::tuple(items)
    }

    /// A set serves only as the right side of `in`.
    fn set_display(&mut self, elements: &[Expr]) -> Result<Value> {
        let items = self.sequence(elements)?;
        self.python("frozenset", &[items])
    }

    /// A dict holds only what is known at compile time.
    fn dict_display(&mut self, entries: &[DictItem]) -> Result<Value> {
        let mut pairs = Vec::new();
        for DictItem { key, value } in entries {
            let Some(key) = key else { refuse!("`**` cannot be used in a kernel's dict") };
            pairs.push(Value::tuple([self.expression(key)?, self.expression(value)?])?);
        }
        self.python("dict", &[Value::tuple(pairs)?])
    }

    /// The items of a starred expression, or the one value of any other.
    pub(super) fn spread(&mut self, element: &Expr) -> Result<Vec<Value>> {
        let Expr::Starred(starred) = element else { return Ok(vec![self.expression(element)?]) };
        let value = self.expression(&starred.value)?;
        self.items(&value).map_err(|error| error.at(starred.range()))
    }

    fn comprehension(&mut self, element: &Expr, clauses: &[Comprehension]) -> Result<Value> {
        let (outside, mut items) = (self.frame.state.variables.clone(), Vec::new());
        self.collect(element, clauses, &mut items)?;
        self.frame.state.variables = outside;
        Value::tuple(items)
    }

    fn collect(&mut self, element: &Expr, clauses: &[Comprehension], items: &mut Vec<Value>) -> Result<()> {
        let Some((clause, inner)) = clauses.split_first() else {
            items.push(self.expression(element)?);
            return Ok(());
        };
        let iterable = self.expression(&clause.iter)?;
        'items: for item in self.items(&iterable).map_err(|error| error.at(clause.iter.range()))? {
            self.assign(&clause.target, item)?;
            for filter in &clause.ifs {
                let keep = self.expression(filter)?;
                if !self.truth(&keep).map_err(|error| error.at(filter.range()))? {
                    continue 'items;
                }
            }
            self.step(clause.range(), |this| this.collect(element, inner, items))?;
        }
        Ok(())
    }

    /// What iterating over a value at compile time gives.
    pub fn items(&mut self, iterable: &Value) -> Result<Vec<Value>> {
        let items: Vec<Value> = match iterable {
            Value::Tuple(tuple) => tuple.items.clone(),
            Value::Str(text) => text.chars().map(|letter| Value::Str(letter.to_string().into())).collect(),
            Value::Range(range) => {
                let [Some(start), Some(stop), Some(step)] = range.bounds.each_ref().map(Value::as_int) else {
                    refuse!("this range is walked at compile time, so its bounds must be known then";
                        help "annotate the parameters that they come from with `tl.constexpr`");
                };
                let inside = |&counter: &i128| if step > 0 { counter < stop } else { counter > stop };
                let counters = std::iter::successors(Some(start), |counter| counter.checked_add(step));
                counters.take_while(inside).take(limits::ITEMS + 1).map(Value::Int).collect()
            }
            Value::Scalar(_) | Value::Tensor(_) => refuse!("cannot iterate over {}", self.describe(iterable);
                help "operate on the whole tile at once"),
            _ => refuse!("expected a tuple, a list or a range, found {}", self.describe(iterable)),
        };
        if items.len() > limits::ITEMS {
            refuse!("at most {} items can be walked at compile time", limits::ITEMS;
                help "use `range` in place of `tl.static_range` for a long loop");
        }
        self.spend(items.len() / 16)?;
        Ok(items)
    }
}

fn number(literal: &Number) -> Result<Value> {
    match literal {
        Number::Float(value) => Ok(Value::Float(*value)),
        Number::Complex { .. } => refuse!("kernels have no complex numbers"),
        Number::Int(value) => match value.as_u64().map(i128::from).or_else(|| long_integer(&value.to_string())) {
            Some(value) => Ok(Value::Int(value)),
            None => refuse!("an integer constant must fit in 128 bits"),
        },
    }
}

/// The parser keeps an integer beyond 64 bits as it was written.
fn long_integer(written: &str) -> Option<i128> {
    let digits = written.replace('_', "").to_lowercase();
    let prefixed =
        [("0x", 16), ("0o", 8), ("0b", 2)].map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)));
    let (digits, radix) = prefixed.into_iter().flatten().next().unwrap_or((&digits, 10));
    i128::from_str_radix(digits, radix).ok()
}
