//! What a CSV file may hold that is probably not meant as data. It is read all the same, with a warning.

mod lines;
mod strays;

pub(super) use self::lines::Lines;
pub(super) use self::strays::{CellKind, CellKinds, stray_warning};
