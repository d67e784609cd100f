"""Keep the framing of a Premiere clip, whose scale and position are relative to its file's size."""

from xml.etree.ElementTree import Element, SubElement

from vs_vsr.clip_tools.shaping import Size

from .model import Excerpt
from .xml_elements import find_parameter, read_number, write_value


def _add_scale_parameter(item: Element) -> Element:
    if (effect := item.find("filter/effect[effectid='basic']")) is None:
        effect = SubElement(SubElement(item, "filter"), "effect")
        values = {"name": "Basic Motion", "effectid": "basic", "effectcategory": "motion"}
        for tag, value in (values | {"effecttype": "motion", "mediatype": "video"}).items():
            write_value(effect, tag, value)
    parameter = SubElement(effect, "parameter", authoringApp="PremierePro")
    for tag, value in {"parameterid": "scale", "name": "Scale", "value": "100"}.items():
        write_value(parameter, tag, value)
    return parameter


def _divide_values(parameter: Element | None, path: str, divisor: float) -> None:
    for owner in () if parameter is None else (parameter, *parameter.iterfind("keyframe")):
        if owner.find(path) is not None:
            write_value(owner, path, read_number(owner, path) / divisor)


def compensate_motion(item: Element, excerpt: Excerpt, sequence_size: Size | None) -> None:
    if item.find("pproTicksIn") is None:  # Resolve scales relative to the sequence's frame.
        return
    horizontal, vertical = (a / b for a, b in zip(excerpt.size, excerpt.source.size, strict=True))
    scale = find_parameter(item, "basic", "scale")
    # A clip without a scale is taken to fill the frame, since "scale to frame" is not exported.
    if scale is None and sequence_size:
        if (excess := max(a / b for a, b in zip(excerpt.size, sequence_size, strict=True))) > 1:
            _divide_values(_add_scale_parameter(item), "value", excess)
    else:
        _divide_values(scale, "value", vertical)
    centre = find_parameter(item, "basic", "center")
    _divide_values(centre, "value/horiz", horizontal)
    _divide_values(centre, "value/vert", vertical)
