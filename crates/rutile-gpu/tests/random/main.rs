//! Random programs leave the same memory in the simulator as in the interpreter.

mod generator;

use std::ops::Range;

use rutile_gpu::{compile, simulate};
use rutile_ir::{GpuTarget, Grid, interpret};

fn check(seeds: Range<u64>) {
    for seed in seeds {
        let generator::Program { function, args, memory } = generator::program(seed);
        let (mut expected, mut actual, grid) = (memory.clone(), memory, Grid([1; 3]));
        interpret(&function, grid, &args, &mut expected)
            .unwrap_or_else(|error| panic!("seed {seed}: {error}\n{function}"));
        let kernel = compile(&function, &GpuTarget::nvidia(90))
            .unwrap_or_else(|error| panic!("seed {seed}: {error}\n{function}"));
        simulate(&kernel, grid, &args, &mut actual).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{function}"));
        for (param, &address) in
            function.params.iter().zip(&args).filter(|(param, _)| function.ty(param.value).is_pointer())
        {
            let difference = expected.bytes(address).iter().zip(actual.bytes(address)).position(|(a, b)| a != b);
            assert_eq!(difference, None, "seed {seed}: a byte of {} differs\n{function}", param.name);
        }
    }
}

#[test]
fn some_programs() {
    check(0..60);
}

#[test]
#[ignore = "takes minutes"]
fn many_programs() {
    check(60..1000);
}
