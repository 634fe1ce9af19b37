// SPDX-License-Identifier: MIT
// Draws the timeline of `ptwho report --html`. Names reach the page only as text.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const canvas = document.getElementById("timeline");
const tip = document.getElementById("tip");
const pen = canvas.getContext("2d");

const GUTTER = 64;
const AXIS = 22;
const ROW = Math.max(3, Math.min(56, Math.floor(900 / data.cpus.length)));
const ROW_GAP = Math.floor(ROW / 8);
const VM_HUES = [212, 28, 142, 280, 48, 180, 325, 95, 245, 160];
const LIGHTNESS = [44, 60, 32, 52, 68, 38];

// A view is never so narrow that it would suggest more than the data holds.
const NARROWEST = Math.min(data.length, Math.max(100, 8 * data.grain));
let view = { from: 0, to: data.length };
let spotlight = null;

const style = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const plotWidth = () => Math.max(1, canvas.clientWidth - GUTTER);
const xOf = (time) => GUTTER + (time - view.from) / (view.to - view.from) * plotWidth();
const timeAt = (x) => view.from + (x - GUTTER) / plotWidth() * (view.to - view.from);

// A VM has a hue, and its processes have shades of it. Beside VMs the host is nearly grey.
function chooseColours() {
  const shades = new Map();
  const vms = data.groups.filter((group) => group.kind === "vm");
  vms.forEach((group, index) => {
    group.hue = VM_HUES[index] ?? index * 137.5 % 360;
    group.colour = `hsl(${group.hue} 68% ${LIGHTNESS[0]}%)`;
  });
  for (const actor of data.actors) {
    const group = data.groups[actor.group];
    if (!shades.has(group)) shades.set(group, new Map());
    const known = shades.get(group);
    if (actor.kind === "process" && !known.has(actor.name)) known.set(actor.name, known.size);
    const shade = known.get(actor.name) ?? 0;
    const light = actor.kind === "vmm" ? 82 : LIGHTNESS[shade % LIGHTNESS.length];

    actor.ink = light > 55 ? "#10151c" : "#fff";
    if (actor.kind === "idle") [actor.colour, actor.ink] = [style("--well"), style("--faint")];
    else if (actor.kind === "loss") actor.colour = style("--loss");
    else if (actor.kind === "others") actor.colour = "#a89f91";
    else if (group.kind === "vm") actor.colour = `hsl(${group.hue} 68% ${light}%)`;
    else if (vms.length) actor.colour = `hsl(${(220 + shade * 67) % 360} 10% ${light}%)`;
    else actor.colour = `hsl(${VM_HUES[shade % VM_HUES.length]} 50% ${light}%)`;
    group.colour ??= actor.kind === "idle" ? undefined : actor.colour;
  }
}

function hatch() {
  const tile = Object.assign(document.createElement("canvas"), { width: 6, height: 6 });
  const lines = tile.getContext("2d");
  lines.fillStyle = style("--loss");
  for (let i = 0; i < 6; i++) {
    for (let j = 0; j < 3; j++) lines.fillRect((i + j) % 6, 5 - i, 1, 1);
  }
  return pen.createPattern(tile, "repeat");
}

function formatTime(time, precision) {
  if (!data.ns) return `${Math.round(time)} ticks`;
  const ns = time * data.ns;
  const [scale, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "us"]].find(([s]) => ns >= s) ??
    [1, "ns"];
  const digits = precision ? -Math.floor(Math.log10(precision * data.ns / scale) + 1e-9) : 2;
  return `${(ns / scale).toFixed(Math.max(0, Math.min(digits, Math.log10(scale))))} ${unit}`;
}

const formatMoment = (time, precision) => formatTime(Math.max(0, time + data.offset), precision);

function fullName(actor) {
  const group = data.groups[actor.group];
  const parts = [group.kind === "host" ? "" : group.name, actor.vcpu, actor.name];
  return parts.filter(Boolean).join(" \u203a ");
}

// The index of the segment that holds a time, or of the nearest.
function segmentAt(cpu, time) {
  let low = 0;
  for (let high = cpu.actors.length - 1; low < high;) {
    const middle = (low + high + 1) >> 1;
    if (cpu.edges[middle] <= time) low = middle;
    else high = middle - 1;
  }
  return low;
}

// Idle time stacks on top, as room to spare, with only the gaps above it.
const layer = (index) =>
  index + ({ idle: 1, loss: 2 }[data.actors[index].kind] ?? 0) * data.actors.length;

