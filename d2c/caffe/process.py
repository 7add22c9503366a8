"""One of Caffe's programs as a process that takes our signals and never outlives us, even in a container."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from d2c.caffe.runtime import LAYERS, Runtime


class SupervisedProcess:
    """With `capture`, both of the program's output streams can be read from `output`."""

    def __init__(
        self,
        runtime: Runtime,
        arguments: Sequence[str],
        layer_folders: Sequence[Path],
        folder: Path,
        variables: Mapping[str, str] | None = None,
        capture: bool = True,
    ) -> None:
        supervisor = [runtime.python, "-I", "-S", str(LAYERS / "supervisor.py")]
        self._process = subprocess.Popen(
            runtime.command([*supervisor, *arguments], layer_folders, folder, variables),
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if capture else None,
            stderr=subprocess.STDOUT if capture else None,
            start_new_session=bool(runtime.prefix),  # or Ctrl-C would end a container's client
        )
        self._orders = cast(IO[bytes], self._process.stdin)
        self.output = cast(IO[bytes], self._process.stdout)

    def send_signal(self, number: int) -> None:
        """Safe in a signal handler, and after the program has ended."""
        if not self._orders.closed:
            with suppress(BrokenPipeError):
                os.write(self._orders.fileno(), bytes([number]))

    def wait(self) -> int:
        return self._process.wait()

    def close(self) -> None:
        """Kills the program if it still runs, and returns once it has ended."""
        self._process.communicate()
