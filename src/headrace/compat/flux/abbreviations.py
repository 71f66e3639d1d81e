"""Lets a long option be cut to any beginning that no other shares."""

from headrace.cli.console import Args, Parser


class AbbreviatingParser(Parser):
    """argparse's own `allow_abbrev` would also judge the options of the job's command."""

    def parse(self, arguments: list[str]) -> Args:
        words, at = list(arguments), 0
        while at < len(words) and words[at] != "--":
            if self._takes_command and not words[at].startswith("-"):
                break
            name, equals, value = words[at].partition("=")
            name = self._whole(name) if name.startswith("--") else name
            words[at] = name + equals + value
            action = self._option_string_actions.get(name)
            takes_next = action and action.nargs != 0 and name not in self._optional_values
            at += 2 if takes_next and not equals else 1
        return super().parse(words)

    def _whole(self, name: str) -> str:
        known = self._option_string_actions
        found = [name] if name in known else [each for each in known if each.startswith(name)]
        if len({known[each] for each in found}) > 1:
            self.error(f"{name} could be {' or '.join(found)}")
        return found[0] if found else name