// How long each actor ran between two times, as [actor's index, time] from the bottom up.
function sharesBetween(cpu, from, to) {
  const shares = new Map();
  for (let i = segmentAt(cpu, from); i < cpu.actors.length && cpu.edges[i] < to; i++) {
    const time = Math.min(to, cpu.edges[i + 1]) - Math.max(from, cpu.edges[i]);
    const actor = cpu.actors[i];
    if (time > 0 && actor >= 0) shares.set(actor, (shares.get(actor) ?? 0) + time);
  }
  return [...shares].sort((a, b) => layer(a[0]) - layer(b[0]));
}

// Order within a grain is not known, so a column is made of whole grains.
function columnWidth() {
  const pixel = (view.to - view.from) / plotWidth();
  return data.grain > 1 ? Math.ceil(pixel / data.grain) * data.grain : pixel;
}

function columnAt(time) {
  const width = columnWidth();
  const origin = data.grain > 1 ? -data.phase : view.from;
  return origin + Math.floor((time - origin) / width) * width;
}

function drawCpu(cpu, top, lossPattern) {
  const height = ROW - ROW_GAP;
  const width = columnWidth();
  for (let from = columnAt(view.from); from < view.to; from += width) {
    const left = Math.max(GUTTER, Math.round(xOf(from)));
    const right = Math.round(xOf(from + width));
    let bottom = top + height;
    for (const [index, time] of sharesBetween(cpu, from, from + width)) {
      const actor = data.actors[index];
      // Even the shortest gap stays in sight.
      const part = Math.max(height * time / width, actor.kind === "loss" ? 2 : 0);
      pen.globalAlpha = !spotlight || spotlight(actor) ? 1 : 0.15;
      pen.fillStyle = actor.kind === "loss" && part > 6 ? lossPattern : actor.colour;
      bottom = Math.max(top, bottom - part);
      pen.fillRect(left, Math.round(bottom), right - left,
        Math.round(bottom + part) - Math.round(bottom));
    }
  }
  pen.globalAlpha = 1;
  if (height >= 14) labelSegments(cpu, top + height / 2);
}

function labelSegments(cpu, y) {
  for (let i = segmentAt(cpu, view.from); i < cpu.actors.length && cpu.edges[i] < view.to; i++) {
    const edge = data.grain > 1 ? data.grain : 0;
    const left = Math.max(GUTTER, xOf(cpu.edges[i] + edge));
    const room = Math.min(canvas.clientWidth, xOf(cpu.edges[i + 1] - edge)) - left - 10;
    const actor = data.actors[cpu.actors[i]];
    if (room < 20 || !actor || (spotlight && !spotlight(actor))) continue;
    const text = [fullName(actor), actor.name].find((t) => pen.measureText(t).width <= room);
    if (!text) continue;
    if (actor.kind === "loss") {
      pen.fillStyle = style("--paper");
      pen.fillRect(left + 2, y - 8, pen.measureText(text).width + 6, 16);
    }
    pen.fillStyle = actor.kind === "loss" ? actor.colour : actor.ink;
    pen.fillText(text, left + 5, y);
  }
}

function drawAxis() {
  const unit = data.ns || 1;
  const rough = (view.to - view.from) * unit / Math.max(1, plotWidth() / 130);
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((factor) => factor * decade >= rough) * decade / unit;
  for (let n = Math.ceil((view.from + data.offset) / step); n * step <= view.to + data.offset; n++) {
    const x = Math.round(xOf(n * step - data.offset));
    const text = n ? formatTime(n * step * (1 + 1e-14), step) : "0";
    pen.fillStyle = style("--rule");
    pen.fillRect(x, 2, 1, canvas.clientHeight);
    pen.fillStyle = style("--faint");
    if (x + 5 + pen.measureText(text).width < canvas.clientWidth) pen.fillText(text, x + 5, 10);
  }
}

function draw() {
  const height = AXIS + ROW * data.cpus.length;
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  if (!data.length) return;

  drawAxis();
  const lossPattern = hatch();
  data.cpus.forEach((cpu, row) => {
    pen.fillStyle = style("--ink");
    if (row % Math.ceil(14 / ROW) === 0) {
      pen.fillText(`CPU ${cpu.number}`, 0, AXIS + row * ROW + Math.max(6, (ROW - ROW_GAP) / 2));
    }
    drawCpu(cpu, AXIS + row * ROW, lossPattern);
  });
  const precision = (view.to - view.from) / 100;
  document.getElementById("range").textContent =
    `${formatMoment(view.from, precision)} to ${formatMoment(view.to, precision)}`;
}

