"""Prints a script that completes commands and options. Needs no instance.

examples:
  headrace completion bash > ~/.local/share/bash-completion/completions/headrace
  headrace completion zsh > ~/.zfunc/_headrace     # a directory on your fpath
  headrace completion fish > ~/.config/fish/completions/headrace.fish
"""

from headrace.cli.console import Args, Parser


def configure(parser: Parser) -> None:
    text = "the shell that the script is for"
    parser.add_argument("shell", metavar="SHELL", choices=("bash", "zsh", "fish"), help=text)


def run(args: Args) -> None:
    from headrace.cli.completion import completion_script  # it loads every command

    print(completion_script(args.shell))
