"""Trains a small PyTorch network, saves when it is preempted, and carries on from there at its next start.

    berth submit --vram 2G --preemptible --preempt-signal USR1 --preempt-grace 60s -- python resumable_training.py
"""

import argparse
import signal
import threading
from pathlib import Path

import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
options = parser.parse_args()

# The handler only leaves word, so that the loop saves between two steps and never in the middle of one.
must_leave = threading.Event()
signal.signal(signal.SIGUSR1, lambda *_: must_leave.set())

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
rule = torch.randn(64, 10)
model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
step = 0

if options.checkpoint.exists():
    saved = torch.load(options.checkpoint, map_location="cpu")
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    torch.set_rng_state(saved["random"])
    step = saved["step"]

while step < options.steps and not must_leave.is_set():
    inputs = torch.randn(256, 64)
    loss = torch.nn.functional.cross_entropy(model(inputs.to(device)), (inputs @ rule).argmax(dim=1).to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    step += 1
    if step % 100 == 0:
        print(f"step {step}: loss {loss.item():.3f}")

# A job that is killed while it writes must still find its last checkpoint whole, so the file is replaced at once.
draft = options.checkpoint.with_suffix(".new")
torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "random": torch.get_rng_state(),
            "step": step}, draft)
draft.replace(options.checkpoint)
print(f"saved at step {step}")
