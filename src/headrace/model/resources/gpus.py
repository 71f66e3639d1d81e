"""What a GPU is like, and shares of one. A share is counted in ten-thousandths of its GPU."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from headrace.formats.sizes import encode_size
from headrace.model.resources.amount import SCALE

WHOLE = SCALE

# A GPU's id and how much of it. A job has one of these for each slot, and a node one for each GPU
# that it has only a part of.
Shares = tuple[tuple[int, int], ...]


class Gpu(NamedTuple):
    model: str = ""  # as its maker's tool names it
    memory: int = 0  # in bytes; 0 if that is not known
    part: int = WHOLE  # less in a nested instance whose job has only a share

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Gpu":
        return cls(fields["model"], fields["memory"], round(fields["part"] * WHOLE))

    def to_dict(self) -> dict[str, Any]:
        return {"model": self.model, "memory": self.memory, "part": as_number(self.part)}

    def describe(self) -> str:
        return f"{self.model} ({encode_size(self.memory)})".strip() if self.memory else self.model


class ShareRequest(NamedTuple):
    """A share of one GPU that is at least this much of it, and of its memory."""

    part: int = 0
    memory: int = 0

    def part_of(self, memory: int) -> int:
        """Of a GPU with that much memory. More than `WHOLE` if it is too small."""
        if self.memory > memory:
            return WHOLE + 1
        # Rounded down, so that three jobs of 10G fit in 30G.
        return max(self.part, self.memory and self.memory * WHOLE // memory, 1)

    def describe(self) -> str:
        if not self.memory:
            return f"{as_number(self.part)} of a GPU"
        size = encode_size(self.memory)
        if not self.part:
            return f"{size} of GPU memory"
        return f"{f'{as_number(self.part)} of ' * (self.part < WHOLE)}a GPU with {size}"

    def why_none_of(self, gpus: Sequence[Gpu]) -> str | None:
        """Why none of these could hold it."""
        if any(self.part_of(gpu.memory) <= gpu.part for gpu in gpus):
            return None
        if not gpus:
            lack = "no node has a GPU"
        elif self.part > (most := max(gpu.part for gpu in gpus)):
            lack = f"the instance has no more than {as_number(most)} of any"
        elif most := max(gpu.memory * gpu.part // WHOLE for gpu in gpus):
            lack = f"no GPU has more than {encode_size(most)}"
        else:
            lack = "no GPU's memory is known; [resources] gpu-memory sets it"
        return f"it needs {self.describe()}, and {lack}"


def as_number(parts: int) -> float:
    """In GPUs. An integer where it can be, so that whole GPUs are written as they always were."""
    return parts / WHOLE if parts % WHOLE else parts // WHOLE


def total(counts: Iterable[float]) -> float:
    """A sum of numbers of GPUs, without rounding errors."""
    return as_number(round(sum(counts) * WHOLE))


def by_gpu(shares: Shares) -> dict[int, int]:
    parts: dict[int, int] = {}
    for gpu, part in shares:
        parts[gpu] = parts.get(gpu, 0) + part
    return parts


def partial_gpus(gpus: Iterable[Gpu]) -> Shares:
    return tuple((index, gpu.part) for index, gpu in enumerate(gpus) if gpu.part < WHOLE)


def model_properties(model: str) -> set[str]:
    """The whole name and its number, such as `nvidia-a100-sxm4-40gb` and `a100`."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)", "", model.lower()))
    names = {"-".join(words)} - {""}
    for before, word in zip(["", *words], words, strict=False):
        if not word.isalpha():
            return names | {before + word if word[0].isdigit() else word}
    return names
