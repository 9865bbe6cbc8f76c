import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from urlb import InputError
from urlb.benchmark.config import overrides, selection
from urlb.benchmark.config.options import parse_train_options
from urlb.benchmark.config.protocol import Protocol
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.scheduling import capacity
from urlb.benchmark.training import loader
from urlb.tasks import DOMAINS, TASKS

LITE = SUITES["lite"].protocol
DOMAIN_OF = {name: task.domain.name for name, task in TASKS.items()}


def override_lite(*assignments):
    return LITE.changed(
        overrides.convert_overrides(Protocol, overrides.parse_assignments(assignments, "--set"))
    )


@given(st.sets(st.sampled_from(list(TASKS)), min_size=1))
def test_a_described_selection_selects_the_same_tasks(names):
    assert set(selection.parse_tasks(selection.format_task_set(sorted(names)), DOMAIN_OF)) == names


def test_lists_accept_common_notations():
    assert selection.parse_seeds("3, 1-2,2 , 7 - 8,") == [1, 2, 3, 7, 8]
    assert selection.parse_agents("CIC, ddpg,cic") == ["cic", "ddpg"]
    assert len(selection.parse_tasks("Walker, jaco_reach_top_left", DOMAIN_OF)) == 5
    from_states, from_pixels, zero_shot = (
        selection.parse_agents("all", SUITES[name]) for name in ("urlb", "urlb-pixels", "zero-shot")
    )
    assert zero_shot == ["fb", "random"]
    assert len(from_states) == 18
    assert set(from_states) - set(from_pixels) == {"cesd", "hiro", "udrl", "reprise"}


def test_options_take_values_or_text():
    as_text = parse_train_options("cic,ddpg", tasks="walker,jaco", seeds="1-3", same_code="a b,c")
    assert as_text == parse_train_options(
        ["cic", "ddpg"], tasks=("walker", "jaco"), seeds=np.arange(1, 4), same_code=["a", "b", "c"]
    )
    assert as_text.seeds == [1, 2, 3] and parse_train_options("cic", seeds=0).seeds == [0]
    values = {"n_step": np.int64(2), "snapshot_frames": range(50, 150, 50), "discount": "0.5"}
    assert overrides.convert_overrides(Protocol, parse_train_options("cic", set=values).set) == {
        "n_step": 2,
        "snapshot_frames": (50, 100),
        "discount": 0.5,
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seed": 1}, "Did you mean 'seeds'"),
        ({"seeds": []}, "--seeds is empty"),
        ({"seeds": [1.5]}, "--seeds takes integers"),
        ({"seeds": range(10**9)}, "limit of 1000"),
        ({"set": {"n_step": print}}, "numbers, strings and tuples"),
        ({"set": "n_step=2"}, "set must map"),
    ],
)
def test_bad_option_values_are_rejected(options, cause):
    with pytest.raises(InputError, match=cause):
        parse_train_options("cic", **options)


@pytest.mark.parametrize("text", ["", "3-1", "-1", "one", "1.5", "1-2000000000", "99999999999"])
def test_bad_seeds_are_rejected(text):
    with pytest.raises(InputError, match="--seeds"):
        selection.parse_seeds(text)


@pytest.mark.parametrize("text", ["50000", "50_000", "5e4", " 50000.0"])
def test_numbers_accept_common_notations(text):
    frames = override_lite(f"finetune_frames={text}").finetune_frames
    assert frames == 50_000 and type(frames) is int


@pytest.mark.parametrize(
    ("assignments", "cause"),
    [
        (["batchsize=3"], "Did you mean 'batch_size'"),
        (["batch_size"], "KEY=VALUE"),
        (["batch_size=big"], "Expected `int`"),
        (["batch_size=2.5"], "Expected `int`"),
        (["batch_size=0"], ">= 2"),
        (["learning_rate=inf"], "finite"),
        (["n_step=2", "n_step=4"], "two different values"),
        (["finetune_frames=50010"], "multiple of block_steps"),
        (["pretrain_frames=4000"], "never update"),
        (["finetune_from=500000"], "saves a snapshot: 100000"),
    ],
)
def test_a_bad_protocol_change_names_its_cause(assignments, cause):
    with pytest.raises(InputError, match=cause):
        override_lite(*assignments)


@pytest.mark.parametrize(
    ("agent", "fields", "protocol", "cause"),
    [
        ("cic", {}, ["batch_size=8"], "knn_k must be between 2 and batch_size"),
        ("ddpg", {}, ["warmup_frames=500"], "before an episode of 1000 has finished"),
        ("cic", {"knn": "3"}, [], "Did you mean 'agent.knn_k'"),
        ("cic", {"skill_choice": "best"}, [], "skill_choice=best"),
        ("diayn", {"skill_choice": "sweep", "sweep_steps": "500"}, [], "sweep needs 8000 steps"),
        ("proto", {"queue_size": "1000"}, [], "multiple of num_prototypes"),
    ],
)
def test_an_agent_that_cannot_train_is_rejected(agent, fields, protocol, cause):
    with pytest.raises(InputError, match=cause):
        loader.resolve_agent(
            agent, fields, dict.fromkeys(DOMAINS.values(), override_lite(*protocol))
        )


def test_a_name_shows_what_changed_as_far_as_its_stage_is_affected():
    fields = {"knn_k": "8", "init_critic": "false", "temperature": "0.5"}
    configs = loader.resolve_agent("cic", fields, {DOMAINS["walker"]: LITE}).configs
    assert configs["finetune"].name == "cic+init_critic=False+knn_k=8"
    assert configs["pretrain"].name == "cic+knn_k=8"


def test_the_full_protocol_saves_four_snapshots_that_all_come_from_one_run():
    full = SUITES["urlb"].protocol
    assert full.get_snapshot_frames("pretrain") == [100_000, 500_000, 1_000_000, 2_000_000]
    assert full.changed({"finetune_from": 500_000}).get_stage_fields(
        "pretrain"
    ) == full.get_stage_fields("pretrain")
    assert full.changed({"finetune_from": 2_000_000}) == full


@given(st.text(), st.text())
def test_derived_names_are_distinct_single_directories(first, second):
    names = {overrides.derive_name("a", {"f": None}, {"f": value}) for value in (first, second)}
    assert len(names) == len({first, second})
    assert all(len(name) <= 120 and "/" not in name and name.startswith("a+f=") for name in names)


@pytest.mark.parametrize("name", ["=1+1", "../x", "", "a b", "-x", "CIC"])
def test_a_chosen_name_has_restricted_characters_and_is_not_reserved(name):
    with pytest.raises(InputError, match="--name"):
        overrides.validate_name(name, ["cic"])


def test_a_gpu_that_jax_does_not_use_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert capacity.get_unused_gpu_warning({"backend": "cpu"}) == ""
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H100 (UUID: GPU-0)'\n")
    tool.chmod(0o755)
    assert "CUDA=13" in capacity.get_unused_gpu_warning({"backend": "cpu"})
    assert capacity.get_unused_gpu_warning({"backend": "gpu"}) == ""
    tool.write_text("#!/bin/sh\necho 'No devices found.'\nexit 6\n")
    assert capacity.get_unused_gpu_warning({"backend": "cpu"}) == ""
