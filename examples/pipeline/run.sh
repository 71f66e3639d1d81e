#!/bin/sh
# Estimates pi in three stages, which are linked by symbols, so the script needs no job ids.
# Run it with `headrace start examples/pipeline/run.sh`.
set -eu
stage="$(cd "$(dirname "$0")" && pwd)/stages.sh"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

submit() { headrace submit --quiet --dag=pi "$@"; }

submit --job-name=prepare --makes=inputs "$stage" prepare 1000
submit --job-name=simulate --needs=inputs --makes=runs --cc=1-1000 --retries=2 --retry-on=75 \
    "$stage" simulate '{cc}'
submit --job-name=combine --needs=runs "$stage" combine

echo "Two of the inputs are bad, and one simulation in 250 needs a second attempt."
headrace dag wait --progress pi 2>&1 || true

echo
echo "Fix the inputs, and rerun just those two and the job that depends on them."
echo 20000 | tee input.137 > input.802
headrace rerun --quiet --failed --dag=pi
headrace dag wait pi
headrace dag status pi
headrace job attach --read-only "$(headrace job last)"
