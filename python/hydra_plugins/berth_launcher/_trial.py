"""One trial: the files through which the launcher and the job speak, and the program that the job runs."""

from __future__ import annotations

import logging
import os
import pickle
import sys
from pathlib import Path
from typing import Any

from berth import _pickling
from hydra.core.singleton import Singleton
from hydra.core.utils import JobStatus, run_job, setup_globals
from omegaconf import OmegaConf, open_dict


def _arguments_of_a_single_run(config: Any) -> list[str]:
    """A program that runs its own command line again, as Lightning does for each GPU, must not start another multirun."""
    overrides = OmegaConf.to_container(config.hydra.overrides)
    keys = {override.partition("=")[0] for override in overrides["hydra"] + overrides["task"]}
    flags = [word for word in sys.argv if word not in ("-m", "--multirun") and word.partition("=")[0] not in keys]
    for_hydra = [override for override in overrides["hydra"] if not override.startswith("hydra.mode=")]
    return [*flags, *for_hydra, *overrides["task"], "hydra.mode=RUN"]


class TrialFiles:
    """The order stays after the multirun has ended, so that `berth retry` can run the trial again."""

    def __init__(self, folder: Path, number: int) -> None:
        self._order = folder / f"{number}.order"
        self._outcome = folder / f"{number}.outcome"

    def write_order(self, hydra_context: Any, task_function: Any, config: Any, hydras_state: Any) -> None:
        self._order.write_bytes(_pickling.pack_work((hydra_context, task_function, config, hydras_state)))

    def carry_out(self) -> int:
        """Runs the trial and returns an exit status, so that berth knows of a failure and can retry it."""
        self._outcome.unlink(missing_ok=True)
        # The script is imported under another name. Its logger keeps the name that the user's config knows.
        logging.root.manager.loggerDict["__mp_main__"] = logging.getLogger("__main__")
        hydra_context, task_function, config, hydras_state = _pickling.unpack_work(self._order.read_bytes())
        sys.argv = _arguments_of_a_single_run(config)
        setup_globals()
        Singleton.set_state(hydras_state)
        with open_dict(config):
            config.hydra.job.id = os.environ["BERTH_JOB"]
        outcome = run_job(hydra_context=hydra_context, task_function=task_function, config=config,
                          job_dir_key="hydra.sweep.dir", job_subdir_key="hydra.sweep.subdir")
        failure = None
        if outcome.status is JobStatus.FAILED:
            # Reading `return_value` would raise the exception.
            failure, outcome.return_value = _pickling.pack_failure(outcome._return_value), None
            sys.stdout.flush()
            sys.stderr.write(failure[0])
        draft = self._outcome.with_suffix(".draft")
        draft.write_bytes(_pickling.pack_result((outcome, failure)))
        draft.replace(self._outcome)
        return 1 if failure else 0

    def take_outcome(self) -> Any:
        """Hydra's JobReturn, or None if the trial's function neither returned nor raised."""
        if not self._outcome.exists():
            return None
        outcome, failure = pickle.loads(self._outcome.read_bytes())
        self._outcome.unlink()
        if failure:
            outcome.return_value = _pickling.unpack_failure(*failure)
        return outcome


if __name__ == "__main__":
    sys.exit(TrialFiles(Path(sys.argv[-2]), int(sys.argv[-1])).carry_out())
