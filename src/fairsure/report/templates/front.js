// Draws the scatter plot of fairness against reliability, with a point for each debiasing method and
// a line along the Pareto front. Reliability is RC-AUC, the area under the risk-coverage curve.
// Each point has a label that is a button, so that points that overlap can still be picked.
// Positions are in pixels, and a box is an object with `left`, `right`, `top` and `bottom`.
// The head of explorer.js describes `setup`, which holds the methods' labels and colours.
const MAX_LABELS = 20; // with more points, only the front and the selected point get a label
const PLOT_HEIGHT = 380;
const POINT_ID_PREFIX = "point-";
// A label is tried at these distances from its point, in these directions. A direction is a number of
// 30-degree turns from the right, and those nearest the horizontal come first.
const LABEL_DISTANCES = [10, 24, 40, 60, 85, 115, 150];
const LABEL_DIRECTIONS = [0, 6, 1, 11, 5, 7, 2, 10, 4, 8, 3, 9];
const GRID_STEP = 8;
const MAX_FREE_BOXES_TRIED = 40;

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function htmlElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function svgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Builds a linear axis that holds the values with a margin, and has up to about five round ticks.
function buildAxis(values, startPixel, endPixel) {
  const low = Math.min(...values);
  const high = Math.max(...values);
  let margin = 0.12 * (high - low);
  if (!margin) margin = 0.05 * Math.abs(high); // all the values are equal
  if (!margin) margin = 1; // and they are 0
  const start = low - margin;
  const end = high + margin;
  const smallestStep = (end - start) / 5;
  const powerOfTen = 10 ** Math.floor(Math.log10(smallestStep));
  const step = [1, 2, 5, 10].map((factor) => factor * powerOfTen).find((size) => size >= smallestStep);
  const ticks = [];
  for (let index = Math.ceil(start / step); index * step <= end; index++) {
    ticks.push(Number((index * step).toPrecision(10)));
  }
  return { ticks, toPixel: (value) => startPixel + ((value - start) / (end - start)) * (endPixel - startPixel) };
}

function boxesOverlap(first, second) {
  return first.left < second.right && second.left < first.right && first.top < second.bottom && second.top < first.bottom;
}

// Whether the leader line from the point (x, y) to its label would cross the box of another point or
// label. It checks every 3 pixels, starting beyond the point's own marker.
function leaderCrosses(x, y, labelBox, otherBox) {
  const dx = clamp(x, labelBox.left, labelBox.right) - x;
  const dy = clamp(y, labelBox.top, labelBox.bottom) - y;
  const length = Math.hypot(dx, dy);
  for (let distance = 9; distance <= length; distance += 3) {
    const lineX = x + (distance / length) * dx;
    const lineY = y + (distance / length) * dy;
    if (otherBox.left < lineX && lineX < otherBox.right && otherBox.top < lineY && lineY < otherBox.bottom) return true;
  }
  return false;
}

// Lists boxes for a label of this size: first around the point (x, y), and then all over the plot,
// the nearest first.
function* candidateBoxes(x, y, width, height, plotArea) {
  const boxAt = (left, top) => ({ left, top, right: left + width, bottom: top + height });
  // A label is shifted back by 0 to 2 half-sizes, so that its nearer edge faces the point.
  const shift = (component, size) => ((clamp(2 * component, -1, 1) - 1) * size) / 2;
  for (const distance of LABEL_DISTANCES) {
    for (const direction of LABEL_DIRECTIONS) {
      const dx = Math.cos((direction * Math.PI) / 6);
      const dy = Math.sin((direction * Math.PI) / 6);
      yield boxAt(x + dx * distance + shift(dx, width), y + dy * distance + shift(dy, height));
    }
  }
  const grid = [];
  for (let left = plotArea.left; left < plotArea.right; left += GRID_STEP) {
    for (let top = 0; top < plotArea.bottom; top += GRID_STEP) grid.push(boxAt(left, top));
  }
  const distanceTo = (box) => Math.hypot(box.left + width / 2 - x, box.top + height / 2 - y);
  yield* grid.sort((first, second) => distanceTo(first) - distanceTo(second));
}

// Finds a box for a label that is inside the plot and covers nothing, or returns null if none is
// free. Of the first few, it takes the one whose leader line crosses the fewest boxes.
function findLabelBox(x, y, width, height, takenBoxes, plotArea) {
  let best = null;
  let tried = 0;
  for (const box of candidateBoxes(x, y, width, height, plotArea)) {
    const isOutside = box.left < plotArea.left || box.top < 0 || box.right > plotArea.right || box.bottom > plotArea.bottom;
    if (isOutside || takenBoxes.some((other) => boxesOverlap(box, other))) continue;
    const crossings = takenBoxes.filter((other) => leaderCrosses(x, y, box, other)).length;
    if (!best || crossings < best.crossings) best = { ...box, crossings };
    if (!crossings || ++tried === MAX_FREE_BOXES_TRIED) break;
  }
  return best;
}

// Lists the points that have coordinates, which `shown` gives as text, each with its method's index.
// A point outside the two axes' `ranges` is moved to their edge.
function pointsToDraw(points, [xRange, yRange]) {
  const indexed = points.map((point, method) => ({ ...point, method }));
  return indexed.filter((point) => point.shown).map((point) => {
    const x = clamp(point.x, ...xRange);
    const y = clamp(point.y, ...yRange);
    return { ...point, x, y, isOffScale: x !== point.x || y !== point.y };
  });
}

