//! What the tests share: repeatable random numbers, and running a formula on given lanes.

use rutile_ir::*;

/// SplitMix64 (Steele, Lea and Flood, 2014).
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e3779b97f4a7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58476d1ce4e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d049bb133111eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.bits() as usize % count
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn between(&mut self, least: f64, greatest: f64) -> f64 {
        least + (greatest - least) * (self.bits() as f64 / u64::MAX as f64)
    }
}

/// A kernel that loads one tile for each column of `inputs`, and stores what `formula` makes of them.
pub struct Formula {
    pub function: Function,
    inputs: Vec<Vec<Scalar>>,
    outputs: Vec<Type>,
}

impl Formula {
    pub fn new(inputs: &[Vec<Scalar>], formula: impl FnOnce(&mut Builder, &[ValueId]) -> Vec<ValueId>) -> Formula {
        let mut b = Builder::new("formula");
        let pointers = |b: &mut Builder, ty: &Type| {
            let (base, places) =
                (b.param("p", Element::Pointer(ty.dtype()), Facts::default()), b.iota(ty.lanes() as u32));
            let pointers = b.offset(base, places);
            b.reshape(pointers, &ty.shape)
        };
        let mut tiles = Vec::new();
        for column in inputs {
            let pointers = pointers(&mut b, &Type::tile(column[0].dtype(), &[column.len() as u32]));
            tiles.push(b.load(pointers, None, None, Access::PLAIN));
        }
        let mut outputs = Vec::new();
        for result in formula(&mut b, &tiles) {
            outputs.push(b.ty(result).clone());
            let pointers = pointers(&mut b, &outputs[outputs.len() - 1]);
            b.store(pointers, result, None, Access::PLAIN);
        }
        Formula { function: b.finish(), inputs: inputs.to_vec(), outputs }
    }

    pub fn after(self, pass: impl FnOnce(Function) -> Function) -> Formula {
        Formula { function: pass(self.function), ..self }
    }

    pub fn run(&self) -> Vec<Vec<Scalar>> {
        let mut memory = Buffers::default();
        let bytes = |lane: &Scalar| lane.bits().to_le_bytes().into_iter().take(lane.dtype().bytes() as usize);
        let mut args: Vec<u64> =
            self.inputs.iter().map(|column| memory.add(column.iter().flat_map(bytes).collect())).collect();
        args.extend(
            self.outputs.iter().map(|ty| memory.add(vec![0; ty.lanes() as usize * ty.dtype().bytes() as usize])),
        );
        interpret(&self.function, Grid([1, 1, 1]), &args, &mut memory).unwrap();
        let read = |(ty, &address): (&Type, &u64)| {
            let lane = |bytes: &[u8]| {
                Scalar::from_bits(ty.dtype(), bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)))
            };
            memory.bytes(address).chunks(ty.dtype().bytes() as usize).map(lane).collect()
        };
        self.outputs.iter().zip(&args[self.inputs.len()..]).map(read).collect()
    }
}

pub fn floats(dtype: DType, values: &[f64]) -> Vec<Scalar> {
    values.iter().map(|&value| Scalar::float(dtype, value)).collect()
}
