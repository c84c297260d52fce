"""scripts/test-gpu is for real cards. Here it runs against the fake driver, so that it works when one is at hand."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from fake_driver import MIB
from harness import BERTH

ROOT = Path(__file__).parents[2]


def run_script(berth, *arguments, root=ROOT):
    return subprocess.run([root / "scripts/test-gpu", *arguments], env={**berth.env, "PYTHON": sys.executable},
                          cwd=berth.folder, capture_output=True, text=True)


def titles(outcome, result):
    return re.findall(rf"(?m)^{outcome} +(\S.*?)  ", result.stdout)


def checkout_with(berth, package_script):
    """A copy of the script with an empty dist/, and a stand-in for scripts/package, which takes minutes."""
    root = berth.folder / "checkout"
    shutil.copytree(ROOT / "tests/gpu", root / "tests/gpu")
    (root / "dist").mkdir()
    (root / "scripts").mkdir()
    shutil.copy(ROOT / "scripts/test-gpu", root / "scripts")
    (root / "scripts/package").write_text(f"#!/bin/sh\n{package_script}\n")
    (root / "scripts/package").chmod(0o755)
    return root


def test_every_case_that_needs_only_the_driver_passes(berth):
    berth.with_gpus(24, cuda_context=620 * MIB).driver.set_driver(version="580.65.06")
    result = run_script(berth, "--berth", BERTH)
    # On a busy host, the fake driver's times say nothing about the guard.
    failed = ["cuda: timing"] if "the guard is too slow" in result.stdout else []
    assert titles("FAILED", result) == failed and result.returncode == len(failed), result.stdout + result.stderr
    assert re.search(r"synchronising took [\d.]+ us \([\d.]+ with --no-cap\)", result.stdout)
    assert (berth.folder / "gpu-report.txt").read_text() == result.stdout and "NVIDIA driver 580.65.06" in result.stdout
    passed, skipped = titles("passed", result), titles("skipped", result)
    assert {"doctor --gpu", "cuda: guard", "cuda: greedy beside a lease", "cuda: kill runner"} <= set(passed)
    assert not [title for title in skipped if title.startswith("cuda:")], result.stdout
    assert {"torch: triton", "jax: guard", "cupy: guard", "static cudart: guard"} <= set(skipped)


def test_it_fails_on_a_broken_card(berth):
    berth.with_gpus(24, cuda_error=999)
    result = run_script(berth, "--berth", BERTH, "--only", "cancel")
    assert result.returncode == 1 and "0 passed, 2 FAILED" in result.stdout and "failed with 999" in result.stdout


def test_it_honours_the_leases_on_the_board_that_it_is_given(berth):
    berth.with_gpus(24).job("--vram", "24G").started()
    result = run_script(berth, "--berth", BERTH, "--only", "cancel")
    assert "set-up" in titles("FAILED", result), result.stdout


def test_it_builds_the_tarball_and_goes_on_after_an_unexpected_error(berth):
    program = berth.with_gpus(24).folder / "staged/bin/berth"
    program.parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\n[ "$1" = doctor ] && exec echo "not JSON"\nexec "{BERTH}" "$@"\n')
    program.chmod(0o755)
    root = checkout_with(berth, '[ "$1" = --portable ] && tar -czf checkout/dist/berth-1-portable-x.tar.gz staged')
    result = run_script(berth, "--only", "kill job", root=root)
    assert result.returncode == 1 and "unexpected JSONDecodeError" in result.stdout, result.stdout + result.stderr
    assert titles("FAILED", result) == ["doctor --gpu"] and titles("passed", result) == ["cuda: kill job"]


def test_it_says_what_to_do_where_it_cannot_build_the_tarball(berth):
    result = run_script(berth, root=checkout_with(berth, "exit 2"))
    assert result.returncode == 1 and "--prepare" in result.stderr and "Traceback" not in result.stderr
