//! The keywords of a launch that are no parameters of the kernel.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rutile_ir::Function;

use super::refusal::Refusal;

const MOST_WARPS: u32 = 32;

/// Triton's options that tune its own code generator and change no result.
const IGNORED: [&str; 16] = [
    "num_ctas",
    "maxnreg",
    "sanitize_overflow",
    "enable_reflect_ftz",
    "waves_per_eu",
    "matrix_instr_nonkdim",
    "kpack",
    "launch_pdl",
    "launch_cooperative_grid",
    "arch",
    "ptx_version",
    "ptx_options",
    "instrumentation_mode",
    "max_num_imprecise_acc_default",
    "schedule_hint",
    "allow_flush_denorm",
];

/// The bitcode libraries whose functions Rutile has of its own.
const BUILT_IN_LIBRARIES: [&str; 3] = ["libdevice", "ocml", "ockl"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub num_warps: u32,
    pub num_stages: u32,
    /// None leaves it to the environment.
    pub fuse_multiply_add: Option<bool>,
    pub debug: bool,
}

#[derive(Default)]
pub struct OptionValues {
    num_warps: Option<u32>,
    num_stages: Option<u32>,
    fuse_multiply_add: Option<bool>,
    debug: bool,
}

impl OptionValues {
    /// Gives whether `keyword` is an option.
    pub fn take(&mut self, keyword: &str, value: &Bound<'_, PyAny>) -> Result<bool, Refusal> {
        match keyword {
            "num_warps" | "num_stages" | "enable_fp_fusion" | "extern_libs" | "ir_override" if value.is_none() => {}
            "num_stages" => {
                let expected = |_| Refusal::Value(format!("num_stages must be a count, not {value:?}"), None);
                self.num_stages = Some(rutile_lang::stages(value.extract::<u32>().map_err(expected)?.into()));
            }
            "num_warps" => {
                let warps = value.extract::<u32>().ok().filter(|warps| warps.is_power_of_two());
                let expected = || format!("num_warps must be a power of two from 1 to {MOST_WARPS}, not {value:?}");
                self.num_warps = Some(warps.ok_or_else(|| Refusal::Value(expected(), None))?);
                if let Some(warps) = warps.filter(|&warps| warps > MOST_WARPS) {
                    let class = value.py().import("rutile.errors")?.getattr("OutOfResources")?;
                    let threads = (u64::from(warps) * 32, MOST_WARPS * 32, "threads");
                    return Err(PyErr::from_value(class.call1(threads)?).into());
                }
            }
            "extern_libs" => check_libraries(value)?,
            "ir_override" => return Err(Refusal::Value("ir_override is not supported".to_owned(), None)),
            "enable_fp_fusion" => self.fuse_multiply_add = Some(value.is_truthy()?),
            "debug" => self.debug = value.is_truthy()?,
            _ => return Ok(IGNORED.contains(&keyword)),
        }
        Ok(true)
    }

    pub fn finish(self) -> Options {
        Options {
            num_warps: self.num_warps.unwrap_or(4),
            num_stages: self.num_stages.unwrap_or(Function::DEFAULT_STAGES),
            fuse_multiply_add: self.fuse_multiply_add,
            debug: self.debug,
        }
    }
}

fn check_libraries(libraries: &Bound<'_, PyAny>) -> Result<(), Refusal> {
    let by_name = libraries.py().get_type::<PyDict>().call1((libraries,))?;
    for name in by_name.try_iter()? {
        let name = name?.to_string();
        if !BUILT_IN_LIBRARIES.contains(&&*name) {
            let message =
                format!("extern_libs names `{name}`; Rutile links no bitcode, and has only libdevice built in");
            return Err(Refusal::Value(message, None));
        }
    }
    Ok(())
}
