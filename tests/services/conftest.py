"""Servers for the tests of object stores. Each binds loopback only and knows dummy keys only."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


class S3:
    """SeaweedFS, whose S3 gateway is a process of its own so that it can be stopped."""

    def __init__(self, weed, folder):
        import pyarrow.fs

        self._weed, self._folder, self._processes = weed, folder, {}
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        #: For `storage_options=`.
        self.options = {
            "endpoint": self.endpoint,
            "access_key_id": ACCESS_KEY,
            "secret_access_key": SECRET_KEY,
            "region": "us-east-1",
        }
        #: The same, as environment variables.
        self.environment = {f"AWS_{name.upper()}": value for name, value in self.options.items()}
        #: An independent client.
        self.files = pyarrow.fs.S3FileSystem(
            access_key=ACCESS_KEY,
            secret_key=SECRET_KEY,
            region="us-east-1",
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
        )

    def start(self):
        keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identities = [{"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "List", "Write"]}]
        (self._folder / "s3.json").write_text(json.dumps({"identities": identities}))
        ports = [f"-{name}={port}" for name, port in self._ports.items() if not name.startswith("s3")]
        flags = ["-ip=127.0.0.1", "-dir=.", "-filer", "-filer.localSocket=filer.sock", "-master.telemetry=false"]
        sizes = ["-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=0"]
        self._run("server", "filer.port", [*flags, *sizes, *ports, "-master.electionTimeout=1s"])
        self._start_gateway()
        self.files.create_dir("data")

    def stop(self):
        for name in list(self._processes):
            self._kill(name)
        for part in ("master", "volume", "filer"):  # no flag moves these
            Path(f"/tmp/seaweedfs-{part}-grpc-{self._ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)

    def upload(self, folder):
        """Copies a folder's files to a fresh prefix, and gives its URL."""
        prefix = f"data/{uuid.uuid4().hex}"
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(f"s3://{prefix}/{path.relative_to(folder)}", path.read_bytes())
        return f"s3://{prefix}"

    def put(self, url, data):
        with self.files.open_output_stream(url.removeprefix("s3://"), compression=None) as stream:
            stream.write(data)

    @contextmanager
    def stopped(self):
        """Within this, connections are cut and refused."""
        self._kill("s3")
        try:
            yield
        finally:
            self._start_gateway()

    def _start_gateway(self):
        ports = self._ports
        filer = f"-filer=127.0.0.1:{ports['filer.port']}.{ports['filer.port.grpc']}"
        own = [f"-port={ports['s3.port']}", f"-port.grpc={ports['s3.port.grpc']}", "-port.iceberg=0"]
        self._run("s3", "s3.port", [filer, *own, "-config=s3.json", "-localSocket=s3.sock"])

    def _run(self, command, port, flags):
        log = self._folder / f"{command}.log"
        with log.open("ab") as output:
            self._processes[command] = process = subprocess.Popen(
                [self._weed, command, "-ip.bind=127.0.0.1", *flags],
                cwd=self._folder,
                env={"HOME": str(self._folder), "PATH": os.environ["PATH"]},
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + 120
        while process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self._ports[port])) == 0:
                    return
            time.sleep(0.1)
        pytest.fail(f"weed {command} did not start:\n{log.read_text()[-3000:]}")

    def _kill(self, command):
        process = self._processes.pop(command)
        process.send_signal(signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    weed = shutil.which("weed")
    if weed is None:
        pytest.fail("these tests need SeaweedFS's `weed` on PATH; conda-forge has it as `seaweedfs`")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # pyarrow's client would ask the cloud's metadata address
    server = S3(weed, tmp_path_factory.mktemp("seaweed"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="module")
def ray():
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Without a cluster file in HOME, Ray asks the cloud metadata addresses which provider it runs on.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        patch.setenv("HOME", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        # Otherwise it swaps the loopback address for the machine's own.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        import ray

        ray.init("local", num_cpus=3, include_dashboard=False, logging_level="ERROR", _node_ip_address="127.0.0.1")
        yield ray
        ray.shutdown()
