"""A real Slurm in a network namespace of its own, and the fixtures that lend it to tests.

Its nodes n1, n2 and n3 each have 4 cores of 2 threads, 1,000 MiB and 4 GPUs. The partition `main`
is the default and has them all; `gpu` has n3.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from support.hosts import Hosts, needs

needs_slurm = needs(
    "slurmctld", "slurmd", "munged", "sbatch", "ip", "nsenter", "unshare", root=True
)

CONF = """
ClusterName={name}
SlurmctldHost={host}({address})
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={root}/munge.socket
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/%n
SlurmctldPidFile={root}/ctld.pid
SlurmdPidFile={root}/%n.pid
SlurmctldLogFile={root}/ctld.log
SlurmdLogFile={root}/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SchedulerParameters=sched_interval=1,batch_sched_delay=0,sched_min_interval=0,bf_interval=1
GresTypes=gpu
MpiDefault=none
MailProg=/bin/true
NodeName=DEFAULT Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=1000 Gres=gpu:4
NodeName=n[1-3] NodeHostname={host} NodeAddr={address} Port=[17001-17003]
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
PartitionName=gpu Nodes=n3 MaxTime=INFINITE State=UP
"""
GPUS = "".join(f"Name=gpu File=/dev/{name}\n" for name in ("null", "zero", "full", "random"))


class Cluster:
    """Runs on one of `hosts`. The other can use its commands, or have a cluster of its own."""

    def __init__(self, hosts, index=0, name="test", switches=""):
        self._switches = switches  # the text of topology.conf
        self.root = Path(tempfile.mkdtemp())
        self.root.chmod(0o755)
        self.hosts, self.name, self.address = hosts, name, hosts.ADDRESSES[index]
        self.prefix = hosts.on(index)
        self.env = {"SLURM_CONF": str(self.root / "slurm.conf")}
        self._daemons = []

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for daemon in reversed(self._daemons):
            with daemon:
                daemon.terminate()
        shutil.rmtree(self.root)

    def __call__(self, *command, check=True, env=None, **options):
        done = subprocess.run(
            [*self.prefix, *map(str, command)],
            env=(env or os.environ) | self.env,
            capture_output=True,
            text=True,
            **options,
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def jobs(self):
        return self("squeue", "-h", "-o", "%i").split()

    def until(self, condition):
        """Slurm announces nothing, so it has to be asked."""
        while not condition():
            time.sleep(0.2)

    def clear(self):
        self("scancel", "--user=root")
        self.until(lambda: not self.jobs())

    def _start(self):
        root, host = self.root, os.uname().nodename.split(".")[0]
        (root / "slurm.conf").write_text(
            CONF.format(root=root, host=host, name=self.name, address=self.address)
        )
        if self._switches:
            (root / "topology.conf").write_text(self._switches)
            with open(root / "slurm.conf", "a") as conf:
                conf.write("TopologyPlugin=topology/tree\n")
        (root / "gres.conf").write_text(GPUS)
        (root / "key").write_bytes(os.urandom(64))
        (root / "key").chmod(0o600)
        files = (f"--{name}={root}/munge.{name}" for name in ("socket", "pid-file", "seed-file"))
        munged = self._daemon(
            "munged",
            "--foreground",
            "--force",
            f"--key-file={root}/key",
            *files,
            stderr=subprocess.PIPE,
        )
        next(line for line in munged.stderr if b"work thread" in line)
        self._daemon("slurmctld", "-D")
        for node in ("n1", "n2", "n3"):
            self._daemon("slurmd", "-D", "-N", node)
        states = ("sinfo", "-h", "-p", "main", "-o", "%t %D")
        self.until(lambda: self(*states, check=False) == "idle 3")

    def _daemon(self, *command, stderr=subprocess.DEVNULL):
        options = {"env": os.environ | self.env, "stdout": subprocess.DEVNULL, "stderr": stderr}
        self._daemons.append(subprocess.Popen([*self.prefix, *command], **options))
        return self._daemons[-1]


@pytest.fixture(scope="module")
def slurm_cluster(request):
    """A module may give it switches, in `SLURM_SWITCHES`."""
    hosts = Hosts()
    try:
        with Cluster(hosts, switches=getattr(request.module, "SLURM_SWITCHES", "")) as cluster:
            yield cluster
    finally:
        hosts.close()


@pytest.fixture
def slurm(slurm_cluster, hr):
    """The module's cluster, empty. Commands of `hr` that are to reach it need its `prefix`."""
    hr.env |= slurm_cluster.env
    yield slurm_cluster
    hr("shutdown", prefix=slurm_cluster.prefix)
    slurm_cluster.clear()


class LoginNode:
    """The cluster's other host, with a name and a /tmp of its own. It shares only `shared`."""

    def __init__(self, cluster, *shared):
        ours = Path(__file__).parents[2], Path(sys.prefix).resolve(), cluster.root
        paths = sorted({str(path) for path in (*ours, *shared) if path.is_relative_to("/tmp")})
        script = """set -e; hostname login; mount -t tmpfs none /mnt
            for path; do to=/mnt/${path#/tmp}; mkdir -p "$to"; mount --bind "$path" "$to"; done
            mount --rbind /mnt /tmp; echo up; read line"""
        command = [*cluster.hosts.on(1), "unshare", "--uts", "--mount", "sh", "-c", script, "sh"]
        pipe = subprocess.PIPE
        self._holder = subprocess.Popen([*command, *paths], stdin=pipe, stdout=pipe)
        assert self._holder.stdout.readline() == b"up\n"
        self.prefix = ["nsenter", f"--target={self._holder.pid}", "--net", "--uts", "--mount"]
        self.prefix += ["env", f"--chdir={shared[0] / 'work'}"]

    def close(self):
        with self._holder:
            pass


@pytest.fixture
def login(slurm, hr):
    """What goes before a command to run it on a login node."""
    node = LoginNode(slurm, hr.root)
    yield node.prefix
    hr("shutdown", prefix=node.prefix, status=None)
    node.close()
