//! The crate's tests, in one program so that they link once.

mod analyses;
mod generator;
mod interpreter;
mod math;
mod passes;
mod properties;
mod routines;
mod support;
mod text_form;