// Draws the grid lines, the ticks' numbers and the axes' titles.
function drawAxes(svg, plotArea, xAxis, yAxis, xTitle, yTitle) {
  const { left, right, bottom } = plotArea;
  for (const tick of xAxis.ticks) {
    svg.append(svgElement("path", { d: `M${xAxis.toPixel(tick)} 8V${bottom}`, class: "grid" }));
    svg.append(svgElement("text", { x: xAxis.toPixel(tick), y: PLOT_HEIGHT - 28, "text-anchor": "middle" }, tick));
  }
  for (const tick of yAxis.ticks) {
    svg.append(svgElement("path", { d: `M${left} ${yAxis.toPixel(tick)}H${right}`, class: "grid" }));
    svg.append(svgElement("text", { x: left - 5, y: yAxis.toPixel(tick) + 4, "text-anchor": "end" }, tick));
  }
  svg.append(svgElement("text", { x: (right + left) / 2, y: PLOT_HEIGHT - 6, "text-anchor": "middle" }, xTitle));
  const rotated = { transform: `translate(12 ${bottom / 2}) rotate(-90)`, "text-anchor": "middle" };
  svg.append(svgElement("text", rotated, yTitle));
}

// Draws a point's dot and returns it. A point on the front gets a ring, and one off the scale is hollow.
function drawDot(svg, point, onPick) {
  const { cx, cy, colour, isOffScale } = point;
  if (point.front) svg.append(svgElement("circle", { cx, cy, r: 9, class: "ring" }));
  const attributes = { cx, cy, r: 5, fill: isOffScale ? "#fff" : colour, stroke: colour, class: isOffScale ? "dot far" : "dot" };
  const dot = svgElement("circle", attributes, svgElement("title", {}, point.description));
  dot.onclick = () => onPick(point.method);
  svg.append(dot);
  return dot;
}

// Adds a point's button at a free position, with a leader line to it, and marks that position as taken.
function drawLabel(container, svg, point, plotArea, takenBoxes, onPick) {
  const { cx, cy, colour, description, method } = point;
  const properties = { type: "button", title: description, ariaLabel: description, onclick: () => onPick(method) };
  const button = htmlElement("button", properties, point.label);
  Object.assign(button, { id: POINT_ID_PREFIX + method, ariaPressed: point.isSelected });
  button.style.borderColor = colour;
  container.append(button); // it has a size only once it is on the page
  const box = findLabelBox(cx, cy, button.offsetWidth + 2, button.offsetHeight + 2, takenBoxes, plotArea);
  if (!box) return button.remove(); // the point can still be picked by its dot, or in the menu
  takenBoxes.push(box);
  Object.assign(button.style, { left: `${box.left}px`, top: `${box.top}px` });
  const leaderLine = `M${cx} ${cy}L${clamp(cx, box.left, box.right)} ${clamp(cy, box.top, box.bottom)}`;
  svg.prepend(svgElement("path", { d: leaderLine, stroke: colour }));
}

// Puts the buttons in the order of their methods, which is the order that the Tab key follows.
function sortButtons(container) {
  const methodOf = (button) => Number(button.id.slice(POINT_ID_PREFIX.length));
  const buttons = [...container.querySelectorAll("button")];
  container.append(...buttons.sort((first, second) => methodOf(first) - methodOf(second)));
}

// Replaces the container's content with the plot. A click on a point calls `onPick` with its method's index.
function drawScatterPlot(container, setup, allPoints, ranges, xTitle, selectedMethod, onPick) {
  const points = pointsToDraw(allPoints, ranges);
  const width = container.clientWidth;
  const plotArea = { left: 52, right: width, bottom: PLOT_HEIGHT - 44 };
  const svg = svgElement("svg", { width, height: PLOT_HEIGHT, "aria-hidden": true });
  container.replaceChildren(svg);
  if (!points.length) return;
  const xAxis = buildAxis(points.map((point) => point.x), plotArea.left, width - 12);
  // Fairer is always further up, whether the measure is a fairness score or a gap.
  const yEnds = setup.lower_is_fairer ? [8, plotArea.bottom] : [plotArea.bottom, 8];
  const yAxis = buildAxis(points.map((point) => point.y), ...yEnds);
  drawAxes(svg, plotArea, xAxis, yAxis, xTitle, setup.measure);
  for (const point of points) {
    point.cx = xAxis.toPixel(point.x);
    point.cy = yAxis.toPixel(point.y);
    point.colour = setup.colours[point.method];
    point.label = setup.labels[point.method];
    point.description = `${point.name}: RC-AUC ${point.shown[0]}, ${setup.measure.toLowerCase()} ${point.shown[1]}`;
    point.isSelected = point.method === selectedMethod;
  }
  const front = points.filter((point) => point.front).sort((first, second) => first.x - second.x);
  svg.append(svgElement("polyline", { points: front.map(({ cx, cy }) => `${cx},${cy}`).join(" "), class: "front" }));
  const takenBoxes = points.map(({ cx, cy }) => ({ left: cx - 7, right: cx + 7, top: cy - 7, bottom: cy + 7 }));
  // The selected point gets the first choice of a place for its label, and its dot ends up on top.
  const selectedFirst = [...points.filter((point) => point.isSelected), ...points.filter((point) => !point.isSelected)];
  let selectedDot;
  for (const point of selectedFirst) {
    const dot = drawDot(svg, point, onPick);
    if (point.isSelected) {
      svg.prepend(svgElement("circle", { cx: point.cx, cy: point.cy, r: 14, class: "selected" }));
      selectedDot = dot;
    }
    if (points.length <= MAX_LABELS || point.front || point.isSelected) {
      drawLabel(container, svg, point, plotArea, takenBoxes, onPick);
    }
  }
  if (selectedDot) svg.append(selectedDot);
  sortButtons(container);
}
