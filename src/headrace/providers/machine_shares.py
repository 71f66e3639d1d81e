"""Deals the manager's machine among the providers of the type `local`."""

import os
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from headrace.config.providers import ProviderConfig
from headrace.formats.allocation_id import qualified
from headrace.providers.provider import claimed_size
from headrace.system.machine import find_cores, find_gpus, find_memory, gpu_variables

ALLOCATION = "local"


class Share(NamedTuple):
    options: dict[str, object]  # of its agent
    environment: dict[str, str] | None = None  # which shows that agent only its own GPUs


def share_machine(providers: Mapping[str, ProviderConfig]) -> list[Share]:
    local = {name: config for name, config in providers.items() if config.type == "local"}
    if len(local) < 2:
        return [Share(_options(name, config)) for name, config in local.items()]
    configs, found = local.values(), find_gpus()
    cores = _deal(sum(map(len, find_cores())), [each.cores for each in configs], least=1)
    gpus = _deal(len(found), [each.gpus for each in configs], least=0)
    memory = _deal(find_memory(), [each.memory_bytes for each in configs], least=2**20)
    names = iter(found if len(found) >= sum(gpus) else map(str, range(sum(gpus))))
    shares = []
    for (name, config), ncores, ngpus, size in zip(local.items(), cores, gpus, memory, strict=True):
        sized = structs.replace(config, cores=ncores, gpus=ngpus, memory=f"{size}B")
        variables = {**os.environ, **gpu_variables(list(islice(names, ngpus)))}
        environment = {key: value for key, value in variables.items() if value is not None}
        shares.append(Share(_options(name, sized), environment))
    return shares


def _options(name: str, config: ProviderConfig) -> dict[str, object]:
    return {"group": qualified(name, ALLOCATION), **claimed_size(config)}


def _deal(total: int, claims: Sequence[int | None], least: int) -> list[int]:
    """Those who claim nothing get equal parts of what the others leave."""
    left, takers = max(0, total - sum(filter(None, claims))), claims.count(None)
    parts = ((left + index) // takers for index in reversed(range(takers)))
    return [max(least, next(parts)) if claim is None else claim for claim in claims]
