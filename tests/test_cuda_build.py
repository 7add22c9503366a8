"""`d2c setup --cuda`. Only the last test, which is opt-in, downloads the toolchain and compiles Caffe."""

import functools
import http.server
import io
import os
import re
import signal
import subprocess
import sys
import tarfile
import threading
import zipfile

import pytest
from support import ROOT, finish, refusal, start, wait_for

from d2c.caffe import source
from d2c.caffe.architectures import nvcc_flags, parse_architectures, plan_architectures
from d2c.caffe.builds import BUILDS, CUDA, has_managed_build
from d2c.caffe.conda import pinned_packages
from d2c.caffe.make import OUTPUT
from d2c.caffe.prototxt import with_fields
from d2c.errors import UserError
from d2c.nvidia import Gpu, visible_gpus

pytestmark = pytest.mark.skipif(not has_managed_build(), reason="no Caffe build exists for this platform")


@pytest.mark.parametrize("build", BUILDS.values(), ids=BUILDS)
def test_each_package_is_pinned_once_by_its_checksum(build):
    lines = pinned_packages(build.package_lists)
    assert all(re.fullmatch(r"(linux-64|noarch) [^/ ]+ (native|generic|python) [0-9a-f]{64}", line) for line in lines)
    assert len({line.split()[1].rsplit("-", 2)[0] for line in lines}) == len(lines)


def test_architectures_are_read_as_people_write_them():
    assert parse_architectures(["9.0,sm_80", "120", "7.5;8.6"]) == [90, 80, 120, 75, 86]
    for wrong in ("h100", "9", "3.5", ""):
        with pytest.raises(UserError, match="choose from"):
            parse_architectures([wrong])


def test_the_build_is_for_the_named_gpus_else_those_present_else_the_usual():
    present = [Gpu("H100", 90), Gpu("A40", 86), Gpu("of the future", 130)]
    assert plan_architectures([80], present, built=[]) == [80]
    assert plan_architectures([], present, built=[70]) == [70, 86, 90, 121]
    assert plan_architectures([], [], built=[80]) == [80]
    assert plan_architectures([], [], built=[]) == [70, 80, 90, 100, 120]
    with pytest.raises(UserError, match="K80"):
        plan_architectures([], [Gpu("K80", 37)], built=[])
    assert nvcc_flags([80, 90]) == "-gencode 'arch=compute_80,code=[sm_80,sm_90,compute_80]'"


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("CAFFE_ROOT", raising=False)
    monkeypatch.setenv("D2C_CACHE", str(tmp_path))


