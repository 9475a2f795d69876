// What to look at first: the problems, and a tile for each thing that can hold an app back.

function showProblems(problems) {
  patch(byId("problems"), ...problems.map((problem) => make("li", "", problem)));
}

function showTile(id, headline, note, isWarning = false) {
  byId(id).classList.toggle("warning", isWarning);
  patch(byId(id).querySelector(".headline"), headline);
  patch(byId(id).querySelector(".note"), note);
}

const highest = (items, key) => items.filter((item) => isKnown(key(item))).toSorted(byKeys(highestFirst(key)))[0];
// A step that is stuck comes first, and then the one that is furthest behind.
const worstWaitsFirst = (waiting) =>
  waiting.toSorted(
    byKeys(
      (wait) => Number(!wait.stuck),
      (wait) => wait.watermark,
    ),
  );

function showSlowest({ steps, slowest_step: id, latency, workers, partial }) {
  const step = steps.find((each) => each.id === id);
  const stuck = highest(workers, (worker) => (id && worker.stuck?.step === id ? worker.stuck.duration : null));
  const note = stuck
    ? `stuck for ${roughly(stuck.stuck.duration)} in ${stuck.name}`
    : step && `${percent(step.share)} of the work · p99 ${duration(step.latency?.p99)} a row`;
  const otherwise = partial ? "unknown" : "no work yet";
  showTile("slowest", step ? revealButton(step) : UNKNOWN, note ?? otherwise, Boolean(stuck));
  showAge("slowest", step && !stuck && Math.max(latency?.age ?? 0, oldestReport(workers)), partial);
}

function showHolder({ waiting, brokers_reachable: isReachable }) {
  const wait = worstWaitsFirst(waiting).find((each) => each.held_by.length);
  if (!isReachable) return showTile("holder", UNKNOWN, "unknown while Kafka is away");
  if (!wait) return showTile("holder", "No partition", waiting[0]?.why ?? "No step waits for time.");
  const [{ topic, partition }, ...others] = wait.held_by;
  const link = withAttributes(make("a", "", `Partition ${partition} of ${topic}`), { href: "#time" });
  showTile(
    "holder",
    link,
    `${wait.step} waits for it${others.length ? `, and for ${others.length} more` : ""}`,
    wait.stuck,
  );
}

// Says so if a tile's figure leaves a worker out.
const unknownIn = (workers, field) => {
  const count = workers.filter((worker) => !isKnown(worker[field])).length;
  return count ? ` · unknown in ${plural(count, "worker")}` : "";
};

function showLoad(workers) {
  for (const [field, warnAt] of [
    ["busy", 0.9],
    ["backpressure", 0.5],
  ]) {
    const worker = highest(workers, (each) => each[field]);
    const where = worker && `${workers.length > 1 ? "highest, " : ""}in ${worker.name}${unknownIn(workers, field)}`;
    showTile(field, percent(worker?.[field]), where ?? "no worker reports it", worker?.[field] >= warnAt);
  }
}

function showAborts(workers) {
  const reported = workers.map((worker) => worker.aborts).filter(isKnown);
  if (!reported.length) return showTile("aborts", UNKNOWN, "no worker reports them");
  const recent = total(reported.map((aborts) => aborts.recent));
  showTile(
    "aborts",
    whole(recent),
    `in 3 min · ${whole(total(reported.map((aborts) => aborts.total)))} in all${unknownIn(workers, "aborts")}`,
    recent > 0,
  );
}

function showSummary(status) {
  showSlowest(status);
  showHolder(status);
  showLoad(status.workers);
  showAborts(status.workers);
}
