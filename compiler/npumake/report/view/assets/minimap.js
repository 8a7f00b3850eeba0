// The whole graph squeezed into a strip, which works as a scroll bar.

class Minimap {
  constructor({ vertices, regions, box }, onPick) {
    const [strip, picture] = [byId("minimap"), byId("minimap").querySelector("svg")];
    const width = Math.max(1.2 * (box.right - box.left), 4 * NODE.width);
    const left = (box.left + box.right - width) / 2;
    this.top = box.top - PITCH.row;
    this.height = Math.max(box.bottom - box.top + 2 * PITCH.row, 30 * PITCH.row);
    this.outline = outlineOf(vertices);
    const bands = regions.map(({ kind, top, bottom }) =>
      svg("rect", { class: `region ${kind}`, x: left, y: top, width, height: bottom - top }),
    );
    filled(picture, { viewBox: `${left} ${this.top} ${width} ${this.height}` }, [bands, this.outline]);

    const pick = ({ offsetY }) => onPick(this.top + (offsetY / strip.clientHeight) * this.height);
    strip.addEventListener("pointerdown", (event) => {
      strip.setPointerCapture(event.pointerId);
      pick(event);
    });
    strip.addEventListener("pointermove", (event) => strip.hasPointerCapture(event.pointerId) && pick(event));
  }

  draw({ box }) {
    const [top, bottom] = [box.top, box.bottom].map((y) => clamp((100 * (y - this.top)) / this.height, 0, 100));
    Object.assign(byId("window").style, { top: `${top}%`, height: `${bottom - top}%` });
  }
}
