//! A decoder from outside the crate, which turns text into its code points.

use std::path::Path;

use sheaf::{
    Batch, Cell, CellColumn, DType, Dataset, Decoder, Error, ErrorKind, Loader, LoaderBuilder, Outputs, Result, Slot,
};

const TEXTS: [&str; 6] = ["a", "sheaf", "né", "of wheat", "", "rye"];

#[derive(Debug)]
struct CodePoints {
    masks_damaged: bool,
}

impl Decoder for CodePoints {
    type State = ();
    type Decoded = (Vec<i32>, u64);

    fn open(&self, _: &CellColumn) -> Result<((), Outputs)> {
        let outputs = Outputs::new([None], DType::Int32).with("_mask", [None], DType::Bool).measured();
        Ok(((), outputs.with_per_row("_key", &[], DType::UInt64).mask_damaged(self.masks_damaged)))
    }

    fn decode(&self, _: &(), cell: &Cell) -> Result<Self::Decoded> {
        let bytes = cell.read()?;
        let text = std::str::from_utf8(&bytes).map_err(|cause| Error::new(ErrorKind::Damaged, cause))?;
        Ok((text.chars().map(|character| character as i32).collect(), cell.key()))
    }

    fn measure(&self, state: &(), cell: &Cell) -> Result<usize> {
        Ok(self.decode(state, cell)?.0.len())
    }

    fn shape(&self, (points, _): &Self::Decoded, _: usize) -> Vec<usize> {
        vec![points.len()]
    }

    fn write(&self, _: &(), (points, key): &Self::Decoded, output: usize, slot: &mut Slot) {
        match output {
            0 => slot.values()[..points.len()].copy_from_slice(points),
            1 => slot.values()[..points.len()].fill(true),
            _ => slot.values()[0] = *key,
        }
    }
}

/// A table of the paths of one file for each of `TEXTS`.
fn loader(folder: &Path, masks_damaged: bool) -> LoaderBuilder {
    let mut table = String::new();
    for (number, text) in TEXTS.iter().enumerate() {
        std::fs::write(folder.join(format!("{number}.note")), text).unwrap();
        table += &format!("{{\"text\": \"{number}.note\"}}\n");
    }
    std::fs::write(folder.join("rows.jsonl"), table).unwrap();
    Loader::builder(&Dataset::open(folder.join("rows.jsonl")).unwrap()).decode("text", CodePoints { masks_damaged })
}

fn epoch(builder: LoaderBuilder, number: u64) -> Result<Vec<Batch>> {
    builder.build()?.epoch(number)?.collect()
}

fn texts(batch: &Batch) -> Vec<String> {
    let points = batch.tensor::<i32>("text").unwrap();
    let mask = batch.tensor::<bool>("text_mask").unwrap();
    let width = points.shape()[1];
    let text = |(points, mask): (&[i32], &[bool])| {
        assert!(points.iter().zip(mask).all(|(&point, &is_real)| is_real || point == 0));
        points
            .iter()
            .zip(mask)
            .filter(|pair| *pair.1)
            .map(|(&point, _)| char::from_u32(point as u32).unwrap())
            .collect()
    };
    points.values().chunks(width).zip(mask.values().chunks(width)).map(text).collect()
}

#[test]
fn ragged_outputs_are_padded_to_the_longest_of_each_batch() {
    let folder = tempfile::tempdir().unwrap();
    let batches = epoch(loader(folder.path(), false).batch_size(3), 0).unwrap();
    assert_eq!(batches.iter().flat_map(texts).collect::<Vec<_>>(), TEXTS);
    assert_eq!(batches[0].tensor::<i32>("text").unwrap().shape(), [3, 5]);
}

#[test]
fn keys_follow_the_epoch_and_not_the_batches_or_threads() {
    let folder = tempfile::tempdir().unwrap();
    let keys = |rows, threads, number| -> Vec<u64> {
        let batches = epoch(loader(folder.path(), false).batch_size(rows).threads(threads), number).unwrap();
        batches.iter().flat_map(|batch| batch.tensor::<u64>("text_key").unwrap().values().to_vec()).collect()
    };
    assert_eq!(keys(2, 1, 0), keys(3, 2, 0));
    assert_ne!(keys(2, 1, 0), keys(2, 1, 1));
}

#[test]
fn measured_cells_are_bucketed_within_a_budget() {
    let folder = tempfile::tempdir().unwrap();
    let batches = epoch(loader(folder.path(), false).bucket("text").max_tokens(9), 0).unwrap();
    assert!(batches.iter().all(|batch| batch.tensor::<i32>("text").unwrap().values().len() <= 9));
    assert!(batches.len() < TEXTS.len());
    let mut found: Vec<String> = batches.iter().flat_map(texts).collect();
    found.sort();
    let mut expected = TEXTS;
    expected.sort_unstable();
    assert_eq!(found, expected);
}

#[test]
fn a_damaged_cell_is_located_or_masked() {
    let folder = tempfile::tempdir().unwrap();
    let [strict, masking] = [false, true].map(|masks| loader(folder.path(), masks).batch_size(6));
    std::fs::write(folder.path().join("3.note"), [0xff]).unwrap();
    for builder in [strict.clone(), strict.bucket("text")] {
        let error = epoch(builder, 0).unwrap_err();
        assert_eq!((error.kind(), error.column(), error.row()), (ErrorKind::Damaged, Some("text"), Some(3)));
    }
    assert_eq!(texts(&epoch(masking, 0).unwrap()[0]), ["a", "sheaf", "né", "", "", "rye"]);
}
