//! A finished function in; out, a refusal if it may write through a parameter that is annotated with `tl.const`.

use std::ops::Range;

use ruff_text_size::{TextRange, TextSize};
use rutile_ir::LocationId;
use rutile_ir::analysis::Effects;

use super::Evaluator;
use crate::diagnostic::{Diagnostic, Result};

impl Evaluator<'_> {
    /// Each range holds the IR's parameters that one such parameter of the kernel became.
    pub(super) fn check_read_only(&mut self, read_only: &[Range<usize>]) -> Result<()> {
        if read_only.is_empty() {
            return Ok(());
        }
        let (function, mut culprit) = (self.ir.function(), None);
        let effects = Effects::of(function);
        function.walk(function.body, &mut |inst| {
            let origins = function[inst].op.writes_through().and_then(|pointer| effects.params_of(pointer));
            let param = origins.into_iter().flatten().find(|param| read_only.iter().any(|all| all.contains(param)));
            culprit = culprit.or(param.map(|&param| (param, function[inst].location)));
        });
        let Some((param, location)) = culprit else { return Ok(()) };
        let name = &function.params[param].name;
        let error = Diagnostic::from(format!("Cannot store to a constant pointer, and this may come from `{name}`"));
        Err(self.at_location(error.help(format!("`{name}` is annotated with `tl.const`")), location)?)
    }

    /// Points a refusal at an instruction's place, and at the calls that led there.
    fn at_location(&mut self, mut error: Diagnostic, mut location: Option<LocationId>) -> Result<Diagnostic> {
        while let Some((&(function, start, caller), _)) = self.locations.iter().find(|(_, id)| Some(**id) == location) {
            error = error.at(TextRange::at(start, TextSize::new(1))).leaving(&self.parsed(function)?.text);
            location = caller;
        }
        Ok(error)
    }
}
