"""The loss of DLDL-v2 (Gao et al., 2018): KL to a Gaussian around the age, and L1 on the expected age."""

from d2c.nets.builder import Net
from d2c.nets.heads import Head, Task
from d2c.nets.trunks import Features


def dldl_v2(net: Net, features: Features, task: Task) -> None:
    logits = net.output("logits", features.last, task.age_count)
    age = net.expectation("age", net.softmax("probabilities", logits), task.youngest, task.oldest)
    label = net.shift("label", "true_age", 1 - task.youngest)
    gaussian = {"size": task.age_count, "sigma": task.settings["sigma"]}
    target = net.python("python_layers.label_distribution.LabelDistribution", "target", [label], gaussian)
    net.loss("python_layers.kl_loss.KLLoss", "distribution_loss", logits, target)
    net.l1_loss("age_loss", age, "true_age", task.settings["expectation_weight"])


HEAD = Head(dldl_v2, settings={"sigma": 2, "expectation_weight": 1})
