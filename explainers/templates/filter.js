const [search, label, count] = ["search", "label", "count"].map((id) => document.getElementById(id));
const marks = document.querySelectorAll("#timeline .mark");
const rows = [...document.querySelectorAll("#list tbody tr")].map((row) => [row, row.textContent.toLowerCase()]);

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  let shown = 0;
  rows.forEach(([row, text], at) => {
    row.hidden = !(words.every((word) => text.includes(word)) && ["", row.dataset.label].includes(label.value));
    marks[at].classList.toggle("faded", row.hidden);
    if (row.dataset.card) document.getElementById(row.dataset.card).hidden = row.hidden;
    shown += !row.hidden;
  });
  count.textContent = `${shown} of ${rows.length} shown`;
}

search.addEventListener("input", filter);
label.addEventListener("change", filter);
