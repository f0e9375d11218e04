def reasons(report, what):
    return {row["for"]: row["reason"] for row in report["missing"] if row["missing"] == what}


def test_a_machine_with_three_compilers_and_no_gpu(kiln):
    report = kiln.json("doctor")
    assert (report["default_target"], report["cache"]) == ("cpu", str(kiln.cache_dir))
    targets = {row["target"]: row for row in report["targets"]}
    assert "clang" in targets["cpu"]["compiler"]
    assert "threads" in targets["cpu"]["device"]
    assert "libnvrtc" in targets["sm_90"]["location"]
    assert (targets["sm_90"]["device"], targets["sm_90"]["driver"]) == (None, None)
    assert targets["gfx942"]["compiler"].startswith("hiprtc ")
    assert list(reasons(report, "compiler")) == ["iluvatar"]
    assert "CoreX" in reasons(report, "compiler")["iluvatar"]
    assert "ROCm" in reasons(report, "device")["gfx90a gfx942 gfx1100 gfx1201"]


def test_a_compiler_that_only_other_machines_need_is_no_failure(kiln):
    report = kiln.json("doctor", KILN_NVRTC="/nonexistent")
    [(targets, reason)] = [row for row in reasons(report, "compiler").items() if "sm_" in row[0]]
    assert {"sm_80", "sm_90"} <= set(targets.split())
    assert reason in kiln("doctor", KILN_NVRTC="/nonexistent").stdout
    assert "KILN_NVRTC" in reason


def test_the_default_target_must_have_its_compiler(kiln):
    report = kiln.json("doctor", status=1, KILN_CLANG="/nonexistent")
    assert "KILN_CLANG" in reasons(report, "compiler")["cpu"]


def test_a_compiler_that_is_too_new_for_the_driver_is_a_failure(kiln, build_dir, tmp_path):
    for name in ("libnvrtc.so.13", "libnvrtc-builtins.so.13.0"):
        (tmp_path / name).touch()
    report = kiln.json(
        "doctor",
        status=1,
        LD_LIBRARY_PATH=build_dir / "tests/host/mock/nvidia/lib",
        MOCK_CUDA_VERSION=12040,
        KILN_NVRTC=tmp_path / "libnvrtc.so.13",
    )
    [row] = [row for row in report["targets"] if row["target"] == report["default_target"]]
    assert (row["target"], row["driver"], row["compiler"]) == ("sm_80", "CUDA 12.4", None)
    reason = reasons(report, "compiler")["sm_80"]
    assert "NVRTC 13.0" in reason
    assert "pip install 'nvidia-cuda-nvrtc-cu12" in reason


def test_the_cache_must_be_writable(kiln):
    kiln.cache_dir.touch()
    report = kiln.json("doctor", status=1)
    assert report["cache"] is None
    assert str(kiln.cache_dir) in reasons(report, "cache")["all"]
