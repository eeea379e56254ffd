// Keyboard shortcuts, and an inbox that keeps itself up to date. The pages work without either.
const REFRESH_MS = 2000;

function step(by) {
  const stops = [...document.querySelectorAll("[data-stop]:not([inert])")];
  const at = stops.indexOf(document.activeElement.closest("[data-stop]"));
  stops[Math.max(at + by, 0)]?.focus();
}

// No key decides anything: a slip of the finger must not move money.
addEventListener("keydown", (event) => {
  if (event.key === "Escape") return document.activeElement.blur();
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea")) return;
  if (event.key === "j" || event.key === "k") return step(event.key === "j" ? 1 : -1);
  const target = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === event.key);
  if (!target) return;
  event.preventDefault();
  target.matches("a") ? target.click() : target.select();
});

// A double click must not send a reply twice.
addEventListener("submit", ({ target }) => (target.inert = target.method === "post"));
addEventListener("pageshow", () => [...document.forms].forEach((form) => (form.inert = false)));

// Unlike `fetch`, this parses the page without passing text through an HTML sink.
function load(url) {
  return new Promise((resolve) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "document", timeout: 15000 });
    request.onloadend = () => resolve(request.status === 200 ? request.response : null);
    request.open("GET", url);
    request.send();
  });
}

// A card that has gone keeps its place, so that no other's button slides under the pointer.
function merge(cards, fresh) {
  if (!fresh.querySelector(".item")) cards.replaceChildren();
  for (const card of cards.children) {
    card.inert = !fresh.getElementById(card.id);
    card.classList.toggle("gone", card.inert);
  }
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (next && !next.isEqualNode(part)) part.replaceChildren(...next.childNodes);
  }
  cards.append(...[...fresh.getElementById("cards").children].filter((card) => !document.getElementById(card.id)));
  document.title = fresh.title;
}

async function refresh(cards) {
  const fresh = await load(cards.dataset.source);
  document.getElementById("offline").hidden = Boolean(fresh);
  if (fresh) merge(cards, fresh);
}

const cards = document.getElementById("cards");
if (cards) {
  history.replaceState(null, "", cards.dataset.source);
  for (let tick = 1; ; tick++) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (!document.hidden || tick % 15 === 0) await refresh(cards);
  }
}
