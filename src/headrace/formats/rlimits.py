"""The names of process limits, as `--rlimit` and the `rlimit` shell option spell them."""

PROPAGATED_RLIMITS = ("cpu", "fsize", "data", "stack", "core", "nofile", "as", "rss", "nproc")
RLIMIT_NAMES = (
    *PROPAGATED_RLIMITS,
    "memlock",
    "msgqueue",
    "nice",
    "rtprio",
    "rttime",
    "sigpending",
)
