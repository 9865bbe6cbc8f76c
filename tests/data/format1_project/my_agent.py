import json
from dataclasses import dataclass
from pathlib import Path

from urlb.agents.methods.diayn import DIAYN

SCALE = json.loads(Path(__file__).with_name("config.json").read_text())["scale"]


@dataclass(frozen=True)
class Scaled(DIAYN):
    def reward(self, model, batch, key):
        reward, memory = super().reward(model, batch, key)
        return SCALE * reward, memory
