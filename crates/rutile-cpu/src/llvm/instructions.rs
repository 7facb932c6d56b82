//! LLVM's pure instructions by their own names. Integer constants and identities fold on the way in.

use super::{Code, Kind, Node, Ty};

impl Code {
    pub fn lanes(&self, node: Node) -> u32 {
        self.ty(node).lanes
    }

    pub fn truth(&mut self, value: bool) -> Node {
        self.constant(Ty::BOOL, value.into())
    }

    /// A constant of the type that `like` has.
    pub fn like(&mut self, like: Node, bits: i64) -> Node {
        self.constant(self.ty(like), bits)
    }

    pub fn is_zero(&self, node: Node) -> bool {
        self.known(node) == Some(0)
    }

    pub fn is_all_ones(&self, node: Node) -> bool {
        self.known_signed(node) == Some(-1)
    }

    /// A constant integer vector.
    pub fn sequence(&mut self, kind: Kind, lanes: impl IntoIterator<Item = i64>) -> Node {
        let lanes: Vec<u64> = lanes.into_iter().map(|lane| lane as u64 & (u64::MAX >> (64 - kind.bits()))).collect();
        let ty = kind.times(lanes.len() as u32);
        if lanes.iter().all(|&lane| lane == lanes[0]) {
            return self.constant(ty, lanes[0] as i64);
        }
        let lanes: Vec<String> = lanes.iter().map(|&lane| format!("{kind} {}", kind.constant(lane))).collect();
        self.literal(ty, format!("<{}>", lanes.join(", ")))
    }

    pub fn binary(&mut self, name: &str, a: Node, b: Node) -> Node {
        let commutes = matches!(name, "add" | "mul" | "and" | "or" | "xor");
        let (a, b) = if commutes && self.known(a).is_some() { (b, a) } else { (a, b) };
        if let Some(folded) = self.fold(name, a, b) {
            return folded;
        }
        let result = self.pure(self.ty(a), format!("{name} #0, $1"), &[a, b]);
        let (left, right) = (self.zeros(a), self.zeros(b));
        let zeros = match name {
            "add" | "sub" | "or" | "xor" => left.min(right),
            "mul" => left + right,
            "and" => left.max(right),
            "shl" => left + self.known(b).map_or(0, |count| count.min(64) as u32),
            _ => 0,
        };
        self.note_zeros(result, zeros);
        result
    }

    fn fold(&mut self, name: &str, a: Node, b: Node) -> Option<Node> {
        let right = self.known(b)?;
        let bits = match (name, self.known(a), right) {
            ("add" | "sub" | "or" | "xor" | "shl" | "lshr" | "ashr", _, 0) | ("mul" | "udiv", _, 1) => return Some(a),
            ("mul" | "and", _, 0) => return Some(b),
            ("and", ..) if self.is_all_ones(b) => return Some(a),
            ("or", ..) if self.is_all_ones(b) => return Some(b),
            ("add", Some(left), _) => left.wrapping_add(right),
            ("sub", Some(left), _) => left.wrapping_sub(right),
            ("mul", Some(left), _) => left.wrapping_mul(right),
            ("udiv", Some(left), _) => left.checked_div(right)?,
            ("and", Some(left), _) => left & right,
            ("or", Some(left), _) => left | right,
            ("xor", Some(left), _) => left ^ right,
            ("shl", Some(left), 0..64) => left << right,
            _ => return None,
        };
        Some(self.like(a, bits as i64))
    }

    /// A binary instruction whose second operand is a constant.
    pub fn binary_by(&mut self, name: &str, a: Node, bits: i64) -> Node {
        let b = self.like(a, bits);
        self.binary(name, a, b)
    }

    pub fn and(&mut self, a: Node, b: Node) -> Node {
        if a == b { a } else { self.binary("and", a, b) }
    }

    pub fn not(&mut self, a: Node) -> Node {
        self.binary_by("xor", a, -1)
    }

    /// `icmp` or `fcmp`, as the operands need.
    pub fn compare(&mut self, predicate: &str, a: Node, b: Node) -> Node {
        let ty = Kind::Int(1).times(self.lanes(a));
        if matches!(self.ty(a).kind, Kind::Float | Kind::Double) {
            return self.pure(ty, format!("fcmp {predicate} #0, $1"), &[a, b]);
        }
        let order = match predicate.strip_prefix('s') {
            _ if a == b => Some(std::cmp::Ordering::Equal),
            Some(_) => self.known_signed(a).zip(self.known_signed(b)).map(|(a, b)| a.cmp(&b)),
            None => self.known(a).zip(self.known(b)).map(|(a, b)| a.cmp(&b)),
        };
        let Some(order) = order else { return self.pure(ty, format!("icmp {predicate} #0, $1"), &[a, b]) };
        let holds = match predicate.trim_start_matches(['s', 'u']) {
            "lt" => order.is_lt(),
            "le" => order.is_le(),
            "gt" => order.is_gt(),
            "ge" => order.is_ge(),
            "eq" => order.is_eq(),
            _ => order.is_ne(),
        };
        self.constant(ty, holds.into())
    }

    pub fn compare_to(&mut self, predicate: &str, a: Node, bits: i64) -> Node {
        let b = self.like(a, bits);
        self.compare(predicate, a, b)
    }

