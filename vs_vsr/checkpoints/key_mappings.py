"""Third parties' checkpoints: recognised by their keys, sized by their shapes."""

import re

from torch import Tensor

from vs_vsr.architectures import OvsrConfig, TdanConfig
from vs_vsr.architectures.deform import Border
from vs_vsr.utils.errors import VsrError

from .model import ModelDescriptor

Weights = dict[str, Tensor]

# Their key's prefix, and ours. The first matching row is used.
OVSR_AUTHORS = {
    "precursor.conv_c.": "first_pass.inputs.0.",
    "precursor.conv_sup.": "first_pass.inputs.1.",
    "precursor.upscale.body.0.": "precursor_upscale.first.",
    "precursor.upscale.body.3.": "precursor_upscale.last.",
    "precursor.": "first_pass.",
    "successor.conv_c.": "second_pass.inputs.",
    "successor.upscale.body.0.": "successor_upscale.first.",
    "successor.upscale.body.3.": "successor_upscale.last.",
    "successor.": "second_pass.",
}
TDAN_AUTHORS = {
    "conv_first.": "first.",
    "residual_layer.": "feature_blocks.",
    "cr.": "pair.",
    "dconv_1.": "deformable.0.",
    "off2d_1.": "deformable.0.offsets.",
    "deconv_2.": "deformable.1.",
    "off2d_2.": "deformable.1.offsets.",
    "deconv_3.": "deformable.2.",
    "off2d_3.": "deformable.2.offsets.",
    "dconv.": "deformable.3.",
    "off2d.": "deformable.3.offsets.",
    "recon_lr.": "to_rgb.",
    "fea_ex.0.": "fuse.",
    "recon_layer.": "blocks.",
    "up.0.": "upscale.",
    "up.1.": "upscale.4.",
}
TDAN_MMAGIC = {
    "feat_extract.0.conv.": "first.",
    "feat_extract.1.": "feature_blocks.",
    "feat_aggregate.0.": "pair.",
    "feat_aggregate.1.": "deformable.0.",
    "feat_aggregate.2.": "deformable.1.",
    "align_1.": "deformable.2.",
    "align_2.": "deformable.3.",
    "reconstruct.0.conv.": "fuse.",
    "reconstruct.1.": "blocks.",
    "reconstruct.2.upsample_conv.": "upscale.0.",
    "reconstruct.3.upsample_conv.": "upscale.2.",
    "reconstruct.4.": "upscale.4.",
}


def _rename_keys(weights: Weights, marker_key: str, table: dict[str, str]) -> Weights | None:
    """The weights under `marker_key`'s wrapper prefix, with our keys."""
    wrappers = [key.removesuffix(marker_key) for key in weights if key.endswith(marker_key)]
    if not wrappers:
        return None
    wrapper, renamed = min(wrappers, key=len), {}
    for key, value in weights.items():
        if key.startswith(wrapper):
            key = key.removeprefix(wrapper).replace(".conv_offset.", ".offsets.")
            prefix = next((candidate for candidate in table if key.startswith(candidate)), "")
            renamed[table.get(prefix, "") + key.removeprefix(prefix)] = value
    return renamed


def _count_blocks(weights: Weights, name: str) -> int:
    return len({m[1] for key in weights if (m := re.match(rf"{re.escape(name)}\.(\d+)\.", key))})


def _get_output_count(weights: Weights, layer: str) -> int:
    if f"{layer}.bias" not in weights:
        raise VsrError(f"it lacks the weights '{layer}.bias'; choose another")
    return weights[f"{layer}.bias"].numel()


def _describe_tdan(weights: Weights, border: Border) -> tuple[ModelDescriptor, Weights]:
    sizes = TdanConfig(
        features=_get_output_count(weights, "first"),
        feature_blocks=_count_blocks(weights, "feature_blocks"),
        groups=_get_output_count(weights, "deformable.0.offsets") // 18,
        width=_get_output_count(weights, "fuse"),
        blocks=_count_blocks(weights, "blocks"),
        border=border,
    )
    return ModelDescriptor(tdan=sizes), weights


def convert_state_dict(weights: Weights) -> tuple[ModelDescriptor, Weights]:
    if renamed := _rename_keys(weights, "precursor.conv_sup.weight", OVSR_AUTHORS):
        sizes = OvsrConfig(
            precursor_blocks=_count_blocks(renamed, "first_pass.blocks"),
            successor_blocks=_count_blocks(renamed, "second_pass.blocks"),
            width=_get_output_count(renamed, "first_pass.merge"),
        )
        # Their code interleaves the two neighbours' channels: red of both, then green, then blue.
        neighbour_weights = renamed["first_pass.inputs.1.weight"]
        if neighbour_weights.shape[1:2] == (6,):
            renamed["first_pass.inputs.1.weight"] = neighbour_weights[:, [0, 2, 4, 1, 3, 5]]
        return ModelDescriptor(ovsr=sizes, grid="corner"), renamed
    if renamed := _rename_keys(weights, "off2d_1.weight", TDAN_AUTHORS):
        return _describe_tdan(renamed, "cut")
    if renamed := _rename_keys(weights, "align_1.conv_offset.weight", TDAN_MMAGIC):
        return _describe_tdan(renamed, "fade")
    raise VsrError("it holds neither OVSR nor TDAN weights; use a plugin for its architecture")
