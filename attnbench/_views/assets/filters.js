// The page is whole without this script, which only hides what the filters rule out.
"use strict";
const form = document.querySelector("nav form");
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const show = (element, visible) => {
  element.classList.toggle("filtered", !visible);
  return visible;
};

function apply() {
  const { backend, kind, environment, words } = Object.fromEntries(new FormData(form));
  const wanted = words.toLowerCase().split(/\s+/).filter(Boolean);
  const says = (text) => wanted.every((word) => text.toLowerCase().includes(word));
  const isOfBackend = (element) => !backend || element.dataset.backend === backend;
  let kept = 0;
  for (const section of all("section[data-environment]")) {
    const chosen = show(section, !environment || [environment, ""].includes(section.dataset.environment));
    for (const group of all("article", section)) {
      const fits = chosen && (!kind || group.dataset.kind === kind);
      const members = all(".member", group).filter((each) => show(each, fits && isOfBackend(each) && says(each.textContent)));
      show(group, members.length > 0);
      kept += members.length;
    }
  }
  for (const row of all("tr[data-backend]")) {
    show(row, isOfBackend(row) && (!row.closest(".searched") || says(row.textContent)));
  }
  for (const figure of all("figure")) {
    const series = all(".series", figure).filter((each) => show(each, isOfBackend(each)));
    show(figure, series.length > 0 && says(figure.textContent));
  }
  const filtering = backend || kind || environment || wanted.length;
  form.querySelector("output").value = filtering ? `Filtered: ${kept} of ${all(".member").length} findings shown.` : "";
}

form.addEventListener("input", apply);
form.addEventListener("change", apply);
form.addEventListener("submit", (event) => event.preventDefault());
form.hidden = false;
