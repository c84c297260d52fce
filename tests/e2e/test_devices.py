"""What is particular to MIG, unified memory and AMD; and how a request says what it needs."""

import ctypes
import os

import pytest
from fake_driver import GIB, MIB
from fake_kernel import fake_machine, write
from harness import refusal, until

AMD_UUID = "GPU-00000000000abcde"


def variable(berth, name, *options, **env):
    return berth.ok("run", *options, "--", "printenv", name, env=env).strip()


def chosen(berth, *options, **env):
    """The indices of the devices that a job gets."""
    indices = {device["id"]: device["index"] for device in berth.status()["devices"]}
    return sorted(indices[name] for name in variable(berth, "BERTH_DEVICES", *options, **env).split(","))


def refused(berth, *options, code="no_device", **env):
    return refusal(berth("run", *options, "--", "true", env=env), 125, code)


@pytest.mark.parametrize("settings", [{"name": "NVIDIA_GB10", "memory_error": 3}, {"name": "Orin_(nvgpu)"},
                                      {"cc": 121, "memory_error": 3}])
def test_an_integrated_gpu_admits_from_what_the_host_has_available(berth, settings):
    fake_machine(berth, 0, **settings).set_memory(120 * GIB, 110 * GIB, free=7 * GIB)
    berth.ok("run", "--vram", "60G", "--no-wait", "--", "true")
    assert (berth.device()["kind"], berth.device()["available_bytes"]) == ("nvidia", 110 * GIB)


@pytest.mark.parametrize("name", ["NVIDIA_GeForce_RTX_4090", "NVIDIA_GB100"])
def test_a_discrete_card_with_the_same_error_does_not_fall_back_to_ram(berth, name):
    fake_machine(berth, 24, name=name, cc=89, memory_error=3)
    [device] = berth.status()["devices"]
    assert device["state"] == "unreachable" and "does not report its memory" in device["problem"]
    assert berth("run", "--vram", "1G", "--no-wait", "--", "true").returncode != 0


@pytest.mark.parametrize("gib, config, fraction", [(16, "", 0.6), (32, "", 1), (16, "capacity_fraction = 1.0", 1)])
def test_a_small_board_keeps_memory_back_unless_told_otherwise(berth, gib, config, fraction):
    fake_machine(berth, 0, cc=87, config=config).set_memory(gib * GIB, gib * GIB)
    assert berth.device()["capacity_bytes"] == int(gib * GIB * fraction)


def test_a_whole_jetson_is_what_the_host_leaves(berth):
    kernel = fake_machine(berth)
    kernel.become_jetson("tegra234", "NVIDIA Jetson AGX Orin")
    kernel.set_memory(64 * GIB, 50 * GIB)
    env = berth.job("--require", "cc=8.7,model=orin", "--visible-as", "uuid").env
    assert (env["BERTH_VRAM_BYTES"], env["CUDA_VISIBLE_DEVICES"]) == (str(50 * GIB), "0")


@pytest.fixture
def slices(berth):
    """Card 0 is divided into devices 3 and 4; cards 1 and 2 are whole, and small."""
    fake_machine(berth, 80, 8, 8, config='[[pool]]\nname = "ram"\nsize = "1G"\n[[device]]\nid = "0"\nlabels = ["cut"]')
    return [berth.driver.add_mig_instance(0, 20 * GIB) for _ in range(2)]


def test_a_slice_admits_only_what_it_has(berth, slices):
    refused(berth, "--vram", "30G", code="never_fits")
    jobs = [berth.job("--vram", "15G").started() for _ in slices]
    assert sorted(job.env["CUDA_VISIBLE_DEVICES"] for job in jobs) == slices
    berth.job("--vram", "15G").waiting()


def test_beside_mig_indices_are_distinct_and_jobs_get_uuids(berth, slices):
    listed = [(device["index"], device["kind"]) for device in berth.status()["devices"]]
    assert listed == [(1, "nvidia"), (2, "nvidia"), (3, "mig"), (4, "mig"), (5, "pool")]
    assert variable(berth, "CUDA_VISIBLE_DEVICES", "--device", "1") == berth.driver.gpus[1]["uuid"]
    assert variable(berth, "CUDA_VISIBLE_DEVICES", "--device", "3", "--visible-as", "index") == slices[0]


def test_several_gpus_are_never_mig_instances(berth, slices):
    assert chosen(berth, "--gpus", "2") == [1, 2]
    assert "MIG" in refused(berth, "--gpus", "3", code="never_fits")


