#!/bin/bash
# Makes version1.tar.xz: drawn faces and all that the first release (c84e5b7) stores about them.
# Usage: make.sh BIN, where BIN is the folder with that release's `d2c` and `caffe`.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
export PATH=$1:$PATH
mkdir /tmp/d2c-version1 && cd /tmp/d2c-version1

cat > tiny.py <<'PY'
from d2c.nets.heads import Head, d2c_gender
from d2c.nets.trunks import Features


def build(net, features, task):
    del net.proto.layer[2:]  # the trunk, whose weights would take megabytes
    x = net.relu(net.conv("conv1", "data", 4, 5, stride=8))
    d2c_gender(net, Features(net.relu(net.fc("fc7", net.max_pool("pool1", x), 8)), x, 8), task)
    for layer in net.proto.layer:
        if layer.type == "Dropout":
            layer.dropout_param.dropout_ratio = 0


HEAD = Head(build, settings=("alpha", "beta", "balance"), gender="beside")
PY
python -c "import pathlib, d2c.datasets.build as b; b.build_synthetic(pathlib.Path('.'), 16)"
options=(--net tiny.py --data data --batch-size 4 --window 10)

d2c train "${options[@]}" --max-iter 40 --out finished
d2c evaluate finished --json > finished.json
d2c export finished --out model.onnx
d2c predict model.onnx synthetic_faces/face_0000[0-2].jpg --aligned --json > predicted.json

d2c train "${options[@]}" --max-iter 300 --out unbroken
cp unbroken/curves.jsonl unbroken.jsonl
python - "${options[@]}" <<'PY'
import pathlib, subprocess, sys, time
run = subprocess.Popen(["d2c", "train", *sys.argv[1:], "--max-iter", "300", "--out", "interrupted"])
while not list(pathlib.Path("interrupted").glob("snapshots/*.solverstate")):
    time.sleep(0.002)
run.terminate()
assert run.wait() == 130
PY

d2c make-prototxt "${options[@]}" --max-iter 20 --out plain
caffe train -solver plain/solver.prototxt 2> /dev/null
d2c evaluate plain/snapshots --json > plain.json

d2c reproduce --on data --tables 2 --seeds 2 --max-iter 4 --batch-size 4 --jobs 1 --out study

rm -r unbroken study/{runs,figures,report.html}
find . \( -name "*.png" -o -name engine.log \) -delete
tar --owner=0 --group=0 --numeric-owner --sort=name -cJf "$here/version1.tar.xz" .
cd / && rm -r /tmp/d2c-version1
