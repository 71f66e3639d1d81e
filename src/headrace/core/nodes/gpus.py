"""What each node's GPUs are like: as its agent found them, unless the configuration says otherwise.

They are stored with the step, so a restart judges requests rightly before the agents are back.
"""

from collections.abc import Mapping
from typing import Any

from headrace.core.ledger import Ledger, Node
from headrace.formats.sizes import parse_size
from headrace.model.resources.gpus import Gpu

_KEY = "gpus/"  # and the rank


class NodeGpus:
    def __init__(self, ledger: Ledger, memory: str | None, metadata: Mapping[str, Any]) -> None:
        self._ledger = ledger
        self._memory = parse_size(memory) if memory else 0
        self._found = {
            int(key.removeprefix(_KEY)): tuple(Gpu(*fields) for fields in stored["found"])
            for key, stored in metadata.items()
            if key.startswith(_KEY)
        }

    def note(self, rank: int, gpus: tuple[Gpu, ...]) -> None:
        if self._found.get(rank, ()) != gpus:
            self._found[rank] = gpus
            self._ledger.step.metadata[f"{_KEY}{rank}"] = {"found": gpus}

    def of(self, node: Node) -> tuple[Gpu, ...]:
        gpus, count = self._found.get(node.whole.rank, ()), len(node.whole.gpus)
        gpus = gpus if len(gpus) == count else (Gpu(),) * count
        return tuple(gpu._replace(memory=self._memory or gpu.memory) for gpu in gpus)
