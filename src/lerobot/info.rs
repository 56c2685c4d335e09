//! Parses a dataset's `meta/info.json`.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::template::PathTemplate;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::media::DepthScale;
use crate::source::Root;
use crate::spec::Spec;
use crate::tensor::DType;

const INFO_FILE: &str = "meta/info.json";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CodebaseVersion {
    /// 2.0 and 2.1: one episode per file.
    Two,
    /// 3.0: several episodes per file.
    Three,
}

pub(super) struct Info {
    pub version: CodebaseVersion,
    pub fps: f64,
    /// How many episodes share a folder in version 2.
    pub chunks_size: i64,
    pub data_path: PathTemplate,
    video_path: Option<PathTemplate>,
    /// The cameras whose frames are in videos.
    pub cameras: Vec<String>,
    /// For each of `cameras`, its scale if it is a depth camera.
    pub depths: Vec<Option<DepthScale>>,
    /// The depth cameras whose frames are stored as images.
    pub depth_images: Vec<String>,
    /// The declared shape and dtype of each numeric column.
    pub specs: Vec<(String, Spec)>,
}

#[derive(Deserialize)]
struct StoredInfo {
    fps: f64,
    chunks_size: Option<i64>,
    data_path: String,
    video_path: Option<String>,
    features: Map<String, Value>,
}

impl Info {
    pub fn read(root: &Root) -> Result<Self> {
        let text = read_text(root, INFO_FILE).map_err(|error| match error.kind() {
            ErrorKind::NotFound => error!(
                NotFound,
                "it has no {INFO_FILE}: expected a LeRobot dataset's own folder, which contains meta and data"
            )
            .in_file(root.location()),
            _ => error,
        })?;
        Self::parse(&text).map_err(|error| error.in_file(root.name_of(INFO_FILE)))
    }

    fn parse(text: &str) -> Result<Self> {
        let json: Value = serde_json::from_str(text).map_err(invalid_json)?;
        let version = match json["codebase_version"].as_str().unwrap_or("none").trim_start_matches('v') {
            "2.0" | "2.1" => CodebaseVersion::Two,
            "3.0" => CodebaseVersion::Three,
            other => bail!(Value, "expected a codebase_version of 2.0, 2.1 or 3.0, found {other}"),
        };
        let stored: StoredInfo = serde_json::from_value(json).map_err(invalid_json)?;
        let chunks_size = stored.chunks_size.unwrap_or(1000);
        if stored.fps <= 0.0 || chunks_size <= 0 {
            bail!(Value, "expected an fps and a chunks_size above 0, found {} and {chunks_size}", stored.fps);
        }
        let video_path = stored.video_path.map(PathTemplate::new);
        if let Some(template) = &video_path {
            template
                .fill("", &["episode_chunk", "episode_index", "chunk_index", "file_index"].map(|name| (name, 0)))?;
        }
        let videos = stored.features.iter().filter(|(_, feature)| feature["dtype"] == "video");
        let images = stored.features.iter().filter(|(_, feature)| feature["dtype"] == "image");
        Ok(Self {
            version,
            fps: stored.fps,
            chunks_size,
            data_path: PathTemplate::new(stored.data_path),
            video_path,
            depths: videos.clone().map(|(_, feature)| depth_scale(feature)).collect(),
            depth_images: images
                .filter(|(_, feature)| depth_info(feature).is_some())
                .map(|(name, _)| name.clone())
                .collect(),
            cameras: videos.map(|(name, _)| name.clone()).collect(),
            specs: stored
                .features
                .iter()
                .filter_map(|(name, feature)| Some((name.clone(), spec_of(feature)?)))
                .collect(),
        })
    }

    pub fn video_path(&self) -> Result<&PathTemplate> {
        self.video_path.as_ref().ok_or_else(|| error!(Value, "{INFO_FILE} has a video camera, and no video_path"))
    }
}

/// Returns None for a colour camera.
fn depth_info(feature: &Value) -> Option<&Value> {
    let is_of_depths = |info: &&Value| ["is_depth_map", "video.is_depth_map"].iter().any(|key| info[key] == true);
    ["info", "video_info"].into_iter().map(|key| &feature[key]).find(is_of_depths)
}

/// Also returns None for a depth camera that does not declare its scale.
fn depth_scale(feature: &Value) -> Option<DepthScale> {
    let info = depth_info(feature)?;
    Some(DepthScale {
        depth_min: info["video.depth_min"].as_f64()?,
        depth_max: info["video.depth_max"].as_f64()?,
        // LeRobot's defaults.
        shift: info["video.shift"].as_f64().unwrap_or(3.5),
        use_log: info["video.use_log"].as_bool().unwrap_or(true),
    })
}

/// Returns None for images and text.
fn spec_of(feature: &Value) -> Option<Spec> {
    let dtype: DType = feature["dtype"].as_str()?.parse().ok()?;
    let size = |size: &Value| size.as_u64().map(|size| size as usize);
    Some(Spec::ragged(feature["shape"].as_array()?.iter().map(size).collect::<Vec<_>>(), dtype))
}

/// Reads a text file of `meta`, without any byte order mark.
pub(super) fn read_text(root: &Root, path: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&root.read(path)?).trim_start_matches('\u{feff}').to_owned())
}

pub(super) fn invalid_json(cause: serde_json::Error) -> Error {
    error!(Value, "it is not in LeRobot's format: {cause}").caused_by(cause)
}
