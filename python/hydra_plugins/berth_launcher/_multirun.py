"""Submits each batch of a sweeper's trials as one sweep, and waits for it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import logging
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Mapping, Sequence

import berth
from berth import _command_line, _pickling, _queue
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, configure_log, filter_overrides, setup_globals
from hydra.errors import CompactHydraException
from omegaconf import open_dict

from . import _trial
from ._parameters import TRIAL_NUMBER, write_parameter_file
from ._trial import TrialFiles

log = logging.getLogger(__name__)

_OPTIONS_THAT_MAKE_JOBS = ("array", "file", "param", "params", "param_file")
_UNFINISHED = ("queued", "held", "running")
# For any other reason, berth ended the job, and what the function raised is only a consequence.
_REASONS_OF_AN_EXCEPTION = ("exit", "out_of_memory")


def _options_of_submit(settings: Mapping[str, Any]) -> dict[str, Any]:
    for name in _OPTIONS_THAT_MAKE_JOBS:
        if name in settings:
            raise CompactHydraException(f"hydra.launcher.{name} would make jobs beside those of Hydra's sweeper; "
                                        "give the values to Hydra, like lr=0.1,0.01")
    # A number means what it does on berth's command line, where 8 is 8 GiB and not 8 bytes.
    return {name: str(value) if type(value) in (int, float) else value for name, value in settings.items()}


def _script_of(task_function: Any) -> list[str]:
    """A trial's command names the script only for berth, which records its version and takes its project's snapshot."""
    script = getattr(inspect.getmodule(task_function), "__file__", None)
    return [script] if script and script.endswith(".py") else []


def _wait_for(jobs: range) -> dict[int, dict[str, Any]]:
    """Returns the ended jobs by their numbers, apart from those that `berth clean` has taken meanwhile."""
    # It shares the terminal, for its progress bar and its report of what failed.
    subprocess.run([_command_line.program(), "wait", _command_line.job_ids(jobs)], stdin=subprocess.DEVNULL)
    rows = []
    with contextlib.suppress(berth.NotFoundError):
        rows = berth.jobs(jobs)
    if unfinished := [row["id"] for row in rows if row["state"] in _UNFINISHED]:
        raise berth.UnavailableError(f"the wait ended before job {unfinished[0]} did; the jobs go on, so see `berth jobs`")
    return {row["id"]: row for row in rows}


def _outcome_of(files: TrialFiles, overrides: Sequence[str], number: int, job: Mapping[str, Any] | None) -> Any:
    """A trial that berth ended has failed, even if it caught the signal and returned with its work half done."""
    outcome = files.take_outcome()
    has_raised = outcome is not None and outcome.status is JobStatus.FAILED
    if outcome and (not job or job["state"] == "succeeded" or (has_raised and job["reason"] in _REASONS_OF_AN_EXCEPTION)):
        return outcome
    how = ": ".join(filter(None, (job["state"], job["detail"], job["last_error"]))) if job else "forgotten"
    error = berth.CallFailedError(f"job {number} gave no result ({how}); see `berth logs {number}`")
    error.exit_status = (job or {}).get("exit_code") or 0
    outcome = outcome or JobReturn(overrides=list(overrides))
    outcome.status, outcome.return_value = JobStatus.FAILED, error
    return outcome


class Multirun:
    def __init__(self, hydra_context: Any, task_function: Any, config: Any, settings: Mapping[str, Any]) -> None:
        if not _pickling.HAS_CLOUDPICKLE:
            raise CompactHydraException("berth's launcher sends trials with cloudpickle, which is not installed; "
                                        "run `pip install cloudpickle`")
        self._hydra_context = hydra_context
        self._task_function = task_function
        self._config = config
        self._options = {"name": config.hydra.job.name, **_options_of_submit(settings)}
        #: For each version of the code that a trial has run, the job of the first such trial.
        self._versions: dict[str, int] = {}
        #: A job of the last batch, whose snapshot the next batch shares.
        self._earlier_job: int | None = None

    def run_batch(self, trials: Mapping[int, Sequence[str]]) -> list[Any]:
        """`trials` has the overrides of each trial, by its number."""
        if not trials:
            return []
        setup_globals()
        configure_log(self._config.hydra.hydra_logging, self._config.hydra.verbose)
        try:
            jobs = self._submit(trials)
            ended = self._follow(jobs, trials)
        except berth.BerthError as error:
            # Hydra prints this kind of error without a traceback.
            raise CompactHydraException(f"berth: {error.code}: {error}") from error
        self._earlier_job = max(ended, default=None)
        self._compare_code(ended)
        return [_outcome_of(TrialFiles(self._folder, number), overrides, job, ended.get(job))
                for (number, overrides), job in zip(trials.items(), jobs)]

    @functools.cached_property
    def _folder(self) -> Path:
        """All batches have the same one, and so the same command, by which `--vram auto` knows them."""
        sweep_folder = Path(str(self._config.hydra.sweep.dir)).absolute()
        sweep_folder.mkdir(parents=True, exist_ok=True)
        # Only the user can write to it, which matters since it holds pickles.
        return Path(tempfile.mkdtemp(prefix=".berth-", dir=sweep_folder))

    def _submit(self, trials: Mapping[int, Sequence[str]]) -> range:
        hydras_state = Singleton.get_state()
        for number, overrides in trials.items():
            # The config is composed now, so that no later edit of a YAML file reaches a trial that waits.
            config = self._hydra_context.config_loader.load_sweep_config(self._config, list(overrides))
            with open_dict(config):
                config.hydra.job.num = number
            TrialFiles(self._folder, number).write_order(self._hydra_context, self._task_function, config, hydras_state)
        parameters = self._folder / "parameters.csv"
        write_parameter_file(parameters, trials)
        command = [sys.executable, "-m", _trial.__name__, *_script_of(self._task_function), self._folder,
                   "{" + TRIAL_NUMBER + "}"]
        options: dict[str, Any] = {**self._options, "param_file": parameters}
        if options.get("snapshot") and self._earlier_job:
            options["snapshot_of"] = self._earlier_job
        jobs, stderr = _queue.queue_command(command, options)
        for notice in _queue.notices_in(stderr):
            log.warning(f"berth: {notice}")
        return jobs

    def _compare_code(self, ended: Mapping[int, Mapping[str, Any]]) -> None:
        """`berth wait` compares only the jobs of one batch."""
        known = len(self._versions)
        for number, job in ended.items():
            if job["code"]:
                self._versions.setdefault(job["code"], number)
        if 0 < known < len(self._versions):
            firsts = "; ".join(f"job {number} ran {version}" for version, number in self._versions.items())
            log.warning(f"berth: the trials of this multirun ran different code: {firsts}")

    def _follow(self, jobs: range, trials: Mapping[int, Sequence[str]]) -> dict[int, dict[str, Any]]:
        ids = _command_line.job_ids(jobs)
        try:
            log.info(f"Launching {len(jobs)} jobs with berth; `berth logs -f {ids}` shows their output")
            for (number, overrides), job in zip(trials.items(), jobs):
                log.info(f"\t#{number} : {' '.join(filter_overrides(overrides))} (job {job})")
            return _wait_for(jobs)
        except KeyboardInterrupt:
            berth.cancel(jobs, no_wait=True)
            log.info(f"The unfinished jobs are cancelled; `berth retry {ids}` queues them again")
            raise
