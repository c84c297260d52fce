"""The completions, with the Tab key in the real shells."""

import re
from pathlib import Path

import pexpect
import pytest
from harness import PATIENCE

SCRIPTS = Path(__file__).parents[2] / "packaging/help"
# Each gives Ctrl-T the job of printing the line as it stands, and clearing it.
SHELLS = {
    "bash": (["--norc", "--noprofile"],
             f"source /usr/share/bash-completion/bash_completion; source {SCRIPTS}/berth.bash; PS1=ready':'; "
             """bind -x '"\\C-t": printf "<%s>%s\\n" "$READLINE_LINE" end; READLINE_LINE='"""),
    "zsh": (["--no-rcs"],
            f"cp {SCRIPTS}/berth.zsh _berth; fpath=($PWD $fpath); autoload compinit; compinit -u -D; PS1=ready':'; "
            """show() { printf "<%s>%s\\n" "$BUFFER" end; BUFFER= }; zle -N show; bindkey -e; bindkey '^T' show"""),
    "fish": (["--private"],
             f"source {SCRIPTS}/berth.fish; set fish_autosuggestion_enabled 0; function fish_prompt; echo ready':'; end; "
             """bind \\ct 'printf "<%s>%s\\n" (commandline) end; commandline ""'"""),
}
LINES = {
    "berth doc": "berth doctor",
    "berth help doc": "berth help doctor",
    "berth run --vr": "berth run --vram",
    "berth doctor --j": "berth doctor --json",
    "berth broker sto": "berth broker stop",
    "berth slurm he": "berth slurm health",
    "berth slurm health --d": "berth slurm health --dry-run",
    "berth gate f": "berth gate feed",
    "berth device drain sp": "berth device drain spare",
    "berth run --device=sp": "berth run --device=spare",
    "berth run --visible-as u": "berth run --visible-as uuid",
    "berth replay train": "berth replay train.py",
    "berth replay --policy gr": "berth replay --policy greedy",
    "berth logs -f ": "berth logs -f 1",
    "berth submit --after ": "berth submit --after 1",
    "berth submit --array 1-9%2 sha256su": "berth submit --array 1-9%2 sha256sum",
    "berth release ": "berth release L1",
    "berth cancel --no-wait L": "berth cancel --no-wait L1",
    "berth run --time-limit 01:30:00 -q sha256su": "berth run --time-limit 01:30:00 -q sha256sum",
    "berth run --vram 8G -- cat train": "berth run --vram 8G -- cat train.py",
    "berth run -- berth status --j": "berth run -- berth status --json",
    "berth run --name doc": "berth run --name doc",
    "berth '$(touch ran)' --j": "berth '$(touch ran)' --j",
}


@pytest.mark.parametrize("name", SHELLS)
def test_tab(berth, name):
    berth.with_pools(main="1G", spare="1G").ok("reserve", "--vram", "1M")
    berth.ok("wait", berth.ok("submit", "--vram", "1M", "--", "true").strip())
    (berth.folder / "train.py").touch()
    options, setup = SHELLS[name]
    # Else fish starts to make completions from every man page.
    (berth.folder / ".local/share/fish/generated_completions").mkdir(parents=True)
    shell = pexpect.spawn(name, options, env={**berth.env, "HOME": str(berth.folder), "TERM": "xterm"}, cwd=berth.folder,
                          encoding="utf-8", timeout=PATIENCE, dimensions=(50, 400))
    shell.delaybeforesend = None
    shell.sendline(setup)
    shell.expect_exact("ready:")
    completed = {}
    for typed in LINES:
        shell.send(f"{typed}\t\x14")
        shell.expect(re.compile(r"<(berth[^<>]*)>end"))
        completed[typed] = shell.match.group(1).rstrip()
    shell.close(force=True)
    assert completed == LINES
    assert not (berth.folder / "ran").exists()
