// Asks for the status once a second, and shows it.

const ASK_EVERY = 1000;
const PATIENCE = 20_000;

function ask(path) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  return fetch(path, { headers, signal: AbortSignal.timeout(PATIENCE) });
}

function showState(state, problems) {
  byId("state").className = `pill ${state}`;
  byId("state").textContent = state;
  byId("problems").replaceChildren(...problems.map((problem) => make("li", "", problem)));
}

function showPlot(id, figure, unit, note, history, fields, label) {
  byId(id).querySelector(".figure").replaceChildren(figure, make("small", "", unit));
  byId(id).querySelector(".note").textContent = note;
  drawPlot(byId(id).querySelector("svg"), history, fields, label);
}

function showPlots({ throughput: flow, latency, lag, history }) {
  const rates = flow
    ? `${amount(flow.out_per_second)} out · average ${amount(flow.average_per_second)} · peak ${amount(flow.peak_per_second)}`
    : "no worker has reported";
  showPlot("throughput", amount(flow?.in_per_second ?? null), "records a second", rates, history, ["in_per_second", "out_per_second"], amount);

  const all = latency?.end_to_end;
  const waits = `p50 in the topic ${duration(latency?.topic_wait?.p50)} · for the commit ${duration(latency?.commit_wait?.p50)}`;
  showPlot("latency", duration(all?.p50), `p50 · p95 ${duration(all?.p95)} · p99 ${duration(all?.p99)}`, waits, history, ["p50", "p99"], duration);

  const lost = flow ? `${whole(flow.late)} late · ${whole(flow.dropped)} dropped · ${whole(flow.dead_lettered)} dead-lettered` : "–";
  showPlot("lag", amount(lag), "records not yet committed", lost, history, ["lag"], amount);
}

function showTable(id, heads, rows, classOf = () => "") {
  const row = (tag, cells, className) => make("tr", className, ...cells.map((cell) => make(tag, "", cell)));
  byId(id).replaceChildren(row("th", heads, ""), ...rows.map((cells, at) => row("td", cells, classOf(at))));
}

function showWorkers(workers) {
  const restoring = (restores) => {
    const total = restores.reduce((sum, each) => sum + each.total, 0);
    const done = restores.reduce((sum, each) => sum + each.done, 0);
    return `restoring ${plural(restores.length, "slot")}, ${amount(done)} of ${amount(total)}`;
  };
  showTable("workers", ["Name", "Address", "Slots", "Busy", "State"], workers.map((worker) => [
    worker.name + (worker.leaving ? " · leaving" : ""),
    (worker.address ?? "–") + (worker.zone ? ` · ${worker.zone}` : ""),
    worker.slots.join(", ") || "–",
    worker.reporting ? meter(worker.busy) : "–",
    worker.restores.length ? restoring(worker.restores) : size(worker.state_bytes),
  ]));
}

function showSlots(slots) {
  const standby = (each) => make(
    "p",
    "",
    `${each.worker} `,
    make("span", each.warm ? "pill running" : "pill restoring", each.warm ? "warm" : "catching up"),
    make("span", "quiet", ` lag ${whole(each.lag)}` + (each.staleness === null ? "" : ` · ${duration(each.staleness)} stale`)),
  );
  showTable("slots", ["#", "Owner", "Standbys"], slots.map((each) => [
    String(each.slot),
    (each.owner ?? "none") + (each.moving_to ? ` → ${each.moving_to}` : ""),
    each.standbys.length ? make("div", "", ...each.standbys.map(standby)) : "–",
  ]));
}

function showPartitions({ partitions, waiting }) {
  const holding = new Set(waiting.flatMap((each) => each.held_by.map((held) => `${held.topic} ${held.partition}`)));
  const rows = partitions.map((each) => [
    each.topic,
    String(each.partition),
    each.owner ?? "none",
    whole(each.lag),
    moment(each.watermark) + (each.idle ? " · idle" : ""),
  ]);
  const classOf = (at) => (holding.has(`${partitions[at].topic} ${partitions[at].partition}`) ? "holds" : "");
  showTable("partitions", ["Topic", "#", "Owner", "Lag", "Watermark"], rows, classOf);
}

