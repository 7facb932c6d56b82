//! Python text to syntax trees. Ruff parses; this stage bounds what it is given and maps offsets back to the file.

mod definitions;
mod nesting;

use std::rc::Rc;

use ruff_python_ast::visitor::{Visitor, walk_expr};
use ruff_python_ast::{Expr, Stmt, StmtFunctionDef};
use ruff_text_size::{Ranged, TextSize};

pub use definitions::{Definition, Definitions};

use crate::Source;
use crate::diagnostic::{Diagnostic, Result, refuse};

/// Where each line starts. A line ends at `\n`.
#[derive(Debug)]
struct Lines(Vec<usize>);

impl Lines {
    fn of(text: &str) -> Lines {
        Lines([0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect())
    }

    /// The index of the line that holds `offset`, and where that line starts.
    fn locate(&self, offset: TextSize) -> (usize, usize) {
        let index = self.0.partition_point(|&start| start <= offset.to_usize()) - 1;
        (index, self.0[index])
    }
}

/// A function's source, in which offsets can be looked up.
#[derive(Debug)]
pub(crate) struct Text {
    pub source: Source,
    lines: Lines,
}

impl Text {
    /// The line that holds `offset`: its number in the file, its text, and the offset within that text.
    pub fn line_at(&self, offset: TextSize) -> (u32, &str, usize) {
        let (index, start) = self.lines.locate(offset);
        let end = self.lines.0.get(index + 1).copied().unwrap_or(self.source.text.len());
        let line = self.source.text[start..end].trim_end_matches(['\r', '\n']);
        let number = self.source.first_line.saturating_add(index as u32);
        (number, line, line.floor_char_boundary(offset.to_usize() - start))
    }

    /// The line and column in the file, counted from 1.
    pub fn position(&self, offset: TextSize) -> (u32, u32) {
        let (number, line, within) = self.line_at(offset);
        (number, self.source.indent.saturating_add(line[..within].chars().count() as u32 + 1))
    }
}

/// A jitted function.
pub(crate) struct Parsed {
    pub text: Rc<Text>,
    pub definition: StmtFunctionDef,
}

pub(crate) fn parse(source: Source) -> Result<Parsed> {
    let text = Rc::new(Text { lines: Lines::of(&source.text), source });
    let definition = parse_definition(&text.source.text).map_err(|error| error.leaving(&text))?;
    Ok(Parsed { text, definition })
}

fn parse_definition(text: &str) -> Result<StmtFunctionDef> {
    nesting::check(text)?;
    let module = ruff_python_parser::parse_module(text)
        .map_err(|error| Diagnostic::from(format!("invalid syntax: {}", error.error)).at(error.location))?;
    let mut statements = module.into_suite().into_iter();
    match (statements.next(), statements.next()) {
        (Some(Stmt::FunctionDef(definition)), None) if !definition.is_async => Ok(definition),
        (Some(Stmt::FunctionDef(_)), Some(extra)) => {
            Err(Diagnostic::from("a kernel's source must hold nothing after its function".to_owned()).at(extra.range()))
        }
        _ => refuse!("a kernel's source must be one function, written with a plain `def`"),
    }
}

/// The names that a loop's target or body may assign, each once, in source order.
pub(crate) fn assigned_names<'a>(header: &'a Expr, body: &'a [Stmt]) -> Vec<&'a str> {
    struct Assigned<'a>(Vec<&'a str>);

    impl<'a> Visitor<'a> for Assigned<'a> {
        fn visit_expr(&mut self, expression: &'a Expr) {
            match expression {
                Expr::Name(name) if !name.ctx.is_load() && !self.0.contains(&name.id.as_str()) => self.0.push(&name.id),
                _ => with_stack(|| walk_expr(self, expression)),
            }
        }
    }

    let mut assigned = Assigned(Vec::new());
    assigned.visit_expr(header);
    with_stack(|| assigned.visit_body(body));
    assigned.0
}

/// Runs one level of a recursion over a syntax tree, on a new stack if the thread's own is nearly used up.
pub(crate) fn with_stack<T>(run: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(512 << 10, 4 << 20, run)
}
