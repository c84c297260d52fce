"""A launcher for Hydra that runs each trial as a berth job.

    python app.py -m hydra/launcher=berth hydra.launcher.vram=6G lr=0.1,0.01

Hydra imports this file at the start of every program, so the work is in modules that it leaves alone.
"""

from __future__ import annotations

from typing import Any, Sequence

from hydra.core.config_store import ConfigStore
from hydra.plugins.launcher import Launcher
from omegaconf import OmegaConf

_settings = OmegaConf.create({"_target_": f"{__name__}.BerthLauncher", "_convert_": "all", "vram": None})
# Hydra then accepts any other key too. Each is an option of `berth submit`, which refuses those that it does not know.
OmegaConf.set_struct(_settings, False)
ConfigStore.instance().store(group="hydra/launcher", name="berth", node=_settings, provider="berth")


class BerthLauncher(Launcher):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        self._options = options

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        from ._multirun import Multirun

        self._multirun = Multirun(hydra_context, task_function, config, self._options)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[Any]:
        return self._multirun.run_batch(dict(enumerate(job_overrides, initial_job_idx)))
