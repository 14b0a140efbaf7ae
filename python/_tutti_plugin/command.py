"""The `tutti` command, without the import of torch that the package would cost."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parents[1] / "tutti/lib/tutti"
    if not program.exists():
        sys.exit("tutti: `pip install .` leaves out the command. Install the wheel from scripts/build-wheel.")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(program, sys.argv)  # with its own name, which may be that of a program of nccl-tests
