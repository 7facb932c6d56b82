//! Built code in, the text of its basic blocks out.
//!
//! Every region around the current one is still open, so a pure instruction is written when it is first needed, at
//! the end of its home's text so far.

use cranelift_entity::SecondaryMap;

use super::place::{Placement, place};
use super::{Code, Construct, Definition, Flow, Instruction, Item, Kind, Node, ROOT, RegionId};

/// A region being written.
struct Open {
    region: RegionId,
    text: String,
    /// The basic block that the text ends in.
    label: String,
    /// The pure instructions written here, which cannot be used after it.
    locals: Vec<Node>,
}

struct Printer<'a> {
    code: &'a Code,
    placement: Placement,
    names: SecondaryMap<Node, Option<String>>,
    open: Vec<Open>,
    counter: u32,
}

/// A region that has been written, and the names of what it yields.
struct Closed {
    text: String,
    label: String,
    yields: Vec<String>,
}

impl Code {
    /// The function's blocks, up to but without the last one's `ret`.
    pub fn print(&self) -> String {
        let (names, open) = Default::default();
        let mut printer = Printer { code: self, placement: place(self), names, open, counter: 0 };
        format!("entry:\n{}", printer.region(ROOT, "entry", &[]).text)
    }
}

impl Printer<'_> {
    fn fresh(&mut self, prefix: &str) -> String {
        self.counter += 1;
        format!("{prefix}{}", self.counter)
    }

    /// Appends to the current region, which then ends in the block `label` if one is given.
    fn write(&mut self, text: &str, label: Option<&str>) {
        let innermost = self.open.len() - 1;
        let open = &mut self.open[innermost];
        open.text += text;
        if let Some(label) = label {
            open.text += &format!("{label}:\n");
            open.label = label.into();
        }
    }

    fn region(&mut self, region: RegionId, label: &str, yields: &[Node]) -> Closed {
        self.open.push(Open { region, text: String::new(), label: label.into(), locals: Vec::new() });
        for item in &self.code.regions[region].items {
            self.item(item);
        }
        let yields = yields.iter().map(|&node| self.need(node)).collect();
        let Open { text, label, locals, .. } = self.open.remove(self.open.len() - 1);
        locals.into_iter().for_each(|node| self.names[node] = None);
        Closed { text, label, yields }
    }

    fn item(&mut self, item: &Item) {
        let code = self.code;
        match *item {
            Item::Read(node) | Item::Effect(node) => {
                if let (Definition::Pinned(instruction), true) =
                    (&code.nodes[node].definition, self.placement.live[node])
                {
                    instruction.operands.iter().for_each(|&operand| drop(self.need(operand)));
                    let line = self.line(node, instruction);
                    self.write(&line, None);
                }
            }
            Item::Exit { condition, status } => {
                let (condition, exit, next) = (self.need(condition), self.fresh("exit"), self.fresh("on"));
                let text = format!("  br i1 {condition}, label %{exit}, label %{next}\n{exit}:\n  ret i32 {status}\n");
                self.write(&text, Some(&next));
            }
            Item::Construct(id) if self.placement.live_constructs[id] => match &code.constructs[id].flow {
                Flow::Branch(arms) => self.branch(&code.constructs[id], *arms),
                Flow::Loop { initial, carried, body } => self.repeat(&code.constructs[id], initial, carried, *body),
            },
            Item::Construct(_) => {}
        }
    }

    fn yields(&self, region: RegionId, indices: &[usize]) -> Vec<Node> {
        indices.iter().map(|&index| self.code.regions[region].yields[index]).collect()
    }

    fn branch(&mut self, construct: &Construct, arms: [RegionId; 2]) {
        let results = &construct.results;
        let live: Vec<usize> = (0..results.len()).filter(|&index| self.placement.live[results[index]]).collect();
        let condition = self.need(construct.condition);
        let [then, otherwise, join] = ["then", "else", "join"].map(|prefix| self.fresh(prefix));
        let first = self.region(arms[0], &then, &self.yields(arms[0], &live));
        let second = self.region(arms[1], &otherwise, &self.yields(arms[1], &live));
        self.write(&format!("  br i1 {condition}, label %{then}, label %{otherwise}\n"), Some(&then));
        self.write(&format!("{}  br label %{join}\n", first.text), Some(&otherwise));
        self.write(&format!("{}  br label %{join}\n", second.text), Some(&join));
        for (place, &index) in live.iter().enumerate() {
            let (name, ty) = (self.fresh("%v"), self.code.ty(results[index]));
            let [a, b] = [&first, &second].map(|arm| format!("[{}, %{}]", arm.yields[place], arm.label));
            self.write(&format!("  {name} = phi {ty} {a}, {b}\n"), None);
            self.names[results[index]] = Some(name);
        }
    }

    fn repeat(&mut self, construct: &Construct, initial: &[Node], carried: &[Node], body: RegionId) {
        let is_live =
            |index: usize| self.placement.live[carried[index]] || self.placement.live[construct.results[index]];
        let live: Vec<usize> = (0..carried.len()).filter(|&index| is_live(index)).collect();
        let mut phis = Vec::new();
        for (place, &index) in live.iter().enumerate() {
            if self.placement.live[carried[index]] {
                let name = self.fresh("%v");
                self.names[carried[index]] = Some(name.clone());
                phis.push((place, name, self.code.ty(carried[index]), self.need(initial[index])));
            }
        }
        let [head, after] = ["loop", "after"].map(|prefix| self.fresh(prefix));
        let closed = self.region(body, &head, &[self.yields(body, &live), vec![construct.condition]].concat());
        let before = self.open[self.open.len() - 1].label.clone();
        self.write(&format!("  br label %{head}\n"), Some(&head));
        for (place, name, ty, first) in phis {
            let (next, last) = (&closed.yields[place], &closed.label);
            self.write(&format!("  {name} = phi {ty} [{first}, %{before}], [{next}, %{last}]\n"), None);
        }
        let again = &closed.yields[live.len()];
        self.write(&format!("{}  br i1 {again}, label %{head}, label %{after}\n", closed.text), Some(&after));
        for (place, &index) in live.iter().enumerate() {
            self.names[construct.results[index]] = Some(closed.yields[place].clone());
        }
    }

    /// Writes whatever pure instructions the value still needs, and gives its name.
    fn need(&mut self, wanted: Node) -> String {
        let code = self.code;
        let mut stack = vec![(wanted, false)];
        while let Some((node, has_operands)) = stack.pop() {
            let (Definition::Pure(instruction), None) = (&code.nodes[node].definition, &self.names[node]) else {
                continue;
            };
            if has_operands {
                let line = self.line(node, instruction);
                let home = self.open.iter().position(|open| Some(open.region) == self.placement.homes[node]);
                let place = home.unwrap_or(self.open.len() - 1);
                self.open[place].text += &line;
                self.open[place].locals.push(node);
            } else {
                stack.push((node, true));
                stack.extend(instruction.operands.iter().rev().map(|&operand| (operand, false)));
            }
        }
        self.name(wanted)
    }

    fn name(&self, node: Node) -> String {
        let data = &self.code.nodes[node];
        match &data.definition {
            Definition::Constant(bits) if data.ty.lanes == 1 => data.ty.kind.constant(*bits),
            Definition::Constant(0) => "zeroinitializer".into(),
            Definition::Constant(bits) => format!("splat ({} {})", data.ty.kind, data.ty.kind.constant(*bits)),
            Definition::Literal(text) => text.clone(),
            // A value that was used out of its scope would have no name, and LLVM would refuse the text.
            _ => self.names[node].clone().unwrap_or_else(|| "%out.of.scope".into()),
        }
    }

    /// Names the instruction's value, and gives its line.
    fn line(&mut self, node: Node, instruction: &Instruction) -> String {
        let mut line = String::from("  ");
        if self.code.ty(node).kind != Kind::Void {
            let name = self.fresh("%v");
            line += &format!("{name} = ");
            self.names[node] = Some(name);
        }
        let mut rest = instruction.template.as_str();
        while let Some(at) = rest.find(['#', '$']) {
            let end = rest[at + 1..].find(|c: char| !c.is_ascii_digit()).map_or(rest.len(), |digits| at + 1 + digits);
            let index = rest[at + 1..end].bytes().fold(0, |index, digit| index * 10 + usize::from(digit - b'0'));
            let operand = instruction.operands[index];
            line += &rest[..at];
            if rest[at..].starts_with('#') {
                line += &format!("{} ", self.code.ty(operand));
            }
            line += &self.name(operand);
            rest = &rest[end..];
        }
        line + rest + "\n"
    }
}

/// Any text, as it must stand between quotes.
pub fn escaped(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    text.bytes().map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("\\{byte:02X}") }).collect()
}
