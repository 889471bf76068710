// The components of `viewer.py`.

// Properties:
//   image      a URL, or null
//   original   a URL to compare `image` with, or null
//   region     the [x, y, width, height] of the photo that `image` shows. Outlines, clicks and drags use its pixels
//   outlines   a list of {box, color, style}
//   key        identifies the photo in clicks and drags, since another may be open when they arrive
//   drag_mode  "live" reports a drag continuously, "box" outlines it and reports its end, and null ignores it
//   error      shown instead of a missing image; so is `text`
mostgan.mountViewer = (element, elementId) => {
  const MIN_DRAG_DISTANCE_PX = 6;
  const createElement = (tag, className) => Object.assign(document.createElement(tag), { className, draggable: false });
  const frame = createElement("div", "frame"), text = createElement("p", "placeholder");
  const image = createElement("img", "result"), original = createElement("img", "original");
  const outlineLayer = createElement("div", "outlines"), divider = createElement("div", "divider");
  const dragBox = createElement("div", "outline drag-box");
  image.alt = "Result";
  original.alt = "Original";
  const stage = element.appendChild(createElement("div", "stage"));
  let properties = {}, drag = null;

  const setChildren = (parent, children) => {
    children = children.filter(Boolean);
    const isSame = children.length === parent.children.length && children.every((child, index) => child === parent.children[index]);
    if (!isSame) parent.replaceChildren(...children);
  };

  const positionBox = (node, [x, y, width, height]) => {
    const [left, top, regionWidth, regionHeight] = properties.region;
    node.style.left = `${(100 * (x - left)) / regionWidth}%`;
    node.style.top = `${(100 * (y - top)) / regionHeight}%`;
    node.style.width = `${(100 * width) / regionWidth}%`;
    node.style.height = `${(100 * height) / regionHeight}%`;
    return node;
  };

  const getPointer = (event) => {
    const bounds = frame.getBoundingClientRect(), [left, top, width, height] = properties.region;
    const clamp = (fraction) => Math.min(Math.max(fraction, 0), 1);
    const x = clamp((event.clientX - bounds.left) / bounds.width), y = clamp((event.clientY - bounds.top) / bounds.height);
    return { fraction: x, position: [left + x * width, top + y * height] };
  };

  mostgan.watchImageProperties(elementId, (newProperties) => {
    properties = newProperties;
    const { image: url, original: originalUrl, region, outlines = [], drag_mode } = properties;
    text.textContent = properties.error ?? properties.text ?? "";
    text.classList.toggle("is-error", Boolean(properties.error));
    setChildren(stage, [url ? frame : text.textContent && text]);
    if (!url) return;
    if (image.src !== url) image.src = url;
    if (originalUrl && original.src !== originalUrl) original.src = originalUrl;
    frame.id = originalUrl ? "compare" : "";
    frame.dataset.drag = originalUrl ? "divider" : drag_mode ?? "none";
    stage.style.setProperty("--aspect-ratio", region[2] / region[3]);
    setChildren(frame, [image, originalUrl && original, outlineLayer, originalUrl && divider, dragBox.parentNode && dragBox]);
    outlineLayer.replaceChildren(...outlines.map(({ box, color, style }) => {
      const outline = positionBox(createElement("div", "outline"), box);
      Object.assign(outline.style, { borderColor: color, borderStyle: style });
      return outline;
    }));
  });

  frame.onpointerdown = (event) => {
    if (event.button || !event.isPrimary) return;
    frame.setPointerCapture(event.pointerId);
    drag = { event, key: properties.key, start: getPointer(event).position, hasMoved: false };
  };
  frame.onpointermove = (event) => {
    if (drag?.event.pointerId !== event.pointerId) return;
    drag.hasMoved ||= Math.hypot(event.clientX - drag.event.clientX, event.clientY - drag.event.clientY) > MIN_DRAG_DISTANCE_PX;
    if (!drag.hasMoved) return;
    const { fraction, position: end } = getPointer(event), { key, start } = drag;
    if (properties.original) frame.style.setProperty("--divider-position", `${100 * fraction}%`);
    else if (properties.drag_mode === "live") mostgan.sendAction(`${elementId}:drag`, { key, start, end }, true);
    else if (properties.drag_mode === "box") {
      const origin = start.map((value, axis) => Math.min(value, end[axis]));
      drag.box = [...origin, ...start.map((value, axis) => Math.abs(value - end[axis]))];
      frame.append(positionBox(dragBox, drag.box));
    }
  };
  frame.onpointerup = frame.onpointercancel = (event) => {
    if (drag?.event.pointerId !== event.pointerId) return;
    const { key, start, box, hasMoved } = drag;
    drag = null;
    dragBox.remove();
    if (event.type === "pointercancel") return;
    if (box) mostgan.sendAction(`${elementId}:drag`, { key, box });
    else if (!hasMoved) mostgan.sendAction(`${elementId}:click`, { key, position: start });
  };
};

// Properties: `items`, a list of {url, label, value}.
mostgan.mountImageRow = (element, elementId) => {
  let shownItems;
  const row = element.appendChild(Object.assign(document.createElement("div"), { className: "items" }));
  mostgan.watchImageProperties(elementId, ({ items = [] }) => {
    if (JSON.stringify(items) === shownItems) return; // replacing a button during a click would lose the click
    shownItems = JSON.stringify(items);
    row.replaceChildren(...items.map(({ url, label, value }) => {
      const button = Object.assign(document.createElement("button"), { title: label });
      button.append(
        Object.assign(document.createElement("img"), { src: url, alt: label }),
        Object.assign(document.createElement("span"), { textContent: value }),
      );
      button.onclick = () => mostgan.sendAction(`${elementId}:click`, value);
      return button;
    }));
  });
};
