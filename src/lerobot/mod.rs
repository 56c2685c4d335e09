//! Opens a LeRobot dataset as it is published, with one row per episode.

mod camera;
mod clock;
mod depth_images;
mod info;
mod meta;
mod task;
mod template;

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use arrow::datatypes::Int64Type;

use self::camera::{Camera, Clips};
use self::depth_images::DepthImages;
use self::info::{CodebaseVersion, Info};
use self::meta::{Episodes, numbers_in_version_2, read_episodes, read_tasks, values};
use self::task::Task;
use crate::column::item_field;
use crate::dataset::ops::source::Robot;
use crate::dataset::{Dataset, DatasetBuilder};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::source::{Root, SortFiles, Source};

const EPISODE: &str = "episode_index";
const TIMESTAMP: &str = "timestamp";
const TASK_INDEX: &str = "task_index";

/// The options of a LeRobot dataset, of version 2.0, 2.1 or 3.0.
///
/// The dataset has one row per episode, with LeRobot's column names. Each camera is a list of video frames or images,
/// each vector has the size that `meta/info.json` declares, and `task` is the text of the episode's task. If any
/// episode has several tasks, `task` is a list with one per frame, and a window gets the task of its anchor frame.
///
/// ```no_run
/// use sheaf::{Image, LeRobot, Loader, Windows};
///
/// let data = LeRobot::new("my_robot").episodes(0..40).open()?;
/// let windows = Windows::new().span("observation.images.top", -1..=0).span("action", 0..16);
/// let camera = Image::new().resize_to(224, 224);
/// let loader = Loader::builder(&data).batch_size(64).windows(windows).decode("observation.images.top", camera).build()?;
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct LeRobot {
    location: String,
    episodes: Option<BTreeSet<i64>>,
    storage_options: Vec<(String, String)>,
    cache: Option<PathBuf>,
}

/// The folder of a dataset that is being opened.
struct LeRobotFolder<'a> {
    root: Root,
    options: &'a LeRobot,
}

impl LeRobot {
    /// The dataset at a folder or URL that contains `meta` and `data`.
    pub fn new(location: impl AsRef<Path>) -> Self {
        let location = location.as_ref().to_string_lossy().into_owned();
        Self { location, episodes: None, storage_options: Vec::new(), cache: None }
    }

    pub(crate) fn of_node(robot: &Robot) -> Self {
        let Robot { location, storage_options, episodes, cache, .. } = robot.clone();
        Self { location, episodes: episodes.map(BTreeSet::from_iter), storage_options, cache }
    }

    /// Keeps only the episodes with these numbers, in their stored order. Only their files are opened.
    pub fn episodes(self, numbers: impl IntoIterator<Item = i64>) -> Self {
        Self { episodes: Some(numbers.into_iter().collect()), ..self }
    }

