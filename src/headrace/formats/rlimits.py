"""The names of process limits, as `--rlimit` and the `rlimit` shell option spell them."""

PROPAGATED_RLIMITS = ("cpu", "fsize", "data", "stack", "core", "nofile", "as", "rss", "nproc")
# Sites set these to protect a login node, so they do not follow a job to another unless it asks.
MACHINE_RLIMITS = ("cpu", "as", "nproc")
RLIMIT_NAMES = (
    *PROPAGATED_RLIMITS,
    "memlock",
    "msgqueue",
    "nice",
    "rtprio",
    "rttime",
    "sigpending",
)
