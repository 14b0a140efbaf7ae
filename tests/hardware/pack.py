"""A folder with all that can be built ahead. It runs from any path, wherever libc and libstdc++ are no older."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ["tutti", "tutti-tests-on-gpu", "tutti-gpu-gradients", "tutti-bench-gpu", "tutti-bench-collectives"]
MOST_MIB = 64  # with the source tree, which travels too

# The machine's own: its C and C++ runtimes, the driver, and NCCL, which is several times the size of a pack.
STAYS_BEHIND = re.compile(r"lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+|cuda|nccl)\.so")
# Open MPI's plug-ins for other hosts, which would bring those networks' libraries, or look for ssh.
FOR_OTHER_HOSTS = re.compile(r"_(ofi|ucx|uct|psm2?|openib|rsh|slurm)\.so")

# What a build of the backend fits, found without the seconds that importing PyTorch takes.
PRINT_BACKEND_TAG = (
    "import sys; from importlib import metadata; "
    "print(sys.implementation.cache_tag, metadata.version('torch').partition('+')[0], sep='-torch-')"
)


class CannotPack(Exception):
    pass


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, text=True, stdout=subprocess.PIPE, timeout=60).stdout.strip()


def backend_tag(python: Path) -> str:
    """Empty if that Python has no PyTorch."""
    return subprocess.run([python, "-c", PRINT_BACKEND_TAG], capture_output=True, text=True, timeout=60).stdout.strip()


def oldest_pytorch() -> Path:
    """The Python of an environment that is made if it is missing, and that CI shares."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    folder = Path(os.environ.get("PYTORCH_ENVIRONMENTS", cache / "tutti")) / "oldest"
    subprocess.run([ROOT / "scripts/install-pytorch", "oldest", folder], check=True)
    return folder / "bin/python"


@dataclass(frozen=True)
class Pack:
    folder: Path

    @classmethod
    def open(cls, folder: Path) -> "Pack":
        pack = cls(folder.resolve())
        for needed in [pack.origin, *map(pack.program, PROGRAMS)]:
            if not needed.exists():
                raise CannotPack(f"there is no {needed}. Make the folder with --pack.")
        return pack

    @classmethod
    def build(cls, folder: Path) -> "Pack":
        pack = cls(folder.resolve())
        if folder.exists() and any(folder.iterdir()) and not pack.origin.exists():
            raise CannotPack(f"{folder} holds something other than a pack. Name a new folder.")
        targets = ["tutti-command", *PROGRAMS[1:]]
        subprocess.run([ROOT / "scripts/install-packages", "gpu"], check=True)
        subprocess.run(
            [ROOT / "scripts/configure", *(f"-DTUTTI_{on}=ON" for on in ("CUDA", "BUILD_TESTS", "BUILD_BENCH"))],
            check=True,
        )
        subprocess.run(["cmake", "--build", ROOT / "build", f"-j{os.cpu_count()}", "--target", *targets], check=True)

        for part in ("bin", "lib", "python", "share"):
            shutil.rmtree(pack.folder / part, ignore_errors=True)
        pack.folder.mkdir(parents=True, exist_ok=True)
        commit = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True)
        pack.origin.write_text(commit.stdout.strip() or "unknown")
        for name in PROGRAMS:
            pack._add(ROOT / "build/bin" / name, pack.program(name))
        if ip := shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin"):
            pack._add(Path(ip), pack.program("ip"))  # for the tests' network namespaces
        if orterun := shutil.which("orterun"):
            pack._add_open_mpi(Path(orterun))
        return pack

    @property
    def origin(self) -> Path:
        """Names the commit, and marks the folder as a pack."""
        return self.folder / "tutti-commit.txt"

    def program(self, name: str) -> Path:
        return self.folder / "bin" / name

    def backend(self, tag: str) -> Path:
        return self.folder / "python" / tag

    def backend_command(self, python: Path) -> list[str]:
        """Builds the backend for that Python's PyTorch, with no network."""
        tag = backend_tag(python)
        return [
            *[str(python), "-m", "pip", "install", "--verbose", "--no-build-isolation", "--no-deps", "--no-index"],
            *["--no-compile", "--target", str(self.backend(tag)), str(ROOT)],
            *[f"--config-settings=build-dir=build-python/{tag}", "--config-settings=cmake.define.TUTTI_CUDA=ON"],
        ]

    def add_backend(self, python: Path) -> None:
        if not backend_tag(python):
            raise CannotPack(f"{python} has no PyTorch. scripts/install-pytorch makes an environment.")
        subprocess.run(self.backend_command(python), check=True, env={**os.environ, "PIP_ROOT_USER_ACTION": "ignore"})

    def open_mpi_variables(self) -> dict[str, str]:
        return {
            "OPAL_PREFIX": str(self.folder),
            "OPAL_PKGLIBDIR": str(self.folder / "lib/openmpi"),
            "OPAL_PKGDATADIR": str(self.folder / "share/openmpi"),
            "PMIX_MCA_pcompress_base_silence_warning": "1",  # of a plug-in that one host does without
        }

    def check_size(self) -> str:
        tree = [ROOT / name for name in output_of("git", "ls-files", "-z").split("\0")]
        own, source = (
            sum(each.stat().st_size for each in files if each.is_file()) / (1 << 20)
            for files in (self.folder.rglob("*"), tree)
        )
        sizes = f"The pack holds {own:.1f} MiB, and the source tree {source:.1f}."
        if own + source >= MOST_MIB:
            raise CannotPack(f"{sizes} The limit is {MOST_MIB}. Delete build/, and name fewer CUDAARCHS.")
        return sizes

    def _add_open_mpi(self, orterun: Path) -> None:
        """Release 4, whose launcher is one program."""
        plugins, texts = (
            Path(output_of("ompi_info", "--parsable", "--path", name).split(":", 2)[2])
            for name in ("pkglibdir", "pkgdatadir")
        )
        self._add(orterun, self.program("mpirun"))
        for plugin in plugins.glob("mca_*.so"):
            if not FOR_OTHER_HOSTS.search(plugin.name):
                self._add(plugin, self.folder / "lib/openmpi" / plugin.name)
        (self.folder / "share/openmpi").mkdir(parents=True)
        for text in texts.glob("help-*.txt"):
            shutil.copy(text, self.folder / "share/openmpi")

    def _add(self, binary: Path, copy: Path) -> None:
        """With its libraries. They are found by a path in each file, so that the machine's programs never take them."""
        libraries = self.folder / "lib"
        needs = re.findall(r"(\S+) => (/.*) \(0x", output_of("ldd", binary))
        wanted = {libraries / name: Path(path) for name, path in needs if not STAYS_BEHIND.match(name)}
        for target, source in {copy: binary, **wanted}.items():
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                output_of("strip", "--strip-unneeded", "-o", target, source)
                output_of("patchelf", "--set-rpath", f"$ORIGIN/{os.path.relpath(libraries, target.parent)}", target)
