from support.sshd import make_sshd  # noqa: F401
