"""The real frameworks, on fake cards and host pools. scripts/test-frameworks installs them and runs this."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from fake_driver import GIB
from fake_kernel import fake_machine
from harness import BERTH, until
from submitted import jobs, submit

BIN = Path(os.environ["BERTH_FRAMEWORKS"]) / "bin"
PYTHON = str(BIN / "python")
SLOW = {"timeout": 240}

# This is the call with which JAX's CUDA plugin reads the variables. If it raises, JAX falls back to the CPU.
JAX_FRACTION = """
from jaxlib import xla_client
print(xla_client.generate_pjrt_gpu_plugin_options().get("memory_fraction"))
"""
SETS_ITS_OWN = "import os; os.environ['XLA_PYTHON_CLIENT_MEM_FRACTION'] = '.1'"

RAY_TASK = """
import ray
from ray._private.accelerators.amd_gpu import AMDGPUAcceleratorManager as amd
print(amd.get_current_process_visible_accelerator_ids())
ray.init(num_cpus=1, num_gpus=2, include_dashboard=False, object_store_memory=100 << 20, _node_ip_address="127.0.0.1")
print(len(ray.get(ray.remote(num_gpus=2)(ray.get_gpu_ids).remote())))
"""

JOINS_ITS_GROUP = """
import os, pathlib, time, torch.distributed
torch.distributed.init_process_group("gloo")
pathlib.Path("joined-" + os.environ["MASTER_PORT"]).touch()
while not os.path.exists("go"):
    time.sleep(0.05)
"""


@pytest.mark.parametrize("size, before, fraction",
                         [("6.75G", "", "0.25"), ("6.5G", SETS_ITS_OWN, "0.1"), ("100%", "", "None")])
def test_jax_reads_its_limit_and_a_script_may_set_its_own(berth, size, before, fraction):
    berth.with_gpus(24)
    assert berth.ok("run", "--vram", size, "--", PYTHON, "-c", before + JAX_FRACTION, **SLOW) == fraction + "\n"


def test_jax_does_refuse_both_of_its_names(berth):
    both = ["XLA_CLIENT_MEM_FRACTION=.2", "XLA_PYTHON_CLIENT_MEM_FRACTION=.2"]
    assert "ValueError" in berth.with_gpus(24)("run", "--", *both, PYTHON, "-c", JAX_FRACTION, **SLOW).stderr


def test_ray_starts_on_amd_and_would_not_without_the_variable_for_hip(berth):
    kernel = fake_machine(berth)
    for number in range(3):
        kernel.add_amd(number, 16 * GIB)
    run = ["run", "--gpus", "2", "--device", "1,2", "--"]
    env = {"RAY_TMPDIR": str(berth.folder), "RAY_USAGE_STATS_ENABLED": "0"}
    assert berth.ok(*run, PYTHON, "-c", RAY_TASK, env=env, **SLOW).splitlines()[-2:] == ["['0', '1']", "2"]
    assert (
        "HIP_VISIBLE_DEVICES"
        in berth(*run, "env", "-u", "HIP_VISIBLE_DEVICES", PYTHON, "-c", RAY_TASK, env=env, **SLOW).stderr
    )


def test_four_packed_torchruns_each_meet_on_a_port_of_their_own(berth):
    (berth.with_gpus(24).folder / "join.py").write_text(JOINS_ITS_GROUP)
    sweep = submit(berth, "--vram", "4G", "--port", "--array", "1-4", "--", str(BIN / "torchrun"), "join.py")
    until(lambda: len(list(berth.folder.glob("joined-*"))) == 4, "four groups on four ports", 240)
    (berth.folder / "go").touch()
    berth.ok("wait", sweep, **SLOW)


def test_a_sweep_of_training_runs_that_asks_for_more_than_fits_succeeds(berth):
    berth.with_pools(host="2G")
    script = str(Path(__file__).parents[2] / "examples/train.py")
    berth.ok("wait", submit(berth, "--vram", "900M", "--array", "1-6", "--", PYTHON, script, "--seed={array_index}"), **SLOW)
    rows = jobs(berth)
    spans = [(row["queued_ms"] + row["waited_ms"], row["run_ms"]) for row in rows]
    assert max(sum(began <= moment < began + length for began, length in spans) for moment, _ in spans) == 2
    assert all(100 << 20 < row["peak_bytes"] <= row["bytes"] for row in rows)


SAME_WEIGHTS = """
import torch
one, other = (torch.load(name)["model"] for name in ("through.pt", "preempted.pt"))
assert one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)
"""


def test_a_training_run_that_is_preempted_three_times_ends_with_the_same_weights(berth):
    berth.with_pools(host="2G").env["OMP_NUM_THREADS"] = "1"
    train = [PYTHON, str(Path(__file__).parents[2] / "examples/resumable_training.py"), "--steps", "6000", "--checkpoint"]
    berth.ok("run", "--", *train, "through.pt", **SLOW)
    job = submit(berth, "--vram", "1500M", "--preemptible", "--preempt-signal", "USR1", "--preempt-grace", "60s", "--",
                 *train, "preempted.pt")
    for saves in range(3):
        until(lambda: "loss" in (berth("logs", job).stdout.split("saved at") + [""] * 3)[saves], "some progress", 240)
        berth.ok("run", "--vram", "1G", "--", "true", **SLOW)
    berth.ok("wait", job, **SLOW)
    saved_at = [int(step) for step in re.findall(r"saved at step (\d+)", berth.ok("logs", job))]
    assert len(saved_at) == 4 and saved_at == sorted(set(saved_at)) and jobs(berth, job)[0]["preemptions"] == 3
    berth.ok("run", "--", PYTHON, "-c", SAME_WEIGHTS, **SLOW)


def test_the_tutorials_grid_trains_on_a_pool(berth):
    berth.with_pools(host="3G")
    ids = submit(berth, "--cap", "--vram", "auto", "--param", "lr=0.1,0.01", "--param", "model=s,m,l",
                 "--param", "seed=1..5",
                 "--name", "{model}-lr{lr}", "--", PYTHON, str(Path(__file__).parents[2] / "examples/train.py"),
                 "--lr", "{lr}", "--model", "{model}", "--seed", "{seed}")
    berth.ok("wait", ids, **SLOW)
    assert len(jobs(berth, "--param", "model=l", "--state", "succeeded")) == 10
    assert berth.ok("logs", "--tail", "1", "--name", "m-lr0.01").count("final loss") == 5


STUDY = """
import os, berth, optuna

def train(x):
    return (x - 2) ** 2, os.environ["CUDA_VISIBLE_DEVICES"]

def objective(trial):
    loss, card = executor.submit(train, trial.suggest_float("x", -10, 10)).result()
    trial.set_user_attr("card", card)
    return loss

if __name__ == "__main__":
    with berth.Executor(vram="16G") as executor:
        study = optuna.create_study()
        study.optimize(objective, n_trials=12, n_jobs=4)
    print(sorted({trial.user_attrs["card"] for trial in study.trials}), len(study.trials))
"""


def test_optuna_uses_every_card_through_an_executor(berth):
    (berth.with_gpus(24, 24).folder / "study.py").write_text(STUDY)
    # This Python has no cloudpickle, which a script with an `if __name__` line does not need.
    env = {**berth.env, "PYTHONPATH": str(next(Path(BERTH).parents[1].glob("lib/python*/site-packages")))}
    printed = subprocess.run([PYTHON, "-B", "study.py"], env=env, cwd=berth.folder, check=True,
                             stdout=subprocess.PIPE, **SLOW)
    assert printed.stdout == b"['0', '1'] 12\n"
