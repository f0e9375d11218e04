"""Files as people save them, their limits, manifests and records."""

import json
import subprocess

import pytest

CONFIG = {"model_type": "llama", "n_head": 4, "head_dim": 32, "dtype": "fp16", "by": "Zoë"}
SHAPE = {"q_heads": 4, "head_dim": 32, "dtype": "fp16", "topology": "paged", "mask": "causal"}
LINE = json.dumps({"kiln_record": 1} | SHAPE)
TEXTS = {
    "config": json.dumps(CONFIG, indent=2, ensure_ascii=False),
    "manifest": json.dumps({"version": 1, "shapes": [SHAPE], "_why": "notes"}, indent=2),
    "record": f"{LINE}\n\n# Another host\n{LINE}\n",
}


@pytest.fixture(scope="module")
def expected(new_cli):
    flags = "--q-heads 4 --head-dim 32 --dtype fp16 --topology paged --mask causal"
    return new_cli().json(f"prewarm --dry-run {flags}")


@pytest.fixture
def saved(tmp_path):
    def save(content, name="input.json"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_mark_and_crlf_change_nothing(kiln, saved, expected, kind, encoding):
    content = ("\ufeff" + TEXTS[kind].replace("\n", "\r\n")).encode(encoding)
    assert kiln.json("prewarm --dry-run", saved(content)) == expected


def test_several_files_give_each_shape_once(kiln, saved, expected):
    files = [saved(text, kind) for kind, text in TEXTS.items()]
    files += [saved(json.dumps(expected), "dry-run"), saved(f"[{LINE}]", "joined")]
    files.append(saved(f'{{"shapes": [\n  {LINE}\n]}}', "pasted"))
    files.append(saved(json.dumps(json.loads(LINE), indent=2), "indented"))
    files.append(saved('{"merge": true}', "merge"))
    files.append(saved('// Ours\n{"n_head": 4, "n_head": 4, "a": 1, "a": 2, "d_model": 128}'))
    assert kiln.json("prewarm --dry-run --dtype fp16", *files) == expected


def test_a_model_in_the_hugging_face_cache(kiln, saved, expected, tmp_path):
    saved(TEXTS["config"], "blobs/0a")
    saved("1b\n", "refs/main")
    snapshot = tmp_path / "snapshots/1b"
    snapshot.mkdir(parents=True)
    (snapshot / "config.json").symlink_to("../../blobs/0a")
    assert kiln.json("prewarm --dry-run", snapshot) == expected
    assert kiln.json("prewarm --dry-run", tmp_path) == expected
    assert "blobs/config.json: No such" in kiln.error("prewarm", tmp_path / "blobs", status=2)


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_a_pipe(kiln, expected, name):
    line = [kiln.program, "prewarm", name, "--dry-run", "--json"]
    text = subprocess.check_output(line, input=TEXTS["config"].encode(), env=kiln.env)
    assert json.loads(text) == expected


def test_a_manifest_multiplies_its_lists(kiln, saved):
    shape = SHAPE | {"page_size": [16, 64], "kv_dtype": ["auto", "fp8"], "tp": 2}
    path = saved(json.dumps({"shapes": [shape, {"merge": True, "dtype": "fp32"}]}))
    result = kiln("prewarm --dry-run --json", path)
    rows = [
        (row["q_heads"], row["page_size"], row["kv_dtype"]) for row in json.loads(result.stdout)
    ]
    assert rows == [(2, 16, "fp16"), (2, 64, "fp16"), (2, 16, "fp8"), (2, 64, "fp8")]
    assert "merge kernel for fp32" in result.stderr


def test_flags_replace_what_a_record_says(kiln, saved):
    [shape] = kiln.json("prewarm --dry-run --dtype bf16 --topology dense", saved(LINE))
    assert (shape["kv_dtype"], shape["page_size"], shape["mask"]) == ("bf16", 0, "causal")


MANY = list(range(1, 200))
BAD_VARIANT = {"mask": "true", "parameters": [{"name": "a b", "dtype": "int32"}]}
REFUSED = {
    "is empty": " \n",
    "line 2": '{"n_head": 4,\n}',
    "must be an object": "4",
    "not UTF-8": b'{"by": "Zo\xeb"}',
    "not UTF-16LE": "{}".encode("utf-16")[:-1],
    "NUL bytes": "{}".encode("utf-16-le"),
    "limit of 8 MiB": " " * (8 << 20) + "{}",
    "limit of 64 levels": "[" * 1_000_000,
    "limit of 20000 kernels": json.dumps({"q_heads": MANY, "head_dim": MANY, "v_head_dim": MANY}),
    "n_head is there twice": '{"n_head": 4, "d_model": 64, "n_head": 8}',
    "num_attention_heads is missing": "{}",
    "no shapes": '{"shapes": []}',
    "version is 2": '{"version": 2, "shapes": []}',
    "shapes[1].head_dim is missing": json.dumps({"shapes": [SHAPE, {"q_heads": 1}]}),
    "[0].causal is not a known key": json.dumps([SHAPE | {"causal": True}]),
    "mask[1]": json.dumps(SHAPE | {"mask": ["full", "band"]}),
    "[1].variant: the variant's": json.dumps([SHAPE, SHAPE | {"variant": BAD_VARIANT}]),
    "[0].variant: it is not JSON": json.dumps([SHAPE | {"variant": "kv_idx < 9"}]),
    "paged topology": json.dumps(SHAPE | {"topology": "dense", "page_size": 16}),
    "line 2: kiln_record is 2": LINE + '\n{"kiln_record": 2}',
}


@pytest.mark.parametrize("named", REFUSED)
def test_a_bad_file_is_refused_before_any_work(kiln, saved, named):
    good, bad = saved(LINE, "good"), saved(REFUSED[named])
    message = kiln.error("prewarm", good, bad, status=2)
    assert named in message
    assert str(bad) in message
    assert not kiln.cache_dir.exists()


def test_endless_input_is_refused(kiln):
    assert "size limit" in kiln.error("prewarm /dev/zero", status=2)
