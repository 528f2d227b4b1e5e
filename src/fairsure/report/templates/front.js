// The scatter plot. Each point has a label that is a button, so that overlapping ones can be picked.
const MOST_LABELS = 20;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function axis(values, from, to) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const margin = 0.12 * (high - low) || 0.05 * Math.abs(high) || 1;
  const [start, end] = [low - margin, high + margin];
  const rough = (end - start) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((times) => times * power).find((size) => size >= rough);
  const ticks = [];
  for (let n = Math.ceil(start / step); n * step <= end; n++) ticks.push(+(n * step).toPrecision(10));
  return { ticks, at: (value) => from + ((value - start) / (end - start)) * (to - from) };
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

// Whether the line from a point to its label would touch another point, or pass under a label.
function isMisleading(x, y, box, other) {
  const [dx, dy] = [clamp(x, box.left, box.right) - x, clamp(y, box.top, box.bottom) - y];
  const holds = (t) => other.left < x + t * dx && x + t * dx < other.right && other.top < y + t * dy && y + t * dy < other.bottom;
  const length = Math.hypot(dx, dy);
  for (let step = 9; step <= length; step += 3) if (holds(step / length)) return true;
  return false;
}

function freeSpot(x, y, width, height, taken, bounds) {
  let best;
  for (const distance of [10, 24, 40, 60, 85, 115, 150]) {
    for (const turn of [0, 6, 1, 11, 5, 7, 2, 10, 4, 8, 3, 9]) {
      const [dx, dy] = [Math.cos((turn * Math.PI) / 6), Math.sin((turn * Math.PI) / 6)];
      const lean = (d) => Math.max(-1, Math.min(1, 2 * d)) - 1;
      const left = x + dx * distance + (lean(dx) * width) / 2;
      const top = y + dy * distance + (lean(dy) * height) / 2;
      const box = { left, top, right: left + width, bottom: top + height };
      const outside = left < bounds.left || top < 0 || box.right > bounds.right || box.bottom > bounds.bottom;
      const overlaps = (o) => o.left < box.right && left < o.right && o.top < box.bottom && top < o.bottom;
      const clashes = 3 * taken.filter(overlaps).length + taken.filter((o) => isMisleading(x, y, box, o)).length + 100 * outside;
      if (!best || clashes < best.clashes) best = { ...box, clashes };
      if (!clashes) return best;
    }
  }
  return best;
}

function drawFront(holder, setup, points, ranges, across, selected, pick) {
  const shown = points.map((point, m) => ({ ...point, m })).filter((point) => point.shown);
  const [width, height] = [holder.clientWidth, 380];
  const bounds = { left: 52, right: width, bottom: height - 44 };
  const svg = shape("svg", { width, height, "aria-hidden": true });
  holder.replaceChildren(svg);
  if (!shown.length) return;
  for (const point of shown) {
    const [x, y] = [clamp(point.x, ...ranges[0]), clamp(point.y, ...ranges[1])];
    Object.assign(point, { x, y, far: x !== point.x || y !== point.y });
  }
  const x = axis(shown.map((point) => point.x), bounds.left, width - 12);
  const ends = setup.lower_is_fairer ? [8, bounds.bottom] : [bounds.bottom, 8];
  const y = axis(shown.map((point) => point.y), ...ends);
  for (const tick of x.ticks) {
    svg.append(shape("path", { d: `M${x.at(tick)} 8V${bounds.bottom}`, class: "grid" }));
    svg.append(shape("text", { x: x.at(tick), y: height - 28, "text-anchor": "middle" }, tick));
  }
  for (const tick of y.ticks) {
    svg.append(shape("path", { d: `M${bounds.left} ${y.at(tick)}H${width}`, class: "grid" }));
    svg.append(shape("text", { x: bounds.left - 5, y: y.at(tick) + 4, "text-anchor": "end" }, tick));
  }
  svg.append(shape("text", { x: (width + bounds.left) / 2, y: height - 6, "text-anchor": "middle" }, across));
  const upright = { transform: `translate(12 ${bounds.bottom / 2}) rotate(-90)`, "text-anchor": "middle" };
  svg.append(shape("text", upright, setup.measure));
  const front = shown.filter((point) => point.front).sort((a, b) => a.x - b.x);
  svg.append(shape("polyline", { points: front.map((p) => `${x.at(p.x)},${y.at(p.y)}`).join(" "), class: "front" }));
  const taken = shown.map((p) => ({ left: x.at(p.x) - 7, right: x.at(p.x) + 7, top: y.at(p.y) - 7, bottom: y.at(p.y) + 7 }));
  // The selected point gets its label first, and is drawn last.
  const [chosen] = shown.filter((point) => point.m === selected);
  let top;
  for (const point of chosen ? [chosen, ...shown.filter((other) => other !== chosen)] : shown) {
    const [cx, cy, colour] = [x.at(point.x), y.at(point.y), setup.colours[point.m]];
    const words = `${point.name}: RC-AUC ${point.shown[0]}, ${setup.measure.toLowerCase()} ${point.shown[1]}`;
    if (point.front) svg.append(shape("circle", { cx, cy, r: 9, class: "ring" }));
    const dot = shape("circle", { cx, cy, r: 5, fill: point.far ? "#fff" : colour, stroke: colour, class: point.far ? "dot far" : "dot" }, shape("title", {}, words));
    dot.onclick = () => pick(point.m);
    svg.append(dot);
    if (point === chosen) {
      svg.prepend(shape("circle", { cx, cy, r: 14, class: "selected" }));
      top = dot;
    }
    if (shown.length > MOST_LABELS && !point.front && point.m !== selected) continue;
    const label = element("button", { type: "button", title: words, ariaLabel: words, onclick: () => pick(point.m) }, setup.labels[point.m]);
    Object.assign(label, { id: `point-${point.m}`, ariaPressed: point.m === selected });
    label.style.borderColor = colour;
    holder.append(label);
    const spot = freeSpot(cx, cy, label.offsetWidth + 2, label.offsetHeight + 2, taken, bounds);
    taken.push(spot);
    Object.assign(label.style, { left: `${spot.left}px`, top: `${spot.top}px` });
    const leader = `M${cx} ${cy}L${clamp(cx, spot.left, spot.right)} ${clamp(cy, spot.top, spot.bottom)}`;
    svg.prepend(shape("path", { d: leader, stroke: colour }));
  }
  if (top) svg.append(top);
  holder.append(...[...holder.querySelectorAll("button")].sort((a, b) => a.id.slice(6) - b.id.slice(6)));
}
