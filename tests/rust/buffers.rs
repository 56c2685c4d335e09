//! The replay buffer through its Rust interface. The Python tests hold it to a naive model.

use sheaf::tree::Tree;
use sheaf::{DType, Dataset, Drawn, Element, ErrorKind, NStep, Pad, ReplayBuffer, Spec, Tensor, Windows};

fn buffer(capacity: usize) -> ReplayBuffer {
    let specs = [("reward", DType::Float64), ("done", DType::Bool)];
    let specs = Tree::dict(specs.map(|(name, dtype)| (name, Tree::Leaf(Spec::new([], dtype)))));
    ReplayBuffer::builder(specs, capacity).episode_end(["done"]).alpha(1.0).build().unwrap()
}

/// A step whose reward is its serial number.
fn step(serial: i64, done: bool) -> Tree<Tensor> {
    let leaves = [("done", Tensor::new([], &[done])), ("reward", Tensor::new([], &[serial]))];
    Tree::dict(leaves.map(|(name, leaf)| (name, Tree::Leaf(leaf.unwrap()))))
}

fn column<T: Element>(drawn: &Drawn, name: &str) -> Vec<T> {
    drawn.batch().get(name).unwrap().as_leaf().unwrap().values().unwrap().to_vec()
}

#[test]
fn windows_and_transitions_stop_at_episode_ends_and_the_cursor() {
    let replay = buffer(10);
    let mut episodes = Vec::new();
    let windows = Windows::new().named_span("near", "reward", -2..3);
    let sampler = replay.sampler().windows(windows).pad(Pad::new().fill(-1)).n_step(NStep::new(3, 0.5));
    let sampler = sampler.build().unwrap();
    for (episode, length) in [4, 4, 5, 1, 13].into_iter().enumerate() {
        for position in 1..=length {
            replay.add(&step(episodes.len() as i64, position == length), None).unwrap();
            episodes.push(episode);
            let live = (episodes.len() as i64 - 10).max(0)..episodes.len() as i64;
            let drawn = sampler.sample(50, 0.4).unwrap();
            let [near, reward, discount] = ["near", "reward", "discount"].map(|name| column::<f64>(&drawn, name));
            for (row, &serial) in drawn.index.values::<i64>().unwrap().iter().enumerate() {
                let is_real =
                    |other: &i64| live.contains(other) && episodes[*other as usize] == episodes[serial as usize];
                let expected = (serial - 2..serial + 3).map(|other| if is_real(&other) { other as f64 } else { -1.0 });
                assert!(is_real(&serial) && expected.eq(near[row * 5..][..5].iter().copied()));
                let taken = || (serial..serial + 3).filter(is_real).zip([1.0, 0.5, 0.25]);
                assert_eq!(reward[row], taken().map(|(other, factor)| other as f64 * factor).sum::<f64>());
                assert_eq!(discount[row], 0.5f64.powi(taken().count() as i32));
            }
        }
    }
}

#[test]
fn a_step_with_other_keys_is_rejected() {
    let replay = buffer(2);
    let flag = Tree::Leaf(Tensor::new([], &[true]).unwrap());
    let short = Tree::dict([("done", flag.clone())]);
    let long = step(0, false).merge(Tree::dict([("more", flag)]));
    for (step, column) in [(short, "reward"), (long, "more")] {
        let error = replay.add(&step, None).unwrap_err();
        assert_eq!((error.kind(), error.column()), (ErrorKind::Key, Some(column)));
    }
    assert!(replay.is_empty());
}

#[test]
fn one_thread_adds_while_another_samples() {
    let replay = buffer(16);
    replay.add(&step(0, false), None).unwrap();
    let sampler = replay.sampler().build().unwrap();
    let handle = replay.clone();
    let adder = std::thread::spawn(move || (1..3000).try_for_each(|serial| handle.add(&step(serial, false), None)));
    loop {
        let drawn = sampler.sample(8, 1.0).unwrap();
        let index = drawn.index.values::<i64>().unwrap();
        assert!(index.iter().map(|&serial| serial as f64).eq(column::<f64>(&drawn, "reward")));
        replay.update_priorities(index, &[2.0; 8]).unwrap();
        if adder.is_finished() {
            break adder.join().unwrap().unwrap();
        }
    }
}

#[test]
fn a_save_loads_and_is_a_dataset() {
    let replay = buffer(4);
    let folder = tempfile::tempdir().unwrap();
    (0..6).try_for_each(|serial| replay.add(&step(serial, false), None)).unwrap();
    replay.update_priorities(&[3], &[9.0]).unwrap();
    replay.save(folder.path()).unwrap();
    let draw = |replay: &ReplayBuffer| replay.sampler().build().unwrap().sample(40, 1.0).unwrap();
    let saved = draw(&replay);
    let loaded = draw(&ReplayBuffer::load(folder.path()).unwrap());
    assert_eq!((saved.batch(), saved.index, saved.weight), (loaded.batch(), loaded.index, loaded.weight));

    let offline = buffer(9);
    offline.extend_from_dataset(&Dataset::open(folder.path().to_str().unwrap()).unwrap()).unwrap();
    let drawn = draw(&offline);
    assert!(
        drawn.index.values::<i64>().unwrap().iter().map(|&row| row as f64 + 2.0).eq(column::<f64>(&drawn, "reward"))
    );
}
