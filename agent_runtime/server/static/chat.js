// The customer's chat. The transcript is the truth: a streamed reply is a draft until it is there.
const $ = (id) => document.getElementById(id);
const { api, conversation } = $("chat").dataset;
const base = `${api}/conversations/${encodeURIComponent(conversation)}`;
const box = $("composer").elements.text;
const AUTHORS = { customer: "You", model: "AI assistant", runtime: "From our records", staff: "Our team" };
const ENTRIES = 400;

let seq = 0; // Of the last message shown.
let depth = ENTRIES;
let feed = null;
let busy = false;
let unsent = null; // Sent again under the same key, a message is taken only once.

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function bubble(author, text) {
  const said = element("div", `said ${author}`);
  said.append(element("span", "author", AUTHORS[author]), element("p", "", text));
  said.lastChild.dir = "auto";
  return said;
}

function scrollDown() {
  $("chat").scrollTop = $("chat").scrollHeight;
}

function complain(text = "") {
  Object.assign($("problem"), { textContent: text, hidden: !text });
  if (text) scrollDown();
}

function showMessage(message) {
  if (message.seq <= seq) return;
  seq = message.seq;
  $("log").append(bubble(message.author, message.text));
}

function showTurn(turn) {
  const card = $("plan");
  const asks = turn?.waiting_for === "customer";
  card.hidden = !(turn?.plan && turn.state === "confirm");
  if (card.hidden) return;
  card.dataset.plan = turn.plan.id;
  card.classList.toggle("agreed", !asks);
  $("plan-title").textContent = asks ? "Please confirm" : "Confirmed, and not started yet";
  card.querySelector("ul").replaceChildren(...turn.plan.summary.split("\n").map((line) => element("li", "", line)));
  card.querySelector("[value=confirm]").hidden = !asks;
  card.querySelector("[value=decline]").textContent = asks ? "Decline" : "Withdraw";
}

async function request(url, options) {
  const response = await fetch(url, options).catch(() => null);
  if (response?.ok) return response;
  const problem = await response?.json().catch(() => null);
  throw Object.assign(new Error(problem?.detail ?? "The connection was lost. Please try again."), problem);
}

// Shows what is new, and then listens for what comes later, such as a reviewer's decision.
async function catchUp(after = seq || -depth) {
  let transcript = { messages: [], turn: null };
  try {
    transcript = await (await request(`${base}/messages?after=${after}`)).json();
  } catch (error) {
    if (error.status !== 404) throw error;
  }
  if (after < 0) {
    seq = 0;
    $("log").replaceChildren();
    $("earlier").hidden = !(transcript.messages.at(-1)?.seq > depth);
  }
  $("draft").replaceChildren();
  transcript.messages.forEach(showMessage);
  showTurn(transcript.turn);
}

function listen() {
  feed?.close();
  // A browser has few connections to one host, so a tab that is not shown gives its own up.
  if (!seq || busy || document.hidden) return;
  const source = (feed = new EventSource(`${base}/events?after=${seq}`));
  let shown = seq;
  source.onmessage = ({ data }) => showMessage(JSON.parse(data));
  source.onopen = () => ($("status").textContent = "");
  source.addEventListener("turn", ({ data }) => {
    showTurn(JSON.parse(data));
    if (seq > shown) scrollDown();
    shown = seq;
  });
  source.onerror = () => {
    if (source.readyState !== EventSource.CLOSED) return; // The browser reconnects by itself.
    $("status").textContent = "Reconnecting…";
    setTimeout(() => source === feed && exclusively(catchUp), 5000);
  };
}

async function exclusively(work) {
  if (busy) return;
  const lock = (locked) => {
    busy = locked;
    for (const button of document.querySelectorAll("#plan button, #composer button")) button.disabled = locked;
    $("status").textContent = "";
    listen();
  };
  lock(true);
  complain();
  await work().catch((error) => complain(error.message));
  lock(false);
}

// `EventSource` cannot post. The service writes each event as one name and one line of JSON.
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const blocks = (rest + read.value).split("\r\n\r\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const [, name, data] = block.match(/^event: (\w+)\r\ndata: (.*)$/s) ?? [];
      if (name) yield [name, JSON.parse(data)];
    }
  }
}

async function stream({ text, key }) {
  const draft = $("draft");
  draft.replaceChildren(bubble("customer", text));
  $("plan").hidden = true;
  $("status").textContent = "Thinking…";
  scrollDown();
  const headers = { Accept: "text/event-stream", "Content-Type": "application/json", "Idempotency-Key": key };
  const response = await request(`${base}/messages`, { method: "POST", headers, body: JSON.stringify({ text }) });
  for await (const [name, data] of eventsOf(response)) {
    if (name === "done") return;
    if (name === "problem") throw new Error(data.detail);
    if (name === "reset") draft.replaceChildren(draft.firstChild);
    if (name === "delta" && draft.lastChild.matches(`.${data.author}`)) draft.lastChild.lastChild.append(data.text);
    else if (name === "delta") draft.append(bubble(data.author, data.text.trimStart()));
    $("status").textContent = name === "progress" ? "Looking that up…" : "";
    scrollDown();
  }
  throw new Error("The connection was lost. Please send that again.");
}

// Whether or not the work succeeds, the page then shows what the record holds.
function act(work) {
  return exclusively(async () => {
    try {
      await work();
    } finally {
      await catchUp().finally(() => $("draft").replaceChildren());
      scrollDown();
      box.focus();
    }
  });
}

$("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = box.value.trim();
  if (!text || busy) return;
  if (unsent?.text !== text) unsent = { text, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  box.value = "";
  act(async () => {
    try {
      await stream(unsent);
      unsent = null;
    } catch (error) {
      box.value ||= text;
      throw error;
    }
  });
});

box.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
});

for (const button of $("plan").querySelectorAll("button")) {
  button.onclick = () => act(() => request(`${api}/plans/${$("plan").dataset.plan}/${button.value}`, { method: "POST" }));
}

$("earlier").onclick = () => exclusively(() => catchUp(-(depth *= 2)));
document.addEventListener("visibilitychange", listen);
await exclusively(catchUp);
scrollDown();
