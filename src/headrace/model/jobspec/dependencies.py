"""What a jobspec's dependencies mean, read once for all the jobs that share it."""

import posixpath
from collections.abc import Collection
from functools import lru_cache
from itertools import chain
from typing import NamedTuple
from urllib.parse import unquote

from headrace.errors import FormatError
from headrace.formats import idset
from headrace.formats.jobid import JobID
from headrace.formats.text import printable
from headrace.formats.tree import Tree

# A job's outcome is this or its exit code, which is 0 only if it completed.
NEVER_STARTED = -1
MAX_NAME_LENGTH = 4096
_LONGEST_LIST_REMEMBERED = 2**18  # in characters

_AFTER = {
    "afterok": ("after-success", "ok"),
    "afterany": ("after-finish", "any"),
    "afternotok": ("after-failure", "notok"),
    "afterexcept": ("after-except", "except"),
    "afterstart": ("after-start", "start"),
    "after": ("after-start", "start"),
}
_UP = "../"
_SYMBOL_SCHEMES = ("string", "symbol", "file")
STRUCTURAL_SCHEMES = (*_AFTER, *_SYMBOL_SCHEMES, "fluid", "dag", "event", "message", "singleton")


class Condition(NamedTuple):
    """Which outcomes of a job satisfy a dependency on it."""

    when: str = "ok"  # ok, any or notok; for a single job also except, start or an event's name
    codes: tuple[range, ...] | None = None
    first: bool = False  # one producer is enough

    def accepts(self, outcome: int) -> bool:
        if self.codes is not None and not any(outcome in span for span in self.codes):
            return False
        if self.when == "ok":
            return outcome == 0
        return self.when == "any" or outcome > 0


class OnJob(NamedTuple):
    label: str  # the description is label=ID and then the suffix
    suffix: str
    job: JobID
    condition: Condition


class OnDag(NamedTuple):
    description: str
    name: str
    condition: Condition


class OnMessage(NamedTuple):
    description: str
    name: str
    is_global: bool


class InParent(NamedTuple):
    """A dependency on a job, symbol or message of the enclosing instance."""

    description: str
    subject: str  # follows "waits for"
    dependency: Tree  # as it is written there
    cwd: str | None


class SymbolUse(NamedTuple):
    description: str
    name: str  # for a file, its URI
    is_global: bool
    type: str  # in, out or inout
    condition: Condition

    @property
    def produces(self) -> bool:
        return self.type != "in"

    @property
    def path(self) -> str | None:
        return self.name.removeprefix("file://") if self.name.startswith("file://") else None

    @property
    def key(self) -> str:
        """The name with its scope, which is unique among a job's symbols."""
        return ("global:" if self.is_global else "user:") + self.name


class Plan(NamedTuple):
    on_jobs: tuple[OnJob, ...] = ()
    on_dags: tuple[OnDag, ...] = ()
    symbols: tuple[SymbolUse, ...] = ()
    singleton: bool = False
    others: tuple[Tree, ...] = ()  # for the schemes that use the plug-in interface
    on_events: tuple[OnJob, ...] = ()
    messages: tuple[OnMessage, ...] = ()
    in_parent: tuple[InParent, ...] = ()
    for_parent: tuple[str, ...] = ()  # the symbols of the enclosing instance that it makes

    @property
    def reaches_parent(self) -> bool:
        return bool(self.in_parent or self.for_parent)

    @property
    def made(self) -> list[str]:
        return [*(use.name for use in self.symbols if use.produces), *self.for_parent]

    @property
    def made_files(self) -> list[str]:
        return [name.removeprefix("file://") for name in self.made if name.startswith("file://")]

    @property
    def needed_files(self) -> list[str]:
        return [path for use in self.symbols if use.type != "out" and (path := use.path)]


