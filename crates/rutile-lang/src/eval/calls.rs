//! Calls: arguments are matched to parameters, and the callee is inlined, lowered from its table, or run by the host.

use std::rc::Rc;

use ruff_python_ast::{Expr, ExprCall, ParameterWithDefault, Parameters};
use ruff_text_size::{Ranged, TextRange};
use rutile_ir::FaultKind;

use super::{Evaluator, Exit, Frame, State, Variable};
use crate::diagnostic::{Diagnostic, Result, did_you_mean, refuse};
use crate::syntax::{self, Parsed};
use crate::{Object, ObjectKind, Value, limits};

/// An argument, and where it was written if it was.
#[derive(Clone)]
pub(crate) struct Given {
    pub value: Value,
    pub span: Option<TextRange>,
}

impl Given {
    /// Points a refusal at this argument.
    pub fn blame(&self, error: impl Into<Diagnostic>) -> Diagnostic {
        self.span.into_iter().fold(error.into(), Diagnostic::at)
    }
}

impl From<Value> for Given {
    fn from(value: Value) -> Given {
        Given { value, span: None }
    }
}

#[derive(Default)]
pub(crate) struct Arguments<'a> {
    pub positional: Vec<Given>,
    pub keywords: Vec<(&'a str, Given)>,
}

impl Arguments<'_> {
    /// The first argument that holds a run-time value.
    pub fn dynamic(&self) -> Option<&Given> {
        self.positional
            .iter()
            .chain(self.keywords.iter().map(|(_, given)| given))
            .find(|given| given.value.is_dynamic())
    }
}

/// What Triton hands to a function of plain Python that builds IR, and what that hands on to the functions of `tl`.
const CONTEXT_PARAMETERS: [&str; 3] = ["_semantic", "_builder", "_generator"];

pub(crate) struct Parameter<'a> {
    pub name: &'a str,
    pub passing: Passing,
    pub required: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Passing {
    Either,
    /// Takes the remaining positional arguments, as a tuple.
    Variadic,
    Keyword,
}

/// Gives each parameter its argument, or none where its default applies.
pub(crate) fn bind(callee: &str, parameters: &[Parameter], arguments: Arguments) -> Result<Vec<Option<Given>>> {
    let mut positional = arguments.positional.into_iter();
    let mut bound = Vec::with_capacity(parameters.len());
    for parameter in parameters {
        bound.push(match parameter.passing {
            Passing::Either => positional.next(),
            Passing::Keyword => None,
            Passing::Variadic => {
                let span = positional.as_slice().iter().filter_map(|given| given.span).reduce(TextRange::cover);
                Some(Given { value: Value::tuple(positional.by_ref().map(|given| given.value))?, span })
            }
        });
    }
    let names = || parameters.iter().map(|parameter| parameter.name);
    let usage = || format!("its parameters are ({})", names().collect::<Vec<_>>().join(", "));
    if let Some(extra) = positional.next() {
        return Err(extra.blame(format!("`{callee}` is given too many arguments")).help(usage()));
    }
    for (name, given) in arguments.keywords {
        let Some(index) = names().position(|known| known == name) else {
            let help = did_you_mean(name, names()).unwrap_or_else(usage);
            return Err(given.blame(format!("`{callee}` has no parameter `{name}`")).help(help));
        };
        // The tuple of a variadic parameter may be given by its name instead.
        let is_free = |held: &Given| parameters[index].passing == Passing::Variadic && held.value.weight() == 0;
        if !bound[index].as_ref().is_none_or(is_free) {
            return Err(given.blame(format!("`{callee}` is given `{name}` twice")));
        }
        bound[index] = Some(given);
    }
    match parameters.iter().zip(&bound).find(|(parameter, given)| parameter.required && given.is_none()) {
        Some((missing, _)) => refuse!("`{callee}` needs an argument for `{}`", missing.name; help "{}", usage()),
        None => Ok(bound),
    }
}

fn parameters_of(parameters: &Parameters) -> Vec<Parameter<'_>> {
    fn plain(parameter: &ParameterWithDefault, passing: Passing) -> Parameter<'_> {
        let name = parameter.name().as_str();
        Parameter { name, passing, required: parameter.default.is_none() && !CONTEXT_PARAMETERS.contains(&name) }
    }
    let leading = parameters.posonlyargs.iter().chain(&parameters.args).map(|each| plain(each, Passing::Either));
    let variadic = parameters.vararg.iter();
    let variadic = variadic.map(|each| Parameter { name: each.name(), passing: Passing::Variadic, required: false });
    leading.chain(variadic).chain(parameters.kwonlyargs.iter().map(|each| plain(each, Passing::Keyword))).collect()
}

