//! Stages that run in one kernel, and the test of whether another may join them.
//!
//! A tensor that both touch suggests how the newcomer's axes lie in the domain. That is only a guess. What makes
//! the fusion right is the check that every stage then reads the others exactly where they write.

use std::cmp::Reverse;
use std::rc::Rc;

use super::Stage;
use super::domain::Domain;
use crate::body::{Body, Kind, NodeId, imported};
use crate::emit::{Axis, Program, Store};
use crate::tensor::TensorId;
use crate::{Expr, Size, layout};

/// Limits on one kernel, which keep its registers, its parameters and its compile time in bounds.
const MOST_STAGES: usize = 32;
const MOST_NODES: usize = 600;
const MOST_LOADS: usize = 80;

#[derive(Clone)]
struct Member<'a> {
    stage: &'a Stage,
    weights: Rc<[Size]>,
}

/// A strided access that visits each point of a stage at an address of its own.
struct Anchor {
    tensor: TensorId,
    offset: Size,
    /// The stride and the weight of each axis, by falling stride.
    axes: Vec<(Size, Size)>,
}

impl Anchor {
    /// The point of the domain that touches `address`.
    fn point(&self, address: &Expr) -> Expr {
        let (mut rest, mut point) = (address - &self.offset, Expr::ZERO);
        for (stride, weight) in &self.axes {
            point = point + rest.floor_div(stride) * weight;
            rest = rest.modulo(stride);
        }
        point.recombined()
    }
}

#[derive(Clone)]
pub struct Group<'a> {
    domain: Domain,
    /// By ascending tensor, so each comes after those that it reads.
    members: Vec<Member<'a>>,
    anchors: Vec<Rc<Anchor>>,
}

/// Every tensor that a stage touches, with the address.
fn accesses(stage: &Stage) -> impl Iterator<Item = (TensorId, &Expr)> {
    stage.body.loads().map(|load| (load.buffer, &load.address)).chain([(stage.tensor, &stage.address)])
}

impl<'a> Group<'a> {
    pub fn of(stage: &'a Stage) -> Group<'a> {
        // In memory order, the axes that a later view merges are neighbours.
        let mut order: Vec<usize> = (0..stage.sizes.len()).rev().collect();
        if let Some((_, strides)) = stage.address.as_strided(order.len()).filter(|_| stage.reduced.is_empty()) {
            order.sort_by_key(|&axis| strides[axis].hint());
        }
        let axis = |&axis: &usize| Axis { extent: stage.sizes[axis].clone(), reduced: stage.reduced.contains(&axis) };
        let (domain, ordered) = Domain::new(order.iter().map(axis).collect());
        let mut weights = ordered.clone();
        order.into_iter().zip(ordered).for_each(|(axis, weight)| weights[axis] = weight);
        let mut group = Group { domain, members: Vec::new(), anchors: Vec::new() };
        group.push(stage, weights);
        group
    }

    pub fn stages(&self) -> impl Iterator<Item = &'a Stage> + Clone + '_ {
        self.members.iter().map(|member| member.stage)
    }

    pub fn first(&self) -> &'a Stage {
        self.members[0].stage
    }

