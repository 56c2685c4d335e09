//! Maps the rows of an episode to video frames, when its timestamps do not simply count from the first frame.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::meta::Clip;
use crate::error::{ErrorKind, Result};
use crate::media::FrameTimes;
use crate::source::Root;

/// Caches the frame times of videos, by path.
pub(super) struct VideoClocks {
    root: Root,
    fps: f64,
    known: Mutex<HashMap<String, Arc<FrameTimes>>>,
}

impl VideoClocks {
    pub fn new(root: Root, fps: f64) -> Self {
        Self { root, fps, known: Mutex::default() }
    }

    /// The time of each row's frame from the video's first frame, or None if that is just `clip.start` plus its
    /// timestamp.
    ///
    /// `first_start` is the earliest start of any clip in that video.
    pub fn frame_times(&self, clip: &Clip, first_start: f64, times: &[f64]) -> Result<Option<Vec<f64>>> {
        let half_frame = 0.5 / self.fps;
        let is_on_time = |(row, time): (usize, &f64)| (time - row as f64 / self.fps).abs() < half_frame / 2.0;
        if first_start < half_frame && times.iter().enumerate().all(is_on_time) {
            return Ok(None);
        }
        let Some(video) = self.video(&clip.path)? else { return Ok(None) };
        // A time is on the container's clock unless it comes before the container's first frame.
        let start_after = |time: f64| if time > video.start - half_frame { video.start } else { 0.0 };
        let origin = start_after(first_start);
        let frame_at = |time: f64| video.seconds.partition_point(|&own| own < time - origin - half_frame);
        let frames = &video.seconds[frame_at(clip.start)..frame_at(clip.end.max(clip.start))];
        // LeRobot encodes one frame for each row, at a constant rate, whatever clock the recorder used.
        if frames.len() == times.len() {
            return Ok(Some(frames.to_vec()));
        }
        let origin = start_after(first_start + times.first().unwrap_or(&0.0));
        let own: Vec<f64> = times.iter().map(|time| clip.start + time - origin).collect();
        let is_within = |time: &f64| (clip.start - origin - half_frame..clip.end - origin - half_frame).contains(time);
        Ok((origin > 0.0 && own.iter().all(is_within)).then_some(own))
    }

    /// Returns None for a missing or damaged video. Decoding its frames will report or mask it.
    fn video(&self, path: &str) -> Result<Option<Arc<FrameTimes>>> {
        let known = || self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(video) = known().get(path) {
            return Ok(Some(video.clone()));
        }
        match FrameTimes::read(&self.root, path) {
            Ok(video) => Ok(Some(known().entry(path.to_owned()).or_insert(video.into()).clone())),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Damaged | ErrorKind::Value) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}
