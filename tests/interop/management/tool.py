"""What the tools' stories share: the broker at HTTP_URL, and a way to run a program."""

import os
import subprocess
import time
from collections.abc import Callable
from urllib.parse import urlsplit

PATIENCE_SECONDS = 60
BROKER = urlsplit(os.environ["HTTP_URL"])


def run(*command: str, succeeds: bool = True, stdin: str = "") -> str:
    """Return all that the command printed."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    output = done.stdout + done.stderr
    assert (done.returncode == 0) == succeeds, f"{command} exited with {done.returncode}: {output}"
    return output


def eventually(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
