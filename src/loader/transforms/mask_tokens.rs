//! BERT's masking of token ids.

use super::batch_spec::{BatchSpec, IntegerColumn};
use super::{fill_with_bits, not_opened, possible_siblings, sibling};
use crate::collate::{Batch, Values};
use crate::column::{ColumnPath, Names};
use crate::error::{Result, bail, error};
use crate::loader::{BatchKey, Transform};
use crate::meaning::{IGNORED_LABEL, TokenIds};
use crate::memory::{Block, typed_mut, with_best_instructions};
use crate::random::Random;
use crate::tensor::{DType, Number, Tensor, with_number};

const DRAWS: u64 = u64::from_le_bytes(*b"masktoks");

/// Chooses tokens for a masked language model, anew in each epoch.
///
/// Of those chosen, 80% become the mask token, 10% a random token and 10% stay. `labels` has their ids, and -100
/// elsewhere. Special tokens and padding are never chosen, and a random token is never a special one. Stored ids are
/// padding where a sibling `attention_mask` is 0.
///
/// ```
/// use sheaf::{Dataset, Loader, MaskTokens, Tokenize, Tokenizer};
///
/// let tokenizer = Tokenizer::open("data/tokenizer")?;
/// let notes = Dataset::open("data/notes.jsonl")?.tokenize(Tokenize::new("text", &tokenizer))?;
/// let loader = Loader::builder(&notes).batch_size(32).transform(MaskTokens::new().mask_id(1)).build()?;
/// let batch = loader.iter()?.next().unwrap()?;
/// assert_eq!(batch.tensor::<i64>("labels")?.shape(), batch.tensor::<i32>("input_ids")?.shape());
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct MaskTokens {
    column: ColumnPath,
    rate: f64,
    mask_id: Option<u32>,
    #[cfg(feature = "text")]
    tokenizer: Option<crate::Tokenizer>,
    opened: Option<Masking>,
}

#[derive(Clone, Debug)]
struct Masking {
    column: IntegerColumn,
    labels: Names,
    stored_mask: Option<Names>,
    ids: TokenIds,
    mask: u32,
    /// How many ids are not special.
    ordinary: u64,
    /// A bit for each id up to the last special one.
    special: Vec<u64>,
    /// A token is chosen if its 32 random bits are below this.
    chosen_below: u64,
}

impl Default for MaskTokens {
    fn default() -> Self {
        Self::new()
    }
}

impl MaskTokens {
    /// Chooses 15% of the tokens of `input_ids`.
    pub fn new() -> Self {
        Self {
            column: "input_ids".into(),
            rate: 0.15,
            mask_id: None,
            #[cfg(feature = "text")]
            tokenizer: None,
            opened: None,
        }
    }

    /// The column of token ids. `labels` is added as its sibling.
    pub fn column(self, path: impl Into<ColumnPath>) -> Self {
        Self { column: path.into(), ..self }
    }

    /// The probability that a token is chosen.
    pub fn rate(self, rate: f64) -> Self {
        Self { rate, ..self }
    }

    /// The id of the mask token, for a tokenizer that has none.
    pub fn mask_id(self, id: u32) -> Self {
        Self { mask_id: Some(id), ..self }
    }

    /// The tokenizer of ids that did not come from `tokenize`, such as those of a token file.
    #[cfg(feature = "text")]
    pub fn tokenizer(self, tokenizer: &crate::Tokenizer) -> Self {
        Self { tokenizer: Some(tokenizer.clone()), ..self }
    }

    /// Validates the options that do not depend on the data. Building a loader does this too.
    pub fn check(&self) -> Result<()> {
        if !(0.0..=1.0).contains(&self.rate) {
            bail!(Value, "MaskTokens' rate must be from 0 to 1, but is {}", self.rate);
        }
        Ok(())
    }

    fn token_ids(&self, column: &IntegerColumn) -> Result<TokenIds> {
        #[cfg(feature = "text")]
        if let Some(tokenizer) = &self.tokenizer {
            return tokenizer.token_ids();
        }
        column.leaf.meaning.tokens.clone().ok_or_else(|| {
            error!(Value, "the tokenizer of these ids is unknown; pass MaskTokens(tokenizer=...)")
                .in_column(column.name())
        })
    }
}

impl Transform for MaskTokens {
    type Output = Batch;

    fn adds(&self) -> Vec<ColumnPath> {
        possible_siblings(&self.column, |_| "labels".into())
    }

    fn open(&mut self, spec: &mut BatchSpec) -> Result<()> {
        self.check()?;
        let column = spec.trace_column(&self.column, "MaskTokens")?;
        let ids = self.token_ids(&column)?;
        let Some(mask) = self.mask_id.or(ids.mask) else {
            let error = error!(Value, "the tokenizer has no mask token; pass MaskTokens(mask_id=...)");
            return Err(error.in_column(column.name()));
        };
        let ids = ids.with_special([mask]);
        let ordinary = u64::from(ids.ordinary_count());
        if ordinary == 0 {
            bail!(Value, "MaskTokens needs a tokenizer with at least one token that is not special");
        }
        column.check_fits(mask.max(ids.count - 1).into())?;
        let labels = sibling(&column.path, |_| "labels".into());
        spec.insert_like(&column, &labels, None)?;
        let special = ids.special_bits();
        let chosen_below = (self.rate * (1u64 << 32) as f64) as u64;
        let stored_mask = spec.stored_mask(&column);
        self.opened = Some(Masking { column, labels, stored_mask, ids, mask, ordinary, special, chosen_below });
        Ok(())
    }

