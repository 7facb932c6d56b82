//! Refuses text whose syntax tree would be too deep, before that tree is built: even dropping one recurses.

use ruff_python_ast::token::TokenKind;
use ruff_python_parser::{Mode, lexer};

use crate::diagnostic::{Result, refuse};
use crate::limits;

/// A statement or an open bracket. Each level of a tree takes an operator or a bracket, and a comma ends a chain.
#[derive(Default)]
struct Level {
    /// The operators of the levels around this one.
    outside: usize,
    /// The operators since the last comma.
    chain: usize,
    /// The deepest bracket closed since the last comma.
    inner: usize,
    /// The deepest item before the last comma.
    earlier: usize,
}

impl Level {
    fn depth(&self) -> usize {
        self.earlier.max(self.chain + self.inner)
    }
}

pub(super) fn check(text: &str) -> Result<()> {
    use TokenKind::*;
    if text.len() > limits::SOURCE_BYTES {
        refuse!("the source is longer than {} bytes", limits::SOURCE_BYTES);
    }
    let mut lexer = lexer::lex(text, Mode::Module);
    let (mut level, mut open, mut lambdas, mut indents) = (Level::default(), Vec::new(), 0, 0usize);
    loop {
        match lexer.next_token() {
            EndOfFile => return Ok(()),
            Lpar | Lsqb | Lbrace => {
                level.chain += 1;
                let inside = Level { outside: level.outside + level.chain, ..Level::default() };
                open.push(std::mem::replace(&mut level, inside));
            }
            Rpar | Rsqb | Rbrace => {
                if let Some(outer) = open.pop() {
                    level = Level { inner: outer.inner.max(level.depth()), ..outer };
                }
            }
            Comma => level = Level { outside: level.outside, earlier: level.depth(), ..Level::default() },
            Newline if open.is_empty() => (level, lambdas) = (Level::default(), 0),
            // The commas between a lambda's parameters end nothing.
            Lambda => lambdas += 1,
            Indent => indents += 1,
            Dedent => indents = indents.saturating_sub(1),
            Name | Int | Float | String | Comment | NonLogicalNewline => {}
            _ => level.chain += 1,
        }
        let depth = level.outside + level.depth() + lambdas;
        if open.len() > limits::BRACKETS || indents > limits::INDENTS || depth > limits::CHAINED_OPERATORS {
            refuse!("the source nests too deeply"; help "split its longest expression into several statements");
        }
    }
}