def test_an_instance_is_named_by_itself_or_by_its_card(berth, slices):
    card = berth.driver.gpus[0]["uuid"]
    assert chosen(berth, "--device", slices[1]) == chosen(berth, CUDA_VISIBLE_DEVICES=slices[1]) == [4]
    berth.job("--device", slices[0]).started()
    for name in (card, card[:12], "0"):
        assert chosen(berth, "--device", name) == chosen(berth, CUDA_VISIBLE_DEVICES=name) == [4]
    assert chosen(berth, "--require", "cut") == [4]


def test_instances_that_share_memory_are_one_device(berth):
    fake_machine(berth, 80)
    uuids = [berth.driver.add_mig_instance(0, 40 * GIB, gpu_instance=1) for _ in range(2)]
    assert [device["id"] for device in berth.status()["devices"]] == uuids[:1]


def test_a_card_in_mig_mode_admits_nothing_until_it_has_instances(berth):
    fake_machine(berth, 80, mig=1)
    assert "no instances" in berth.device()["problem"]
    job = berth.job("--vram", "1G").waiting()
    uuid = berth.driver.add_mig_instance(0, 10 * GIB)
    assert job.env["BERTH_DEVICES"] == uuid


def test_an_apu_with_a_full_carve_out_is_judged_by_gtt(berth):
    card = fake_machine(berth).add_amd(1, 512 * MIB, gtt=16 * GIB, apu=True)
    write(card.folder / "mem_info_vram_used", 492 * MIB)
    card.set_used(GIB)
    status = berth.status()
    [device] = status["devices"]
    assert (device["available_bytes"], device["pressure"], status["notices"]) == (15 * GIB, "normal", [])
    assert variable(berth, "ROCR_VISIBLE_DEVICES", "--vram", "15G", "--no-wait") == "0"


def test_a_whole_apu_is_what_the_host_leaves(berth):
    kernel = fake_machine(berth)
    kernel.add_amd(1, 512 * MIB, gtt=16 * GIB, apu=True)
    kernel.set_memory(32 * GIB, 9 * GIB)
    assert variable(berth, "BERTH_VRAM_BYTES", "--no-wait") == str(9 * GIB)


def test_an_apu_whose_carve_out_is_the_larger_is_judged_by_that(berth):
    fake_machine(berth).add_amd(0, 96 * GIB, gtt=16 * GIB, apu=True)
    assert berth.device()["available_bytes"] == 96 * GIB


