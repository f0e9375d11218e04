"""The remote tier over TLS, on a real server with certificates that are made here."""

import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

BUNDLE = Path(__file__).parents[1] / "release/stored/bundle.kiln"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")

    def make(name, *more):
        line = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        files = f"-subj /CN={name} -keyout {name}.key -out {name}.pem"
        subprocess.run([*line.split(), *files.split(), *more], cwd=folder, check=True)

    make("ca")
    make("stranger")
    for name, host in (("named", "DNS:localhost"), ("numbered", "IP:127.0.0.1")):
        make(name, "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", f"subjectAltName={host}")
    return folder


@contextmanager
def redis(folder, certificate):
    """Its port. With no certificate, it has no TLS."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    tls = f"""--port 0 --tls-port {port} --tls-auth-clients no
              --tls-cert-file {certificate}.pem --tls-key-file {certificate}.key"""
    line = "redis-server --bind 127.0.0.1 --requirepass hunter2 "
    line += tls if certificate else f"--port {port}"
    with subprocess.Popen(line.split(), cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept" in said for said in server.stdout)
            yield port
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("certificate", "host", "variable"),
    [("named", "localhost", "KILN_REMOTE_CA"), ("numbered", "127.0.0.1", "SSL_CERT_FILE")],
)
def test_entries_go_there_and_back(new_cli, certificates, certificate, host, variable):
    first, second = new_cli(), new_cli()
    with redis(certificates, certificate) as port:
        env = {"KILN_REMOTE": f"rediss://:hunter2@{host}:{port}/2", "KILN_REMOTE_TIMEOUT": "20s"}
        env[variable] = certificates / "ca.pem"
        assert first.json("cache push --bundle", BUNDLE, **env)["pushed"] == 4
        assert first.json("cache pull", **env)["pulled"] == 4
        # This one is sent as the process exits.
        run = "run --q-heads 2 --head-dim 8 --seq 8"
        assert first.json(run, **env)["compiled"] == 1
        assert second.json(run, KILN_NO_COMPILE=1, **env)["correct"]


@pytest.mark.parametrize(
    ("certificate", "url", "ca", "fault"),
    [
        ("named", "rediss://:hunter2@localhost", "", "certificate is refused: unable to get"),
        ("named", "rediss://:hunter2@localhost", "stranger.pem", "certificate is refused"),
        ("named", "rediss://:hunter2@127.0.0.1", "ca.pem", "IP address mismatch"),
        ("numbered", "rediss://:hunter2@localhost", "ca.pem", "hostname mismatch"),
        ("named", "rediss://:hunter2@localhost", "absent.pem", "(KILN_REMOTE_CA): No such file"),
        ("named", "rediss://:hunter2@localhost", "ca.key", "cannot read PEM certificates"),
        ("named", "rediss://:hunter3@localhost", "ca.pem", "refuses the password"),
        ("named", "redis://:hunter2@localhost", "", "needs rediss://"),
        (None, "redis://:hunter2@localhost", "ca.pem", "lacks the rediss://"),
        (None, "rediss://:hunter2@localhost", "ca.pem", "TLS"),
    ],
)
def test_a_refusal_names_its_cause(kiln, certificates, certificate, url, ca, fault):
    with redis(certificates, certificate) as port:
        error = kiln.error(
            "cache pull",
            status=2 if fault.startswith("lacks") else 1,
            KILN_REMOTE=f"{url}:{port}",
            KILN_REMOTE_CA=ca and certificates / ca,
            KILN_REMOTE_TIMEOUT="20s" if certificate else "100ms",
        )
    assert fault in error
    assert "hunter" not in error
