// The settings of one side of the wipe.

import { fetchJson } from "./api.js";

const LEVELS = { strength: "Strength", sharpen: "Sharpen", denoise: "Denoise" };

function cloneTemplate(id) {
  return document.getElementById(id).content.firstElementChild.cloneNode(true);
}

export class Panel {
  levels = {};

  constructor(form, { models, variant }, onChange) {
    Object.assign(this, { form, models, fields: form.elements, body: cloneTemplate("settings") });
    form.append(this.body);
    this.fields.model.append(...models.map(({ name }) => new Option(name.split(/[/\\]/).pop(), name)));
    this.fields.model.value = variant.model;
    this.fields.mode.value = variant.mode ?? "";
    for (const name of Object.keys(LEVELS)) this.addLevel(name, variant[name]);
    for (const button of form.querySelectorAll("button")) {
      button.addEventListener("click", () => this.copySnippet(button));
    }
    form.addEventListener("submit", (event) => event.preventDefault());
    form.addEventListener("input", () => {
      this.updateFields();
      onChange();
    });
    this.updateFields();
  }

  addLevel(name, value) {
    const row = cloneTemplate("level");
    const [slider, automatic] = row.querySelectorAll("input");
    const level = { row, automatic, slider, value: value ?? Number(name === "strength") };
    row.firstElementChild.textContent = slider.ariaLabel = LEVELS[name];
    automatic.ariaLabel = `${LEVELS[name]} auto`;
    automatic.checked = value === null;
    slider.addEventListener("input", () => {
      level.value = slider.valueAsNumber;
      automatic.checked = false;
    });
    this.levels[name] = level;
    this.body.querySelector(".levels").append(row);
  }

  get model() {
    return this.models.find(({ name }) => name === this.fields.model.value);
  }

  // Null if this side shows the source.
  getVariant() {
    if (this.fields.showsSource?.checked) return null;
    const mode = (this.model.has_mode && this.fields.mode.value) || null;
    const levels = Object.entries(this.levels).map(([name, { row, automatic, value }]) => [
      name,
      row.hidden || automatic.checked ? null : value,
    ]);
    return { model: this.model.name, mode, ...Object.fromEntries(levels) };
  }

  formatLabel() {
    const { model, ...settings } = this.getVariant() ?? {};
    const parts = Object.entries(settings).filter(([, value]) => value !== null);
    const name = model ? this.fields.model.selectedOptions[0].text : "Source";
    return [name, ...parts.map((part) => part.join(" "))].join(", ");
  }

  updateFields() {
    this.fields.mode.parentElement.hidden = !this.model.has_mode;
    this.levels.strength.row.hidden = !this.model.has_strength;
    this.body.hidden = !this.getVariant();
    this.showControls({});
    this.showError("");
    this.snippetsLoaded = this.loadSnippets();
  }

  async loadSnippets() {
    this.snippetRequest?.abort();
    const { signal } = (this.snippetRequest = new AbortController());
    const variant = this.getVariant();
    this.fields.command.value = this.fields.script.value = "";
    try {
      const snippets = variant ? await fetchJson("snippets", variant, signal) : {};
      for (const [name, text] of Object.entries(snippets)) this.fields[name].value = text;
    } catch (error) {
      if (!signal.aborted) this.showError(error.message);
    }
  }

  async copySnippet(button) {
    await this.snippetsLoaded;
    const field = this.fields[button.value];
    await navigator.clipboard.writeText(field.value);
    button.dataset.label ??= button.textContent;
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = button.dataset.label), 1500);
  }

  // `controls` has the values that the filter used, which an automatic slider follows.
  showControls(controls) {
    for (const [name, level] of Object.entries(this.levels)) {
      if (level.automatic.checked) level.value = controls[name] ?? level.value;
      level.slider.value = level.value;
      level.row.querySelector("output").value = level.value.toFixed(2);
    }
    const parts = Object.entries(controls).map(([name, value]) => `${name} ${value.toFixed(2)}`);
    if (parts.length) this.body.querySelector(".controls").textContent = `Used: ${parts.join(", ")}`;
  }

  showError(message) {
    this.body.querySelector(".error").textContent = message;
    if (message) this.body.querySelector(".controls").textContent = "";
  }
}
