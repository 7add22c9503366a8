"""Finding the images in a folder."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from d2c.faces.images import FORMATS

# Files with these suffixes are always tried, so that a damaged one, or a camera's raw file, is reported.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".heic", ".heif", ".hif", ".avif", ".webp", ".gif", ".bmp", ".tif"),
    *(".tiff", ".pgm", ".ppm", ".pnm", ".jp2", ".jxl", ".psd", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf"),
    ".rw2",
)


@dataclass
class Listing:
    """Paths from the folder, with forward slashes."""

    images: list[str] = field(default_factory=list)
    unreadable: list[tuple[str, str]] = field(default_factory=list)  # folder, reason
    repeated: list[str] = field(default_factory=list)  # links to folders that are read by another path


def is_image(entry: os.DirEntry[str] | Path) -> bool:
    if entry.name.lower().endswith(IMAGE_SUFFIXES):
        return True
    if not entry.is_file():
        return False
    try:
        with Image.open(os.fspath(entry), formats=FORMATS):
            return True
    except Exception:  # each decoder has errors of its own
        return False


def list_images(folder: Path, recursive: bool = True) -> Listing:
    """Every image once, whatever its name, less the hidden files that macOS and editors leave."""
    listing = Listing()
    visited = set(folder.resolve().parents)
    folders = [""]
    links: list[str] = []
    while folders or links:
        # Links come last, so that a folder goes by its own name.
        prefix = folders.pop() if folders else links.pop(0)
        try:
            real = Path(os.path.realpath(folder / prefix))
            if real in visited:
                listing.repeated.append(prefix)
                continue
            visited.add(real)
            entries = sorted(os.scandir(real), key=lambda entry: entry.name)
        except OSError as error:
            listing.unreadable.append((prefix or "./", f"folder cannot be read: {error.strerror}"))
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
                continue
            try:
                if not entry.is_dir():
                    if is_image(entry):
                        listing.images.append(prefix + entry.name)
                elif recursive:
                    (links if entry.is_symlink() else folders).append(f"{prefix}{entry.name}/")
            except OSError as error:  # such as a link to itself
                listing.unreadable.append((prefix + entry.name, f"cannot be read: {error.strerror}"))
    listing.images.sort()
    return listing


def find_images(folder: Path) -> list[str]:
    return list_images(folder).images
