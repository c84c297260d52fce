"""The launcher, under the real Hydra."""

import os
import re
import signal

import pytest
from harness import until
from installed import SLOW, ended, examples, run, start, write
from submitted import jobs, states

HYDRAS_SUITES = """
from hydra.test_utils.launcher_common_tests import BatchedSweeperTestSuite, IntegrationTestSuite, LauncherTestSuite
from pytest import mark

@mark.parametrize("launcher_name, overrides", [("berth", ["hydra.launcher.vram=6G"])])
class TestLauncher(LauncherTestSuite):
    pass

@mark.parametrize("launcher_name, overrides", [("berth", ["hydra.sweeper.max_batch_size=2"])])
class TestBatches(BatchedSweeperTestSuite):
    pass

@mark.parametrize("task_launcher_cfg, extra_flags", [({}, ["-m", "hydra/launcher=berth"])])
class TestIntegration(IntegrationTestSuite):
    pass
"""

APP = """
import logging, os, pathlib, signal, subprocess, sys, threading, time
import hydra
from hydra.core.hydra_config import HydraConfig

log = logging.getLogger(__name__)
cannot_be_pickled = threading.Lock()

def hold():
    pathlib.Path("holds").touch()
    while not os.path.exists("go"):
        time.sleep(0.02)

@hydra.main(version_base=None, config_path=".", config_name="config")
def main(cfg):
    with cannot_be_pickled:
        log.debug("lr is %s", cfg.lr)
    folder = pathlib.Path(HydraConfig.get().runtime.output_dir)
    (folder / "seen").write_text(f"{cfg.lr} {cfg.depth} {os.environ['BERTH_VRAM_BYTES']} {HydraConfig.get().job.get('id')}")
    exec(pathlib.Path("extra.py").read_text())
    return (cfg.lr - 2) ** 2

if __name__ == "__main__":
    main()
"""
LAUNCH = "exec python train.py -m hydra/launcher=berth"

# conda-forge has none of Hydra's other sweepers. Like them, this one asks for batches and learns from their values.
SEARCH = """
import json, pathlib, optuna
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper

ConfigStore.instance().store(group="hydra/sweeper", name="search", node={"_target_": __name__ + ".Search"})

class Search(Sweeper):
    def setup(self, *, hydra_context, task_function, config):
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments):
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=1, n_startup_trials=2))
        for first in (0, 2, 4):
            trials = [study.ask(), study.ask()]
            batch = [(f"lr={trial.suggest_float('lr', -9, 9)}",) for trial in trials]
            for trial, outcome in zip(trials, self.launcher.launch(batch, initial_job_idx=first), strict=True):
                try:
                    study.tell(trial, outcome.return_value)
                except (KeyError, RuntimeError) as error:
                    study.tell(trial, state=optuna.trial.TrialState.FAIL)
                    print("trial", trial.number, "raised", type(error).__name__)
        print("right values:", sum(trial.value == (trial.params["lr"] - 2) ** 2 for trial in study.trials))
"""


@pytest.fixture
def app(berth):
    write(berth.with_gpus(24), {"train.py": APP, "config.yaml": "lr: 1\ndepth: 3\n", "extra.py": ""})
    return berth


def seen(berth):
    return {path.parent.name: path.read_text() for path in berth.folder.glob("multirun/*/*/*/seen")}


@pytest.mark.timeout(4 * SLOW)
def test_hydras_own_suites_for_launchers_pass(berth):
    write(berth.with_gpus(24), {"test_launcher.py": HYDRAS_SUITES})
    printed = run(berth, "python -m pytest -q --basetemp=work test_launcher.py", timeout=3 * SLOW)
    passed = int(re.search(r"^(\d+) passed(, \d+ warnings?)? in", printed, re.MULTILINE)[1])
    assert 21 <= passed <= len(jobs(berth)) and set(states(berth)) == {"succeeded"}


def test_the_guides_multirun_runs_each_trial_as_a_job_in_hydras_folders(app):
    assert "uses Hydra" not in run(app, examples("frameworks.md", "Hydra")[0].strip() + " hydra.verbose=__main__")
    assert seen(app) == {"0": f"0.1 3 {6 << 30} 1", "1": f"0.01 3 {6 << 30} 2"}
    assert [(job["id"], job["state"]) for job in jobs(app, "--name", "train", "--param", "lr=0.01")] == [(2, "succeeded")]
    assert "[__main__][DEBUG] - lr is 0.01" in app.ok("logs", "2")
    assert "lr is 0.1" in next(app.folder.glob("multirun/*/*/0/train.log")).read_text()


def test_another_sweeper_gets_each_trials_value_or_error_and_goes_on(app):
    write(app, {"hydra_plugins/search.py": SEARCH,
                "extra.py": "if folder.name == '1': raise KeyError('x')\nif folder.name == '2': os._exit(3)"})
    printed = run(app, f"{LAUNCH} hydra/sweeper=search hydra.launcher.vram=6G")
    assert re.findall(r"trial (\d) raised (\w+)", printed) == [("1", "KeyError"), ("2", "CallFailedError")]
    assert "right values: 4" in printed and sorted(seen(app)) == list("012345")
    assert [(job["sweep"], job["exit_code"]) for job in jobs(app)] == [(1, 0), (1, 1), (3, 3), (3, 0), (5, 0), (5, 0)]


