const HIGHLIGHT_CLASS = "lit";
const diagram = document.querySelector("main");
let selectedKey = null;

// Input lines have no key. Returns those that contain `key` as a word or, if there are none, as a substring.
function findInputLines(key) {
  if (key === "") {
    return [];
  }
  const substringMatches = [...diagram.querySelectorAll("span")].filter((line) => line.textContent.includes(key));
  const wordMatches = substringMatches.filter((line) => line.textContent.split(/[\s→·,;|]+/).includes(key));
  return wordMatches.length > 0 ? wordMatches : substringMatches;
}

diagram.addEventListener("click", (event) => {
  const clickedKey = event.target.dataset.key;
  selectedKey = clickedKey === undefined || clickedKey === selectedKey ? null : clickedKey;
  diagram.classList.toggle("has-selection", selectedKey !== null);
  for (const line of diagram.querySelectorAll(`.${HIGHLIGHT_CLASS}`)) {
    line.classList.remove(HIGHLIGHT_CLASS);
  }
  if (selectedKey !== null) {
    const records = [...diagram.querySelectorAll("button")].filter((line) => line.dataset.key === selectedKey);
    for (const line of [...records, ...findInputLines(selectedKey)]) {
      line.classList.add(HIGHLIGHT_CLASS);
    }
  }
});
