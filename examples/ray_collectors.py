"""Ray actors on every node collect from a pixel game, and one learner trains on their steps.

    ray start --head                     # on the learner's machine
    ray start --address HEAD:6379        # on each of the others
    python examples/ray_collectors.py -n 8

Each frame shows a bar in one of four lanes, and naming its lane earns 1.
"""

import argparse
import json
import os

import numpy as np
import ray

import pixring
import pixring.ray

SIZE, LANES, EPISODE = 32, 4, 20


def draw(lane):
    frame = np.zeros((SIZE, SIZE), np.uint8)
    frame[8:12, lane * SIZE // LANES : (lane + 1) * SIZE // LANES] = 255
    return frame


def collect(ring):
    """The same on every node. Away from the learner, `ring` is a small queue in its place."""
    rank = int(os.environ["PIXRING_RANK"])
    random = np.random.default_rng(rank)
    policy, writer = {}, ring.writer()
    ring.pull(policy, wait=True)
    while True:
        ring.pull(policy)
        lane = random.integers(LANES)
        writer.reset(draw(lane))
        for step in range(1, EPISODE + 1):
            action = (policy["q"] @ draw(lane).ravel()).argmax()
            if random.random() < 0.2:
                action = random.integers(LANES)
            reward, lane = float(action == lane), random.integers(LANES)
            writer.step(action, draw(lane), reward, truncated=step == EPISODE, rank=rank)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-n", type=int, default=2, help="collectors")
    parser.add_argument("--updates", type=int, default=2000)
    parser.add_argument("--address", default="auto", help="the Ray cluster")
    args = parser.parse_args()
    ray.init(args.address)

    ring = pixring.Ring(
        pixring.Array((SIZE, SIZE), "uint8"),
        pixring.Array((), "int64"),
        extras={"rank": pixring.Array((), "int32")},
        capacity=5_000,
        streams=args.n,
        replay_ratio=8,  # holds back the collectors of every node
    )
    q = np.zeros((LANES, SIZE * SIZE), np.float32)
    sampled = np.zeros(args.n, np.int64)
    newest = np.zeros(args.n, np.int64)
    joined = np.zeros(args.n, np.int64)  # the version that was out when it was first sampled
    frames = np.stack([draw(lane) for lane in range(LANES)]).reshape(LANES, -1)

    with ring, pixring.ray.Collectors(ring, collect, args.n, max_restarts=3) as collectors:
        batches = ring.transitions(64, image_dtype="float32", min_steps=100)
        version = ring.publish({"q": q})
        for update, batch in enumerate(batches, 1):
            pixels = batch.obs.reshape(64, -1)
            error = batch.reward - (pixels * q[batch.action]).sum(1)
            np.add.at(q, batch.action, 1e-3 * error[:, None] * pixels)
            if update % 20 == 0:
                version = ring.publish({"q": q})
            joined[sampled == 0] = version
            np.add.at(sampled, batch.rank, 1)
            np.maximum.at(newest, batch.rank, batch.version)
            # Actors can take seconds to start, so go on until each has acted on what it taught.
            failed = np.array([each["state"] == "failed" for each in collectors.stats()])
            if update >= args.updates and (failed | (newest > joined)).all():
                break
        report = collectors.stats()

    for each, count, stamp in zip(report, sampled.tolist(), newest.tolist(), strict=True):
        each.update(sampled=count, newest_version=stamp)
    lanes_learnt = int(((frames @ q.T).argmax(1) == np.arange(LANES)).sum())
    print(json.dumps({"lanes_learnt": lanes_learnt, "version": version, "collectors": report}))


if __name__ == "__main__":
    main()