@pytest.mark.parametrize("has_snapshot", [True, False])
def test_all_batches_run_the_same_code_or_are_said_not_to(app, has_snapshot):
    edit = "pathlib.Path('model.py').write_text('VALUE = \"newer\"')"
    write(app, {"model.py": "VALUE = 'old'", "extra.py": f"import model; print('model is', model.VALUE); {edit}"})
    run(app, "git init -q && git add *.py && git -c user.name=t -c user.email=t@example.com commit -qm start")
    printed = run(app, f"{LAUNCH} hydra.launcher.snapshot={has_snapshot} hydra.sweeper.max_batch_size=1 lr=1,2")
    assert ("model is old" in app.ok("logs", "2")) == has_snapshot
    assert ("multirun ran different code" in printed) != has_snapshot


def test_a_failure_is_hydras_and_berths_and_can_be_retried_after_the_multirun(app):
    write(app, {"extra.py": "1 / cfg.lr"})
    printed = run(app, f"{LAUNCH} lr=0,1 hydra.launcher.retries=1", status=1)
    assert "Error executing job with overrides: ['lr=0']" in printed and 'train.py", line' in printed
    assert [(job["attempts"], job["last_error"]) for job in jobs(app)][0] == (2, "ZeroDivisionError: division by zero")
    write(app, {"extra.py": ""})
    run(app, "berth retry 1 && berth wait 1-2")


def test_options_of_submit_need_no_plus_and_wrong_ones_are_refused_before_any_job(app):
    for setting, remedy in [("vrm=6G", "did you mean --vram?"), ("vram=1T", "never_fits"), ("array=1-3", "like lr=")]:
        printed = run(app, f"{LAUNCH} hydra.launcher.{setting}", status=1)
        assert remedy in printed and "Traceback" not in printed
    write(app, {"bare/cloudpickle.py": "raise ImportError"})
    assert "pip install cloudpickle" in run(app, f"PYTHONPATH=bare {LAUNCH}", status=1)
    write(app, {"config.yaml": "defaults: [_self_, override hydra/launcher: berth]\nlr: 1\ndepth: 3\n"
                               "hydra: {launcher: {priority: 4, device: [0]}}"})
    run(app, "python train.py -m hydra.launcher.vram=2 hydra.launcher.no_cap=true +job=1 +LR=2 '+a=[1,2]' +b=\\'x,{y}\\'")
    job, = jobs(app)
    assert (job["bytes"], job["priority"]) == (2 << 30, 4)
    assert job["params"] == {"hydra.job.num": "0", "LR": "2", "a": "[1,2]", "b": "'x,{y}'"}


def test_waiting_trials_keep_their_config_and_a_cancelled_one_gives_no_value(app):
    write(app, {"extra.py": "if cfg.lr == 1:\n  signal.signal(15, lambda *_: pathlib.Path('go').touch()); hold()"})
    multirun = start(app, f"{LAUNCH} lr=1,2")
    until((app.folder / "holds").exists, timeout=SLOW)
    write(app, {"config.yaml": "lr: 1\ndepth: 99\n"})
    app.ok("cancel", "1")
    assert "job 1 gave no result (cancelled" in ended(multirun, status=1)
    assert seen(app)["1"].startswith("2 3 ")


def test_a_trial_that_was_cleaned_away_meanwhile_still_gives_its_value(app):
    write(app, {"extra.py": "if cfg.lr == 2: hold()"})
    multirun = start(app, f"{LAUNCH} lr=1,2")
    until((app.folder / "holds").exists, timeout=SLOW)
    app.ok("clean")
    write(app, {"go": ""})
    ended(multirun)
    assert states(app) == ["succeeded"]


@pytest.mark.parametrize("number, state", [(signal.SIGINT, "cancelled"), (signal.SIGHUP, "succeeded")])
def test_ctrl_c_cancels_the_trials_and_a_logout_does_not(app, number, state):
    write(app, {"extra.py": "hold()"})
    multirun = start(app, f"{LAUNCH} lr=1,2")
    until((app.folder / "holds").exists, timeout=SLOW)
    os.killpg(multirun.pid, number)
    ended(multirun, status=-number)
    if state == "succeeded":
        write(app, {"go": ""})
    app("wait", "1-2", timeout=SLOW)
    assert states(app) == [state, state]


def test_a_trial_that_runs_its_own_command_line_again_repeats_only_itself(app):
    write(app, {"extra.py": "if 'RANK' not in os.environ:\n  subprocess.run([sys.executable, *sys.argv, "
                            "f'hydra.run.dir=rank/{cfg.lr}'], env={**os.environ, 'RANK': '1'}, check=True)"})
    run(app, "python train.py hydra/launcher=berth hydra.launcher.vram=6G lr=4,5 depth=7 --config-name config --multirun")
    assert len(jobs(app)) == 2
    assert sorted(path.read_text()[:4] for path in app.folder.glob("rank/*/seen")) == ["4 7 ", "5 7 "]


@pytest.mark.parametrize("snapshot, marks, versions", [("false", ["new", "old"], 2), ("true", ["old"] * 2, 1)])
def test_an_edit_half_way_is_recorded_and_a_snapshot_keeps_it_out(app, snapshot, marks, versions):
    script = APP.replace("    return (cfg", "    (folder / 'mark').write_text('old')\n    return (cfg")
    write(app, {"train.py": script, "extra.py": "if cfg.lr == 1: hold()"})
    multirun = start(app, f"{LAUNCH} lr=1,2 hydra.launcher.snapshot={snapshot}")
    until((app.folder / "holds").exists, timeout=SLOW)
    write(app, {"train.py": script.replace("'old'", "'new'"), "go": ""})
    ended(multirun)
    assert sorted(path.read_text() for path in app.folder.glob("multirun/*/*/*/mark")) == marks
    assert len({str(job["code"]) for job in jobs(app)}) == versions
