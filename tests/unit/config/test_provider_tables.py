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


def test_hosts_may_be_a_list():
    config = read_settings({"config": parse_config("provider.hosts = ['a[1-2]', 'me@b', 'a1']")})
    assert config.providers[""].host_names == ["a1", "a2", "me@b"]


def test_options_that_only_resemble_ours_are_taken_and_so_are_those_of_version_0_1():
    text = "provider = {max-nodes = 1, options = ['-t9']}\n"
    text += "providers.a = {max-nodes = 1, options = ['--time-min=9', '--nodelist=n1']}"
    assert list(providers(text)) == ["", "a"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[providers.a]", "providers.a needs a type"),
        ("providers.a.type = 'slurm'", "providers.a needs max-nodes"),
        ("providers.a.type = 'ssh'", "needs hosts"),
        ("provider.hosts = []", "needs hosts"),
        ("providers.'a/b'.type = 'local'", "a provider's name"),
        ("providers.a = {type = 'local', hosts = 'x'}", 'hosts does not go with type = "local"'),
        ("providers.a = {type = 'ray', max-nodes = 2}", "max-nodes does not go with"),
        ("provider = {type = 'ray', login = 'x', max-nodes = 1}", "login does not go with"),
        ("providers.a.hosts = '-oProxyCommand=x'", "is not HOST or USER@HOST"),
        ("providers.a.hosts = 'lab[1-'", "lab"),
        ("providers.a = {type = 'local', memory = 'lots'}", "lots"),
        ("provider.type = 'slrum'", "^provider.type: must be one of slurm, pbs, .*, not 'slrum'"),
        ("providers.a.max_nodes = 1", "^providers.a: unknown key .*; did you mean max-nodes"),
        ("providers.a.hosts = 'x'\nproviders.b.options = '-N'", "^providers.b.options: Expected"),
        ("providers.a = {max-nodes = 1, nodes = 2}", "^providers.a: max-nodes must be at least"),
        ("providers.a = {max-nodes = 1, options = ['--time=9']}", "--time=9; set time-limit"),
        ("providers.a = {max-nodes = 2, options = ['-N', '2']}", "-N; set nodes"),
        ("providers.a = {type = 'pbs', max-nodes = 1, options = ['-l', 'walltime=9']}", "time-li"),
        ("provider.type = 'ray'\nproviders.default.type = 'local'", "another name"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(text, words):
    with pytest.raises(FormatError, match=words):
        parse_config(text)
