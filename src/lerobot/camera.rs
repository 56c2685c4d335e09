//! The step that gives each episode the frames of one camera.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, StringViewBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{Float64Type, Int64Type};
use arrow_array::{ArrayRef, Float64Array, LargeListArray, RecordBatch, StructArray};
use arrow_schema::{DataType, Field, Fields, Schema};

use super::meta::{Clip, numbers_in_version_2, values};
use super::template::PathTemplate;
use super::{EPISODE, TIMESTAMP};
use crate::column::ColumnPath;
use crate::dataset::Step;
use crate::error::{Result, bail, error};
use crate::source::Root;

/// Where a camera's episodes are.
pub(super) enum Clips {
    /// Each is a whole video.
    Whole {
        template: PathTemplate,
        chunks_size: i64,
    },
    Listed(BTreeMap<i64, Clip>),
}

pub(super) struct Camera {
    pub name: String,
    pub clips: Clips,
    pub fps: f64,
    pub root: Root,
}

fn frame_fields() -> Fields {
    Fields::from(vec![Field::new("path", DataType::Utf8View, true), Field::new("timestamp", DataType::Float64, true)])
}

impl Camera {
    /// The clip of `episode`, with its whole path, so that it is still found among the rows of another dataset.
    fn clip(&self, episode: i64) -> Result<Clip> {
        let clip = match &self.clips {
            Clips::Whole { template, chunks_size } => {
                let path = template.fill(&self.name, &numbers_in_version_2(episode, *chunks_size))?;
                Clip { path, start: 0.0, end: f64::INFINITY }
            }
            Clips::Listed(clips) => clips
                .get(&episode)
                .cloned()
                .ok_or_else(|| error!(Value, "meta/episodes does not say where the video of episode {episode} is"))?,
        };
        Ok(Clip { path: self.root.name_of(&clip.path), ..clip })
    }

    /// Appends the frames at `times` within `episode`.
    fn add_frames(
        &self,
        episode: i64,
        times: &Float64Array,
        paths: &mut StringViewBuilder,
        timestamps: &mut Vec<Option<f64>>,
    ) -> Result<()> {
        let Clip { path, start, end } = self.clip(episode)?;
        // Past either end of its clip lie the frames of other episodes.
        let half_frame = 0.5 / self.fps;
        let is_outside = |time: &f64| end.is_finite() && !(-half_frame..end - start - half_frame).contains(time);
        if let Some(time) = times.iter().flatten().find(is_outside) {
            let seconds = end - start;
            bail!(Value, "the video {path} has {seconds:.4} s of episode {episode}, and so no frame at {time:.4} s");
        }
        // The path is stored once, however many frames refer to it.
        let (len, block) = (path.len() as u32, paths.append_block(path.into_bytes().into()));
        for _ in 0..times.len() {
            paths.try_append_view(block, 0, len)?;
        }
        timestamps.extend(times.iter().map(|time| Some(start + time?)));
        Ok(())
    }
}

impl Step for Camera {
    fn describe(&self) -> String {
        format!("camera('{}')", self.name)
    }

    fn fingerprint(&self) -> Option<String> {
        let clips = match &self.clips {
            Clips::Whole { template, chunks_size } => format!("{template} {chunks_size}"),
            Clips::Listed(clips) => {
                clips.iter().map(|(episode, clip)| format!("{episode} {} {};", clip.path, clip.start)).collect()
            }
        };
        Some(format!("{} {clips}", self.describe()))
    }

    fn reads(&self) -> Vec<ColumnPath> {
        vec![EPISODE.into(), TIMESTAMP.into()]
    }

    fn makes(&self, _read: &Schema) -> Result<Vec<Field>> {
        Ok(vec![Field::new(&self.name, DataType::new_large_list(DataType::Struct(frame_fields()), true), true)])
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let times = cast(&rows[TIMESTAMP], &DataType::new_large_list(DataType::Float64, true))?;
        let (times, mut paths, mut timestamps) = (times.as_list::<i64>(), StringViewBuilder::new(), Vec::new());
        for (row, episode) in values::<Int64Type>(rows, EPISODE)?.into_iter().enumerate() {
            self.add_frames(episode, times.value(row).as_primitive::<Float64Type>(), &mut paths, &mut timestamps)
                .map_err(|error| error.in_column(&self.name).at_row(row as u64))?;
        }
        let columns: Vec<ArrayRef> = vec![Arc::new(paths.finish()), Arc::new(Float64Array::from(timestamps))];
        let frames = Arc::new(StructArray::try_new(frame_fields(), columns, None)?);
        let item = Arc::new(Field::new_list_field(DataType::Struct(frame_fields()), true));
        let offsets = OffsetBuffer::from_lengths(times.offsets().lengths());
        Ok(vec![Arc::new(LargeListArray::try_new(item, offsets, frames, None)?)])
    }

    /// A time of 4 bytes becomes one of 8, and a reference of 16 to the path.
    fn growth(&self, _made: usize) -> Result<f64> {
        Ok(6.0)
    }

    fn is_itemwise(&self) -> bool {
        true
    }
}
