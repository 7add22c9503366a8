"""The one exception type for faults that users can mend."""

import io
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec

from python_layers.errors import UserError

__all__ = ["UserError", "look_up", "reporting_errors", "require_extra"]


_EXTRAS = {
    "torch": ("torch", "numba", "onnx"),
    "pretrained": ("huggingface_hub", "safetensors", "onnx"),
    "slurm": ("submitit",),
    "tensorboard": ("tensorboardX",),
}


def look_up[T](choices: Mapping[str, T], name: str, what: str) -> T:
    if name not in choices:
        raise UserError(f"unknown {what} {name!r}; choose from {', '.join(choices)}")
    return choices[name]


def require_extra(extra: str, purpose: str) -> None:
    if not all(find_spec(module) for module in _EXTRAS[extra]):
        raise UserError(f"{purpose} needs the '{extra}' extra. In the d2c source folder: pip install '.[{extra}]'")


@contextmanager
def reporting_errors() -> Iterator[None]:
    """The one place where errors that users can mend, and requests to stop, become messages."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    # `kill`, `timeout` and `docker stop` then act as Ctrl-C does: runs snapshot, jobs are cancelled, scratch files go.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
        sys.stdout.flush()
    except UserError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:  # such as `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory")
    except KeyboardInterrupt as stop:
        print(str(stop) or "interrupted", file=sys.stderr)
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, before)
