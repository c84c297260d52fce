"""A keeper hears what the broker says, however the messages fall into its reads."""

import os
import signal
from pathlib import Path

from harness import alive, kill_and_wait, stat_fields, until


def test_an_order_that_arrives_together_with_an_answer_is_carried_out(berth):
    job = berth.with_gpus(24).job("--vram", "1G").started()
    lease, keeper, broker = job.id, int(stat_fields(job.pid)[1]), berth.broker_pid
    # The front would wake a keeper that is stopped.
    kill_and_wait(job.front.pid)
    os.kill(broker, signal.SIGSTOP)
    try:
        job.do("sleep 600 & echo $! > left; exit 1")
        # It has reaped the command, and waits for the broker to tell it the peak.
        until(lambda: not Path(f"/proc/{job.pid}").exists() and stat_fields(keeper)[0] == "S")
        os.kill(keeper, signal.SIGSTOP)
        until(lambda: stat_fields(keeper)[0] == "T")
        os.kill(broker, signal.SIGCONT)
        until(lambda: berth.status()["leases"][0]["state"] == "lingering")
        berth.ok("cancel", "--no-wait", lease)
    finally:
        os.kill(broker, signal.SIGCONT)
        os.kill(keeper, signal.SIGCONT)
    left = int((berth.folder / "left").read_text())
    until(lambda: not alive(left), "what the command left behind to be ended", timeout=5)