impl Evaluator<'_> {
    pub(super) fn call_expression(&mut self, call: &ExprCall) -> Result<Value> {
        let callee = self.expression(&call.func)?;
        let mut arguments = Arguments::default();
        for argument in &call.arguments.args {
            let span = Some(argument.range());
            if let (Value::Builtin(builtin), Expr::FString(literal)) = (&callee, argument)
                && builtin.name == "print"
            {
                arguments.positional.push(Given { value: self.printed_string(literal)?, span });
                continue;
            }
            arguments.positional.extend(self.spread(argument)?.into_iter().map(|value| Given { value, span }));
        }
        for keyword in &call.arguments.keywords {
            let Some(name) = &keyword.arg else {
                return Err(Diagnostic::from("`**` cannot be used in a kernel's call".to_owned()).at(keyword.range()));
            };
            if self.is_plain_python() && CONTEXT_PARAMETERS.contains(&name.as_str()) {
                continue;
            }
            let given = Given { value: self.expression(&keyword.value)?, span: Some(keyword.range()) };
            arguments.keywords.push((name, given));
        }
        self.locate(call.range());
        self.call(&callee, arguments)
    }

    pub fn call(&mut self, callee: &Value, mut arguments: Arguments) -> Result<Value> {
        match callee {
            Value::Builtin(builtin) => builtin.call(self, arguments),
            Value::Method(parts) => {
                arguments.positional.insert(0, parts[1].clone().into());
                self.call(&parts[0], arguments)
            }
            &Value::Object(object) if !matches!(object.kind, ObjectKind::Module | ObjectKind::UnsupportedType) => {
                match object.kind {
                    ObjectKind::Jitted | ObjectKind::Extension => self.inline(object, arguments, false),
                    ObjectKind::Constexpr if arguments.dynamic().is_some() => self.inline(object, arguments, false),
                    ObjectKind::NamedTuple => self.make_named_tuple(object, arguments),
                    ObjectKind::Aggregate => self.make_aggregate(object, arguments),
                    _ => self.call_host(callee, arguments),
                }
            }
            _ => refuse!("expected a function to call, found {}", self.describe(callee)),
        }
    }

    pub(super) fn call_host(&mut self, callee: &Value, arguments: Arguments) -> Result<Value> {
        if let Some(given) = arguments.dynamic() {
            let (callee, found) = (self.describe(callee), self.describe(&given.value));
            let help = "use the function of `tl` that does the same, or one decorated with @rutile.jit".to_owned();
            return Err(given.blame(format!("{callee} runs at compile time, and cannot take {found}")).help(help));
        }
        let positional: Vec<_> = arguments.positional.into_iter().map(|given| given.value).collect();
        let keywords: Vec<_> = arguments.keywords.into_iter().map(|(name, given)| (name, given.value)).collect();
        Ok(self.host.call(callee, &positional, &keywords)?)
    }

    /// Has the host apply one of Python's own functions to compile-time values.
    pub fn python(&mut self, function: &str, arguments: &[Value]) -> Result<Value> {
        if let Some(dynamic) = arguments.iter().find(|argument| argument.is_dynamic()) {
            refuse!("expected a value known at compile time, found {}", self.describe(dynamic));
        }
        match self.host.python(function, arguments)? {
            Value::Str(text) => Value::string(&text),
            value => Ok(value),
        }
    }

    pub(super) fn parsed(&mut self, function: Object) -> Result<Rc<Parsed>> {
        if let Some(parsed) = self.functions.get(&function) {
            return Ok(parsed.clone());
        }
        let parsed = Rc::new(syntax::parse(self.host.source(function)?)?);
        self.functions.insert(function, parsed.clone());
        Ok(parsed)
    }

    /// A function that `builds` an aggregate gives its first parameter as it has left it.
    pub(super) fn inline(&mut self, function: Object, arguments: Arguments, builds: bool) -> Result<Value> {
        let parsed = self.parsed(function)?;
        let name = parsed.definition.name.as_str();
        if self.frame.calls == limits::CALLS {
            refuse!("calls nest more than {} deep at this call of `{name}`", limits::CALLS;
                help "calls are inlined, so recursion must end by a condition that is known at compile time");
        }
        let (parameters, mut state) = (parameters_of(&parsed.definition.parameters), State::default());
        for (parameter, given) in parameters.iter().zip(bind(name, &parameters, arguments)?) {
            let value = match given {
                Some(given) => Some(given.value),
                None => self.host.default(function, parameter.name)?,
            };
            let Some(value) = value else { refuse!("`{name}` needs an argument for `{}`", parameter.name) };
            state.variables.insert(parameter.name.into(), Variable::Bound(value));
        }
        let (caller, calls) = (self.ir.location, self.frame.calls + 1);
        let builds = parameters.first().filter(|_| builds).map(|made| made.name.into());
        let frame = Frame { function, parsed: parsed.clone(), caller, calls, loops: 0, builds, state };
        let outer = std::mem::replace(&mut self.frame, frame);
        let outcome = self.statements(&parsed.definition.body);
        let exit = std::mem::replace(&mut self.frame, outer).state.exit;
        self.ir.location = caller;
        outcome.map_err(|error| error.at(parsed.definition.name.range()).leaving(&parsed.text))?;
        Ok(match exit {
            Exit::Running | Exit::Maybe { result: Value::None, .. } => Value::None,
            Exit::Returned(result) => result,
            Exit::Maybe { returned, result } => {
                self.ir.assert(returned, FaultKind::Assertion, format!("`{name}` ended without returning a value"));
                result
            }
        })
    }
}
