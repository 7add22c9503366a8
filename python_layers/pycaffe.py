"""Makes stock pycaffe do for a user's script what the `caffe` launcher does for the binary."""

import functools
import inspect
import json
import os
import sys
import tempfile
from typing import Any, Callable, Optional

from python_layers import errors
from python_layers.solver_files import anchored, equal_parts, home_of, start_weights_of


def _use(caffe: Any, device: str) -> None:
    if device == "cpu":
        caffe.set_mode_cpu()
    else:
        caffe.set_device(int(device))
        caffe.set_mode_gpu()


def _accept_as_grey() -> None:
    """caffe.io.load_image passes `as_grey`, which scikit-image has since renamed."""
    import skimage.io

    imread = skimage.io.imread
    if "as_gray" not in inspect.signature(imread).parameters:
        return

    @functools.wraps(imread)
    def accepting_both(*arguments: Any, **options: Any) -> Any:
        if "as_grey" in options:
            options["as_gray"] = options.pop("as_grey")
        return imread(*arguments, **options)

    skimage.io.imread = accepting_both


def _read(path: str, message: Any) -> Any:
    from google.protobuf import text_format

    with open(path, encoding="utf-8-sig") as file:
        return text_format.Merge(file.read(), message)


def _anchor_data_layers(net: Any, home: str) -> Optional[int]:
    """Makes our data layers' paths absolute. Returns the batches of a validation pass, if there is one."""
    from python_layers.batches import Batches

    batch, parts = None, None
    for layer in net.layer:
        python = layer.python_param
        if python.module != "python_layers.pair_data" or not python.param_str:
            continue
        settings = anchored(json.loads(python.param_str), home)
        if python.layer == "PairData":
            batch = settings.get("batch")
        elif python.layer == "ValidationData":
            faces = len(Batches(**settings).validation)
            parts = settings["parts"] = equal_parts(faces, batch) if faces else 1
        python.param_str = json.dumps(settings)
    return parts


def _get_solver(caffe: Any, stock: Callable[[str], Any], device_was_asked: bool, path: str) -> Any:
    """Stock get_solver aborts without the snapshots' folder, and reads a run's paths from the working folder."""
    from caffe.proto import caffe_pb2

    path = os.path.abspath(path)
    solver, folder = _read(path, caffe_pb2.SolverParameter()), os.path.dirname(path)
    if not device_was_asked and (solver.HasField("solver_mode") or solver.HasField("device_id")):
        _use(caffe, "cpu" if solver.solver_mode == solver.CPU else str(solver.device_id))
    home = home_of(path, solver.net)
    if solver.net:
        sys.path.append(folder)  # the user's own layers
        _read(os.path.join(home, solver.net), solver.net_param)
        solver.ClearField("net")
        parts = _anchor_data_layers(solver.net_param, home)
        if parts and len(solver.test_iter) == 1:
            solver.test_iter[0] = parts
    solver.snapshot_prefix = os.path.join(home, solver.snapshot_prefix or os.path.splitext(path)[0])
    os.makedirs(os.path.dirname(solver.snapshot_prefix), exist_ok=True)
    with tempfile.NamedTemporaryFile("w", suffix=".prototxt", encoding="utf-8") as file:
        file.write(str(solver))
        file.flush()
        made = stock(file.name)
    start = start_weights_of(path)
    if start:
        made.net.copy_from(start)
    return made


def adapt(caffe: Any, device: Optional[str], device_was_asked: bool) -> None:
    """`device` is None in a process that the script started, which then chooses its own."""
    _accept_as_grey()
    caffe.get_solver = functools.partial(_get_solver, caffe, caffe.get_solver, device_was_asked)
    if device is not None:
        errors.exit_on_error = False
        _use(caffe, device)
