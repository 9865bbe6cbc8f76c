import pytest

import urlb
from urlb.benchmark.config.selection import BUILT_IN_AGENTS

DOMAINS = {"udrl": "jaco", "moss": "quadruped"}
"""The others run on Walker, whose physics is the fastest."""


@pytest.mark.filterwarnings("ignore:--set pretrain_frames has no effect")
@pytest.mark.parametrize("agent", BUILT_IN_AGENTS)
def test_every_built_in_agent_keeps_the_contract(agent):
    short, domain = {"pretrain_frames": 1100, "finetune_frames": 1100}, DOMAINS.get(agent, "walker")
    assert urlb.check(agent, None if agent == "fb" else short, domain) == {(agent, domain): None}
