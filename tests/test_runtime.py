"""Which Caffe and which device are used, and Caffe in a container."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from support import ROOT, d2c, finish, start, steps_taken, wait_for, words

from d2c.caffe import builds, launcher
from d2c.caffe.failures import cause_of_failure
from d2c.caffe.plain.flags import parse_call
from d2c.caffe.prototxt import read_net
from d2c.caffe.runtime import Runtime, with_standard_input
from d2c.caffe.schema import TRAIN, NetParameter, SolverParameter
from d2c.caffe.threads import thread_variables

# NVIDIA's driver, as far as we ask it anything, on a machine with an A100 and an H100.
_DRIVER = """
#include <stdio.h>
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 11080; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, device ? "H100" : "A100"); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 8 + device : 0; return 0; }
"""
# Docker's client, as far as it matters here: the command is no child of it, gets none of its signals, starts in
# another folder, and has standard input only with -i.
_CLIENT = """#!{python}
import os, subprocess, sys
options, command = sys.argv[1 : sys.argv.index("image")], sys.argv[sys.argv.index("image") + 1 :]
source = None if "-i" in options else subprocess.DEVNULL
environment = {{"PATH": "{programs}:/usr/bin:/bin", "OPENBLAS_NUM_THREADS": "1"}}
sys.exit(subprocess.call(command, stdin=source, cwd="/", env=environment, start_new_session=True))
"""


@pytest.fixture(scope="module")
def with_gpus(caffe, tmp_path_factory):
    if caffe.build not in (builds.OPENBLAS, builds.MKL):
        pytest.skip("a CUDA build would load the pretended driver too")
    folder = tmp_path_factory.mktemp("driver")
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(compiler, input=_DRIVER, text=True, check=True)
    return os.environ | {"LD_LIBRARY_PATH": str(folder)}


def output_of(program, *arguments, env):
    return start(program, *arguments, env=env).communicate()[0]


def test_with_a_gpu_and_the_cpu_build_each_command_says_how_to_use_it(with_gpus, small, tmp_path):
    d2c("make-prototxt --max-iter 1 --batch-size 4 --data", small, "--out", tmp_path / "net")
    train = ("train --max-iter 1 --batch-size 4 --data", small, "--out", tmp_path / "run")
    plain = ("train -solver", tmp_path / "net/solver.prototxt")
    for command in (("d2c", "setup"), ("d2c", *train), ("caffe", *plain)):
        output = finish(start(*command, env=with_gpus))
        assert "GPU 1 (H100): this Caffe is CPU-only. Run `d2c setup --cuda`" in output
    assert "--cuda" not in finish(start("caffe", *plain, "-cpu", env=with_gpus))


def test_a_users_build_is_tried_on_the_gpu(caffe, with_gpus):
    own = with_gpus | {"CAFFE_ROOT": str(caffe.programs.parent)}
    assert "GPU 1 cannot be used: this Caffe is CPU-only" in output_of("d2c", "python --gpu 1 -c pass", env=own)
    assert "number 1" in output_of("d2c", "python --gpu 2 -c pass", env=own)


def test_a_driver_too_old_for_the_toolchain_is_refused_before_the_download(with_gpus, tmp_path):
    assert "525" in output_of("d2c", "setup --cuda", env=with_gpus | {"D2C_CACHE": str(tmp_path)})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "solver", "gpu"),
    [
        ("", {}, "1"),
        ("-cpu", {"solver_mode": "GPU"}, None),
        ("", {"solver_mode": "CPU"}, None),
        ("", {"solver_mode": "GPU", "device_id": 2}, "2"),
        ("", {"device_id": 2}, "2"),
        ("-gpu 1", {"solver_mode": "CPU", "device_id": 2}, "1"),
    ],
)
def test_the_launcher_follows_the_device_rule(monkeypatch, capsys, flags, solver, gpu):
    monkeypatch.setattr(Runtime, "gpu_count", lambda self: 3)
    monkeypatch.setattr(Runtime, "gpu_problem", lambda self, number: "broken" if number == 0 else None)
    monkeypatch.setattr(Runtime, "describe", lambda self, device: f"device {device}")
    call = parse_call(words("train", flags))
    launcher._settle_device(Runtime("", None, ""), call, NetParameter(), SolverParameter(**solver))
    assert call.flags.get("gpu") == gpu and f"using device {gpu or 'cpu'}" in capsys.readouterr().err


@pytest.mark.parametrize("date", ["0104", "20270104"])
def test_the_fatal_line_is_found_in_old_and_new_glog(date):
    log = f"I{date} 20:21:57.1 7 net.cpp:8] Creating\nF{date} 20:21:57.9 7 net.cpp:9] Unknown blob\n*** Check failure"
    assert cause_of_failure(log, -6) == "Unknown blob"
    no_code = "Check failed: error == cudaSuccess (209 vs. 0)  no kernel image is available for execution on the device"
    assert "d2c setup --cuda" in cause_of_failure(log.replace("Unknown blob", no_code), 134)


def test_each_make_of_processor_gets_its_library_and_a_choice_stays(tmp_path, monkeypatch):
    for vendor, build in (("GenuineIntel", builds.MKL), ("AuthenticAMD", builds.OPENBLAS)):
        (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nvendor_id\t: {vendor}\n")
        assert builds.fastest_cpu_build(tmp_path / "cpuinfo") == build
    monkeypatch.setenv("D2C_CACHE", str(tmp_path))
    monkeypatch.setattr(builds, "fastest_cpu_build", lambda: builds.OPENBLAS)
    builds.choose(builds.CUDA)
    assert builds.build_in_use() is None
    for build in (builds.MKL, builds.OPENBLAS, builds.CUDA):  # each in turn is preferred to those before
        build.folder.mkdir()
        build.mark.touch()
        assert builds.build_in_use() == build


def test_only_a_net_with_small_products_is_kept_to_one_thread(monkeypatch):
    def variables(name):
        return thread_variables(read_net(ROOT / f"prototxt/{name}.prototxt"), TRAIN)

    monkeypatch.delenv("OPENBLAS_NUM_THREADS")
    assert variables("d2c_small_train_val") == variables("d2c_small_deploy") == {"OPENBLAS_NUM_THREADS": "1"}
    assert variables("d2c_train_val") == variables("ito_resnet152_deploy") == {}
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "4")
    assert variables("d2c_small_train_val") == {}


def test_doctor_on_an_own_build_and_on_none(caffe, tmp_path):
    output = finish(start("d2c", "doctor", env=os.environ | {"CAFFE_ROOT": str(caffe.programs.parent)}))
    assert "One training step on your build" in output
    assert "d2c setup" in output_of("d2c", "doctor", env=os.environ | {"D2C_CACHE": str(tmp_path), "CAFFE_ROOT": ""})


def test_only_a_container_client_is_told_to_pass_on_input():
    assert with_standard_input(words("sudo docker run -it --rm x")) == tuple(words("sudo docker run -i --rm x"))
    assert with_standard_input(words("apptainer exec --nv x.sif")) == tuple(words("apptainer exec --nv x.sif"))


@pytest.fixture
def in_container(caffe, tmp_path):
    (tmp_path / "docker").write_text(_CLIENT.format(python=sys.executable, programs=caffe.programs))
    (tmp_path / "docker").chmod(0o755)
    return os.environ | {"D2C_CAFFE_PREFIX": f"{tmp_path / 'docker'} run --rm image"}


def kill_with_client(process):
    """Returns once the container's processes have ended too."""
    family = psutil.Process(process.pid).children(recursive=True)
    assert any(one.name() == "caffe" for one in family)
    family[0].kill()
    process.kill()
    process.wait()
    _, left = psutil.wait_procs(family, timeout=10)
    assert all(one.status() == psutil.STATUS_ZOMBIE for one in left)


