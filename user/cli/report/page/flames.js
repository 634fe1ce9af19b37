// SPDX-License-Identifier: MIT
// Draws the flame graph of `ptwho report --html`. Names reach the page only as text.
"use strict";

// The block keeps these names apart from the timeline's.
{
  const KINDS = [["owner", "thread or VM"], ["user", "user code"], ["kernel", "kernel"],
    ["inlined", "inlined"], ["unknown", "not known"]];
  const ROW = 19;
  // The frames that are drawn are at least this part of the graph's width.
  const NARROWEST = 1 / 1500;

  const stacks = JSON.parse(document.getElementById("stacks").textContent);
  const [graph, search, pointed, found, kinds] =
    ["flames", "search", "pointed", "found", "kinds"].map((id) => document.getElementById(id));

  const all = { name: stacks.names[0], kind: 0, total: 0, self: 0, depth: 0, callees: [] };
  const frames = [all];
  for (const [place, name, kind, total, self] of stacks.frames) {
    const caller = frames[place];
    frames.push({ name: stacks.names[name], kind, total, self, caller, depth: caller.depth + 1, callees: [] });
    caller.callees.push(frames.at(-1));
    if (caller === all) all.total += total;
  }
  for (const frame of frames) frame.callees.sort((a, b) => a.name.localeCompare(b.name, "en"));
  let focus = all;

  const duration = (time) => {
    if (stacks.ticks) return `${time} ticks`;
    const [size, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "us"]].find(([size]) => time >= size) ?? [];
    return size ? `${(time / size).toFixed(2)} ${unit}` : `${time} ns`;
  };
  const share = (time) => `${duration(time)} (${(100 * time / (all.total || 1)).toFixed(1)}%)`;
  const matches = (frame) => frame !== all && search.value &&
    frame.name.toLowerCase().includes(search.value.toLowerCase());

  const addBox = (frame, left, width) => {
    const box = graph.appendChild(document.createElement("div"));
    box.frame = frame;
    box.className = matches(frame) ? "match" : KINDS[frame.kind][0];
    box.classList.toggle("above", frame.depth < focus.depth);
    box.style.cssText = `left:${100 * left}%;width:${100 * width}%;top:${ROW * frame.depth}px`;
    box.title = `${share(frame.total)}, ${duration(frame.self)} in itself: ${frame.name}`;
    if (width > 15 * NARROWEST) box.textContent = frame.name;
  };

  // Returns the depth of the deepest frame that it drew.
  const addFrame = (frame, left) => {
    let deepest = frame.depth;
    addBox(frame, left, frame.total / focus.total);
    for (const callee of frame.callees) {
      const width = callee.total / focus.total;
      if (width >= NARROWEST) deepest = Math.max(deepest, addFrame(callee, left));
      left += width;
    }
    return deepest;
  };

  // A match below another is part of that one's time.
  const timeFound = (frame) => matches(frame) ? frame.total :
    frame.callees.reduce((sum, callee) => sum + timeFound(callee), 0);

  const draw = () => {
    graph.replaceChildren();
    for (let frame = focus.caller; frame; frame = frame.caller) addBox(frame, 0, 1);
    graph.style.height = `${ROW * (addFrame(focus, 0) + 1)}px`;
    found.textContent = search.value && `Found in ${share(timeFound(all))}`;
  };

  graph.onclick = (event) => {
    focus = event.target.frame ?? focus;
    draw();
  };
  graph.onpointerover = (event) => { pointed.textContent = event.target.title; };
  graph.onpointerleave = () => { pointed.textContent = ""; };
  search.oninput = draw;
  KINDS.forEach(([name, words], kind) => {
    if (!frames.some((frame) => frame.kind === kind)) return;
    const swatch = Object.assign(document.createElement("span"), { className: `swatch ${name}` });
    kinds.appendChild(document.createElement("span")).append(swatch, words);
  });
  draw();
}
