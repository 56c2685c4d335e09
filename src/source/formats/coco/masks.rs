//! The column `mask`, which is rasterized when its rows are read.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{LargeBinaryArray, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::segmentation::Region;
use crate::error::{Error, Result, bail, error};
use crate::memory::{Arena, try_map, zeros};
use crate::source::digest::hash_all;
use crate::source::formats::in_memory::InMemoryTable;
use crate::source::formats::starts::SECTION_ROWS;
use crate::source::rows::reader::FileReader;
use crate::source::rows::table::Section;
use crate::source::schema::normal::with_read_error;

const MASK: &str = "mask";
const MAX_PIXELS: usize = 1 << 28;

/// The regions from which one image's mask is drawn.
#[derive(Default)]
pub(super) struct Drawing {
    height: usize,
    width: usize,
    /// Each region with its pixel value, in drawing order.
    regions: Vec<(u16, Region)>,
}

impl Drawing {
    /// Takes each object's area and region. Smaller objects are drawn later, so that they are not hidden.
    pub fn new(height: Option<i64>, width: Option<i64>, objects: Vec<(f64, Region)>) -> Result<Self> {
        let side = |side: Option<i64>| usize::try_from(side?).ok().filter(|&side| side > 0);
        let (height, width) = side(height).zip(side(width)).ok_or_else(|| error!(Value, "the image has no size"))?;
        if height.saturating_mul(width) > MAX_PIXELS || objects.len() > usize::from(u16::MAX) {
            bail!(
                Limit,
                "a mask has at most 2^28 pixels and 65,535 objects, not {height} x {width} and {}",
                objects.len()
            );
        }
        objects.iter().try_for_each(|(_, region)| region.check(height, width))?;
        let mut numbered: Vec<_> = (1..=u16::MAX).zip(objects).collect();
        numbered.sort_by(|(_, (a, _)), (_, (b, _))| b.total_cmp(a));
        Ok(Self { height, width, regions: numbered.into_iter().map(|(value, (_, region))| (value, region)).collect() })
    }

    fn png(&self) -> Result<Vec<u8>> {
        let Self { height, width, .. } = *self;
        let is_wide = self.regions.len() > usize::from(u8::MAX);
        let mut pixels: Vec<u8> = zeros((height * width) << usize::from(is_wide))?;
        for (value, region) in &self.regions {
            region.each_run(height, width, |run| {
                for column in run.start / height..run.end.div_ceil(height) {
                    let top = column * height;
                    let positions =
                        (run.start.max(top) - top..(run.end - top).min(height)).map(|row| row * width + column);
                    match is_wide {
                        true => positions.for_each(|position| pixels.as_chunks_mut().0[position] = value.to_be_bytes()),
                        false => positions.for_each(|position| pixels[position] = *value as u8),
                    }
                }
            });
        }
        encode(&pixels, [height as u32, width as u32], is_wide)
    }
}

#[cfg(feature = "media")]
fn encode(pixels: &[u8], [height, width]: [u32; 2], is_wide: bool) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(png::ColorType::Grayscale);
    encoder.set_depth(if is_wide { png::BitDepth::Sixteen } else { png::BitDepth::Eight });
    encoder.set_compression(png::Compression::Fastest);
    let written =
        encoder.write_header().and_then(|mut writer| writer.write_image_data(pixels).and_then(|()| writer.finish()));
    written.map(|()| file).map_err(|cause| error!(Bug, "the mask cannot be encoded: {cause}"))
}

#[cfg(not(feature = "media"))]
fn encode(_pixels: &[u8], _size: [u32; 2], _is_wide: bool) -> Result<Vec<u8>> {
    bail!(Value, "this build draws no masks; turn on the cargo feature 'media'")
}

/// The rows of a file, with their masks as the last column.
pub(super) struct WithMasks {
    rows: InMemoryTable,
    /// One drawing for each row, or the first error.
    drawings: Result<Vec<Drawing>>,
    schema: SchemaRef,
}

impl WithMasks {
    pub fn new(rows: InMemoryTable, drawings: Result<Vec<Drawing>>) -> Self {
        let field = Field::new(MASK, DataType::LargeBinary, false);
        let field = drawings.as_ref().err().into_iter().fold(field, with_read_error);
        let fields: Vec<_> = rows.schema().fields().iter().cloned().chain([Arc::new(field)]).collect();
        let schema = Arc::new(Schema::new_with_metadata(fields, rows.schema().metadata().clone()));
        Self { rows, drawings, schema }
    }
}

impl FileReader for WithMasks {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// A mask is sized at one byte per pixel, so a large dataset streams and its first batch does not wait for all
    /// masks.
    fn sections(&self, wanted: &Schema) -> Vec<Section> {
        let mut sections = self.rows.sections(wanted);
        if let (Ok(drawings), Some(_)) = (&self.drawings, wanted.fields().find(MASK)) {
            for (section, drawings) in sections.iter_mut().zip(drawings.chunks(SECTION_ROWS)) {
                section.bytes += drawings.iter().map(|drawing| (drawing.height * drawing.width) as u64).sum::<u64>();
            }
        }
        sections
    }

    fn reads_single_rows(&self) -> bool {
        true
    }

    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, arena: &Arena) -> Result<Vec<RecordBatch>> {
        let chunks = self.rows.read(section, rows, wanted, arena)?;
        if wanted.fields().find(MASK).is_none() {
            return Ok(chunks);
        }
        let drawings = &self.drawings.as_ref().map_err(Error::clone)?[section * SECTION_ROWS..];
        let mut rows = rows.iter().cloned().flatten();
        let with_masks = |chunk: RecordBatch| {
            let masks = try_map(Vec::from_iter(rows.by_ref().take(chunk.num_rows())), |row| drawings[row].png())?;
            let (schema, mut columns, _) = chunk.into_parts();
            let fields: Vec<_> = schema.fields().iter().chain(self.schema.fields().last()).cloned().collect();
            columns.push(Arc::new(LargeBinaryArray::from_iter_values(masks)));
            Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
        };
        chunks.into_iter().map(with_masks).collect()
    }

    fn fingerprint(&self) -> u64 {
        let regions = self.drawings.iter().flatten().flat_map(|drawing| &drawing.regions);
        hash_all(regions.map(|(_, region)| region.fingerprint()).chain([self.rows.fingerprint()]))
    }
}
