"""Choosing, checking, removing and shipping entries."""

import shutil
import socket
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

RUN = "run --q-heads 2 --head-dim 16 --seq 8"
NO_COMPILER = {"KILN_CLANG": "/nonexistent", "KILN_WORKER": "/nonexistent"}


@pytest.fixture(scope="module")
def model(new_cli):
    kiln = new_cli()
    kiln(RUN)
    kiln("prewarm --q-heads 2 --head-dim 16 --target sm_90 --prefill warp --decode none")
    return kiln


@pytest.fixture
def warm(model, new_cli):
    """A cache of a CPU binary, then a cubin, for this test to change."""
    kiln = new_cli()
    shutil.copytree(model.cache_dir, kiln.cache_dir)
    return kiln


@pytest.fixture
def remote(tmp_path):
    """The URL of a server of this test's own."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = ["--bind", "127.0.0.1", "--port", str(port), "--requirepass", "hunter2", "--save", ""]
    with subprocess.Popen(
        ["redis-server", *flags], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            yield f"redis://:hunter2@127.0.0.1:{port}"
        finally:
            server.kill()


def sql(kiln, statement):
    with closing(sqlite3.connect(kiln.cache_dir / "cache.db")) as database, database:
        database.execute(statement)


def targets(kiln, flags=""):
    return [entry["target"] for entry in kiln.json(f"cache list {flags}")]


def test_list_filters_and_sorts(warm):
    sql(warm, f"UPDATE entries SET last_used = {time.time() - 3 * 86400} WHERE target = 'sm_90'")
    assert targets(warm, "--target sm_80,sm_90") == ["sm_90"]
    assert targets(warm, "--kernel cpu --toolchain clang --shape d16") == ["cpu"]
    assert targets(warm, "--unused-for 2d") == ["sm_90"]
    assert targets(warm, "--used-within 12h") == ["cpu"]
    assert targets(warm, "--sort last-used") == ["sm_90", "cpu"]
    assert targets(warm, "--sort target --reverse --limit 1") == ["sm_90"]
    assert "matches" in warm("cache list --kernel absent").stderr
    assert "last-used" in warm.error("cache list --sort colour", status=2)
    assert "30d" in warm.error("cache list --unused-for 30", status=2)


def test_a_list_longer_than_the_table_holds(warm):
    sql(
        warm,
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 2500) INSERT INTO "
        "entries SELECT i, i, '', 't', 'k', 's', 1, 1, 0, 0, 0, 0, 0, 0, 0, '', 0 FROM n",
    )
    assert len(warm.json("cache list")) == 2502
    assert len(warm("cache list").stdout.splitlines()) == 2503


def test_the_log_explains_a_miss_and_stats_count_it(warm):
    assert "differs in Config::" in warm(RUN, "--sinks", KILN_LOG=1).stderr
    warm(RUN)
    stats = warm.json("cache stats")
    assert (stats["hits"], stats["misses"], stats["hit_rate"]) == (1, 3, 0.25)


def test_verify_and_repair(warm):
    assert warm.json("cache verify")["checked"] == 2
    sql(warm, "UPDATE payloads SET binary = x'00' WHERE rowid = 2")
    damaged = warm.json("cache verify", status=1)["damaged_entries"]
    assert damaged == [{"key": warm.json("cache list")[1]["key"]}]
    assert warm.json("cache verify --repair")["repaired"]
    assert targets(warm) == ["cpu"]


@pytest.mark.parametrize("mend", ["cache verify --repair", "cache remove --all", "doctor"])
def test_a_corrupt_database_never_needs_deleting_by_hand(warm, mend):
    (warm.cache_dir / "cache.db").write_bytes(b"garbage" * 1000)
    assert "--repair" in warm.error("cache stats", status=1)
    assert not warm.json("cache verify", status=1)["sound"]
    warm(mend)
    assert targets(warm) == []


def test_remove(warm):
    key = warm.json("cache list")[0]["key"]
    for flags in ([], ["--kernel", ""], [key, "--all"], [key, "f" * 32]):
        warm.error("cache remove", *flags, status=2)
    assert warm.json("cache remove", key[:12])["entries"] == 1
    assert warm.json("cache remove --target sm_90")["removed"] == 1


def test_prune(warm):
    file = warm.cache_dir / "cache.db"
    before = file.stat().st_size
    assert warm.json("cache prune --unused-for 1d")["removed"] == 0
    pruned = warm.json("cache prune", KILN_CACHE_SIZE=before - 1)
    assert pruned["freed"] == before - file.stat().st_size > 0
    assert targets(warm) == ["sm_90"]
    assert "remove all" in warm.error("cache prune --max-size 0", status=2)
    assert "4G" in warm.error("cache prune --max-size 4", status=2)
    assert "4G" in warm.error("cache prune", status=2, KILN_CACHE_SIZE=4)
    assert warm.json("cache prune --max-size 1KiB")["entries"] == 0
    assert "10G" in warm.error("cache prune --max-size big", status=2)


def test_a_bundle_serves_a_host_with_no_compiler_and_no_home(warm, kiln, tmp_path):
    bundle = tmp_path / "cpu.kiln"
    assert warm.json("cache export", bundle, "--target", "cpu")["exported"] == 1
    assert targets(kiln, f"--bundle {bundle}") == ["cpu"]
    assert kiln.json("doctor", KILN_BUNDLES=bundle)["bundles"][0]["entries"] == 1
    homeless = {"KILN_CACHE_DIR": "", "XDG_CACHE_HOME": "", "HOME": "", "KILN_BUNDLES": bundle}
    assert kiln.json(RUN, **homeless, **NO_COMPILER)["cached"] == 1
    assert kiln(RUN, **homeless, KILN_NO_COMPILE=1, KILN_WORKER="/nonexistent").stderr == ""


def test_an_export_of_nothing_spares_the_bundle(warm, tmp_path):
    bundle = tmp_path / "all.kiln"
    warm("cache export", bundle)
    assert "left as it was" in warm.error("cache export", bundle, "--target", "sm90", status=2)
    assert targets(warm, f"--bundle {bundle}") == ["cpu", "sm_90"]
    assert list(tmp_path.glob("*.partial")) == []


def test_a_file_that_holds_something_else_is_not_replaced(warm, tmp_path):
    config, key = tmp_path / "config.json", warm.json("cache list")[0]["key"]
    config.write_text("{}")
    for line in ("cache export", f"cache show {key} --binary"):
        assert "left as it was" in warm.error(line, config, status=2)
    assert config.read_text() == "{}"
    for entry in warm.json("cache list"):
        warm(f"cache show {entry['key']} --binary", tmp_path / "binary")
        assert (tmp_path / "binary").stat().st_size == entry["size"]


def test_a_flag_may_start_at_home(warm, tmp_path):
    key = warm.json("cache list")[0]["key"]
    (tmp_path / "shape.json").write_text('{"q_heads": 2, "head_dim": 8}')
    for line in (
        "cache export ~/all.kiln",
        "cache import ~/all.kiln",
        f"cache show {key} --bundle=~/all.kiln --binary=~/binary",
        "prewarm --dry-run ~/shape.json",
    ):
        warm(line, HOME=tmp_path)
    assert (tmp_path / "all.kiln").exists()
    assert (tmp_path / "binary").exists()


def test_import(warm, kiln, tmp_path):
    bundle, cut = tmp_path / "all.kiln", tmp_path / "cut.kiln"
    warm("cache export", bundle)
    cut.write_bytes(bundle.read_bytes()[:-4096])
    assert "nothing was imported" in kiln.error("cache import", cut, status=2)
    assert kiln.json("cache import", bundle)["imported"] == 2
    assert kiln.json(RUN, **NO_COMPILER)["cached"] == 1


def test_the_remote_tier(warm, new_cli, remote):
    env = {"KILN_REMOTE": remote, "KILN_REMOTE_SECRET": "hunter3", "KILN_REMOTE_TIMEOUT": "10s"}
    assert warm.json("cache push --target sm_90", **env)["pushed"] == 1
    assert new_cli().json(RUN, **env)["compiled"] == 1
    assert new_cli().json(RUN, **env, **NO_COMPILER)["cached"] == 1
    assert new_cli().json("cache pull", **env)["pulled"] == 2
    env["KILN_REMOTE_SECRET"] = "hunter4"
    assert new_cli().json("cache pull", status=1, **env)["rejected"] == 2
    for env["KILN_REMOTE"] in (remote, remote.replace("hunter2", "hunter5"), remote + "x"):
        doctor = warm("doctor", KILN_LOG=1, **env)
        assert "hunter" not in doctor.stdout + doctor.stderr
    assert "KILN_REMOTE is not set" in warm.error("cache push", status=2)
