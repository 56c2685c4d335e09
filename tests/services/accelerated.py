"""The recipe in docs/distributed.md, as test_torchrun.py runs it on each rank: accelerated.py SOURCE FOLDER"""

import itertools
import json
import sys
import time
from pathlib import Path

import sheaf
import torch
from accelerate import Accelerator

source, folder = sys.argv[1], Path(sys.argv[2])
accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(1, 1)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 1e-9))
ranks = {"rank": accelerator.process_index, "world_size": accelerator.num_processes}
loader = sheaf.torch.Loader(source, 10, shuffle=True, device=accelerator.device, **ranks)
accelerator.register_for_checkpointing(loader)


def train(batches):
    for batch in batches:
        accelerator.backward(model(batch["id"][:, None].float()).mean())
        optimizer.step()
        yield [0, batch["id"].tolist()]


seen = list(train(itertools.islice(loader, 7)))
accelerator.save_state(folder / "state")
accelerator.wait_for_everyone()
loader.set_epoch(5)
accelerator.load_state(folder / "state")
seen += train(loader)
(folder / f"rows-{accelerator.process_index}.jsonl").write_text("\n".join(map(json.dumps, seen)))
accelerator.end_training()
# Gloo's threads outlive the group, and abort the process if they free a tensor while Python is exiting.
time.sleep(1)
