"""What the release stored opens, whole."""

import hashlib
import json
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

STORED = Path(__file__).parent / "stored"
ENTRIES = json.loads((STORED / "entries.json").read_text())
SHAPE = "--target cpu --q-heads 2 --kv-heads 1 --head-dim 16 --dtype fp32 --mask causal"
# These make the same model of CPU on every machine.
MACHINE = {"KILN_CPU_ISA": "generic", "OMP_NUM_THREADS": 1}


def install(kiln, database):
    kiln.cache_dir.mkdir(mode=0o700)
    shutil.copyfile(STORED / database, kiln.cache_dir / "cache.db")
    (kiln.cache_dir / "cache.db").chmod(0o600)


def assert_holds(kiln, entries, *place):
    assert [e["key"] for e in kiln.json("cache list", *place)] == [e["key"] for e in entries]
    assert kiln.json("cache verify", *place)["checked"] == len(entries)
    for entry in entries:
        binary = kiln.cache_dir.parent / entry["key"]
        found = kiln.json(f"cache show {entry['key']} --binary", binary, *place)
        source = kiln.json(f"cache show {entry['key']} --source", *place)
        found["binary_sha256"] = hashlib.sha256(binary.read_bytes()).hexdigest()
        found["source_sha256"] = hashlib.sha256(source.encode()).hexdigest()
        assert {name: found[name] for name in entry} == entry


@pytest.mark.parametrize(
    ("database", "bundle"), [("cache-2.db", "bundle.kiln"), ("cache-1.db", "stale.kiln")]
)
def test_a_cache_opens_and_can_be_added_to(kiln, database, bundle):
    install(kiln, database)
    assert_holds(kiln, ENTRIES[bundle])
    [other] = ENTRIES.keys() - {bundle}
    kiln("cache import", STORED / other)
    assert_holds(kiln, ENTRIES[bundle] + ENTRIES[other])


def test_a_bundle_opens_is_imported_and_can_be_replaced(kiln, tmp_path):
    bundle = shutil.copyfile(STORED / "bundle.kiln", tmp_path / "bundle.kiln")
    assert_holds(kiln, ENTRIES["bundle.kiln"], "--bundle", bundle)
    kiln("cache import", bundle)
    assert_holds(kiln, ENTRIES["bundle.kiln"])
    assert kiln.json("cache export", bundle, "--target", "sm_80")["exported"] == 1


def test_a_tuning_is_applied(kiln):
    install(kiln, "cache-2.db")

    def binaries(flags=""):
        report = kiln.json(f"run {SHAPE} --seq 32 {flags}", **MACHINE)
        return {binary["key"] for binary in report["binaries"]}

    tuned = binaries()
    assert tuned == binaries("--prefill cpu:rows=128:keys=48 --decode cpu")
    assert tuned != binaries("--prefill cpu --decode cpu")


@pytest.mark.parametrize("shape", [SHAPE, SHAPE.replace("--q-heads 2", "--q-heads 4")])
@pytest.mark.parametrize("stale", ["stale.kiln", "cache-1.db", "imported"])
def test_a_kernel_that_no_longer_matches_says_why(kiln, stale, shape):
    env, place = MACHINE | {"KILN_NO_COMPILE": 1}, f"the cache {kiln.cache_dir}"
    if stale == "stale.kiln":
        env["KILN_BUNDLES"], place = STORED / stale, f"the bundle {STORED / stale}"
    elif stale == "imported":
        kiln("cache import", STORED / "stale.kiln")
    else:
        install(kiln, stale)
    error = kiln.error(f"run {shape} --seq 32", status=1, **env)
    assert f"in {place}, was made by another release of Kiln, and that is why" in error


@pytest.fixture
def redis_port(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    line = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", tmp_path]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as server:
        assert any("Ready to accept" in said for said in server.stdout)
        yield port
        server.terminate()


def test_a_signed_entry_is_pulled_from_redis(kiln, redis_port):
    [entry] = (e for e in ENTRIES["bundle.kiln"] if e["target"] == "sm_80")
    subprocess.run(
        [
            "redis-cli",
            "-p",
            redis_port,
            "-x",
            "HSET",
            f"kiln:2:{entry['kernel_key']}",
            entry["key"],
        ],
        input=(STORED / "redis-entry").read_bytes(),
        check=True,
    )
    url = f"redis://127.0.0.1:{redis_port}"
    assert kiln.json("cache pull", KILN_REMOTE=url, KILN_REMOTE_SECRET="release")["pulled"] == 1
    assert_holds(kiln, [entry])


@pytest.mark.parametrize(
    ("file", "targets"), [("manifest.json", ["cpu", "sm_90"]), ("record.jsonl", ["sm_90"])]
)
def test_a_list_of_shapes_asks_for_the_same_kernels(kiln, file, targets):
    shapes = json.loads((STORED / "shapes.json").read_text())
    found = kiln.json("prewarm --dry-run", STORED / file)
    assert [{name: f[name] for name in s} for f, s in zip(found, shapes, strict=True)] == shapes

    # Each kernel fails, and so is named.
    report = kiln.json("prewarm", STORED / file, status=1, KILN_NO_COMPILE=1)
    assert {failure["code"] for failure in report["failures"]} == {"not_cached"}
    forced = ", decode tile" if file == "manifest.json" else ""
    assert [failure["kernel"].split(" for ")[1] for failure in report["failures"]] == [
        *targets,
        f"sm_90{forced}",
        "sm_90, prefill tile:keys=64",
        "cpu",
    ]


def test_a_record_can_be_added_to(kiln, tmp_path):
    record = shutil.copyfile(STORED / "record.jsonl", tmp_path / "record.jsonl")
    before = record.read_text()
    kiln(f"run {SHAPE} --sinks", status=1, KILN_RECORD=record, KILN_NO_COMPILE=1)
    assert record.read_text().startswith(before)
    assert [s["sinks"] for s in kiln.json("prewarm --dry-run", record)] == [
        False,
        True,
        False,
        True,
    ]
