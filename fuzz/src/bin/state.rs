//! Resumes a loader from any text as its state. The first byte chooses the loader.

#![no_main]

use std::sync::{Arc, LazyLock};

use libfuzzer_sys::fuzz_target;
use serde_json::Value;
use sheaf::arrow_array::types::Int32Type;
use sheaf::arrow_array::{ArrayRef, ListArray, RecordBatch};
use sheaf::{Dataset, Loader, Pack, Result, Strategy, Tail, Windows};
use sheaf_fuzz::{assert_no_bug, set_up};

static DATA: LazyLock<Dataset> = LazyLock::new(|| {
    let lists = (0..23).map(|row| Some((0..=row % 5).map(Some)));
    let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists));
    Dataset::open(RecordBatch::try_from_iter([("x", lists)]).unwrap()).unwrap()
});

fn loader(choice: u8) -> Loader {
    let builder = Loader::builder(&DATA).batch_size(3).threads(1);
    let builder = match choice % 8 {
        0 => builder,
        1 => builder.shuffle(1),
        2 => builder.shuffle(1).memory(200),
        3 => builder.bucket("x"),
        4 => builder.shuffle(1).bucket("x").max_tokens(8),
        5 => builder.shuffle(1).pack(Pack::new(6)),
        6 => builder.pack(Pack::new(4).strategy(Strategy::Concat)),
        _ => builder.shuffle(1).windows(Windows::new().span("x", 0..2).stride(2)),
    };
    let tail = [Tail::Even, Tail::Keep, Tail::Drop, Tail::Pad][usize::from(choice / 8 % 4)];
    let world_size = usize::from(choice / 32 % 4) + 1;
    builder.tail(tail).world_size(world_size).rank(world_size / 2).build().unwrap()
}

fn resume(loader: &Loader, text: &str) -> Result<()> {
    let mut text = text.to_owned();
    // No mutation would find the right fingerprint, so a state that has none gets it.
    if let Ok(Value::Object(mut state)) = serde_json::from_str(&text) {
        let own = serde_json::to_value(loader.state_dict()?).unwrap();
        state.entry("fingerprint").or_insert(own["fingerprint"].clone());
        text = Value::Object(state).to_string();
    }
    loader.load_state_dict(&text.parse()?)?;
    let promised = loader.len()?;
    assert_eq!(loader.iter()?.collect::<Result<Vec<_>>>()?.len() as u64, promised);
    loader.state_dict().map(drop)
}

fuzz_target!(init: set_up(), |bytes: &[u8]| {
    let Some((&choice, text)) = bytes.split_first() else { return };
    assert_no_bug(resume(&loader(choice), &String::from_utf8_lossy(text)));
});
