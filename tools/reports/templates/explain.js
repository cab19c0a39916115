const latency = cells.length + cells[0].length + 2;
const rowTakenAt = new Map(frames.map((frame) => [frame.cycle, frame.row]));
// The cycles from the array's input to each of these in its first cell.
const AGES = { operand: 2, product: 3, sum: 4 };
const MOST_ACCUMULATOR_ROWS = 12;

function rowOf(frame, age) {
  return rowTakenAt.get(frame.cycle - age) ?? null;
}

function drawArray(frame) {
  cells.forEach((row, r) =>
    row.forEach((cell, c) => {
      const values = frame.cells[r][c];
      [...cell.children].forEach((span, index) => (span.textContent = values[index]));
      cell.classList.toggle("swapping", values[5] === 1);
      for (const [name, age] of Object.entries(AGES)) {
        paint(cell.querySelector(`.${name}`), rowOf(frame, age + r + c));
      }
    }),
  );
  [...byId("sums").querySelectorAll("td")].reverse().forEach((column, n) => {
    column.textContent = frame.sums ? frame.sums[n] : "";
    paint(column, rowOf(frame, latency));
  });
}

function drawAccumulators(index) {
  const written = new Map();
  for (const { write } of frames.slice(0, index + 1).filter((frame) => frame.write)) {
    written.delete(write[0]);
    written.set(...write);
  }
  const latest = [...written].slice(-MOST_ACCUMULATOR_ROWS).sort(([one], [other]) => one - other);
  const body = byId("accumulators").tBodies[0];
  body.replaceChildren();
  for (const [number, sums] of latest) {
    const line = body.insertRow();
    line.appendChild(document.createElement("th")).textContent = number;
    sums.forEach((sum) => (line.insertCell().textContent = sum));
    if (frames[index].write?.[0] === number) paint(line, rowOf(frames[index], latency + 1));
  }
}

function describe(frame) {
  return [
    frame.loads_tile && "A weight vector of the next tile enters the spare weights.",
    frame.row !== null && "A row enters the delays at the west edge.",
    frame.cells.flat().some((cell) => cell[5]) && "The swap runs one cycle ahead of its tile's first row.",
    frame.sums && "A row's sums leave the delays at the south edge.",
    frame.write && `Accumulator row ${frame.write[0]} is written.`,
  ];
}

function draw(index) {
  const frame = frames[index];
  drawArray(frame);
  drawAccumulators(index);
  for (const line of byId("commands").tBodies[0].rows) {
    const { started, retired } = line.dataset;
    line.classList.toggle("running", started <= frame.cycle && frame.cycle <= retired);
  }
  return describe(frame);
}

show(0);