function showWaiting(waiting) {
  byId("time").hidden = !waiting.length;
  byId("waiting").replaceChildren(...waiting.map((each) => make(
    "div",
    each.stuck ? "wait stuck" : "wait",
    make("p", "", make("b", "", each.step), make("span", "quiet", ` · watermark ${moment(each.watermark)}`)),
    make("p", "", each.why),
    make("p", "quiet", each.release),
  )));
}

function showLosses(losses) {
  byId("left-out").hidden = !losses.length;
  byId("losses").replaceChildren(...losses.map((loss) => make(
    "div",
    "wait stuck",
    make("p", "", loss.what),
    make("p", "quiet", loss.remedy),
  )));
}

function showStores(stores) {
  byId("no-stores").hidden = stores.length > 0;
  byId("lookup").hidden = stores.length === 0;
  if (byId("store").options.length === stores.length) return;
  byId("store").replaceChildren(...stores.map((store) => make("option", store.windowed ? "windowed" : "", store.name)));
  showRange();
}

function showRange() {
  const windowed = byId("store").selectedOptions[0]?.className === "windowed";
  for (const label of document.querySelectorAll(".range")) label.hidden = !windowed;
}

function show(status) {
  document.title = `${status.app} · ${status.state} · thalweg`;
  byId("app").textContent = status.app;
  byId("crew").textContent = `${plural(status.workers.length, "worker")} · ${plural(status.slots.length, "slot")}`;
  showState(status.state, status.problems);
  showLosses(status.losses);
  showPlots(status);
  drawGraph(byId("graph"), status.steps, status.slowest_step);
  showWaiting(status.waiting);
  showStores(status.stores);
  showWorkers(status.workers);
  showSlots(status.slots);
  showPartitions(status);
}

async function refresh() {
  try {
    const response = await ask("status");
    const locked = response.status === 401;
    if (!locked && !response.ok) throw new Error(`it gave ${response.status}`);
    const status = await response.json();
    byId("login").hidden = !locked;
    byId("content").hidden = locked;
    byId("content").className = "";
    if (locked) showState("locked", sessionStorage.getItem("token") ? ["That token was refused."] : []);
    else show(status);
  } catch (error) {
    byId("content").className = "stale";
    showState("unreachable", [`This instance does not answer (${error.message}). What is shown is the last that it said.`]);
  }
  setTimeout(refresh, ASK_EVERY);
}

async function lookUp(event) {
  event.preventDefault();
  const query = new URLSearchParams({ key: byId("key").value });
  for (const name of ["from", "to", "max_staleness"]) {
    if (byId(name).value && !byId(name).parentElement.hidden) query.set(name, byId(name).value.trim());
  }
  // A number is shown as it was sent: a JavaScript number would round one of over 53 bits.
  const exactly = (_, value, context) => (typeof value === "number" && JSON.rawJSON ? JSON.rawJSON(context.source) : value);
  try {
    const response = await ask(`stores/${encodeURIComponent(byId("store").value)}?${query}`);
    const body = JSON.parse(await response.text(), exactly);
    byId("answer").textContent = response.ok ? JSON.stringify(body, null, 2) : `${response.status}: ${body.error}`;
  } catch (error) {
    byId("answer").textContent = `No answer: ${error.message}`;
  }
  byId("answer").hidden = false;
}

byId("lookup").addEventListener("submit", lookUp);
byId("store").addEventListener("change", showRange);
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  // Only ASCII can go in a header, and no token has anything else.
  sessionStorage.setItem("token", byId("token").value.trim().replace(/[^!-~]/g, "?"));
});
refresh();