def test_an_amd_job_sees_its_card_through_rocr(berth):
    kernel = fake_machine(berth)
    kernel.add_amd(1, 8 * GIB)
    kernel.add_amd(0, 16 * GIB, unique_id=0xabcde)
    env = berth.job("--vram", "12G", env={"HIP_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "0,1"}).env
    assert (env["BERTH_DEVICES"], env["ROCR_VISIBLE_DEVICES"]) == (AMD_UUID, "1")
    assert env["HIP_VISIBLE_DEVICES"] == "0" and "CUDA_VISIBLE_DEVICES" not in env
    assert variable(berth, "ROCR_VISIBLE_DEVICES", "--device=1", "--vram=1G", "--visible-as=uuid") == AMD_UUID


def test_inherited_variables_limit_the_choice_of_amd_cards(berth):
    kernel = fake_machine(berth)
    for number, unique_id in enumerate((0, 0xabcde, 0)):
        kernel.add_amd(number, 8 * GIB, unique_id=unique_id)
    assert chosen(berth, ROCR_VISIBLE_DEVICES="2,9,0") == [2]
    assert chosen(berth, ROCR_VISIBLE_DEVICES=AMD_UUID) == [1]
    assert chosen(berth, ROCR_VISIBLE_DEVICES="0,2", CUDA_VISIBLE_DEVICES="1") == [2]
    assert "ROCR_VISIBLE_DEVICES" in refused(berth, ROCR_VISIBLE_DEVICES="")


def test_one_lease_never_mixes_vendors(berth):
    kernel = fake_machine(berth, 24)
    kernel.add_amd(0, 8 * GIB)
    kernel.add_amd(1, 8 * GIB, unique_id=0xabcde)
    names = variable(berth, "ROCR_VISIBLE_DEVICES", "--gpus", "2")
    assert sorted(names.split(",")) == ["0", AMD_UUID]
    assert "vendors" in refused(berth, "--gpus", "2", "--device", "0,1", code="never_fits")
    assert chosen(berth, "--vram", "1G", CUDA_VISIBLE_DEVICES="0") == [0]


def test_beside_a_card_an_apu_is_used_only_when_asked_for(berth):
    fake_machine(berth, 8).add_amd(1, 512 * MIB, apu=True)
    refused(berth, "--vram", "10G", code="never_fits")
    assert chosen(berth, "--device", "1") == chosen(berth, "--require", "vendor=amd") == [1]
    assert chosen(berth, "--require", "model=gfx90a") == [1]


def test_a_client_counts_once_however_it_is_seen(berth):
    card = fake_machine(berth).add_amd(0, 16 * GIB)
    card.set_used(8 * GIB)
    card.hold_by_kfd(900001, 3 * GIB)
    card.hold_by_drm(900001, 2 * GIB, client=1)
    for descriptor, client in ((5, 2), (6, 2), (7, 3)):
        card.hold_by_drm(900002, GIB, client, descriptor, key="memory", drawn_ns=10)
    card.hold_by_kfd(900003, 0)
    holders = [(row["pid"], row["bytes"], row["graphics"]) for row in berth.device()["foreign"]]
    assert holders == [(900001, 3 * GIB, False), (900002, 2 * GIB, True)]


def test_a_search_too_long_for_one_reading_goes_on_in_the_next(berth):
    kernel = fake_machine(berth)
    kernel.add_amd(0, 16 * GIB).hold_by_drm(900001, GIB, client=1)
    crowd = kernel.proc / "900002/fd"
    crowd.mkdir(parents=True)
    for descriptor in range(10_000):
        (crowd / str(descriptor)).symlink_to("/dev/null")
    assert berth.device()["foreign"] == []
    assert until(lambda: berth.device()["foreign"])[0]["pid"] == 900001


def watch_for_opens(paths):
    """A file that has bytes to read once any of the paths has been opened."""
    libc, in_open = ctypes.CDLL(None), 0x20
    watch = open(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "rb", buffering=0)
    assert all(libc.inotify_add_watch(watch.fileno(), bytes(path), in_open) >= 0 for path in paths)
    return watch


def test_no_file_that_would_wake_a_card_is_opened(berth):
    card = fake_machine(berth).add_amd(0, 16 * GIB)
    write(card.folder / "power/runtime_status", "suspended")
    waking = [card.folder / name for name in ("gpu_busy_percent", "mem_busy_percent", "gpu_metrics")]
    for path in waking:
        write(path, "0")
    with watch_for_opens(waking) as opens:
        berth.ok("run", "--vram", "16G", "--no-wait", "--", "true")
        # The load is read only for someone who looks.
        assert berth.device()["load_percent"] is None and not opens.read(4096)
        write(card.folder / "power/runtime_status", "active")
        until(lambda: berth.device()["load_percent"] == 0)
        assert opens.read(4096)


@pytest.mark.parametrize("vendor, name", [(0x1002, "AMD"), (0x8086, "Intel")])
def test_a_card_that_cannot_be_read_is_an_error_and_no_fall_back(berth, vendor, name):
    fake_machine(berth).add_pci_device("0000:03:00.0", vendor)
    assert f"{name} GPU at 0000:03:00.0" in refused(berth)


def test_with_only_intel_graphics_the_host_is_the_pool(berth):
    fake_machine(berth).add_pci_device("0000:00:02.0", 0x8086)
    assert variable(berth, "BERTH_DEVICES") == "host"


def test_while_the_nvidia_driver_fails_an_amd_card_has_to_be_asked_for(berth):
    fake_machine(berth, 24).add_amd(0, 8 * GIB)
    berth.driver.set_driver(init_error=18)
    assert "version mismatch" in refused(berth) and "version mismatch" in refused(berth, "--require", "cc=8")
    assert variable(berth, "BERTH_DEVICES", "--require", "vendor=amd") == "AMD-0"


@pytest.fixture
def assorted(berth):
    fake_machine(berth, config='[[pool]]\nname = "ram"\nsize = "1G"\n[[device]]\nid = "0"\nlabels = ["quiet"]\n'
                               '[[device]]\nid = "ram"\nlabels = ["quiet", "cpu"]')
    berth.driver.add_gpu(16 * GIB, name="Tesla_T4", cc=75)
    berth.driver.add_gpu(8 * GIB, name="NVIDIA_A10", cc=86)


@pytest.mark.parametrize("need, index", [("cc=8.0", 1), ("model=a10", 1), ("vendor=nvidia,quiet", 0), ("quiet", 0),
                                         ("label=cpu", 2)])
def test_a_request_gets_a_device_that_has_what_it_needs(berth, assorted, need, index):
    assert chosen(berth, "--require", need) == [index]


def test_a_request_waits_for_the_device_that_it_needs(berth, assorted):
    holder = berth.job("--device", "1").started()
    waiter = berth.job("--require", "cc=8.0").waiting()
    holder.finish()
    assert waiter.gpus == [1]


def test_a_need_that_nothing_meets_is_refused_with_what_there_is(berth, assorted):
    line = refused(berth, "--require", "model=A100")
    assert "model=A100" in line and "model=Tesla T4, cc=7.5, label=quiet" in line and "NVIDIA A10" in line
    assert "A10" not in refused(berth, "--device", "0", "--require", "cc=8.0")
