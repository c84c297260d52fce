"""The recipes of the guide, each taken from the page and run by the real tool."""

import json
import os
import socket
import subprocess

import pytest
from harness import Berth, until
from installed import SLOW, TOOLS, environment, examples, run, write
from submitted import states

# It fails with its output half written while the file fail-LR exists.
TRAIN = """
import argparse, os, pathlib, sys

parser = argparse.ArgumentParser()
parser.add_argument("--lr")
parser.add_argument("--out", type=pathlib.Path)
given = parser.parse_args()
given.out.parent.mkdir(exist_ok=True)
given.out.write_text(f"{os.environ['BERTH_HOME']} {os.environ['BERTH_VRAM_BYTES']}")
sys.exit(os.path.exists(f"fail-{given.lr}"))
"""
TRIALS = """
import json, optuna
storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("study.log"))
trials = optuna.load_study(study_name="lr", storage=storage).trials
print(json.dumps([(trial.state.name, len(trial.intermediate_values)) for trial in trials]))
"""


def recipe(heading):
    return examples("workflows.md", heading)


def models(berth):
    return {path.stem: path.read_text() for path in berth.folder.glob("models/*.pt")}


def history(berth):
    return json.loads(berth.ok("history", "--json"))


def test_optuna_prunes_trials_that_are_jobs(berth):
    script, submit = recipe("Optuna with pruning")
    # The first five trials are never pruned. Each later one is worse than all before it, so the test needs no luck.
    worsening = "import os\ndef losses(lr):\n    return [int(os.environ['BERTH_JOB'])] * 5"
    write(berth.with_gpus(24), {"tune.py": script, "train.py": worsening, "trials.py": TRIALS})
    berth.ok("wait", run(berth, submit).split()[-1], timeout=SLOW)
    trials = json.loads(run(berth, "python trials.py"))
    assert states(berth) == ["succeeded"] * 20 and len(trials) == 20
    assert trials.count(["COMPLETE", 5]) >= 5 and trials.count(["PRUNED", 1]) >= 10


@pytest.mark.parametrize("heading, file, command, failure", [
    ("make", "Makefile", "make -j 16 --keep-going", 2), ("Snakemake", "Snakefile", "snakemake --cores 16 --keep-going", 1)])
def test_a_build_runs_its_steps_one_by_one_if_only_one_fits_and_repeats_what_failed(berth, heading, file, command, failure):
    write(berth.with_gpus(12), {file: recipe(heading)[0], "train.py": TRAIN, "fail-0.01": ""})
    run(berth, command, status=failure)
    assert sorted(models(berth)) == ["0.001", "0.1"]
    (berth.folder / "fail-0.01").unlink()
    run(berth, command)
    assert models(berth) == dict.fromkeys(["0.1", "0.01", "0.001"], f"{berth.home} {8 << 30}")
    until(lambda: len(history(berth)) == 4)
    spans = sorted((lease["started_ms"], lease["ended_ms"]) for lease in history(berth))
    assert all(earlier[1] <= later[0] for earlier, later in zip(spans, spans[1:]))


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def workstation(berth, name):
    """A berth of its own behind an sshd on loopback. Returns it, and the lines that let ssh find it."""
    (berth.folder / name).mkdir()
    host = berth.keep(Berth(berth.folder / name).with_gpus(24))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # For root, sshd would need an account and a folder on this host. In a user namespace it is an ordinary user's.
    uid, gid = os.getuid() or 65534, os.getgid() if os.getuid() else 65534
    as_user = [] if os.getuid() else ["unshare", f"--map-user={uid}", f"--map-group={gid}"]
    variables = " ".join(f'"{key}={value}"' for key, value in environment(host).items())
    write(host, {"passwd": f"tester:x:{uid}:{gid}::{host.folder}:/bin/bash\n", "group": f"tester:x:{gid}:\n",
                 "sshd_config": f"ListenAddress 127.0.0.1:{port}\nHostKey {berth.folder}/key\nPidFile none\nStrictModes no\n"
                                f"AuthorizedKeysFile {berth.folder}/key.pub\nAuthenticationMethods publickey\n"
                                f"SetEnv {variables}\n"})
    accounts = {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_PASSWD": str(host.folder / "passwd"),
                "NSS_WRAPPER_GROUP": str(host.folder / "group")}
    berth.keep(subprocess.Popen([*as_user, TOOLS / "sshd", "-D", "-e", "-f", host.folder / "sshd_config"], env=accounts))
    until(lambda: accepts(port), "sshd to listen")
    return host, f"Host {name}\nPort {port}\n"


def test_gnu_parallel_spreads_a_sweep_over_workstations_and_resumes_it(berth):
    run(berth, "ssh-keygen -q -t ed25519 -N '' -f key")
    hosts, entries = zip(*(workstation(berth, name) for name in ("ws1", "ws2")))
    write(berth, {"train.py": TRAIN, "fail-0.03": "", "known_hosts": "here " + (berth.folder / "key.pub").read_text(),
                  "ssh_config": f"{''.join(entries)}Host *\nHostName 127.0.0.1\nUser tester\nBatchMode yes\n"
                                f"IdentityFile {berth.folder}/key\nHostKeyAlias here\n"
                                f"UserKnownHostsFile {berth.folder}/known_hosts\n"})
    berth.env["PARALLEL_SSH"] = f"ssh -F {berth.folder}/ssh_config"
    # GNU parallel would look for a folder below the home folder in each workstation's own.
    command = "HOME=$PWD/home; " + recipe("Several workstations")[0]
    run(berth, command, status=1)
    assert len(models(berth)) == 6 and set(models(berth).values()) == {f"{host.home} {8 << 30}" for host in hosts}
    (berth.folder / "fail-0.03").unlink()
    run(berth, command)
    until(lambda: sum(len(history(host)) for host in hosts) == 7)