def test_in_a_container_a_run_snapshots_is_scored_and_dies_with_us(in_container, small, tmp_path):
    run = tmp_path / "run"
    command = ("train --cpu --max-iter 50000 --batch-size 4 --window 50000 --data", small, "--out", run)
    process = start("d2c", *command, env=in_container)
    wait_for(lambda: steps_taken(run) > 3)
    process.send_signal(signal.SIGINT)
    assert "resumes" in process.communicate()[0]
    assert "MAE" in finish(start("d2c", "evaluate --cpu", run, env=in_container))

    process, before = start("d2c", *command, env=in_container), steps_taken(run)
    wait_for(lambda: steps_taken(run) > before + 3)
    kill_with_client(process)
    process.communicate()


def test_in_a_container_plain_caffe_takes_ctrl_c_and_dies_with_us(in_container, small, tmp_path):
    d2c("make-prototxt --max-iter 50000 --batch-size 4 --data", small, "--out", tmp_path / "net")
    command = ("train -cpu -solver", tmp_path / "net/solver.prototxt")
    process = start("caffe", *command, env=in_container)
    assert any("lr = 0.001" in line for line in process.stdout)
    process.send_signal(signal.SIGINT)
    assert "Snapshotting" in finish(process)

    process = start("caffe", *command, env=in_container)
    assert any("lr = 0.001" in line for line in process.stdout)
    kill_with_client(process)
    process.communicate()
