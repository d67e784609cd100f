"""Text, line art and flat shapes, which photographs lack."""

import string

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

Points = NDArray[np.float64]
OVERSAMPLE = 2
LETTERS = list(string.ascii_lowercase * 3 + string.ascii_uppercase + string.digits + " " * 16)


def _sample_colour(rng: Generator) -> tuple[int, ...]:
    grey = rng.choice([rng.uniform(0, 40), rng.uniform(0, 255), rng.uniform(215, 255)])
    tint = rng.normal(0, rng.choice([0, 20, 70]), 3)
    return tuple(np.clip(grey + tint, 0, 255).astype(int).tolist())


def _draw_shapes(context: ImageDraw.ImageDraw, side: int, rng: Generator) -> None:
    line_colour = _sample_colour(rng) if rng.random() < 0.6 else None
    for radius in np.sort(side / 3 * rng.uniform(0.15, 1, rng.integers(5, 60)) ** 2)[::-1]:
        centre, width = rng.uniform(0, side, 2), int(rng.integers(2, 9))
        vertex_count = int(rng.choice([3, 4, 5, 48, 48]))
        angle = np.linspace(0, 2 * np.pi, vertex_count + 1) + rng.uniform(0, 7)
        extent = radius * (1 + rng.uniform(0, 0.4) * np.sin(rng.integers(1, 5) * angle))
        points = (centre + (extent * [np.cos(angle), np.sin(angle)]).T).ravel().tolist()
        if rng.random() < 0.75:
            context.polygon(points, _sample_colour(rng))
        if line_colour:
            context.line(points, line_colour, width, "curve")


def _draw_lattice(context: ImageDraw.ImageDraw, side: int, rng: Generator) -> None:
    """Rows of windows, or stripes: the fine regular patterns that alias."""
    left, top = rng.uniform(-0.1, 0.7, 2) * side
    step = rng.uniform(9, 40, 2)
    cell, colour = (
        step * rng.permutation([rng.uniform(0.25, 0.8), min(1, rng.uniform(0.25, 1.2))]),
        np.array(_sample_colour(rng)),
    )
    shade_deviation = rng.choice([0, 10, 40])
    for x in np.arange(left, left + side * rng.uniform(0.2, 0.6), step[0]):
        for y in np.arange(top, top + side * 0.4, step[1]):
            shade = np.clip(colour + rng.normal(0, shade_deviation), 0, 255).astype(int)
            context.rectangle((x, y, x + cell[0], y + cell[1]), tuple(shade.tolist()))


def _draw_text(context: ImageDraw.ImageDraw, side: int, rng: Generator) -> None:
    height = int(np.exp(rng.uniform(np.log(22), np.log(130))))
    lines = ["".join(rng.choice(LETTERS, rng.integers(6, 40))) for _ in range(rng.integers(1, 8))]
    (left, top), colour = rng.uniform(-0.1, 0.8, 2) * side, _sample_colour(rng)
    context.multiline_text(
        (left, top),
        "\n".join(lines),
        colour,
        ImageFont.load_default(height),
        stroke_width=int(rng.integers(0, 1 + height // 20)),
        stroke_fill=colour if rng.random() < 0.7 else _sample_colour(rng),
    )


def _draw_stroke(
    context: ImageDraw.ImageDraw, points: Points, widths: Points, line_colour: tuple[int, ...]
) -> None:
    tangent = np.gradient(points, axis=0)
    normal = tangent[:, ::-1] * (1, -1) * widths / (np.linalg.norm(tangent, axis=1)[:, None] + 1e-6)
    left, right = points + normal, points - normal
    for quad in np.hstack([left[:-1], left[1:], right[1:], right[:-1]]).tolist():
        context.polygon(quad, line_colour)


def draw_cel(size: int, photo: Image.Image, rng: Generator) -> Image.Image:
    """Flat fills under lines of varying width, as in drawn animation."""
    side = 3 * size
    canvas = photo.resize(rng.integers(2, 9, 2).tolist()).resize((side, side))
    context = ImageDraw.Draw(canvas)
    parameter, line_colour = (
        np.linspace(0, 1, 100)[:, None],
        (rng.integers(0, 40, 3) + rng.integers(50)).tolist(),
    )
    line_width, angle = np.exp(rng.uniform(np.log(3), np.log(13))), 2 * np.pi * parameter
    for extent in np.sort(side * rng.uniform(0.15, 0.62, rng.integers(14, 44)) ** 2)[::-1]:
        centre = rng.uniform(0, side, 2)
        waves = [
            rng.uniform(0, 0.5 / k) * np.sin(k * angle + rng.uniform(0, 7)) for k in (1, 2, 3, 5)
        ]
        radii = 1 + np.sum(waves, 0)
        if rng.random() < 0.3:  # spikes, as of hair
            radii += 0.3 * np.abs(parameter * rng.integers(3, 9) % 1 - 0.5)
        circle = np.hstack([np.cos(angle), np.sin(angle)]) * rng.uniform(0.5, 1.2, 2)
        outline = centre + extent * radii * circle
        photo_colour = np.array(photo.getpixel(rng.integers(photo.size).tolist()))
        fill = photo_colour * 0.6 + rng.uniform(0, 130) + rng.normal(0, 25, 3)
        context.polygon(outline.ravel().tolist(), tuple(fill.clip(0, 255).astype(int).tolist()))
        if rng.random() < 0.75:  # The rest are shadows, which have no line.
            width_factors = 1 + rng.uniform(0, 0.4) * np.sin(rng.integers(1, 5) * angle)
            _draw_stroke(context, outline, line_width * width_factors, tuple(line_colour))
        (a, b, c), gap = (
            centre + rng.normal(0, extent * 0.6, (3, 2)),
            rng.normal(0, 5 * line_width, 2),
        )
        for k in range(rng.choice([0, 1, 1, 2, 4])):
            curve = (
                (1 - parameter) ** 2 * a
                + 2 * parameter * (1 - parameter) * b
                + parameter**2 * c
                + k * gap
            )
            taper = rng.uniform(0.5, 1) * np.sin(np.pi * parameter).clip(0) ** 0.5
            _draw_stroke(context, curve, line_width * taper, tuple(line_colour))
    return canvas.resize((size, size), Image.Resampling.BICUBIC)


def draw_graphic(size: int, photo: Image.Image, rng: Generator) -> Image.Image:
    """A cel in the photograph's colours, or text and patterns over it or over flat shapes."""
    style = rng.choice(["cel", "over", "alone"], p=[0.76, 0.14, 0.1])
    if style == "cel":
        # A third are twice as large, so that their crops have sparse lines, as SD cartoons do.
        return draw_cel(size * int(rng.choice([1, 1, 2])), photo, rng)
    side = size * OVERSAMPLE
    flat = Image.new("RGB", (side, side), _sample_colour(rng))
    canvas = ImageOps.fit(photo, flat.size, Image.Resampling.LANCZOS) if style == "over" else flat
    context = ImageDraw.Draw(canvas)
    if style == "alone":
        _draw_shapes(context, side, rng)
    for _ in range(rng.integers(2, 7)):
        (_draw_text if rng.random() < 0.7 else _draw_lattice)(context, side, rng)
    return canvas.resize((size, size), Image.Resampling.BICUBIC)
