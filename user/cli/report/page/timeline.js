// SPDX-License-Identifier: MIT
// Draws the timeline of `ptwho report --html`. Names reach the page only as text.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const canvas = document.getElementById("timeline");
const tip = document.getElementById("tip");
const pen = canvas.getContext("2d");

const FONT = "12px system-ui, sans-serif";
const AXIS = 22;
const BETWEEN = 14; // kinds of row
const LANE = data.lanes.length > 12 ? 17 : 28;
const CPU_ROW = Math.max(3, Math.min(data.lanes.length ? 40 : 56, Math.floor(900 / data.cpus.length)));
const GUTTER = gutterWidth();
// None is near red, which is for stalls, or magenta, which is for gaps.
const VM_HUES = [212, 42, 172, 268, 95, 193, 238, 62, 140, 282];
const LIGHTNESS = [44, 60, 32, 52, 68, 38];

// A view is never so narrow that it would suggest more than the data holds.
const NARROWEST = Math.min(data.length, Math.max(100, 8 * data.cpuGrain.size));
let view = { from: 0, to: data.length };
let spotlight = null;
let chosenStall = null;
let rows = [];

const style = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const plotWidth = () => Math.max(1, canvas.clientWidth - GUTTER);
const xOf = (time) => GUTTER + (time - view.from) / (view.to - view.from) * plotWidth();
const timeAt = (x) => view.from + (x - GUTTER) / plotWidth() * (view.to - view.from);

function gutterWidth() {
  pen.font = `bold ${FONT}`;
  const widths = data.lanes.map((lane) => pen.measureText(`${lane.label} vCPU ${lane.vcpu}`).width);
  return Math.ceil(Math.min(200, Math.max(data.date ? 68 : 52, ...widths))) + 12;
}

