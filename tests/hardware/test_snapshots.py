import json
import random
from pathlib import Path

import pytest

from gpucaps import GpucapsError, probe
from tests.rig import make_machine
from tests.support import run_gpucaps

SAMPLES = Path(__file__).parent / "samples"
SERIAL = 0x1122334455667700  # of the mock's first GPU


@pytest.mark.parametrize("options", [[], ["--deep"]], ids=str)
def test_snapshot_replay_matches_live_probe(tmp_path, options):
    machine = make_machine(tmp_path / "m", "gfx1030", "gfx1100:EACCES", "gfx1036")
    env = machine.get_environ({"HSA_OVERRIDE_GFX_VERSION_3": "10.3.0"}, runtime=False)
    run_gpucaps("snapshot", tmp_path / "snapshot", env=env)
    arguments = ["probe", "--format", "json", *options]
    replayed = run_gpucaps(*arguments, "--from", tmp_path / "snapshot").stdout
    assert replayed == run_gpucaps(*arguments, env=env).stdout
    assert '"reported_target": "gfx1030"' in replayed


def test_snapshot_redacts_serial_numbers_and_user_names(tmp_path):
    variables = {
        "USER": "alice",
        "HSA_TOOLS_LIB": "/home/alice/tool.so",
        "GPU_OWNER": "alice",
        "HIP_PATH": r"C:\Users\alice\hip",
        "CUDA_VISIBLE_DEVICES": "GPU-5ebe9f43-ac33-420d-b4ca-a2a3a5c4b6d7",
        "ROCR_VISIBLE_DEVICES": f"1,GPU-{SERIAL:x},alice",
        "GPU_SERIAL": f"{SERIAL:x} {SERIAL}",
        "GPU_UUID": "5ebe9f43-ac33-420d-b4ca-a2a3a5c4b6d7",
        "HSA_OVERRIDE_GFX_VERSION": "gfx1030",
    }
    machine = make_machine(tmp_path / "alice", "gfx1030", "gfx1030")
    text = run_gpucaps("snapshot", "-", env=machine.get_environ(variables, runtime=False)).stdout
    for secret in ("alice", str(SERIAL)[:12], f"{SERIAL:x}"[:12], "5ebe9f43", "a2a3a5c4b6d7"):
        assert secret not in text
    (tmp_path / "snapshot").write_text(text)
    replayed = probe(tmp_path / "snapshot")
    first, second = (gpu.unique_id for gpu in replayed.gpus)
    assert first != second
    assert replayed.environ["ROCR_VISIBLE_DEVICES"] == f"1,GPU-{first:016x},(removed)"
    assert replayed.environ["HSA_OVERRIDE_GFX_VERSION"] == "gfx1030"


def test_version_1_mock_snapshot_loads():
    machine = probe(SAMPLES / "mock-v1.json", deep=True)
    actual = [
        (gpu.target, gpu.reported_target, gpu.uma, gpu.subgroup_sizes) for gpu in machine.gpus
    ]
    assert actual == [
        ("gfx1100", "gfx1100", False, (32, 64)),
        ("gfx1036", "gfx1030", True, (32, 64)),
    ]


def test_version_1_h100_snapshot_loads():
    """Check one GPU that sysfs, Vulkan and two OpenCL platforms list, against nvidia-smi."""
    (gpu,) = probe(SAMPLES / "h100-v1.json").gpus
    assert (gpu.vendor, gpu.name) == ("nvidia", "NVIDIA H100 80GB HBM3")
    assert (gpu.pci_address, gpu.memory.pool >> 20) == ("0000:00:06.0", 81559)
    assert (gpu.compute_units, gpu.wave_size, gpu.cooperative_matrix) == (132, 32, True)


def test_windows_is_read_through_the_driver_apis(tmp_path):
    document = json.loads((SAMPLES / "mock-v1.json").read_text())
    document |= {"files": {}, "folders": {}}
    document["answers"] |= {"system": "win32", "nodes": {}}
    (tmp_path / "snapshot").write_text(json.dumps(document))
    machine = probe(tmp_path / "snapshot")
    assert (machine.platform, machine.problems) == ("windows", ())
    assert sorted(gpu.target for gpu in machine.gpus) == ["gfx1036", "gfx1100"]


def test_quoted_snapshot_loads(tmp_path):
    quoted = (SAMPLES / "mock-v1.json").read_text().replace("\n", "\r\n> ")
    (tmp_path / "mail").write_text(f"Mine {{see below}}:\n```json\n> {quoted}```", "utf-16")
    assert probe(tmp_path / "mail") == probe(SAMPLES / "mock-v1.json")


def test_newer_or_truncated_snapshot_is_rejected(tmp_path):
    text, path = (SAMPLES / "mock-v1.json").read_text(), tmp_path / "snapshot"
    path.write_text(text.replace('"gpucaps_snapshot": 1', '"gpucaps_snapshot": 2'))
    with pytest.raises(GpucapsError, match=r"version 2 snapshot.*upgrade"):
        probe(path)
    for part in (text[:3000], text[3000:], text.replace('snapshot": 1', 'snapshot": "1"')):
        path.write_text(part)
        with pytest.raises(GpucapsError, match="corrupt or truncated snapshot"):
            probe(path)


def test_mutated_snapshot_loads_or_raises_gpucaps_error(tmp_path, capsys):
    from gpucaps.cli import probe_json, probe_labels, probe_table

    rng, outcomes = random.Random(0), set()
    for _ in range(400):
        parent = document = json.loads((SAMPLES / "mock-v1.json").read_text())
        while True:
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not isinstance(parent[key], (dict, list)) or not parent[key] or rng.random() < 0.1:
                break
            parent = parent[key]
        parent[key] = rng.choice([None, -1, 1.5, "x", [], [[]], {}, {"x": {}}])
        (tmp_path / "snapshot").write_text(json.dumps(document))
        try:
            machine = probe(tmp_path / "snapshot", deep=True)
        except GpucapsError:
            outcomes.add("rejected")
            continue
        outcomes.add("read")
        probe_json.print_machine(machine)
        probe_table.print_machine(machine, sources=True)
        probe_labels.format_nfd_labels(machine)
    assert outcomes == {"read", "rejected"}
