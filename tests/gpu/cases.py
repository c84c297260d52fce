"""The cases of scripts/test-gpu and their frameworks, with the most telling first. allocators.py has the frameworks."""

import guard_cases
import lease_cases

TORCH_ALLOCATORS = ["torch", "torch segments", "torch pool"]
# The others stop at a limit of their own, and so cannot be greedy.
UNLIMITED = ["cuda", "static cudart"] + TORCH_ALLOCATORS
ALL = UNLIMITED + list(guard_cases.LIMIT_THEMSELVES)

PLAN = [
    (guard_cases.guard, ["cuda", "static cudart", "torch", "jax", "cupy"]),
    (guard_cases.greedy_beside_a_lease, UNLIMITED),
    (guard_cases.triton, ["torch"]),
    (guard_cases.graphs, ["cuda", "torch", "torch pool"]),
    (guard_cases.nccl, ["torch"]),
    (guard_cases.forked_workers, ["cuda", "torch"]),
    (guard_cases.real_size, ["cuda"]),
    (guard_cases.managed_memory, ["cuda"]),
    (guard_cases.growth_goes_back, ["cuda"]),
    (guard_cases.server_that_reloads, ["cuda", "torch"]),
    (guard_cases.under_load, ["cuda"]),
    (guard_cases.timing, ["cuda", "torch"]),
    (guard_cases.cap, ALL),
    (guard_cases.cap_that_grows, ["cuda"]),
    (lease_cases.unguarded_overrun, ["cuda"]),
    (lease_cases.more_than_fit, ["cuda", "torch", "jax"]),
    (lease_cases.load_reading, ["torch"]),
    (lease_cases.jobs_that_share_a_card, ["torch"]),
    (lease_cases.sweep, ["cuda"]),
    (lease_cases.cancel, ["cuda"]),
    (lease_cases.kill_job, ["cuda"]),
    (lease_cases.kill_front, ["cuda"]),
    (lease_cases.kill_keeper, ["cuda"]),
    (lease_cases.kill_broker, ["cuda"]),
    (lease_cases.kill_runner, ["cuda"]),
]