def read_plan(dependencies: list[Tree], cwd: str | None) -> Plan:
    on_jobs: list[tuple[OnJob, ...]] = []
    on_dags, symbols, others, singleton = [], [], [], False
    on_events, messages = list[OnJob](), []
    in_parent, for_parent = list[InParent](), dict[str, None]()
    for dependency in dependencies:
        scheme = dependency["scheme"]
        try:
            if (scheme in _AFTER or scheme == "fluid") and _UP in dependency["value"]:
                ids = dependency["value"].split(",")
                in_parent += (_job_in_parent(dependency, i) for i in ids if i.startswith(_UP))
                if own := [text for text in ids if not text.startswith(_UP)]:
                    on_jobs.append(_on_jobs(dependency | {"value": ",".join(own)}))
            elif scheme in _AFTER or scheme == "fluid":
                on_jobs.append(_on_jobs(dependency))
            elif scheme in (*_SYMBOL_SCHEMES, "message") and dependency.get("scope") == "parent":
                name, wait = _name_in_parent(dependency, cwd)
                in_parent += [wait] if wait else []
                for_parent |= {} if wait else {name: None}
            elif scheme in _SYMBOL_SCHEMES:
                symbols.append(_symbol_use(dependency, cwd))
            elif scheme == "dag":
                on_dags.append(_on_dag(dependency))
            elif scheme == "event":
                on_events += _on_events(dependency)
            elif scheme == "message":
                messages.append(_on_message(dependency, cwd))
            elif scheme == "singleton":
                _check_singleton(dependency)
                singleton = True
            else:
                others.append(dependency)
        except FormatError as error:
            raise FormatError(f"the dependency {as_uri(dependency):.200}: {error}") from None
    targets = on_jobs[0] if len(on_jobs) == 1 else tuple(chain.from_iterable(on_jobs))
    return Plan(
        on_jobs=targets,
        on_dags=tuple(on_dags),
        symbols=tuple(symbols),
        singleton=singleton,
        others=tuple(others),
        on_events=tuple(on_events),
        messages=tuple(messages),
        in_parent=tuple(in_parent),
        for_parent=tuple(for_parent),
    )


def as_uri(dependency: Tree) -> str:
    return f"{dependency['scheme']}:{dependency['value']}{_query(dependency, ())}"


def check_dependency_keys(dependency: Tree, known: Collection[str]) -> None:
    for key in dependency:
        if key not in ("scheme", "value", *known):
            offer = f"known: {', '.join(known)}" if known else "this scheme takes none"
            raise FormatError(f"{key!r} is not a known key; {offer}")


def symbol_name(text: str, cwd: str | None = None) -> str:
    """The one spelling of a symbol, whichever way a file was named."""
    if not text.startswith("file:"):
        return checked_name(text, "the symbol's")
    path = unquote(text.removeprefix("file:"), errors="surrogateescape")
    if path.startswith("//") and not path.startswith("///"):
        raise FormatError("a file's URI has three slashes and no host, as in file:///data/out.h5")
    if not path.startswith("/") and not (cwd and path):
        raise FormatError("give the file's whole path, as in file:///data/out.h5")
    whole = posixpath.normpath("/" + posixpath.join(cwd or "", path).lstrip("/"))
    return "file://" + checked_name(whole, "the file's")


def refuse_scope_key(name: str, cure: str) -> None:
    """A name copied from a dependency with its keys would be one that no job waits for."""
    if "scope=" in name.partition("?")[2]:
        raise FormatError(f"{name!r:.80} has keys, which only a dependency takes; {cure}")


def checked_name(name: str, whose: str) -> str:
    if not name:
        raise FormatError(f"{whose} name is empty")
    if len(name) > MAX_NAME_LENGTH or printable(name) != name:
        raise FormatError(
            f"{whose} name must be printable text of {MAX_NAME_LENGTH} letters at most"
        )
    return name


def _on_jobs(dependency: Tree) -> tuple[OnJob, ...]:
    if dependency["scheme"] == "fluid":
        check_dependency_keys(dependency, ("state", "when", "exit", "type", "scope"))
        _choice(dependency, "type", "in", "inout")
        _choice(dependency, "scope", "user", "global")
        label, condition = "fluid", _condition(dependency)
        if _choice(dependency, "state", "inactive", "running") == "running":
            if "when" in dependency or "exit" in dependency:
                raise FormatError("a running job has no outcome, so give state or when and exit")
            condition = Condition("start")
    else:
        check_dependency_keys(dependency, ())
        label, when = _AFTER[dependency["scheme"]]
        condition = Condition(when)
    if not dependency["value"]:
        raise FormatError("it needs a job id, as in afterok:f2oLkTLb")
    suffix = _query(dependency, ("type", "scope"))
    ids = dependency["value"]
    read = _read_ids if len(ids) <= _LONGEST_LIST_REMEMBERED else _read_ids.__wrapped__
    return read(ids, label, suffix, condition)


@lru_cache(maxsize=8)  # jobs that differ in a name or a variable still share their list
def _read_ids(ids: str, label: str, suffix: str, condition: Condition) -> tuple[OnJob, ...]:
    return tuple(OnJob(label, suffix, JobID(text), condition) for text in ids.split(","))


