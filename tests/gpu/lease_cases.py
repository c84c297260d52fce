"""The cases that try leases, the queue and recovery. A case raises Failure, or returns what it saw."""

import json
import time

from allocators import PIECE_BYTES
from rig import GIB, Skip, parent_of, process_fields, require

SHARE = 0.3
FIT_AT_ONCE = 3
WIDTHS = (128, 768, 2048)
TRAINING_SECONDS = 3
TRAINING_LEASE = 3 * GIB // 2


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


def require_measured(rig, job):
    """In most containers, the driver does not say which process holds what."""
    job.holding()
    rig.until(lambda: job.row("leases")["used_bytes"] != 0, "a reading of the job's use")
    if job.row("leases")["used_bytes"] is None:
        raise Skip("the driver does not say what a process uses here")


def unguarded_overrun(rig, framework):
    """It is left alone while it takes free memory, and is ended when it takes what a neighbour was promised."""
    report = rig.folder / (rig.new_name() + ".json")
    rig.run("cuda", rig.share(0.4), fill=PIECE_BYTES).holding()
    job = rig.run(framework, 2 * GIB, fill=PIECE_BYTES, options=["--no-cap", "--report", str(report)])
    require_measured(rig, job)
    job.ask("fill", 2 * GIB + PIECE_BYTES)
    rig.until(lambda: job.row("leases")["overrun"], "the overrun to be seen")
    job.ask("fill", 2 * GIB + 2 * PIECE_BYTES)
    job.order("grow_to", rig.share(0.9))
    job.exit_status()
    ended_by = json.loads(report.read_text())["ended_by"]
    require(ended_by == "overrun", "it was ended by {}: {}".format(ended_by, job.last_words()))
    return "berth ended it only when it took its neighbour's memory"


def load_reading(rig, framework):
    job = rig.run(framework, 3 * GIB, fill=PIECE_BYTES)
    job.holding()
    job.order("keep_busy", 4)
    loads = []

    def has_answered():
        loads.append((rig.card_now()["load_percent"], job.row("leases")["load_percent"]))
        return job.has_answered()

    rig.until(has_answered, "the job to finish its work")
    of_card, of_lease = (max((load for load in series if load is not None), default=None) for series in zip(*loads))
    if of_card is None:
        raise Skip("the driver does not report this card's load")
    require(of_card >= 50 and of_lease != 0, "the card's load reached {}%, and the lease's {}%".format(of_card, of_lease))
    return "the card's load reached {}%; the lease's was {}".format(of_card, of_lease or "unknown")


def train_together(rig, jobs, width):
    """Returns their steps a second in all, and the card's middle load meanwhile."""
    for job in jobs:
        job.order("train_for", width, TRAINING_SECONDS)
    loads = []

    def have_answered():
        loads.append(rig.card_now()["load_percent"])
        time.sleep(0.2)
        return all(job.has_answered() for job in jobs)

    rig.until(have_answered, "the jobs to finish their training")
    known = sorted(load for load in loads if load is not None)
    return sum(job.answer() for job in jobs), known[len(known) // 2] if known else None


def jobs_that_share_a_card(rig, framework):
    """Shows what sharing gains. max_load should lie between the summed loads that gain and those that do not."""
    if rig.share(1) < 4 * TRAINING_LEASE:
        raise Skip("four training jobs need 6G of the card")
    jobs = [rig.run(framework, TRAINING_LEASE, fill=PIECE_BYTES) for _ in range(4)]
    for job in jobs:
        job.holding()
        # The first steps load the kernels.
        job.ask("train_for", WIDTHS[0], 0.2)
    findings = []
    for width in WIDTHS:
        (alone, load), (two, _), (four, _) = (train_together(rig, jobs[:count], width) for count in (1, 2, 4))
        findings.append("width {}: one job has a load of {}%, two do {:.2f} x its work and four {:.2f} x".format(
            width, "?" if load is None else load, two / alone, four / alone))
    return "; ".join(findings)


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
