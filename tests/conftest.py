import ctypes
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from harness import Berth

PR_SET_CHILD_SUBREAPER = 36


@pytest.fixture
def berth():
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A test run that was started in the background ignores these, and so would every job.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    # Not tmp_path, which is too long for a socket's address and closed to other users.
    folder = Path(tempfile.mkdtemp(prefix="berth-test-"))
    folder.chmod(0o755)
    instance = Berth(folder)
    yield instance
    crashed = instance.close()
    text = "".join(log.read_text() for log in (instance.home / "broker.log", instance.home / "queue/runner.log")
                   if log.exists())
    reports = [report.read_text() for report in folder.glob("sanitizer.*")]
    shutil.rmtree(folder)
    print(text)
    unexpected = [line for line in text.splitlines() if "broker failed" in line or "runner failed" in line]
    assert not unexpected and not crashed and not reports
