//! Everything in the viewer that needs `unsafe`.

pub mod hip;
pub mod process;
