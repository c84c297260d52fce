"""The guard, which every job with a part of an NVIDIA GPU has, and what stands in for it where no cap reaches."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from capped import CudaJob, python
from fake_driver import GIB, MIB
from harness import BUILD, children_of, kill_and_wait, stays, stop_and_wait, until
from submitted import Submitted, jobs, submit

CONTEXT = 300 * MIB
AROUND_THE_GUARD = ["env", f"LD_LIBRARY_PATH={BUILD}/tests/nvml"]


@pytest.fixture
def card(berth):
    return berth.with_gpus(24)


def is_guarded(job):
    return until(lambda: job.started().lease()["cap"] == "guard")


def guard_records(berth):
    return sorted(path.suffix for path in berth.home.glob("guard/*/*.*"))


def test_a_job_grows_into_free_memory_but_not_into_its_neighbours(card):
    neighbour = CudaJob(card, "--vram", "12G", name="neighbour")
    greedy = CudaJob(card, "--vram", "4G")
    assert greedy.lease()["cap"] == "guard" and greedy("cu.free_and_total()") == (24 * GIB - 2 * CONTEXT, 24 * GIB)
    assert not greedy.gets(16 * GIB)
    assert greedy.gets(12 * GIB - CONTEXT) and not greedy.gets(2 * MIB)
    until(lambda: "overran its lease of 4G" in greedy.stderr)
    assert greedy.lease()["bytes"] == 4 * GIB and card.device()["available_bytes"] == 0
    assert neighbour.gets(12 * GIB - CONTEXT)
    assert greedy.exit(1) == 1 and "other jobs are promised that memory; ask for --vram" in greedy.stderr


def test_a_guarded_job_has_the_variables_that_it_would_have_with_no_cap(card):
    guarded, bare = (card.job("--vram", "8G", *options).env for options in ([], ["--no-cap"]))
    assert {name for name in {*guarded, *bare} if guarded.get(name) != bare.get(name)} == {
        "LD_LIBRARY_PATH", "BERTH_LEASE", "BERTH_RESULT"}
    assert "$" not in guarded["LD_LIBRARY_PATH"] and guarded["LD_LIBRARY_PATH"].endswith(":" + bare["LD_LIBRARY_PATH"])


@pytest.mark.parametrize("options, config, cap", [
    (["--vram", "4G"], "", "guard"), (["--vram", "50%"], "", "guard"), ([], "", "off"),
    (["--vram", "4G", "--no-cap"], "", "off"),
    (["--vram", "4G"], "cap = false", "off"), (["--vram", "4G", "--cap"], "cap = false", "on"),
    (["--vram", "4G"], "cap = true", "on")])
def test_who_has_the_guard(card, options, config, cap):
    job = CudaJob(card.configure(config), *options)
    until(lambda: job.lease()["cap"] == cap)
    assert ("/cap-" in job("os.environ['LD_LIBRARY_PATH']")) == (cap != "off")


def test_growth_that_is_freed_goes_back_and_a_waiter_fails_no_allocation(card):
    card.configure("max_overtakes = 0")
    job = CudaJob(card, "--vram", "4G")
    other = card.job("--vram", "4G").started()
    waiter = card.job("--vram", "20G").waiting()
    block = job("cu.allocate(18 * GIB)")
    other.finish()
    assert block and stays(lambda: not waiter.has_started)
    assert job(f"cu('cuMemFree', {block})") == 0
    waiter.started()
    assert not job.gets(4 * GIB) and job.gets(4 * GIB - CONTEXT)


def test_the_growth_of_a_killed_process_goes_back(card):
    job = card.job("--vram", "4G").started()
    holds = "import time; assert Cuda().allocate(16 * GIB); time.sleep(600)"
    (card.folder / "holds.py").write_text(python(holds)[-1])
    child = job.spawn("python3 -B -S holds.py")
    until(lambda: (job.lease()["used_bytes"] or 0) > 16 * GIB)
    kill_and_wait(child)
    card.job("--vram", "20G").started()


def test_two_jobs_do_not_grow_into_the_same_memory(card):
    card.configure('sample_interval = "10s"')
    kept = CudaJob(card, "--vram", "8G", name="kept")
    first, second = (CudaJob(card, "--vram", "1G", name=name) for name in ("first", "second"))
    assert first.gets(10 * GIB) and not second.gets(10 * GIB)
    assert kept.gets(8 * GIB - CONTEXT)


def test_a_booking_that_has_begun_and_a_claim_are_not_grown_into(card):
    job = CudaJob(card, "--vram", "4G")
    victim = card.job("--vram", "12G", "--preemptible").started()
    victim.do("trap '' TERM; touch stubborn")
    until((card.folder / "stubborn").exists)
    waiter = card.job("--vram", "18G").waiting()
    until(lambda: waiter.waiter()["reason"] == "preemption")
    assert not job.gets(7 * GIB)
    card.ok("cancel", waiter.id)
    assert job.gets(7 * GIB)
    card.ok("device", "drain", "0", "--at", "+0s", "--for", "1h")
    assert not job.gets(GIB)


@pytest.mark.parametrize("upset", [kill_and_wait, stop_and_wait])
@pytest.mark.parametrize("part", ["keeper", "broker"])
def test_a_dead_or_stopped_keeper_or_broker_fails_no_allocation(card, part, upset):
    job = CudaJob(card, "--vram", "1G")
    # `berth run` would wake its keeper again.
    for pid in [job.front.pid, job.keeper] if part == "keeper" else [card.broker_pid]:
        upset(pid)
    assert all(job.gets(GIB) for _ in range(20))


def test_a_new_broker_learns_of_growth_and_goes_on_refusing(card):
    job = CudaJob(card, "--vram", "1G")
    card.job("--vram", "12G").started()
    assert job.gets(8 * GIB)
    kill_and_wait(card.broker_pid)
    assert not job.gets(8 * GIB) and job.gets(2 * GIB)


def test_what_was_taken_while_nobody_answered_ends_the_job_if_it_was_anothers(card):
    job = CudaJob(card, "--vram", "1G")
    card.job("--vram", "12G", name="promised").started()
    broker = card.broker_pid
    stop_and_wait(broker)
    assert job.gets(20 * GIB)
    os.kill(broker, signal.SIGCONT)
    assert job.front.wait(30) == -signal.SIGTERM and "promised (L2) was promised that memory" in job.stderr


def test_managed_memory_is_neither_refused_nor_a_reason_to_end_a_job(card):
    card.job("--vram", "20G").started()
    job = CudaJob(card, "--vram", "1G")
    assert job("cu.make('cuMemAllocManaged', 16 * GIB, 1)")
    assert stays(lambda: job.front.poll() is None, 1)


def test_a_job_that_names_another_gpu_may_use_only_what_is_free_there(berth):
    berth.with_gpus(24, 24)
    owner = CudaJob(berth, "--vram", "16G", "--device", "0", name="owner")
    (berth.folder / "stray.sh").write_text('CUDA_VISIBLE_DEVICES=0 exec "$@"')
    stray = CudaJob(berth, "--vram", "4G", "--device", "1", wrapper=["sh", "stray.sh"])
    assert stray.gets(4 * GIB) and not stray.gets(4 * GIB)
    assert owner.gets(16 * GIB - CONTEXT)


def test_a_part_of_a_lease_does_not_grow_into_another_part(card):
    card.job("--vram", "12G").started()
    lease = card.ok("reserve", "--vram", "8G").strip()
    card.env["BERTH_LEASE"] = lease
    kept, greedy = (CudaJob(card, "--vram", "4G", name=name) for name in ("kept", "greedy"))
    assert not greedy.gets(8 * GIB) and greedy.gets(7 * GIB)
    assert card.device()["available_bytes"] < GIB and kept.gets(4 * GIB - CONTEXT)


@pytest.mark.parametrize("call", ["cu.make('cuModuleLoadData', 0)", "cu.make('cuGraphInstantiateWithFlags', 0, 0)",
                                  "cu.make('cuGreenCtxCreate', 0, 0, 0)", "cu('cuCtxSetLimit', 2, 2 * GIB) == 0"])
@pytest.mark.parametrize("options", [[], ["--cap"]])
def test_memory_that_the_driver_takes_for_a_call_is_refused_too(card, call, options):
    card.job("--vram", "22G").started()
    job = CudaJob(card, "--vram", "2G", *options)
    job("setattr(cu, 'version', 12040), cu('fakeCudaSet', ctypes.c_char_p(b'own_bytes'), 2 * GIB)")
    assert not job(call) and job("cu.held()") == CONTEXT
    job("cu('fakeCudaSet', ctypes.c_char_p(b'own_bytes'), GIB)")
    assert job(call.replace("2 * GIB", "GIB")) and job("cu.held()") == CONTEXT + GIB


def test_a_managed_pool_is_counted_by_a_strict_cap_alone(card):
    pool = "cu.make('cuMemPoolCreate', struct.pack('4i72x', 2, 0, 0, 0))"
    from_pool = f"cu.make('cuMemAllocFromPoolAsync', 3 * GIB, {pool}, 0)"
    card.job("--vram", "20G").started()
    assert CudaJob(card, "--vram", "2G", name="guarded")(from_pool)
    assert not CudaJob(card, "--vram", "2G", "--cap")(from_pool)


def test_a_kind_of_memory_that_the_cap_does_not_know_is_a_miss(card):
    job = CudaJob(card, "--vram", "2G", "--cap")
    assert job("cu.make('cuMemCreate', 2 * MIB, struct.pack('4i72x', 1, 0, 6, 0), 0)")
    until(lambda: job.lease()["cap"] == "missed" and "newer than berth" in job.stderr)


@pytest.mark.parametrize("context", [300 * MIB, 620 * MIB])
@pytest.mark.parametrize("fraction", ["0.92", "float(os.environ['BERTH_VRAM_FRACTION'])"])
def test_a_server_that_takes_a_fraction_of_the_total_starts_under_a_strict_cap(berth, context, fraction):
    berth.with_gpus(80, cuda_context=context)
    like_vllm = python(f"cu = Cuda(); free, total = cu.free_and_total(); wanted = total * {fraction}\n"
                       "assert free >= wanted > 2.5 * GIB and cu.allocate(wanted)")
    berth.ok("run", "--cap", "--vram", "4G", "--", *like_vllm)


def test_jaxs_limit_leaves_room_for_a_large_context_and_holds_if_the_cap_is_missed(berth):
    berth.with_gpus(80)
    for options in ([], ["--cap"]):
        env = berth.job("--vram", "8G", *options).env
        assert 7 * GIB < float(env["XLA_PYTHON_CLIENT_MEM_FRACTION"]) * 80 * GIB < 8 * GIB - 620 * MIB
        assert float(env["BERTH_VRAM_FRACTION"]) <= 0.1
    plugin = shutil.copy(BUILD / "tests/nvml/libnvidia-ml.so.1", berth.folder / "xla_cuda_plugin.so")
    job = CudaJob(berth, "--cap", "--vram", "8G")
    assert job("cu.free_and_total()[1]") == 8 * GIB - 768 * MIB
    assert job(f"ctypes.CDLL({str(plugin)!r}) and cu.free_and_total()") == (8 * GIB - CONTEXT, 80 * GIB)


def test_the_guard_is_tested_once_and_its_test_is_no_part_of_the_job(card):
    first = [card.job("--vram", "256M") for _ in range(3)]
    assert all(map(is_guarded, first))
    assert guard_records(card) == [".passed"] and [row["peak_bytes"] for row in card.status()["leases"]] == [0] * 3
    assert not any(job.stderr for job in first) and card.device()["charged_bytes"] == 768 * MIB
    card.driver.set_driver(cuda_hangs=1)
    assert is_guarded(card.job("--vram", "1G"))


def test_another_driver_is_tested_again(card):
    card.ok("run", "--vram", "2G", "--", "true")
    other = shutil.copytree(BUILD / "tests/nvml", card.folder / "other")
    card.ok("run", "--vram", "2G", "--", "true", env={"LD_LIBRARY_PATH": str(other)})
    assert guard_records(card) == [".passed", ".passed"]


@pytest.mark.parametrize("fault, words", [({"cuda_error": 999}, "(999), even with no guard"), (None, "did not finish in")])
def test_if_its_test_fails_or_hangs_jobs_run_unguarded_and_berth_says_why(card, fault, words):
    card.driver.set_gpu(0, **fault) if fault else card.driver.set_driver(cuda_hangs=1)
    assert "/cap-" not in card.job("--vram", "4G").env["LD_LIBRARY_PATH"]
    card.driver.set_gpu(0, cuda_error=0)
    card.driver.set_driver(cuda_hangs=0)
    assert card.job("--vram", "4G").started().lease()["cap"] == "off"
    for output in (card.ok("status"), card("doctor").stdout):
        assert "jobs run without the guard" in output and words in " ".join(output.split())
    assert "without the guard" not in card("doctor", "--gpu").stdout + card.ok("status")
    assert is_guarded(card.job("--vram", "4G"))


def test_a_card_that_is_too_full_for_the_test_delays_no_job(card):
    full = card.job("--vram", "23808M", "--no-cap").started()
    card.driver.set_driver(cuda_hangs=1)
    assert card.job("--vram", "256M").started().lease()["cap"] == "off" and guard_records(card) == []
    card.driver.set_driver(cuda_hangs=0)
    full.finish()
    assert is_guarded(card.job("--vram", "256M"))


def test_links_that_a_cleaner_has_removed_are_made_again(card):
    driver = shutil.copytree(BUILD / "tests/nvml", card.folder / "driver-copy")
    card.env["LD_LIBRARY_PATH"] = str(driver)
    job = card.job("--vram", "1G")
    libraries = Path(job.env["LD_LIBRARY_PATH"].split(":")[0]).resolve()
    job.finish()
    (libraries / "libberth-real-cuda.so").unlink()
    card.job("--vram", "22G").started()
    (libraries / "tls/libcuda.so.1").unlink()
    assert not CudaJob(card, "--vram", "1G").gets(4 * GIB)


@pytest.mark.parametrize("options, wrapper", [(["--no-cap"], []), ([], AROUND_THE_GUARD)])
def test_a_job_that_no_cap_holds_is_ended_only_once_it_has_anothers_memory(card, options, wrapper):
    card.job("--vram", "12G", name="promised").started()
    job = CudaJob(card, "--vram", "4G", *options, wrapper=wrapper)
    assert job.gets(11 * GIB)
    until(lambda: "is charged what it uses" in job.stderr)
    assert stays(lambda: job.front.poll() is None, 1) and "missed" not in job.stderr
    assert job.gets(GIB)
    assert job.front.wait(30) == -signal.SIGTERM and "promised (L1) was promised that memory" in job.stderr


def test_the_headroom_is_kept_from_growth_for_what_no_guard_can_refuse(card):
    card.write_config((card.home / "config.toml").read_text().replace('"0G"', '"1G"'))
    card.job("--vram", "12G").started()
    guarded, bare = CudaJob(card, "--vram", "1G"), card.job("--vram", "1G", "--no-cap").started()
    assert not guarded.gets(10 * GIB) and guarded.gets(10 * GIB - CONTEXT)
    bare.allocate(1536 * MIB)
    assert stays(lambda: bare.front.poll() is None and guarded.front.poll() is None, 1)


def test_a_harmless_overrun_is_not_blamed_for_what_comes_later(card):
    card.job("--vram", "10G").started()
    earlier = card.job("--vram", "2G", "--no-cap").started().allocate(8 * GIB)
    later = card.job("--vram", "2G", "--no-cap").started()
    until(lambda: "overran" in earlier.stderr)
    stranger = card.foreign(6 * GIB)
    assert stays(lambda: earlier.front.poll() is None, 1)
    kill_and_wait(stranger.pid)
    later.allocate(7 * GIB)
    assert later.exit_status() != 0 and stays(lambda: earlier.front.poll() is None, 1)


def test_nobody_is_ended_where_use_cannot_be_measured_or_the_config_only_warns(berth):
    berth.with_gpus(24, hide_sizes=1)
    berth.job("--vram", "12G").started()
    job = berth.job("--vram", "4G", "--no-cap").started().allocate(20 * GIB)
    assert stays(lambda: job.front.poll() is None, 1)
    berth.configure('on_overrun = "warn"').status()
    berth.driver.set_gpu(0, hide_sizes=0)
    until(lambda: "overran" in job.stderr)
    assert stays(lambda: job.front.poll() is None, 1)


def test_on_a_pool_a_job_is_ended_for_another_leases_memory(berth):
    berth.with_pools(ram="300M")
    takes = ["python3", "-c", "import time; held = b'x' * (150 << 20); time.sleep(600)"]
    harmless = berth.start("run", "--vram", "50M", "--", *takes)
    until(lambda: any(row["overrun"] for row in berth.status()["leases"]))
    assert stays(lambda: harmless.poll() is None)
    harmless.terminate()
    berth.job("--vram", "200M").started()
    assert "was promised that memory" in berth("run", "--vram", "50M", "--", *takes).stderr


@pytest.mark.parametrize("options, attempts", [(["--retries", "1"], 3), (["--preemptible"], 2), ([], 1)])
def test_a_job_whose_memory_was_taken_is_run_again_if_it_can_be_and_keeps_its_retries(card, options, attempts):
    card.configure('on_overrun = "warn"')
    hog = card.job("--vram", "4G", "--no-cap", name="hog").started()
    victim = Submitted(card, "--vram", "12G", *options).started()
    hog.allocate(20 * GIB)
    victim.leave("echo CUDA out of memory; exit 1")
    until(lambda: victim.row["state"] != "running")
    hog.finish()
    for _ in range(attempts - 1):
        victim.leave("exit 3")
    row = victim.ended()
    assert row["attempts"] == attempts and (attempts > 1 or "hog (L1) used 20G" in row["detail"])


@pytest.mark.parametrize("stranger", ["older", "another user's"])
def test_a_strangers_memory_is_not_credited_to_a_reservation(card, stranger):
    if stranger != "older" and os.geteuid() != 0:
        pytest.skip("only root can start another user's process")
    process = card.foreign(0) if stranger == "older" else None
    card.ok("reserve", "--vram", "10G")
    if not process:
        # It is in a namespace of its own, as a container's process is.
        parent = card.keep(subprocess.Popen(["unshare", "--pid", "--fork", "--setuid", "12345", "sleep", "600"]))
        pid = until(lambda: children_of(parent.pid))[0]
        until(lambda: Path(f"/proc/{pid}").stat().st_uid == 12345)
    card.driver.hold(process.pid if process else pid, 0, 9 * GIB)
    assert card.device()["available_bytes"] == 5 * GIB


def test_a_broken_card_is_tested_and_avoided_until_it_passes(berth):
    berth.with_gpus(24, 24)
    berth.ok("run", "--vram", "2G", "--", "true")
    berth.driver.set_gpu(1, cuda_error=999)
    work = python("import time; Cuda()\nwhile not os.path.exists('go'): time.sleep(0.02)")
    sweep = submit(berth, "--vram", "20G", "--array", "1-6", "--", *work)
    warning = until(lambda: (text := berth("jobs").stderr) and "keeps off GPU 1" in text and text)
    failed = [row["id"] for row in jobs(berth, sweep) if row["state"] == "failed"]
    assert len(failed) == 1 and f"`berth retry {failed[0]}`" in warning and "(999)" in warning
    berth.driver.set_gpu(1, cuda_error=0)
    berth.ok("retry", str(failed[0]))
    until(lambda: len(berth.status()["leases"]) == 2 and "keeps off" not in berth("jobs").stderr)
    (berth.folder / "go").touch()
    berth.ok("wait", sweep)


def test_jobs_wait_while_the_only_card_is_broken(card):
    card.driver.set_gpu(0, cuda_error=999)
    sweep = submit(card, "--array", "1-5", "--", *python("Cuda()"))
    until(lambda: jobs(card, sweep)[-1]["reason"] == "no_healthy_device")
    assert [(row["state"], row["attempts"]) for row in jobs(card, sweep)] == [("failed", 1)] + [("queued", 0)] * 4


def test_jobs_that_fail_by_themselves_leave_no_card_empty(berth):
    berth.with_gpus(24, 24)
    Submitted(berth, "--device", "0", name="sweep").started()
    berth("wait", submit(berth, "--name", "sweep", "--array", "1-8", "--", "false"))
    assert [row["state"] for row in jobs(berth)][1:] == ["failed"] * 8 and "keeps off" not in berth("jobs").stderr
