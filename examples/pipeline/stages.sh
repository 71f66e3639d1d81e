#!/bin/sh
# The three programs of the example pipeline.
set -eu
case $1 in
prepare)
    for n in $(seq "$2"); do echo 20000 > "input.$n"; done
    echo twenty | tee input.137 > input.802
    ;;
simulate)
    read -r darts < "input.$2"
    case $darts in *[!0-9]*) echo "input.$2: '$darts' is not a number" >&2; exit 2 ;; esac
    if [ $(($2 % 250)) = 0 ] && [ "$HEADRACE_ATTEMPT" = 1 ]; then
        echo "the licence server is busy" >&2
        exit 75
    fi
    exec awk -v seed="$2" -v darts="$darts" 'BEGIN {
        srand(seed)
        for (i = 0; i < darts; i++) hits += rand()^2 + rand()^2 < 1
        print hits, darts
    }' > "result.$2"
    ;;
combine)
    cat result.* | awk '{ hits += $1; darts += $2 }
        END { printf "pi is about %.4f, from %d darts in %d jobs\n", 4 * hits / darts, darts, NR }'
    ;;
esac
