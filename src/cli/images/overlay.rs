//! Draws masks, boxes and points over an image on the contact sheet.

use crate::cli::grid::Tile;
use crate::decode::Coordinates;

const BOX_COLOUR: [u8; 4] = [255, 0, 0, 255];
const POINT_COLOUR: [u8; 4] = [0, 255, 0, 255];

/// Black for id 0. Consecutive ids get well-separated hues.
pub(super) fn colour_of(id: f32) -> [u8; 4] {
    const GOLDEN_RATIO: f32 = 0.618_034;
    let level = |sector: f32| {
        let distance = ((id * GOLDEN_RATIO + sector).rem_euclid(1.0) * 6.0 - 3.0).abs();
        if id == 0.0 { 0 } else { ((distance - 1.0).clamp(0.0, 1.0) * 255.0) as u8 }
    };
    [level(0.0), level(2.0 / 3.0), level(1.0 / 3.0), 255]
}

impl Tile<'_> {
    /// Blends each pixel 50/50 with the colour of its id, except for id 0.
    pub fn tint(&mut self, ids: &[f32], width: usize) {
        for (at, &id) in ids.iter().enumerate().filter(|(_, id)| **id != 0.0) {
            let colour = colour_of(id);
            self.change(at / width, at % width, |old| {
                std::array::from_fn(|channel| old[channel].midpoint(colour[channel]))
            });
        }
    }

    pub fn mark(&mut self, coordinates: Coordinates, numbers: &[f32]) {
        match (coordinates, numbers) {
            (Coordinates::Xywh, &[left, top, width, height]) => {
                self.frame([left, top, left + width, top + height], BOX_COLOUR)
            }
            (Coordinates::Xyxy, &[left, top, right, bottom]) => self.frame([left, top, right, bottom], BOX_COLOUR),
            (_, &[x, y]) => {
                self.frame([x.floor() - 1.0, y.floor() - 1.0, x.floor() + 2.0, y.floor() + 2.0], POINT_COLOUR)
            }
            _ => {}
        }
    }

    /// Draws the outline of a box, just inside its edges.
    fn frame(&mut self, edges: [f32; 4], colour: [u8; 4]) {
        let [left, top, right, bottom] = edges.map(|edge| edge.round() as usize);
        let last_column = right.saturating_sub(1).max(left);
        let last_row = bottom.saturating_sub(1).max(top);
        for column in left..=last_column.min(self.width) {
            self.change(top, column, |_| colour);
            self.change(last_row, column, |_| colour);
        }
        for row in top..=last_row.min(self.height) {
            self.change(row, left, |_| colour);
            self.change(row, last_column, |_| colour);
        }
    }
}
