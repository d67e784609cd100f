// The canvas: its pan, zoom and wipe. Positions are in pixels of the output.

const MAX_ZOOM = 16;
const WIPE_GRAB_DISTANCE = 12;

export function clamp(value, minimum, maximum) {
  return Math.min(Math.max(value, minimum), maximum);
}

export class Viewport {
  zoom = 1; // device pixels for each row of the output
  wipe = 0.5;

  // `onMove` is called when the visible region changes, and `onWipe` when the wipe does.
  constructor(canvas, { outputSize, pixelAspect }, onMove, onWipe) {
    Object.assign(this, { canvas, size: outputSize, pixelAspect, onMove, onWipe });
    this.centre = outputSize.map((side) => side / 2);
    new ResizeObserver(() => this.resizeCanvas()).observe(canvas);
    canvas.addEventListener("pointerdown", (event) => this.startDrag(event));
    canvas.addEventListener("pointermove", (event) => this.continueDrag(event));
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.setZoom(this.zoom * 1.25 ** -Math.sign(event.deltaY), this.getPointer(event));
    });
  }

  get scales() {
    return [this.zoom * this.pixelAspect, this.zoom];
  }

  get canvasSize() {
    return [this.canvas.width, this.canvas.height];
  }

  get fittingZoom() {
    return Math.min(
      this.canvas.width / (this.size[0] * this.pixelAspect),
      this.canvas.height / this.size[1],
    );
  }

  // The canvas position of the output's corner. It is whole, so that 100% is not resampled.
  get origin() {
    return this.centre.map((c, axis) => Math.round(this.canvasSize[axis] / 2 - c * this.scales[axis]));
  }

  // The visible rectangle, at even coordinates because chroma is subsampled.
  getRegion() {
    const [[left, width], [top, height]] = this.origin.map((origin, axis) => {
      const [scale, limit] = [this.scales[axis], this.size[axis]];
      const start = Math.max(0, 2 * Math.floor(-origin / scale / 2));
      const end = Math.min(limit, 2 * Math.ceil((this.canvasSize[axis] - origin) / scale / 2));
      return [start, end - start];
    });
    return { left, top, width, height };
  }

  getPointer(event) {
    return [event.offsetX * devicePixelRatio, event.offsetY * devicePixelRatio];
  }

  resizeCanvas() {
    const { width, height } = this.canvas.getBoundingClientRect();
    this.canvas.width = Math.max(2, Math.round(width * devicePixelRatio));
    this.canvas.height = Math.max(2, Math.round(height * devicePixelRatio));
    this.pan(0, 0);
  }

  // Move the view by a distance in device pixels.
  pan(...distances) {
    this.centre = this.centre.map((centre, axis) => {
      const half = Math.min(this.canvasSize[axis] / this.scales[axis], this.size[axis]) / 2;
      return clamp(centre + distances[axis] / this.scales[axis], half, this.size[axis] - half);
    });
    this.onMove();
  }

  // The canvas point `anchor` keeps showing the same pixel.
  setZoom(zoom, anchor = this.canvasSize.map((side) => side / 2)) {
    const previous = this.zoom;
    this.zoom = clamp(zoom, Math.min(1, this.fittingZoom), Math.max(MAX_ZOOM, this.fittingZoom));
    const growth = this.zoom / previous - 1;
    this.pan(...anchor.map((point, axis) => (point - this.canvasSize[axis] / 2) * growth));
  }

  setWipe(fraction) {
    this.wipe = clamp(fraction, 0, 1);
    this.onWipe();
  }

  isNearWipe([x]) {
    return Math.abs(x - this.wipe * this.canvas.width) < WIPE_GRAB_DISTANCE * devicePixelRatio;
  }

  startDrag(event) {
    this.canvas.setPointerCapture(event.pointerId);
    this.pointer = this.getPointer(event);
    this.isDraggingWipe = this.isNearWipe(this.pointer);
  }

  continueDrag(event) {
    const [previous, pointer] = [this.pointer, this.getPointer(event)];
    this.pointer = pointer;
    if (!this.canvas.hasPointerCapture(event.pointerId)) {
      this.canvas.style.cursor = this.isNearWipe(pointer) ? "ew-resize" : "";
    } else if (this.isDraggingWipe) {
      this.setWipe(pointer[0] / this.canvas.width);
    } else {
      this.pan(previous[0] - pointer[0], previous[1] - pointer[1]);
    }
  }

  // `source` is a bitmap of the whole frame. `results` has the left and the right side's images.
  draw(source, results) {
    const context = this.canvas.getContext("2d");
    const [width, height] = this.canvasSize;
    const split = Math.round(this.wipe * width);
    context.reset();
    context.imageSmoothingQuality = "high";
    if (source) this.drawBitmap(source, { left: 0, top: 0, width: this.size[0], height: this.size[1] });
    context.imageSmoothingEnabled = this.zoom < 2;
    results.forEach((result, side) => {
      if (!result) return;
      context.save();
      context.beginPath();
      context.rect(side ? split : 0, 0, side ? width - split : split, height);
      context.clip();
      this.drawBitmap(result.bitmap, result.region);
      context.restore();
    });
    context.fillStyle = "#fff";
    if (split > 0 && split < width) context.fillRect(split, 0, 1, height);
  }

  drawBitmap(bitmap, { left, top, width, height }) {
    const [[x, y], [horizontal, vertical]] = [this.origin, this.scales];
    const corner = [x + left * horizontal, y + top * vertical];
    this.canvas.getContext("2d").drawImage(bitmap, ...corner, width * horizontal, height * vertical);
  }
}
