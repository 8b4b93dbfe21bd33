"""Downloads follow the host's certificates, conda's settings, and a server's wish for a pause."""

import os
import re
import select
import shutil
import socket
import ssl
import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import Origin, closed_address, need, need_linux_x64, ok, write_files

from multiep.core.errors import ToolError
from multiep.core.paths import cache_root
from multiep.pins import condarc, git, http, registries
from multiep.pins.cache import Cache

CONTENT = b"the file"
NOON = 1_700_000_000


def fetched(download):
    return Cache(cache_root()).fetch(download).read_bytes()


def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch, tmp_path):
    for name in os.environ:
        if re.match(r"(?i)CONDA|MAMBA|PIP_|NPM_|NODE_|GIT_SSL|SSL_|XDG_CONFIG|.*_CA_BUNDLE", name):
            monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setattr(condarc, "_SYSTEM_FOLDERS", (str(tmp_path / "etc"),))


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """A certificate for loopback that signs itself. Its key lies beside it."""
    need("openssl")
    path = tmp_path_factory.mktemp("tls") / "office.pem"
    key = ("-newkey", "rsa:2048", "-nodes", "-keyout", path.with_suffix(".key"))
    ok("openssl", "req", "-x509", *key, "-out", path, "-subj", "/CN=office", "-addext", "subjectAltName=IP:127.0.0.1")
    return path


@pytest.fixture
def office(authority):
    """A server whose certificate no public authority signed."""
    context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Origin()
    context.load_cert_chain(authority, authority.with_suffix(".key"))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.address = server.address.replace("http", "https")
    yield from serving(server)


class _Tunnel(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.asked.append(self.path)
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: far, far: self.connection}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@pytest.fixture
def proxy(monkeypatch):
    for name in ("NO_PROXY", "no_proxy", "https_proxy", "HTTPS_PROXY"):
        monkeypatch.delenv(name, raising=False)
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Tunnel)
    server.asked, server.address = [], f"http://127.0.0.1:{server.server_port}"
    yield from serving(server)


@pytest.fixture
def in_the_store(authority, monkeypatch):
    need_linux_x64()  # where the system's store is OpenSSL's, which this variable moves
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))


@pytest.mark.usefixtures("in_the_store")
def test_every_request_trusts_the_systems_store(office, monkeypatch):
    download = office.offer("a.zip", CONTENT)
    assert fetched(download) == CONTENT
    assert http.probe(download.location) == (200, len(CONTENT))
    office.files |= {"/a/": b'<a href="a-1-py3-none-any.whl">a-1-py3-none-any.whl</a>', "/a": b'{"versions": ["1"]}'}
    for name, value in {"PIP_INDEX_URL": office.address, "NPM_CONFIG_REGISTRY": office.address, "PATH": ""}.items():
        monkeypatch.setenv(name, value)
    assert list(registries.wheels_of("a")) == ["a-1-py3-none-any.whl"]
    assert registries.npm_versions("a") == ["1"]


@pytest.mark.usefixtures("in_the_store")
def test_the_store_counts_behind_a_proxy(office, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.address)
    assert fetched(office.offer("a.zip", CONTENT)) == CONTENT
    assert len(proxy.asked) == 1


@pytest.mark.usefixtures("in_the_store")
def test_a_trusted_certificate_of_another_name_is_refused(office):
    with pytest.raises(ToolError, match="Cannot verify localhost"):
        http.probe(office.address.replace("127.0.0.1", "localhost"))


@pytest.mark.parametrize("bundle", [None, "absent.pem", "junk.pem"])
def test_a_failed_verification_names_the_variable_that_mends_it(office, authority, monkeypatch, bundle):
    need_linux_x64()  # macOS asks more of a certificate
    write_files(".", {"junk.pem": "junk"})
    if bundle:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", bundle)
    with pytest.raises(ToolError, match=r"(?s)Cannot verify 127\.0\.0\.1.*set REQUESTS_CA_BUNDLE"):
        fetched(office.offer("a.zip", CONTENT))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority))
    assert fetched(office.offer("a.zip", CONTENT)) == CONTENT


def test_each_other_client_names_its_own_variable(office, monkeypatch):
    need_linux_x64("npm", "git")
    for name in ("PIP_INDEX_URL", "NPM_CONFIG_REGISTRY"):
        monkeypatch.setenv(name, office.address)
    monkeypatch.setenv("NPM_CONFIG_UPDATE_NOTIFIER", "false")
    with pytest.raises(ToolError, match="set PIP_CERT"):
        fetched(office.offer("a", CONTENT, origin="pypi", location="a-1-py3-none-any.whl"))
    with pytest.raises(ToolError, match="set NODE_EXTRA_CA_CERTS"):
        fetched(office.offer("a", CONTENT, origin="npm", location="a@1.0.0"))
    with pytest.raises(ToolError, match="set NODE_EXTRA_CA_CERTS"):
        registries.npm_versions("a")
    with pytest.raises(ToolError, match="set GIT_SSL_CAINFO"):
        git.remote_commits(f"{office.address}/a.git", ["main"], Path.cwd())


@pytest.fixture
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(http, "time", SimpleNamespace(sleep=slept.append))
    return slept


