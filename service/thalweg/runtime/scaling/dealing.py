"""Deals an image's entries out to the slots of another layout."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice, repeat
from math import gcd, lcm
from typing import Any, Final, NamedTuple, cast

from thalweg.broker.partitioner import partitions_for
from thalweg.core.codec import Registry
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.operators.nulls import has_null
from thalweg.operators.operator import Section
from thalweg.operators.owners import Routing, SlotWide, UnmovableError
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.growth import REGROUP
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.scaling.image import Image, SectionPage

_PAGES_TRIED: Final = 8


class Resize(NamedTuple):
    """How many slots ran a step, and how many will."""

    old: int
    new: int

    @property
    def splits(self) -> bool:
        """Whether the keys of one old slot go to several new ones, so that they must be hashed."""
        return self.old % self.new != 0

    @property
    def kin(self) -> int:
        """A key's old and new slots are equal modulo this, under any partitioner that takes a hash modulo the count."""
        return gcd(self.old, self.new)

    def parents(self, slot: int) -> range:
        """Returns the old slots from which a new one takes keys."""
        return range(slot % self.kin, self.old, self.kin)

    @property
    def remedy(self) -> str:
        """What to do if its slots cannot be merged."""
        return f"Choose a number of slots with which it runs in {self.old} or in a multiple of that"


def misplaced(what: str, found: str) -> RefusedError:
    return RefusedError(
        f"{what} cannot be split among more slots: {found}. Its producers do not use Java's partitioner (librdkafka's "
        "default is CRC32; it needs partitioner=murmur2_random), so nothing says where each key will arrive. Keep the "
        f"slots as they are; or put {REGROUP} before the first step that works by key, and run `thalweg reset`"
    )


class Dealer:
    """Gives each entry to its new slot. Call `deal` for every page, and then `slot_wide`."""

    def __init__(self, image: Image, target: Layout, registry: Registry | None) -> None:
        self._image = image
        self._target = target
        self._plan = plan = target.plan
        self._resizes = {step: Resize(image.width(plan, step), target.widths[step]) for step, _ in plan.stores.values()}
        self._spellings = {step: target.key_spelling(plan.stage_inputs[step][0], registry) for step in self._resizes}
        self._sections = {
            (store, section.number): section
            for step in self._resizes
            if step.spec
            for store, sections in step.spec.sections().items()
            for section in sections
        }
        self._own: defaultdict[tuple[str, int, bytes], dict[int, bytes]] = defaultdict(dict)
        """The entries that belong to no key, each by its old slot."""

    def deal(self, slot: int, page: SectionPage) -> Iterator[tuple[int, SectionPage]]:
        """Yields the new slots of an old slot's page, each with its part."""
        if page.store not in self._plan.stores:
            return  # The user has accepted that this code drops it.
        step, _ = self._plan.stores[page.store]
        if (resize := self._resizes[step]).old == resize.new:
            yield slot, page
            return
        section = self._section(step, page)
        if isinstance(section.owner, SlotWide):
            for key, value in zip(page.keys, page.values, strict=True):
                self._own[page.store, page.section, key][slot] = value
            return
        routing = Routing(partial(self._place, page.store, slot), resize.old // resize.kin, slot // resize.kin)
        with self._explaining(page.store):
            dealt = section.owner.deal(page.keys, page.values, section.codec, routing)
        rows: defaultdict[int, list[int]] = defaultdict(list)
        for row, number in enumerate(dealt.slots):
            rows[number].append(row)
        for number, taken in rows.items():
            keys, values = (list(map(column.__getitem__, taken)) for column in (dealt.keys, dealt.values))
            yield number, SectionPage(page.store, page.section, keys, values)

    def slot_wide(self) -> Iterator[tuple[int, SectionPage]]:
        """Yields each new slot's own entries, which are merged from those of its parents."""
        for (store, number, key), values in self._own.items():
            section, resize = self._sections[store, number], self._resizes[self._plan.stores[store][0]]
            merge: Callable[[Sequence[Any], int], Any] = cast("SlotWide[Any]", section.owner).merge
            for slot in range(resize.new):
                parents = resize.parents(slot)
                if held := [values[parent] for parent in parents if parent in values]:
                    with self._explaining(store):
                        merged = section.codec.encode(merge(list(map(section.codec.decode, held)), len(parents)))
                    yield slot, SectionPage(store, number, [key], [merged])

    def try_first_pages(self) -> None:
        """Raises what the first pages of each slot show, such as the wrong partitioner, at little cost."""
        for slot in range(self._image.sizing.slots):
            for page in islice(self._image.pages(slot), _PAGES_TRIED):
                list(self.deal(slot, page))

    def _section(self, step: Step, page: SectionPage) -> Section[Any]:
        if (section := self._sections.get((page.store, page.section))) is None or not step.keyed:
            raise RefusedError(
                f"the store {page.store!r} has entries in section {page.section}, and {step.label} does not say how "
                "those move. A later release may have written them: use the release that last ran the app"
            )
        return section

    def _place(self, store: str, slot: int, keys: Sequence[bytes | None]) -> list[int]:
        step, _ = self._plan.stores[store]
        (old, new), spelling = (resize := self._resizes[step]), self._spellings[step]
        if not resize.splits:
            return list(repeat(slot % new, len(keys)))
        if has_null(list(keys)):
            places = iter(self._place(store, slot, [key for key in keys if key is not None]))
            return [slot % new if key is None else next(places) for key in keys]
        present = cast("Sequence[bytes]", keys)
        # One hash says both where a key should be and where it goes.
        hashes = partitions_for(present if spelling.is_as_stored else map(spelling.spell, present), lcm(old, new))
        if strays := {each for each in set(hashes) if each % old != slot}:
            key, home = next((key, each % old) for key, each in zip(keys, hashes, strict=True) if each in strays)
            found = f"it holds the key {key!r:.80} in slot {slot}, and Java's partitioner puts that in {home}"
            raise misplaced(f"the store {store!r}", found)
        return hashes if new % old == 0 else [each % new for each in hashes]

    @contextmanager
    def _explaining(self, store: str) -> Iterator[None]:
        step, _ = self._plan.stores[store]
        try:
            yield
        except UnmovableError as error:
            raise RefusedError(f"{step.label} cannot be moved exactly: {error}. {self._resizes[step].remedy}") from None
        except ThalwegError:
            raise
        except Exception as error:
            raise RefusedError(
                f"an entry of the store {store!r} does not decode ({error!s:.200}), so it is not known whose it is. "
                f"Run the app once with --drop-unreadable {store}"
            ) from None
