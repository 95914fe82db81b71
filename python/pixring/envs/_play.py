"""Play: a ready `collect` that steps Gymnasium environments."""

import contextlib
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space

from .. import _core, _options, _process
from ..ring._ring import Ring, attachment_of
from ..ring._writer import Served
from ..values import _fit
from ..workers import _last_words
from ..workers._seeds import Seeds
from ..workers._supervisor import Identity
from . import _board, _dispatch, _policies
from ._stepping import MAX_ENVS, Registered, Stepping, check_same, time_limit


class Play:
    """A `collect` for Collectors: each worker steps `envs` environments until the run ends.

    A `policy` of None plays at random, and "server" asks the learner. A callable gets a batch of
    observations, and returns actions or (actions, extras). A torch module, or a method of one, gets
    tensors. The model that the policy uses pulls the ring's weights as it plays, unless `pull` is
    off, and is in eval() mode, unless `train` is on. Seeds differ by rank, worker, env and restart.
    An environment whose step or reset takes more than `timeout` seconds fails its worker.
    Waiting for the learner does not count, nor does time spent suspended.

    The model is a torch module, a dict of arrays, or anything with state_dict and load_state_dict,
    also behind a lambda, a partial or a plain object. Until the first publish, it keeps the weights
    that it started with. `seed` also seeds `random`, NumPy and torch in the worker. Errors number
    the envs across workers, from rank * envs.
    """

    __module__ = "pixring.gymnasium"

    def __init__(
        self,
        make_env: Callable[[], Any],
        policy: Any = None,
        *,
        envs: _options.Count = 1,
        seed: int | None = None,
        timeout: float | None = None,
        train: bool = False,
        pull: bool = True,
    ) -> None:
        if not callable(make_env):
            raise TypeError(
                "make_env must be a function that makes an environment, such as "
                f"lambda: gym.make('CartPole-v1'), not {make_env!r:.80}."
            )
        if isinstance(policy, str):
            policy = _options.choice("policy, as text,", policy, ["server"])
        elif not (policy is None or callable(policy)):
            raise TypeError(f"policy must be None, 'server' or a callable, not {policy!r:.80}.")
        self.make_env, self.policy = make_env, policy
        self.envs = _options.count("envs", envs, 1, MAX_ENVS)
        self.seed = None if seed is None else _options.seed(seed)
        self.timeout = None if timeout is None else time_limit(timeout)
        self.train, self.pull = _options.flag("train", train), _options.flag("pull", pull)
        if self.train and not callable(policy):
            raise ValueError("train is for a policy with a torch module. Leave it out.")
        self._rank, self._registered = _process.rank(), Registered()

    def __call__(self, ring: Ring) -> None:
        """Play in this process. It ends only by raising, with Closed at the end of the run."""
        me = Identity.of_this_process()
        key = me.rank, me.restarts, *[self._rank] * bool(self._rank)
        # Some simulators take their seed as a C int.
        state = np.random.SeedSequence(self.seed, spawn_key=key).generate_state(self.envs + 2) >> 1
        own, chance, *seeds = state.tolist()
        Seeds(own, own, own).sow()
        with contextlib.ExitStack() as closing:
            stepping = closing.enter_context(contextlib.closing(Stepping(me.rank * self.envs)))
            traits = stepping.make([self.make_env] * self.envs, self._registered)
            check_same(traits, stepping.first)
            schema = _fit.schema_for(attachment_of(ring).schema, *traits[0][:2])
            layout = _board.Layout(schema, self.envs, 1, "same_step")
            board = _board.Board(closing.enter_context(_board.new_file()), layout)
            stepping.attach(board, 0, ring, lambda env: {"seed": seeds[env]})
            if self.timeout not in (None, math.inf):
                closing.enter_context(_last_words.ending_a_hang(board.core, self.timeout))
            dispatch = _dispatch.Dispatch(board, self.envs)
            if self.policy == "server":
                self._play_served(ring, dispatch, stepping)
            choose: _policies.Choose
            if callable(self.policy):
                choose = _policies.Chooser(self.policy, ring, schema, self.train, self.pull)
            else:
                space = batch_space(traits[0].action_space, self.envs)
                space.seed(chance)
                choose = _policies.blind(space.sample)
            self._play(ring, dispatch, stepping, choose)

    def _play(
        self, ring: Ring, dispatch: _dispatch.Dispatch, stepping: Stepping, choose: _policies.Choose
    ) -> None:
        everyone, sees = np.arange(self.envs), callable(self.policy)
        buffer = dispatch.free_buffer if sees else lambda: _core.NO_BUFFER
        dispatch.core.reset(bytes([_dispatch.RESET_AS_TOLD]) * self.envs, buffer())
        while True:
            stepping.serve(waits=False)
            dispatch.core.await_batch(0)
            actions, extras = choose(dispatch.outcomes()[0] if sees else {})
            dispatch.core.delivered = True
            dispatch.send(everyone, buffer(), ring.version, actions, extras)

    def _play_served(self, ring: Ring, dispatch: _dispatch.Dispatch, stepping: Stepping) -> None:
        """Half of the envs are stepped while the server chooses for the other half."""
        assert stepping.writer is not None
        parts = np.array_split(np.arange(self.envs), min(self.envs, 2))
        halves, core = [Served(stepping.writer, part) for part in parts], dispatch.core
        core.reset(bytes([_dispatch.RESET_AS_TOLD]) * self.envs, _core.NO_BUFFER)
        stepping.serve(waits=False)
        for half in halves:
            half.ask()
        for half in itertools.cycle(halves):
            core.drain(0)
            half.take()
            dispatch.send(half.env_id, _core.NO_BUFFER, ring.version, half.actions, {})
            stepping.serve(waits=False)
            half.ask()
