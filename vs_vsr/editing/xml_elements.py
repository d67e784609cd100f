"""Read and write the values of Final Cut XML elements."""

import math
from fractions import Fraction
from xml.etree.ElementTree import Element, SubElement

from vs_vsr.utils.errors import VsrError


def read_text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


def read_number(element: Element, path: str, default: float = 0) -> float:
    if not (text := read_text(element, path)):
        return default
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise VsrError(f"<{path}> in <{element.tag}> is {text!r}, which is not a number")


def read_rate(element: Element) -> float:
    """0 if the element states none."""
    is_ntsc = read_text(element, "rate/ntsc").upper() == "TRUE"
    return read_number(element, "rate/timebase") * (1000 / 1001 if is_ntsc else 1)


def write_value(element: Element, path: str, value: str | float) -> None:
    """Creates the elements of `path` that are missing."""
    for tag in path.split("/"):
        child = element.find(tag)
        element = SubElement(element, tag) if child is None else child
    element.text = value if isinstance(value, str) else f"{value:zf}".rstrip("0").rstrip(".")


def write_rate(element: Element, rate: float | Fraction) -> None:
    write_value(element, "rate/timebase", round(rate))
    write_value(element, "rate/ntsc", str(abs(float(rate) - round(rate)) > 0.005).upper())


def find_parameter(item: Element, effect_id: str, parameter_id: str) -> Element | None:
    path = f"filter/effect[effectid='{effect_id}']/parameter[parameterid='{parameter_id}']"
    return item.find(path)
