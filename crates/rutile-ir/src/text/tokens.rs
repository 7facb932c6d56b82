//! Text in, tokens out: words, quoted strings, single marks and line ends. The empty token ends the text.

use std::str::FromStr;

use super::ParseError;

const MARKS: &str = "(){}[],:=\n";

pub struct Tokens<'a> {
    text: &'a str,
    /// The text from the next token on.
    rest: &'a str,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Tokens<'a> {
        let mut tokens = Tokens { text, rest: text };
        tokens.advance(0);
        tokens
    }

    fn advance(&mut self, bytes: usize) {
        self.rest = self.rest[bytes..].trim_start_matches(|c: char| c.is_whitespace() && c != '\n');
        if self.rest.starts_with("//") {
            self.rest = self.rest.trim_start_matches(|c| c != '\n');
        }
    }

    pub fn peek(&self) -> &'a str {
        // The opening quote is passed over as an escaped one is.
        let mut escaped = true;
        let closes = |c| {
            let closes = !escaped && c == '"';
            escaped = !escaped && c == '\\';
            closes
        };
        let end = match self.rest.chars().next() {
            Some('"') => self.rest.find(closes).map(|quote| quote + 1),
            Some(mark) if MARKS.contains(mark) => Some(1),
            _ => self.rest.find(|c: char| c.is_whitespace() || MARKS.contains(c)),
        };
        &self.rest[..end.unwrap_or(self.rest.len())]
    }

    /// Passes the next token if `read` makes something of it.
    pub fn take<T>(&mut self, read: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        let token = self.peek();
        read(token).inspect(|_| self.advance(token.len()))
    }

    pub fn eat(&mut self, expected: &str) -> bool {
        self.take(|token| (token == expected).then_some(())).is_some()
    }

    pub fn expect(&mut self, expected: &'static str) -> Result<(), &'static str> {
        if self.eat(expected) { Ok(()) } else { Err(expected) }
    }

    pub fn skip_lines(&mut self) -> &mut Self {
        while self.eat("\n") {}
        self
    }

    /// A token that is neither a value nor a mark.
    pub fn word(&mut self) -> Option<&'a str> {
        self.take(|token| token.starts_with(|c| c != '%' && !MARKS.contains(c)).then_some(token))
    }

    pub fn number<T: FromStr>(&mut self) -> Result<T, &'static str> {
        self.take(|token| token.parse().ok()).ok_or("a number")
    }

    pub fn string(&mut self) -> Result<String, &'static str> {
        self.take(|token| unescape(token.strip_prefix('"')?.strip_suffix('"')?)).ok_or("a quoted string")
    }

    pub fn error(&self, expected: &'static str) -> ParseError {
        let line = 1 + self.text[..self.text.len() - self.rest.len()].matches('\n').count();
        ParseError::Syntax { line, expected, found: self.peek().into() }
    }
}

/// Undoes the escapes that Rust's `Debug` writes.
fn unescape(text: &str) -> Option<String> {
    let (mut plain, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        plain.push(match (c, if c == '\\' { chars.next()? } else { c }) {
            ('\\', 'n') => '\n',
            ('\\', 'r') => '\r',
            ('\\', 't') => '\t',
            ('\\', '0') => '\0',
            ('\\', 'u') => {
                let digits: String = chars.by_ref().skip(1).take_while(|&c| c != '}').collect();
                char::from_u32(u32::from_str_radix(&digits, 16).ok()?)?
            }
            (_, itself) => itself,
        });
    }
    Some(plain)
}
