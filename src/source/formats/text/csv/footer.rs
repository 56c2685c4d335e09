//! Skips the last rows of a file.

use std::collections::VecDeque;

use crate::source::formats::text::blocks::TextBlock;
use crate::source::formats::text::format::Blocks;

/// `blocks` without their last `count` rows, not counting empty ones.
pub(super) fn without_last_rows(mut blocks: Blocks, count: usize, separator: u8) -> Blocks {
    let is_filled = move |record: &str| record.bytes().any(|byte| byte != separator && !byte.is_ascii_whitespace());
    // Blocks wait here, each with its number of rows, until enough rows are known to follow.
    let mut waiting: VecDeque<(TextBlock, usize)> = VecDeque::new();
    let mut to_drop = count;
    Box::new(std::iter::from_fn(move || {
        while waiting.is_empty() || waiting.iter().skip(1).map(|(_, rows)| rows).sum::<usize>() < to_drop {
            match blocks.next() {
                Some(Ok(block)) => {
                    let rows = block.records().filter(|(record, _)| is_filled(record)).count();
                    waiting.push_back((block, rows));
                }
                Some(Err(error)) => return Some(Err(error)),
                None => {
                    for (block, _) in waiting.iter_mut().rev() {
                        while let Some((end, _)) = block.ends.pop_if(|_| to_drop > 0) {
                            let start = block.ends.last().map_or(0, |&(start, _)| start);
                            to_drop -= usize::from(is_filled(&block.text[start..end]));
                        }
                    }
                    break;
                }
            }
        }
        waiting.pop_front().map(|(block, _)| Ok(block))
    }))
}
