// The page is whole without this script, which only hides what the filters rule out.
"use strict";
const form = document.querySelector("nav form");
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const show = (element, visible) => {
  element.classList.toggle("filtered", !visible);
  return visible;
};

// A few matches are brought out of their folds, until the filters change again.
const MOST_UNFOLDED = 200;
let unfolded = [];
function unfold(members) {
  for (const fold of unfolded) fold.open = false;
  unfolded = [];
  for (const member of members) {
    for (let fold = member; (fold = fold.parentElement.closest("details:not([open])")); ) {
      fold.open = true;
      unfolded.push(fold);
    }
  }
}

function apply() {
  const { backend, kind, environment, words } = Object.fromEntries(new FormData(form));
  const wanted = words.toLowerCase().split(/\s+/).filter(Boolean);
  const says = (text) => wanted.every((word) => text.toLowerCase().includes(word));
  const isOfBackend = (element) => !backend || element.dataset.backend === backend;
  const kept = [];
  let count = 0;
  for (const section of all("section[data-environment]")) {
    const chosen = show(section, !environment || [environment, ""].includes(section.dataset.environment));
    for (const group of all("article", section)) {
      const fits = chosen && (!kind || group.dataset.kind === kind);
      const members = all(".member", group).filter((each) => show(each, fits && isOfBackend(each) && says(each.textContent)));
      show(group, members.length > 0);
      kept.push(...members.slice(0, MOST_UNFOLDED + 1));
      count += members.length;
    }
  }
  const filtering = backend || kind || environment || wanted.length;
  unfold(filtering && count <= MOST_UNFOLDED ? kept : []);
  for (const row of all("tr[data-backend]")) {
    show(row, isOfBackend(row) && (!row.closest(".searched") || says(row.textContent)));
  }
  for (const figure of all("figure")) {
    const series = all(".series", figure).filter((each) => show(each, isOfBackend(each)));
    show(figure, series.length > 0 && says(figure.textContent));
  }
  form.querySelector("output").value = filtering ? `Filtered: ${count} of ${all(".member").length} findings shown.` : "";
}

form.elements.words.addEventListener("input", apply);
for (const select of all("select", form)) select.addEventListener("change", apply);
form.addEventListener("submit", (event) => event.preventDefault());
form.hidden = false;
