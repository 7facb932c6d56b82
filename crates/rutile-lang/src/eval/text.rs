//! Values to text: for f-strings and printing, and for the sentences of diagnostics.

use ruff_python_ast::{ConversionFlag, ExprFString, FStringPart, InterpolatedElement, InterpolatedStringElement};
use ruff_text_size::Ranged;
use rutile_ir::Type;

use super::Evaluator;
use crate::diagnostic::{Result, refuse};
use crate::value::spell;
use crate::view::ViewKind;
use crate::{Object, ObjectKind, Value};

impl Evaluator<'_> {
    pub(super) fn formatted_string(&mut self, literal: &ExprFString) -> Result<Value> {
        let mut text = String::new();
        for part in &literal.value {
            match part {
                FStringPart::Literal(plain) => text += plain,
                FStringPart::FString(formatted) => text += &self.interpolate(&formatted.elements)?,
            }
        }
        Value::string(&text)
    }

    /// For `print`: the string if it shows no run-time value, and else a tuple of those and the text around them.
    pub(super) fn printed_string(&mut self, literal: &ExprFString) -> Result<Value> {
        let (mut pieces, mut text) = (Vec::new(), String::new());
        for part in &literal.value {
            let FStringPart::FString(formatted) = part else {
                text += part.as_literal().map_or("", |plain| plain);
                continue;
            };
            for element in &formatted.elements {
                let InterpolatedStringElement::Interpolation(field) = element else {
                    text += &self.interpolate(std::slice::from_ref(element))?;
                    continue;
                };
                let value = self.step(field.range(), |this| this.expression(&field.expression))?;
                if value.is_dynamic() {
                    text += field.debug_text.as_ref().map_or("", |debug| debug.as_str());
                    pieces.extend([Value::string(&std::mem::take(&mut text))?, value]);
                } else {
                    text += &self.step(field.range(), |this| this.field(field, value))?;
                }
            }
        }
        let last = Value::string(&text)?;
        if pieces.is_empty() { Ok(last) } else { Value::tuple(pieces.into_iter().chain([last])) }
    }

    fn interpolate(&mut self, elements: &[InterpolatedStringElement]) -> Result<String> {
        let mut text = String::new();
        for element in elements {
            match element {
                InterpolatedStringElement::Literal(plain) => text += plain,
                InterpolatedStringElement::Interpolation(field) => {
                    text += &self.step(field.range(), |this| {
                        let value = this.expression(&field.expression)?;
                        this.field(field, value)
                    })?;
                }
            }
        }
        Ok(text)
    }

    fn field(&mut self, field: &InterpolatedElement, mut value: Value) -> Result<String> {
        let label = field.debug_text.as_ref().map_or("", |debug| debug.as_str());
        let conversion = match field.conversion {
            ConversionFlag::None if !label.is_empty() && field.format_spec.is_none() => Some("repr"),
            ConversionFlag::None => None,
            ConversionFlag::Str => Some("str"),
            ConversionFlag::Ascii => Some("ascii"),
            ConversionFlag::Repr => Some("repr"),
        };
        if let Some(conversion) = conversion.filter(|_| !value.is_dynamic()) {
            value = self.python(conversion, &[value])?;
        }
        if let Some(specification) = &field.format_spec {
            let specification = self.interpolate(&specification.elements)?;
            if specification.split(|letter: char| !letter.is_numeric()).any(|figure| figure.len() > 4) {
                refuse!("a format's width and precision may have at most 4 digits");
            }
            value = self.python("format", &[value, Value::string(&specification)?])?;
        }
        Ok(format!("{label}{}", self.display(&value)?))
    }

    /// Python's `str`. A run-time value shows as its type.
    pub fn display(&mut self, value: &Value) -> Result<String> {
        Ok(match value {
            Value::Str(text) => text.to_string(),
            Value::Int(number) => number.to_string(),
            Value::Tensor(id) => spell(self.ir.ty(*id)),
            Value::View(_) => self.describe(value),
            Value::Tuple(tuple) if value.is_dynamic() => {
                let items = tuple.items.iter().map(|item| self.display(item)).collect::<Result<Vec<_>>>()?;
                format!("({})", items.join(", "))
            }
            _ => match self.python("str", std::slice::from_ref(value))? {
                Value::Str(text) => text.to_string(),
                other => self.describe(&other),
            },
        })
    }

    /// A phrase such as "a float32[16] tile" or "the integer 3".
    pub fn describe(&mut self, value: &Value) -> String {
        let tensor = |ty: &Type| {
            let (spelt, noun) = (spell(ty), if ty.is_scalar() { "scalar" } else { "tile" });
            let article = if spelt.starts_with('i') { "an" } else { "a" };
            if ty.is_scalar() && ty.is_pointer() { format!("a {spelt}") } else { format!("{article} {spelt} {noun}") }
        };
        match value {
            Value::None => "`None`".to_owned(),
            Value::Ellipsis => "`...`".to_owned(),
            Value::Bool(truth) => if *truth { "`True`" } else { "`False`" }.to_owned(),
            Value::Int(number) => format!("the integer {number}"),
            Value::Float(number) => format!("the float {number:?}"),
            Value::Str(text) => format!("the string {:?}", shortened(text)),
            Value::Scalar(scalar) => tensor(&Type::scalar(scalar.dtype())),
            Value::Tensor(id) => tensor(self.ir.ty(*id)),
            Value::Tuple(tuple) if let Some(class) = tuple.record.class => {
                format!("an instance of `{}`", self.name_of(class).unwrap_or_default())
            }
            Value::Tuple(tuple) if (1..=4).contains(&tuple.items.len()) && value.weight() <= 8 => {
                let items: Vec<_> = tuple.items.iter().map(|item| self.describe(item)).collect();
                format!("a tuple ({})", items.join(", "))
            }
            Value::Tuple(tuple) => format!("a tuple of {} items", tuple.items.len()),
            Value::Type(ty) => format!("the type {}", spell(ty)),
            Value::View(view) if view.kind == ViewKind::BlockPointer => {
                format!("a block pointer to {}", spell(&view.block))
            }
            Value::View(view) => format!("a descriptor of {} blocks", spell(&view.block)),
            Value::Slice(_) => "a slice".to_owned(),
            Value::Range(_) => "a range".to_owned(),
            Value::Builtin(builtin) => format!("the function `{}`", builtin.name),
            Value::Method(parts) => self.describe(&parts[0]),
            Value::Object(object) => self.describe_object(*object),
        }
    }

    pub(super) fn name_of(&mut self, object: Object) -> Option<String> {
        let value = Value::Object(object);
        match object.kind {
            ObjectKind::Jitted => self.parsed(object).ok().map(|parsed| parsed.definition.name.to_string()),
            _ => match self.host.attribute(&value, "__name__") {
                Ok(Some(Value::Str(name))) => Some(name.to_string()),
                _ => self.display(&value).ok(),
            },
        }
    }

    fn describe_object(&mut self, object: Object) -> String {
        let noun = match object.kind {
            ObjectKind::Jitted | ObjectKind::Constexpr | ObjectKind::Extension => "the function ",
            ObjectKind::NamedTuple | ObjectKind::Aggregate => "the class ",
            ObjectKind::Module => "the module ",
            ObjectKind::UnsupportedType => "the type ",
            ObjectKind::Other => "",
        };
        self.name_of(object)
            .map_or_else(|| "a Python object".to_owned(), |name| format!("{noun}`{}`", shortened(&name)))
    }
}

fn shortened(text: &str) -> String {
    let end = text.floor_char_boundary(60);
    if end < text.len() { format!("{}...", &text[..end]) } else { text.to_owned() }
}
