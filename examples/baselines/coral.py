"""CORAL (Cao, Mirjalili and Raschka, 2020): "older than k?" for every k, from one score and a bias for each k."""

from d2c.nets.builder import FROZEN, Net
from d2c.nets.heads import Head, Task
from d2c.nets.trunks import Features

ONES = {"value": 1}


def coral(net: Net, features: Features, task: Task) -> None:
    questions = task.age_count - 1
    score = net.output("score", features.last, 1)
    logits = net.add(
        "InnerProduct",
        "logits",
        [score],
        param=[FROZEN, {"lr_mult": 2, "decay_mult": 0}],  # only the biases learn
        inner_product_param={"num_output": questions, "weight_filler": ONES},
    )
    years = net.shift("years_above_youngest", "true_age", -task.youngest)
    answers = net.python("python_layers.cumulative_signal.CumulativeSignal", "answers", [years], {"size": questions})
    net.add("SigmoidCrossEntropyLoss", "age_loss", [logits, answers], loss_weight=[1])

    # The age counts the questions answered "yes". Caffe has no step that exports, and a steep sigmoid is one.
    yes = net.add("Sigmoid", "yes", [net.add("Power", "steep", [logits], power_param={"scale": 1e6})])
    count = {"num_output": 1, "weight_filler": ONES, "bias_filler": {"value": task.youngest}}
    net.add("InnerProduct", "age", [yes], param=[FROZEN, FROZEN], inner_product_param=count)


HEAD = Head(coral)
