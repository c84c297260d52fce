"""Trains a small network on made-up data, and fails unless it learns: train.py SEED"""

import sys

import torch

torch.manual_seed(int(sys.argv[1]))
torch.set_num_threads(1)
inputs = torch.randn(4096, 256)
labels = (inputs @ torch.randn(256, 10)).argmax(dim=1)
model = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 10))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for step in range(40):
    loss = torch.nn.functional.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.3f}")
sys.exit(0 if loss.item() < 0.5 else 1)
