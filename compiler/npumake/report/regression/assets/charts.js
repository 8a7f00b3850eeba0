// Trends over the timeline, which has the baseline and the runs of the history, evenly spaced in the order of time.

const hasTrend = (figure) => timeline.length > 1 && figure.trend.some((value) => value !== null);

/** Maps the timeline and values into a box. The range spans at least 4% of the value, so that noise stays flat. */
function scales(figure, { left, right, top, bottom }) {
  const values = [...figure.trend, figure.before].filter((value) => value !== null);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const span = Math.max(most - least, Math.abs(most) * 0.04) || 1;
  return {
    least,
    most,
    x: (point) => left + ((right - left) * point) / (timeline.length - 1),
    y: (value) => (top + bottom) / 2 - ((bottom - top) * (value - (least + most) / 2)) / span,
  };
}

/** It breaks where a run has no value. Each piece starts with a dot, so that a lone value shows. */
function trendLine(trend, { x, y }) {
  const step = (value, point) => {
    if (value === null) return "";
    const place = `${x(point).toFixed(1)},${y(value).toFixed(1)}`;
    return (trend[point - 1] ?? null) === null ? `M${place}h0` : `L${place}`;
  };
  return svg("path", { class: "trend", d: trend.map(step).join("") });
}

const baselineLine = ({ before }, { x, y }) =>
  before !== null && svg("path", { class: "baseline", d: `M${x(0)},${y(before)}H${x(timeline.length - 1)}` });

function sparkline(figure) {
  if (!hasTrend(figure)) return null;
  const [width, height, last] = [76, 24, figure.trend.findLastIndex((value) => value !== null)];
  const scale = scales(figure, { left: 3, right: width - 3, top: 3, bottom: height - 3 });
  const end = svg("circle", { cx: scale.x(last), cy: scale.y(figure.trend[last]), r: 2.5 });
  const attributes = { class: `spark ${figure.direction ?? "neither"}`, width, height, "aria-hidden": true };
  return svg("svg", attributes, baselineLine(figure, scale), trendLine(figure.trend, scale), end);
}

/** With the baseline as a ring and a dashed line, a dot wherever the value moved, and a band for each failed run. */
function chart(figure, failures) {
  const [width, height, plot] = [380, 84, { left: 76, right: 372, top: 8, bottom: 56 }];
  const [scale, floor] = [scales(figure, plot), plot.bottom + 8];
  const titled = (tag, attributes, point, text) => {
    const { time, isBaseline } = timeline[point];
    return svg(tag, attributes, svg("title", {}, `${isBaseline ? "The baseline, " : ""}${timeText(time)}: ${text}`));
  };
  const band = (point) =>
    titled("rect", { class: "failed", x: scale.x(point) - 3, width: 6, height: floor }, point, "failed");
  const dot = ([point, text]) => {
    const place = { cx: scale.x(point), cy: scale.y(figure.trend[point]), r: 3.5 };
    return titled("circle", { class: timeline[point].isBaseline ? "ring" : "", ...place }, point, text);
  };
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}` },
    failures.map(band),
    valueAxis(figure, scale, plot.left - 8, floor),
    timeAxis(scale, plot.left - 8, floor),
    baselineLine(figure, scale),
    trendLine(figure.trend, scale),
    Object.entries(figure.trendTexts).map(dot),
  );
}

/** Marks the greatest and the least value. Their texts keep a line apart, however close the values are. */
function valueAxis(figure, { least, most, y }, x, floor) {
  const textOf = (value) => figure.trendTexts[figure.trend.indexOf(value)] ?? figure.beforeText;
  const ticks = textOf(least) === textOf(most) ? [most] : [most, least];
  const nudge = ticks.length > 1 ? Math.max(12 - (y(least) - y(most)), 0) / 2 : 0;
  return svg(
    "g",
    { class: "axis value" },
    svg("path", { d: `M${x},0V${floor}${ticks.map((value) => `M${x},${y(value)}h-4`).join("")}` }),
    ticks.map((value, index) => svg("text", { x: x - 7, y: y(value) + 4 + (index ? nudge : -nudge) }, textOf(value))),
  );
}

/** Marks the first, the middle and the last point with their days, and with their times too if they share a day. */
function timeAxis({ x }, left, y) {
  const last = timeline.length - 1;
  const ticks = [...new Set([0, last >> 1, last])];
  const textOf = new Set(ticks.map((point) => dayText(timeline[point].time))).size < ticks.length ? hourText : dayText;
  const anchor = (point) => (point === 0 ? "start" : point === last ? "end" : "middle");
  return svg(
    "g",
    { class: "axis time" },
    svg("path", { d: `M${left},${y}H${x(last)}${ticks.map((point) => `M${x(point)},${y}v4`).join("")}` }),
    ticks.map((point) =>
      svg("text", { x: x(point), y: y + 16, "text-anchor": anchor(point) }, textOf(timeline[point].time)),
    ),
  );
}

function drawHealth() {
  byId("health").hidden = runs.length < 2;
  if (runs.length < 2) return;
  const [pitch, height, most] = [9, 34, Math.max(...runs.map((run) => run.failed))];
  const bars = runs.map((run, number) => {
    const tall = 4 + ((height - 4) * run.failed) / (most || 1);
    return svg(
      "rect",
      { class: run.failed ? "failed" : "", x: number * pitch, y: height - tall, width: pitch - 2, height: tall, rx: 1 },
      svg("title", {}, `${timeText(run.time)}: ${run.failed} of ${counted(run.packages, "package")} failed`),
    );
  });
  const [picture, caption] = byId("health").children;
  filled(picture, { width: runs.length * pitch, height }, bars);
  const scale = most ? `at most ${most}` : "none";
  caption.textContent = `Failed packages in ${runs.length} runs since ${dayText(runs[0].time)}: ${scale}`;
}
