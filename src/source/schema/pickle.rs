//! Reads the numbers in a pickle without executing it.

use serde_json::Value;

/// Parses a pickled integer, or a flat tuple or list of integers and `None`. Returns None for any other pickle.
pub(in crate::source) fn unpickled_shape(mut bytes: &[u8]) -> Option<Value> {
    let mut sizes = Vec::new();
    let mut is_sequence = false;
    loop {
        let opcode = *bytes.split_off_first()?;
        let mut operand = |len: usize| {
            let digits = bytes.split_off(..len)?;
            Some(digits.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
        };
        match opcode {
            b'K' => sizes.push(operand(1)?.into()),
            b'M' => sizes.push(operand(2)?.into()),
            b'J' => sizes.push((operand(4)? as i32).into()),
            b'N' => sizes.push(Value::Null),
            // Tuples and lists, and appending to them.
            b')' | b't' | 0x85..=0x87 | b']' | b'a' | b'e' => is_sequence = true,
            // The protocol, a memo's key, a frame's length, a mark and a memo.
            0x80 | b'q' => _ = operand(1)?,
            0x95 => _ = operand(8)?,
            b'(' | 0x94 => {}
            b'.' if is_sequence => return Some(sizes.into()),
            b'.' => return sizes.pop(),
            _ => return None,
        }
    }
}
