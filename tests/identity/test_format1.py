"""What commit 08ac387 stored opens, stays current and acts as it did."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import urlb
from tests import DATA
from urlb.benchmark.config.protocol import Protocol
from urlb.benchmark.storage import components, records, snapshots, tensors

pytestmark = pytest.mark.usefixtures("declared_versions")
BENCH = "bench --agent my_agent.py:Scaled,ddpg --protocol my_suite.py:SUITE"
SNAPSHOTS = DATA / "format1_agents"


@pytest.fixture
def ddpg_record(run_cli):
    """Copies the project, which was run in another directory, into the working directory."""
    shutil.copytree(DATA / "format1_project", ".", dirs_exist_ok=True)
    return next(Path("results").glob("*/runs/ddpg/*/*/*/record.json"))


def list_ranked_agents():
    return sorted(urlb.leaderboard()["agent"])


def edit_json(path, edit):
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("agent", sorted(path.stem for path in SNAPSHOTS.glob("*.safetensors")))
def test_a_snapshot_acts_as_it_did(agent, recwarn):
    policy = urlb.load_policy(SNAPSHOTS / f"{agent}.safetensors")
    observations = np.sin(np.arange(3 * 24, dtype=np.float32)).reshape(3, 24)
    expected = json.loads((SNAPSHOTS / "actions.json").read_text())[agent]
    np.testing.assert_allclose([policy(obs, 0.5) for obs in observations], expected, atol=1e-5)
    is_earlier_version = any("another version" in str(warning.message) for warning in recwarn)
    assert is_earlier_version == (agent in ("cic", "moss", "udrl"))


@pytest.mark.parametrize(("agent", "first_version"), [("cic", "5987b52b"), ("moss", "c828c36b")])
def test_the_new_cic_loss_keeps_results_only_at_the_released_batch_size(agent, first_version):
    version = components.get_versions([agent])[agent]
    assert version != first_version
    for batch_size, expected in (1024, first_version), (128, version):
        fields = vars(Protocol(batch_size=batch_size))
        assert components.get_equivalent_version(version, [fields]) == expected


def test_a_users_agent_and_suite_stay_current_and_finished(run_cli, ddpg_record):
    assert list_ranked_agents() == ["ddpg", "my_agent.Scaled"]
    for _ in range(2):  # Before and after code.json has been rewritten
        output = run_cli(BENCH).err
        assert "3 finished, 0 pending" in output and "has changed" not in output
    assert list_ranked_agents() == ["ddpg", "my_agent.Scaled"]
    assert records.load(ddpg_record.parent).protocol.fields["precision"] == "float32"

    Path("config.json").write_text('{"scale": 3.0}')
    assert list_ranked_agents() == ["ddpg", "my_agent.Scaled@512ab0f1"]


def test_an_edit_is_noticed_in_a_project_that_has_moved(ddpg_record):
    with Path("my_agent.py").open("a") as file:
        file.write("SCALE = 5\n")
    assert list_ranked_agents() == ["ddpg", "my_agent.Scaled@512ab0f1"]


def test_a_run_on_another_mujoco_is_kept_apart_and_repeated(run_cli, ddpg_record):
    edit_json(ddpg_record, lambda record: record["versions"].update(mujoco="4.1.0"))
    old_score = records.load(ddpg_record.parent).result.score
    assert "2 finished, 1 pending" in run_cli(BENCH).err
    scores = pd.read_csv(ddpg_record.parents[5] / "scores.csv").set_index("agent")["score"]
    new, old, _ = sorted(scores.index)
    assert new == "ddpg" and old.startswith("ddpg@5ae3931e-")
    assert scores[old] == pytest.approx(old_score)


def test_a_track_that_was_only_claimed_is_corrected(run_cli, ddpg_record):
    bench = "bench --agent ddpg --protocol my_suite.py:SUITE --set agent.noise_std=0.5"
    run_cli(bench)
    [path] = Path("results").glob("*/runs/ddpg+*/*/*/*/record.json")
    edit_json(path, lambda record: record.update(track="standard"))
    assert "1 finished, 0 pending" in run_cli(bench).err
    assert records.load(path.parent).track == "open"


def test_one_open_run_makes_the_whole_row_open(ddpg_record):
    second = shutil.copytree(ddpg_record.parent, ddpg_record.parents[1] / "seed2") / records.NAME
    edit_json(second, lambda record: record.update(seed=2, track="open"))
    tracks = urlb.leaderboard().set_index("agent")["track"].to_dict()
    assert tracks == {"ddpg": "open", "my_agent.Scaled": "standard"}


@pytest.mark.parametrize("keys", [(), ("result",), ("protocol", "fields"), ("agent", "fields")])
def test_an_unknown_field_in_a_record_is_an_error(run_cli, ddpg_record, keys):
    def add_field(content):
        for key in keys:
            content = content[key]
        content["renamed"] = 1

    edit_json(ddpg_record, add_field)
    assert "'renamed'" in run_cli(BENCH, expect=2).err
    assert "renamed" in ddpg_record.read_text()


@pytest.mark.parametrize("config", ["agent", "protocol"])
def test_an_unknown_field_in_a_snapshot_is_an_error(tmp_path, config):
    text, arrays = tensors.load(SNAPSHOTS / "ddpg.safetensors")
    metadata, path = json.loads(text), tmp_path / "snapshot.safetensors"
    metadata[config]["fields"]["renamed"] = 1
    tensors.save(path, arrays, json.dumps(metadata))
    with pytest.raises(urlb.InputError, match=f"unknown {config} field 'renamed'"):
        urlb.load_policy(path)


def test_a_snapshot_without_precision_means_float32():
    metadata = snapshots.read_metadata(SNAPSHOTS / "ddpg.safetensors")
    assert metadata.protocol.fields["precision"] == "float32"
