//! Random programs leave the same memory in the simulator as in the interpreter.

mod generator;
mod moves;
mod products;

use std::ops::Range;

use generator::Program;
use rutile_gpu::{compile, simulate};
use rutile_ir::{Cdna, GpuArch, GpuTarget, Grid, interpret};

/// Seeds take turns with these.
const NVIDIA: [GpuArch; 3] = [GpuArch::Nvidia(80), GpuArch::Nvidia(90), GpuArch::Nvidia(90)];
const AMD: [GpuArch; 2] = [GpuArch::Amd(Cdna::Gfx90a), GpuArch::Amd(Cdna::Gfx942)];

fn check(seeds: Range<u64>, program: fn(u64) -> Program, archs: &[GpuArch]) {
    for seed in seeds {
        let Program { function, args, memory } = program(seed);
        let fail = |error: &dyn std::fmt::Display| -> ! { panic!("seed {seed}: {error}\n{function}") };
        let target = GpuTarget::typical(archs[seed as usize % archs.len()]);
        let (mut expected, mut actual, grid) = (memory.clone(), memory, Grid([1; 3]));
        interpret(&function, grid, &args, &mut expected).unwrap_or_else(|error| fail(&error));
        let kernel = compile(&function, &target).unwrap_or_else(|error| fail(&error));
        simulate(&kernel, grid, &args, &mut actual).unwrap_or_else(|error| fail(&error));
        for (param, &address) in function.params.iter().zip(&args) {
            if function.ty(param.value).is_pointer() && expected.bytes(address) != actual.bytes(address) {
                fail(&format!("{} differs", param.name));
            }
        }
    }
}

#[test]
fn some_programs() {
    check(0..60, generator::program, &NVIDIA);
    check(1000..1030, generator::program, &AMD);
}

#[test]
fn some_products() {
    check(0..30, products::program, &NVIDIA);
    check(1000..1030, products::program, &AMD);
}

#[test]
#[ignore = "takes minutes"]
fn many_programs() {
    check(60..1000, generator::program, &NVIDIA);
    check(1030..2000, generator::program, &AMD);
}

#[test]
#[ignore = "takes minutes"]
fn many_products() {
    check(30..600, products::program, &NVIDIA);
    check(1030..1600, products::program, &AMD);
}
