"""Your own trunk, for any head: python tools/train.py --trunk examples/my_trunk.py --data DIR --out RUN"""

from d2c.nets.builder import Net
from d2c.nets.trunks import Features, Trunk
from python_layers.preprocess import InputSpec


def three_stages(net: Net) -> Features:
    x = tap = "data"
    for stage, width in enumerate((16, 32, 64), 1):
        tap = x
        x = net.max_pool(f"pool{stage}", net.relu(net.conv(f"conv{stage}", x, width, 3)), kernel=2)
    return Features(last=net.hidden("fc", x, 128), tap=tap, hidden_width=128)


TRUNK = Trunk(three_stages, InputSpec(size=36, crop=32, std=(64, 64, 64)), dropout=0.1)
