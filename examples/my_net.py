"""Your own head and loss: python tools/train.py --net examples/my_net.py --data DIR --out RUN"""

from d2c.nets.builder import Net
from d2c.nets.heads import Head, Task, rank_branch
from d2c.nets.trunks import Features


def huber_with_ranking(net: Net, features: Features, task: Task) -> None:
    age = net.output("age", features.last, 1, start=(task.youngest + task.oldest) / 2)
    net.loss("huber_loss.HuberLoss", "age_loss", age, "true_age", weight=0.5, delta=task.settings["delta"])
    rank_branch(net, features, task)


HEAD = Head(huber_with_ranking, settings={"delta": 2, "beta": 0.5})
