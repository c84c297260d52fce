"""One conversation in which every message of the broker's protocol is sent at least once.

The same steps were recorded against the release, so a later broker's side can be compared with that one's.
"""

from fake_driver import GIB
from harness import until

CLIENT_OPS = {"acquire", "accept", "query", "started", "lingering", "finish", "attach", "release", "renew", "cancel",
              "status", "ping", "stop", "device", "watch", "gate", "start_feed", "feed", "ready", "can_free", "freed",
              "withdraw", "usage", "history", "backlog", "change"}
BROKER_OPS = {"granted", "waiting", "offer", "refused", "done", "attached", "terminate", "released", "stopping",
              "cancelled", "status", "pong", "notice", "demand", "event", "gate", "feed_accepted", "usage", "history"}


class Speaker:
    """One connection, which adds what it sends and what it waits for to a transcript."""

    def __init__(self, berth, transcript):
        self.connection = berth.connect()
        self.transcript = transcript

    def tell(self, op, **fields):
        self.transcript.append({"from": "client", "message": {"v": 1, "op": op, **fields}})
        self.connection.send(op, **fields)

    def hear(self, op, **wanted):
        """Passes over other messages, whose number depends on timing."""
        while True:
            message = self.connection.receive()
            assert message and (message["op"] != "refused" or op == "refused"), message
            if message["op"] == op and all(message.get(op, {}).get(key) == value for key, value in wanted.items()):
                self.transcript.append({"from": "broker", "message": message})
                return message

    def ask(self, op, answer, **fields):
        self.tell(op, **fields)
        return self.hear(answer)


def hold_and_wait(berth, speak):
    holder, waiter = speak(), speak()
    holder.ask("ping", "pong")
    holder.ask("acquire", "refused", token=1, bytes=100 * GIB)
    holder.ask("acquire", "done", token=2, bytes=GIB, check_only=True)
    lease = holder.ask("acquire", "granted", token=3, name="holder", bytes=20 * GIB, devices=["0"], priority=2,
                       require=["vendor=nvidia"], cuda_visible_devices="0", ram_bytes=GIB, profile=True)["lease"]
    holder.ask("acquire", "granted", token=4, resizes=lease["id"], bytes=18 * GIB)
    request = waiter.ask("acquire", "waiting", token=5, name="waiter", share_ppm=500_000, timeout_ms=600_000)["id"]
    waiter.ask("query", "waiting", id=request)
    waiter.ask("change", "done", id=request, priority=7)
    waiter.ask("acquire", "waiting", token=6, name="withdrawn", bytes=20 * GIB, extras={"job": 9})
    waiter.tell("backlog", jobs=12)
    waiter.ask("status", "status", max_waiting=10)
    waiter.tell("withdraw", token=6)
    holder.tell("finish", id=lease["id"])
    waiter.hear("offer")
    lease = waiter.ask("accept", "granted", id=request)["lease"]
    waiter.ask("attach", "attached", lease=lease)
    waiter.ask("release", "done", id=request)


def reserve(berth, speak):
    owner = speak()
    lease = owner.ask("acquire", "granted", token=10, holder="manual", name="kept", exclusive=True, ttl_ms=3_600_000)
    owner.ask("renew", "done", id=lease["lease"]["id"], ttl_ms=7_200_000)
    owner.ask("release", "done", id=lease["lease"]["id"])


def keep_a_service(berth, speak):
    keeper, waiter = speak(), speak()
    # The broker believes that a child of the client is its keeper.
    command = berth.foreign(0)
    lease = keeper.ask("acquire", "granted", token=20, holder="job", name="service", bytes=16 * GIB, service=True,
                       start_alone=True, time_limit_ms=3_600_000,
                       extras={"has_ready_command": True, "ready_timeout_ms": 60_000, "has_on_demand_command": True})
    service = lease["lease"]["id"]
    keeper.tell("started", id=service, keeper=command.pid, command=command.pid)
    keeper.tell("ready", id=service)
    berth.driver.hold(command.pid, 0, 17 * GIB)
    keeper.hear("notice")
    keeper.ask("usage", "usage", id=service)
    request = waiter.ask("acquire", "waiting", token=21, holder="manual", name="needy", bytes=12 * GIB)["id"]
    waiter.tell("can_free", id=request, processes=["ollama"])
    keeper.hear("demand")
    keeper.tell("freed", id=service, failure="failed with exit status 1")
    waiter.hear("notice")
    waiter.ask("cancel", "refused", ids=[request, service])
    waiter.hear("cancelled")
    keeper.hear("terminate")
    keeper.tell("lingering", id=service)
    keeper.ask("ping", "pong")
    command.kill()
    command.wait()
    waiter.ask("release", "done", id=service)
    keeper.hear("released")
    keeper.ask("history", "history", limit=1)


def watch_and_stop(berth, speak):
    watcher, administrator = speak(), speak()
    watcher.ask("watch", "done")
    administrator.ask("device", "done", device="0", drain=True)
    watcher.hear("event", event="drained")
    berth.configure('[gate]\nenabled = true\nprobe = ["sleep", "600"]\nclear_hold = "0s"\n')
    administrator.ask("start_feed", "feed_accepted")
    administrator.tell("feed", sample={"quns": 3, "freeMiB": 20000, "util3d": 0}, note="a note")
    administrator.ask("gate", "gate")
    administrator.ask("stop", "pong", force=True)
    watcher.hear("stopping")


def converse(berth):
    """Returns the transcript."""
    berth.with_gpus(24)
    berth.status()
    transcript = []
    for part in (hold_and_wait, reserve, keep_a_service, watch_and_stop):
        part(berth, lambda: Speaker(berth, transcript))
        until(lambda: part is watch_and_stop or not berth.status()["leases"])
    return transcript
