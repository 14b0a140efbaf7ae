"""Tests and times tutti on a real GPU. One card is enough.

  scripts/test-gpu [STAGE...]              builds here, and runs
  scripts/test-gpu --pack DIR              only builds, into DIR, and needs no GPU
  scripts/test-gpu --from DIR [STAGE...]   runs what --pack built, with no network and none of the build's packages

A run with --from ends within nine minutes, and prints the command for the stages that did not fit, or were cut short.
The status is 0 if every case passed, 1 if any failed, and 3 if none failed but some could not run, as on one card.
"""

import argparse
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from machine import Machine, count_cards
from pack import ROOT, CannotPack, Pack, oldest_pytorch
from results import Results
from schedule import run_stages
from stages import STAGES, Stage

BUILD = ROOT / "build-gpu"
SECONDS_WHEN_BORROWED = 525  # which leaves time to end the last cases
SECONDS_AT_HOME = 3600


def stage_named(word: str) -> Stage:
    for number, stage in enumerate(STAGES, 1):
        if word in (stage.name, str(number)):
            return stage
    raise argparse.ArgumentTypeError(f'"{word}" is none of {", ".join(stage.name for stage in STAGES)}')


def parse() -> argparse.Namespace:
    listed = "".join(f"\n  {number}  {stage.name:12} {stage.about}" for number, stage in enumerate(STAGES, 1))
    parser = argparse.ArgumentParser(
        "scripts/test-gpu",
        description=__doc__,
        epilog=f"stages:{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--pack", type=Path, metavar="DIR", help="CUDAARCHS picks the architectures of a fresh build")
    mode.add_argument("--from", type=Path, metavar="DIR", dest="packed")
    parser.add_argument("--python", type=Path, help="pack the backend for this one's PyTorch (2.11 on Python 3.12)")
    parser.add_argument("--results", type=Path, metavar="DIR", default=BUILD / "results", help="(build-gpu/results)")
    parser.add_argument("stages", nargs="*", type=stage_named, metavar="STAGE", help="by name or number (all)")
    options = parser.parse_intermixed_args()
    if options.pack and options.stages:
        parser.error("a pack holds every stage; name them with --from")
    if options.python and not options.pack:
        parser.error("--python goes with --pack; a run takes the python3 on the PATH")
    return options


def run(pack: Pack, stages: list[Stage], folder: Path, seconds: float) -> int:
    machine = Machine(pack)
    results = Results(folder, machine.describe())
    left = run_stages(stages, machine, results, seconds)
    status = results.conclude()
    if left:
        rest = [
            "scripts/test-gpu",
            "--from",
            str(pack.folder),
            "--results",
            str(folder),
            *(stage.name for stage in left),
        ]
        results.say(f"Still to run: {shlex.join(rest)}")
    return status or (3 if left else 0)


def main() -> int:
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stages = options.stages or STAGES
    if options.pack:
        pack = Pack.build(options.pack)
        pack.add_backend(options.python or oldest_pytorch())
        print(f"{pack.check_size()} On the machine with the GPU, run: scripts/test-gpu --from {options.pack}")
        return 0
    if options.packed:
        return run(Pack.open(options.packed), stages, options.results, SECONDS_WHEN_BORROWED)
    if count_cards() == 0 and any(stage.name != "host" for stage in stages):
        sys.exit("test-gpu: there is no GPU to use: nvidia-smi lists none. To build for another machine, use --pack.")
    return run(Pack.build(BUILD / "pack"), stages, options.results, SECONDS_AT_HOME)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (CannotPack, OSError, subprocess.SubprocessError) as failure:
        sys.exit(f"test-gpu: {failure}")
    except KeyboardInterrupt:
        sys.exit("test-gpu: interrupted")
