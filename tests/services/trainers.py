"""What test_trainer_processes.py runs on each of two ranks: trainers.py FOLDER"""

import sys
import time
import warnings
from pathlib import Path

import pytest
import sheaf
from lightning.pytorch.strategies import ModelParallelStrategy
from torch import distributed
from torch.utils.data import DataLoader

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from adapted_runs import JOBS, check_adapted_resumes, check_ranks_agree_with_one_process
from trainer_runs import (
    RecordingModule,
    RecordingTrainer,
    check_lightning_resumes,
    check_trainer_resumes,
    documents,
    even_loader,
    fit,
    flat,
    uneven_loader,
)

warnings.simplefilter("error", sheaf.SheafWarning)
folder, Loader = Path(sys.argv[1]), sheaf.transformers.Loader


def assert_each_row_once(epochs, rows):
    of_ranks = [None, None]
    distributed.all_gather_object(of_ranks, epochs)
    for first, second in zip(*of_ranks, strict=True):
        assert sorted(flat(first + second)) == list(range(rows))


# The first loader is built before there is a process group.
assert_each_row_once(check_trainer_resumes(folder / "even", even_loader, every=2), 40)
check_trainer_resumes(folder / "uneven", lambda: uneven_loader(48, seed=2), every=3)

trainer = RecordingTrainer(folder, None, compute_metrics=lambda found: {"rows": found.label_ids[:, 0].tolist()})
assert trainer.evaluate(Loader(documents(7), 3, causal=True))["eval_rows"] == list(range(7))
budgeted = Loader(documents(23), bucket="input_ids", max_tokens=30, causal=True)
assert trainer.evaluate(budgeted)["eval_rows"] == list(range(23))
shared, alone = (trainer.evaluate(Loader(documents(7), 1, causal=True, world_size=size)) for size in (2, 1))
assert shared["eval_loss"] == pytest.approx(alone["eval_loss"]) and alone["eval_rows"] == list(range(7))
own = sheaf.Dataset(documents(8)).take(range(4 * distributed.get_rank(), 4 * distributed.get_rank() + 4))
assert trainer.evaluate(Loader(own, 3, causal=True, world_size=1))["eval_rows"] == list(range(8))
with pytest.raises(ValueError, match=r"own loaders have \[1, 2\] batches"):
    trainer.evaluate(Loader(documents(3 + distributed.get_rank()), 3, causal=True, world_size=1))

with pytest.raises(ValueError, match="tail='keep' gives the ranks"):
    RecordingTrainer(folder, Loader(documents(9), 3, causal=True, tail="keep")).train()
with pytest.raises(sheaf.SheafError, match="prepare"):
    len(trainer.accelerator.prepare(DataLoader(even_loader(), batch_size=None)))

for job in JOBS:
    check_adapted_resumes(job, folder / job)
    check_ranks_agree_with_one_process(job, folder / job)

ranks = {"devices": 2, "strategy": "ddp"}
assert_each_row_once(check_lightning_resumes(folder / "a", even_loader, 5, **ranks), 40)
limits = {"accumulate_grad_batches": 2, "val_check_interval": 3}
check_lightning_resumes(folder / "b", lambda: uneven_loader(48, seed=2), 7, **ranks, **limits)

# Two ranks that hold one model between them need the same rows.
strategy = ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2)
RecordingModule.configure_model = lambda self: None
_, module = fit(sheaf.Loader(documents(8), 2), max_epochs=1, devices=2, strategy=strategy)
assert flat(rows for _, rows in module.seen) == list(range(8))

(folder / f"done-{distributed.get_rank()}").touch()
distributed.destroy_process_group()
# Gloo's threads outlive the group, and abort the process if they free a tensor while Python is exiting.
time.sleep(1)
