"""The `caffe` command: checks the call, chooses the device, sets up the environment and becomes the stock binary."""

import os
import signal
import sys
from contextlib import closing
from pathlib import Path
from typing import NoReturn

from d2c.caffe.plain.flags import Call, check_call, parse_call
from d2c.caffe.plain.plan import Plan, say
from d2c.caffe.plain.scoring import prepare_scoring, read_model_flag
from d2c.caffe.plain.training import Training
from d2c.caffe.process import SupervisedProcess
from d2c.caffe.runtime import Runtime, find_runtime
from d2c.caffe.schema import Message
from d2c.devices import CPU
from d2c.errors import UserError


def _settle_device(runtime: Runtime, call: Call, net: Message, solver: Message | None = None) -> None:
    """Leaves -gpu in the call if a GPU is to be used, and says which."""
    gpus = call.flags.get("gpu")
    if gpus == "all" and runtime.gpu_count() <= 1:
        gpus = "0"
    if gpus and not gpus.isdecimal():
        if any(layer.type == "Python" for layer in net.layer):
            raise UserError(f"-gpu {gpus}: name one GPU, as Caffe cannot spread a net with Python layers over several")
        say(f"using {runtime.description} on GPUs {gpus}")
        return
    asked = int(gpus) if gpus else None
    device = runtime.choose_device(CPU if call.cpu else asked, solver)
    if device != CPU:
        call.flags["gpu"] = str(device)
    say(f"using {runtime.describe(device)}")


def _become_caffe(runtime: Runtime, call: Call, plan: Plan) -> NoReturn:
    arguments = [runtime.program("caffe"), *call.words()]
    if not runtime.prefix:
        command = runtime.command(arguments, [plan.layer_folder], variables=plan.variables)
        os.execvp(command[0], command)
    # We stay, to carry signals into the container and to end the training there if we are killed.
    process = SupervisedProcess(runtime, arguments, [plan.layer_folder], plan.home, plan.variables, capture=False)
    with closing(process):
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, lambda number, frame: process.send_signal(number))
        sys.exit(process.wait())


def _launch(call: Call) -> NoReturn:
    runtime = find_runtime()
    if call.command is None:
        _become_caffe(runtime, call, Plan(Path.cwd(), Path.cwd()))
    check_call(call, call.command)
    if call.command == "train":
        training = Training(call)
        _settle_device(runtime, call, training.net, training.solver)
        _become_caffe(runtime, call, training.prepare(on_cpu="gpu" not in call.flags))
    net = read_model_flag(call)
    _settle_device(runtime, call, net)
    _become_caffe(runtime, call, prepare_scoring(call, net))


def main() -> None:
    try:
        _launch(parse_call(sys.argv[1:]))
    except UserError as error:
        sys.exit(f"caffe: {error}")
    except OSError as error:
        sys.exit(f"caffe: {error.filename}: {error.strerror}" if error.filename else f"caffe: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
