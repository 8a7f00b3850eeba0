// Trends over the runs of the history.

/** Maps runs and values into a box. The range spans at least 4% of the value, so that noise stays flat. */
function scales(figure, width, height, margin) {
  const values = [...figure.trend, figure.before].filter((value) => value !== null);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const span = Math.max(most - least, Math.abs(most) * 0.04) || 1;
  return {
    x: (run) => margin + (width - 2 * margin) * (runs.length > 1 ? run / (runs.length - 1) : 1),
    y: (value) => height / 2 - ((height - 2 * margin) * (value - (least + most) / 2)) / span,
  };
}

/** It breaks where a run has no value. Each piece starts with a dot, so that a lone value shows. */
function trendLine(trend, { x, y }) {
  const step = (value, run) => {
    if (value === null) return "";
    const point = `${x(run).toFixed(1)},${y(value).toFixed(1)}`;
    return (trend[run - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
  };
  return svg("path", { class: "trend", d: trend.map(step).join("") });
}

function sparkline(figure) {
  const [width, height, run] = [76, 24, figure.trend.findLastIndex((value) => value !== null)];
  if (runs.length < 2 || run < 0) return null;
  const scale = scales(figure, width, height, 3);
  const end = svg("circle", { cx: scale.x(run), cy: scale.y(figure.trend[run]), r: 2.5 });
  const attributes = { class: `spark ${figure.direction ?? "neither"}`, width, height, "aria-hidden": true };
  return svg("svg", attributes, trendLine(figure.trend, scale), end);
}

/** With the baseline as a dashed line, a dot wherever the value moved, and a band for each failed run. */
function chart(figure, failedRuns) {
  const [width, height] = [380, 54];
  const scale = scales(figure, width, height, 7);
  const titled = (tag, attributes, run, text) =>
    svg(tag, attributes, svg("title", {}, `${timeText(runs[run].time)}: ${text}`));
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}` },
    failedRuns.map((run) => titled("rect", { class: "failed", x: scale.x(run) - 3, width: 6, height }, run, "failed")),
    figure.before !== null && svg("path", { class: "baseline", d: `M0,${scale.y(figure.before)}H${width}` }),
    trendLine(figure.trend, scale),
    Object.entries(figure.trendTexts).map(([run, text]) =>
      titled("circle", { cx: scale.x(run), cy: scale.y(figure.trend[run]), r: 3.5 }, run, text),
    ),
  );
}

function drawHealth() {
  const [pitch, height, most] = [9, 34, Math.max(...runs.map((run) => run.failed), 1)];
  const bars = runs.map((run, number) => {
    const tall = 4 + ((height - 4) * run.failed) / most;
    return svg(
      "rect",
      { class: run.failed ? "failed" : "", x: number * pitch, y: height - tall, width: pitch - 2, height: tall, rx: 1 },
      svg("title", {}, `${timeText(run.time)}: ${run.failed} of ${counted(run.packages, "package")} failed`),
    );
  });
  const [picture, caption] = byId("health").children;
  filled(picture, { width: runs.length * pitch, height }, bars);
  caption.textContent = `Failed packages in the last ${runs.length} runs`;
  byId("health").hidden = runs.length < 2;
}