def test_what_cannot_work_is_refused_before_the_download(own_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("D2C_CAFFE_SOURCE", str(tmp_path / "nothing.tar.gz"))
    assert "nothing.tar.gz is not a file" in refusal("setup --cuda --arch 9.0")
    assert "goes with --cuda" in refusal("setup --arch 9.0")
    assert not (tmp_path / "packages").exists()
    monkeypatch.setenv("D2C_CACHE", str(tmp_path / "my cache"))
    assert "space" in refusal("setup --cuda")
    monkeypatch.setenv("CAFFE_ROOT", str(tmp_path))
    assert "would stay in use" in refusal("setup --cuda")


FILES = {"Makefile": b"all:", "src/caffe/net.cpp": b"int net;"}


def write_tar(path, files, top="caffe-master"):
    with tarfile.open(path, "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """Where the source is looked for, with FILES pinned in place of Caffe's."""
    monkeypatch.setattr(source, "_CHECKSUM", source.checksum(FILES))
    monkeypatch.setenv("D2C_CAFFE_SOURCE", str(tmp_path / "source"))
    return tmp_path / "source"


def test_any_archive_of_the_right_files_is_accepted(archive):
    write_tar(archive, dict(reversed(FILES.items())) | {"docs/extra.md": b"unused"}, top="./other name")
    assert source.fetch_source() == FILES
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, content in FILES.items():
            zipped.writestr(f"caffe/{name}", content)
    assert source.fetch_source() == FILES


@pytest.mark.parametrize(
    "files",
    [FILES | {"Makefile": b"all: "}, FILES | {"src/caffe/added.cpp": b""}, {"Makefile": FILES["Makefile"]}],
    ids=["changed", "added", "missing"],
)
def test_other_files_are_refused(archive, files):
    write_tar(archive, files)
    with pytest.raises(UserError, match="unchanged source"):
        source.fetch_source()


def test_a_cut_archive_and_a_web_page_are_refused(archive):
    write_tar(archive, FILES | {"src/large": os.urandom(100_000)})
    for content in (archive.read_bytes()[:50_000], b"<html>Sign in</html>"):
        archive.write_bytes(content)
        with pytest.raises(UserError, match="cut short or is not"):
            source.fetch_source()


def test_the_source_is_downloaded_and_a_failure_names_the_way_round(archive, monkeypatch):
    write_tar(archive, FILES)
    monkeypatch.delenv("D2C_CAFFE_SOURCE")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=archive.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(source, "URL", f"http://127.0.0.1:{server.server_port}/{archive.name}")
        assert source.fetch_source() == FILES
        archive.unlink()
        with pytest.raises(UserError, match=r"404.*D2C_CAFFE_SOURCE"):
            source.fetch_source()
        server.shutdown()


def test_caffes_real_source_has_the_pinned_checksum(shared, monkeypatch):
    monkeypatch.setenv("D2C_CAFFE_SOURCE", str(shared.parent / "caffe-source.tar.gz"))
    assert b"message SolverParameter" in source.fetch_source()["src/caffe/proto/caffe.proto"]


# A project with Caffe's layout, whose compiler stops half-way through a file for as long as FILE.stall exists.
_MAKEFILE = f"""
include Makefile.config
pycaffe: $(addprefix {OUTPUT}/, src/caffe/proto/caffe.pb.o cuda/src/caffe/kernel.o src/caffe/net.o)
\t@cat $^ > linked
%/caffe.pb.o: LINE = CXX {OUTPUT}/src/caffe/proto/caffe.pb.cc
%/kernel.o: LINE = NVCC src/caffe/kernel.cu
%/net.o: LINE = CXX src/caffe/net.cpp
%.o:
\t@echo $(LINE)
\t@mkdir -p $(@D); echo $(@F) >> compiled; printf "$(@F) " > $@
\t@while [ -e $(@F).stall ]; do sleep 0.02; done
\t@[ ! -e $(@F).fail ] || (echo "net.cpp:1: error: no such thing"; exit 1)
\t@echo $(CUDA_ARCH)$(CXXFLAGS) >> $@
"""
_BUILD = """
import sys
from pathlib import Path
from d2c.caffe.make import Make
from d2c.machine import take_lock
Make(Path.cwd(), sys.argv[1], 2, take_lock(Path("lock"), wait=True)).build([])
"""


@pytest.fixture
def project(tmp_path):
    names = ("src/caffe/kernel.cu", "src/caffe/net.cpp", "src/caffe/test/test_net.cpp")
    source.write_source({"Makefile": _MAKEFILE.encode(), **dict.fromkeys(names, b"")}, tmp_path)
    return tmp_path


def start_make(project, flags):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    environment = os.environ | {"CXXFLAGS": "the user's"}
    return subprocess.Popen([sys.executable, "-c", _BUILD, flags], cwd=project, env=environment, **options)


def test_a_stopped_build_keeps_its_whole_objects_and_no_half_one(project):
    (project / "net.o.stall").touch()
    process = start_make(project, "sm_90")
    wait_for(
        lambda: len(list(project.rglob("*.done"))) == 2 and any(path.read_text() for path in project.rglob("net.o"))
    )
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert (project / OUTPUT / "src/caffe/net.o").read_text() == "net.o "
    (project / "net.o.stall").unlink()
    assert "4/4" in finish(start_make(project, "sm_90"))
    assert (project / "linked").read_text() == "caffe.pb.o sm_90\nkernel.o sm_90\nnet.o sm_90\n"
    assert sorted((project / "compiled").read_text().split()) == ["caffe.pb.o", "kernel.o", "net.o", "net.o"]

    finish(start_make(project, "sm_80"))
    assert (project / "linked").read_text() == "caffe.pb.o sm_90\nkernel.o sm_80\nnet.o sm_90\n"


def test_a_failed_build_shows_the_compilers_error(project):
    (project / "net.o.fail").touch()
    assert "building Caffe failed: net.cpp:1: error: no such thing (log:" in start_make(project, "").communicate()[0]


@pytest.mark.cuda_build
def test_from_empty_caches_it_builds_through_a_kill_and_trains_the_paper_size_net(own_cache, shared, tmp_path):
    """D2C_CAFFE_SOURCE is passed on. Without a GPU, all of it runs in the binary's CPU mode."""
    process = start("d2c", "setup --cuda")
    wait_for(lambda: len(list(CUDA.folder.glob(f"source/{OUTPUT}/**/*.done"))) > 10 or process.poll(), 3600)
    process.kill()
    assert 10 < len(list(CUDA.folder.glob(f"source/{OUTPUT}/**/*.o"))) < 20  # each is marked as soon as it is made
    assert "MB to download" in process.communicate()[0]
    process = start("d2c", "setup --cuda")
    output = process.communicate()[0]
    assert process.returncode == 0 and f"Caffe: {CUDA.description}" in output and "MB to download" not in output, output
    assert re.search(r"compiling: .* 1\d/1\d\d ", output) and re.search(r"linking: 100%", output), output

    checkout = tmp_path / "checkout"
    (checkout / "prototxt").mkdir(parents=True)
    for path in (ROOT / "prototxt").glob("d2c_[st]*"):
        (checkout / "prototxt" / path.name).write_text(path.read_text())
    solver = checkout / "prototxt/d2c_solver.prototxt"
    solver.write_text(with_fields(solver.read_text(), {"max_iter": "2", "display": "1"}))
    finish(start("python", ROOT / "tools/make_lmdb.py", shared / "utkface", cwd=checkout))
    log = finish(start("caffe", "train -solver prototxt/d2c_solver.prototxt", cwd=checkout))
    assert f"{CUDA.description} on {'GPU' if visible_gpus() else 'the CPU'}" in log and "Optimization Done" in log
    assert (checkout / "runs/d2c/d2c_iter_2.caffemodel").stat().st_size > 500e6

    layers = ["tests/test_layers.py", "tests/test_plain_caffe.py"]
    resume = [f"tests/test_training.py::{name}" for name in _RESUME_TESTS]
    subprocess.run([sys.executable, "-m", "pytest", "-q", *layers, *resume], cwd=ROOT, check=True)


_RESUME_TESTS = (
    "test_a_run_killed_at_random_ends_as_an_unbroken_one[caffe-20]",
    "test_a_signal_snapshots_and_a_second_writer_is_refused",
    "test_a_moved_run_resumes_past_a_half_written_snapshot",
)
