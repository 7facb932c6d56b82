//! Where a graph's inputs lie in; out, whether one that it writes may share a byte with another, or with itself.

use smallvec::SmallVec;

/// The bytes of a strided tensor that has elements.
#[derive(Debug)]
pub struct Footprint {
    start: u64,
    end: u64,
    element_bytes: u64,
    /// The step in bytes and the size of each axis longer than 1, by ascending step.
    axes: SmallVec<[(u64, u64); 6]>,
}

impl Footprint {
    pub fn new(start: u64, element_bytes: u64, sizes: &[i64], strides: &[i64]) -> Option<Footprint> {
        let long = sizes.iter().zip(strides).filter(|&(&size, _)| size > 1);
        let mut axes: SmallVec<_> = long.map(|(&size, &stride)| (stride as u64 * element_bytes, size as u64)).collect();
        axes.sort_unstable();
        let end = start + reach(element_bytes, axes.iter());
        (!sizes.contains(&0)).then_some(Footprint { start, end, element_bytes, axes })
    }

    fn may_meet_itself(&self) -> bool {
        let step_over = |span: u64, &(step, size): &(u64, u64)| (span <= step).then(|| span + (size - 1) * step);
        self.axes.iter().try_fold(self.element_bytes, step_over).is_none()
    }

    /// For two whose spans meet. They are still apart if they take turns within some period, as the columns of one
    /// matrix do. An axis whose step is a multiple of the period does not move an address within it.
    fn may_meet(&self, other: &Footprint) -> bool {
        let take_turns = |period: u64| {
            let [ours, theirs] =
                [self, other].map(|it| reach(it.element_bytes, it.axes.iter().filter(|(step, _)| step % period != 0)));
            let lead = (other.start % period + period - self.start % period) % period;
            ours <= lead && lead + theirs <= period
        };
        !self.axes.iter().chain(&other.axes).any(|&(step, _)| step > 0 && take_turns(step))
    }
}

fn reach<'a>(element_bytes: u64, axes: impl Iterator<Item = &'a (u64, u64)>) -> u64 {
    element_bytes + axes.map(|(step, size)| step * (size - 1)).sum::<u64>()
}

/// Each input comes with whether it is written.
pub fn writes_may_overlap(inputs: &[(Footprint, bool)]) -> bool {
    let mut ascending: Vec<_> = inputs.iter().collect();
    ascending.sort_unstable_by_key(|(footprint, _)| footprint.start);
    ascending.iter().enumerate().any(|(index, (own, is_written))| {
        let mut within = ascending[index + 1..].iter().take_while(|(other, _)| other.start < own.end);
        (*is_written && own.may_meet_itself())
            || within.any(|(other, theirs)| (*is_written || *theirs) && own.may_meet(other))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    type Tensor = (u64, u64, [i64; 2], [i64; 2]);

    fn bytes(&(start, width, sizes, strides): &Tensor) -> Vec<u64> {
        let elements = (0..sizes[0]).flat_map(|i| (0..sizes[1]).map(move |j| (i * strides[0] + j * strides[1]) as u64));
        elements.flat_map(|element| (0..width).map(move |byte| start + element * width + byte)).collect()
    }

    fn overlap(written: Tensor, read: Tensor) -> bool {
        let footprint = |(start, width, sizes, strides): Tensor| Footprint::new(start, width, &sizes, &strides);
        let inputs = [(written, true), (read, false)].map(|(tensor, written)| Some((footprint(tensor)?, written)));
        writes_may_overlap(&inputs.into_iter().flatten().collect::<Vec<_>>())
    }

    #[test]
    fn no_shared_byte_is_missed() {
        let mut tensors = Vec::new();
        for (start, width) in [(0, 1), (1, 1), (2, 2), (3, 1), (4, 2), (7, 1), (12, 4)] {
            for sizes in [[0, 2], [1, 1], [1, 3], [2, 2], [3, 2]] {
                let strides = [0, 1, 2, 4, 6].into_iter().flat_map(|outer| [0, 1, 2, 3].map(|inner| [outer, inner]));
                tensors.extend(strides.map(|strides| (start, width, sizes, strides)));
            }
        }
        let all: Vec<_> = tensors.iter().map(|tensor| (*tensor, bytes(tensor))).collect();
        for (written, own) in &all {
            let repeats = (1..own.len()).any(|index| own[..index].contains(&own[index]));
            for (read, theirs) in &all {
                let shared = repeats || own.iter().any(|byte| theirs.contains(byte));
                assert!(!shared || overlap(*written, *read), "{written:?} and {read:?}");
            }
        }
    }

    #[test]
    fn neighbours_columns_and_alternate_elements_are_apart() {
        assert!(!overlap((0, 4, [2, 8], [8, 1]), (64, 4, [2, 8], [0, 1])));
        assert!(!overlap((16, 2, [5, 4], [24, 1]), (0, 2, [5, 8], [24, 1])));
        assert!(!overlap((4, 4, [3, 4], [8, 2]), (0, 4, [3, 4], [8, 2])));
    }
}
