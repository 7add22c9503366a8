"""Resolving a spec: every field can be set, reaches the prototxts, and has one spelling."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, d2c, refusal

import d2c as package
from d2c.caffe.prototxt import is_python, layer_settings, read_net, read_solver
from d2c.errors import UserError
from d2c.nets.generate import training_net
from d2c.nets.profiles import profile_of
from d2c.nets.trunks import TRUNKS
from d2c.runs.prepare import Preparation
from d2c.spec.fields import DataFacts, RunSpec
from d2c.spec.resolve import resolve, resolve_with_facts
from d2c.spec.settings import flatten, format_value, nest, parse_setting
from python_layers.augmentation import Augmentation

FACTS = DataFacts("", 20, 60, 640, 64)


def generated(tmp_path, small, *arguments):
    d2c("make-prototxt --data", small, "--out", tmp_path, *arguments)
    net = read_net(tmp_path / "train_val.prototxt")
    return read_solver(tmp_path / "solver.prototxt"), {layer.name: layer for layer in net.layer}


def test_set_reaches_the_solver_the_input_and_the_layers(small, tmp_path):
    solver, layers = generated(
        tmp_path,
        small,
        "--max-iter 200 --set solver.type=Adam weight_decay=1e-3 momentum2=0.99 dropout=0.3 input.crop=56 "
        "--set schedule.policy=steps schedule.drops=[0.29,0.85] gamma=0.5 curriculum=0.1 augmentation.zoom=0.2 "
        "patience=5 tolerance=0.01 beta=0.8",
    )
    assert (solver.type, solver.lr_policy, list(solver.stepvalue)) == ("Adam", "multistep", [58, 170])
    assert (solver.weight_decay, solver.momentum2, solver.gamma) == pytest.approx((1e-3, 0.99, 0.5))
    data = layer_settings(layers["pairs"])
    assert (data["input"]["crop"], data["curriculum"], data["zoom"]) == (56, 20, 0.2)
    ratios = [layer.dropout_param.dropout_ratio for layer in layers.values() if layer.type == "Dropout"]
    assert ratios == pytest.approx([0.3] * 4)
    assert layer_settings(layers["rank_loss"]) == {"window": 100, "start": 20, "patience": 5, "tolerance": 0.01}
    assert layers["rank_loss"].loss_weight == pytest.approx([0.4])


def test_a_users_loss_settings_and_trunk(small, tmp_path):
    files = ("--net", ROOT / "examples/my_net.py", "--trunk", ROOT / "examples/my_trunk.py")
    _, layers = generated(tmp_path, small, *files, "--set loss.delta=3.5")
    assert layer_settings(layers["age_loss"]) == {"delta": 3.5}
    assert layer_settings(layers["pairs"])["input"]["crop"] == 32 and layers["fc"].inner_product_param.num_output == 128


@pytest.mark.parametrize("name", Augmentation._fields)
def test_each_augmentation_is_a_setting_that_reaches_the_data_layer(name):
    value = True if isinstance(Augmentation._field_defaults[name], bool) else 0.25
    net = training_net(resolve_with_facts({"net": "age_reg", f"augmentation.{name}": value}, FACTS))
    data = layer_settings(next(layer for layer in net.layer if is_python(layer, "PairData")))
    assert data["augment"] and data[name] == value


def test_the_printed_spec_is_complete_and_can_be_given_back(small):
    printed = d2c("train --print-spec --net best --trunk vgg16 --set epochs=2 augmentation=none --data", small)
    settings = dict(map(parse_setting, printed.splitlines()))
    spec = resolve({key: value for key, value in settings.items() if not key.startswith("facts.")})
    assert settings == flatten(spec.to_dict())
    assert spec.augmentation is None and spec.schedule.max_iter == 2 * -(-spec.facts.training_faces // 64)
    assert RunSpec.from_dict(json.loads(json.dumps(spec.to_dict()))) == spec


def test_an_explicit_default_is_the_same_run(small):
    def hash_of(**settings):
        return Preparation(package.make_spec(data=small, **settings)).identity.hash

    explicit = {"beta": 0.5, "alpha": 1.0, "trunk": "alexnet", "split": "holdout", "solver": {"lr": 1e-3}}
    assert hash_of() == hash_of(**explicit) != hash_of(beta=0.25)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("weight_decy=1", "Did you mean weight_decay"),
        ("solver=SGD", "group of settings"),
        ("solver.type=Lion", "solver.type cannot be 'Lion'"),
        ("lr=fast", "solver.lr cannot be 'fast'"),
        ("lr=NaN", "solver.lr cannot be nan"),
        ("dropout=1", "dropout cannot be 1"),
        ("batch_size=0", "even"),
        ("beta=-1", "cannot be -1"),
        ("beta=none", "must be a number"),
        ("loss.delta=1", "has no delta"),
        ("input.crop=100", "up to input.size"),
        ("policy=steps drops=[]", "needs schedule.drops"),
        ("drops=[0.9,0.5]", "must rise"),
        ("ages=[30,40]", "must span"),
        ("facts.oldest=3", "no setting"),
        ("dropout", "KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(small, tmp_path, setting, message):
    assert message in refusal("train --data", small, "--out", tmp_path / "run", "--set", setting)
    assert not (tmp_path / "run").exists()


def test_a_mistake_in_a_users_file_names_its_line(tmp_path):
    (tmp_path / "net.py").write_text("from d2c.nets.heads import Head\nHEAD = Head(\n lambda net, *_: net.dense())\n")
    with pytest.raises(UserError, match=r"no attribute 'dense' \(line 3\)"):
        training_net(resolve_with_facts({"net": tmp_path / "net.py"}, FACTS))


VALUES = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.lists(st.integers()))


@given(st.dictionaries(st.sampled_from(["a", "b.c", "b.d", "e.f"]), VALUES))
def test_settings_survive_printing_and_nesting(settings):
    assert dict(parse_setting(f"{key} = {format_value(value)}") for key, value in settings.items()) == settings
    assert flatten(nest(settings)) == settings


@pytest.mark.parametrize("trunk", TRUNKS)
@pytest.mark.parametrize("profile", ["paper", "small"])
def test_a_nets_profile_is_read_from_the_net(trunk, profile):
    spec = resolve_with_facts({"net": "base", "trunk": trunk, "profile": profile}, FACTS)
    net = training_net(spec)
    assert profile_of(net, spec.input.crop) == profile and profile_of(net, 50) == "custom"
    next(layer for layer in net.layer if layer.type == "Convolution").convolution_param.num_output += 1
    assert profile_of(net, spec.input.crop) == "custom"


def test_nothing_imports_the_command_line():
    importers = [
        path.relative_to(ROOT).as_posix()
        for folder in ("d2c", "python_layers")
        for path in (ROOT / folder).rglob("*.py")
        if re.search(r"d2c\.cli\b|from d2c import .*\bcli\b", path.read_text(encoding="utf-8"))
    ]
    assert importers and all(name.startswith("d2c/cli/") for name in importers)
