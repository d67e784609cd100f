// Fetches the images of the current view: the source first, then each pass of the results.

import { fetchImage } from "./api.js";

const DEBOUNCE_MILLISECONDS = 100;

function releaseImages(images) {
  for (const { bitmap } of images ?? []) bitmap.close();
}

export class Loader {
  sources = { first: 0, images: [] };
  // For each side: `content` identifies the settings and frames, and `view` the region too.
  layers = [{}, {}];

  constructor(passes, onChange) {
    Object.assign(this, { passes, onChange });
  }

  // `job` has `first`, `count`, `region`, `reduction` and `variants`; a null variant is the source.
  request(job) {
    this.job = job;
    let isOutdated = false;
    job.variants.forEach((variant, side) => {
      const content = JSON.stringify([variant, job.first, job.count]);
      const view = JSON.stringify([content, job.region, job.reduction]);
      const layer = this.layers[side];
      if (view === layer.view) return;
      // After a pan or a zoom, the previous images are still right where they are visible.
      if (content !== layer.content) releaseImages(layer.images);
      const images = content === layer.content ? layer.images : undefined;
      this.layers[side] = { variant, content, view, images, passCount: 0 };
      isOutdated = true;
    });
    this.loadSources();
    if (isOutdated) {
      this.resultRequest?.abort();
      const { signal } = (this.resultRequest = new AbortController());
      setTimeout(() => this.loadResults(job, signal), DEBOUNCE_MILLISECONDS);
    }
    this.onChange();
  }

  get hasSources() {
    return this.sources.first === this.job.first && this.sources.images.length === this.job.count;
  }

  // One request at a time, for the latest position, so that scrubbing shows frames on the way.
  async loadSources() {
    if (this.isLoadingSources) return;
    this.isLoadingSources = true;
    try {
      while (!this.hasSources) {
        const { first, count } = this.job;
        const kept = first === this.sources.first ? this.sources.images.slice(0, count) : [];
        const images = [...kept];
        if (kept.length < count) images.push(await fetchImage("source", { frame: first + kept.length }));
        releaseImages(this.sources.images.slice(kept.length));
        this.sources = { first, images };
        this.onChange();
      }
    } catch (error) {
      this.sources.error = error.message;
      this.onChange();
    }
    this.isLoadingSources = false;
  }

  async loadResults(job, signal) {
    for (const [index, pass] of this.passes.entries()) {
      for (const layer of this.layers.toReversed()) {
        if (signal.aborted) return;
        if (!layer.variant || layer.error || layer.passCount > index) continue;
        await this.loadPass(job, layer, pass.name, signal);
        this.onChange();
      }
    }
  }

  // A pass replaces all frames of a loop at once, since a mix of passes would flicker.
  async loadPass({ first, count, region, reduction }, layer, quality, signal) {
    const images = [];
    try {
      for (let frame = first; frame < first + count; frame++) {
        const query = { ...layer.variant, ...region, first, count, quality, frame, reduction };
        images.push({ ...(await fetchImage("result", query, signal)), region });
      }
      signal.throwIfAborted();
      releaseImages(layer.images);
      layer.images = images;
      layer.passCount++;
    } catch (error) {
      releaseImages(images);
      if (!signal.aborted) layer.error = error.message;
    }
  }
}
