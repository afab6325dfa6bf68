"""Resolve a product name, such as "RX 6700 XT" or "780M", to its target."""

import re
from collections.abc import Iterator
from functools import cache

from gpucaps.errors import GpucapsError
from gpucaps.lazy_regex import compile_lazily
from gpucaps.paths import load_data

_MAX_NAME_LENGTH = 100
_NOISE_WORDS = compile_lazily(r"\b(?:amd|radeon|instinct|graphics|series|[0-9]+ ?gb)\b|\([^()]*\)")
_PRODUCT_LINE = compile_lazily(r"^(?:rx|aipro|pro)")


def find_product_target(name: str) -> str | None:
    """Return the target of the product `name`, or None if no product matches.

    Case, spaces, brand words and the product line (RX, PRO) may differ, and a model number without
    its suffix matches every suffix. Raise GpucapsError if the matches have different targets.
    """
    names_by_target = list_product_targets(name)
    if len(names_by_target) > 1:
        candidates = ", ".join(
            f"{target} ({full_name})" for target, full_name in sorted(names_by_target.items())
        )
        raise GpucapsError(f"{name!r} is ambiguous; give one of these targets: {candidates}")
    return next(iter(names_by_target or iter_processor_targets(name[:_MAX_NAME_LENGTH])), None)


def iter_processor_targets(text: str) -> Iterator[str]:
    """Yield the iGPU's target for each processor or device that `text` names, such as "7840U"."""
    patterns = load_data("capability_db", "product_aliases.json")["processors"]
    for target, alternatives in patterns.items():
        if re.search(rf"(?i)\b(?:{'|'.join(alternatives)})\b", text):
            yield target


def list_product_targets(name: str) -> dict[str, str]:
    """Return the target of each product that `name` matches, with one of its full names."""
    key = _normalize_name(name[:_MAX_NAME_LENGTH])
    model = _PRODUCT_LINE.sub("", key)
    if not re.search("[0-9]|vii", model) or re.search(r"[0-9]\.[0-9]", name):  # not "5.5.0"
        return {}
    prefix = re.compile(f"{model}(?![0-9])")
    products = _list_products()
    matches = (
        [product for product in products if product[0] == key]
        or [product for product in products if product[1] == model]
        or [product for product in products if model[-1].isdigit() and prefix.match(product[1])]
    )
    # Reversed, so that each target keeps its first name.
    return {target: full_name for _, _, full_name, target in reversed(matches)}


@cache
def _list_products() -> list[tuple[str, str, str, str]]:
    """Return each product's normalized name, that name without its line, its label and target."""
    products = []
    for name, chip_name, target in dict.fromkeys(_iter_product_names()):
        for part in name.split(" / "):  # "Instinct MI60 / MI50"
            key = _normalize_name(part)
            label = f"{name.removeprefix('AMD ')}, {chip_name}"
            products.append((key, _PRODUCT_LINE.sub("", key), label, target))
    return products


def _iter_product_names() -> Iterator[tuple[str, str, str]]:
    """Yield each product's name, with the name and the target of its chip."""
    chips = load_data("capability_db", "chips.json")["chips"]
    names_by_device = load_data("capability_db", "products.json")["products"]
    aliases = load_data("capability_db", "product_aliases.json")["chips"]
    chips_by_board = {
        (board["device"], board["revision"]): chip
        for chip in chips
        for board in chip.get("borrowed", ())
    }
    for chip in chips:
        for device_id in chip["devices"].split():
            for revision, name in names_by_device.get(device_id, {}).items():
                board_chip = chips_by_board.get((device_id, revision), chip)
                yield name, board_chip["name"], board_chip["target"]
        for name in (*chip.get("products", ()), *aliases.get(chip["name"], ())):
            yield name, chip["name"], chip["target"]


def _normalize_name(name: str) -> str:
    return re.sub("[^a-z0-9]", "", _NOISE_WORDS.sub("", name.lower()))
