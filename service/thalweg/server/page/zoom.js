// Fits a drawing to the width of its frame, or shows it at the scale that was chosen, with scrolling and dragging.

const ZOOM = { step: 1.3, least: 0.15, most: 2, farBelow: 0.7 };

class Zoom {
  #chosen = null;
  scale = 1;

  // The frame holds a spacer, which holds the drawing. `redraw` has to call `apply`.
  constructor(frame, redraw) {
    Object.assign(this, { frame, redraw, spacer: frame.firstElementChild });
    this.drawing = this.spacer.firstElementChild;
    frame.addEventListener("pointermove", (event) => {
      const isDragged = event.pointerType === "mouse" && event.buttons === 1 && getSelection().isCollapsed;
      if (isDragged) frame.scrollBy(-event.movementX, -event.movementY);
    });
  }

  apply() {
    const { frame, drawing, spacer } = this;
    frame.classList.toggle("zoomed", this.#chosen !== null);
    this.scale = this.#chosen ?? Math.min(1, frame.clientWidth / drawing.offsetWidth);
    // From afar, details give way to names that are large enough to read.
    drawing.classList.toggle("far", this.scale < ZOOM.farBelow);
    drawing.style.setProperty("--scale", this.scale);
    spacer.style.width = `${Math.floor(drawing.offsetWidth * this.scale)}px`;
    spacer.style.height = `${Math.ceil(drawing.offsetHeight * this.scale)}px`;
  }

  // Keeps the middle of the frame where it is. With `null`, the drawing fits again.
  to(scale) {
    const { frame } = this;
    const across = (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth;
    const down = (frame.scrollTop + frame.clientHeight / 2) / frame.scrollHeight;
    this.#chosen = scale && Math.min(ZOOM.most, Math.max(ZOOM.least, scale));
    this.redraw();
    frame.scrollTo(
      across * frame.scrollWidth - frame.clientWidth / 2,
      down * frame.scrollHeight - frame.clientHeight / 2,
    );
  }

  // Brings a part of the drawing into view, with its details.
  reveal(part) {
    if (this.scale < ZOOM.farBelow) this.to(1);
    part.focus({ preventScroll: true });
    part.scrollIntoView({ block: "center", inline: "center" });
  }
}
