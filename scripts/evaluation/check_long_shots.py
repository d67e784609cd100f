"""The long-shot suite that new OVSR weights must pass. It exits with 1 if a shot loses too much."""

import argparse
import sys
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

from vs_vsr import OVSR, checkpoints
from vs_vsr.evaluation import stability
from vs_vsr.evaluation.protocols import read_ground_truth
from vs_vsr.evaluation.scoring import Upscaler

SAMPLE = Path(__file__).resolve().parents[2] / "examples" / "city.mp4"
CONTROLS: list[dict[str, Any]] = [
    {},
    *({"sharpen": s, "denoise": d} for s, d in product((0, 1), repeat=2)),
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("models", nargs="*", default=["ovsr-global", "ovsr-local"])
parser.add_argument("--frames", type=int, default=200)
parser.add_argument("--every", type=int, default=1, help="check one frame in so many")
parser.add_argument("--share", type=int, default=1, help="run one shot in so many")
parser.add_argument("--device", default="auto")
arguments = parser.parse_args()

image, losses = read_ground_truth(SAMPLE, 11)[10], []
for model in arguments.models:
    settings = CONTROLS if checkpoints.load_model(model).has_controls else CONTROLS[:1]
    shots = product(stability.MOTIONS, stability.DEGRADATIONS, settings)
    for motion, degradation, controls in islice(shots, 0, None, arguments.share):
        ground_truth = stability.render_shot(image, stability.MOTIONS[motion], arguments.frames)
        lr = stability.degrade_shot(ground_truth, degradation)
        upscale = partial(OVSR, model=model, device=arguments.device, **controls)
        upscalers: list[Upscaler] = [upscale, partial(upscale, length=0)]
        blocks, whole = stability.measure_losses(ground_truth, lr, upscalers, arguments.every)
        losses.append(max(blocks, whole))
        verdict = "FAILS" * (losses[-1] > stability.MAX_LOSS)
        shot = f"{model}, {motion}, {degradation}, {controls}"
        print(f"{shot}: {blocks:+.2f}, whole {whole:+.2f} {verdict}", flush=True)
failure_count = sum(loss > stability.MAX_LOSS for loss in losses)
print(f"{failure_count} of {len(losses)} shots fail; the largest loss is {max(losses):.2f} dB")
sys.exit(bool(failure_count))
