"""Which edits change which declared versions."""

import json

import pytest

from scripts.declare_versions import declare_versions
from urlb.benchmark.storage import components, migrations, sources


def test_every_fingerprint_is_declared():
    declared = {name: entry.fingerprint for name, entry in components.load_declarations().items()}
    actual = components.compute_fingerprints(components.list_components())
    assert actual == declared, "Run `make versions`: see docs/development.md."


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("methods/cic.py", {"cic", "moss", "cesd"}),
        ("methods/hiro/td3.py", {"hiro"}),
        ("agents/ddpg.py", {*components.AGENT_MODULES, "agents"}),
        ("training/environment_loop.py", {"loop"}),
        ("control/walker.py", {"walker"}),
        ("control/rewards.py", {"walker", "quadruped", "jaco", "point_mass_maze"}),
        ("tasks/gym.py", {"lunar_lander", "swimmer", "double_pendulum"}),
        ("reporting/plots.py", set()),
    ],
)
def test_an_edit_changes_only_the_components_that_use_the_file(edit_source, pattern, expected):
    assert any(sources.PACKAGE_DIRECTORY.rglob(pattern))
    before = components.get_versions(components.list_components())
    edit_source(pattern)
    after = components.get_versions(before)
    assert {name for name in before if before[name] != after[name]} == expected


def test_a_module_that_is_loaded_by_name_counts(edit_source):
    before = components.get_versions(["walker"])
    edit_source("tasks/pixels.py")
    assert components.get_versions(["walker"]) != before


def test_declaring_keeps_versions_except_those_named_as_new(declared_versions, edit_source):
    before = components.get_versions(["icm", "apt"])
    edit_source("methods/icm.py")
    edited = components.get_versions(before)
    declare_versions(new=("apt",))
    assert components.get_versions(before) == {"icm": before["icm"], "apt": edited["apt"]}
    assert list(json.loads(components.PATH.read_text())) == components.list_components()
    with pytest.raises(SystemExit, match="Did you mean 'icm'"):
        declare_versions(new=("icmm",))


def test_first_versions_are_the_fingerprints_of_format_1():
    expected = {"ddpg": "5ae3931e", "moss": "c828c36b", "hiro": "3565e862", "loop": "1"}
    assert {name: migrations.get_first_version(name) for name in expected} == expected
