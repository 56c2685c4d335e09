"""What test_torchrun.py runs on each rank: train.py SOURCE FOLDER [STEP AT WHICH TO BE KILLED]"""

import json
import os
import signal
import sys
import time
from pathlib import Path

import sheaf
import torch
from torch import distributed

source, folder, last_step = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
distributed.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimiser = torch.optim.Adam(model.parameters())
loader = sheaf.torch.Loader(source, 16, shuffle=True, tail="pad", memory="16KiB", pad=sheaf.Pad(length=8))
parts, checkpoint = {"model": model, "optimiser": optimiser, "loader": loader}, folder / "checkpoint.pt"
if checkpoint.exists():
    for name, state in torch.load(checkpoint).items():
        parts[name].load_state_dict(state)

step = 0
for epoch in range(loader.state_dict()["epoch"], 2):
    for batch in loader:
        optimiser.zero_grad()
        ((model(batch["x"])[:, 0] - batch["id"] % 3) * batch["row_mask"]).square().mean().backward()
        optimiser.step()
        with (folder / f"rows-{distributed.get_rank()}.jsonl").open("a") as log:
            print(json.dumps([epoch, batch["id"][batch["row_mask"]].tolist()]), file=log)
        if distributed.get_rank() == 0:
            torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
        step += 1
        if [str(step)] == last_step:
            distributed.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
distributed.destroy_process_group()
# Gloo's threads outlive the group, and abort the process if they free a tensor while Python is exiting.
time.sleep(1)
