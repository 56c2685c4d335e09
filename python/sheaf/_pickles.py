"""Pickles a dataset as its plan, without the credentials of its sources."""

from collections.abc import Iterable
from typing import NamedTuple

from sheaf import _native, _secrets
from sheaf._map import Function
from sheaf._secrets import Secret


class PickledSource(NamedTuple):
    locations: list[Secret[str]]
    storage_options: Secret[list[tuple[str, str]]]
    rows: bytes


class Pickled(NamedTuple):
    plan: str
    sources: list[PickledSource]
    functions: list[Function]


def dump(core: _native.CoreDataset, functions: Iterable[Function]) -> Pickled:
    plan, sources, handles = core.to_pickle()
    by_handle = {id(function): function for function in functions}
    hidden = [
        PickledSource([_secrets.of_location(location) for location in locations], _secrets.of_options(options), rows)
        for locations, options, rows in sources
    ]
    return Pickled(plan, hidden, [by_handle[handle] for handle in handles])


def load(pickled: Pickled) -> _native.CoreDataset:
    sources = [
        ([location.reveal() for location in locations], options.reveal(), rows)
        for locations, options, rows in pickled.sources
    ]
    return _native.dataset_from_pickle(pickled.plan, sources, pickled.functions)
