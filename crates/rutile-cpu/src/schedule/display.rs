//! A schedule in, an outline for people out: each nest with what it loads, reads and leaves behind.

use rutile_ir::{Function, Op};

use super::{Fold, Home, Matrix, Nest, Place, Schedule, Sink, Source, Statement};

impl Schedule {
    pub fn outline(&self, function: &Function) -> String {
        let mut lines = Vec::new();
        self.statements(function, &self.body, "", &mut lines);
        lines.push(format!("scratch {}", self.scratch_bytes));
        lines.join("\n")
    }

    fn statements(&self, function: &Function, statements: &[Statement], indent: &str, lines: &mut Vec<String>) {
        for statement in statements {
            match statement {
                Statement::Nest(nest) => lines.push(format!("{indent}{}", self.nest(function, nest))),
                &Statement::Transpose { from, to, side } => {
                    let [from, to] = [from, to].map(|buffer| self.buffers[buffer].offset);
                    lines.push(format!("{indent}transpose @{from} to @{to} in squares of {side}"));
                }
                Statement::Product(product) => {
                    let at = |matrix: Matrix| format!("@{}", self.buffers[matrix.buffer].offset);
                    let [left, right, result] = [product.left, product.right, product.result].map(at);
                    let left = if product.in_place.is_some() { format!("rows at {left}") } else { left };
                    let addend =
                        product.addend.map_or("0".into(), at) + &", prefetch ahead".repeat(product.streams.len());
                    lines
                        .push(format!("{indent}product {:?}: {result} = {left} * {right} + {addend}", product.extents));
                }
                Statement::Control { inst, blocks } => {
                    let headings: &[&str] = match function[*inst].op {
                        Op::If { .. } => &["if", "else"],
                        Op::For { .. } => &["for"],
                        _ => &["while", "do"],
                    };
                    for (heading, block) in headings.iter().zip(blocks) {
                        lines.push(format!("{indent}{heading}"));
                        self.statements(function, block, &format!("{indent}  "), lines);
                    }
                }
            }
        }
    }

    fn nest(&self, function: &Function, nest: &Nest) -> String {
        let place = |place: &Place| format!("@{}", self.buffers[place.buffer].offset);
        let home = |home: &Home| home.place().map_or("a scalar".into(), place);
        let totals = |fold: &Fold| fold.totals.iter().map(home).collect::<Vec<_>>().join(" and ");
        let steps = nest.steps.values().filter_map(|step| match step.source {
            Source::Inst(inst) if matches!(function[inst].op, Op::Load { .. }) => Some("load".into()),
            Source::Read(ref from) => Some(format!("read {}", place(from))),
            Source::Lookup(ref from, _) => Some(format!("look up in {}", place(from))),
            Source::Scanned { scan, result: 0 } => Some(format!("scan axis {}", nest.scans[scan].axis)),
            _ => None,
        });
        let sinks = nest.sinks.iter().map(|sink| match sink {
            Sink::Keep { home: to, .. } => format!("keep in {}", home(to)),
            Sink::Store { .. } => "store".into(),
            Sink::Prefetch { ahead, .. } => if *ahead { "prefetch ahead" } else { "prefetch" }.into(),
            Sink::Atomic(atomic) => {
                atomic.found.as_ref().map_or("update".into(), |to| format!("update to {}", home(to)))
            }
            Sink::Count { counts, .. } => format!("count in {}", place(counts)),
            Sink::Print { .. } => "print".into(),
            Sink::Assert { .. } => "assert".into(),
            Sink::Reduce(fold) => format!("reduce axis {} to {}", fold.axis, totals(fold)),
        });
        let along = nest.vector_axis.map_or(String::new(), |axis| format!(" along {axis}"));
        let mirrored = nest.mirrored.map_or(String::new(), |axis| format!(" with {axis} mirrored"));
        format!("nest {:?}{along}{mirrored}: {}", nest.shape, steps.chain(sinks).collect::<Vec<_>>().join(", "))
    }
}
