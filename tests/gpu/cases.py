"""What scripts/test-gpu tries. A case raises Failure, or returns a few words on what it saw."""

import json
import time

from rig import GIB, parent_of, process_fields, require

SHARE = 0.3
FIT_AT_ONCE = 3


def most_at_once(rig, names):
    spans = [[float(word) for word in (rig.folder / (name + ".done")).read_text().split()] for name in names]
    return max(sum(began <= moment < ended for began, ended in spans) for moment, _ in spans)


def more_than_fit(rig, framework):
    jobs = [rig.run(framework, rig.share(SHARE)) for _ in range(FIT_AT_ONCE + 2)]
    rig.until(lambda: sum(job.file("holding").exists() for job in jobs) >= FIT_AT_ONCE
              or any(job.front.poll() is not None for job in jobs), "three jobs to allocate")
    status = rig.status()
    for job in jobs:
        job.stop()
    for job in jobs:
        job.succeeds()
    require(len(status["waiting"]) == 2, "{} jobs waited beside three, not 2".format(len(status["waiting"])))
    used = [lease["used_bytes"] for lease in status["leases"]]
    return "3 ran and 2 waited; " + ("their use cannot be seen" if None in used else "the fullest used {:.0%} of its lease"
                                     .format(max(used) / rig.share(SHARE)))


def sweep(rig, framework):
    name = rig.new_name()
    numbers = rig.ok("submit", "--array=1-6", *rig.words_for(framework, rig.share(SHARE), None, 1, name + "-{array_index}"))
    rig.ok("wait", "--quiet", numbers)
    at_once = most_at_once(rig, ["{}-{}".format(name, index) for index in range(1, 7)])
    require(at_once <= FIT_AT_ONCE, "{} members held memory at once".format(at_once))
    return "6 succeeded, up to {} at once".format(at_once)


def overrun(rig, framework):
    rig.config.write_text('on_overrun = "kill"\n')
    report = rig.folder / (rig.new_name() + ".json")
    job = rig.run(framework, 2 * GIB, fill=3 * GIB, seconds=10, options=["--report", str(report)])
    require(job.exit_status() != 0, "it held 3G on a lease of 2G for 10 s, and was not ended")
    if framework in ("jax", "cupy"):
        words = job.file("log").read_text(errors="replace").lower()
        require("out of memory" in words or "outofmemory" in words, "it did not stop at its limit: " + job.last_words())
        return "its own allocator stopped at the lease"
    ended_by = json.loads(report.read_text())["ended_by"]
    require(ended_by == "overrun", "it was ended by {}: {}".format(ended_by, job.last_words()))
    return "berth ended it"


def start_holder_and_waiter(rig, framework):
    holder = rig.run(framework, rig.share(0.6))
    holder.holding()
    waiter = rig.run(framework, rig.share(0.6), seconds=0)
    rig.until(lambda: waiter.row("waiting"), "the second job to wait")
    return holder, waiter


def require_still_held(rig, holder, waiter):
    deadline = time.monotonic() + 1.5
    while time.monotonic() < deadline:
        require(process_fields(holder.holding()), "the job died too")
        require(not waiter.row("leases") and not waiter.file("holding").exists(), "the job's memory was granted again")
        time.sleep(0.1)
    require(holder.row("leases"), "the job lost its lease")


def cancel(rig, framework):
    holder, waiter = start_holder_and_waiter(rig, framework)
    rig.ok("cancel", holder.row("leases")["id"])
    require(not process_fields(holder.holding()), "the job outlived `berth cancel`")
    waiter.succeeds()
    return "the waiter got its memory"


def kill_job(rig, framework):
    holder, waiter = start_holder_and_waiter(rig, framework)
    rig.kill(holder.holding())
    waiter.succeeds()
    return "the waiter got its memory"


def survives_the_kill_of(rig, framework, find_pid):
    holder, waiter = start_holder_and_waiter(rig, framework)
    rig.kill(find_pid(holder))
    require_still_held(rig, holder, waiter)
    holder.stop()
    waiter.succeeds()
    return "the job kept its lease to its end"


def kill_front(rig, framework):
    return survives_the_kill_of(rig, framework, lambda holder: holder.front.pid)


def kill_keeper(rig, framework):
    return survives_the_kill_of(rig, framework, lambda holder: parent_of(holder.holding()))


def kill_broker(rig, framework):
    return survives_the_kill_of(rig, framework, lambda holder: rig.status()["broker"]["pid"])


def kill_runner(rig, framework):
    holder = rig.submit(framework, rig.share(0.6))
    runner = parent_of(parent_of(holder.holding()))
    waiter = rig.submit(framework, rig.share(0.6))
    with open("/proc/{}/comm".format(runner)) as name:
        require(name.read().strip() == "berth-runner", "the keeper's parent is not the runner")
    rig.kill(runner)
    require_still_held(rig, holder, waiter)
    holder.stop()
    waiter.stop()
    rig.ok("wait", "--quiet", holder.number, waiter.number)
    return "both submitted jobs succeeded"


def run_reporting(rig, framework, lease, fill, options):
    """Returns the job once it has ended, and what `berth run --report` wrote."""
    path = rig.folder / (rig.new_name() + ".json")
    job = rig.run(framework, lease, fill=fill, seconds=1, options=["--report", str(path), *options])
    job.exit_status()
    require("uncapped" not in job.file("log").read_text(errors="replace"), job.last_words())
    return job, json.loads(path.read_text())


def cap(rig, framework):
    job = rig.run(framework, 4 * GIB, fill=2 * GIB, options=["--cap"])
    job.holding()
    time.sleep(1.5)
    lease = job.row("leases")
    require(lease["cap"] == "on", "it missed its cap: " + job.last_words())
    job.stop()
    job.succeeds()
    job, report = run_reporting(rig, framework, 4 * GIB, 5 * GIB, ["--cap"])
    require(report["exit_code"] != 0, "it got 5G under a cap of 4G")
    # These two stop at the limit that berth gives their allocators, before the cap has to refuse them.
    require(report["refused_bytes"] or framework in ("jax", "cupy"), "it failed with no refusal: " + job.last_words())
    require(not report["overrun"], "it overran its lease, with a peak of {}".format(report["peak_bytes"]))
    return "it held 2G of 4G, at {} bytes by NVML, and could not have 5G".format(lease["used_bytes"])


def cap_with_torch_settings(rig, framework, settings):
    rig.env["PYTORCH_CUDA_ALLOC_CONF"] = settings
    try:
        return cap(rig, framework)
    finally:
        del rig.env["PYTORCH_CUDA_ALLOC_CONF"]


def cap_on_segments(rig, framework):
    return cap_with_torch_settings(rig, framework, "expandable_segments:True")


def cap_on_a_pool(rig, framework):
    return cap_with_torch_settings(rig, framework, "backend:cudaMallocAsync")


def cap_that_grows(rig, framework):
    job, report = run_reporting(rig, framework, 2 * GIB, 3 * GIB, ["--vram-max=6G"])
    job.succeeds()
    require(3 * GIB < report["bytes"] <= 6 * GIB, "its lease ended at {} bytes".format(report["bytes"]))
    return "its lease grew from 2G to {:.2f}G".format(report["bytes"] / GIB)


# These run with each framework that is installed.
FOR_EACH_FRAMEWORK = [cap, more_than_fit, sweep, overrun, cancel]
# These are about berth's own parts, and run once, with the first framework that is installed.
ONCE = [cap_that_grows, kill_job, kill_front, kill_keeper, kill_broker, kill_runner]
# PyTorch has two more allocators.
FOR_TORCH = [cap_on_segments, cap_on_a_pool]
