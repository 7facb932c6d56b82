//! A whole file in, and out the text of any function in it, found as a code object describes it.

use ruff_python_ast::statement_visitor::{StatementVisitor, walk_stmt};
use ruff_python_ast::token::TokenKind;
use ruff_python_ast::{PySourceType, Stmt};
use ruff_text_size::{Ranged, TextRange, TextSize};

use super::{Lines, nesting, with_stack};
use crate::Error;

/// Every function of a file, at any depth.
pub struct Definitions {
    text: String,
    lines: Lines,
    functions: Vec<Extent>,
    /// The string literals that span lines, in order.
    long_strings: Vec<TextRange>,
}

struct Extent {
    name: String,
    /// From the first decorator to the end of the body.
    whole: TextRange,
    name_start: TextSize,
}

/// A function from its `def` line on, dedented.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub text: String,
    pub first_line: u32,
    pub indent: u32,
}

struct Extents(Vec<Extent>);

impl StatementVisitor<'_> for Extents {
    fn visit_stmt(&mut self, statement: &Stmt) {
        if let Stmt::FunctionDef(function) = statement {
            let (name, name_start) = (function.name.to_string(), function.name.start());
            self.0.push(Extent { name, whole: function.range(), name_start });
        }
        with_stack(|| walk_stmt(self, statement));
    }
}

impl Definitions {
    /// Syntax errors are passed over, since a notebook's cell may hold lines that are not Python.
    pub fn of(file: &str) -> Result<Definitions, Error> {
        let text = file.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        nesting::check(&text).map_err(|error| error.render())?;
        let parsed = ruff_python_parser::parse_unchecked_source(&text, PySourceType::Python);
        let mut functions = Extents(Vec::new());
        functions.visit_body(parsed.suite());
        let is_text = |kind| matches!(kind, TokenKind::String | TokenKind::FStringMiddle | TokenKind::TStringMiddle);
        let strings = parsed.tokens().iter().filter(|token| is_text(token.kind())).map(Ranged::range);
        let long_strings = strings.filter(|&range| text[range].contains('\n')).collect();
        Ok(Definitions { lines: Lines::of(&text), text, functions: functions.0, long_strings })
    }

    /// The function of this name that has `line` among those of its decorators and its `def`.
    pub fn find(&self, name: &str, line: u32) -> Option<Definition> {
        let number = |offset| self.lines.locate(offset).0 as u32 + 1;
        let function = self.functions.iter().find(|function| {
            function.name == name && (number(function.whole.start())..=number(function.name_start)).contains(&line)
        })?;
        let (mut first, last) = (self.lines.locate(function.name_start).0, self.lines.locate(function.whole.end()).0);
        // A backslash may stand between `def` and the name.
        if first > 0 && self.line(first - 1).trim().strip_prefix("def").is_some_and(|rest| rest.trim() == "\\") {
            first -= 1;
        }
        let indent = blanks(self.line(first));
        let mut text = String::new();
        for index in first..=last {
            let line = self.line(index);
            text += if self.starts_in_string(index) { line } else { &line[blanks(line).min(indent)..] };
            text.push('\n');
        }
        Some(Definition { text, first_line: first as u32 + 1, indent: indent as u32 })
    }

    fn line(&self, index: usize) -> &str {
        self.text[self.lines.0[index]..].lines().next().unwrap_or_default()
    }

    /// Such a line is not dedented, since that would change the string.
    fn starts_in_string(&self, index: usize) -> bool {
        let start = TextSize::new(self.lines.0[index] as u32);
        let next = self.long_strings.partition_point(|string| string.end() <= start);
        self.long_strings.get(next).is_some_and(|string| string.start() < start)
    }
}

fn blanks(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t']).len()
}
