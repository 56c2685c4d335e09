//! Batches and tables of values that are already in memory.

mod cast;
mod chats;
mod collate;
mod destination;
mod leaves;
mod nested;
mod pad;
mod promotion;
mod rows;
mod slots;
mod stack;
mod table;
mod transpose;
mod value;
mod walk;
mod zones;

pub use cast::default_dtype;
pub use pad::pad_to_size;
pub use stack::Stack;
pub use table::ColumnValues;
pub use value::{ArrayElements, GeneralArray, SampleValue};
