"""A real Slurm of three nodes, which are all this machine, in a network that reaches nothing."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from support.requirements import skip_unless_required
from support.runs import run_program

PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
# When the first process of its own process namespace ends, so does every daemon and job.
ISOLATED = ["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]

CONFIG = """
ClusterName=test
SlurmctldHost=n1(127.0.0.1)
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=n[1-3] NodeAddr=127.0.0.1,127.0.0.1,127.0.0.1 Port=7001-7003 CPUs=8
PartitionName=usual Nodes=ALL Default=YES State=UP
PartitionName=other Nodes=ALL State=UP
"""

# The nodes need an address that is not loopback, hence the cable that leads nowhere.
DAEMONS = """
ip link set lo up
ip link add near type veth peer name far
ip address add 10.9.0.1/24 dev near && ip link set near up && ip link set far up
# UCX looks for the interfaces in /sys.
mkdir sys && mount -t sysfs sysfs sys
for part in class/net devices/virtual/net; do mount --bind sys/$part /sys/$part; done
hostname n1
printf "%s\\n" "127.0.0.1 localhost" "10.9.0.1 n1 n2 n3" >hosts && mount --bind hosts /etc/hosts
mungekey --create --keyfile key
munged --force --key-file "$PWD/key" --socket "$PWD/munge" --pid-file "$PWD/munge.pid" \
  --seed-file "$PWD/seed" --log-file "$PWD/munge.log"
slurmctld
for node in n1 n2 n3; do slurmd -N $node; done
echo started
read -r until_the_tests_end
"""


def wait_until(condition, describe, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, describe()
        time.sleep(0.1)


class Slurm:
    def __init__(self, holder, environment):
        self.entry = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        self.environment = environment

    def run(self, *command, **options):
        """Runs a command as on the login node."""
        return run_program(*self.entry, *command, env=self.environment, **options)

    def field(self, job, name):
        return self.run(
            "squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={name}:"
        ).stdout.strip()

    def restart_now(self, job):
        """Slurm holds a requeued job back for two minutes, and refuses one in the second that it ended."""
        wait_until(lambda: self.field(job, "State") == "PENDING", self.queue)
        time.sleep(1)
        self.run("scontrol", "update", f"JobId={job}", "StartTime=now")

    def queue(self):
        return self.run("squeue", "--states=all").stdout

    def final_state(self, job):
        ends = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"}
        wait_until(lambda: self.field(job, "State") in ends, self.queue)
        return self.field(job, "State")


def daemon_logs(folder):
    return "".join(log.read_text() for log in Path(folder).glob("*.log"))


def require_slurm():
    programs = ["unshare", "nsenter", "ip", "munged", "slurmctld", "slurmd", "sbatch"]
    if missing := [name for name in programs if not shutil.which(name, path=PATH)]:
        skip_unless_required("LOCKSTEP_REQUIRE_SLURM", f"needs {', '.join(missing)} (slurm-wlm, munge)")
    if subprocess.run([*ISOLATED, "true"], capture_output=True, check=False).returncode != 0:
        skip_unless_required("LOCKSTEP_REQUIRE_SLURM", "needs root, and a machine that allows namespaces")


@contextlib.contextmanager
def private_slurm():
    require_slurm()
    # Not under pytest's folder: a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:
        config = Path(folder) / "slurm.conf"
        config.write_text(CONFIG.format(folder=folder))
        ours = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM", "SBATCH"))}
        environment = {**ours, "PATH": PATH, "SLURM_CONF": str(config), "OMP_NUM_THREADS": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(
            [*ISOLATED, "bash", "-euc", DAEMONS], cwd=folder, env=environment, **pipes
        ) as holder:
            assert holder.stdout.readline() == b"started\n", daemon_logs(folder)
            slurm = Slurm(holder, environment)
            wait_until(
                lambda: (
                    slurm.run("sinfo", "--noheader", "--Node", "--format=%T").stdout.split() == ["idle"] * 6
                ),
                lambda: daemon_logs(folder),
                seconds=60,
            )
            yield slurm
