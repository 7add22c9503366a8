"""Self-contained HTML pages and Markdown, in which every value stays text."""

import base64
import re
from pathlib import Path

import cv2
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from python_layers.common import Array

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def image_uri(image: Array) -> str:
    return data_uri(cv2.imencode(".jpg", image)[1].tobytes(), "jpeg")


def face_uri(face: Array) -> str:
    return image_uri(face.transpose(1, 2, 0))
