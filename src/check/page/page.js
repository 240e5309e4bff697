"use strict";

// The rank grid: ranks of one colour form a group along the chosen axis.

const cells = [...document.querySelectorAll(".rank")];
const axes = [...document.querySelectorAll("#axes button")];
const detail = document.getElementById("rank-detail");
let chosenAxis = axes[0];

const rankOf = (cell) => Number(cell.textContent);
const indexAlong = (axis, rank) => Math.floor(rank / axis.dataset.stride) % axis.dataset.size;
const firstOfGroup = (rank) => rank - indexAlong(chosenAxis, rank) * chosenAxis.dataset.stride;

function showGroupOf(rank) {
  for (const cell of cells) {
    cell.classList.toggle("outside", firstOfGroup(rankOf(cell)) !== firstOfGroup(rank));
  }
  const places = axes.map((axis) => `${axis.value} ${indexAlong(axis, rank)}`);
  detail.textContent = `Rank ${rank}: ${places.join(", ")}.`;
}

function showAllGroups() {
  const GOLDEN_ANGLE = 137.5;
  const hues = new Map();
  for (const cell of cells) {
    const group = firstOfGroup(rankOf(cell));
    if (!hues.has(group)) hues.set(group, 205 + hues.size * GOLDEN_ANGLE);
    cell.style.setProperty("--colour", `hsl(${hues.get(group)} 50% 55%)`);
    cell.classList.remove("outside");
  }
  for (const axis of axes) axis.setAttribute("aria-pressed", axis === chosenAxis);
  detail.textContent = `Each ${chosenAxis.value} group has a colour. Point at a rank to see its own.`;
}

if (chosenAxis) {
  for (const axis of axes) {
    axis.addEventListener("click", () => {
      chosenAxis = axis;
      showAllGroups();
    });
  }
  for (const cell of cells) cell.addEventListener("pointerenter", () => showGroupOf(rankOf(cell)));
  document.getElementById("ranks").addEventListener("pointerleave", showAllGroups);
  showAllGroups();
}
