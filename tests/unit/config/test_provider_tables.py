"""`[provider]` and `[providers.NAME]`."""

import pytest

from headrace.config.settings import parse_config, read_settings
from headrace.errors import FormatError

TWO = """
provider = { max-nodes = 2, poll = "3s" }
providers.here = { type = "local", cores = 2 }
providers.lab = { hosts = "lab[1-2]", poll = "1s" }
"""


def providers(text, **settings):
    chosen = read_settings({"config": parse_config(text), **settings}).providers
    return {name: (config.type, config.poll) for name, config in chosen.items()}


def test_the_unnamed_provider_comes_first_and_lends_the_others_its_poll():
    assert providers(TWO) == {"": ("slurm", "3s"), "here": ("local", "3s"), "lab": ("ssh", "1s")}


def test_the_flag_chooses_the_type_of_the_unnamed_provider_or_turns_all_off():
    assert providers(TWO, provider="pbs")[""] == ("pbs", "3s")
    assert providers(TWO, provider="local") == {}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[providers.a]", "providers.a needs a type"),
        ("providers.a.type = 'slurm'", "providers.a needs max-nodes"),
        ("providers.a.type = 'ssh'", "needs hosts"),
        ("providers.'a/b'.type = 'local'", "a provider's name"),
        ("providers.a = {type = 'local', hosts = 'x'}", 'hosts does not go with type = "local"'),
        ("providers.a = {type = 'ray', max-nodes = 2}", "max-nodes does not go with"),
        ("provider = {type = 'ray', login = 'x', max-nodes = 1}", "login does not go with"),
        ("providers.a.hosts = '-oProxyCommand=x'", "is not HOST or USER@HOST"),
        ("providers.a.hosts = 'lab[1-'", "lab"),
        ("providers.a = {type = 'local', memory = 'lots'}", "lots"),
        ("provider.type = 'local'\nproviders.a.type = 'local'", "only one provider can be local"),
        ("provider.type = 'ray'\nproviders.default.type = 'local'", "another name"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(text, words):
    with pytest.raises(FormatError, match=words):
        parse_config(text)
