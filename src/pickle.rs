//! Serializes a dataset's plan for Python's pickles. The format is not stable: only the same release reads it.

use std::path::PathBuf;

use crate::dataset::ops::source::Scan;
use crate::dataset::{Dataset, Map, Node, Operator, combined_hash, source_of_ipc, to_ipc};
use crate::error::{Result, bail, error};
use crate::source::open;

/// The nodes of a plan as JSON, and separately everything that is not JSON or may be a secret.
#[allow(missing_docs)]
#[derive(Default)]
pub struct Pickle {
    /// The nodes in topological order, each with the indices of its inputs.
    pub plan: String,
    pub sources: Vec<PickledSource>,
    /// The handle of each `map`'s function.
    pub functions: Vec<u64>,
}

/// One source: its paths or URLs, or else its rows in Arrow's stream format.
#[allow(missing_docs)]
#[derive(Default)]
pub struct PickledSource {
    pub locations: Vec<PathBuf>,
    pub storage_options: Vec<(String, String)>,
    pub rows: Vec<u8>,
}

impl Dataset {
    /// For the binding.
    #[doc(hidden)]
    pub fn to_pickle(&self) -> Result<Pickle> {
        let mut pickle = Pickle::default();
        let mut nodes = Vec::new();
        self.fold(|node| matches!(node, Node::Robot(_)), &mut |data, inputs: Vec<usize>| {
            let mut node = data.node().clone();
            match (&mut node, data.operator()) {
                (Node::Scan(scan), Operator::Scan(scanned)) => {
                    let format_1 = scan.format_1_fingerprint(scanned);
                    *scan = Scan { copy_of: Some([scan.fingerprint(scanned)?, format_1]), ..scan.pinned(scanned) };
                    let rows = if scan.locations.is_empty() { to_ipc(data.stored_rows()?)? } else { Vec::new() };
                    let locations = scan.locations.clone();
                    let storage_options = scan.options.storage_options.clone();
                    pickle.sources.push(PickledSource { locations, storage_options, rows });
                }
                (Node::Robot(robot), _) => {
                    robot.copy_of = Some(data.fingerprint()?);
                    let locations = vec![robot.location.clone().into()];
                    let storage_options = robot.storage_options.clone();
                    pickle.sources.push(PickledSource { locations, storage_options, rows: Vec::new() });
                }
                (Node::Map(map), _) => pickle.functions.extend(map.function.as_ref().map(Map::handle)),
                _ => {}
            }
            nodes.push((node, inputs));
            Ok(nodes.len() - 1)
        })?;
        pickle.plan =
            serde_json::to_string(&nodes).map_err(|cause| error!(Value, "a step cannot be pickled: {cause}"))?;
        Ok(pickle)
    }

    /// For the binding: the reverse of [`Self::to_pickle`], with a function for each handle.
    #[doc(hidden)]
    pub fn from_pickle(plan: &str, sources: Vec<PickledSource>, functions: Vec<Map>) -> Result<Self> {
        let unreadable = || error!(Value, "this pickle is from another release of sheaf; make the dataset again");
        let nodes: Vec<(Node, Vec<usize>)> = serde_json::from_str(plan).map_err(|_| unreadable())?;
        let mut sources = sources.into_iter();
        let mut functions = functions.into_iter();
        let mut datasets = Vec::<Self>::new();
        for (node, inputs) in nodes {
            let inputs =
                inputs.iter().map(|&at| datasets.get(at).cloned()).collect::<Option<_>>().ok_or_else(unreadable)?;
            datasets.push(match node {
                Node::Scan(scan) => reopen(scan, sources.next().ok_or_else(unreadable)?)?,
                #[cfg(feature = "media")]
                Node::Robot(robot) => {
                    let PickledSource { locations, storage_options, .. } = sources.next().ok_or_else(unreadable)?;
                    let location = locations.first().ok_or_else(unreadable)?.to_string_lossy().into_owned();
                    let robot = crate::dataset::ops::source::Robot { location, storage_options, ..robot };
                    unchanged(crate::LeRobot::of_node(&robot).open()?, robot.copy_of)?
                }
                Node::Map(mut map) => {
                    map.function = functions.next();
                    Self::new(map, inputs)?
                }
                node => Self::new(node, inputs)?,
            });
        }
        datasets.pop().ok_or_else(unreadable)
    }
}

fn reopen(mut scan: Scan, source: PickledSource) -> Result<Dataset> {
    scan.locations = source.locations;
    scan.options.storage_options = source.storage_options;
    if scan.locations.is_empty() {
        let opened = open(source_of_ipc(source.rows)?, &scan.options)?;
        return Dataset::of_opened(Scan { paths: None, ..scan }, opened);
    }
    let original = scan.copy_of.take().map(|[fingerprint, _]| combined_hash([fingerprint]));
    unchanged(Dataset::new(scan, Vec::new())?, original)
}

/// Changed files would be split differently, which could leak test rows into the training set.
fn unchanged(data: Dataset, fingerprint: Option<u64>) -> Result<Dataset> {
    if fingerprint != Some(data.fingerprint()?) {
        bail!(Value, "the files of {data} have changed since it was pickled; make the dataset again");
    }
    Ok(data)
}
