//! Holds the simulator to what a card does. Each case is a tiny kernel around one instruction, with inputs that follow
//! from its name. `recordings/` in this crate has the bytes that each wrote on a Hopper GPU.
//!
//! To record them again on such a card: `cargo test -p rutile-runtime -- --ignored record`.

mod cases;
mod transfers;
mod writer;

use std::fs;
use std::path::PathBuf;

use cudarc::driver::result;
use rutile_ir::Buffers;

use super::Gpus;
use crate::{Result, Stream};
use cases::Case;

/// Cargo runs a test in its crate's folder.
fn path(case: &Case) -> PathBuf {
    PathBuf::from("recordings").join(&case.name).with_extension("bin")
}

#[test]
fn the_simulator_does_as_the_card_did() {
    let mut differences = Vec::new();
    for case in cases::all() {
        let mut memory = Buffers::default();
        let arguments = [memory.add(case.input.clone()), memory.add(vec![0; case.output_bytes])];
        rutile_gpu::simulate(&case.kernel, case.grid(), &arguments, &mut memory).expect(&case.name);
        let recorded = fs::read(path(&case)).expect(&case.name);
        assert_eq!(recorded.len(), case.output_bytes, "{}", case.name);
        let words = |bytes: &[u8]| bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect::<Vec<_>>();
        let pairs = words(memory.bytes(arguments[1])).into_iter().zip(words(&recorded));
        let wrong: Vec<_> = pairs.enumerate().filter(|(_, (simulated, real))| simulated != real).collect();
        if !wrong.is_empty() {
            differences.push(format!(
                "{}: {} words, first {:x?}",
                case.name,
                wrong.len(),
                &wrong[..wrong.len().min(4)]
            ));
        }
    }
    assert!(differences.is_empty(), "(word, (simulated, real)):\n{}", differences.join("\n"));
}

#[test]
#[ignore = "it needs a Hopper GPU"]
fn record() -> Result<()> {
    let gpu = Gpus::default().get(0)?;
    for case in cases::all() {
        let code = gpu.load(&gpu.assemble(case.kernel.clone(), &gpu.target)?)?;
        let mut output = vec![0u8; case.output_bytes];
        // SAFETY: each buffer is as long as what is copied, and the simulator has checked the kernel's accesses.
        gpu.context.with(|| unsafe {
            let arguments = [result::malloc_sync(case.input.len())?, result::malloc_sync(output.len())?];
            result::memcpy_htod_sync(arguments[0], &case.input)?;
            result::memcpy_htod_sync(arguments[1], &output)?;
            code.launch(case.grid(), &arguments, Stream::default())?;
            result::memcpy_dtoh_sync(&mut output, arguments[1])?;
            Ok(arguments.into_iter().try_for_each(|buffer| result::free_sync(buffer))?)
        })?;
        fs::write(path(&case), output).expect(&case.name);
    }
    Ok(())
}
