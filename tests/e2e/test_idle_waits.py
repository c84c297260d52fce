"""Who waits for a booking, for more urgent work or for the history, and who need not."""

import os
import select
import subprocess
import time

import pytest
from fake_driver import GIB
from harness import BERTH, Connection, is_listening, refusal, stays, until
from history_rows import history_store
from submitted import Submitted, jobs, states, submit


@pytest.fixture
def card(berth):
    return berth.with_gpus(24)


def book_for_another(berth, at, length, *options):
    return berth.ok("reserve", "--user", "4242", "--name", "demo", "--at", at, "--for", length, *options).strip()


def starts_now(berth, *options):
    result = berth("run", "--no-wait", *options, "--", "true")
    assert result.returncode == 0 or "is booked for demo (L" in refusal(result, 75, "busy")
    return result.returncode == 0


@pytest.mark.parametrize("site", ["", 'max_time_limit = "30d"'])
def test_a_job_with_no_time_limit_is_held_back_only_shortly_before_a_booking(card, site):
    card.configure(site)
    for at, length, starts in (("+6d23h", "1s", True), ("+125m", "1h", True), ("+115m", "1h", False),
                               ("+13h", "20h", True), ("+11h", "20h", False)):
        booking = book_for_another(card, at, length)
        assert starts_now(card) == starts and not starts_now(card, "--time-limit", "8d")
        card.ok("release", booking)


def test_a_job_with_no_time_limit_passes_one_whose_limit_reaches_into_a_booking(card):
    book_for_another(card, "+1d", "1h")
    for _ in range(3):
        card.job("--vram", "1G", "--time-limit", "2d").waiting()
    assert starts_now(card, "--vram", "1G")


def test_the_owner_of_a_booking_is_told_of_a_job_that_may_delay_it(card):
    events = card.events()
    booking = book_for_another(card, "+2d", "1h")
    job = card.job(name="endless").started()
    told = events.wait_for("booking", 2)[1]
    assert (told["to"], told["uid"], told["lease"]) == ("at_risk", 4242, booking) and "endless" in told["message"]
    assert f"the booking {booking} (demo) is at risk: endless" in card.ok("status")
    job.finish()
    until(lambda: "at risk" not in card.ok("status"))


def test_your_own_booking_never_holds_you_up(card):
    card.ok("reserve", "--at", "+10m", "--for", "2h")
    assert starts_now(card) and starts_now(card, "--time-limit", "1d")
    card.ok("wait", submit(card, "--", "true"))


def test_leases_that_will_have_ended_are_granted_before_a_booking(card):
    book_for_another(card, "+1h", "1h")
    assert "--ttl" in refusal(card("reserve", "--no-wait", "--ttl", "2h", "--vram", "1G"), 75, "busy")
    for option in ("--ttl", "--time-limit"):
        card.ok("reserve", "--no-wait", option, "10m", "--vram", "1G")
    for token, (minutes, answer) in enumerate(((10, "granted"), (90, "refused")), 1):
        asked = card.connect().ask("acquire", token=token, bytes=GIB, timeout_ms=0,
                                   extras={"due_after_ms": minutes * 60_000})
        assert asked["op"] == answer, asked
    assert "at risk" not in card.ok("status")


def test_a_renewal_ends_where_another_users_booking_needs_the_memory(card):
    def renewed_minutes(lease, *options):
        result = card("renew", lease, *options)
        row, = (row for row in card.status()["leases"] if row["id"] == lease)
        return round(row["remaining_ms"] / 60_000), result.stderr
    large, small = (card.ok("reserve", "--ttl", "10m", "--vram", size).strip() for size in ("16G", "2G"))
    card.ok("reserve", "--at", "+30m", "--for", "10m")
    booking = book_for_another(card, "+3h", "1m", "--vram", "20G")
    assert renewed_minutes(small, "--ttl", "5h") == (300, "")
    minutes, said = renewed_minutes(large, "--ttl", "5h")
    assert minutes == 180 and "cut short" in said and booking in said
    card.ok("release", booking)
    assert renewed_minutes(large) == (300, "")


def running_sweep(berth, count):
    """Each job of it ends when a file with its number is made."""
    submit(berth, "--vram", "6G", "--array", "1-20", "--", "sh", "-c", "until [ -e {array_index} ]; do sleep 0.02; done")
    until(lambda: states(berth).count("running") == count)


def end(berth, *numbers):
    for number in numbers:
        (berth.folder / str(number)).touch()
        berth.ok("wait", str(number))


@pytest.mark.parametrize("asked, config, must_end", [
    (["--exclusive"], "", 4), (["--vram", "12G"], "", 2), (["--vram", "12G"], '[quota]\nvram = "24G"', 2),
    (["--exclusive"], "max_overtakes = 0", 4)])
def test_your_own_sweep_takes_nothing_that_your_more_urgent_job_needs(card, asked, config, must_end):
    running_sweep(card.configure(config), 4)
    urgent = card.job(*asked, "--priority", "100", name="urgent").waiting()
    end(card, 1)
    until(lambda: "kept for urgent" in jobs(card, "5")[0]["detail"] or states(card, "5") != ["queued"])
    assert "higher priority" in jobs(card, "5")[0]["detail"]
    end(card, *range(2, must_end + 1))
    urgent.started()
    assert states(card, "5") == ["queued"]


def test_an_urgent_job_drains_only_the_gpu_that_it_needs(berth):
    cards = berth.with_gpus(24, 24)
    running_sweep(cards, 8)
    on_card = [[job["id"] for job in jobs(cards, "1-8") if job["devices"] == index] for index in "01"]
    urgent = cards.job("--exclusive", "--priority", "1").waiting()
    end(cards, *on_card[1][:2], on_card[0][0])
    until(lambda: states(cards, "9") == ["running"])
    assert [device["kept_for"] for device in cards.status()["devices"]] == [None, None]
    left = [job["id"] for job in jobs(cards, "--state", "running") if job["devices"] == "1"]
    end(cards, *left)
    assert urgent.started().gpus == [1]


def test_a_job_that_cannot_delay_the_urgent_one_still_starts(card):
    card.job("--vram", "16G").started()
    card.job("--vram", "20G", "--priority", "1").waiting()
    Submitted(card, "--vram", "4G").started()
    large = Submitted(card, "--vram", "1G").waiting()
    assert stays(lambda: not large.has_started)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be several users")
def test_users_take_turns_at_the_history(berth):
    berth.with_pools(a="1G")
    with history_store(berth) as store:
        now = int(time.time() * 1000)
        store.executemany("INSERT INTO leases (id, arrived_ms, started_ms, ended_ms, outcome, mean_reserved, uid, devices, "
                          "name, bytes) VALUES (?1, ?2, ?2, ?2 + 1, 1, 1, 0, 'a', 'a', 1)",
                          ((n, now - 200_000 + n) for n in range(100_000)))
    berth.socket.unlink(missing_ok=True)
    berth.keep(subprocess.Popen([f"{BERTH}d", "--system"], env=berth.env))
    until(lambda: is_listening(berth.socket))
    busy = [berth.keep(Connection(berth.socket)) for _ in range(40)]
    os.seteuid(61001)
    try:
        other = berth.keep(Connection(berth.socket))
    finally:
        os.seteuid(0)
    assert other.ask("ping")["op"] == "pong"
    for client in busy:
        client.send("usage_sums")
    select.select([client.socket for client in busy], [], [])
    assert other.ask("history", limit=1)["op"] == "history"
    assert len(select.select([client.socket for client in busy], [], [], 0)[0]) < 30
