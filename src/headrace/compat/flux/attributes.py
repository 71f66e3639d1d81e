"""What Flux calls broker attributes, for `flux getattr` and `Flux.attr_get`."""

import os

from headrace.client.instance import Instance
from headrace.formats import hostlist
from headrace.system.variables import ID_PATH_VARIABLE, PARENTS_VARIABLE

# Clients choose their calls by Flux's version, so name the release whose interface we offer.
_FLUX_VERSION = "0.88.0"


def attributes_of(instance: Instance, is_around_us: bool) -> dict[str, str]:
    facts = instance.uptime()
    hosts = {node.rank: node.host for node in instance.nodes()}
    values = {
        "version": f"{_FLUX_VERSION}+headrace.{facts['version']}",
        "local-uri": facts["uri"],
        "size": facts["size"],
        "instance-level": facts["depth"],
        "security.owner": facts["owner"],
        "statedir": facts["state_dir"],
        "hostlist": hostlist.encode(list(hosts.values())),
        "rank": "0",
        "jobid-path": None if facts["depth"] else "/",
    }
    # Only a program that runs in an instance is told where, and what lies around it.
    if is_around_us:
        values["rank"] = os.environ.get("HEADRACE_NODE_RANK", "0")
        if facts["depth"]:
            values["jobid"] = os.environ.get("FLUX_ENCLOSING_ID")
            values["jobid-path"] = os.environ.get(ID_PATH_VARIABLE)
            values["parent-uri"] = os.environ.get(PARENTS_VARIABLE, "").partition(" ")[0] or None
    values["hostname"] = hosts.get(int(values["rank"]))
    return {name: str(value) for name, value in values.items() if value is not None}
