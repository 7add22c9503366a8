"""Scores in words: the summary that `evaluate` prints, and the model card."""

from typing import Any

from d2c.pages import markdown_text
from d2c.scoring.model import Model

_RESEARCH_ONLY = "for non-commercial research only, and so is a model trained on it"
_DATA_TERMS = {
    "utkface": f"UTKFace (Zhang, Song and Qi) is {_RESEARCH_ONLY}. Its ages are estimates, checked by a person",
    "fgnet": f"FG-NET (Lanitis et al.) is {_RESEARCH_ONLY}",
    "imdb-wiki": f"IMDB-WIKI (Rothe, Timofte and Van Gool) is {_RESEARCH_ONLY}",
    "morph2": "MORPH II is licensed; its agreement governs this model too",
}
_LANDMARK_TERMS = {
    5: "dlib's 5-point model (CC0)",
    68: "dlib's 68-point model, which is not for commercial use",
}


def summary(scores: dict[str, Any]) -> list[str]:
    lines = [
        f"{scores['net']}, iteration {scores['iteration']}, {scores['profile']} profile",
        f"{scores['dataset']}, split {scores['split']} ({scores['split_description']}): "
        f"{scores['count']:,} {scores['part']} faces",
    ]
    if scores["mae"] is not None:
        lines.append(
            f"MAE {scores['mae']:.2f}, CS@5 {scores['cs5']:.1f}%; a constant guess has MAE {scores['constant_mae']:.2f}"
        )
    if "expected_mae" in scores:
        lines.append(f"MAE of the expectation, in place of the argmax: {scores['expected_mae']:.2f}")
    if scores["leaked"] is None:
        lines.append("overlap with the training faces is unknown, as their dataset is not at hand")
    elif scores["leaked"]:
        without = f"; without them MAE {scores['mae_without_leaked']:.2f}" if "mae_without_leaked" in scores else ""
        lines.append(f"{scores['leaked']:,} of these faces share an image or subject with the training side{without}")
    if "gender_accuracy" in scores:
        lines.append(
            f"gender accuracy {scores['gender_accuracy']:.1f}%; a constant guess has {scores['majority_accuracy']:.1f}%"
        )
    if "interval_coverage" in scores:
        lines.append(f"the 90% interval covers {scores['interval_coverage']:.1f}%")
    for group in ("age", "gender", "race"):
        if cells := scores.get(f"by_{group}"):
            lines.append(
                f"MAE by {group}: " + ", ".join(f"{n} {c['mae']:.2f} ({c['count']})" for n, c in cells.items())
            )
    if scores.get("predicts_constant"):
        lines.append("THIS MODEL PREDICTS A CONSTANT. Train it for longer, or at another rate.")
    if scores["synthetic"]:
        lines.append("These faces are synthetic: the scores say nothing about real ones.")
    return lines


def model_card(model: Model, scores: dict[str, Any]) -> str:
    dataset, split = model.about["dataset"], model.about["split"]
    start = model.run.record.start if model.run else None
    terms = _DATA_TERMS.get(
        dataset["kind"].removesuffix("-wild"), "the terms of the training data apply to this model too"
    )
    sections = {
        "Use": [
            "For research on age estimation. Its estimate is unfit for decisions about a person, such as age checks.",
            f"Its data has ages {dataset['youngest']}-{dataset['oldest']}, and it cannot tell ages outside them.",
            *(
                ["Gender is the data's two labels as judged from looks, not anyone's identity."]
                * ("gender" in model.outputs)
            ),
        ],
        "Data": [f"{dataset['name']}, split {split['name']}: {split['counts']['train']:,} training faces"],
        "Error": summary(scores),
        "Licence limits": [
            f"Data: {terms}.",
            f"Landmarks: {_LANDMARK_TERMS.get(dataset['framing']['landmark_points'], 'none were used in training')}.",
            f"Starting weights: {start or ('random' if model.run else 'not recorded')}."
            + (
                " ImageNet's images, which trained them, are for non-commercial research."
                if str(start).startswith("timm/")
                else ""
            ),
        ],
    }
    body = "".join(
        f"\n## {title}\n\n" + "".join(f"- {markdown_text(line)}\n" for line in lines)
        for title, lines in sections.items()
    )
    return f"# Model card: {markdown_text(model.net.name)}\n{body}"
