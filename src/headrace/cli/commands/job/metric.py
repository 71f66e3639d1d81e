"""Reports numbers about the surrounding job, on which the rules of its jobspec may act.

example:
  headrace job metric backlog=120 accuracy=0.93
"""

from headrace.cli.console import Args, Parser, UsageError, about, read_id
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    text = "the numbers, after the job's id if it is not the surrounding job"
    parser.add_argument("words", nargs="+", metavar="[ID] NAME=VALUE", help=text)


def run(args: Args) -> None:
    words = list(args.words)
    job_id = read_id(words.pop(0) if len(words) > 1 and "=" not in words[0] else "self")
    metrics = dict(map(_metric, words))
    with connect() as instance, about(job_id):
        instance.job(job_id).report_metrics(metrics)


def _metric(word: str) -> tuple[str, float]:
    name, _, value = word.partition("=")
    try:
        return name, float(value)
    except ValueError:
        raise UsageError(f"{word!r} is not NAME=NUMBER") from None
