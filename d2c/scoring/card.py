"""Scores in words: the summary that `evaluate` prints, and the model card."""

from typing import Any

from d2c import ready
from d2c.nets.pretrained import is_clip
from d2c.pages import markdown_text
from d2c.scoring.model import Model
from python_layers.lineage import trainings_of

_RESEARCH_ONLY = "for non-commercial research only, and so is a model trained on it"
_DATA_TERMS = {
    "utkface": f"UTKFace (Zhang, Song and Qi) is {_RESEARCH_ONLY}. Its ages are estimates, checked by a person",
    "fgnet": f"FG-NET (Lanitis et al.) is {_RESEARCH_ONLY}",
    "imdb-wiki": f"IMDB-WIKI (Rothe, Timofte and Van Gool) is {_RESEARCH_ONLY}",
    "morph2": "MORPH II is licensed; its agreement governs this model too",
    ready.DATASET: f"{ready.DATASET} trained the ready model. The first two are {_RESEARCH_ONLY}",
}
_LANDMARK_TERMS = {
    None: "none were needed to build its dataset",
    5: "dlib's 5-point model (CC0)",
    68: "dlib's 68-point model, which is not for commercial use",
}


def summary(scores: dict[str, Any]) -> list[str]:
    other_faces = ""
    if scores["dataset_profile"] != scores["profile"]:
        other_faces = f", on faces stored in the {scores['dataset_profile']} profile"
    iteration = "" if scores["iteration"] is None else f", iteration {scores['iteration']}"
    lines = [
        f"{scores['net']}{iteration}, {scores['profile']} profile{other_faces}",
        f"{scores['dataset']}, split {scores['split']} ({scores['split_description']}): "
        f"{scores['count']:,} {scores['part']} faces",
    ]
    if scores["mae"] is not None:
        lines.append(
            f"MAE {scores['mae']:.2f}, CS@5 {scores['cs5']:.1f}%, mean error {scores['mean_error']:+.2f}; "
            f"a constant guess has MAE {scores['constant_mae']:.2f}"
        )
    if scores.get("outside_trained_ages"):
        youngest, oldest = scores["trained_ages"]
        lines.append(f"{scores['outside_trained_ages']:,} labels lie outside the model's ages, {youngest}-{oldest}")
    if "expected_mae" in scores:
        lines.append(f"MAE of the expectation, in place of the argmax: {scores['expected_mae']:.2f}")
    if scores["unknown_faces"]:
        lines.append(f"overlap with the faces behind {', '.join(scores['unknown_faces'])} is unknown")
    if scores["leaked"]:
        without = f"; without them MAE {scores['mae_without_leaked']:.2f}" if "mae_without_leaked" in scores else ""
        lines.append(f"{scores['leaked']:,} of these faces share an image or subject with its training{without}")
    if "gender_accuracy" in scores:
        lines.append(
            f"gender accuracy {scores['gender_accuracy']:.1f}%; a constant guess has {scores['majority_accuracy']:.1f}%"
        )
    if "interval_coverage" in scores:
        lines.append(
            f"the 90% interval covers {scores['interval_coverage']:.1f}%; "
            f"it was calibrated on {scores['interval_faces']:,} faces"
        )
    if "interval_problem" in scores:
        lines.append(scores["interval_problem"])
    for group in ("age", "gender", "race"):
        if cells := scores.get(f"by_{group}"):
            lines.append(
                f"MAE by {group}: " + ", ".join(f"{n} {c['mae']:.2f} ({c['count']})" for n, c in cells.items())
            )
    if scores.get("predicts_constant"):
        lines.append("THIS MODEL PREDICTS A CONSTANT. Train it for longer, or at another rate.")
    elif scores.get("predicts_one_gender"):
        lines.append("THIS MODEL GIVES EVERY FACE THE SAME GENDER. Train it for longer, or at another rate.")
    if scores["synthetic"]:
        lines.append("These faces are synthetic: the scores say nothing about real ones.")
    return lines


def licence_limits(model: Model) -> list[str]:
    """Those of every dataset, landmark model and starting weights that went into the model or its ancestors."""
    trainings, limits = trainings_of(model.metadata), []
    for training in trainings:
        terms = _DATA_TERMS.get(training["kind"].removesuffix("-wild")) or _DATA_TERMS.get(training["name"])
        limits.append(f"Data: {terms or 'the terms of ' + training['name'] + ' apply to this model too'}.")
    for points in {training["landmark_points"] for training in trainings} - {None} or [None]:
        limits.append(f"Landmarks: {_LANDMARK_TERMS[points]}.")
    for start in model.starts:
        line = f"Starting weights: {start['name']}."
        if is_clip(start["name"]):
            line += " OpenAI released CLIP for research. Its web images are not public, and may hold any test photo."
        elif start["name"].startswith("timm/"):
            line += " ImageNet's images, which trained them, are for non-commercial research."
        elif not start["known"]:
            line += " Their terms are not recorded, and apply to this model too."
        limits.append(line)
    if not model.starts and len(trainings) == 1:
        limits.append(f"Starting weights: {'random' if model.run else 'not recorded'}.")
    return list(dict.fromkeys(limits))


def model_card(model: Model, scores: dict[str, Any]) -> str:
    dataset = model.metadata["dataset"]
    use = [
        "For research on age estimation. Its estimate is unfit for decisions about a person, such as age checks.",
        f"Its data has ages {dataset['youngest']}-{dataset['oldest']}, and it cannot tell ages outside them.",
    ]
    if "gender" in model.outputs:
        use.append("Gender is the data's two labels as judged from looks, not anyone's identity.")
    data = [
        f"{training['name']}, split {training['split']}: {training['trained']:,} training faces"
        + (", whose ages are in part model-labelled" if training.get("model_labelled") else "")
        for training in trainings_of(model.metadata)
    ]
    sections = {"Use": use, "Data": data, "Error": summary(scores), "Licence limits": licence_limits(model)}
    body = "".join(
        f"\n## {title}\n\n" + "".join(f"- {markdown_text(line)}\n" for line in lines)
        for title, lines in sections.items()
    )
    return f"# Model card: {markdown_text(model.net.name)}\n{body}"