    /// The condition may be a scalar when the other operands are vectors.
    pub fn select(&mut self, condition: Node, then: Node, otherwise: Node) -> Node {
        match self.known(condition) {
            Some(0) => otherwise,
            Some(_) => then,
            None if then == otherwise => then,
            None => {
                let result = self.pure(self.ty(then), "select #0, #1, #2", &[condition, then, otherwise]);
                self.note_zeros(result, self.zeros(then).min(self.zeros(otherwise)));
                result
            }
        }
    }

    /// `a` if it stands to `b` as the predicate says, else `b`.
    pub fn pick(&mut self, predicate: &str, a: Node, b: Node) -> Node {
        let condition = self.compare(predicate, a, b);
        self.select(condition, a, b)
    }

    /// A conversion instruction, or nothing if the kind stays.
    pub fn cast(&mut self, name: &str, a: Node, kind: Kind) -> Node {
        let ty = kind.times(self.lanes(a));
        let folded = match name {
            _ if ty == self.ty(a) => return a,
            "sext" => self.known_signed(a),
            "zext" | "trunc" | "bitcast" => self.known(a).map(|bits| bits as i64),
            _ => return self.pure(ty, format!("{name} #0 to {ty}"), &[a]),
        };
        if let Some(bits) = folded {
            return self.constant(ty, bits);
        }
        let result = self.pure(ty, format!("{name} #0 to {ty}"), &[a]);
        self.note_zeros(result, self.zeros(a));
        result
    }

    /// Truncates or extends an integer.
    pub fn resize(&mut self, a: Node, bits: u32, signed: bool) -> Node {
        let extension = if signed { "sext" } else { "zext" };
        self.cast(if bits < self.ty(a).kind.bits() { "trunc" } else { extension }, a, Kind::Int(bits))
    }

    /// Calls `llvm.<name>`, whose result has the first operand's type. LLVM's parser declares it.
    pub fn intrinsic(&mut self, name: &str, operands: &[Node]) -> Node {
        let ty = self.ty(operands[0]);
        let list: Vec<String> = (0..operands.len()).map(|index| format!("#{index}")).collect();
        self.pure(ty, format!("call {ty} @llvm.{name}({})", list.join(", ")), operands)
    }

    /// Moves a pointer by a signed count of elements. Either may be a vector.
    pub fn advance(&mut self, pointer: Node, count: Node, element_bytes: u32) -> Node {
        let ty = Kind::Pointer.times(self.lanes(pointer).max(self.lanes(count)));
        if self.is_zero(count) && ty == self.ty(pointer) {
            return pointer;
        }
        self.pure(ty, format!("getelementptr i{}, #0, #1", element_bytes * 8), &[pointer, count])
    }

    pub fn advance_bytes(&mut self, pointer: Node, bytes: i64) -> Node {
        let count = self.constant(Ty::I64, bytes);
        self.advance(pointer, count, 1)
    }
}

/// Across lanes.
impl Code {
    pub fn splat(&mut self, scalar: Node, lanes: u32) -> Node {
        let ty = self.ty(scalar).kind.times(lanes);
        match self.known(scalar) {
            _ if lanes == 1 => scalar,
            Some(bits) => self.constant(ty, bits as i64),
            None => {
                let first = self.pure(ty, format!("insertelement {ty} poison, #0, i32 0"), &[scalar]);
                self.shuffle(first, first, (0..lanes).map(|_| 0))
            }
        }
    }

    /// Picks lanes of `a` followed by `b`. One lane gives a scalar.
    pub fn shuffle(&mut self, a: Node, b: Node, picks: impl IntoIterator<Item = u32>) -> Node {
        let picks = self.sequence(Kind::Int(32), picks.into_iter().map(i64::from));
        let ty = self.ty(a).kind.times(self.lanes(picks));
        match (self.known(a), self.known(picks)) {
            (Some(bits), _) if a == b => self.constant(ty, bits as i64),
            (_, Some(lane)) if ty.lanes == 1 => {
                let lanes = self.lanes(a);
                self.extract(if (lane as u32) < lanes { a } else { b }, lane as u32 % lanes)
            }
            _ => self.pure(ty, "shufflevector #0, #1, #2", &[a, b, picks]),
        }
    }

    pub fn extract(&mut self, vector: Node, lane: u32) -> Node {
        let Ty { kind, lanes } = self.ty(vector);
        if lanes == 1 { vector } else { self.pure(kind.times(1), format!("extractelement #0, i32 {lane}"), &[vector]) }
    }

    pub fn reverse(&mut self, vector: Node) -> Node {
        self.shuffle(vector, vector, (0..self.lanes(vector)).rev())
    }

    pub fn any(&mut self, mask: Node) -> Node {
        self.across(mask, "or")
    }

    pub fn all(&mut self, mask: Node) -> Node {
        self.across(mask, "and")
    }

    fn across(&mut self, mask: Node, name: &str) -> Node {
        match self.known(mask) {
            Some(bit) => self.truth(bit == 1),
            None if self.lanes(mask) == 1 => mask,
            None => self.pure(Ty::BOOL, format!("call i1 @llvm.vector.reduce.{name}(#0)"), &[mask]),
        }
    }
}
