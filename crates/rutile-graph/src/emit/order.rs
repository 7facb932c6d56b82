//! Takes a contraction's tiles and gives them to programs: which takes which, and in what order.

use rutile_ir::{Axis, Comparison, DType, ValueId, Values};

use super::{AxisSet, Emitter};
use crate::Size;
use crate::contraction::{Contraction, Order};

impl Emitter<'_> {
    /// Emits the work of each of a program's tiles, and gives the count of programs.
    pub(super) fn each_tile(&mut self, how: &Contraction, abreast: usize) -> Size {
        let (tiles, id) = (self.block_count(!self.reduced) * abreast as i64, self.builder.program_id(Axis(0)));
        let count = tiles.as_constant().filter(|&count| count < 1 << 30);
        let Some((count, workers)) = count.zip(how.workers.map(i64::from)).filter(|(count, workers)| count > workers)
        else {
            self.tile(id, how.order, abreast);
            return tiles;
        };
        let [stop, step] = [count, workers].map(|number| self.builder.int(DType::I32, number));
        self.counted([id, stop, step], &[], |this, tile, _| {
            this.tile(tile, how.order, abreast);
            Values::new()
        });
        workers.into()
    }

    /// The tiles of contractions that are abreast take turns, so that a factor which they share is fetched once.
    fn tile(&mut self, number: ValueId, order: Order, abreast: usize) {
        if abreast == 1 {
            self.enter_tile(number, order);
            return self.run();
        }
        let count = self.builder.int(DType::I32, abreast as i64);
        let (turn, number) = (self.builder.rem(number, count), self.builder.div(number, count));
        self.enter_tile(number, order);
        let all = std::mem::take(&mut self.parameters);
        for (place, parameters) in (0..).zip(all.chunks(all.len() / abreast)) {
            self.parameters = parameters.to_vec();
            let place = self.builder.int(DType::I32, place);
            let is_its_turn = self.builder.compare(Comparison::Eq, turn, place);
            self.only_if(is_its_turn, &[], |this| {
                this.in_sight = AxisSet::MAX;
                this.run();
                Values::new()
            });
        }
    }

    fn enter_tile(&mut self, number: ValueId, order: Order) {
        self.enter_blocks(number, !self.reduced);
        let [rows, columns] = self.axes(self.tiled() & !self.reduced).collect::<Vec<_>>()[..] else { return };
        let [down, across] = [rows, columns].map(|axis| self.counts[axis].clone());
        let Some(&row) = self.scope.blocks.get(&rows) else { return };
        match (order, self.scope.blocks.get(&columns)) {
            (Order::Bands(band), Some(&column)) => {
                let [down, across] = [down, across].map(|count| self.integer(&count, DType::I32));
                let b = &mut self.builder;
                let (band, one) = (b.int(DType::I32, band), b.int(DType::I32, 1));
                let (bands, within) = (b.div(row, band), b.rem(row, band));
                let (top, passed) = (b.mul(bands, band), b.mul(within, across));
                let (place, left) = (b.add(passed, column), b.sub(down, top));
                let height = b.min(left, band);
                // This changes nothing, and shows the analyses that no divisor is zero.
                let height = b.max(height, one);
                let below = b.rem(place, height);
                self.scope.blocks.extend([(rows, b.add(top, below)), (columns, b.div(place, height))]);
            }
            (Order::LastRowsFirst, _) => {
                let (last, zero) = (self.integer(&(down - 1), DType::I32), self.builder.int(DType::I32, 0));
                let turned = self.builder.sub(last, row);
                self.scope.blocks.insert(rows, self.builder.max(turned, zero));
            }
            _ => {}
        }
    }
}
