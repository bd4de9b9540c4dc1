"""A Spark cluster and an S3 server on the loopback address, and a disk that can lose power."""

import contextlib
import fcntl
import json
import os
import shutil
import struct
import subprocess
from importlib.resources import files
from pathlib import Path

import trustme

from mqtwin.sandbox.layout import free_ports
from mqtwin.sandbox.process import Process
from tests.rig.pair import fetch
from tests.rig.waiting import eventually

CONF = Path(__file__).parents[2] / "conf"
S3_LOGIN = {
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": "s3-s3cret-word",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def program(name):
    found = shutil.which(name)
    assert found, f"{name} is not on PATH; install it from Debian or conda-forge"
    return found


@contextlib.contextmanager
def running(home, command, ready, **environment):
    """`ready` is what the process writes when it is up."""
    home.mkdir(parents=True, exist_ok=True)
    process = Process(home, home / "log")
    process.start([str(each) for each in command], {"SPARK_LOCAL_IP": "127.0.0.1", **environment})
    try:
        eventually(lambda: ready in process.output() or not process.leader(), 180)
        assert ready in process.output(), process.output()[-3000:]
        yield process
    finally:
        process.end(30)


@contextlib.contextmanager
def kubernetes_api(folder):
    """An API server with no nodes, which warns of any pod that is not `restricted`.

    Gives the start of a helm command for it.
    """
    client, peer, api = free_ports(3)
    etcd = f"http://127.0.0.1:{client}"
    store = [program("etcd"), f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"]
    store.append(f"--listen-peer-urls=http://127.0.0.1:{peer}")
    (folder / "tokens").write_text("token,tester,1,system:masters\n")
    trustme.CA().private_key_pem.write_to_path(folder / "signing.key")
    warning = {"apiVersion": "pod-security.admission.config.k8s.io/v1"}
    warning |= {"kind": "PodSecurityConfiguration", "defaults": {"warn": "restricted"}}
    admission = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration"}
    admission["plugins"] = [{"name": "PodSecurity", "configuration": warning}]
    (folder / "admission.json").write_text(json.dumps(admission))
    options = {
        "etcd-servers": etcd,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": api,
        "cert-dir": folder / "certificates",
        "token-auth-file": folder / "tokens",
        "admission-control-config-file": folder / "admission.json",
        "service-account-issuer": "https://127.0.0.1",
        "service-account-key-file": folder / "signing.key",
        "service-account-signing-key-file": folder / "signing.key",
        "service-cluster-ip-range": "10.0.0.0/24",
    }
    server = [program("kube-apiserver"), *(f"--{key}={value}" for key, value in options.items())]
    helm = [program("helm"), f"--kube-apiserver=https://127.0.0.1:{api}", "--kube-token=token"]
    helm += ["--kube-insecure-skip-tls-verify", f"--kubeconfig={os.devnull}"]
    with (
        running(folder / "etcd", store, "ready to serve client requests"),
        running(folder / "api", server, "all system priority classes are created"),
    ):
        yield helm


@contextlib.contextmanager
def spark_cluster(folder):
    """A master and two workers of one core. Gives the master's URL, and the workers."""
    port, pages, *others = free_ports(4)
    url, launcher = f"spark://127.0.0.1:{port}", Path(str(files("pyspark")), "bin", "spark-class")
    small = {
        "SPARK_DAEMON_MEMORY": "256m",
        "SPARK_DAEMON_JAVA_OPTS": "-Dspark.master.rest.enabled=false",
    }

    def daemon(home, name, ready, *arguments):
        command = [launcher, f"org.apache.spark.deploy.{name}", "--host", "127.0.0.1", *arguments]
        return stack.enter_context(running(folder / home, command, ready, **small))

    with contextlib.ExitStack() as stack:
        daemon("master", "master.Master", "ALIVE", "--port", port, "--webui-port", pages)
        workers = []
        for own in others:
            options = ["--cores", 1, "--memory", "1g", "--webui-port", own, "--work-dir", ".", url]
            workers.append(daemon(f"worker{own}", "worker.Worker", "Successfully reg", *options))
        assert json.loads(fetch(f"http://127.0.0.1:{pages}/json/"))["aliveworkers"] == 2
        yield url, workers


@contextlib.contextmanager
def s3_server(folder):
    """Gives its endpoint. It has the bucket `lake`."""
    (port,) = free_ports(1)
    (folder / "data" / "lake").mkdir(parents=True)
    environment = {
        "MINIO_ROOT_USER": S3_LOGIN["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": S3_LOGIN["AWS_SECRET_ACCESS_KEY"],
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "HOME": os.fspath(folder),
    }
    command = [program("minio"), "server", "data", "--address", f"127.0.0.1:{port}"]
    with running(folder, command, "API:", **environment):
        yield f"http://127.0.0.1:{port}"


class LoopDisk:
    """An ext4 file system in a file. It needs root."""

    _SHUT_DOWN, _WITHOUT_FLUSHING = 0x8004587D, 2

    def __init__(self, folder):
        self._image, self.folder = folder / "disk.img", folder / "disk"

    def __enter__(self):
        self.folder.mkdir()
        subprocess.run([program("mkfs.ext4"), "-q", self._image, "512M"], check=True)
        self._mount()
        return self

    def __exit__(self, *_):
        subprocess.run(["umount", "--lazy", self.folder], check=True)

    def cut_power(self):
        """The kernel drops all that it has not written, and takes no more."""
        handle = os.open(self.folder, os.O_RDONLY)
        fcntl.ioctl(handle, self._SHUT_DOWN, struct.pack("I", self._WITHOUT_FLUSHING))
        os.close(handle)

    def mount_again(self):
        eventually(lambda: subprocess.run(["umount", self.folder]).returncode == 0, 30)
        self._mount()

    def _mount(self):
        subprocess.run(["mount", "-o", "loop", self._image, self.folder], check=True)
