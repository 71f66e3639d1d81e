"""Shows the output of jobs, whether it was captured or went to --output and --error files.

Both streams go to standard output. With several jobs, each line begins with its job's id. The exit
status is 1 if some output could not be read, and says nothing of how the jobs ended.

examples:
  headrace logs --tail 20 ID
  headrace logs -f ID ID
"""

import sys

from headrace.cli.console import Args, Parser, complain, count, read_ids
from headrace.client.instance import connect, pool_of
from headrace.client.logs.lines import Problem, read_lines
from headrace.client.logs.pages import LogPiece
from headrace.formats.text import printable
from headrace.views.ids import shown


def configure(parser: Parser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="the jobs")
    parser.flag("-f", "--follow", help="go on until the jobs have ended")
    text = "begin with the last N lines of the captured output, and of each file"
    parser.add_argument("-n", "--tail", type=count, metavar="N", help=text)
    parser.flag("-l", "--label-io", help="put the task's rank, or the file, before each line")


def run(args: Args) -> int:
    ids = list(dict.fromkeys(read_ids(args.ids)))

    def label(job_id: int, piece: LogPiece) -> bytes:
        parts = [shown(job_id)] * (len(ids) > 1) + [printable(piece.label)] * args.label_io
        return "".join(f"{part}: " for part in parts).encode()

    status, out, mid_line_of = 0, sys.stdout.buffer, None
    with connect() as instance:
        for news in read_lines(pool_of(instance), ids, args.tail, args.follow, label):
            if isinstance(news, Problem):
                complain(f"{shown(news.job)}: {news.error}")
                status = 1
            else:
                out.write(b"\n" * (mid_line_of not in (None, news.job)) + news.data)
                out.flush()
                mid_line_of = None if news.data.endswith(b"\n") else news.job
    return status
