//! A launch's grid, from a tuple or a list.

use pyo3::prelude::*;
use rutile_ir::Grid;

use super::refusal::{Refusal, type_name};
use super::signature::items;

pub fn read(grid: &Bound<'_, PyAny>) -> Result<Grid, Refusal> {
    const EXPECTED: &str = "a grid is a tuple of one to three integers, such as (n,), or a function that gives one";
    let Some(extents) = items(grid) else {
        return Err(Refusal::Type(format!("{EXPECTED}; this one is of type {}", type_name(grid)), None));
    };
    if !(1..=3).contains(&extents.len()) {
        return Err(Refusal::Value(format!("{EXPECTED}; this one is {grid:?}"), None));
    }
    let mut programs = [1; 3];
    for (count, extent) in programs.iter_mut().zip(extents.iter_borrowed()) {
        *count = extent.extract().map_err(|error: PyErr| {
            if error.is_instance_of::<pyo3::exceptions::PyTypeError>(grid.py()) {
                Refusal::Type(format!("{EXPECTED}; this one is {grid:?}"), None)
            } else {
                Refusal::Value(format!("a grid's extents must be from 0 to {}; this one is {grid:?}", i32::MAX), None)
            }
        })?;
    }
    Ok(Grid(programs))
}