def busy(status, retry_after):
    return status, {"Retry-After": retry_after, "Date": formatdate(NOON, usegmt=True)}


@pytest.mark.parametrize(
    ("fault", "waited"),
    [
        (busy(429, "10"), 10),
        (busy(403, "60"), 60),
        (busy(503, formatdate(NOON + 45, usegmt=True)), 45),
        (busy(503, "Tuesday, 14-Nov-23 22:13:50 GMT"), 30),
        (busy(503, "Tue Nov 14 22:13:40 2023"), 20),
        *((busy(429, useless), 0.25) for useless in ("0", "-5", "soon", "", formatdate(NOON - 9, usegmt=True))),
    ],
)
def test_retry_after_is_honoured(origin, waits, fault, waited):
    origin.faults = [fault]
    assert fetched(origin.offer("a.zip", CONTENT)) == CONTENT
    assert (waits, len(origin.ranges)) == ([waited], 2)


@pytest.mark.parametrize(
    ("asked", "waited"),
    [("3600", []), ("9" * 400, []), ("200", [200]), ("1", [1] * 5)],
    ids=["hour", "endless", "twice", "often"],
)
def test_the_wait_has_a_limit(origin, waits, asked, waited):
    origin.faults = [busy(429, asked)] * 9
    with pytest.raises(ToolError, match=r"(?s)HTTP 429 and asks for a wait.*Run again later"):
        fetched(origin.offer("a.zip", CONTENT))
    assert waits == waited


def test_a_check_of_pins_waits_too(origin, waits):
    origin.faults = [busy(429, "7")]
    assert (http.probe(origin.offer("a.zip", CONTENT).location)[0], waits) == (200, [7])


def conda_package(server):
    return server.offer(
        "m/conda-forge/noarch/a-1-0.conda", CONTENT, origin="conda-forge", location="noarch/a-1-0.conda"
    )


@pytest.mark.parametrize(
    "files",
    [
        {".condarc": "channel_alias: {good}/"},
        {".condarc": "\ufeffchannels:\r\n  - conda-forge\r\ncustom_channels:\r\nchannel_alias: '{good}' # ours\r\n"},
        {".condarc": "channel_alias: ${{MIRROR}}"},
        {".condarc": "channel_alias: {bad}\ncustom_channels:\n  conda-forge: {good}"},
        {".condarc": "custom_multichannels:\n  conda-forge: [{good}/conda-forge]"},
        {".condarc": "channels:\n  - {bad}/other\n  - {good}/conda-forge/"},
        {".mambarc": "mirrored_channels:\n  conda-forge:\n    - {good}/conda-forge"},
        {".condarc": "channel_alias: {good}", "env/.condarc": "mirrored_channels:\n  conda-forge: [{bad}]"},
        {"etc/.condarc": "channel_alias: {good}", ".condarc": ""},
        {"etc/condarc": "channel_alias: {bad}", ".config/conda/condarc.d/a.yaml": "channel_alias: {good}"},
        {"etc/condarc": "custom_channels:\n  conda-forge: {good}", ".condarc": "custom_channels:\n  other: {bad}"},
        {".condarc": "channel_alias: {bad}", "env/.condarc": "channel_alias: {good}"},
        {"env/.condarc": "channel_alias: {bad}", "named.yml": "channel_alias: {good}"},
        {"miniforge/.condarc": "channel_alias: {good}"},
    ],
)
def test_condas_settings_choose_the_mirror(origin, monkeypatch, files):
    good, bad = f"{origin.address}/m", closed_address()
    variables = {"CONDA_PREFIX": "env", "CONDARC": "named.yml", "CONDA_EXE": "miniforge/bin/conda", "MIRROR": good}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.format(good=good, bad=bad).encode())
    assert condarc.conda_forge()[0] == f"{good}/conda-forge"
    assert fetched(conda_package(origin)) == CONTENT


def test_condas_variable_wins_over_its_files(origin, monkeypatch):
    write_files(".", {".condarc": f"channel_alias: {closed_address()}"})
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"{origin.address}/m")
    assert fetched(conda_package(origin)) == CONTENT


def test_condas_authorities_and_proxy_are_used(office, authority, proxy):
    need_linux_x64()
    shutil.copy(authority, "office.pem")
    settings = f"channel_alias: {office.address}/m\nproxy_servers:\n  https: {proxy.address}\nssl_verify: "
    write_files(".", {".condarc": settings + "false"})
    with pytest.raises(ToolError, match="Cannot verify"):
        fetched(conda_package(office))
    write_files(".", {".condarc": settings + "~/office.pem"})
    assert fetched(conda_package(office)) == CONTENT
    assert len(proxy.asked) == 2


@pytest.mark.parametrize(
    ("text", "says"),
    [("a: 1\n\tb: secret", "line 2"), ("channel_alias: [secret]", "channel_alias"), ("secret", "`str`")],
)
def test_broken_settings_are_named_and_not_quoted(text, says):
    write_files(".", {".condarc": text})
    with pytest.raises(ToolError, match=rf"\.condarc: .*{says}") as raised:
        condarc.conda_forge()
    assert "secret" not in str(raised.value)
