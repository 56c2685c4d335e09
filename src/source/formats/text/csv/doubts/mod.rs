//! What a CSV file may hold that is probably not meant as data. It is refused until an option says how to read it.

mod lines;
mod pairs;
mod strays;

pub(super) use self::lines::Lines;
pub(super) use self::pairs::Pairs;
pub(super) use self::strays::{AS_TEXT, CellKind, CellKinds, Stray};
