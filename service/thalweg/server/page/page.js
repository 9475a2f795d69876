// Ties the parts together, and says in the header and the tab's title how the app is.

const TONES = { running: "good", restoring: "warn", troubled: "warn", stopped: "bad", "no contact": "bad" };

const contact = new Contact();
const graph = new Graph();
const stores = new Stores();
const stepNames = () => new Map(contact.status.steps.map((step) => [step.id, stepName(step)]));
const feeds = [new Feed("dead-letters", deadLetters), new Feed("hot-keys", (answer) => hotKeys(answer, stepNames()))];
const rawStatus = new Answer(byId("raw-answer"));

function stateAndProblems({ status, isLocked, trouble }) {
  if (isLocked) return ["locked", savedToken() ? ["That token was refused."] : []];
  if (trouble) return ["no contact", [trouble + (status ? ` At the last contact, the app was ${status.state}.` : "")]];
  return status ? [status.state, status.problems] : ["connecting", []];
}

// Everything that changes with time alone.
function tick() {
  const { status, age, isLocked, trouble } = contact;
  const [state, problems] = stateAndProblems(contact);
  const isShown = Boolean(status) && !isLocked;
  const isPast = isShown && (trouble !== null || age > LOST_AFTER);
  document.title = [status?.app, state, "thalweg"].filter(Boolean).join(" · ");
  byId("state").className = `pill ${TONES[state] ?? ""}`;
  // These two are never paused, whatever is selected.
  patchChildren(byId("state"), make("span", "", state));
  patchChildren(byId("data-age"), make("span", "", isPast && make("span", "age", `figures are ${roughly(age)} old`)));
  showProblems(problems);
  byId("login").hidden = !isLocked;
  byId("content").hidden = !isShown;
  byId("content").classList.toggle("past", isPast);
  if (!isShown) return;
  showPlots(status, status.time + age);
  for (const feed of feeds) feed.tick();
}

function showAll() {
  tick();
  if (byId("content").hidden) return;
  const status = withUnknownRates(contact.status);
  const counts = [plural(status.workers.length, "worker"), plural(status.slots.length, "slot")];
  if (status.problems.length) counts.push(plural(status.problems.length, "problem"));
  patch(byId("app"), status.app);
  patch(byId("counts"), counts.join(" · "));
  showSummary(status);
  showFigures(status);
  showSteps(status);
  showCluster(status);
  graph.show(status);
  stores.show(status.stores);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  saveToken(byId("token").value);
  byId("token").value = "";
});
// A link could not send the token, so the page fetches the document itself.
byId("raw-status").addEventListener("click", () => {
  byId("raw").showModal();
  rawStatus.show(ask("status", exactly), "Asking…", (status) => [make("pre", "", JSON.stringify(status, null, 2))]);
});
byId("raw-close").addEventListener("click", () => byId("raw").close());
addEventListener("resize", showAll);
setInterval(tick, ASK_EVERY);
contact.keepAsking(showAll);
