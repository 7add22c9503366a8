"""Planning a study's runs: their memory, their devices, their time, and what they ask of Slurm."""

import itertools
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, start, steps_taken, wait_for

from d2c.caffe.memory import snapshot_bytes, training_bytes
from d2c.caffe.prototxt import read_net, read_solver
from d2c.devices import CPU
from d2c.engines import Step
from d2c.errors import UserError
from d2c.machine import _control_group_limits
from d2c.runs.folder import RunFolder
from d2c.studies.measure import seconds_per_step
from d2c.studies.slurm import SlurmTask, parse_slurm, resources, warning_seconds
from d2c.studies.workers import Machine, thread_limit

GB = 10**9


def committed(name):
    return read_net(ROOT / f"prototxt/{name}_train_val.prototxt"), read_solver(
        ROOT / f"prototxt/{name}_solver.prototxt"
    )


def test_a_snapshot_holds_each_of_d2cs_parameters_twice():
    assert snapshot_bytes(*committed("d2c_morph2")) == 2 * 4 * 130_534_910


def test_the_memory_estimate_covers_what_caffe_takes(caffe, paper, tmp_path):
    process = start("d2c", "train --cpu --net dmtl --max-iter 1 --batch-size 8 --data", paper, "--out", tmp_path)
    parent, peak = psutil.Process(process.pid), 0
    while process.poll() is None:
        try:
            peak = max(peak, sum(one.memory_info().rss for one in [parent, *parent.children(recursive=True)]))
            parent.wait(0.05)
        except psutil.NoSuchProcess, psutil.TimeoutExpired:
            pass
    assert steps_taken(tmp_path) == 1, process.communicate()[0]
    estimate = training_bytes(read_net(tmp_path / "train_val.prototxt"), read_solver(tmp_path / "solver.prototxt"))
    assert peak < estimate < 2 * peak


def test_a_containers_memory_limit_is_found(tmp_path):
    files = {
        "proc/self/cgroup": "0::/job/step\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
        "sys/fs/cgroup/job/memory.max": "4096\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert _control_group_limits(tmp_path) == [4096]


def fill(machine, needs):
    """The places of the runs that start at once."""
    taken = []
    for memory in needs:
        if (place := machine.place(memory, taken, len(needs))) is None:
            break
        taken.append(place)
    return taken


@given(st.integers(1, 64), st.lists(st.integers(1, 40), min_size=1, max_size=80))
def test_runs_side_by_side_fit_the_cores_and_the_memory(cores, needs):
    taken = fill(Machine([CPU], cores, 32, None), needs)
    assert taken and all(place.threads >= 1 for place in taken)
    assert sum(place.threads for place in taken) <= cores
    assert len(taken) == 1 or sum(place.memory for place in taken) <= 32


def test_runs_that_memory_limits_get_the_spare_cores():
    machine = Machine([CPU], 16, 64, None)
    assert [place.threads for place in fill(machine, [27] * 9)] == [8, 8]
    assert [place.threads for place in fill(machine, [1] * 20)] == [1] * 16
    assert len(fill(Machine([CPU], 16, 64, jobs=3), [27] * 9)) == 3


def test_each_gpu_gets_one_run():
    assert [place.device for place in fill(Machine([1, 3], 16, 8, None), [27] * 9)] == [1, 3]


@pytest.mark.parametrize(("group", "seconds"), [(1, 3.0), (1, 0.01), (50, 0.001), (50, 0.2)])
def test_steps_that_are_reported_in_groups_are_timed_rightly(group, seconds):
    now = 0.0

    def events():
        nonlocal now
        now += 30  # compiling
        for step in itertools.count():
            now += group * seconds if step % group == 0 else 0
            yield Step(step, 0.1, {})

    assert seconds_per_step(events(), lambda: now) == pytest.approx(seconds)


def test_slurm_is_asked_for_memory_and_cores_unless_the_user_did():
    node = (64, 256_000)
    assert resources(27 * GB, CPU, {}, node) == {"mem": "32768M", "cpus-per-task": "8"}
    assert resources(27 * GB, CPU, {}, (2, 16_000)) == {"mem": "16000M", "cpus-per-task": "2"}
    assert resources(GB, 0, parse_slurm("mem_per_gpu=9G"), node) == {"cpus-per-task": "4"}
    assert resources(GB, 0, parse_slurm("mem=9G,cpus-per-gpu=2"), node) == {}


def test_the_warning_before_a_time_limit_grows_with_the_limit():
    limits = {"10": 150, "2:40": 40, "0:20:00": 300, "0-0:8": 120, "1-0": 900, "240": 900, "UNLIMITED": 900}
    assert {limit: warning_seconds(limit) for limit in limits} == limits
    with pytest.raises(UserError, match="time=4h"):
        parse_slurm("time=4h")


def test_a_snapshot_that_takes_too_long_does_not_lose_the_requeue():
    slow = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); time.sleep(60)"
    task = SlurmTask(patience=0.1)
    with subprocess.Popen([sys.executable, "-c", slow], stdout=subprocess.PIPE) as task.process:
        task.process.stdout.readline()
        assert task.checkpoint("work", CPU).args == ("work", CPU)
    assert task.process.returncode == -signal.SIGKILL


def test_workers_and_their_caffe_end_with_a_killed_study(caffe, small, tmp_path):
    process = start("d2c", "reproduce --cpu --tables 10 --seeds 1 --batch-size 4 --on", small, "--out", tmp_path)
    assert "on the CPU" in process.stdout.readline()
    wait_for(lambda: any(steps_taken(run) for run in Path(tmp_path, "runs").glob("*")))
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate()
    _, left = psutil.wait_procs(family, timeout=10)
    assert len(family) >= 2 and all(one.status() == psutil.STATUS_ZOMBIE for one in left)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_study_that_is_told_to_stop_keeps_every_step(caffe, small, tmp_path, number):
    (tmp_path / "one.toml").write_text('[methods.only]\nnet = "base"\n')
    command = "study --cpu --seeds 1 --batch-size 4"
    process = start("d2c", command, tmp_path / "one.toml", "--data", small, "--out", tmp_path)
    wait_for(lambda: any(steps_taken(run) > 3 for run in tmp_path.glob("runs/*/")))
    process.send_signal(number)
    output = process.communicate()[0]
    (run,) = tmp_path.glob("runs/*/")
    assert RunFolder(run).record.snapshot == steps_taken(run)
    assert process.returncode == 130 and output.endswith("interrupted\n")


@pytest.mark.parametrize(("given", "expected"), [("1", "1"), ("64", "4"), ("", "4"), ("0", "4")])
def test_a_worker_gets_no_more_threads_than_the_user_allows(monkeypatch, given, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", given)
    assert thread_limit(4) == {"OMP_NUM_THREADS": expected}
