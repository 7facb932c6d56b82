//! A function in; out, a smaller one that does the same for every input, NaN, infinity, -0 and overflow included.
//!
//! A round copies the function (`copy`), passing each operation through the rewrite rules (`rules`) and placing it
//! once, outside all the loops it can leave (`emit`); then it removes what is dead (`prune`) and gives matrix
//! products the sums that follow them (`accumulate`). A round takes linear time, and there are a few at most.

mod accumulate;
mod copy;
mod emit;
mod prune;
mod rules;

use crate::Function;
pub(super) use prune::prune;

const MAX_ROUNDS: usize = 5;

pub fn simplify(mut function: Function) -> Function {
    let mut size = usize::MAX;
    for _ in 0..MAX_ROUNDS {
        function = copy::copy(&function);
        let before = std::mem::replace(&mut size, prune(&mut function));
        if accumulate::fold_sums(&mut function) {
            prune(&mut function);
        } else if size == before {
            break;
        }
    }
    function
}
