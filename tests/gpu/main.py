"""Runs `berth doctor --gpu` and the cases of cases.py on a real card, and writes a report."""

import argparse
import importlib.util
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cases
from rig import GIB, Failure, Rig

ROOT = Path(__file__).resolve().parents[2]
# The rest of the 8 minutes is for ending the jobs and for the report.
SECONDS_FOR_CASES = 420
# "cuda" is the driver's own API, which is always there.
FRAMEWORKS = ["torch", "jax", "cupy", "cuda"]


class Report:
    def __init__(self, path):
        self.path = path
        self.counts = {"passed": 0, "FAILED": 0, "skipped": 0}
        path.write_text("")

    def line(self, text=""):
        print(text, flush=True)
        with self.path.open("a") as file:
            file.write(text + "\n")

    def result(self, outcome, title, detail):
        self.counts[outcome] += 1
        self.line("{:8} {:24} {}".format(outcome, title, detail))


def parse_options():
    parser = argparse.ArgumentParser(prog="scripts/test-gpu", description=__doc__)
    parser.add_argument("--berth", metavar="PROGRAM", type=Path, help="test this one, not the portable tarball in dist/")
    parser.add_argument("--report", metavar="FILE", type=Path, default=Path("gpu-report.txt"),
                        help="where to write the report (default: %(default)s)")
    parser.add_argument("--only", metavar="TEXT", default="", help="run only the cases whose titles hold this text")
    return parser.parse_args()


def unpack_portable_build(folder):
    tarballs = sorted(ROOT.glob("dist/berth-*-portable-*.tar.gz"), key=os.path.getmtime)
    if not tarballs:
        sys.exit("test-gpu: dist/ has no portable tarball; copy in one from `scripts/package --portable`, or use --berth")
    subprocess.run(["tar", "-xf", str(tarballs[-1]), "--strip-components=1", "-C", str(folder)], check=True)
    return folder / "bin/berth"


def why_missing(framework):
    """Empty if this Python has it with CUDA. PyTorch is not imported, as that takes seconds."""
    if framework == "cuda":
        return ""
    found = importlib.util.find_spec(framework)
    if not found:
        return "it is not installed for " + sys.executable
    if framework == "torch" and not Path(found.origin).with_name("lib").joinpath("libtorch_cuda.so").exists():
        return "it is built without CUDA"
    if framework == "jax" and not importlib.util.find_spec("jax_plugins"):
        return "it has no CUDA plugin"
    return ""


def run_doctor(rig, report):
    findings = json.loads(rig.berth("doctor", "--gpu", "--json").stdout)["findings"]
    shown = [one for one in findings if one["topic"] in ("driver", "devices", "gpu") or one["level"] != "ok"]
    for finding in shown:
        report.line("  {level:8} {message}".format(**finding))
    has_run = any("CUDA took" in one["message"] for one in findings)
    is_well = has_run and all(one["level"] != "problem" for one in findings)
    report.result("passed" if is_well else "FAILED", "doctor --gpu", "")


def run_case(rig, report, case, framework, title):
    began = time.monotonic()
    if began >= rig.deadline:
        return report.result("FAILED", title, "there was no time left for it; run it with --only")
    try:
        outcome, detail = "passed", case(rig, framework)
    except (Failure, subprocess.TimeoutExpired) as failure:
        outcome, detail = "FAILED", str(failure)
    report.result(outcome, title, "{:.1f} s: {}".format(time.monotonic() - began, detail))
    rig.clear()


def run_all(rig, report, only):
    report.line("{}, on Linux {} with {}".format(rig.ok("--version"), platform.release(), " ".join(platform.libc_ver())))
    run_doctor(rig, report)
    rig.choose_card()
    report.line("The jobs run on GPU {0[index]}, {0[name]}, with {1:.1f}G free.".format(rig.card, rig.share(1) / GIB))
    installed = []
    for framework in FRAMEWORKS:
        why = why_missing(framework)
        if why:
            report.result("skipped", framework, why)
        else:
            installed.append(framework)
    planned = [(case, "torch") for case in cases.FOR_TORCH if "torch" in installed]
    planned += [(case, framework) for framework in installed for case in cases.FOR_EACH_FRAMEWORK]
    for case, framework in planned + [(case, installed[0]) for case in cases.ONCE]:
        title = "{}: {}".format(framework, case.__name__.replace("_", " "))
        if only in title:
            run_case(rig, report, case, framework, title)


def main():
    options = parse_options()
    began = time.monotonic()
    report = Report(options.report)
    with tempfile.TemporaryDirectory(prefix="berth-gpu-") as name:
        folder = Path(name)
        rig = Rig(
            options.berth.resolve() if options.berth else unpack_portable_build(folder),
            folder,
            began + SECONDS_FOR_CASES,
        )
        try:
            run_all(rig, report, options.only)
        except (Failure, subprocess.TimeoutExpired) as failure:
            report.result("FAILED", "set-up", str(failure))
        finally:
            rig.close()
    summary = ", ".join("{} {}".format(count, outcome) for outcome, count in report.counts.items())
    report.line("{}, in {:.0f} s. This report is in {}.".format(summary, time.monotonic() - began, options.report))
    sys.exit(1 if report.counts["FAILED"] else 0)


if __name__ == "__main__":
    main()
