"""The backbone, pretrained on an intrinsic reward."""

import abc
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from urlb.agents.ddpg import DDPG, State
from urlb.agents.interface import Context, ContractError, Metrics, finetune_only, prefix_metrics
from urlb.agents.learner import Learner
from urlb.agents.networks.encoder import encode_batch, random_shift, update_with_encoder
from urlb.agents.replay import Batch, Replay
from urlb.agents.setting import Setting

MAX_FITS_PER_UPDATE = 1000


@dataclass(frozen=True)
class Explorer(DDPG):
    """Subclasses define a model, the loss that trains it and the intrinsic reward.

    From pixels they get the encoder's features instead of states, and only their loss trains it.
    """

    critic_trains_encoder: ClassVar[bool] = False
    reward_before_update: ClassVar[bool] = False
    """Whether a batch is rewarded with the weights from before its step, rather than after."""
    one_step_model: ClassVar[bool] = False
    """Whether `loss` and `reward` get one-step transitions rather than n-step ones. The critic
    then learns from the discounted sum of n intrinsic rewards."""
    fits_per_update: ClassVar[int] = 1
    """Calls of `fit` in an update, each on a new batch. The last batch also serves the backbone."""

    init_critic: bool = finetune_only(True)
    """Whether fine-tuning keeps the critic's trunk. It always keeps the actor."""

    @property
    def pretrains(self) -> bool:
        return True

    def validate(self, setting: Setting) -> None:
        super().validate(setting)
        if not 1 <= self.fits_per_update <= MAX_FITS_PER_UPDATE:
            raise ValueError(
                f"fits_per_update must be between 1 and {MAX_FITS_PER_UPDATE}, "
                f"not {self.fits_per_update}"
            )

    @abc.abstractmethod
    def init_model(self, key: Array, example: Batch, setting: Setting) -> Learner:
        """The untrained model."""

    @abc.abstractmethod
    def loss(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        """The scalar to minimise, and further metrics."""

    @abc.abstractmethod
    def reward(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, Any]:
        """The intrinsic reward [B], and the model's memory after this batch."""

    def fit(self, state: State, batch: Batch, key: Array) -> tuple[State, Batch, Metrics]:
        """Updates the model and the encoder. Also returns the features that the loss was given."""
        model, encoder, features, metrics = update_with_encoder(
            state.model,
            state.encoder,
            lambda encoder: self.encode_for_loss(state.replace(encoder=encoder), batch, key),
            lambda model, features: self.loss(model, features, key),
        )
        return state.replace(model=model, encoder=encoder), features, metrics

    def encode_for_loss(self, state: State, batch: Batch, key: Array) -> Batch:
        """Returns the loss's input. Gradients reach the encoder through s, or else through s'."""
        if batch.obs.ndim == 2:
            return batch
        features = jax.eval_shape(encode_batch, state.encoder, batch)
        loss = jax.make_jaxpr(lambda features: self.loss(state.model, features, key)[0])(features)
        reads_obs, *_ = dce_jaxpr(loss.jaxpr, [True])[1]
        return encode_batch(state.encoder, batch, through_next=not reads_obs)

    def encode_for_reward(
        self, state: State, batch: Batch, features: Batch, key: Array
    ) -> tuple[Batch, Batch]:
        """Returns the inputs of the reward and of the backbone. `key` sampled the loss's shifts."""
        return features, features

    def sample(self, key: Array, replay: Replay, batch_size: int, setting: Setting) -> Batch:
        if self.one_step_model and setting.pretraining:
            return replay.transitions(
                key, batch_size, setting.n_step, setting.discount, keep_window=True
            )
        return super().sample(key, replay, batch_size, setting)

    def sample_for_model(
        self, key: Array, replay: Replay, batch_size: int, setting: Setting
    ) -> Batch:
        """Transitions of the length that the model takes, with their images augmented."""
        sample_key, shift_key = jax.random.split(key)
        n_step = 1 if self.one_step_model else setting.n_step
        batch = replay.transitions(sample_key, batch_size, n_step, setting.discount)
        return random_shift(shift_key, batch)

    def update(
        self, state: State, key: Array, replay: Replay, context: Context
    ) -> tuple[State, Metrics]:
        setting = context.setting

        def fit_new_batch(state: State, key: Array) -> tuple[State, None]:
            sample_key, fit_key = jax.random.split(key)
            batch = self.sample_for_model(sample_key, replay, setting.batch_size, setting)
            return self.fit(state, batch, fit_key)[0], None

        if setting.pretraining and self.fits_per_update > 1:
            keys = jax.random.split(key, self.fits_per_update)
            state, key = jax.lax.scan(fit_new_batch, state, keys[:-1])[0], keys[-1]
        return super().update(state, key, replay, context)

    def relabel(
        self, state: State, batch: Batch, key: Array, context: Context
    ) -> tuple[State, Batch, Metrics]:
        setting = context.setting
        if self.one_step_model and setting.pretraining:
            return self._relabel_each_step(state, batch, key, setting.discount)
        fit_key, reward_key, shift_key = jax.random.split(key, 3)
        images = random_shift(shift_key, batch)
        if not setting.pretraining:
            return state, encode_batch(state.encoder, images), {}
        updated, features, metrics = self.fit(state, images, fit_key)
        reward_batch, batch = self.encode_for_reward(updated, batch, features, shift_key)
        model = (state if self.reward_before_update else updated).model
        reward, memory = self._call_reward(model, reward_batch, reward_key)
        state = updated.replace(model=updated.model.replace(memory=memory))
        return state, batch.replace(reward=reward), prefix_metrics("model", metrics)

    def _relabel_each_step(
        self, state: State, batch: Batch, key: Array, discount: float
    ) -> tuple[State, Batch, Metrics]:
        """Fits the first step of `batch.window`, and returns its n-step intrinsic return."""
        assert batch.window is not None
        fit_key, steps_key, fit_shift_key, shift_key = jax.random.split(key, 4)
        first_step = random_shift(fit_shift_key, batch.select_step(0, discount))
        updated, _, metrics = self.fit(state, first_step, fit_key)
        rewarding = state if self.reward_before_update else updated

        def reward_step(memory: Any, index: Array) -> tuple[Any, Array]:
            reward_key, shift_key = jax.random.split(jax.random.fold_in(steps_key, index))
            images = random_shift(shift_key, batch.select_step(index, discount))
            reward, memory = self._call_reward(
                rewarding.model.replace(memory=memory),
                encode_batch(rewarding.encoder, images),
                reward_key,
            )
            return memory, reward

        indices = jnp.arange(batch.window.reward.shape[1])
        memory, rewards = jax.lax.scan(reward_step, rewarding.model.memory, indices)  # [n, B]
        reward, _ = batch.window.replace(reward=rewards.T).compute_n_step_return(discount)
        state = updated.replace(model=updated.model.replace(memory=memory))
        features = encode_batch(state.encoder, random_shift(shift_key, batch))
        return state, features.replace(reward=reward), prefix_metrics("model", metrics)

    def _call_reward(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, Any]:
        output = self.reward(model, batch, key)
        if not isinstance(output, tuple) or jnp.shape(output[0]) != batch.reward.shape:
            raise ContractError(
                self.reward,
                f"must return (reward, model.memory) with a reward of shape {batch.reward.shape}, "
                f"but returned {jax.tree.map(jnp.shape, output)}",
            )
        return output

    def transfer(self, fresh: State, pretrained: State) -> State:
        # As in URLB, the target critic stays as it was before the trunk was copied.
        critic = (
            self.transfer_critic(fresh.critic, pretrained.critic)
            if self.init_critic
            else fresh.critic
        )
        return pretrained.replace(critic=critic, target_critic=fresh.target_critic)

    def transfer_critic(self, fresh: Learner, pretrained: Learner) -> Learner:
        return fresh.replace(params={**fresh.params, "trunk": pretrained.params["trunk"]})
