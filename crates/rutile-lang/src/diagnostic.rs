//! Why a kernel was refused, and how that is shown: the user's line with a caret, a way out, and the chain of calls.
//!
//! A refusal starts as a bare sentence. On its way out it takes the span of the innermost expression, and then one
//! place for each function that it leaves.

use std::rc::Rc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use ruff_text_size::TextRange;

use crate::syntax::Text;

/// A kernel that cannot be compiled. The message is whole, and ready to print.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Refused,
    /// An assertion failed at compile time.
    Assertion,
}

pub(crate) type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// Returns a refusal: a format string with its arguments, then perhaps `; help` and another.
macro_rules! refuse {
    ($format:literal $(, $argument:expr)* $(; help $($help:tt)+)?) => {
        return Err($crate::diagnostic::Diagnostic::from(format!($format $(, $argument)*))$(.help(format!($($help)+)))?)
    };
}
pub(crate) use refuse;

#[derive(Clone, Debug)]
pub(crate) struct Diagnostic(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    help: Option<String>,
    /// The span in the function being evaluated.
    span: Option<TextRange>,
    /// The spans in the functions that the refusal has left, innermost first.
    places: Vec<(Rc<Text>, TextRange)>,
}

impl From<String> for Diagnostic {
    fn from(message: String) -> Self {
        Diagnostic(Box::new(Details { kind: ErrorKind::Refused, message, help: None, span: None, places: Vec::new() }))
    }
}

/// How many calls are shown at each end of a long chain.
const CALLS_SHOWN: usize = 4;

impl Diagnostic {
    pub fn help(mut self, help: impl Into<Option<String>>) -> Self {
        self.0.help = help.into().or(self.0.help);
        self
    }

    pub fn kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Points at `span`, unless something within it was pointed at already.
    pub fn at(mut self, span: TextRange) -> Self {
        self.0.span.get_or_insert(span);
        self
    }

    /// Records that the span so far lies in `text`, whose function the refusal now leaves.
    pub fn leaving(mut self, text: &Rc<Text>) -> Self {
        let span = self.0.span.take().unwrap_or_default();
        self.0.places.push((text.clone(), span));
        self
    }

    pub fn render(self) -> Error {
        let Details { kind, message, help, places, .. } = *self.0;
        let mut first = Group::with_title(Level::ERROR.primary_title(message));
        first = first.elements(places.first().map(|(text, span)| snippet(text, *span)));
        let mut report = vec![first.elements(help.map(|help| Level::HELP.message(help)))];
        let hidden = 1 + CALLS_SHOWN..places.len().saturating_sub(CALLS_SHOWN);
        for (index, (text, span)) in places.iter().enumerate().skip(1) {
            if !hidden.contains(&index) {
                report.push(Level::NOTE.secondary_title("called from here").element(snippet(text, *span)));
            } else if index == hidden.start {
                report.push(Group::with_title(Level::NOTE.secondary_title(format!("{} more calls", hidden.len()))));
            }
        }
        // Python puts the exception's name where the word "error" would stand.
        let rendered = Renderer::plain().render(&report);
        Error { kind, message: rendered.strip_prefix("error: ").unwrap_or(&rendered).to_owned() }
    }
}

/// The first line of `span` as it stands in the file, underlined.
fn snippet(text: &Text, span: TextRange) -> Snippet<'static, annotate_snippets::Annotation<'static>> {
    let (number, line, start) = text.line_at(span.start());
    let indent = text.source.indent as usize;
    let end = (start + usize::from(span.len())).min(line.len());
    Snippet::source(format!("{}{line}\n", " ".repeat(indent)))
        .path(text.source.file.to_string())
        .line_start(number as usize)
        .annotation(AnnotationKind::Primary.span(indent + start..indent + end))
}

/// Suggests the candidate that `name` most likely misspells.
pub(crate) fn did_you_mean<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> Option<String> {
    let distance = |candidate: &str| strsim::osa_distance(&name.to_lowercase(), &candidate.to_lowercase());
    let scored = candidates.into_iter().map(|candidate| (distance(candidate.as_ref()), candidate.as_ref().to_owned()));
    let (distance, nearest) = scored.filter(|(_, candidate)| candidate != name).min()?;
    (distance <= name.len().div_ceil(3) && distance < name.len()).then(|| format!("did you mean `{nearest}`?"))
}
