"""What test-wheel runs on the bare system, where there is no pytest."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

import kiln

PACKAGE = Path(kiln.__file__).parent


def command(line: str, **variables: str) -> subprocess.CompletedProcess[str]:
    emulated = os.environ.get("KILN_TEST_COMMAND")
    program = [emulated] if emulated else [sys.executable, PACKAGE.parent / "bin" / "kiln"]
    env = os.environ | variables
    return subprocess.run([*program, *line.split()], env=env, capture_output=True, text=True)


def output(line: str, **variables: str) -> str:
    done = command(line, **variables)
    assert done.returncode == 0, done
    return done.stdout


def check_files() -> None:
    files = {file.name for file in distribution("kiln-attention").files if "licenses" in file.parts}
    assert {"LICENSE", "llvm-19", "libssl", "GPL-3", "GCC-exception", "nanobind"} <= files, files
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    assert {path for path in mapped if "libgomp" in path} == {str(PACKAGE / "lib/libgomp.so.1")}


def check_cpu() -> None:
    q, k, v = np.random.default_rng(0).standard_normal((3, 40, 16), np.float32)
    # Not with `@`: under QEMU for Arm, NumPy's BLAS gives garbage.
    weights = np.tril(np.exp(np.einsum("id,jd->ij", q, k, dtype=float) / 4))
    wanted = np.einsum("ij,jd->id", weights, v) / weights.sum(1, keepdims=True)
    out = kiln.attention(*(x[None, :, None] for x in (q, k, v)), causal=True)
    np.testing.assert_allclose(out[0, :, 0], wanted, atol=1e-5)
    assert kiln.stats()["compiles"] == 1


def check_compilers(nvrtc_major: int) -> None:
    rows = {line.split()[0]: line for line in output("doctor").splitlines() if line}
    print(rows["cpu"], rows["sm_90"], sep="\n")
    assert str(PACKAGE / "libexec") in rows["cpu"]
    assert f"nvrtc {nvrtc_major}." in rows["sm_90"]
    assert str(PACKAGE.parent / "nvidia") in rows["sm_90"]
    assert "unset KILN_CLANG" in command("doctor", KILN_CLANG=sys.executable).stdout

    output("prewarm --q-heads 1 --head-dim 64 --target sm_90")
    targets = {entry["target"] for entry in json.loads(output("cache list --json"))}
    assert any(target.startswith("sm_90") for target in targets), targets


def check(nvrtc_major: int) -> None:
    assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"
    check_files()
    check_cpu()
    check_compilers(nvrtc_major)


def check_tls(port: int, certificate: str) -> None:
    remote = {"KILN_REMOTE": f"rediss://127.0.0.1:{port}", "KILN_REMOTE_TIMEOUT": "20s"}
    assert "certificate is refused" in command("cache push", **remote).stderr
    bundle = Path("/etc/pki/tls/certs/ca-bundle.crt")
    bundle.parent.mkdir(parents=True)
    shutil.copy(certificate, bundle)
    # Authorities that the user has named replace the system's.
    assert "certificate is refused" in command("cache push", SSL_CERT_DIR="/tmp", **remote).stderr
    assert json.loads(output("cache push --json", **remote))["pushed"] > 0
