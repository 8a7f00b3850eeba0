// Pan and zoom, by mouse, touch and keys.

const READABLE_SCALE = 0.75;
const MAX_SCALE = 3;
const MARGIN = 36;
const DRAG_PIXELS = 4;

class Camera {
  /** `x` and `y` are the point of the graph that is in the middle of the stage. */
  x = 0;
  y = 0;
  scale = 1;
  #frame = null;

  constructor(stage, bounds, { onMove, onClick }) {
    Object.assign(this, { stage, bounds, onMove });
    this.#measure();
    new ResizeObserver(() => this.#measure()).observe(stage);
    this.#followPointers(onClick);
    stage.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
  }

  /** The part of the graph that is in sight. */
  get box() {
    return boxAround(this.x, this.y, this.width / this.scale, this.height / this.scale);
  }

  get fittingScale() {
    const { left, right, top, bottom } = this.bounds;
    const room = (pixels) => Math.max(pixels - 2 * MARGIN, 1);
    return Math.min(room(this.width) / (right - left), room(this.height) / (bottom - top), 1);
  }

  moveTo(x, y, scale = this.scale) {
    const { left, right, top, bottom } = this.bounds;
    // Some of the graph's box always stays in sight.
    const [reachX, reachY] = [this.width, this.height].map((pixels) => (0.4 * pixels) / scale);
    this.x = clamp(x, left - reachX, right + reachX);
    this.y = clamp(y, top - reachY, bottom + reachY);
    this.scale = scale;
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      this.onMove(this);
    });
  }

  fit() {
    const { left, right, top, bottom } = this.bounds;
    this.moveTo((left + right) / 2, (top + bottom) / 2, this.fittingScale);
  }

  panBy(right, down) {
    this.moveTo(this.x + right / this.scale, this.y + down / this.scale);
  }

  /** Keeps the point (x, y) of the graph where it is on the screen. */
  zoomBy(factor, { x, y } = this) {
    const scale = clamp(this.scale * factor, Math.min(this.fittingScale, 0.5), MAX_SCALE);
    const kept = this.scale / scale;
    this.moveTo(x + (this.x - x) * kept, y + (this.y - y) * kept, scale);
  }

  #measure() {
    Object.assign(this, { width: this.stage.clientWidth, height: this.stage.clientHeight });
    this.moveTo(this.x, this.y);
  }

  #pointOf({ clientX, clientY }) {
    const [stage, { left, top }] = [this.stage.getBoundingClientRect(), this.box];
    return { x: left + (clientX - stage.left) / this.scale, y: top + (clientY - stage.top) / this.scale };
  }

  #wheel(event) {
    event.preventDefault();
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    const [right, down] = [event.deltaX * pixels, event.deltaY * pixels];
    // A pinch on a touchpad arrives as small steps of Ctrl + scroll.
    if (event.ctrlKey || event.metaKey) this.zoomBy(Math.exp(-clamp(down, -25, 25) / 100), this.#pointOf(event));
    else this.panBy(right, down);
  }

  #followPointers(onClick) {
    const pointers = new Map();
    const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    let travelled = 0;
    this.stage.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      travelled = pointers.size ? Infinity : 0;
      pointers.set(event.pointerId, event);
      this.stage.setPointerCapture(event.pointerId);
    });
    this.stage.addEventListener("pointermove", (event) => {
      const before = pointers.get(event.pointerId);
      if (!before) return;
      pointers.set(event.pointerId, event);
      travelled += distance(before, event);
      const other = [...pointers.values()].find((each) => each !== event);
      if (other) this.zoomBy((distance(event, other) + 1) / (distance(before, other) + 1), this.#pointOf(other));
      else this.panBy(before.clientX - event.clientX, before.clientY - event.clientY);
    });
    this.stage.addEventListener("pointerup", (event) => {
      if (pointers.delete(event.pointerId) && travelled < DRAG_PIXELS) onClick(this.#pointOf(event));
    });
    this.stage.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  }
}
