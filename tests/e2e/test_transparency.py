"""`berth run -- COMMAND` behaves as COMMAND does."""

import os
import re
import signal
import subprocess

import pytest
from harness import PATIENCE, alive, state_of, stays, until
from terminal import PROMPT, interactive_shell, output_of


@pytest.fixture(autouse=True)
def one_gpu(berth):
    berth.with_gpus(24)


@pytest.mark.parametrize("status", [0, 1, 75, 125, 255])
def test_the_exit_status_is_the_commands(berth, status):
    result = berth("run", "--", "sh", "-c", f"echo out; echo err >&2; exit {status}")
    assert (result.returncode, result.stdout, result.stderr) == (status, "out\n", "err\n")


@pytest.mark.parametrize("fatal", [signal.SIGKILL, signal.SIGSEGV, signal.SIGTERM, signal.SIGPIPE])
def test_a_fatal_signal_is_raised_again(berth, fatal):
    assert berth("run", "--", "sh", "-c", f"kill -{fatal.value} $$").returncode == -fatal


def test_arguments_arrive_unchanged(berth):
    words = [b"", b"a b", b"'\"", b"$(id)", b"two\nlines", b"\xff\xfe", b"--vram", b"--", b"--help"]
    assert berth.ok("run", "--", "printf", "%s\\0", *words, text=False) == b"".join(word + b"\0" for word in words)


def test_the_double_dash_may_be_left_out(berth):
    assert berth.ok("run", "--vram=1G", "echo", "--vram", "2G") == "--vram 2G\n"


