// Arithmetic on boxes, [x, y, width, height], and on points, {x, y}.

export const between = (from, to) => [Math.min(from.x, to.x), Math.min(from.y, to.y), Math.abs(from.x - to.x), Math.abs(from.y - to.y)];
export const centre = ([x, y, width, height]) => ({ x: x + width / 2, y: y + height / 2 });
export const contains = ([x, y, width, height], point) => point.x >= x && point.x <= x + width && point.y >= y && point.y <= y + height;
export const distance = (one, other) => Math.hypot(one.x - other.x, one.y - other.y);

// The opposite of each corner is at the mirrored index.
export const corners = ([x, y, width, height]) => [y, y + height].flatMap((down) => [x, x + width].map((across) => ({ x: across, y: down })));

export function clamped([x, y, width, height], point) {
  return { x: Math.min(Math.max(point.x, x), x + width), y: Math.min(Math.max(point.y, y), y + height) };
}

// Of things with a `box`, which may overlap, the one that a press at the point means.
export function pressed(things, point) {
  const away = ({ box }) => distance(centre(box), point);
  return things.filter(({ box }) => contains(box, point)).sort((one, other) => away(one) - away(other))[0];
}

// Moved together, as far as they stay in a frame of that size.
export function shifted(boxes, right, down, size) {
  const limited = (step, axis) => {
    const room = (box) => size[axis] - box[axis] - box[axis + 2];
    return Math.max(Math.min(step, ...boxes.map(room)), ...boxes.map((box) => -box[axis]));
  };
  return boxes.map(([x, y, width, height]) => [x + limited(right, 0), y + limited(down, 1), width, height]);
}

// Boxes that are evenly spaced on the ground. A width falls as 1 / depth, and that gives the perspective.
export function row(first, last, length) {
  return Array.from({ length }, (_, index) => {
    const [near, far] = [(length - 1 - index) / first[2], index / last[2]];
    return first.map((side, which) => (near * side + far * last[which]) / (near + far));
  });
}
