"""Finds the one line that says why Caffe stopped, and what to do about it."""

import re
import signal

from python_layers.errors import ERROR_MARK

_CAUSES = (
    rf"{ERROR_MARK}(.*)",
    r"\[libprotobuf ERROR [^\]]*\] (.*)",
    r"^(\w*(?:Error|Exception): .*)",
    r"^F(?:\d{4}|\d{8}) [^\]]*\] (.*)",  # glog 0.5 and later may put the year before the date
    r"what\(\): +(.*)",
)
_NO_CODE = "this Caffe has no code for that GPU. Run `d2c setup --cuda` on this machine."
# By words of Caffe's or CUDA's own message.
_EXPLANATIONS = {
    "CPU-only Caffe": "this Caffe is CPU-only. `d2c setup --cuda` builds one for the GPU.",
    "no kernel image": _NO_CODE,
    "invalid device function": _NO_CODE,
    "unsupported toolchain": _NO_CODE,  # only the PTX fits, and the driver is too old to compile it
    "driver version is insufficient": "NVIDIA's driver is missing, or too old for this Caffe's CUDA.",
    "cudaSuccess (2 vs. 0)": "the GPU is out of memory. A smaller batch needs less.",
    "Unknown layer type: Python": "this Caffe has no Python layers. Build it with WITH_PYTHON_LAYER=1.",
}


def _killed_by(number: int, status: int) -> bool:
    """A shell or a container reports a signal as 128 plus its number."""
    return status in (-number, 128 + number)


def cause_of_failure(log: str, status: int) -> str:
    if _killed_by(signal.SIGXFSZ, status) or re.search(r"SerializeToOstream|No space left", log):
        return "it could not write a snapshot; is the disk full?"
    for pattern in _CAUSES:
        if found := re.findall(pattern, log, re.MULTILINE):
            cause = str(found[-1])
            return next((advice for words, advice in _EXPLANATIONS.items() if words in cause), cause)
    if _killed_by(signal.SIGKILL, status):
        return "it was killed, perhaps for lack of memory; a smaller --batch-size needs less"
    return (log.strip().splitlines() or [f"exit status {status}"])[-1]
