"""Builds a jobspec from job options, by the table in `options`."""

from typing import Any

from headrace.client.jobspec.options import AUTO, OPTIONS, JobOptions, Option
from headrace.client.jobspec.values import Draft
from headrace.errors import FormatError
from headrace.formats.tree import Tree, get_path, set_path
from headrace.model.jobspec.sizing import Size, size_job


def build_template(options: JobOptions) -> Tree:
    """The jobspec without its command and environment."""
    if unknown := options.keys() - OPTIONS.keys():
        raise TypeError(f"{min(unknown)!r} is not a job option; known: {', '.join(OPTIONS)}")
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    auto = [name for key, name in AUTO.items() if given.get(key) == "auto"]
    given = {key: value for key, value in given.items() if AUTO.get(key) not in auto}
    sizing = size_job(Size(**{key: given[key] for key in Size._fields if key in given}))
    system: Tree = {"duration": 0, "auto": auto} if auto else {"duration": 0}
    draft = Draft({"system": system}, sizing)
    for keyword, option in OPTIONS.items():
        if option.apply and (option.always or keyword in given):
            option.apply(draft, given.get(keyword))
        elif option.path and keyword in given:
            _store(system, option.path, option, given)
    if given.get("alternatives"):
        from headrace.client.jobspec.alternatives import entries_for  # few jobs have any

        system["alternatives"] = entries_for(given["alternatives"], given, auto)
    return {
        "resources": sizing.resources,
        "tasks": [{"slot": sizing.slot, "count": sizing.task_count}],
        "attributes": draft.attributes,
        "version": 1,
    }


def _store(system: Tree, path: str, option: Option, given: dict[str, Any]) -> None:
    value = given[option.keyword]
    if option.needs and value is not False and given.get(option.needs[0], False) is False:
        raise FormatError(option.needs[1].format(flag=option.flag))
    if option.convert:
        value = option.convert(value, option)
    if option.convert and isinstance(value, list):
        if value:  # several options add to the one list of dependencies
            set_path(system, path, get_path(system, path, []) + value)
    elif value is not False or option.negation:
        set_path(system, path, value)


def nest_options(config: Tree, *, waits: bool, program: bool = True) -> Tree:
    """The shell options of a job that holds an instance."""
    nest = {"waits": waits, "program": program, "config": config}
    return {"instance": nest, "per-resource": {"type": "node", "count": 1}}