    /// Its first contraction.
    pub fn leader(&self) -> Option<&'a Stage> {
        self.leading_member().map(|member| member.stage)
    }

    fn leading_member(&self) -> Option<&Member<'a>> {
        self.members.iter().find(|member| member.stage.contraction().is_some())
    }

    /// Whether the stages have no contraction, or a few of one form and element-wise work on their results.
    fn suits_contractions(&self, stages: impl Iterator<Item = &'a Stage> + Clone) -> bool {
        let Some((leader, how)) = self.leader().and_then(|leader| Some((leader, leader.contraction()?))) else {
            return stages.into_iter().all(|stage| stage.contraction().is_none());
        };
        let mut reducing = stages.filter(|stage| !stage.reduced.is_empty());
        reducing.clone().count() <= how.most_joined
            && reducing.all(|stage| stage.contraction() == Some(how) && stage.sizes == leader.sizes)
    }

    /// The group with all of `stages` in it, if they can share its kernel.
    pub fn joined_by(&self, stages: &[&'a Stage]) -> Option<Group<'a>> {
        self.join(stages).ok()
    }

    /// Why a later group that reads this one is a kernel of its own.
    pub fn why_apart(&self, reader: &Group<'a>) -> &'static str {
        let is_own = |tensor: TensorId| self.stages().any(|stage| stage.tensor == tensor);
        let is_factor = reader.leader().is_some_and(|leader| leader.reads().any(is_own));
        match reader.join(&self.stages().collect::<Vec<_>>()) {
            _ if is_factor => "a product reads its factors many times, so they are stored first",
            Ok(_) => "another kernel needed its result first",
            Err(reason) => self.join(&reader.stages().collect::<Vec<_>>()).err().unwrap_or(reason),
        }
    }

    fn join(&self, stages: &[&'a Stage]) -> Result<Group<'a>, &'static str> {
        let all = || self.stages().chain(stages.iter().copied());
        let first = self.first();
        let require = |holds: bool, reason: &'static str| holds.then_some(()).ok_or(reason);
        let alike = |stage: &Stage| (stage.device, stage.folded) == (first.device, first.folded);
        require(all().all(alike), "they run on different devices")?;
        require(all().all(|stage| !stage.stands_alone()), "a scan or a scatter has a kernel to itself")?;
        require(all().all(|stage| !layout::is_empty(&stage.sizes)), "one of them is empty")?;
        require(self.suits_contractions(all()), "a product shares its kernel only with element-wise work")?;
        let fits = all().count() <= MOST_STAGES
            && all().map(|stage| stage.body.nodes.len()).sum::<usize>() <= MOST_NODES
            && all().flat_map(|stage| stage.body.loads()).count() <= MOST_LOADS;
        require(fits, "one kernel for both would be too large")?;
        let (mut group, mut left) = (self.clone(), stages.to_vec());
        while !left.is_empty() {
            let placed = (0..left.len()).rev().find(|&index| group.place(left[index]).is_some());
            left.remove(placed.ok_or("they loop over different shapes, or reduce along different axes")?);
        }
        require(group.reads_agree(stages), "each element needs results from elsewhere in the other")?;
        Ok(group)
    }

    fn place(&mut self, stage: &'a Stage) -> Option<()> {
        if let Some(leader) = self.leading_member().filter(|_| stage.contraction().is_some()) {
            self.push(stage, leader.weights.to_vec());
            return Some(());
        }
        let (domain, weights) = accesses(stage).find_map(|(tensor, address)| {
            self.anchors.iter().filter(|anchor| anchor.tensor == tensor).find_map(|anchor| {
                let (offset, weights) = anchor.point(address).as_strided(stage.sizes.len())?;
                offset.is(0).then_some(())?;
                Some((self.domain_with(stage, &weights)?, weights))
            })
        })?;
        self.domain = domain;
        self.push(stage, weights);
        Some(())
    }

    /// The domain cut for a stage, if the stage visits each of its points once, or each of its rows once.
    fn domain_with(&self, stage: &Stage, weights: &[Size]) -> Option<Domain> {
        let mut domain = self.domain.clone();
        for (weight, size) in weights.iter().zip(stage.sizes.iter()).filter(|(_, size)| !size.is(1)) {
            domain.cut(weight)?;
            domain.cut(&(weight * size))?;
        }
        let were_reduced: Vec<bool> = domain.digits.iter().map(|digit| digit.reduced).collect();
        let (mut visits, mut reduced) = (vec![0; domain.digits.len()], vec![false; domain.digits.len()]);
        for (axis, (weight, size)) in weights.iter().zip(stage.sizes.iter()).enumerate() {
            let run = domain.run(weight, size);
            (size.is(1) || !run.is_empty()).then_some(())?;
            for digit in run {
                visits[digit] += 1;
                reduced[digit] = stage.reduced.contains(&axis);
            }
        }
        let whole = visits.iter().all(|&count| count == 1);
        if stage.reduced.is_empty() {
            let rows = visits.iter().zip(were_reduced).all(|(&count, reduced)| count == u32::from(!reduced));
            return (rows || whole && self.leader().is_none()).then_some(domain);
        }
        let agrees = were_reduced == reduced || !were_reduced.contains(&true);
        domain.digits.iter_mut().zip(reduced).for_each(|(digit, reduced)| digit.reduced = reduced);
        (whole && agrees).then_some(domain)
    }

    fn push(&mut self, stage: &'a Stage, weights: Vec<Size>) {
        for (tensor, address) in accesses(stage) {
            let Some((offset, strides)) = address.as_strided(weights.len()) else { continue };
            let counts =
                |axis: &usize| !stage.sizes[*axis].is(1) && (tensor != stage.tensor || !stage.reduced.contains(axis));
            let axes = (0..weights.len()).filter(counts).map(|axis| (strides[axis].clone(), weights[axis].clone()));
            let mut axes: Vec<(Size, Size)> = axes.collect();
            axes.sort_by_key(|(stride, _)| Reverse(stride.hint()));
            let known = self.anchors.iter().any(|anchor| anchor.tensor == tensor && anchor.offset == offset);
            if !known && axes.iter().all(|(stride, _)| stride.hint() > 0) {
                self.anchors.push(Rc::new(Anchor { tensor, offset, axes }));
            }
        }
        let place = self.members.partition_point(|member| member.stage.tensor < stage.tensor);
        self.members.insert(place, Member { stage, weights: weights.into() });
    }

    fn indices(&self, member: &Member) -> Vec<Expr> {
        self.domain.indices(&member.weights, &member.stage.sizes)
    }

    /// Whether, between each newcomer and each other stage, an element is read at the point that computes it.
    fn reads_agree(&self, newcomers: &[&Stage]) -> bool {
        let is_new = |member: &Member| newcomers.iter().any(|stage| stage.tensor == member.stage.tensor);
        self.members.iter().all(|reader| {
            reader.stage.body.loads().all(|load| {
                let writer = self.members.iter().find(|writer| writer.stage.tensor == load.buffer);
                writer.filter(|writer| is_new(reader) || is_new(writer)).is_none_or(|writer| {
                    load.address.at(&self.indices(reader)).equals(&writer.stage.address.at(&self.indices(writer)))
                })
            })
        })
    }

    /// The group's kernel, which writes the stages that `is_stored` picks. A contraction keeps its own axes, so that
    /// no other stage's shape spoils its tile.
    pub fn program(&self, is_stored: impl Fn(TensorId) -> bool) -> Program<TensorId> {
        let (mut body, mut stores) = (Body::new(), Vec::new());
        let mut values: Vec<(TensorId, NodeId)> = Vec::new();
        for member in &self.members {
            let (stage, indices) = (member.stage, self.indices(member));
            let became = body.import(&stage.body, &indices, |body, load, dtype| {
                let fused = values.iter().find(|(tensor, _)| *tensor == load.buffer);
                fused.map_or_else(|| body.add(Kind::Load(load), dtype), |&(_, value)| value)
            });
            let mut value = became[stage.value];
            if is_stored(stage.tensor) {
                value = body.rounded(value);
                let address = imported(&stage.address, &indices, &became);
                stores.push(Store { buffer: stage.tensor, address, value, scattering: stage.scattering });
            }
            values.push((stage.tensor, value));
        }
        let program = Program { axes: self.domain.digits.clone(), body, stores };
        let Some(Member { stage, weights }) = self.leading_member() else { return program.arranged() };
        let axis =
            |(axis, extent): (usize, &Size)| Axis { extent: extent.clone(), reduced: stage.reduced.contains(&axis) };
        program.over(stage.sizes.iter().enumerate().map(axis).collect(), &self.domain.digits_of(weights, &stage.sizes))
    }
}
