"""The readers against captures from real cards, which are kept outside the repository."""

import os
from pathlib import Path
from xml.etree import ElementTree

import pytest
from fake_driver import MIB
from fake_kernel import fake_machine

CAPTURES = Path(os.environ.get("BERTH_CAPTURES", Path(__file__).resolve().parents[3] / "shared/data/devices"))
# nvidia-smi rounds each figure to a MiB.
ROUNDING = 2 * MIB

pytestmark = pytest.mark.skipif(not CAPTURES.is_dir(), reason=f"there are no captures in {CAPTURES}")


def size(element, path):
    return int(element.findtext(path, "0 MiB").split()[0]) * MIB


def figures(element):
    return {key: size(element, f"fb_memory_usage/{key}") for key in ("total", "reserved", "used", "free")}


def serve_card(berth, capture):
    gpu = ElementTree.parse(CAPTURES / "nvidia" / f"{capture}.xml").find("gpu")
    fake_machine(berth)
    memory = figures(gpu)
    berth.driver.add_gpu(memory["total"], reserved=memory["reserved"], unlisted=memory["used"],
                         uuid=gpu.findtext("uuid"), name=gpu.findtext("product_name").replace(" ", "_"))
    return gpu


def assert_agrees(device, memory):
    assert (device["total_bytes"], device["used_bytes"]) == (memory["total"], memory["used"])
    assert abs(device["available_bytes"] - memory["free"]) <= ROUNDING


@pytest.mark.parametrize("capture", ["quadro-p400", "rtx-3080-v12", "rtx-3080-v13", "rtx-4000-sff-ada-v13", "tesla-t4"])
def test_an_nvidia_card_has_free_what_nvidia_smi_says(berth, capture):
    gpu = serve_card(berth, capture)
    processes = [(size(row, "used_memory"), row.findtext("type")) for row in gpu.iter("process_info")]
    expected = {berth.foreign(held, kinds=kinds).pid: (held, "G" in kinds) for held, kinds in processes}
    berth.driver.set_gpu(0, unlisted=figures(gpu)["used"] - sum(held for held, _ in processes))
    [device] = berth.status()["devices"]
    assert (device["id"], device["name"]) == (gpu.findtext("uuid"), gpu.findtext("product_name"))
    assert_agrees(device, figures(gpu))
    assert {row["pid"]: (row["bytes"], row["graphics"]) for row in device["foreign"]} == expected


def test_a_divided_a100_is_its_four_instances(berth):
    instances = list(serve_card(berth, "a100-sxm4-v12").iter("mig_device"))
    for instance in instances:
        memory = figures(instance)
        berth.driver.add_mig_instance(0, memory["total"], reserved=memory["reserved"], unlisted=memory["used"],
                                      gpu_instance=instance.findtext("gpu_instance_id"))
    devices = berth.status()["devices"]
    assert [device["kind"] for device in devices] == ["mig"] * 4
    for device, instance in zip(devices, instances):
        assert_agrees(device, figures(instance))


@pytest.mark.parametrize("capture, region", [("vega56", "vram"), ("rx6900xt", "vram"), ("strixpoint", "gtt")])
def test_an_amd_card_has_free_what_sysfs_says(berth, capture, region):
    tree = CAPTURES / "amd" / capture
    kernel = fake_machine(berth)
    (kernel.sys / "class").mkdir(parents=True)
    (kernel.sys / "class/drm").symlink_to(tree)
    [folder] = tree.glob("card*/device")
    total, used = (int((folder / f"mem_info_{region}_{key}").read_text().strip("\0\n")) for key in ("total", "used"))
    [device] = berth.status()["devices"]
    assert (device["kind"], device["total_bytes"], device["available_bytes"]) == ("amd", total, total - used)
    assert device["pressure"] == "normal" and device["name"].isprintable() and "1002:" in device["name"]
    unique_id = folder / "unique_id"
    assert device["id"] == ("GPU-" + unique_id.read_text().strip("\0\n") if unique_id.exists() else "AMD-0")
    berth.ok("run", "--no-wait", "--", "true")
