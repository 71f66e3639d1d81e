"""An allocation's id within an instance: `PROVIDER/ID`, or `ID` if its provider has no name."""

JOINED = "joined"  # in the place of a provider, for a batch job that came to a running manager


def qualified(provider: str, own_id: str) -> str:
    return f"{provider}/{own_id}" if provider else own_id


def provider_of(group: str) -> str | None:
    """None for a node that is in no allocation."""
    name, slash, _ = group.partition("/")
    return name if slash else "" if group else None


def own_id_of(group: str) -> str:
    return group.partition("/")[2] or group
