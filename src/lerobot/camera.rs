//! The step that adds one camera's frames to each episode.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{AsArray, StringViewBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{Float64Type, Int64Type};
use arrow_array::{ArrayRef, Float64Array, LargeListArray, RecordBatch, StructArray};
use arrow_schema::{DataType, Field, Fields, Schema};

use super::clock::VideoClocks;
use super::meta::{Clip, numbers_in_version_2, values};
use super::template::PathTemplate;
use super::{EPISODE, TIMESTAMP};
use crate::column::ColumnPath;
use crate::dataset::Step;
use crate::error::{Result, bail, error};
use crate::media::DepthScale;
use crate::source::Root;

/// Where a camera's episodes are stored.
pub(super) enum Clips {
    /// Each episode is a whole video.
    Whole {
        template: PathTemplate,
        chunks_size: i64,
    },
    Listed(BTreeMap<i64, Clip>),
}

pub(super) struct Camera {
    name: String,
    clips: Clips,
    fps: f64,
    root: Root,
    /// A depth camera's scale, as the JSON that its cells store.
    depth: Option<String>,
    /// The start of the earliest listed clip of each video.
    first_starts: HashMap<String, f64>,
    clocks: VideoClocks,
}

impl Camera {
    pub fn new(name: &str, clips: Clips, fps: f64, root: &Root, depth: Option<DepthScale>) -> Self {
        let mut first_starts = HashMap::new();
        if let Clips::Listed(clips) = &clips {
            for Clip { path, start, .. } in clips.values() {
                first_starts
                    .entry(path.clone())
                    .and_modify(|first: &mut f64| *first = first.min(*start))
                    .or_insert(*start);
            }
        }
        let depth = depth.map(|scale| serde_json::json!(scale).to_string());
        let clocks = VideoClocks::new(root.clone(), fps);
        Self { name: name.to_owned(), clips, fps, root: root.clone(), depth, first_starts, clocks }
    }

    fn frame_fields(&self) -> Fields {
        let always = [Field::new("path", DataType::Utf8View, true), Field::new("timestamp", DataType::Float64, true)];
        always.into_iter().chain(self.depth.as_ref().map(|_| Field::new("depth", DataType::Utf8View, true))).collect()
    }

    fn clip(&self, episode: i64) -> Result<Clip> {
        match &self.clips {
            Clips::Whole { template, chunks_size } => {
                let path = template.fill(&self.name, &numbers_in_version_2(episode, *chunks_size))?;
                Ok(Clip { path, start: 0.0, end: f64::INFINITY })
            }
            Clips::Listed(clips) => clips
                .get(&episode)
                .cloned()
                .ok_or_else(|| error!(Value, "meta/episodes does not say where the video of episode {episode} is")),
        }
    }

    /// Appends the frames at `times` within `episode`.
    fn add_frames(
        &self,
        episode: i64,
        times: &Float64Array,
        paths: &mut StringViewBuilder,
        timestamps: &mut Vec<Option<f64>>,
    ) -> Result<()> {
        let clip = self.clip(episode)?;
        // The full path still resolves after these rows are combined with another dataset.
        let path = self.root.name_of(&clip.path);
        append_repeated(paths, &path, times.len())?;
        let first_start = self.first_starts.get(&clip.path).copied().unwrap_or(0.0);
        if let Some(own) = self.clocks.frame_times(&clip, first_start, times.values())? {
            timestamps.extend(own.into_iter().zip(times).map(|(own, time)| time.map(|_| own)));
            return Ok(());
        }
        // The frames beyond either end of the clip belong to other episodes.
        let seconds = clip.end - clip.start;
        let half_frame = 0.5 / self.fps;
        let is_outside = |time: &f64| seconds.is_finite() && !(-half_frame..seconds - half_frame).contains(time);
        if let Some(time) = times.iter().flatten().find(is_outside) {
            bail!(Value, "the video {path} has {seconds:.4} s of episode {episode}, and so no frame at {time:.4} s");
        }
        timestamps.extend(times.iter().map(|time| Some(clip.start + time?)));
        Ok(())
    }
}

/// The text is stored once, however many frames refer to it.
fn append_repeated(builder: &mut StringViewBuilder, text: &str, count: usize) -> Result<()> {
    let block = builder.append_block(text.as_bytes().to_vec().into());
    Ok((0..count).try_for_each(|_| builder.try_append_view(block, 0, text.len() as u32))?)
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
        Ok(vec![Field::new(&self.name, DataType::new_large_list(DataType::Struct(self.frame_fields()), true), true)])
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let times = cast(&rows[TIMESTAMP], &DataType::new_large_list(DataType::Float64, true))?;
        let times = times.as_list::<i64>();
        let mut paths = StringViewBuilder::new();
        let mut timestamps = Vec::new();
        for (row, episode) in values::<Int64Type>(rows, EPISODE)?.into_iter().enumerate() {
            self.add_frames(episode, times.value(row).as_primitive::<Float64Type>(), &mut paths, &mut timestamps)
                .map_err(|error| error.in_column(&self.name).at_row(row as u64))?;
        }
        let count = timestamps.len();
        let mut columns: Vec<ArrayRef> = vec![Arc::new(paths.finish()), Arc::new(Float64Array::from(timestamps))];
        if let Some(depth) = &self.depth {
            let mut scales = StringViewBuilder::new();
            append_repeated(&mut scales, depth, count)?;
            columns.push(Arc::new(scales.finish()));
        }
        let frames = Arc::new(StructArray::try_new(self.frame_fields(), columns, None)?);
        let item = Arc::new(Field::new_list_field(DataType::Struct(self.frame_fields()), true));
        let offsets = OffsetBuffer::from_lengths(times.offsets().lengths());
        Ok(vec![Arc::new(LargeListArray::try_new(item, offsets, frames, None)?)])
    }

    /// A 4-byte time becomes an 8-byte time, plus a 16-byte view of the path and another of any depth scale.
    fn growth(&self, _made: usize) -> Result<f64> {
        Ok(if self.depth.is_some() { 10.0 } else { 6.0 })
    }

    /// There is one frame per row. It can depend on the whole episode, so the dataset's last node turns off slicing.
    fn is_itemwise(&self) -> bool {
        true
    }
}
