// Who runs what: the tables of workers, slots and partitions.

function workerDoing({ reporting, stuck, restores, leaving, age }) {
  if (!reporting) return pill("warn", "not reporting");
  if (stuck) return lines(pill("bad", `stuck for ${roughly(stuck.duration)}`), stuck.where && quiet(stuck.where));
  if (isOld(age)) return pill("warn", `silent for ${roughly(age)}`);
  if (leaving) return pill("warn", "leaving");
  if (!restores.length) return "running";
  const [done, all] = ["done", "total"].map((field) => amount(total(restores.map((each) => each[field]))));
  return lines(pill("warn", `restoring ${plural(restores.length, "slot")}`), quiet(`${done} of ${all}`));
}

function workerAborts({ aborts }) {
  if (!aborts?.last_cause) return whole(aborts?.total);
  const counts = make(
    "span",
    classes({ warn: aborts.recent }),
    `${whole(aborts.recent)} in 3 min · ${whole(aborts.total)} in all`,
  );
  return lines(counts, quiet(`${roughly(aborts.last_age)} ago: ${aborts.last_cause}`));
}

const workerSlots = ({ slots }) =>
  slots.length ? `slot${slots.length > 1 ? "s" : ""}\u00a0${ranges(slots)}` : "no slot";

const workersTable = new SortedTable("workers", [
  textColumn("Name", (worker) => worker.name),
  textColumn("Address", (worker) => [worker.address ?? UNKNOWN, worker.zone].filter(Boolean).join(" · ")),
  { head: "Doing", cell: workerDoing },
  textColumn("Runs", workerSlots),
  numberColumn("Busy", (worker) => worker.busy, meter),
  numberColumn("Backpressure", (worker) => worker.backpressure, meter),
  numberColumn(
    "Last commit",
    (worker) => worker.last_commit_age,
    orUnknown((age) => `${roughly(age)} ago`),
  ),
  {
    ...numberColumn("State", (worker) => worker.state_bytes),
    cell: (worker) => make("span", "", size(worker.state_bytes), ageTag(worker.age)),
  },
  { head: "Aborts", key: highestFirst((worker) => worker.aborts?.recent), cell: workerAborts },
]);

function slotStandbys({ standbys, standbys_missing: missing }) {
  const described = standbys.map(({ worker, warm, lag, lag_known: isLagKnown, staleness }) =>
    make(
      "span",
      "",
      `${worker} `,
      warm ? pill("good", "warm") : pill("warn", "behind"),
      quiet(` lag ${isLagKnown ? whole(lag) : "unknown"}`),
      quiet(` · ${isKnown(staleness) ? `${duration(staleness)} stale` : "never caught up"}`),
    ),
  );
  return described.length || missing ? lines(...described, missing && pill("warn", `${missing} missing`)) : "none";
}

const slotsTable = new SortedTable("slots", [
  indexColumn("Slot", (slot) => slot.slot),
  textColumn(
    "Owner",
    (slot) => slot.owner,
    (slot) => slot.owner ?? pill("bad", "none"),
  ),
  { head: "Standbys", cell: slotStandbys },
  { head: "Hand-over", cell: (slot) => (slot.moving_to ? pill("warn", `to ${slot.moving_to}`) : "none") },
]);

const LONGEST_NAME = 14;

// Workers' names tend to differ at their ends. One stays whole if another would be shortened to the same.
function shortName(name, names) {
  const shorten = (each) => (each.length > LONGEST_NAME ? `…${each.slice(1 - LONGEST_NAME)}` : each);
  const isClear = names.every((other) => other === name || shorten(other) !== shorten(name));
  return isClear ? withAttributes(make("span", "unbroken", shorten(name)), { title: name }) : name;
}

const partitionsTable = new SortedTable(
  "partitions",
  [
    textColumn("Topic", (each) => each.topic),
    indexColumn("#", (each) => each.partition),
    textColumn(
      "Owner",
      (each) => each.owner,
      (each) => (each.owner ? shortName(each.owner, each.names) : "none"),
    ),
    numberColumn("Lag", (each) => each.lag, whole),
    textColumn(
      "Watermark",
      (each) => each.watermark,
      (each) => make("span", "", make("time", "", moment(each.watermark)), each.idle && quiet(" · idle")),
    ),
  ],
  (each) => classes({ holds: each.holds }),
);

// Those that hold time back come first, and then the sources with the most lag.
function sortedPartitions({ partitions, waiting, workers }) {
  const names = workers.map((worker) => worker.name);
  const nameOf = ({ topic, partition }) => `${topic} ${partition}`;
  const holders = worstWaitsFirst(waiting).flatMap((wait) => wait.held_by.map(nameOf));
  return partitions
    .map((each) => ({ ...each, names, holds: holders.includes(nameOf(each)) }))
    .sort(
      byKeys(
        (each) => (each.holds ? holders.indexOf(nameOf(each)) : holders.length),
        (each) => Number(each.role !== "source"),
        highestFirst((each) => each.lag),
        nameOf,
      ),
    );
}

function showCluster(status) {
  const isSettled = (slot) => Number(Boolean(slot.owner) && !slot.moving_to && !slot.standbys_missing);
  workersTable.show(status.workers);
  slotsTable.show(status.slots.toSorted(byKeys(isSettled)));
  partitionsTable.show(sortedPartitions(status));
  for (const card of ["owners", "inputs"]) showAge(card, status.kafka_age);
}
