//! Refuses text whose syntax tree would be too deep, before that tree is built: even dropping one recurses.

use ruff_python_ast::token::TokenKind;
use ruff_python_parser::{Mode, lexer};

use crate::diagnostic::{Result, refuse};
use crate::limits;

/// Each level of a tree takes a token, and a comma ends a chain of levels within its brackets. So the tokens since
/// the last comma, summed over the open brackets, bound the depth.
pub(super) fn check(text: &str) -> Result<()> {
    if text.len() > limits::SOURCE_BYTES {
        refuse!("the source is longer than {} bytes", limits::SOURCE_BYTES);
    }
    let mut lexer = lexer::lex(text, Mode::Module);
    // The chain's length at each open bracket, and the greatest length reached within it.
    let mut open: Vec<(usize, usize)> = Vec::new();
    let (mut chain, mut lambdas, mut indents) = (0, 0, 0usize);
    loop {
        match lexer.next_token() {
            TokenKind::EndOfFile => return Ok(()),
            TokenKind::Lpar | TokenKind::Lsqb | TokenKind::Lbrace => {
                chain += 1;
                open.push((chain, chain));
            }
            TokenKind::Rpar | TokenKind::Rsqb | TokenKind::Rbrace => {
                chain = open.pop().map_or(chain, |(_, deepest)| deepest.max(chain));
            }
            TokenKind::Comma => {
                chain = open.last_mut().map_or(0, |(start, deepest)| {
                    *deepest = chain.max(*deepest);
                    *start
                });
            }
            TokenKind::Newline => (chain, lambdas) = (0, 0),
            // The commas between a lambda's parameters end nothing.
            TokenKind::Lambda => lambdas += 1,
            TokenKind::Indent => indents += 1,
            TokenKind::Dedent => indents = indents.saturating_sub(1),
            TokenKind::String | TokenKind::Comment | TokenKind::NonLogicalNewline => {}
            _ => chain += 1,
        }
        if open.len() > limits::BRACKETS || indents > limits::INDENTS || chain + lambdas > limits::CHAINED_TOKENS {
            refuse!("the source nests too deeply"; help "split its longest expression into several statements");
        }
    }
}
