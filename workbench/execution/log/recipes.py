"""What each kind of device would run for the tasks of a recording, which a simulation needs."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.basics.boxes import extent, volume
from workbench.execution.log.pages import Page
from workbench.execution.tasks.jobs import Label
from workbench.models.descriptions import (
    ConverterInfo,
    FormInfo,
    NodeInfo,
    RecipeInfo,
    VariantInfo,
    WorkInfo,
)
from workbench.models.footprints import footprint
from workbench.models.models import Work
from workbench.models.nodes import Converter, Form
from workbench.traces.graph import rows_of
from workbench.traces.trace import Table, Trace

_Forms = Mapping[int, Sequence[Form | None]]
# Tasks at a time, which bounds the temporaries.
_CHUNK = 2**16


class Recipes:
    """The dictionaries number what is in them."""

    def __init__(
        self, labels: Sequence[Label], codelets: Sequence[str], nodes: Sequence[NodeInfo]
    ) -> None:
        self._labels, self._codelets, self._nodes = labels, codelets, nodes
        self.infos: dict[RecipeInfo, int] = {}
        self.variants: dict[VariantInfo, None] = {}
        self.forms: list[FormInfo] = []
        self._form_numbers: dict[Form, int] = {}
        self._described: set[int] = set()

    def of_rows(
        self, rows: Table, pages: Sequence[Page], accesses: Table, trace: Trace
    ) -> NDArray[np.int32]:
        """Return the number of each row's recipe, or -1."""
        recipes, known = np.full(len(rows), -1, np.int32), dict[int, int]()
        first = int(rows["serial"][0]) if len(rows) else 0
        for page in pages:
            offset = page.first_serial() - first
            for index, job in page.jobs.copy().items():
                if 0 <= offset + index < len(rows):
                    label, choices, forms = job
                    if id(choices) not in known:
                        known[id(choices)] = self._of_job(label, choices, forms or {})
                    recipes[offset + index] = known[id(choices)]
        # Python saw nothing of the tasks that took the quick way, so their shapes must tell.
        quick = np.flatnonzero((recipes < 0) & (rows["label"] >= 0))
        if len(quick):
            starts = np.searchsorted(accesses["task"], np.arange(first, first + len(rows) + 1))
            likeness = _shape_hashes(accesses, starts, trace) + rows["label"].astype(np.uint64)
            _, examples, kinds = np.unique(likeness[quick], return_index=True, return_inverse=True)
            found = [
                self._of_shapes(rows["label"][row], accesses[starts[row] : starts[row + 1]], trace)
                for row in quick[examples]
            ]
            recipes[quick] = np.array(found)[kinds]
        return recipes

    def _of_job(self, label: int, choices: Mapping[int, Work | None], forms: _Forms) -> int:
        works = {
            self._nodes[node].kind: WorkInfo(
                self._nodes[node].kind, *work[:2], tuple(map(self._of_form, forms.get(node, ())))
            )
            for node, work in choices.items()
            if work
        }
        # A launch adds words to a footprint, so the shortest is nearest to the shapes alone.
        plainest = min(filter(None, choices.values()), key=lambda work: len(work.footprint))
        return self._add(label, works, plainest.footprint, plainest.size)

    def _of_shapes(self, label: int, accesses: Table, trace: Trace) -> int:
        regions = [trace.regions[region] for region in accesses["region"].tolist()]
        pairs = [(trace.arrays[region.array], region.box) for region in regions]
        shapes = footprint(*[(_dtype(a.dtype, a.itemsize), extent(box)) for a, box in pairs])
        return self._add(label, {}, shapes, sum(a.itemsize * volume(box) for a, box in pairs))

    def _add(self, number: int, works: dict[str, WorkInfo], shapes: str, size: int) -> int:
        """Add a recipe with these works, and one for each kind of device that had no say."""
        label = self._labels[number]
        for variant in label.variants:
            works.setdefault(variant.kind, WorkInfo(variant.kind, variant.key, shapes))
        for variant in () if number in self._described else label.variants:
            names = (variant.target, variant.label or "", variant.key, variant.source)
            self.variants[VariantInfo(self._codelets.index(label.name), *names)] = None
        self._described.add(number)
        info = RecipeInfo(tuple(works.values()), size, label.on)
        return self.infos.setdefault(info, len(self.infos))

    def _of_form(self, form: Form | None) -> int:
        if form is None:
            return -1
        if form not in self._form_numbers:
            by_kind = {self._nodes[node].kind: pair for node, pair in form.converters.items()}
            converters = []
            for kind, pair in by_kind.items():
                into, back = (self._of_converter(kind, converter) for converter in pair)
                converters.append(ConverterInfo(kind, (into[0], back[0]), (into[1], back[1])))
            self._form_numbers[form] = len(self.forms)
            self.forms.append(FormInfo(form.name, form.sizes, tuple(converters)))
        return self._form_numbers[form]

    def _of_converter(self, kind: str, converter: Converter) -> tuple[int, int]:
        work = converter.work
        recipe = self._add(converter.label, {kind: WorkInfo(kind, *work[:2])}, *work[1:])
        return self._codelets.index(self._labels[converter.label].name), recipe


def _dtype(name: str, itemsize: int) -> np.dtype[np.generic]:
    return np.dtype(f"V{itemsize}" if name[0] in "[{(" else name)


def _shape_hashes(accesses: Table, starts: NDArray[np.intp], trace: Trace) -> NDArray[np.uint64]:
    """Return a number for each task that depends on the dtypes and shapes of its accesses."""
    shapes: dict[object, int] = {}
    shape_of_region = [
        shapes.setdefault((trace.arrays[region.array].dtype, extent(region.box)), len(shapes))
        for region in trace.regions.values()
    ]
    random, counts = np.random.default_rng(0), np.diff(starts)
    salts = random.integers(2**64, size=len(shapes), dtype=np.uint64)[shape_of_region]
    places = random.integers(2**64, size=counts.max(), dtype=np.uint64) | np.uint64(1)
    regions, hashes = np.fromiter(trace.regions, np.int64), np.empty(len(counts), np.uint64)
    for first in range(0, len(counts), _CHUNK):
        bounds = starts[first : first + _CHUNK + 1]
        terms = salts[rows_of(regions, accesses["region"][bounds[0] : bounds[-1]])]
        bounds = bounds - bounds[0]
        terms *= places[np.arange(len(terms)) - np.repeat(bounds[:-1], np.diff(bounds))]
        sums = np.zeros(len(terms) + 1, np.uint64)
        np.cumsum(terms, out=sums[1:])
        hashes[first : first + _CHUNK] = np.diff(sums[bounds])
    return hashes
