"""What a workflow comes to, worked out one job at a time from the documented rules.

It shares no code with the core, and knows nothing of time, cores or restarts.
"""

from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

TIMED_OUT = 142  # the exit code of a job that its time limit ended
MESSAGE = "m"
EVENTS = ("alloc", "requeue", "clean", "grow")
AFTER = {"afterok": "ok", "afterany": "any", "afternotok": "notok", "afterexcept": "except"}


@dataclass(frozen=True)
class Spec:
    """A submit. A dependency is as in a jobspec, except that a job is named by its position."""

    dependencies: tuple = ()
    script: tuple = (0,)  # the exit code of each attempt; the last one repeats
    retries: int = 0
    retry_on: int | None = None
    delay: int = 0
    emits: bool = False  # its first symbol, before it exits
    dag: str | None = None
    name: str | None = None
    throttle: int | None = None  # one group for each limit
    copies: int = 1
    child: "Spec | None" = None  # which each attempt submits into its DAG before it exits

    @property
    def symbols(self):
        return [d for d in self.dependencies if d["scheme"] == "string"]

    @property
    def emitted(self):
        made = [use["value"] for use in self.symbols if use["type"] != "in"]
        return made[0] if made and self.emits else None


@dataclass(eq=False)
class Node:
    spec: Spec
    script: tuple
    dag: "Dag | None"
    needs: list = field(default_factory=list)
    codes: list | None = None  # of its attempts, once known; empty if it never runs

    @property
    def code(self):
        return self.codes[-1] if self.codes else None

    def code_for(self, symbol):
        return 0 if self.codes and symbol and symbol == self.spec.emitted else self.code


@dataclass(eq=False)
class Dag:
    members: list = field(default_factory=list)
    open: bool = True


@dataclass
class Symbol:
    producers: list = field(default_factory=list)
    readers: list = field(default_factory=list)
    generation: list = field(default_factory=list)
    consumed: bool = False


@dataclass
class Need:
    judges: list  # the jobs whose outcomes count
    delays: list = field(default_factory=list)  # those that have to be over, however they end
    when: str = "any"
    exit: str | None = None
    first: bool = False
    symbol: str | None = None
    whole_dag: bool = False

    def accepts(self, node):
        code = node.code_for(self.symbol)
        if self.exit is not None:
            return str(code) in self.exit.split(",")
        return {
            "ok": code == 0,
            "any": True,
            "notok": bool(code),
            "except": code == TIMED_OUT,
            "start": code is not None,
            "alloc": code is not None,
            "requeue": len(node.codes) > 1,
            "clean": True,
            "grow": False,
        }[self.when]

    def is_met(self, was_skipped):
        if self.whole_dag:
            good = all(node.code == 0 or was_skipped(node) for node in self.judges)
            return self.when == "any" or good == (self.when == "ok")
        return not self.judges or (any if self.first else all)(map(self.accepts, self.judges))


class Sequential:
    def __init__(self):
        self.nodes = []
        self.dags = {}  # the latest of each name
        self._symbols = {}
        self.message_is_sent = False
        self.unsent = []  # the jobs that wait for the message

    def refuses(self, spec):
        dag = self._open_dag(spec.dag)
        awaited = [d["value"] for d in spec.dependencies if d["scheme"] == "dag"]
        return any(name == spec.dag or name not in self.dags for name in awaited) or any(
            not (dag and self._symbol(use, dag).producers)
            for use in spec.symbols
            if spec.dag and use["type"] == "in" and "scope" not in use
        )

    def submit(self, spec):
        if spec.dag and not self._open_dag(spec.dag):
            self.dags[spec.dag] = Dag()
        node = Node(spec, spec.script, self.dags.get(spec.dag))
        for dependency in spec.dependencies:
            node.needs += self._needs(node, dependency)
        used = [(self._symbol(use, node.dag), use["type"]) for use in spec.symbols]
        for symbol, kind in used:
            symbol.consumed |= kind != "out"
        for symbol, kind in used:
            if kind != "in":
                symbol.generation = [node] if symbol.consumed else [*symbol.generation, node]
                symbol.consumed = False
                symbol.producers.append(node)
        for symbol, _ in used:
            if node not in symbol.producers:
                symbol.readers.append(node)
        if node.dag:
            node.dag.members.append(node)
        self.nodes.append(node)

    def submit_child(self, parent):
        """It joins its parent's DAG, though that may be closed, or its name be another's now."""
        child = parent.spec.child
        self.nodes.append(node := Node(child, child.script, parent.dag))
        parent.dag.members.append(node)

    def clear(self, name):
        """Returns whether there was anything to forget."""
        symbol = self._symbol({"value": name}, None)
        forgotten, symbol.generation = symbol.generation, []
        return bool(forgotten)

    def rerun(self, node):
        """Whatever made it fail has been put right."""
        node.script, node.codes = (0,), None

    def run(self, was_skipped):
        """Gives each job its exit codes. Returns False if jobs wait for each other."""
        graph = {
            node: [other for need in node.needs for other in (*need.judges, *need.delays)]
            for node in self.nodes
        }
        try:
            order = list(TopologicalSorter(graph).static_order())
        except CycleError:
            return False
        for node in order:
            if node.codes is None:
                runs = all(need.is_met(was_skipped) for need in node.needs)
                node.codes = _attempts(node) if runs else []
        return True

    def _needs(self, node, dependency):
        scheme, value = dependency["scheme"], dependency["value"]
        outcome = {"when": dependency.get("when", "ok"), "exit": dependency.get("exit")}
        if scheme == "singleton":
            yield Need([], [other for other in self.nodes if other.spec.name == node.spec.name])
        elif scheme == "dag":
            yield Need(self.dags[value].members, whole_dag=True, **outcome)
        elif scheme == "event":
            yield Need([self.nodes[value]], when=dependency["name"])
        elif scheme == "message":
            self.unsent += [] if self.message_is_sent else [node]
        elif scheme == "afterstart" or "state" in dependency:
            yield Need([self.nodes[value]], when="start")
        elif scheme != "string":
            yield Need(
                [self.nodes[value]], **outcome | {"when": AFTER.get(scheme, outcome["when"])}
            )
        elif dependency["type"] != "out":
            symbol, first = self._symbol(dependency, node.dag), "match" in dependency
            private = node.dag and "scope" not in dependency
            judges = list(symbol.producers if private else symbol.generation)
            delays = [] if first else list(symbol.producers)
            yield Need(judges, delays, first=first, symbol=value, **outcome)
            if dependency["type"] == "inout":
                yield Need([], list(symbol.readers))

    def _open_dag(self, name):
        dag = self.dags.get(name)
        return dag if dag and dag.open else None

    def _symbol(self, use, dag):
        return self._symbols.setdefault((use.get("scope", dag), use["value"]), Symbol())


def scripted(script, attempt):
    return script[min(attempt, len(script)) - 1]


def _attempts(node):
    spec, codes = node.spec, [node.script[0]]
    while codes[-1] and len(codes) <= spec.retries and spec.retry_on in (None, codes[-1]):
        codes.append(scripted(node.script, len(codes) + 1))
    return codes
