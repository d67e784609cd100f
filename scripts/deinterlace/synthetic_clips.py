"""Generate small clips from footage, with the ground truth of which image is in each field."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from pydantic import BaseModel

Images = NDArray[np.uint8]  # images × YUV × height × width
ContentGenerator = Callable[[Images, int, Generator], Images]

PART_FRAME_COUNT = 60
MAX_IMAGE_DISTANCE = 3  # Adjacent frames hold images that are at most this many indices apart.
NTSC, PAL = "30000/1001", "25"
DVD = "-c:v mpeg2video -flags +ilme+ildct -g 15 -bf 2 -q:v {q}"
BROADCAST = "-c:v libx264 -preset veryfast -flags +ilme+ildct -crf {crf}"
WEB = "-c:v libx264 -preset veryfast -crf 2{q}"
CAPTURE = "-c:v mjpeg -q:v {q}"  # has no field order flag
# The duration of each image in turn, in fields.
CADENCES = {
    "progressive": [2],
    "shifted": [2],
    "video": [1],
    "film": [3, 2],
    "titled film": [3, 2],  # under a title that moves in every field
    "titled progressive": [2],
    "camera film": [2, 3, 3, 2],
    "PAL film": [2, 2, 3, 2, 3],
    "repeated field": [3, 1],
}


def loop_footage(shot: Images, image_count: int, random: Generator) -> Images:
    """Play `shot` forwards and backwards from a random index."""
    last = len(shot) - 1
    start = int(random.integers(2 * last))
    return shot[[abs((start + n) % (2 * last) - last) for n in range(image_count)]]


def create_animation_generator(hold_count: int) -> ContentGenerator:
    """Cel animation traced from the footage, with each drawing held for `hold_count` images."""

    def trace_image(image: Images) -> Images:
        blurred = np.array([Image.fromarray(p).filter(ImageFilter.GaussianBlur(2)) for p in image])
        tones = blurred[0] // 40
        outlines = (tones != np.roll(tones, 1, 0)) | (tones != np.roll(tones, 1, 1))
        luma = np.where(outlines, 24, tones * 32 + 48)
        return np.array([luma, *(blurred[1:] // 8 * 8 + 4)], np.uint8)

    def generate_animation(shot: Images, image_count: int, random: Generator) -> Images:
        poses = loop_footage(shot, image_count, random)[::hold_count]
        y, x = np.mgrid[-1 : 1 : shot.shape[2] * 1j, -1 : 1 : shot.shape[3] * 1j]
        mask, background = np.hypot(x, y) < random.uniform(0.15, 0.7), trace_image(poses[0])
        drawings = np.array([np.where(mask, trace_image(pose), background) for pose in poses])
        pause_index = len(drawings) // 3
        drawings[pause_index : 2 * pause_index] = drawings[pause_index]
        return drawings.repeat(hold_count, 0)[:image_count]

    return generate_animation


def overlay_text(image: Images, alpha: NDArray[np.uint8]) -> None:
    opacity = alpha / np.float32(255)
    image[0] = image[0] * (1 - opacity) + 235 * opacity


def create_credits_generator(oversampling: int = 1, is_sparse: bool = False) -> ContentGenerator:
    """Text that scrolls in steps of 1/`oversampling` line. `is_sparse` draws one row of it."""

    def generate_credits(shot: Images, image_count: int, random: Generator) -> Images:
        speed = int(random.integers(oversampling, 3 * oversampling + 1))
        font_size = int(random.integers(9, 20)) * oversampling
        height, width = (side * oversampling for side in shot.shape[2:])
        page = Image.new("L", (width, height + speed * image_count))
        rows = [height - font_size] if is_sparse else range(height // 2, page.height, 2 * font_size)
        for y in rows:
            words = random.choice(["Edited", "by", "THE", "Music", "FILM", "Set", "with"], 4)
            font = ImageFont.load_default(font_size)
            ImageDraw.Draw(page).text((8, y), " ".join(words), 255, font)
        images = loop_footage(shot, image_count, random)
        if random.random() < 0.6:
            images[:, 0], images[:, 1:] = 16, 128
        for n, image in enumerate(images):
            window = page.reduce(oversampling, (0, n * speed, width, n * speed + height))
            overlay_text(image, np.asarray(window))
        return images

    return generate_credits


def add_crawling_title(images: Images, random: Generator) -> Images:
    speed, font_size = int(random.integers(2, 5)), int(random.integers(14, 24))
    height, width = images.shape[2:]
    strip = Image.new("L", (width + speed * len(images), height))
    text = "Tonight at nine: the weather, and more. " * 5
    ImageDraw.Draw(strip).text((0, 0.8 * height), text, 255, ImageFont.load_default(font_size))
    alpha = np.asarray(strip)
    for n, image in enumerate(images):
        overlay_text(image, alpha[:, n * speed :][:, :width])
    return images


@dataclass(frozen=True)
class ClipSpec:
    parts: list[str]  # keys of CADENCES, with a scene cut between two parts
    encoder: str = DVD
    rate: str = NTSC
    content: ContentGenerator = loop_footage
    size: tuple[int, int] = (352, 240)
    noise_sigma: float = 0  # in 8-bit levels; independent in each field, as on tape


CREDITS = create_credits_generator()
ON_TWOS, ON_THREES = create_animation_generator(2), create_animation_generator(3)
CLIP_SPECS = {
    "progressive, web": ClipSpec(["progressive"], WEB),
    "progressive, small": ClipSpec(["progressive"], WEB, size=(160, 96)),
    "progressive, flagged as interlaced": ClipSpec(["progressive"], rate=PAL),
    "progressive, on tape": ClipSpec(["progressive"], CAPTURE, PAL, noise_sigma=4),
    "progressive credits, web": ClipSpec(["progressive"], WEB, PAL, CREDITS),
    "progressive credits, flagged as interlaced": ClipSpec(["progressive"], content=CREDITS),
    "progressive drawing on twos": ClipSpec(["progressive"], content=ON_TWOS),
    "progressive drawing on threes": ClipSpec(["progressive"], WEB, content=ON_THREES),
    "interlaced, DVD": ClipSpec(["video"], size=(720, 480)),
    "interlaced, broadcast": ClipSpec(["video"], BROADCAST, PAL),
    "interlaced, on tape": ClipSpec(["video"], CAPTURE, noise_sigma=4),
    "interlaced, flagged as progressive": ClipSpec(["video"], WEB),
    "interlaced credits": ClipSpec(["video"], content=CREDITS),
    "phase-shifted fields": ClipSpec(["shifted"], rate=PAL),
    "telecine, DVD": ClipSpec(["film"], size=(720, 480)),
    "telecine, on tape": ClipSpec(["film"], CAPTURE, noise_sigma=4),
    "telecine, flagged as progressive": ClipSpec(["film"], WEB),
    "telecine, edited as video": ClipSpec(["film", "film", "film"]),
    "telecine, drawing on twos": ClipSpec(["film", "film"], content=ON_TWOS),
    "telecine, drawing on threes": ClipSpec(["film", "film"], content=ON_THREES),
    "telecine, 2:3:3:2": ClipSpec(["camera film"]),
    "telecine from 25 fps": ClipSpec(["PAL film"]),
    "mixed, NTSC": ClipSpec(["film", "video", "progressive"]),
    "mixed, PAL": ClipSpec(["progressive", "video", "shifted"], BROADCAST, PAL),
    "video title over film": ClipSpec(["titled film"]),
    "video title over progressive": ClipSpec(["titled progressive"], BROADCAST, PAL),
    "progressive subpixel credits": ClipSpec(
        ["progressive"], rate=PAL, content=create_credits_generator(oversampling=3)
    ),
    "progressive single credit": ClipSpec(
        ["progressive"], BROADCAST, PAL, create_credits_generator(is_sparse=True)
    ),
    "telecine credits": ClipSpec(["film"], content=CREDITS),
    "repeated field": ClipSpec(["repeated field"], rate=PAL),
}


class GroundTruth(BaseModel):
    top_first: bool
    image_indices: list[int]  # of each field, in temporal order
    parts: list[str]  # of each frame
    similar_pairs: set[tuple[int, int]]  # image indices in ascending order

    def images_differ(self, a: int, b: int) -> bool:
        return a != b and (min(a, b), max(a, b)) not in self.similar_pairs


def find_similar_pairs(lumas: NDArray[np.uint8]) -> set[tuple[int, int]]:
    """The nearby images in which no 16×16 block has an eighth of its pixels over 12 levels off."""
    pairs = set()
    for a, luma in enumerate(lumas):
        for b in range(a + 1, min(a + 1 + MAX_IMAGE_DISTANCE, len(lumas))):
            mask = np.abs(luma.astype(np.int16) - lumas[b]) > 12
            column_counts = mask.reshape(len(mask) // 16, 16, -1).sum(1, np.uint8)
            if column_counts.reshape(-1, 16).sum(1).max() <= 32:
                pairs.add((a, b))
    return pairs


def read_shot(path: Path, size: tuple[int, int], random: Generator) -> Images:
    with av.open(path) as container:
        frames = list(islice(container.decode(video=0), int(random.integers(40, 120))))[-40:]
    scaler = av.video.reformatter.VideoReformatter()
    scaled = (scaler.reformat(f, *size, "yuv444p", interpolation="LANCZOS") for f in frames)
    return np.array([frame.to_ndarray() for frame in scaled], np.uint8)


def encode_clip(
    frames: Images, spec: ClipSpec, top_first: bool, path: Path, random: Generator
) -> None:
    # One flag in five names the wrong field order, as many do in real files.
    flag = "tff" if top_first == (random.random() > 0.2) else "bff"
    flag = flag if "ildct" in spec.encoder else "prog"
    quantizer = random.integers(3, 9)
    command = f"ffmpeg -v error -y -f rawvideo -pix_fmt yuv444p -s {spec.size[0]}x{spec.size[1]} "
    command += f"-r {spec.rate} -i - -vf setfield={flag},scale=interl=-1,format=yuv420p "
    command += f"-threads 1 -strict -1 {spec.encoder.format(q=quantizer, crf=quantizer + 14)}"
    subprocess.run([*command.split(), path.absolute()], input=frames.tobytes(), check=True)


def generate_clip(
    spec: ClipSpec, footage: list[Path], path: Path, random: Generator
) -> GroundTruth:
    """Write a clip to `path`, with one part from each file of `footage`."""
    top_first, field_count = bool(random.integers(2)), 2 * PART_FRAME_COUNT
    parts, lumas, image_indices = [], list[NDArray[np.uint8]](), []
    for part, footage_path in zip(spec.parts, footage, strict=True):
        durations = list(islice(cycle(CADENCES[part]), field_count + 12))
        phase = int(part == "shifted") if CADENCES[part] == [2] else random.integers(12)
        indices = np.repeat(np.arange(len(durations)), durations)[phase:][:field_count]
        images = spec.content(read_shot(footage_path, spec.size, random), indices[-1] + 1, random)
        if part.startswith("titled"):
            images, indices = add_crawling_title(images[indices], random), np.arange(field_count)
        woven, second_field = images[indices[::2]], slice(int(top_first), None, 2)
        woven[:, :, second_field] = images[indices[1::2], :, second_field]
        parts.append(woven)
        image_indices += (indices + len(lumas)).tolist()
        lumas += list(images[:, 0])
    frames = np.concatenate(parts)
    if spec.noise_sigma:
        noise = random.standard_normal(frames[:, 0, :, ::2].shape, np.float32).repeat(2, 2)
        frames[:, 0] = (frames[:, 0] + spec.noise_sigma * noise).clip(0, 255)
    encode_clip(frames, spec, top_first, path, random)
    return GroundTruth(
        top_first=top_first,
        image_indices=image_indices,
        parts=[part for part in spec.parts for _ in range(PART_FRAME_COUNT)],
        similar_pairs=find_similar_pairs(np.array(lumas)),
    )
