"""What needs no Slurm daemons: the lines that describe a node, and which broker serves a process under Slurm."""

import json
import os

from fake_driver import GIB
from fake_kernel import fake_machine, write
from harness import refusal


def lines_of(text):
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def test_gres_names_each_card_by_its_own_file_and_type(berth):
    kernel = fake_machine(berth, 16, 16, 40, name="NVIDIA_A100-PCIE")
    for gpu, minor in zip(berth.driver.gpus, (2, 0, 1)):
        write(kernel.proc / f"driver/nvidia/gpus/0000:0{gpu['bus']}:00.0/information",
              f"Model: \t\t A100\nGPU UUID: \t {gpu['uuid']}\nDevice Minor: \t {minor}")
    text = berth.ok("slurm", "gres", "--node", "g7", "--shard-size", "3G")
    assert "Check that" not in text
    *lines, memory = lines_of(text)
    assert (
        memory
        == f"DefMemPerCPU={os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGESIZE') // 10 * 9 // os.cpu_count() >> 20}"
    )
    assert lines == [
        "NodeName=g7 Name=gpu Type=a100_pcie_16384 File=/dev/nvidia2 Flags=nvidia_gpu_env",
        "NodeName=g7 Name=gpu Type=a100_pcie_16384 File=/dev/nvidia0 Flags=nvidia_gpu_env",
        "NodeName=g7 Name=gpu Type=a100_pcie_40960 File=/dev/nvidia1 Flags=nvidia_gpu_env",
        "NodeName=g7 Name=shard Type=a100_pcie_16384 File=/dev/nvidia2 Count=5",
        "NodeName=g7 Name=shard Type=a100_pcie_16384 File=/dev/nvidia0 Count=5",
        "NodeName=g7 Name=shard Type=a100_pcie_40960 File=/dev/nvidia1 Count=13",
        "GresTypes=gpu,shard",
        "NodeName=g7 Gres=gpu:a100_pcie_16384:2,shard:a100_pcie_16384:10,gpu:a100_pcie_40960:1,shard:a100_pcie_40960:13 "
        "Features=berth_a100_pcie_16384_16384M,berth_a100_pcie_40960_40960M"]


def test_gres_for_amd_cards(berth):
    kernel = fake_machine(berth)
    kernel.add_amd(3, 8 * GIB, unique_id=0xabc)
    kernel.add_amd(1, 8 * GIB)
    files = [line.split()[3:] for line in lines_of(berth.ok("slurm", "gres")) if "Name=gpu" in line]
    assert files == [["File=/dev/dri/renderD131", "Flags=amd_gpu_env"], ["File=/dev/dri/renderD129", "Flags=amd_gpu_env"]]


def test_gres_prints_nothing_that_would_be_wrong(berth):
    fake_machine(berth, 16, 16)
    assert "Check that" in berth.ok("slurm", "gres")
    assert "one node" in refusal(berth("slurm", "gres", "--node", "n1 Gres=x"), 125, "invalid")
    assert "at least 1M" in refusal(berth("slurm", "gres", "--shard-size", "0"), 125, "invalid")
    berth.ok("broker", "stop")
    berth.driver.set_gpu(1, error=15)
    assert "GPU 1 cannot be read" in refusal(berth("slurm", "gres"), 125, "no_device")
    berth.ok("broker", "stop")
    berth.with_pools(a="1G")
    assert "no GPU was found" in refusal(berth("slurm", "gres"), 125, "no_device")


def test_without_slurm_the_tools_are_named(berth):
    berth.with_gpus(16)
    nowhere = {"PATH": str(berth.folder)}
    assert "squeue is not on PATH" in refusal(berth("slurm", "health", env=nowhere), 125, "not_found")
    assert "sinfo is not on PATH" in refusal(berth("submit", "--slurm", "--", "/bin/true", env=nowhere), 125, "not_found")
    assert "gres or health" in refusal(berth("slurm", "grez"), 125, "invalid")


def test_which_broker_serves_a_process_under_slurm(berth):
    berth.with_gpus(16)

    def socket(**variables):
        # With no PATH, nothing that this starts can reach a Slurm that the machine has.
        status = berth.ok("status", "--json", env={"PATH": str(berth.folder), **variables})
        return json.loads(status)["broker"]["socket"].removeprefix(f"{berth.home}/")

    job = {"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "n1"}
    assert socket(SLURM_JOB_ID="7", SLURM_JOB_GPUS="0") == "broker.sock"
    assert socket(**job) == "slurm/node-n1/run/broker.sock"
    assert socket(**job, SLURM_JOB_GPUS="0") == "slurm/job-7-n1/run/broker.sock"
    assert socket(**job, SLURM_JOB_GPUS="0", SLURM_STEP_GPUS="0") == "slurm/job-7-n1/run/broker.sock"
    assert socket(**job, SLURM_JOB_GPUS="0,1", SLURM_STEP_GPUS="1") == "slurm/job-7-n1-gpus1/run/broker.sock"
    assert socket(**job, SLURM_JOB_GPUS="0", SLURM_RESTART_COUNT="2") == "slurm/job-7.2-n1/run/broker.sock"
    assert socket(**job, SLURM_JOB_GPUS="0", BERTH_SOCKET=str(berth.socket)) == "broker.sock"