def _job_in_parent(dependency: Tree, path: str) -> InParent:
    there = dependency | {"value": path.removeprefix(_UP)}
    if _UP in there["value"]:
        raise FormatError("only the nearest enclosing instance can be named, as in ../f2oLkTLb")
    ((label, suffix, job, _),) = _on_jobs(there)
    subject = f"the job {job} in the enclosing instance"
    return InParent(f"{label}={_UP}{job}{suffix}", subject, there, None)


def _name_in_parent(dependency: Tree, cwd: str | None) -> tuple[str, InParent | None]:
    """The name of a symbol or message, and the wait for it unless the job is its producer."""
    there = {key: value for key, value in dependency.items() if key != "scope"}
    if dependency["scheme"] == "message":
        (description, name, _), noun = _on_message(there, cwd), "message"
    else:
        (description, name, _, kind, _), noun = _symbol_use(there, cwd), "symbol"
        if kind == "inout":
            raise FormatError("give --updates to the batch job, and --needs and --makes within it")
        if kind == "out":
            return name, None
    description += ("&" if _query(there, ("type",)) else "?") + "scope=parent"
    subject = f"the {noun} {name} in the enclosing instance"
    if noun == "symbol":  # a misspelt name is not refused, since its producer may come later
        subject += " (or for a first job there that makes it, if none does yet)"
    return name, InParent(description, subject, there, cwd)


def _on_events(dependency: Tree) -> tuple[OnJob, ...]:
    check_dependency_keys(dependency, ("name",))
    name = dependency.get("name")
    if not (dependency["value"] and name and isinstance(name, str)):
        raise FormatError("it needs a job id and an event's name, as in event:f2oLkTLb?name=grow")
    if _UP in dependency["value"]:
        raise FormatError("it cannot name a job of the enclosing instance; wait for a message")
    return _read_ids.__wrapped__(dependency["value"], "event", f"?name={name}", Condition(name))


def _on_message(dependency: Tree, cwd: str | None) -> OnMessage:
    check_dependency_keys(dependency, ("scope",))
    name = symbol_name(checked_name(dependency["value"], "the message's"), cwd)
    is_global = _choice(dependency, "scope", "user", "global", "parent") == "global"
    return OnMessage(f"message={name}{'?scope=global' if is_global else ''}", name, is_global)


def _check_singleton(dependency: Tree) -> None:
    check_dependency_keys(dependency, ())
    if dependency["value"]:
        raise FormatError("it takes no value; the job's name is what counts")


def _on_dag(dependency: Tree) -> OnDag:
    check_dependency_keys(dependency, ("when",))
    name = checked_name(dependency["value"], "the DAG's")
    return OnDag(f"dag={name}{_query(dependency, ())}", name, _condition(dependency))


def _symbol_use(dependency: Tree, cwd: str | None) -> SymbolUse:
    kind = _choice(dependency, "type", "in", "out", "inout")
    judging = () if kind == "out" else ("when", "exit", "match")
    check_dependency_keys(dependency, ("type", "scope", *judging))
    prefix = "file:" if dependency["scheme"] == "file" else ""
    name = symbol_name(prefix + dependency["value"], cwd)
    is_global = _choice(dependency, "scope", "user", "global", "parent") == "global"
    verb = {"in": "needs", "out": "makes", "inout": "updates"}[kind]
    query = _query(dependency, ("type",) if is_global else ("type", "scope"))
    return SymbolUse(f"{verb}={name}{query}", name, is_global, kind, _condition(dependency))


def _condition(dependency: Tree) -> Condition:
    codes = None
    if "exit" in dependency:
        codes = tuple(idset.parse_ranges(str(dependency["exit"])))
        if not codes or codes[-1].stop > 256:
            raise FormatError("exit must name codes from 0 to 255, as in exit=0,3-5")
    when = _choice(dependency, "when", "ok", "any", "notok")
    if codes and "when" not in dependency:
        when = "any"
    condition = Condition(when, codes, _choice(dependency, "match", "all", "any") == "any")
    if codes and not any(condition.accepts(code) for span in codes for code in span):
        raise FormatError(f"no job can meet both when={when} and exit={dependency['exit']}")
    return condition


def _choice(dependency: Tree, key: str, default: str, *others: str) -> str:
    value = dependency.get(key, default)
    if value != default and value not in others:
        raise FormatError(f"{key} must be {' or '.join((default, *others))}, not {value!r}")
    return str(value)


def _query(dependency: Tree, leaving_out: Collection[str]) -> str:
    keys = [key for key in dependency if key not in ("scheme", "value", *leaving_out)]
    return "?" + "&".join(f"{key}={dependency[key]}" for key in keys) if keys else ""
