"""Trains a small PyTorch network on made-up data, on a GPU if there is one. It is the tutorial's sweep."""

import argparse

import torch

WIDTHS = {"s": 128, "m": 1024, "l": 4096}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--model", choices=WIDTHS, default="m")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

torch.manual_seed(options.seed)
torch.set_num_threads(1)
device = "cuda" if torch.cuda.is_available() else "cpu"
inputs = torch.randn(2048, 64, device=device)
labels = (inputs @ torch.randn(64, 10, device=device)).argmax(dim=1)
width = WIDTHS[options.model]
model = torch.nn.Sequential(torch.nn.Linear(64, width), torch.nn.ReLU(), torch.nn.Linear(width, 10)).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=options.lr)
for step in range(30):
    loss = torch.nn.functional.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.3f}")
