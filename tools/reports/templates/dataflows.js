// The cycles from the array's input to each of these in its first cell.
const AGES = { operand: 1, weight: 1, product: 2, sum: 3 };
const RESULT_COLOUR = 7;
let terms = 0;
const termTakenAt = frames.map((frame) => (frame.takes_term ? terms++ : null));

// Whether the result register of a cell holds a sum that has yet to leave. Row r has its own from
// cycle 3 + r after a block's last term, and then those of the rows above it, one after another.
function holdsResult(index, r, c) {
  for (let age = 3 + r; age <= 2 + cells.length + r; age++) {
    if (frames[index - age - c]?.ends_block) return true;
  }
  return false;
}

function draw(index) {
  const frame = frames[index];
  cells.forEach((row, r) =>
    row.forEach((cell, c) => {
      const values = frame.cells[r][c];
      [...cell.children].forEach((span, place) => (span.textContent = values[place]));
      cell.classList.toggle("swapping", values[5] === 1);
      for (const [name, age] of Object.entries(AGES)) {
        paint(cell.querySelector(`.${name}`), termTakenAt[index - age - r - c] ?? null);
      }
      paint(cell.querySelector(".result"), holdsResult(index, r, c) ? RESULT_COLOUR : null);
    }),
  );
  byId("sums").querySelectorAll("td").forEach((column, n) => {
    column.textContent = frame.sums ? frame.sums[n] : "";
    paint(column, frame.sums ? RESULT_COLOUR : null);
  });
  return [
    frame.takes_term && "A column of a and a row of b enter the delays at the edges.",
    frame.ends_block && "They are the block's last term.",
    frame.sums && "A row of d leaves the delays at the south edge.",
  ];
}

show(0);
