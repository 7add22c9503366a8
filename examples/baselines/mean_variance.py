"""The mean-variance loss (Pan et al., 2018): softmax, the squared error of the mean, and the variance."""

from d2c.nets.builder import Net
from d2c.nets.heads import Head, Task
from d2c.nets.trunks import Features


def mean_variance(net: Net, features: Features, task: Task) -> None:
    logits = net.output("logits", features.last, task.age_count)
    probabilities = net.softmax("probabilities", logits)
    age = net.expectation("age", probabilities, task.youngest, task.oldest)
    true_class = net.shift("true_class", "true_age", -task.youngest)
    net.add("SoftmaxWithLoss", "softmax_loss", [logits, true_class], loss_weight=[1])
    net.add("EuclideanLoss", "age_loss", [age, "true_age"], loss_weight=[task.settings["mean_weight"]])
    net.loss("variance_loss.VarianceLoss", "variance", probabilities, "true_age", task.settings["variance_weight"])


HEAD = Head(mean_variance, settings={"mean_weight": 0.2, "variance_weight": 0.05})
