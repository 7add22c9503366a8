"""Caffe's solver loop, with its snapshot files."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from d2c.caffe.prototxt import in_phase, is_python, read_net, read_solver
from d2c.caffe.schema import TEST, TRAIN, Message, NetParameter, SolverState
from d2c.caffe.weights import read_binary, read_weights, to_array, to_blob
from d2c.engines import Job, Step
from d2c.engines.torch.feed import Feed
from d2c.engines.torch.layers import Context
from d2c.engines.torch.net import TorchNet
from d2c.engines.torch.parameters import Parameters
from d2c.engines.torch.update import Updater, check_solver, drops_before
from d2c.errors import UserError
from d2c.files import write_file
from python_layers.batches import PROVENANCE_SIZE


def _phase_layers(net: Message, phase: int, data_layer: str) -> list[Message]:
    layers = [layer for layer in net.layer if in_phase(layer, phase)]
    if not layers or not is_python(layers[0], data_layer):
        raise UserError(f"on the PyTorch engine a net must start with the {data_layer} layer; use --engine caffe")
    return layers


class Solver:
    def __init__(self, job: Job, device: torch.device, bf16: bool = False) -> None:
        self.settings = settings = read_solver(job.solver)
        check_solver(settings)
        try:
            self.proto = read_net(job.home / settings.net, strict=True)
        except UserError as error:
            raise UserError(f"the PyTorch engine does not cover this net; use --engine caffe. {error}") from error
        self.home, self.device, self.bf16 = job.home, device, bf16
        on_cpu = device.type == "cpu"
        torch.manual_seed(settings.random_seed) if settings.random_seed >= 0 else torch.seed()

        state = read_binary(job.snapshot, SolverState) if job.snapshot else SolverState()
        weights = job.home / state.learned_net if job.snapshot else job.weights
        self.iteration: int = state.iter
        self.parameters = Parameters(read_weights(weights) if weights else {}, device)
        self.layers = _phase_layers(self.proto, TRAIN, "PairData")
        self.feed = Feed(self.layers[0], job.home, device)
        self.feed.move_faces_to_device()
        self._data_blobs = self.parameters.of(self.layers[0], [(1,), (PROVENANCE_SIZE,)], [0, 0], state=True)
        self.position = int(self._data_blobs[0])
        self.net = TorchNet(
            self.layers[1:], self.feed.example(), Context(self.parameters, True, on_cpu), job.layer_folders
        )
        self._forward = self.net.forward if on_cpu else torch.compile(self.net.forward)
        self._skip_stopped_branches()

        self.updater = Updater(settings, list(self.parameters.in_order), on_cpu)
        if job.snapshot:
            if len(state.history) != len(self.updater.history):
                raise UserError(f"{job.snapshot} is for another net or solver type")
            for slot, blob in zip(self.updater.history, state.history, strict=True):
                slot.copy_(torch.tensor(to_array(blob)).reshape(slot.shape))
        if settings.test_iter:
            layers = _phase_layers(self.proto, TEST, "ValidationData")
            self.test_feed, self.tested = Feed(layers[0], job.home, device), 0
            context = Context(self.parameters, False, on_cpu)
            self.test_net = TorchNet(layers[1:], self.test_feed.example(), context, job.layer_folders)
        self._unreported: list[tuple[int, float, list[str], Tensor]] = []

    def _skip_stopped_branches(self) -> None:
        self._stopped = [stop.top for stop in self.net.rank_stops if stop.stopped]
        self._wanted = [
            name for name in {**dict.fromkeys(self.net.outputs), **self.net.loss_weights} if name not in self._stopped
        ]
        self.net.keep_only(self._wanted)

    @staticmethod
    def _with_total(net: TorchNet, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        terms = [weight * outputs[name].sum().float() for name, weight in net.loss_weights.items() if name in outputs]
        if not terms:
            raise UserError("the net has no loss; a Python loss layer needs a loss_weight")
        scalars = {name: value.reshape(()).float() for name, value in outputs.items() if value.numel() == 1}
        return scalars | {"loss": torch.stack(terms).sum()}

    def accumulate(self) -> dict[str, Tensor]:
        """Forward and backward on the next batch."""
        inputs = self.feed.batch(*self.feed.batches.training(self.position))
        if self.device.type == "cpu" and self.settings.random_seed >= 0:
            torch.default_generator.manual_seed(self.feed.batches.seed * 1_000_003 + self.position)
        self.position += 1
        with torch.autocast(self.device.type, torch.bfloat16, self.bf16):
            outputs = self._with_total(self.net, self._forward(inputs, self._wanted))
        outputs["loss"].backward()
        for stop in self.net.rank_stops:
            if not stop.stopped:
                stop.observe(outputs[stop.top])
        outputs |= dict.fromkeys(self._stopped, torch.zeros((), device=self.device))
        if sum(stop.stopped for stop in self.net.rank_stops) > len(self._stopped):
            self._skip_stopped_branches()
        return {name: value.detach() for name, value in outputs.items()}

    def step(self) -> None:
        passes = [self.accumulate() for _ in range(self.settings.iter_size)]
        outputs = passes[-1] | {"loss": torch.stack([one["loss"] for one in passes]).mean()}
        rate = self.updater.apply(self.iteration)
        self._unreported.append((self.iteration, rate, list(outputs), torch.stack(list(outputs.values()))))
        self.iteration += 1

    def report(self) -> list[Step]:
        """The steps since the last call. Only here does a GPU have to catch up."""
        waiting, self._unreported = self._unreported, []
        return [Step(at, rate, dict(zip(names, values.tolist(), strict=True))) for at, rate, names, values in waiting]

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        net, batches = self.test_net, []
        for _ in range(self.settings.test_iter[0]):
            inputs = self.test_feed.batch(*self.test_feed.batches.validating(self.tested))
            batches.append(self._with_total(net, net.forward(inputs, [*net.outputs, *net.loss_weights])))
            self.tested += 1
        return {name: float(torch.stack([batch[name] for batch in batches]).mean()) for name in batches[0]}

    def snapshot(self) -> None:
        for stop in self.net.rank_stops:
            stop.settle()
        self._data_blobs[0].fill_(self.position)
        self._data_blobs[1].copy_(torch.from_numpy(self.feed.batches.provenance))

        def blobs(tensors: list[Tensor]) -> list[Message]:
            return [to_blob(np.ascontiguousarray(tensor.detach().cpu().numpy())) for tensor in tensors]

        model = NetParameter(name=self.proto.name, layer=self.layers)
        for layer in model.layer:
            layer.blobs.extend(blobs(self.parameters.by_layer.get(layer.name, [])))
        path = Path(f"{self.settings.snapshot_prefix}_iter_{self.iteration}.caffemodel")
        write_file(self.home / path, model.SerializeToString())
        del model
        drops = drops_before(self.settings, self.iteration - 1)
        state = SolverState(
            iter=self.iteration, learned_net=str(path), history=blobs(self.updater.history), current_step=drops
        )
        write_file(self.home / path.with_suffix(".solverstate"), state.SerializeToString())
