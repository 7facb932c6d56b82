//! The keywords of a launch that are no parameters of the kernel.

use pyo3::prelude::*;
use rutile_ir::Function;

use super::refusal::Refusal;

const MOST_WARPS: u32 = 32;

/// Triton's options that tune its own code generator and change no result.
const IGNORED: [&str; 8] = [
    "num_ctas",
    "maxnreg",
    "sanitize_overflow",
    "enable_reflect_ftz",
    "waves_per_eu",
    "matrix_instr_nonkdim",
    "kpack",
    "launch_pdl",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub num_warps: u32,
    pub num_stages: u32,
    pub language: rutile_lang::Options,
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
            "num_warps" | "num_stages" if value.is_none() => {}
            "num_stages" => {
                let expected = |_| Refusal::Value(format!("num_stages must be a count, not {value:?}"), None);
                self.num_stages = Some(rutile_lang::stages(value.extract::<u32>().map_err(expected)?.into()));
            }
            "num_warps" => {
                let warps = value.extract::<u32>().ok().filter(|warps| warps.is_power_of_two() && *warps <= MOST_WARPS);
                let expected = || format!("num_warps must be a power of two from 1 to {MOST_WARPS}, not {value:?}");
                self.num_warps = Some(warps.ok_or_else(|| Refusal::Value(expected(), None))?);
            }
            "enable_fp_fusion" => self.fuse_multiply_add = Some(value.is_truthy()?),
            "debug" => self.debug = value.is_truthy()?,
            _ => return Ok(IGNORED.contains(&keyword)),
        }
        Ok(true)
    }

    pub fn finish(self) -> Options {
        let language = rutile_lang::Options {
            fuse_multiply_add: self.fuse_multiply_add.unwrap_or(true),
            debug: self.debug,
            precision: None,
        };
        Options {
            num_warps: self.num_warps.unwrap_or(4),
            num_stages: self.num_stages.unwrap_or(Function::DEFAULT_STAGES),
            language,
        }
    }
}