def test_standard_input_is_left_for_the_command_while_it_waits(berth):
    holder = berth.job().started()
    reader = berth.start("run", "-q", "--", "cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    reader.stdin.write(b"kept\n")
    reader.stdin.flush()
    until(lambda: berth.status()["waiting"])
    holder.finish()
    assert reader.communicate(timeout=PATIENCE)[0] == b"kept\n"


def test_a_pipe_ends_when_the_command_closes_it(berth):
    process = berth.start("run", "--", "sh", "-c", "exec >&-; exec sleep 600", stdout=subprocess.PIPE)
    assert process.stdout.read() == b"" and process.poll() is None


def test_a_closed_pipe_ends_the_command(berth):
    assert berth.shell("berth run -- yes | head -1; echo ${PIPESTATUS[0]}").stdout == "y\n141\n"


@pytest.mark.parametrize("setup", ["", "trap '' INT HUP CHLD;", "exec 7</dev/null;", "exec <&-;", "exec 2>&-;",
                                   "umask 027; ulimit -Sn 321; cd /usr;"])
def test_the_command_inherits_what_it_would_bare(berth, setup):
    for probe in ("grep -E '^(Sig(Blk|Ign)|Umask)' /proc/self/status", "ls /proc/self/fd", "pwd",
                  "grep -v locks /proc/self/limits"):
        bare, wrapped = (berth.shell(f"{setup} {prefix} {probe}") for prefix in ("env", "berth run --"))
        assert wrapped.stdout == bare.stdout != "" and wrapped.returncode == 0


def test_the_command_stays_in_the_callers_group_and_the_keeper_leaves(berth):
    job = berth.job().started()
    assert os.getpgid(job.pid) == os.getpgid(job.front.pid)
    until(lambda: os.getsid(job.keeper) == job.keeper)
    until(lambda: os.readlink(f"/proc/{job.keeper}/fd/2") == "/dev/null")


@pytest.mark.parametrize("name", ["TERM", "HUP", "INT", "USR1", "USR2", "WINCH"])
def test_a_signal_to_berth_reaches_the_command(berth, name):
    script = f"trap 'exit 42' {name}; echo up; while :; do sleep 0.02; done"
    process = berth.start("run", "--", "sh", "-c", script, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"up\n"
    process.send_signal(getattr(signal, "SIG" + name))
    assert process.wait(PATIENCE) == 42


def test_the_jobs_cpu_time_is_counted(berth):
    script = "TIMEFORMAT=%U; time berth run -- python3 -c 'import os\nwhile os.times().user < 0.3: sum(range(9999))'"
    assert float(berth.shell(script).stderr) >= 0.29


def test_ctrl_z_and_fg_with_the_terminal_as_input(berth):
    with interactive_shell(berth) as shell:
        shell.sendline("berth run -- sh -c 'test -t 0 && test -t 1 && echo pid $$; read word; echo got $word; exit 3'")
        shell.expect(r"pid (\d+)")
        pid = int(shell.match.group(1))
        for _ in range(2):
            shell.sendcontrol("z")
            shell.expect_exact(PROMPT)
            assert "Stopped" in shell.before and state_of(pid) == "T"
            assert output_of(shell, "echo $?") == "148"
            shell.sendline("fg")
            until(lambda: state_of(pid) == "S")
        shell.sendline("hello")
        shell.expect_exact("got hello")
        shell.expect_exact(PROMPT)
        assert output_of(shell, "echo $?") == "3"


def test_the_keys_reach_a_command_that_makes_its_own_process_group(berth):
    with interactive_shell(berth) as shell:
        shell.sendline("berth run -- timeout 600 sh -c 'echo pid $$; exec sleep 600'")
        shell.expect(r"pid (\d+)")
        pid = int(shell.match.group(1))
        shell.sendcontrol("z")
        shell.expect_exact(PROMPT)
        until(lambda: state_of(pid) == "T")
        shell.sendline("fg")
        until(lambda: state_of(pid) == "S")
        shell.sendintr()
        shell.expect_exact(PROMPT)
        assert output_of(shell, "echo $?") == "130" and not alive(pid)


def test_a_command_that_ignores_ctrl_z_keeps_the_terminal(berth):
    with interactive_shell(berth) as shell:
        shell.sendline("berth run -- sh -c 'trap \"\" TSTP; echo up; read word; echo got $word'")
        shell.expect_exact("up")
        shell.sendcontrol("z")
        shell.sendline("hello")
        shell.expect_exact(PROMPT)
        assert "got hello" in shell.before and "Stopped" not in shell.before


def test_a_background_command_that_reads_the_terminal_stops_until_fg(berth):
    with interactive_shell(berth) as shell:
        output_of(shell, "berth run -- sh -c 'read word; echo got $word' &")
        until(lambda: "Stopped" in output_of(shell, "jobs"))
        shell.sendline("fg")
        shell.sendline("hello")
        shell.expect_exact("got hello")


def test_a_command_that_is_stopped_and_continued_directly_still_ends(berth):
    with interactive_shell(berth) as shell:
        output_of(shell, "berth run -- sleep 600 &")
        pid = until(lambda: [lease["pid"] for lease in berth.status()["leases"] if lease["pid"]])[0]
        os.kill(pid, signal.SIGSTOP)
        until(lambda: "Stopped" in output_of(shell, "jobs"))
        os.kill(pid, signal.SIGKILL)
        until(lambda: "Killed" in output_of(shell, "jobs"))


def test_a_hang_up_reaches_the_command_when_berth_leads_the_session(berth):
    with interactive_shell(berth) as shell:
        shell.sendline("exec berth run -- sh -c 'echo pid $$; exec sleep 600'")
        shell.expect(r"pid (\d+)")
        pid = int(shell.match.group(1))
        shell.ptyproc.fileobj.close()
        until(lambda: not alive(pid))


@pytest.mark.parametrize("columns", [80, 160])
def test_a_terminal_gets_one_live_line_that_is_erased(berth, columns):
    holder = berth.job("--vram", "20G", name="train.py").started()
    with interactive_shell(berth, columns) as shell:
        shell.sendline("berth run --vram 8G -- echo ran")
        shell.expect(r"\b1s")
        holder.finish()
        shell.expect_exact("ran")
        drawn = shell.before
        assert "\n" not in drawn and drawn.endswith("\r\x1b[K")
        holder = berth.job("--vram", "20G", name="eval.py").started()
        shell.sendline("berth run --vram 8G -- true")
        shell.expect(r"\r([^\r\n]+)\x1b\[K")
        line = shell.match.group(1)
        assert len(line) < columns
        assert re.search(r"8G.*4G avail.*20G reserved.*(#1|place 1 of 1).*0s.*gives up in 1h.*eval\.py", line)


def test_a_log_gets_plain_infrequent_lines(berth):
    holder = berth.job("--vram", "20G").started()
    job = berth.job("--vram", "8G").waiting()
    until(lambda: job.stderr)
    assert stays(lambda: job.stderr.count("\n") == 1, 2.2)
    holder.finish()
    job.started()
    assert re.fullmatch(r"berth: L2 waits for 8G [^\r\x1b\n]*\nberth: L2 starts on GPU 0 after \S+\n", job.stderr)
