import json

import parsl
from parsl.executors import FluxExecutor


@parsl.python_app
def square(number):
    return number * number


@parsl.python_app
def add(*numbers):
    return sum(numbers)


@parsl.python_app
def divide(number, by):
    return number / by


@parsl.bash_app
def exit_with(code):
    return f"exit {code}"


@parsl.bash_app
def cancel_itself():
    return "flux cancel $FLUX_JOB_ID && sleep infinity"


config = parsl.Config(executors=[FluxExecutor(working_dir="flux")], usage_tracking=0)
with parsl.load(config):
    total = add(square(3), square(4))
    failures = [divide(1, 0), exit_with(3), cancel_itself()]
    report = {
        "total": total.result(),
        "errors": [type(failure.exception()).__name__ for failure in failures],
        "exit code": failures[1].exception().exitcode,
        "exception": failures[2].exception().type,
    }
print(json.dumps(report))
