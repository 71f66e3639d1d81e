import json

from executorlib import FluxClusterExecutor

with FluxClusterExecutor() as executor:
    total = executor.submit(sum, [executor.submit(pow, 3, 2), 16])
    failure = executor.submit(divmod, 1, 0)
    report = {"total": total.result(), "error": type(failure.exception()).__name__}
print(json.dumps(report))
