"""Tables with deletions, joins by key and by foreign key, regroups, and a stream that meets two kinds of table."""

from collections import Counter

from tests.simulation.ledger import Event
from tests.simulation.scenario import Changes, Counts, Rows, Scenario, Totals, present
from thalweg.dsl import Topic, Topology

LANDS = ("dk", "no", "se")

SALES = Topic("sales", key=str, value=Event)
HOMES, BIRTHS, RULERS, RULED = (Topic(name, key=str, value=str) for name in ("homes", "births", "rulers", "ruled"))
PRICES, TAXES = (Topic(name, key=str, value=int) for name in ("prices", "taxes"))
HOMES_OUT, BUYERS, BILLS = (Topic(name, key=str, value=str) for name in ("homes-out", "buyers", "bills"))
LIVING, BORN, SOLD = (Topic(name, key=str, value=int) for name in ("living", "born", "sold"))

app = Topology("tables")
homes = app.table(HOMES, name="homes")
homes.to(HOMES_OUT)
homes.group_by(str, key=str, name="by-home").count(name="living").to(LIVING)
homes.join_on(app.table(RULERS, name="rulers"), str, lambda home, ruler: f"{home} {ruler}", name="ruled").to(RULED)
app.table(BIRTHS, name="births").group_by(str, key=str, name="by-birth").count(name="born").to(BORN)
sales = app.stream(SALES)
sales.count(name="bought").join(homes, lambda count, home: f"{count} {home}").to(BUYERS)
sales.group_by(lambda sale: LANDS[sale.number % 2], key=str, name="by-land").count(name="sold").to(SOLD)
sales.left_join(app.table(PRICES, name="prices"), lambda sale, price: (sale.number, price)).lookup(
    app.global_table(TAXES, name="taxes"), lambda sale: LANDS[sale[0] % 3], lambda sale, tax: f"{sale} {tax}"
).to(BILLS)


class Tables(Scenario):
    app = app
    inputs = (SALES, HOMES, BIRTHS, PRICES, TAXES, RULERS)
    outputs = (HOMES_OUT, LIVING, BORN, BUYERS, BILLS, RULED, SOLD)

    def preloaded(self):
        """A stream meets a table as it stands, so the rows that it reads are settled before the start."""
        values = [None, *range(5)]
        return [
            (topic, self.rng.choice(keys), self.rng.choice(values))
            for topic, keys in ((PRICES, "abcde"), (TAXES, LANDS))
            for _ in range(12)
        ]

    def next_record(self):
        rng = self.rng
        topic = rng.choice([SALES, SALES, SALES, HOMES, HOMES, HOMES, BIRTHS, BIRTHS, PRICES, TAXES, RULERS, RULERS])
        if topic is RULERS:
            return RULERS, rng.choice(LANDS), rng.choice([None, "king", "queen", "queen"])
        if topic is SALES:
            return self.event(SALES)
        if topic is HOMES:
            return HOMES, rng.choice("abcde"), rng.choice([None, *LANDS])
        return topic, f"new-{len(self.sent)}", rng.choice(LANDS) if topic is BIRTHS else 1

    def rules(self):
        sales, homes = self.sent_to(SALES), self.sent_to(HOMES)
        prices, taxes, bought = dict(self.sent_to(PRICES)), dict(self.sent_to(TAXES)), Counter(key for key, _ in sales)
        # The two topics may interleave in any way.
        buyers = [
            (key, f"{sale.number + 1} {home}") for key, sale in sales for who, home in homes if who == key and home
        ]
        buyers += [(key, None) for key in "abcde"]
        buyers += [(key, f"{bought[key]} {home}") for key, home in present(homes).items() if bought[key]]
        bills = [(key, f"{(sale.number, prices.get(key))} {taxes.get(LANDS[sale.number % 3])}") for key, sale in sales]
        rulers = self.sent_to(RULERS)
        ruled = [(key, f"{home} {ruler}") for key, home in homes for land, ruler in rulers if land == home and ruler]
        ruled += [(key, None) for key in "abcde"]
        in_office = present(rulers)
        ruled += [(key, f"{home} {in_office[home]}") for key, home in present(homes).items() if home in in_office]
        return {
            "ruled": Changes(ruled),
            "homes-out": Changes(homes),
            "living": Totals(dict(Counter(present(homes).values())), {home for _, home in homes}),
            "born": Counts(list(Counter(land for _, land in self.sent_to(BIRTHS)).items())),
            "sold": Counts(list(Counter(LANDS[sale.number % 2] for _, sale in sales).items())),
            "buyers": Changes(buyers),
            "bills": Rows(bills, in_order=True),
        }