function show(from, length) {
  length = Math.min(data.length, Math.max(NARROWEST, length));
  from = Math.min(data.length - length, Math.max(0, from));
  view = { from, to: from + length };
  tip.hidden = true;
  draw();
}

function zoom(factor, around = (view.from + view.to) / 2) {
  const length = view.to - view.from;
  factor = Math.max(factor, NARROWEST / length);
  show(around - (around - view.from) * factor, length * factor);
}

const pan = (part) => show(view.from + part * (view.to - view.from), view.to - view.from);

function line(colour, text) {
  const element = document.createElement("div");
  if (colour) {
    element.append(Object.assign(document.createElement("span"), { className: "swatch" }));
    element.firstChild.style.background = colour;
  }
  element.append(text);
  return element;
}

function describe(cpu, time) {
  const width = columnWidth();
  const from = columnAt(time);
  const shares = sharesBetween(cpu, from, from + width).sort((a, b) => b[1] - a[1]);
  if (shares.length === 1 && data.grain === 1 && shares[0][1] > 0.999 * width) {
    const i = segmentAt(cpu, time);
    const actor = data.actors[shares[0][0]];
    const length = cpu.edges[i + 1] - cpu.edges[i];
    return [line(actor.colour, fullName(actor)), line(null,
      `${formatTime(length)} on CPU ${cpu.number}, from ${formatMoment(cpu.edges[i], length / 10)}`)];
  }
  if (!shares.length) return [];
  return shares.slice(0, 8).map(([index, part]) => line(data.actors[index].colour,
    `${(100 * part / width).toFixed(1)}% ${fullName(data.actors[index])}`))
    .concat(line(null,
      `of ${formatTime(width)} on CPU ${cpu.number}, from ${formatMoment(from, width)}`));
}

function showTip(event) {
  const cpu = data.cpus[Math.floor((event.offsetY - AXIS) / ROW)];
  const lines = cpu && event.offsetX >= GUTTER ? describe(cpu, timeAt(event.offsetX)) : [];
  tip.replaceChildren(...lines);
  tip.hidden = !lines.length;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
}

function spotlightOnHover(element, test) {
  element.onpointerenter = () => { spotlight = test; draw(); };
  element.onpointerleave = () => { spotlight = null; draw(); };
}

function paintTotals() {
  for (const row of document.querySelectorAll("[data-actor], [data-group]")) {
    const actor = data.actors[row.dataset.actor];
    const index = Number(row.dataset.group);
    const { colour } = actor ?? data.groups[index];
    for (const part of row.querySelectorAll(".swatch, .share div")) part.style.background = colour;
    spotlightOnHover(row, (other) => actor ? other === actor : other.group === index);
  }
  document.getElementById("legend").replaceChildren(...data.groups.flatMap((group, index) => {
    if (!group.listed) return [];
    const entry = line(group.colour, group.name);
    spotlightOnHover(entry, (actor) => actor.group === index);
    return [entry];
  }));
}

function listen() {
  const actions = {
    "+": () => zoom(0.5),
    "=": () => zoom(0.5),
    "-": () => zoom(2),
    "0": () => show(0, data.length),
    "ArrowLeft": () => pan(-0.2),
    "ArrowRight": () => pan(0.2),
  };
  for (const button of document.querySelectorAll("button")) button.onclick = actions[button.value];
  canvas.onkeydown = (event) => event.ctrlKey || event.metaKey || actions[event.key]?.();
  canvas.ondblclick = actions["0"];
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / plotWidth());
    else zoom(2 ** (event.deltaY / (event.deltaMode ? 6 : 240)), timeAt(event.offsetX));
  }, { passive: false });

  let held = null;
  canvas.onpointerdown = (event) => {
    held = timeAt(event.offsetX);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointerup = canvas.onpointercancel = () => { held = null; };
  canvas.onpointermove = (event) => held === null ? showTip(event) :
    show(view.from + held - timeAt(event.offsetX), view.to - view.from);
  canvas.onpointerleave = () => { tip.hidden = true; };
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").onchange = paint;
}

function paint() {
  chooseColours();
  paintTotals();
  draw();
}

// Each CPU's segments come as a length and an actor in turn; -1 is nobody.
for (const cpu of data.cpus) {
  cpu.actors = cpu.segments.filter((_, i) => i % 2);
  cpu.edges = [cpu.start];
  cpu.actors.forEach((_, i) => cpu.edges.push(cpu.edges[i] + cpu.segments[2 * i]));
}
paint();
listen();
