"""Runs a program, sends it each signal whose number arrives on standard input, and kills it when that input ends.

A signal to a container's client may never reach the program inside, and a parent that is killed can send none.
A pipe works in both cases. This file is run as a script, and imports nothing of ours.
"""

import os
import signal
import subprocess
import sys
import threading


def _obey(process: "subprocess.Popen[bytes]") -> None:
    # Unbuffered, or Python could not end while this thread waits.
    for number in iter(lambda: os.read(0, 1), b""):
        process.send_signal(number[0])
    process.kill()


def main() -> None:
    # Ctrl-C must reach the program once, through the pipe. A new session would do too, but would escape `nice`.
    if os.getpgrp() != os.getpid():
        os.setpgrp()
    process = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # Whoever ends us must not leave the program running.
    signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    threading.Thread(target=_obey, args=(process,), daemon=True).start()
    status = process.wait()
    sys.exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main()