    /// As [`DatasetBuilder::storage_option`].
    pub fn storage_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.storage_options.push((key.into(), value.into()));
        self
    }

    /// As [`DatasetBuilder::cache`]. Resized frames that do not fit in memory are cached there too.
    pub fn cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: Some(folder.into()), ..self }
    }

    /// Reads `meta`, and finds the episodes in `data`. No video is opened until its frames are decoded.
    pub fn open(self) -> Result<Dataset> {
        let root = Root::new(&self.location, &self.storage_options).map_err(|error| self.with_hub_hint(error))?;
        let folder = LeRobotFolder { root, options: &self };
        let info = Info::read(&folder.root)?;
        let listed = read_episodes(&folder, &info)?;
        let mut data = group(&folder.builder(&self.data_paths(&folder, &info, &listed)?).open()?, &info, &self)?;
        self.check_count(&data, &listed).map_err(|error| error.in_file(folder.root.location()))?;
        if data.schema().column_with_name(TASK_INDEX).is_some() {
            data = data.apply(Task::of(&data, read_tasks(&folder, &info)?)?)?;
        }
        for name in &info.depth_images {
            if data.schema().column_with_name(name).is_some() {
                data = data.apply(DepthImages(name.clone()))?;
            }
        }
        for (at, name) in info.cameras.iter().enumerate() {
            let clips = match info.version {
                CodebaseVersion::Two => {
                    Clips::Whole { template: info.video_path()?.clone(), chunks_size: info.chunks_size }
                }
                CodebaseVersion::Three => {
                    Clips::Listed(listed.iter().map(|(&number, episode)| (number, episode.clips[at].clone())).collect())
                }
            };
            data = data.apply(Camera::new(name, clips, info.fps, &folder.root, info.depths[at]))?;
        }
        data.then(Robot {
            // The resolved path opens the same dataset later, from any working directory.
            location: folder.root.location().to_owned(),
            storage_options: self.storage_options.clone(),
            episodes: self.episodes.as_ref().map(|numbers| numbers.iter().copied().collect()),
            cache: self.cache.clone(),
            copy_of: None,
        })
    }

    /// LeRobot accepts a Hub repository's name where sheaf needs a URL.
    fn with_hub_hint(&self, error: Error) -> Error {
        match self.location.split_once('/') {
            Some((owner, name)) if error.kind() == ErrorKind::NotFound && !owner.is_empty() && !name.contains('/') => {
                error!(NotFound, "there is no such folder; on the Hugging Face Hub it is hf://datasets/{owner}/{name}")
                    .in_file(&self.location)
            }
            _ => error,
        }
    }

    /// The files, or the folder, that contain the wanted episodes. Files that exist are used even if `meta` omits them.
    fn data_paths(&self, folder: &LeRobotFolder<'_>, info: &Info, listed: &Episodes) -> Result<Vec<String>> {
        let path_of = |number: &i64| match (listed.get(number), info.version) {
            (Some(episode), _) => Ok(episode.data_path.clone()),
            (None, version) => {
                let unlisted = info.data_path.fill("", &numbers_in_version_2(*number, info.chunks_size)).ok();
                let found = unlisted.filter(|path| version == CodebaseVersion::Two && folder.root.open(path).is_ok());
                found.ok_or_else(|| {
                    error!(Value, "it has no episode {number}: meta lists {} episodes", listed.len())
                        .in_file(folder.root.location())
                })
            }
        };
        let paths: BTreeSet<String> = match &self.episodes {
            Some(wanted) if wanted.is_empty() => bail!(Value, "episodes is empty; leave it out to keep them all"),
            Some(wanted) => wanted.iter().map(path_of).collect::<Result<_>>()?,
            None if folder.can_be_listed() && !info.data_path.folder().is_empty() => {
                [info.data_path.folder().to_owned()].into()
            }
            None => listed.keys().map(path_of).collect::<Result<_>>()?,
        };
        Ok(paths.into_iter().collect())
    }

    /// Rejects data that lacks episodes, as after an interrupted download.
    fn check_count(&self, data: &Dataset, listed: &Episodes) -> Result<()> {
        let found = data.len()?;
        match &self.episodes {
            Some(wanted) if found < wanted.len() as u64 => {
                bail!(Value, "only {found} of the {} episodes are in the files that meta names for them", wanted.len())
            }
            None if found < listed.len() as u64 => {
                let mut present = Vec::new();
                for chunk in data.select([EPISODE])?.reader()? {
                    present.extend(values::<Int64Type>(&chunk?, EPISODE)?);
                }
                present.sort_unstable();
                bail!(
                    Value,
                    "meta lists {} episodes, and the data has {found}: download the others, or pass episodes={}",
                    listed.len(),
                    as_python(&present)
                )
            }
            _ => Ok(()),
        }
    }
}

/// Formats sorted numbers as a Python list, with a range for each long run.
fn as_python(numbers: &[i64]) -> String {
    let run = |run: &[i64]| match run {
        [first, _, _, .., last] => format!("*range({first}, {})", last + 1),
        _ => run.iter().map(i64::to_string).collect::<Vec<_>>().join(", "),
    };
    format!("[{}]", numbers.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(", "))
}

/// One row for each wanted episode of `frames`, with vectors of their declared sizes.
fn group(frames: &Dataset, info: &Info, options: &LeRobot) -> Result<Dataset> {
    let schema = frames.schema();
    let mut builder = frames.with_options();
    let column = |name: &str| schema.field_with_name(name).ok();
    if column(EPISODE).is_none() {
        return Err(error!(Key, "LeRobot's data has this column, and these files lack it").in_column(EPISODE));
    }
    for (name, spec) in &info.specs {
        // A shape of [1] is stored as a plain number.
        if column(name).is_some_and(|field| item_field(field.data_type()).is_some()) {
            builder = builder.spec([name.as_str()], spec.clone());
        }
    }
    if let Some(wanted) = &options.episodes {
        let numbers: Vec<String> = wanted.iter().map(i64::to_string).collect();
        builder = builder.filter(format!("{EPISODE} IN ({})", numbers.join(", ")));
    }
    if let Some(order) = ["frame_index", "index", TIMESTAMP].into_iter().find(|name| column(name).is_some()) {
        builder = builder.order_by(order);
    }
    builder.group_by([EPISODE]).open()
}

impl LeRobotFolder<'_> {
    /// A plain web server cannot list folders.
    fn can_be_listed(&self) -> bool {
        !["http://", "https://"].iter().any(|scheme| self.root.location().starts_with(scheme))
    }

    /// A builder for a dataset of some files or subfolders of this folder.
    fn builder(&self, paths: &[String]) -> DatasetBuilder {
        let locations: Vec<String> = paths.iter().map(|path| self.root.name_of(path)).collect();
        let mut builder =
            Dataset::builder(Source::from(locations)).sort_files(SortFiles::Number).cell_root(self.root.location());
        for (key, value) in &self.options.storage_options {
            builder = builder.storage_option(key, value);
        }
        if let Some(folder) = &self.options.cache {
            builder = builder.cache(folder);
        }
        builder
    }
}

/// Omits the URL and the storage options, which can contain secrets.
impl fmt::Debug for LeRobot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeRobot").field("episodes", &self.episodes).finish_non_exhaustive()
    }
}
