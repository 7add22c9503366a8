"""The PyTorch engine's GPU branch, as far as a machine with no GPU can run it."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, refusal
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from d2c.caffe.schema import SolverParameter
from d2c.devices import CPU, choose_device
from d2c.engines import open_engine
from d2c.engines.torch.feed import view_faces
from d2c.engines.torch.gpu import Fused
from d2c.engines.torch.layers import LAYERS, plain
from d2c.engines.torch.solver import Solver
from d2c.errors import UserError
from d2c.gpu_check import checks
from d2c.gpu_check.report import write_report
from d2c.gpu_check.short_run import ShortRun
from d2c.nets.heads import HEADS
from python_layers.augmentation import Augmentation
from python_layers.preprocess import InputSpec, fill_batch

META = torch.device("meta")
aten = torch.ops.aten


class StrayTensorError(AssertionError):
    pass


class HostReadError(AssertionError):
    pass


class LikeAGpu(TorchDispatchMode):
    """The meta device, made as strict as a recorded CUDA step: no CPU operand, and no value read back."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        devices = {x.device.type for x in tree_leaves((arguments, options)) if isinstance(x, torch.Tensor)}
        if "meta" in devices:
            to_host = operation is aten._to_copy.default and options.get("device", META) != META
            if to_host or operation in (aten._local_scalar_dense.default, aten.item.default, aten.nonzero.default):
                raise HostReadError(operation)
            if "cpu" in devices:
                raise StrayTensorError(operation)
        if operation is aten._fused_sgd_.default:  # it has no meta kernel, and changes no shape
            return None
        return operation(*arguments, **options)


def solver_on_meta(folder, data, net, trunk="alexnet", bf16=False, **fields):
    run = ShortRun(folder, data, net=net, trunk=trunk, batch_size=4)
    return Solver(run.job("net", **fields), META, bf16)


def take_steps(solver):
    assert solver.tuning == "gpu"
    with LikeAGpu():
        solver.step()
        solver.step()
    assert solver.iteration == 2


@pytest.mark.parametrize("net", HEADS)
def test_every_head_steps_on_the_device_alone(small, tmp_path, net):
    solver = solver_on_meta(tmp_path, small, net)
    take_steps(solver)
    assert solver.net.stays_on_device


@pytest.mark.parametrize("trunk", ["wrn16_8", "resnet18"])
def test_so_do_batch_norm_bf16_and_summed_passes(small, tmp_path, trunk):
    take_steps(solver_on_meta(tmp_path, small, "dmtl", trunk, bf16=True, iter_size=2, clip_gradients=1))


def test_so_does_the_papers_net_with_its_faces_left_on_the_host(paper, tmp_path):
    solver = solver_on_meta(tmp_path, paper, "d2c", bf16=True)
    solver.feed.resident = None
    take_steps(solver)


@pytest.mark.parametrize(
    ("fault", "error"),
    [(lambda x: x + torch.zeros(1), StrayTensorError), (lambda x: x * x.sum().item(), HostReadError)],
)
def test_a_planted_fault_is_caught(small, tmp_path, monkeypatch, fault, error):
    monkeypatch.setitem(LAYERS, "Dropout", plain(lambda x: fault(x) if torch.is_grad_enabled() else x))
    with pytest.raises(error):
        take_steps(solver_on_meta(tmp_path, small, "base"))


def test_a_net_with_a_numpy_layer_is_not_recorded(small, tmp_path):
    run = ShortRun(tmp_path, small, net=str(ROOT / "examples/my_net.py"), batch_size=4)
    assert not Solver(run.job("net"), torch.device("cpu")).net.stays_on_device


def test_a_missing_compiler_costs_only_speed(monkeypatch, capsys, tmp_path):
    from torch._inductor import config

    monkeypatch.setattr(Fused, "compiler_works", True)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    with config.patch({"cpp.cxx": (str(tmp_path / "no-compiler"),), "compile_threads": 1}):
        assert Fused(lambda x: x.relu() * 2).compiled(torch.tensor([-1.0, 3.0])).tolist() == [0, 6]
    assert not Fused.compiler_works
    assert "needs Triton and a C compiler" in capsys.readouterr().err


@given(
    st.sampled_from([20, 24, 40]), st.booleans(), st.booleans(), *[st.sampled_from([0, 0.5])] * 2, st.integers(0, 99)
)
def test_the_batch_transform_equals_the_shared_one(stored, standardise, jitter, zoom, erase, seed):
    random = np.random.default_rng(seed)
    faces, keys = random.integers(0, 256, (5, 3, stored, stored), np.uint8), random.integers(5, size=3)
    spec = InputSpec(24, 17, standardise, (100, 110, 120), (50, 60, 70))
    views = Augmentation(jitter, zoom, erase, blur=erase, fade=erase, grain=erase).draw(
        np.random.RandomState(seed), spec, 3
    )
    expected = np.empty((3, 3, 17, 17), np.float32)
    fill_batch(expected, faces[keys], spec, views)
    actual = view_faces(torch.from_numpy(faces), keys, spec, views, torch.float32)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


class TwoGpus:
    """Of which only the second works."""

    def gpu_count(self):
        return 2

    def gpu_problem(self, gpu):
        return None if gpu == 1 else "it is broken."


@pytest.mark.parametrize(
    ("asked", "solver", "chosen"),
    [
        (None, {}, 1),
        (CPU, {"solver_mode": "GPU"}, CPU),
        (1, {"solver_mode": "CPU"}, 1),
        (None, {"solver_mode": "CPU", "device_id": 1}, CPU),
        (None, {"solver_mode": "GPU", "device_id": 1}, 1),
    ],
)
def test_the_device_rule(asked, solver, chosen):
    assert choose_device(TwoGpus(), asked, SolverParameter(**solver)) == chosen


@pytest.mark.parametrize(("asked", "solver"), [(0, {}), (None, {"solver_mode": "GPU"}), (None, {"device_id": 0})])
def test_a_named_gpu_is_never_swapped_for_another_device(asked, solver):
    with pytest.raises(UserError, match="it is broken"):
        choose_device(TwoGpus(), asked, SolverParameter(**solver))


def test_the_gpu_check_names_why_it_cannot_start(tmp_path):
    assert "CUDA devices" in refusal("check-gpu --gpu 99 --out", tmp_path / "report.json")


def test_the_gpu_check_passes_a_right_engine_and_fails_a_wrong_one(caffe, tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "NETS", {"LDL": checks.NETS["small Net_LDL"]})
    monkeypatch.setattr(checks, "TIMED_NETS", ())
    monkeypatch.setattr(checks, "FACES", 64)
    suite = checks.Checks(tmp_path, open_engine("caffe", CPU), [open_engine("torch", CPU)])
    assert [finding.passed for finding in write_report(suite, [], tmp_path / "right.json")] == [True, True]

    noise = np.random.default_rng(0)
    monkeypatch.setitem(LAYERS, "Dropout", plain(lambda x: x * noise.uniform(1.05, 1.1)))
    write_report(suite, [], tmp_path / "wrong.json")
    assert [finding["passed"] for finding in json.loads((tmp_path / "wrong.json").read_text())["findings"]] == [
        False,
        False,
    ]
