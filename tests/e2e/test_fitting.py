"""`--vram auto` under a cap: leases that shrink, grow and teach their fellows."""

import pytest
from capped import command_for
from cuda_program import Cuda
from fake_driver import GIB, MIB
from harness import stays, until
from submitted import Submitted, jobs, submit


@pytest.fixture
def card(berth):
    berth.in_steps = command_for(berth, in_steps)
    return berth.with_gpus(24).configure('settle_time = "200ms"')


def in_steps():
    """Each argument is a number of GiB to allocate, or a file to wait for."""
    import os
    import sys
    import time
    cuda = Cuda()
    for step in sys.argv[1:]:
        if step.isdigit() and not cuda.allocate(int(step) * GIB):
            sys.exit(1)
        while not step.isdigit() and not os.path.exists(step):
            time.sleep(0.01)


def auto(berth, *options, steps):
    return submit(berth, "--cap", "--vram", "auto", *options, "--", *berth.in_steps, *steps)


def sizes(berth):
    return sorted(lease["bytes"] // GIB for lease in berth.status()["leases"])


def let(berth, name):
    (berth.folder / name).touch()


def test_a_measuring_lease_shrinks_and_its_fellows_start_before_it_ends(card):
    ids = auto(card, "--array", "1-10", steps=["2", "end"])
    until(lambda: sizes(card) == [2] * 10)
    assert not any(lease["exclusive"] for lease in card.status()["leases"])
    let(card, "end")
    card.ok("wait", ids)
    assert all(row["attempts"] == 1 and row["peak_bytes"] <= row["bytes"] < 3 * GIB for row in jobs(card))


def test_single_submits_of_one_script_share_what_is_learned(card):
    for seed in range(4):
        auto(card, steps=["4", f"end{seed}"])
    until(lambda: sizes(card) == [4] * 4)


def test_a_job_that_is_still_loading_keeps_its_whole_gpu(card):
    auto(card, "--array", "1-2", steps=["loaded", "8", "end"])
    until(lambda: [lease for lease in card.status()["leases"] if lease["peak_bytes"]])
    assert stays(lambda: sizes(card) == [24], 1)
    let(card, "loaded")
    until(lambda: sizes(card) == [8, 8])


def test_a_larger_fellow_grows_and_a_smaller_one_shrinks(card):
    auto(card, "--param", "size=4,12,1", steps=["{size}", "end"])
    until(lambda: sizes(card) == [1, 4, 12])
    assert [row["attempts"] for row in jobs(card)] == [1, 1, 1]


def test_after_a_late_spike_the_refused_run_again_and_the_rest_leave_room_for_it(card):
    ids = auto(card, "--array", "1-7", steps=["4", "evaluate", "6", "end"])
    until(lambda: sizes(card) == [4] * 5)
    let(card, "evaluate")
    until(lambda: sizes(card) == [10, 10])
    let(card, "end")
    card.ok("wait", ids)
    assert [row["attempts"] for row in jobs(card)][5:] == [1, 1] and max(row["attempts"] for row in jobs(card)) == 2
    for name in ("evaluate", "end"):
        (card.folder / name).unlink()
    auto(card, "--array", "1-7", steps=["4", "evaluate", "6", "end"])
    until(lambda: len(sizes(card)) == 2)
    assert stays(lambda: len(now := sizes(card)) == 2 and min(now) >= 10)


def test_a_running_job_makes_room_for_the_spike_that_its_fellow_has_met(card):
    auto(card, "--array", "1-2", steps=["4", "evaluate{array_index}", "6", "end"])
    until(lambda: sizes(card) == [4, 4])
    let(card, "evaluate1")
    until(lambda: sizes(card) == [10, 10])


def test_what_is_learned_follows_recent_runs_down_and_can_be_forgotten(card):
    (card.folder / "size").write_text("16")
    command = ["sh", "-c", 'exec "$@" $(cat size)', "sh", *card.in_steps]

    def next_size(*options):
        job = submit(card, "--at", "+1h", "--vram", "auto", *options, "--", *command)
        return (jobs(card, job)[0]["bytes"] or 0) // GIB
    for size in (16, 3):
        (card.folder / "size").write_text(str(size))
        card.ok("wait", submit(card, "--cap", "--vram", "auto", "--", *command))
        assert next_size("--cap") == size
    assert next_size() >= 18
    other = auto(card, steps=["2"])
    card.ok("wait", other)
    card.ok("clean", "--peaks", "1")
    assert next_size("--cap") == next_size() == 0 and jobs(card, auto(card, "--at", "+1h", steps=["2"]))[0]["bytes"]


def test_with_no_cap_a_size_is_learned_for_each_value_and_no_lease_shrinks(card):
    ids = submit(card, "--vram", "auto", "--size-by", "size", "--param", "seed=1..2", "--param", "size=2,10", "--",
                 *card.in_steps, "{size}", "end{size}")
    for size in (2, 10):
        until(lambda: any((lease["peak_bytes"] or 0) >= size * GIB for lease in card.status()["leases"]))
        assert stays(lambda: sizes(card) == [24])
        let(card, f"end{size}")
    card.ok("wait", ids)
    assert [row["bytes"] // GIB for row in jobs(card)] == [24, 24, 2, 11]


def test_a_job_that_fails_over_its_learned_lease_is_run_again_larger(card):
    first = Submitted(card, "--vram", "auto", name="same").started().use(GIB)
    first.leave("exit 0")
    first.ended()
    first.number = submit(card, "--name", "same", "--vram", "auto", "--", *first.row["command"])
    first.started().use(3 * GIB).leave("exit 1")
    assert first.started().row["size_from"] == "enlarged" and first.row["bytes"] > 3 * GIB + 64 * MIB
