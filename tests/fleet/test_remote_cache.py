"""A second machine builds nothing, and a cache that is wrong or down costs only time."""

import shutil
import socket
import subprocess
import traceback
import zipfile

import pytest
from projects import EVERY_STAGE, wait_for

from npumake.errors import ConfigError, collected_warnings
from npumake.fleet.store.credentials import safe_cause, without_credentials
from npumake.fleet.store.remote import Remote

OFF = ["-s3.port.iceberg=0", "-master.telemetry=false"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.slow
def test_a_second_machine_builds_nothing(built, tmp_path):
    built.build("--remote-cache", tmp_path / "share")
    second = built.clone("second")
    env = {"NPUMAKE_REMOTE_CACHE": f"file://{tmp_path}/share"}
    assert "0 of 6 steps would be built, and 6 fetched" in second.run("build", "--dry-run", env=env)
    assert second.build(env=env) == {}
    assert second.steps("cached") == dict.fromkeys(EVERY_STAGE, "it was fetched from the remote cache")
    assert second.published() == built.published() and second.report["packages"][0]["figures"]["sqnr_db"] > 20


@pytest.mark.slow
def test_damaged_and_misplaced_entries_are_built_again_and_replaced(built, tmp_path):
    share = tmp_path / "share"
    built.build("--remote-cache", share)
    entry = {file.parent.name: file for file in share.glob("v1/*/*.zip")}
    entry["mxq"].write_bytes(entry["mxq"].read_bytes()[:-100])
    shutil.copyfile(entry["mblt"], entry["partition"])
    with zipfile.ZipFile(entry["stats"]) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(entry["stats"], "w") as archive:
        for name, data in (members | {"stats.npz": b"other bytes, with a right checksum"}).items():
            archive.writestr(name, data)

    second = built.clone("second")
    assert set(second.build("--remote-cache", share)) == {"stats", "partition", "mxq"}
    assert "damaged entries" in second.printed and second.published() == built.published()
    assert built.clone("third").build("--remote-cache", share) == {}


def test_a_read_only_cache_is_not_written(built, tmp_path):
    share = tmp_path / "share"
    built.build("--remote-cache", share, "--until", "import")
    built.build("--remote-cache", share, "--remote-read-only")
    assert [file.parent.name for file in share.rglob("*.zip")] == ["import"]
    assert "no remote cache" in built.run("build", "--remote-read-only", status=2)


def test_a_share_that_is_not_mounted_is_one_warning(built, tmp_path):
    built.build("--remote-cache", tmp_path / "mnt/share/cache")
    assert built.printed.count("goes on without it") == 1 and not (tmp_path / "mnt").exists()
    assert "cannot be a remote cache" in built.run("build", "--remote-cache", "s4://bucket", status=2)


def test_an_ftp_cache_that_is_down_is_one_warning_and_its_password_is_nowhere(built):
    built.build("--remote-cache", f"ftp://ci:hunter2@127.0.0.1:{(port := free_port())}/cache")
    assert built.printed.count("goes on without it") == 1 and f"ftp://***@127.0.0.1:{port}/cache" in built.printed
    stored = [file.read_bytes() for file in built.folder.rglob("*") if file.is_file()]
    assert not any(b"hunter2" in each for each in (built.printed.encode(), *stored))


@pytest.mark.parametrize(
    "address",
    [
        "ftp://hunter2@{host}/cache",
        "ftp://ci:hunter2@s3cret@{host}/cache",
        "sftp://ci:hunter2@{host}/cache",
        "simplecache::ftp://ci:hunter2%2Fs3cret@{host}/cache",
        "ftp://127.0.0.1:hunter2/s3cret@{host}/cache",
        "s4://ci:hunter2#s3cret@bucket",
        "ftp://{host}/cache?mail=a@hunter2&sig=s3cret",
        "ci:hunter2@{host}/share/cache",
    ],
)
def test_no_message_holds_a_credential(address):
    with collected_warnings() as messages:
        try:
            assert Remote(address.format(host=f"127.0.0.1:{free_port()}"), read_only=False).held() == set()
        except ConfigError as error:
            messages.append("".join(traceback.format_exception(error)))
    (message,) = messages
    assert "***" in message and "hunter2" not in message and "s3cret" not in message


def test_only_credentials_are_hidden():
    assert without_credentials("https://host/cache?token=a%2Bb") == "https://host/cache?***"
    assert without_credentials("/mnt/team@2/what?") == "/mnt/team@2/what?"
    assert safe_cause(ValueError("530 Login incorrect"), "ftp://ci:hunter2@host") == "530 Login incorrect"
    assert safe_cause(ValueError("no HUNTER%32 here"), "ftp://ci:hunter2@host") == "ValueError"


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """SeaweedFS on loopback, with the bucket `cache`."""
    s3fs = pytest.importorskip("s3fs")
    if not shutil.which("weed"):
        pytest.skip("no S3 server: install SeaweedFS, as in  micromamba create -p DIR -c conda-forge seaweedfs")
    ports = {
        f"-{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    env = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in (
        env | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['-s3.port']}", "no_proxy": "127.0.0.1"}
    ).items():
        monkeypatch.setenv(name, value)
    (tmp_path / "weed").mkdir()
    options = [
        "-s3",
        "-dir=.",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.volumeSizeLimitMB=16",
        "-volume.minFreeSpace=0",
        *OFF,
    ]
    command = ["weed", "server", *options, *(f"{name}={port}" for name, port in ports.items())]
    with subprocess.Popen(
        command, cwd=tmp_path / "weed", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            wait_for(
                lambda: server.poll() is not None or socket.socket().connect_ex(("127.0.0.1", ports["-s3.port"])) == 0
            )
            s3fs.S3FileSystem(skip_instance_cache=True).mkdir("cache")
            yield server
        finally:
            server.kill()


@pytest.mark.slow
def test_s3_serves_a_second_machine_and_may_go_down(built, s3):
    built.build("--remote-cache", "s3://cache/team")
    second = built.clone("second")
    assert second.build("--remote-cache", "s3://cache/team") == {}
    assert second.published() == built.published() and "remote cache" not in built.printed + second.printed

    s3.kill()
    third = built.clone("third")
    assert set(third.build("--remote-cache", "s3://cache/team", "--until", "import")) == {"import"}
    assert third.printed.count("goes on without it") == 1
