//! The layouts and the PTX of small kernels, as text.

use std::fmt::Write;

use rutile_ir::*;

use crate::assign::Assignment;
use crate::{compile, ptx, simulate, threads_of};

const KERNELS: [(&str, &str); 2] =
    [("row_sums", include_str!("row_sums.tile")), ("deinterleave", include_str!("deinterleave.tile"))];

#[test]
fn layouts() {
    for (name, text) in KERNELS {
        let function = text::parse(text).unwrap();
        let threads = threads_of(&function, &GpuTarget::nvidia(90)).unwrap();
        let assignment = Assignment::of(
            &function,
            &analysis::Axes::of(&function),
            threads,
            GpuArch::Nvidia(90),
            &Default::default(),
        );
        let mut listing = String::new();
        for (value, _) in function.values.iter().filter(|(_, value)| !value.ty.is_scalar()) {
            for layout in assignment.computed(&function, value) {
                writeln!(listing, "%{}: {layout}", value.as_u32()).unwrap();
            }
        }
        insta::assert_snapshot!(format!("{name}_layouts"), listing);
    }
}

#[test]
fn ptx() {
    for (name, text) in KERNELS {
        let target = GpuTarget::nvidia(90);
        let kernel = compile(&text::parse(text).unwrap(), &target).unwrap();
        insta::assert_snapshot!(format!("{name}_ptx"), ptx::print(&kernel, &target));
    }
}

/// Gathers `table[indices[i]]`, having checked the indices.
fn checked_gather(name: &str, message: &str) -> Function {
    let mut b = Builder::new(name);
    let [indices, table, out] = [0, 1, 2].map(|storage| {
        b.param("pointer", Element::Pointer(DType::U8), Facts { storage: StorageId(storage), ..Facts::default() })
    });
    let (places, size) = (b.iota(100), b.int(DType::U8, 4));
    let [indices, out] = [indices, out].map(|pointer| b.offset(pointer, places));
    let indices = b.load(indices, None, None, Access::PLAIN);
    let inside = b.compare(Comparison::Lt, indices, size);
    b.assert(inside, FaultKind::IndexOutOfBounds, message);
    let entries = b.offset(table, indices);
    let entries = b.load(entries, None, None, Access::PLAIN);
    b.store(out, entries, None, Access::PLAIN);
    b.finish()
}

#[test]
fn a_failed_assertion_stops_the_access_that_it_guards() {
    let kernel = compile(&checked_gather("gather", "out of bounds"), &GpuTarget::nvidia(90)).unwrap();
    for (last, expected) in [(3, Ok(())), (200, Err(RunError::Fault(FaultId::from_u32(0))))] {
        let mut memory = Buffers::default();
        let args = [[vec![1; 99], vec![last]].concat(), vec![7; 4], vec![0; 100]].map(|bytes| memory.add(bytes));
        assert_eq!(simulate(&kernel, Grid([1; 3]), &args, &mut memory), expected);
    }
}

#[test]
fn no_text_of_the_users_reaches_the_assembler() {
    let target = GpuTarget::nvidia(80);
    let kernel = compile(&checked_gather("9 λ\"; exit; //", "\"}; exit; // λ\n"), &target).unwrap();
    insta::assert_snapshot!(ptx::print(&kernel, &target));
}

#[test]
fn too_many_warps_and_too_old_a_gpu_are_refused() {
    let mut function = text::parse(KERNELS[0].1).unwrap();
    assert!(matches!(compile(&function, &GpuTarget::nvidia(75)), Err(CompileError::Refused { .. })));
    function.num_warps = 64;
    let expected = CompileError::OutOfResources { resource: "threads", required: 2048, limit: 1024 };
    assert_eq!(compile(&function, &GpuTarget::nvidia(90)).err(), Some(expected));
}
