"""The process of one call of an Executor. It is run as a script, and so imports nothing of berth's."""

from __future__ import annotations

import os
import pickle
import traceback
from pathlib import Path

# The descriptor of the caller's stderr, and the folder with the order.
EXCHANGE = "BERTH_CALL"
IMPORTS_MAIN = "BERTH_CALL_IMPORTS_MAIN"


def _packed_failure(error: BaseException) -> tuple[str, bytes]:
    try:
        packed = pickle.dumps(error)
        pickle.loads(packed)
    except Exception:
        packed = pickle.dumps(RuntimeError(repr(error)))
    return "".join(traceback.format_exception(type(error), error, error.__traceback__)), packed


def _main() -> None:
    import multiprocessing.spawn  # Only a worker needs it.

    stderr, _, folder = os.environ.pop(EXCHANGE).partition(":")
    os.dup2(int(stderr), 2)
    os.close(int(stderr))
    result: tuple[str | None, bytes]
    try:
        preparation, call = pickle.loads(Path(folder, "order").read_bytes())
        os.environ[IMPORTS_MAIN] = "1"
        multiprocessing.spawn.prepare(preparation)
        del os.environ[IMPORTS_MAIN]
        function, arguments, keywords = pickle.loads(call)
        result = None, pickle.dumps(function(*arguments, **keywords))
    except BaseException as error:
        result = _packed_failure(error)
    # The caller must never find half a result.
    Path(folder, "draft").write_bytes(pickle.dumps(result))
    Path(folder, "draft").rename(Path(folder, "result"))
    raise SystemExit(result[0] is not None)


if __name__ == "__main__":
    _main()
