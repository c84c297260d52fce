"""Takes the pictures in docs/images, of jobs on the fake driver. scripts/make-screenshots runs it.

With a second argument it also puts the empty, dark, phone-sized and disconnected views in that folder.
"""

import ctypes
import io
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from browsers import Chromium
from conftest import PR_SET_CHILD_SUBREAPER
from fake_driver import GIB
from harness import Berth, until
from PIL import Image, ImageGrab
from views import Top, Web

SECONDS = 90
# Name, request in GiB, GPUs, first second, last second, and GiB in use once it has loaded.
JOBS = [
    ("vllm-llama", 16, "0", 0, None, 15.2), ("embed", 6, "0", 4, 38, 1.7), ("whisper", 6, "0", 46, None, 3.9),
    ("sweep-lr-1", 8, "1", 0, 30, 6.6), ("sweep-lr-2", 8, "1", 6, 54, 6.9), ("sweep-lr-3", 8, "1", 33, None, 6.7),
    ("sweep-lr-4", 8, "1", 58, None, 7.1), ("notebook", 6, "1", 16, None, 1.2),
    ("finetune", 14, "2,3", 10, None, 11.4), ("eval", 4, "2", 22, 62, 4.9), ("render", 6, "3", 28, 50, 5.5),
    ("comfyui", 6, "2", 68, None, 4.4),
    ("pretrain", 20, "0", 66, None, 0), ("sweep-lr-5", 8, "1", 72, None, 0), ("ablation", 8, "1,2", 84, None, 0),
]
FAILURES = {"eval": 1}


class Studio:
    def __init__(self, berth):
        self.berth = berth
        self.samples = berth.folder / "sample"
        self.set_desktop(quns=5)
        probe = ["sh", "-c", f"while cat {self.samples}; do sleep 0.5; done"]
        berth.with_gpus(24, 24, 24, 24).configure(
            f'[gate]\nenabled = true\nprobe = {json.dumps(probe)}\nsample_interval = "1s"\nclear_hold = "0s"\n')
        until(lambda: berth("gate").returncode == 0)
        self.browser = Chromium(berth)
        self.web = Web(berth)
        self.browser.open(self.web.url)
        self.tops = {"top": Top(berth, 110, 33, "1s"), "top-small": Top(berth, 80, 24, "1s"),
                     "top-plain": Top(berth, 80, 24, "1s", NO_COLOR="1")}
        xvfb = subprocess.Popen(["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", "1400x900x24"],
                                stdout=subprocess.PIPE, text=True)
        self.display = ":" + xvfb.stdout.readline().strip()

    def set_desktop(self, quns):
        self.samples.write_text(json.dumps({"quns": quns, "freeMiB": 20000, "util3d": 0}) + "\n")

    def play(self):
        jobs = {}
        (self.berth.folder / "Xorg").symlink_to("/bin/sleep")
        self.berth.driver.hold(subprocess.Popen([self.berth.folder / "Xorg", "600"]).pid, 0, 1.4 * GIB, "G")
        began = time.monotonic()
        for second in range(SECONDS):
            time.sleep(max(began + second - time.monotonic(), 0))
            self.set_desktop(quns=2 if 39 <= second < 45 else 5)
            if second == 74:
                self.berth.ok("submit", "--name", "seeds", "--vram", "12G", "--device", "1", "--array", "1-30", "--", "true")
            if second == 78:
                self.berth.driver.raise_xid(3, 48)
            for name, size, gpus, first, last, use in JOBS:
                if second == first:
                    where = ["--device", gpus, "--gpus", str(len(gpus.split(",")))]
                    jobs[name] = self.berth.job("--vram", f"{size}G", *where, name=name)
                elif second == last:
                    jobs.pop(name).do(f"exit {FAILURES.get(name, 0)}")
                elif name in jobs and jobs[name].has_started:
                    loaded = 1 - math.exp((first - second) / 2.5)
                    for gpu in jobs[name].gpus:
                        jobs[name].allocate(use * GIB * loaded * (0.97 + 0.03 * math.sin(second / 2 + size)), gpu)
                        self.berth.driver.load(jobs[name].pid, gpu, 0 if name == "notebook" else int(2.4 * use) + 14)

    def page(self, width=1280, scheme="light", scale=1):
        self.browser.emulate(width, 300, scheme, scale)
        self.browser.emulate(width, self.browser.each("body", "node.scrollHeight")[0], scheme, scale)
        return Image.open(io.BytesIO(self.browser.driver.get_screenshot_as_png()))

    def terminal(self, name):
        top = self.tops[name]
        size = top.tmux("display", "-p", "#{window_width}x#{window_height}").strip()
        xterm = subprocess.Popen(
            ["xterm", "-display", self.display, "-fa", "DejaVu Sans Mono", "-fs", "12", "-bg", "#14171c", "-fg", "#dfe3e8",
             "-b", "14", "-bw", "0", "-geometry", f"{size}+0+0", "-tn", "xterm-256color",
             "-e", "tmux", "-u", "-S", top.socket, "attach"], env=top.env)
        until(lambda: top.tmux("list-clients"))
        time.sleep(1.5)
        picture = ImageGrab.grab(xdisplay=self.display)
        xterm.terminate()
        return picture.crop(picture.getbbox())

    def all_views(self, folder, state):
        for name in self.tops:
            self.terminal(name).save(folder / f"{name}-{state}.png")
        self.page().save(folder / f"web-{state}.png")
        self.page(scheme="dark").save(folder / f"web-dark-{state}.png")
        self.page(390).save(folder / f"web-phone-{state}.png")


def save_small(picture, path):
    picture.convert("RGB").quantize(255, Image.MAXCOVERAGE, kmeans=3, dither=Image.NONE).save(path, optimize=True)


def main(images, others=None):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory(prefix="berth-") as folder:
        os.chmod(folder, 0o755)
        berth = Berth(folder)
        try:
            studio = Studio(berth)
            if others:
                studio.all_views(others, "empty")
            studio.play()
            studio.tops["top"].press("Tab")
            save_small(studio.terminal("top"), images / "top.png")
            save_small(studio.page(), images / "web.png")
            if others:
                studio.all_views(others, "busy")
                berth.ok("broker", "stop", "--force")
                studio.browser.shows("#trouble", "gone")
                studio.all_views(others, "gone")
        finally:
            berth.close()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