// A VM has a hue, and its processes have shades of it. Beside VMs the host is nearly grey.
function chooseColours() {
  const shades = new Map();
  const vms = data.groups.filter((group) => group.kind === "vm");
  vms.forEach((group, index) => {
    group.hue = VM_HUES[index] ?? 40 + index * 93.6 % 245;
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
    else if (actor.kind === "loss") actor.colour = style("--gap");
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
  lines.fillStyle = style("--gap");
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

// The day, the time of day and the zone of a time. It has the ms, us or ns that the precision needs.
function dateParts(time, precision) {
  const digits = Math.max(0, Math.min(9, 9 - 3 * Math.floor(Math.log10(precision) / 3 + 1e-9)));
  const unit = 10 ** (9 - digits);
  const ns = Math.round((time + data.offset) / unit) * unit;
  const text = new Date(data.midnight + 1000 * Math.floor(ns / 1e9)).toISOString();
  const fraction = digits ? `.${String(ns % 1e9 / unit).padStart(digits, "0")}` : "";
  return [text.slice(0, 10), text.slice(11, 19) + fraction, data.date.slice(-6)];
}

// As --from and --to take it.
function formatMoment(time, precision) {
  if (!data.ns) return `${BigInt(data.first) + BigInt(Math.round(time))}`;
  if (!data.date) return formatTime(Math.max(0, time + data.offset), precision).replace(" ", "");
  const [day, clock, zone] = dateParts(time, precision);
  return `${day}T${clock}${zone}`;
}

function fullName(actor) {
  const group = data.groups[actor.group];
  const parts = [group.kind === "host" ? "" : group.name, actor.vcpu, actor.name];
  return parts.filter(Boolean).join(" \u203a ");
}

// The index of the segment that holds a time, or of the nearest.
function segmentAt(strip, time) {
  let low = 0;
  for (let high = strip.actors.length - 1; low < high;) {
    const middle = (low + high + 1) >> 1;
    if (strip.edges[middle] <= time) low = middle;
    else high = middle - 1;
  }
  return low;
}

// How long each actor ran between two times, by the actor's index.
function timesBetween(strip, from, to) {
  const times = new Map();
  for (let i = segmentAt(strip, from); i < strip.actors.length && strip.edges[i] < to; i++) {
    const time = Math.min(to, strip.edges[i + 1]) - Math.max(from, strip.edges[i]);
    const actor = strip.actors[i];
    if (time > 0 && actor >= 0) times.set(actor, (times.get(actor) ?? 0) + time);
  }
  return times;
}

// Idle time stacks on top, as room to spare, with only the gaps above it.
const layer = (index) =>
  index + ({ idle: 1, loss: 2 }[data.actors[index].kind] ?? 0) * data.actors.length;

// The same as [actor's index, time], from the bottom up.
const sharesBetween = (cpu, from, to) =>
  [...timesBetween(cpu, from, to)].sort((a, b) => layer(a[0]) - layer(b[0]));

// A vCPU's states as [name, time], from the bottom up. A stall may be spent on a CPU, in the host.
function statesBetween(lane, from, to) {
  const [running, halted, stalled] = [lane.running, lane.halted, lane.stalled]
    .map((strip) => timesBetween(strip, from, to).get(0) ?? 0);
  const left = Math.max(0, to - from - halted - stalled);
  return [["stalled", stalled], ["running", Math.min(running, left)], ["halted", halted]]
    .filter(([, time]) => time > 1e-6 * (to - from));
}

// Order within a grain is not known, so a column is made of whole grains.
function columnWidth(grain) {
  const pixel = (view.to - view.from) / plotWidth();
  return grain.size > 1 ? Math.ceil(pixel / grain.size) * grain.size : pixel;
}

function columnAt(grain, time) {
  const width = columnWidth(grain);
  const origin = grain.size > 1 ? -grain.phase : view.from;
  return origin + Math.floor((time - origin) / width) * width;
}

// partsOf(from, to) gives a column's parts from the bottom up, as { time, colour, alpha, least }.
function drawColumns(row, grain, partsOf) {
  const width = columnWidth(grain);
  for (let from = columnAt(grain, view.from); from < view.to; from += width) {
    const left = Math.max(GUTTER, Math.round(xOf(from)));
    const right = Math.round(xOf(from + width));
    let bottom = row.top + row.height;
    for (const { time, colour, pattern, alpha, least } of partsOf(from, from + width)) {
      const part = Math.max(row.height * time / width, least);
      pen.globalAlpha = alpha;
      pen.fillStyle = pattern && part > 6 ? pattern : colour;
      bottom = Math.max(row.top, bottom - part);
      pen.fillRect(left, Math.round(bottom), right - left,
        Math.round(bottom + part) - Math.round(bottom));
    }
  }
  pen.globalAlpha = 1;
}

function drawCpu(row, lossPattern) {
  drawColumns(row, data.cpuGrain, (from, to) =>
    sharesBetween(row.cpu, from, to).map(([index, time]) => {
      const actor = data.actors[index];
      const alpha = !spotlight || spotlight(actor) ? 1 : 0.15;
      // Even the shortest gap stays in sight.
      if (actor.kind === "loss") return { time, colour: actor.colour, pattern: lossPattern, alpha, least: 2 };
      return { time, colour: actor.colour, alpha, least: 0 };
    }));
  if (row.height >= 14) labelSegments(row.cpu, row.top + row.height / 2);
}

const stateColours = (lane) => ({
  running: `hsl(${data.groups[lane.group]?.hue ?? VM_HUES[0]} 52% ${style("--running")})`,
  stalled: style("--stall"),
  halted: style("--well"),
});

function stallBox(stall) {
  const left = Math.max(GUTTER, xOf(stall.start));
  const right = Math.min(canvas.clientWidth, xOf(stall.end));
  return stall.end > view.from && stall.start < view.to && { left, width: Math.max(2, right - left) };
}

function drawLane(row) {
  const { lane } = row;
  const colours = stateColours(lane);
  const alpha = !spotlight || spotlight({ group: lane.group }) ? 1 : 0.15;
  drawColumns(row, data.laneGrain, (from, to) => statesBetween(lane, from, to).map(
    ([state, time]) => ({ time, colour: colours[state], alpha, least: state === "stalled" ? 2 : 0 })));

  // The listed stalls have exact edges, however coarse the rest is.
  pen.globalAlpha = alpha;
  for (const stall of lane.stalls) {
    const box = stallBox(stall);
    if (!box) continue;
    pen.fillStyle = colours.stalled;
    pen.fillRect(Math.round(box.left), row.top, Math.round(box.width), row.height);
    const length = formatTime(stall.end - stall.start);
    const text = [`stalled for ${length}`, length].find((t) => pen.measureText(t).width <= box.width - 10);
    pen.fillStyle = "#fff";
    if (text) pen.fillText(text, box.left + 5, row.top + row.height / 2 + 1);
  }
  pen.globalAlpha = 1;
}

// Frames the chosen stall in its lane and on its CPU, and joins the two.
function frameStall(stall) {
  const box = stallBox(stall);
  if (!box) return;
  const [left, width] = [Math.round(box.left), Math.round(box.width)];
  pen.strokeStyle = style("--ink");
  pen.lineWidth = 1;
  pen.setLineDash([3, 3]);
  pen.strokeRect(left + 0.5, AXIS - 2.5, width - 1, canvas.clientHeight);
  pen.setLineDash([]);
  pen.lineWidth = 2;
  for (const row of rows.filter(holdsChosenStall)) pen.strokeRect(left, row.top, width, row.height);
}

const holdsChosenStall = (row) => chosenStall &&
  (row.lane ? row.lane.stalls.includes(chosenStall) : row.cpu.number === chosenStall.cpu);

function labelSegments(cpu, y) {
  for (let i = segmentAt(cpu, view.from); i < cpu.actors.length && cpu.edges[i] < view.to; i++) {
    const edge = data.cpuGrain.size > 1 ? data.cpuGrain.size : 0;
    // The label of who held a CPU goes inside the stall's frame, which would else cross it.
    const framed = chosenStall?.cpu === cpu.number && chosenStall.start < cpu.edges[i + 1] - edge;
    const left = Math.max(GUTTER, xOf(cpu.edges[i] + edge), framed ? xOf(chosenStall.start) : 0);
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

// Round on a clock: from a second on, steps divide a minute, an hour or a day.
function axisStep() {
  const unit = data.ns || 1;
  const rough = (view.to - view.from) * unit / Math.max(1, plotWidth() / 145);
  const decade = 10 ** Math.floor(Math.log10(rough));
  const seconds = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200]
    .find((length) => length * 1e9 >= rough) ?? Math.ceil(rough / 864e11) * 86400;
  if (data.date && rough > 1e10) return seconds * 1e9;
  return Math.max(1, [1, 2, 5, 10].find((factor) => factor * decade >= rough) * decade) / unit;
}

function axisLabel(time, step) {
  if (!data.date) return formatMoment(time + 1e-9 * step, step);
  const [day, clock] = dateParts(time, step);
  return step >= 1e9 && clock === "00:00:00" ? day : clock;
}

function drawAxis() {
  const step = axisStep();
  for (let n = Math.ceil((view.from + data.offset) / step); n * step <= view.to + data.offset; n++) {
    const x = Math.round(xOf(n * step - data.offset));
    const text = axisLabel(n * step - data.offset, step);
    pen.fillStyle = style("--rule");
    pen.fillRect(x, 2, 1, canvas.clientHeight);
    pen.fillStyle = style("--faint");
    if (x + 5 + pen.measureText(text).width < canvas.clientWidth) pen.fillText(text, x + 5, 10);
  }
  if (data.date) pen.fillText(dateParts(view.from, 1)[0], 0, 10);
}

// A long name loses its middle, since names of one platform often begin alike.
function laneName(lane) {
  const letters = [...lane.label];
  let text = `${lane.label} vCPU ${lane.vcpu}`;
  for (let kept = letters.length >> 1; kept && pen.measureText(text).width > GUTTER - 10; kept--) {
    text = `${letters.slice(0, kept).join("")}\u2026${letters.slice(-kept).join("")} vCPU ${lane.vcpu}`;
  }
  return text;
}

function drawName(row) {
  pen.font = holdsChosenStall(row) ? `bold ${FONT}` : FONT;
  pen.fillStyle = style("--ink");
  if (row.named) {
    pen.fillText(row.lane ? laneName(row.lane) : `CPU ${row.cpu.number}`, 0,
      row.top + Math.max(6, row.height / 2));
  }
  pen.font = FONT;
}

// Among many rows, those of the chosen stall are hard to find, so they are repeated at the top.
function layOut() {
  const lanes = data.lanes.map((lane) => ({ lane, pitch: LANE, named: true }));
  const cpus = data.cpus.map((cpu, i) => ({ cpu, pitch: CPU_ROW, named: i % Math.ceil(14 / CPU_ROW) === 0 }));
  const pinned = lanes.length + cpus.length <= 12 ? [] :
    [...lanes, ...cpus].filter(holdsChosenStall).map((row) => ({ ...row, pitch: 40, named: true }));
  let top = AXIS;
  for (const part of [pinned, lanes, cpus]) {
    for (const row of part) {
      Object.assign(row, { top, height: row.pitch - Math.floor(row.pitch / 8) });
      top += row.pitch;
    }
    if (part.length) top += BETWEEN;
  }
  return [...pinned, ...lanes, ...cpus];
}

function draw() {
  const height = rows.length ? rows.at(-1).top + rows.at(-1).pitch : AXIS;
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = FONT;
  pen.textBaseline = "middle";
  if (!data.length) return;

  drawAxis();
  const lossPattern = hatch();
  for (const row of rows) {
    drawName(row);
    if (row.lane) drawLane(row);
    else drawCpu(row, lossPattern);
  }
  if (chosenStall) frameStall(chosenStall);
  const precision = (view.to - view.from) / 100;
  document.getElementById("range").textContent =
    `--from ${formatMoment(view.from, precision)} --to ${formatMoment(view.to, precision)}`;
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

function choose(stall) {
  chosenStall = stall;
  rows = layOut();
  for (const other of data.stalls) other.item.classList.toggle("chosen", other === stall);
  if (!stall) return show(0, data.length);
  const length = Math.max(NARROWEST, 2 * (stall.end - stall.start));
  show((stall.start + stall.end - length) / 2, length);
  const below = canvas.getBoundingClientRect().top + Math.min(canvas.clientHeight, 320) - innerHeight;
  if (below > 0) scrollBy(0, below);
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

function describeCpu(cpu, time) {
  const width = columnWidth(data.cpuGrain);
  const from = columnAt(data.cpuGrain, time);
  const shares = sharesBetween(cpu, from, from + width).sort((a, b) => b[1] - a[1]);
  if (shares.length === 1 && data.cpuGrain.size === 1 && shares[0][1] > 0.999 * width) {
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

function stallAt(lane, x) {
  return lane?.stalls.find((stall) => {
    const box = stallBox(stall);
    return box && x >= box.left - 1 && x <= box.left + box.width + 1;
  });
}

function describeLane(lane, x) {
  const colours = stateColours(lane);
  const stall = stallAt(lane, x);
  if (stall) {
    return [line(colours.stalled, stall.item.querySelector(".sentence").textContent),
      line(null, stall.item.querySelector(".parts").textContent),
      line(null, `from ${formatMoment(stall.start, (stall.end - stall.start) / 100)}`)];
  }
  const width = columnWidth(data.laneGrain);
  const from = columnAt(data.laneGrain, timeAt(x));
  const states = statesBetween(lane, from, from + width).sort((a, b) => b[1] - a[1]);
  const name = `VM ${lane.vm} (pid ${lane.pid}) \u203a vCPU ${lane.vcpu}`;
  if (states.length === 1 && data.laneGrain.size === 1 && states[0][1] > 0.999 * width) {
    const [state] = states[0];
    const i = segmentAt(lane[state], from + width / 2);
    const [start, end] = lane[state].edges.slice(i, i + 2);
    return [line(colours[state], name), line(null,
      `${state} for ${formatTime(end - start)}, from ${formatMoment(start, (end - start) / 10)}`)];
  }
  if (!states.length) return [];
  return [line(null, name),
    ...states.map(([state, part]) => line(colours[state], `${(100 * part / width).toFixed(1)}% ${state}`)),
    line(null, `of ${formatTime(width)}, from ${formatMoment(from, width)}`)];
}

const rowAt = (event) => event.offsetX >= GUTTER &&
  rows.find((row) => event.offsetY >= row.top && event.offsetY < row.top + row.pitch);

function showTip(event) {
  const row = rowAt(event);
  let lines = [];
  if (row?.lane) lines = describeLane(row.lane, event.offsetX);
  else if (row) lines = describeCpu(row.cpu, timeAt(event.offsetX));
  tip.replaceChildren(...lines);
  tip.hidden = !lines.length;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
}

function spotlightOnHover(element, test) {
  element.onpointerenter = () => { spotlight = test; draw(); };
  element.onpointerleave = () => { spotlight = null; draw(); };
}

const swatchOf = ({ kind, colour }) => kind === "loss" ?
  `repeating-linear-gradient(135deg, ${colour} 0 2px, transparent 2px 4px)` : colour;

function paintTotals() {
  for (const row of document.querySelectorAll("[data-actor], [data-group]")) {
    const actor = data.actors[row.dataset.actor];
    const index = Number(row.dataset.group);
    const colour = swatchOf(actor ?? data.groups[index]);
    for (const part of row.querySelectorAll(".swatch, .share div")) part.style.background = colour;
    spotlightOnHover(row, (other) => actor ? other === actor : other.group === index);
  }
  document.getElementById("legend").replaceChildren(...data.groups.flatMap((group, index) => {
    if (!group.listed) return [];
    const entry = line(swatchOf(group), group.name || "others");
    spotlightOnHover(entry, (actor) => actor.group === index);
    return [entry];
  }));
  if (data.lanes.length) {
    document.getElementById("legend").append(line(style("--stall"), "stalled"),
      line(style("--well"), "halted or idle"));
  }
}

function listen() {
  const actions = {
    "+": () => zoom(0.5),
    "=": () => zoom(0.5),
    "-": () => zoom(2),
    "0": () => choose(null),
    "ArrowLeft": () => pan(-0.2),
    "ArrowRight": () => pan(0.2),
  };
  for (const button of document.querySelectorAll(".bar button")) button.onclick = actions[button.value];
  for (const stall of data.stalls) {
    stall.item.onclick = (event) => {
      event.preventDefault();
      // Not if the click ends the marking of text to copy.
      if (getSelection().isCollapsed) choose(stall);
    };
  }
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

// A strip's segments come as a length and an actor in turn; -1 is nobody.
function unpack(strip) {
  strip.actors = strip.segments.filter((_, i) => i % 2);
  strip.edges = [strip.start];
  strip.actors.forEach((_, i) => strip.edges.push(strip.edges[i] + strip.segments[2 * i]));
}

// With a date, times are counted from its midnight, so that round numbers are round times of day.
if (data.date) {
  const [hours, minutes, seconds, ns] = data.date.slice(11, 29).split(/[:.]/).map(Number);
  data.midnight = Date.parse(data.date.slice(0, 10));
  data.offset = ((hours * 60 + minutes) * 60 + seconds) * 1e9 + ns;
}
document.querySelectorAll("#stalls li").forEach((item, i) => { data.stalls[i].item = item; });
data.lanes.forEach((lane, index) => {
  [lane.running, lane.halted, lane.stalled].forEach(unpack);
  lane.stalls = data.stalls.filter((stall) => stall.lane === index);
});
data.lanes.sort((a, b) => a.vm.localeCompare(b.vm, "en", { numeric: true }) ||
  a.pid - b.pid || a.vcpu - b.vcpu);
data.cpus.forEach(unpack);
rows = layOut();
paint();
listen();
