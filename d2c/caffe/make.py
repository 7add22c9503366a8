"""Runs Caffe's own Makefile so that a build can be killed at any moment and taken up again."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from tqdm import tqdm

from d2c.errors import UserError

SETTINGS = Path(__file__).with_name("Makefile.config")
OUTPUT = ".build_release"
_PROTO_OBJECT = f"{OUTPUT}/src/caffe/proto/caffe.pb.o"


class Make:
    def __init__(self, source: Path, cuda_flags: str, jobs: int, lock: IO[bytes]) -> None:
        self.source, self.cuda_flags, self.jobs, self.lock = source, cuda_flags, jobs, lock
        self.log = source / "build.log"

    def objects(self, tools: Sequence[str]) -> dict[str, str]:
        """The object files of the library and of `tools`, by the line that the Makefile prints for each."""
        objects = {f"CXX {_PROTO_OBJECT.removesuffix('.o')}.cc": _PROTO_OBJECT}
        objects |= {f"CXX tools/{tool}.cpp": f"{OUTPUT}/tools/{tool}.o" for tool in tools}
        for compiler, suffix, folder in (("NVCC", ".cu", f"{OUTPUT}/cuda"), ("CXX", ".cpp", OUTPUT)):
            for path in sorted((self.source / "src/caffe").rglob(f"*{suffix}")):
                if not path.name.startswith("test_"):
                    name = path.relative_to(self.source)
                    objects[f"{compiler} {name}"] = f"{folder}/{name.with_suffix('.o')}"
        return objects

    def _mark(self, name: str) -> Path:
        """A killed compiler can leave half an object. This file says that one is whole."""
        return self.source / f"{name}.done"

    def _is_done(self, name: str) -> bool:
        return self._mark(name).exists() and (self.source / name).exists()

    def _discard_doubtful(self, objects: Sequence[str]) -> None:
        """make goes by times alone: it would keep a half-written file, or one compiled for other GPUs."""
        output, flags_file = self.source / OUTPUT, self.source / "cuda-flags"
        if not self._is_done(_PROTO_OBJECT):  # so the generated headers, which all else includes, may be cut short
            shutil.rmtree(output, ignore_errors=True)
        if not flags_file.exists() or flags_file.read_text() != self.cuda_flags:
            shutil.rmtree(output / "cuda", ignore_errors=True)
            flags_file.write_text(self.cuda_flags)
        for name in objects:
            if not self._is_done(name):
                self._mark(name).unlink(missing_ok=True)
                (self.source / name).unlink(missing_ok=True)
                (self.source / name).with_suffix(".d").unlink(missing_ok=True)
        # What is linked or generated last has no mark, and is quickly made again.
        for pattern in (f"{OUTPUT}/lib/*", f"{OUTPUT}/tools/*.bin", "python/caffe/*.so", "python/caffe/proto/*.py"):
            for path in self.source.glob(pattern):
                path.unlink()

    def _run(self, goals: Sequence[str], on_line: Callable[[str], None] = lambda line: None) -> None:
        """make holds back the lines of each target until that target has been made."""
        # The user's own CXXFLAGS, CPATH, MAKEFLAGS or active conda must not reach a pinned build.
        environment = {name: os.environ[name] for name in ("HOME", "TMPDIR") if name in os.environ}
        environment |= {"PATH": f"{self.source.parent / 'bin'}{os.pathsep}{os.defpath}", "LC_ALL": "C"}
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                ["make", "--output-sync=target", f"-j{self.jobs}", f"CUDA_ARCH={self.cuda_flags}", *goals],
                cwd=self.source,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                pass_fds=[self.lock.fileno()],  # if we are killed, the next set-up waits for the last compiler
            )
            try:
                for line in cast(IO[bytes], process.stdout):
                    log.write(line)
                    on_line(line.decode(errors="replace").strip())
                process.wait()
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.communicate()
        if process.returncode:
            raise UserError(f"building Caffe failed: {self._first_error()} (log: {self.log})")

    def _first_error(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines()
        # A compiler's own words say more than make's.
        errors = (line for sign in ("error:", "error :", "fatal", "***") for line in lines if sign in line)
        return next(errors, "make was stopped")

    def build(self, tools: Sequence[str]) -> None:
        """The library, pycaffe and `tools`."""
        objects = self.objects(tools)
        self._discard_doubtful(list(objects.values()))
        shutil.copyfile(SETTINGS, self.source / SETTINGS.name)
        self.log.unlink(missing_ok=True)
        done = sum(self._is_done(name) for name in objects.values())
        # Into a log file, a line now and then; on a terminal, a live bar.
        pace = 0.2 if sys.stderr.isatty() else 30
        with tqdm(desc="compiling", total=len(objects) + 1, initial=done, unit="file", mininterval=pace) as bar:

            def mark_done(line: str) -> None:
                if line in objects:
                    self._mark(objects[line]).touch()
                    bar.update()

            self._run(list(objects.values()), mark_done)
            bar.set_description("linking")
            self._run(["pycaffe", *(f"{OUTPUT}/tools/{tool}.bin" for tool in tools)])
            bar.update()