    fn apply(&self, mut batch: Batch, key: &BatchKey) -> Result<Batch> {
        let (Some(masking), Some(traces)) = (&self.opened, batch.traces.clone()) else {
            return Err(not_opened("MaskTokens"));
        };
        let (index, tensor) = batch.find_tensor(&masking.column.path)?;
        let dtype = tensor.dtype();
        let shape = tensor.shape().to_vec();
        let stored_mask = masking.stored_mask_in(&batch, &shape)?;
        let mut ids = Block::recycled(tensor.buffer().len())?;
        ids.copy_from_slice(tensor.buffer());
        let mut labels = Block::recycled(ids.len() / dtype.width() * size_of::<i64>())?;
        let all_labels = typed_mut::<i64>(&mut labels);
        all_labels.fill(IGNORED_LABEL);

        let trace = &traces.columns[masking.column.trace];
        let mut scratch = Scratch::default();
        for (slot, runs) in trace.by_slot(&traces.picks) {
            let mut random = Random::keyed(&[key.row_seed(slot), DRAWS, masking.column.key]);
            for elements in runs.iter().filter(|run| run.real).map(|run| trace.elements(run)) {
                let ids = &mut ids[elements.start * dtype.width()..elements.end * dtype.width()];
                let mut chosen = masking.choose(&mut random, elements.len(), &mut scratch);
                if let Some(mask) = stored_mask {
                    chosen = without_padding(chosen, mask, elements.start);
                }
                let labels = &mut all_labels[elements];
                with_number!(dtype, T => masking.change::<T>(chosen, ids, labels, &mut random));
            }
        }
        let labels = Tensor::from_block(DType::Int64, shape.clone(), labels)?;
        batch.replace(index, Values::Tensor(Tensor::from_block(dtype, shape, ids)?));
        batch.insert_like(index, &masking.labels, labels);
        Ok(batch)
    }
}

/// Buffers that are reused for each row of a batch.
#[derive(Default)]
struct Scratch {
    draws: Vec<u32>,
    chosen: Vec<(usize, u32)>,
}

/// Keeps the `chosen` positions, which are relative to the element `first`, where `mask` is not 0.
fn without_padding<'a>(chosen: &'a mut [(usize, u32)], mask: &Tensor, first: usize) -> &'a mut [(usize, u32)] {
    let width = mask.dtype().width();
    let mut count = 0;
    for number in 0..chosen.len() {
        let flag = &mask.buffer()[(first + chosen[number].0) * width..][..width];
        chosen[count] = chosen[number];
        count += usize::from(flag.iter().any(|&byte| byte != 0));
    }
    &mut chosen[..count]
}

impl Masking {
    fn stored_mask_in<'a>(&self, batch: &'a Batch, shape: &[usize]) -> Result<Option<&'a Tensor>> {
        let Some(path) = &self.stored_mask else { return Ok(None) };
        let (_, mask) = batch.find_tensor(path)?;
        if mask.shape() != shape {
            let name = path.join(".");
            let error = error!(
                Value,
                "MaskTokens needs a flag for each id, and found the shape {:?} beside ids of {shape:?}: give both \
                 columns the same Pad, or call drop('{name}')",
                mask.shape()
            );
            return Err(error.in_column(name));
        }
        Ok(Some(mask))
    }

    /// Chooses positions among `len`, and returns each with its random bits.
    fn choose<'a>(
        &self,
        random: &mut Random,
        len: usize,
        Scratch { draws, chosen }: &'a mut Scratch,
    ) -> &'a mut [(usize, u32)] {
        draws.resize(len.max(draws.len()), 0);
        chosen.resize(draws.len(), (0, 0));
        with_best_instructions(
            #[inline(always)]
            || fill_with_bits(random, &mut draws[..len]),
        );
        // Branch-free, since a branch would often be mispredicted.
        let mut count = 0;
        for (at, &draw) in draws[..len].iter().enumerate() {
            chosen[count] = (at, draw);
            count += usize::from(u64::from(draw) < self.chosen_below);
        }
        &mut chosen[..count]
    }

    fn change<T: Number>(&self, chosen: &[(usize, u32)], ids: &mut [u8], labels: &mut [i64], random: &mut Random) {
        let masked_below = self.chosen_below * 8 / 10;
        let random_below = self.chosen_below * 9 / 10;
        for &(at, draw) in chosen {
            let element = &mut ids[at * size_of::<T>()..][..size_of::<T>()];
            let (id, fits) = u32::nearest(T::load(element).into());
            if !fits || self.special.get(id as usize / 64).is_some_and(|bits| bits >> (id % 64) & 1 == 1) {
                continue;
            }
            let new = match u64::from(draw) {
                draw if (masked_below..random_below).contains(&draw) => {
                    self.ids.nth_ordinary(random.below(self.ordinary) as u32)
                }
                draw => std::hint::select_unpredictable(draw < masked_below, self.mask, id),
            };
            T::nearest(new.into()).0.store(element);
            labels[at] = id.into();
        }
    }
}
