import json

from executorlib import FluxClusterExecutor

with FluxClusterExecutor() as executor:
    total = executor.submit(pow, executor.submit(sum, [2, 3]), 2)
    failure = executor.submit(divmod, 1, 0)
    report = {"total": total.result(), "error": type(failure.exception()).__name__}
print(json.dumps(report))
