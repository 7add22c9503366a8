"""Caffe's solver: its steps, its validation passes and its snapshot files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from d2c.caffe.prototxt import in_phase, is_python, read_net, read_solver
from d2c.caffe.schema import TEST, TRAIN, Message, NetParameter, SolverState
from d2c.caffe.weights import read_binary, read_weights, to_array, to_blob
from d2c.engines import Job, Step
from d2c.engines.torch.context import Context, tuning_for
from d2c.engines.torch.feed import Feed
from d2c.engines.torch.gpu import Recorded, exact_arithmetic
from d2c.engines.torch.net import TorchNet
from d2c.engines.torch.parameters import Parameters
from d2c.engines.torch.update import Updater, check_solver, drops_before
from d2c.errors import UserError
from d2c.files import write_file
from python_layers.common import Array
from python_layers.lineage import METADATA_SIZE, SEEN_SIZE

Gradients = list[Tensor | None]
Pass = tuple[list[str], Tensor, Gradients]  # the outputs' names, their values with the total last, and the gradients


def _phase_layers(net: Message, phase: int, data_layer: str) -> list[Message]:
    layers = [layer for layer in net.layer if in_phase(layer, phase) and not is_python(layer, "SeenFaces")]
    if not layers or not is_python(layers[0], data_layer):
        raise UserError(f"on the PyTorch engine a net must start with the {data_layer} layer; use --engine caffe")
    return layers


def _in_layout_of(weights: Tensor, gradient: Tensor | None) -> Tensor | None:
    """The update walks both in memory order."""
    if gradient is None or gradient.stride() == weights.stride():
        return gradient
    return torch.empty_like(weights).copy_(gradient)


def _forward_backward(net: TorchNet, learnt: list[Tensor], inputs: dict[str, Tensor]) -> Pass:
    outputs = net.losses(inputs)
    gradients = torch.autograd.grad(outputs["loss"], learnt, allow_unused=True)
    values = torch.stack([value.detach() for value in outputs.values()])
    return list(outputs), values, list(map(_in_layout_of, learnt, gradients, strict=True))


def _to_blobs(tensors: list[Tensor]) -> list[Message]:
    return [to_blob(np.ascontiguousarray(tensor.detach().cpu().numpy())) for tensor in tensors]


class Solver:
    def __init__(self, job: Job, device: torch.device, bf16: bool = False) -> None:
        self.settings = settings = read_solver(job.solver)
        check_solver(settings)
        try:
            self.proto = read_net(job.home / settings.net, strict=True)
        except UserError as error:
            raise UserError(f"the PyTorch engine does not cover this net; use --engine caffe. {error}") from error
        self.home, self.device, self.tuning = job.home, device, tuning_for(device)
        if settings.random_seed >= 0:
            torch.manual_seed(settings.random_seed)
        else:
            torch.seed()

        state = read_binary(job.snapshot, SolverState) if job.snapshot else SolverState()
        weights = job.home / state.learned_net if job.snapshot else job.weights
        self.iteration: int = state.iter
        self.parameters = Parameters(read_weights(weights) if weights else {}, device)
        # cuDNN remembers the kernels that it chose for a shape, also while the nets are being sized.
        with exact_arithmetic(device):
            self._build_training_net(job, torch.bfloat16 if bf16 else torch.float32)
            self.updater = Updater(settings, self.parameters.in_order)
            if settings.test_iter:
                self._build_validation_net(job)
            self._skip_stopped_branches()
        if job.snapshot:
            if len(state.history) != len(self.updater.history):
                raise UserError(f"{job.snapshot} is for another net or solver type")
            for slot, blob in zip(self.updater.history, state.history, strict=True):
                slot.copy_(torch.tensor(to_array(blob)).reshape(slot.shape))
        self._unreported: list[tuple[int, float, list[str], Tensor]] = []

    def _build_training_net(self, job: Job, dtype: torch.dtype) -> None:
        context = Context(self.parameters, True, self.tuning, dtype)
        self.layers = _phase_layers(self.proto, TRAIN, "PairData")
        self.feed = Feed(self.layers[0], job.home, context)
        if self.tuning == "gpu":
            self.feed.keep_faces_on_device()
        self._position, metadata = self.parameters.counters(self.layers[0], [1, METADATA_SIZE])
        self._record_training(metadata)
        self.net = TorchNet(self.layers[1:], self.feed.example(), context, job.layer_folders)

    def _record_training(self, metadata: Array) -> None:
        """As in Caffe, the seen faces are saved with the model but are no parameter of the solver."""
        self._seen_layers, seen = [], None
        for layer in self.proto.layer:
            if is_python(layer, "SeenFaces"):
                seen = np.array(self.parameters.start.pop(layer.name, [np.zeros(SEEN_SIZE)])[0], np.float32)
                self._seen_layers = [layer]
                self.parameters.by_layer[layer.name] = [torch.from_numpy(seen)]
        self.feed.batches.record_training(metadata, seen)

    def _build_validation_net(self, job: Job) -> None:
        context = Context(self.parameters, False, self.tuning)
        layers = _phase_layers(self.proto, TEST, "ValidationData")
        self.test_feed, self.tested = Feed(layers[0], job.home, context), 0
        self.test_feed.resident = self.feed.resident if self.test_feed.folder == self.feed.folder else None
        self.test_net = TorchNet(layers[1:], self.test_feed.example(), context, job.layer_folders)

    def _skip_stopped_branches(self) -> None:
        self._stopped = [stop.top for stop in self.net.rank_stops if stop.stopped]
        self.net.leave_out(self._stopped)
        # Not a method: in a cycle with the solver, the last restart's weights would stay in memory.
        self._run_pass: Callable[[dict[str, Tensor]], Pass] = partial(_forward_backward, self.net, self.updater.learnt)
        if self.device.type == "cuda" and self.net.stays_on_device:
            self._run_pass = Recorded(self._run_pass)

    def _seed_dropout(self, position: int) -> None:
        """Like the batch, the masks depend on the seed and the position alone."""
        generator = torch.default_generator
        if self.device.type == "cuda":
            generator = torch.cuda.default_generators[self.device.index]
        generator.manual_seed(self.feed.batches.seed * 1_000_003 + position)

    def _next_pass(self) -> Pass:
        """Forward and backward on the next batch."""
        position = int(self._position[0])
        self._position += 1
        inputs = self.feed.batch(*self.feed.batches.training(position))
        if self.settings.random_seed >= 0:
            self._seed_dropout(position)
        names, values, gradients = self._run_pass(inputs)
        values = values.clone()  # a recorded pass writes to the same place each time
        for stop in self.net.rank_stops:
            if not stop.stopped:
                stop.observe(values[names.index(stop.top)])
        if sum(stop.stopped for stop in self.net.rank_stops) > len(self._stopped):
            self._skip_stopped_branches()
        return names, values, gradients

    def _summed_passes(self) -> Pass:
        """As in Caffe, the outputs are the last pass's, but for the total loss, which is the mean."""
        sums = [torch.zeros_like(weights) for weights in self.updater.learnt]
        totals = []
        for _ in range(self.settings.iter_size):
            names, values, gradients = self._next_pass()
            totals.append(values[-1])
            for total, gradient in zip(sums, gradients, strict=True):
                if gradient is not None:
                    total += gradient
        return names, torch.cat([values[:-1], torch.stack(totals).mean(0, keepdim=True)]), list(sums)

    def step(self) -> None:
        with exact_arithmetic(self.device):
            names, values, gradients = self._next_pass() if self.settings.iter_size == 1 else self._summed_passes()
            lr = self.updater.apply(self.iteration, gradients)
        self._unreported.append((self.iteration, lr, names, values))
        self.iteration += 1

    def report(self) -> list[Step]:
        """The steps since the last call. Here a GPU has to catch up."""
        waiting, self._unreported = self._unreported, []
        rows = torch.stack([values for *_, values in waiting]).tolist()
        return [
            Step(iteration, lr, dict(zip(names, row, strict=True)))
            for (iteration, lr, names, _), row in zip(waiting, rows, strict=True)
        ]

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """The mean of each loss over the validation faces, whatever the sizes of their batches."""
        sums: dict[str, Tensor] = {}
        faces = 0
        with exact_arithmetic(self.device):
            for _ in range(self.settings.test_iter[0]):
                keys, views = self.test_feed.batches.validating(self.tested)
                for name, loss in self.test_net.losses(self.test_feed.batch(keys, views)).items():
                    sums[name] = sums.get(name, 0) + len(keys) * loss
                faces += len(keys)
                self.tested += 1
        return {name: float(total) / faces for name, total in sums.items()}

    def snapshot(self) -> None:
        for stop in self.net.rank_stops:
            stop.settle()
        model = NetParameter(name=self.proto.name, layer=self._seen_layers + self.layers)
        for layer in model.layer:
            layer.blobs.extend(_to_blobs(self.parameters.by_layer.get(layer.name, [])))
        path = Path(f"{self.settings.snapshot_prefix}_iter_{self.iteration}.caffemodel")
        write_file(self.home / path, model.SerializeToString())
        del model
        drops = drops_before(self.settings, self.iteration - 1)
        state = SolverState(
            iter=self.iteration, learned_net=str(path), history=_to_blobs(self.updater.history), current_step=drops
        )
        write_file(self.home / path.with_suffix(".solverstate"), state.SerializeToString())
