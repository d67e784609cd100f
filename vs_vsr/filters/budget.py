"""How a filter divides its runner's budget, and how much it keeps on the host."""

from vs_vsr.backends import Runner
from vs_vsr.temporal import Capacity, TemporalConfig

from .settings import LENGTH

FRAME_BYTES = (3 + 4) * 4  # for one pixel of a source frame and its motion, in fp32
STATE_SHARE = 0.55  # Recomputing a state costs the most.
UNFINISHED_SHARE = 0.2
SOURCE_CACHE_BYTES = 600_000_000
FINISHED_BYTES = 100_000_000
MIN_FRAMES = 8
MAX_RECENT_FRAMES = 24
MAX_CONCURRENT_REQUESTS = 32  # of a player, which by default makes one for each core


def count_block_frames(config: TemporalConfig) -> int:
    """The source frames that one pass reads and a later one needs again."""
    if config.propagation_mode != "global":
        return MIN_FRAMES
    return min(config.length or LENGTH, 512) + 2 * min(config.warmup, 64) + MIN_FRAMES


def _clamp(minimum: int, count: float, maximum: int) -> int:
    return max(minimum, min(int(count), maximum))


def compute_source_cache_size(config: TemporalConfig, frame_bytes: int) -> int:
    """How many source frames the host keeps, in their own format."""
    frame_count = count_block_frames(config)
    if config.propagation_mode != "global":
        # A player cannot serve a frame again, for the next block's warm-up or after its props.
        frame_count += min(config.warmup, 64) + MAX_CONCURRENT_REQUESTS
    return _clamp(2, SOURCE_CACHE_BYTES / frame_bytes, max(16, frame_count))


def compute_capacity(config: TemporalConfig, runner: Runner) -> Capacity:
    budget, block = runner.budget, count_block_frames(config)
    pixels = runner.size[0] * runner.size[1]
    state, frame = runner.state_bytes * pixels, FRAME_BYTES * pixels
    if config.propagation_mode == "window":  # It computes no intermediate frames.
        states, unfinished = _clamp(6, UNFINISHED_SHARE * budget / state, 12), 1
    else:
        unfinished = _clamp(2, UNFINISHED_SHARE * budget / (2 * state + frame), MAX_RECENT_FRAMES)
        unclaimed = budget - 2 * unfinished * state - block * frame
        states = _clamp(4, max(STATE_SHARE * budget, unclaimed) / state, block)
    remaining = budget - (states + 2 * unfinished) * state
    finished = min(FINISHED_BYTES // runner.conversion_spec.output.nbytes, MAX_RECENT_FRAMES)
    return Capacity(_clamp(MIN_FRAMES, remaining / frame, block), states, unfinished, finished)
