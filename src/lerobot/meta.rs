//! The episodes and tasks that `meta` lists, and where each episode's files are.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Float64Type, Int64Type};
use arrow_array::{ArrayRef, ArrowPrimitiveType, RecordBatch};
use arrow_schema::DataType;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::LeRobotFolder;
use super::info::{CodebaseVersion, Info, invalid_json, read_text};
use crate::dataset::Dataset;
use crate::error::{ErrorKind, Result, bail, error};

/// Each episode's files, by episode number.
pub(super) type Episodes = BTreeMap<i64, Episode>;

pub(super) struct Episode {
    pub data_path: String,
    /// One for each of the cameras in [`Info`], in version 3.
    pub clips: Vec<Clip>,
}

/// The time range of a video that one episode covers.
#[derive(Clone)]
pub(super) struct Clip {
    pub path: String,
    pub start: f64,
    pub end: f64,
}

/// The numbers from which version 2 builds an episode's paths.
pub(super) fn numbers_in_version_2(episode: i64, chunks_size: i64) -> [(&'static str, i64); 2] {
    [("episode_chunk", episode / chunks_size), ("episode_index", episode)]
}

pub(super) fn read_episodes(folder: &LeRobotFolder, info: &Info) -> Result<Episodes> {
    if info.version == CodebaseVersion::Three {
        return read_episode_tables(folder, info);
    }
    #[derive(Deserialize)]
    struct Line {
        episode_index: i64,
    }
    let episode = |Line { episode_index }| {
        let data_path = info.data_path.fill("", &numbers_in_version_2(episode_index, info.chunks_size))?;
        Ok((episode_index, Episode { data_path, clips: Vec::new() }))
    };
    read_lines(folder, "meta/episodes.jsonl")?.into_iter().map(episode).collect()
}

fn read_episode_tables(folder: &LeRobotFolder, info: &Info) -> Result<Episodes> {
    let tables = if folder.can_be_listed() { vec!["meta/episodes".to_owned()] } else { find_episode_tables(folder)? };
    let mut columns = ["episode_index", "data/chunk_index", "data/file_index"].map(String::from).to_vec();
    for camera in &info.cameras {
        let names = ["chunk_index", "file_index", "from_timestamp", "to_timestamp"];
        columns.extend(names.map(|name| format!("videos/{camera}/{name}")));
    }
    let mut episodes = Episodes::new();
    let mut read = || {
        for chunk in folder.builder(&tables).columns(columns.iter().map(|name| [name.as_str()])).open()?.reader()? {
            add_episodes(&chunk?, info, &mut episodes)?;
        }
        Result::<_>::Ok(())
    };
    read().map_err(|error| error.in_file(folder.root.name_of("meta/episodes")))?;
    Ok(episodes)
}

/// Requests each table from a web server in turn, until one is missing.
fn find_episode_tables(folder: &LeRobotFolder) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    let mut chunk = 0;
    let mut file = 0;
    loop {
        let path = format!("meta/episodes/chunk-{chunk:03}/file-{file:03}.parquet");
        match folder.root.open(&path) {
            Ok(_) => {
                paths.push(path);
                file += 1;
            }
            Err(error) if error.kind() != ErrorKind::NotFound || paths.is_empty() => return Err(error),
            Err(_) if file == 0 => return Ok(paths),
            Err(_) => (chunk, file) = (chunk + 1, 0),
        }
    }
}

fn add_episodes(table: &RecordBatch, info: &Info, episodes: &mut Episodes) -> Result<()> {
    let files = |prefix: &str| {
        let [chunks, files] =
            ["chunk_index", "file_index"].map(|name| values::<Int64Type>(table, &format!("{prefix}/{name}")));
        let numbers =
            chunks?.into_iter().zip(files?).map(|(chunk, file)| [("chunk_index", chunk), ("file_index", file)]);
        Result::<_>::Ok(numbers)
    };
    let episode = |numbers: [_; 2]| Ok(Episode { data_path: info.data_path.fill("", &numbers)?, clips: Vec::new() });
    let mut found = files("data")?.map(episode).collect::<Result<Vec<_>>>()?;
    for camera in &info.cameras {
        let prefix = format!("videos/{camera}");
        let [starts, ends] =
            ["from", "to"].map(|side| values::<Float64Type>(table, &format!("{prefix}/{side}_timestamp")));
        for ((episode, numbers), (start, end)) in
            found.iter_mut().zip(files(&prefix)?).zip(starts?.into_iter().zip(ends?))
        {
            episode.clips.push(Clip { path: info.video_path()?.fill(camera, &numbers)?, start, end });
        }
    }
    for (number, episode) in values::<Int64Type>(table, "episode_index")?.into_iter().zip(found) {
        if episodes.insert(number, episode).is_some() {
            bail!(Value, "it lists episode {number} twice");
        }
    }
    Ok(())
}

/// The text of each task, by its number.
pub(super) fn read_tasks(folder: &LeRobotFolder, info: &Info) -> Result<BTreeMap<i64, String>> {
    if info.version == CodebaseVersion::Three {
        let path = "meta/tasks.parquet";
        let table = folder.builder(&[path.to_owned()]).open()?;
        return read_task_table(&table).map_err(|error| error.in_file(folder.root.name_of(path)));
    }
    #[derive(Deserialize)]
    struct Line {
        task_index: i64,
        task: String,
    }
    Ok(read_lines(folder, "meta/tasks.jsonl")?.into_iter().map(|line: Line| (line.task_index, line.task)).collect())
}

fn read_task_table(table: &Dataset) -> Result<BTreeMap<i64, String>> {
    let mut tasks = BTreeMap::new();
    for chunk in table.reader()? {
        let chunk = chunk?;
        // The text is the index of a pandas DataFrame, which may be unnamed.
        let name = if chunk.column_by_name("task").is_some() { "task" } else { "__index_level_0__" };
        let texts = column(&chunk, name, &DataType::Utf8)?;
        let texts = texts.as_string::<i32>().iter().flatten().map(str::to_owned);
        tasks.extend(values::<Int64Type>(&chunk, "task_index")?.into_iter().zip(texts));
    }
    Ok(tasks)
}

fn read_lines<T: DeserializeOwned>(folder: &LeRobotFolder, path: &str) -> Result<Vec<T>> {
    let text = read_text(&folder.root, path)?;
    let lines = serde_json::Deserializer::from_str(&text).into_iter();
    lines.map(|line| line.map_err(|cause| invalid_json(cause).in_file(folder.root.name_of(path)))).collect()
}

/// The values of a column that has no nulls, cast to one numeric type.
pub(super) fn values<T: ArrowPrimitiveType>(table: &RecordBatch, name: &str) -> Result<Vec<T::Native>> {
    Ok(column(table, name, &T::DATA_TYPE)?.as_primitive::<T>().values().to_vec())
}

fn column(table: &RecordBatch, name: &str, data_type: &DataType) -> Result<ArrayRef> {
    let read = || {
        let column =
            table.column_by_name(name).ok_or_else(|| error!(Key, "LeRobot writes this column, and it is missing"))?;
        if column.logical_null_count() > 0 {
            bail!(Value, "expected a value in every row, found a null");
        }
        Ok(cast_with_options(column, data_type, &CastOptions { safe: false, ..CastOptions::default() })?)
    };
    read().map_err(|error| error.in_column(name))
}
