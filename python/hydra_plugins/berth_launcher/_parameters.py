"""Makes the trials' overrides the parameters of their jobs, so that `berth jobs` shows them and chooses by them."""

from __future__ import annotations

import csv
import re
from pathlib import Path
from typing import Mapping, Sequence

from hydra.core.utils import filter_overrides

TRIAL_NUMBER = "hydra.job.num"
# The trial takes its values from its config. So an override that berth would refuse as a parameter is only not shown.
_BERTHS_OWN = ("port", "devices", "array_index", "job")
_MAX_PARAMETERS = 64
_MAX_NAME_CHARACTERS = 64
_MAX_VALUE_CHARACTERS = 1000


def _as_parameters(overrides: Sequence[str]) -> dict[str, str]:
    """`+model/head=big` becomes the parameter `model_head`."""
    pairs = (override.partition("=") for override in filter_overrides(overrides) if not override.startswith("~"))
    return {re.sub(r"[^\w.-]|^(?=[\d.-])", "_", key.lstrip("+"), flags=re.ASCII)[:_MAX_NAME_CHARACTERS]:
            value[:_MAX_VALUE_CHARACTERS] for key, _, value in pairs}


def write_parameter_file(path: Path, trials: Mapping[int, Sequence[str]]) -> None:
    rows = [{TRIAL_NUMBER: str(number), **_as_parameters(overrides)} for number, overrides in trials.items()]
    # Each parameter is also a variable, in whose name case and punctuation are lost.
    by_variable: dict[str, str] = {}
    for name in (name for row in rows for name in row if name.lower() not in _BERTHS_OWN):
        by_variable.setdefault(re.sub("[.-]", "_", name.lower()), name)
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.DictWriter(file, list(by_variable.values())[:_MAX_PARAMETERS], extrasaction="ignore",
                                quoting=csv.QUOTE_ALL)
        writer.writeheader()
        writer.writerows(rows)
