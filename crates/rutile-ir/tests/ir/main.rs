//! The crate's tests, in one program so that they link once.

mod analyses;
mod fp8;
mod generator;
mod interpreter;
mod math;
mod pairs;
mod passes;
mod products;
mod properties;
mod routines;
mod support;
mod text_form;
mod variants;
mod windows;
