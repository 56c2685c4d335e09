//! The grid of tiles in which a contact sheet shows one column.

use crate::error::Result;

/// The pixels between tiles.
pub(super) const GAP: usize = 2;

/// The images or the spectrograms of one column.
pub(super) trait Grid {
    fn shape(&self) -> GridShape;

    fn draw(&self, number: usize, tile: &mut Tile) -> Result<()>;
}

#[derive(Clone, Copy)]
pub(super) struct GridShape {
    pub count: usize,
    pub across: usize,
    /// The size of one tile.
    pub height: usize,
    pub width: usize,
}

impl GridShape {
    /// Lays out cells with these `outer` axes. Each list or window gets its own row; otherwise the grid is roughly
    /// square.
    pub fn new(outer: &[usize], height: usize, width: usize) -> Self {
        let count: usize = outer.iter().product();
        let per_row = count / outer[0].max(1);
        let aspect_ratio = (width / height.max(1)).max(1);
        let square = (count as f64 / aspect_ratio as f64).sqrt().ceil() as usize;
        Self { count, across: if per_row > 1 { per_row } else { square.max(1) }, height, width }
    }

    /// Includes the gap above each row of tiles.
    pub fn full_height(self) -> usize {
        self.count.div_ceil(self.across) * (self.height + GAP)
    }
}

/// The area of the sheet for one cell.
pub(super) struct Tile<'a> {
    /// The sheet's pixels, starting at the tile's top left corner.
    pub pixels: &'a mut [[u8; 4]],
    pub sheet_width: usize,
    pub height: usize,
    pub width: usize,
}

impl Tile<'_> {
    /// Does nothing outside the tile.
    pub fn change(&mut self, top: usize, left: usize, change: impl FnOnce([u8; 4]) -> [u8; 4]) {
        if top < self.height && left < self.width {
            let pixel = &mut self.pixels[top * self.sheet_width + left];
            *pixel = change(*pixel);
        }
    }
}
