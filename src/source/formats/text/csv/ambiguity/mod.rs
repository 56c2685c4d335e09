//! Detects ambiguous content in a CSV file, which is rejected until an option says how to read it.

mod lines;
mod pairs;
mod strays;

pub(super) use self::lines::Lines;
pub(super) use self::pairs::CommaPairs;
pub(super) use self::strays::{AS_TEXT, CellKind, CellKinds, Stray};
