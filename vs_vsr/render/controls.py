"""Report the control values that the filter chose, from its frame props."""

from collections.abc import Mapping

from vs_vsr.encoders.segments import Segment

PROP_LABELS = {
    "VsrSharpen": "sharpen",
    "VsrDenoise": "denoise",
    "VsrAliased": "aliasing",
    "VsrDamage": "damage",
}
HEAVY_DAMAGE = 0.6


def compute_mean_controls(segments: list[Segment]) -> dict[str, float]:
    """Over the frames of those segments whose index stores the props."""
    indexes = [index for segment in segments if (index := segment.read_index())]
    means = {}
    for prop in PROP_LABELS:
        pairs = [(i.prop_means[prop], len(i.checksums)) for i in indexes if prop in i.prop_means]
        if pairs:
            means[prop] = sum(mean * n for mean, n in pairs) / sum(n for _, n in pairs)
    return means


def describe_controls(means: Mapping[str, float]) -> list[str]:
    values = ", ".join(f"{PROP_LABELS[prop]} {value:.2f}" for prop, value in means.items())
    return [f"Mean values over the frames: {values}."] if means else []


def suggest_model(means: Mapping[str, float]) -> list[str]:
    if means.get("VsrDamage", 0) <= HEAVY_DAMAGE:
        return []
    return ["The source is heavily damaged; try --model restore, which removes more artefacts."]
