import time

import pytest


@pytest.fixture(scope="module")
def warm(new_cli):
    """A cache of a CPU binary with one hit, then a cubin with none."""
    kiln = new_cli()
    for flags in ("--target cpu", "--target cpu", "--target sm_90 --prefill warp --decode none"):
        kiln(f"prewarm --q-heads 2 --head-dim 16 {flags}")
    return kiln


@pytest.fixture(scope="module")
def cubin(warm):
    return warm.json("cache list")[1]


def test_a_cache_that_does_not_exist_is_empty(kiln):
    assert kiln.json("cache list") == []
    assert kiln.json("cache stats")["entries"] == 0
    assert "is empty" in kiln("cache list").stderr
    assert not kiln.cache_dir.exists()


def test_list(warm):
    entries = warm.json("cache list")
    assert [(e["target"], e["kernel"], e["hits"]) for e in entries] == [
        ("cpu", "cpu_attention", 1),
        ("sm_90", "warp_prefill", 0),
    ]
    assert all(len(entry["key"]) == 32 and entry["size"] > 0 for entry in entries)


def test_show_takes_the_short_keys_of_the_table(warm):
    header, *rows = warm("cache list").stdout.splitlines()
    assert header.split()[:4] == ["key", "target", "kernel", "size"]
    for row, entry in zip(rows, warm.json("cache list"), strict=True):
        assert entry["key"] in warm("cache show", row.split()[0]).stdout


def test_show(warm, cubin):
    shown = warm.json("cache show", cubin["key"])
    assert shown.items() >= cubin.items()
    assert shown["toolchain"].startswith("nvrtc")
    assert shown["registers"] > 0
    assert shown["created"] == pytest.approx(time.time(), abs=600)


def test_show_prints_the_source(warm, cubin):
    source = warm("cache show --source", cubin["key"]).stdout
    assert source.startswith("#include")
    assert warm.json("cache show --source", cubin["key"]) == source


def test_show_saves_the_binary(warm, cubin, tmp_path):
    warm("cache show", cubin["key"], "--binary", tmp_path / "a.cubin")
    binary = (tmp_path / "a.cubin").read_bytes()
    assert (binary[:4], len(binary)) == (b"\x7fELF", cubin["size"])
    assert "cannot write" in warm.error("cache show", cubin["key"], "--binary", tmp_path, status=1)


def test_stats_add_up(warm):
    stats = warm.json("cache stats")
    assert (stats["directory"], stats["entries"], stats["hits"]) == (str(warm.cache_dir), 2, 1)
    assert stats["size"] == sum(entry["size"] for entry in warm.json("cache list"))
    assert 0 < stats["saved_seconds"] < stats["compile_seconds"]


def test_a_damaged_database_fails(kiln):
    kiln("doctor")
    for file in kiln.cache_dir.iterdir():
        if file.is_file():
            file.write_bytes(b"not a database" * 100)
    assert str(kiln.cache_dir) in kiln.error("cache list", status=1)
