"""A small streaming model, and sequences for it."""

import numpy as np

from nets import Net
from npumake.config.data import Data

STEPS = 60


def leaky_integrator(tail=None):
    """Its state grows far past what one step adds, so ranges from zero states would clip it."""
    net = Net()
    x, state = net.input("x", [1, 8]), net.input("state", [1, 6])
    news = net.Sigmoid(net.Add(net.MatMul(x, net.weights(8, 6)), net.MatMul(net.Tanh(state), net.weights(6, 6))))
    kept = net.Add(net.Mul(state, 0.995), net.Mul(news, 0.1), out=None if tail else "next_state")
    if tail:
        getattr(net, tail)(kept, np.array(1), out="next_state")
    return net.model(net.MatMul(kept, net.weights(6, 4), out="y"), "next_state")


def sequence(seed, steps=STEPS):
    return np.random.default_rng(seed).uniform(-1, 1, (steps, 1, 8)).astype(np.float32)


def save_sequences(folder, count=4, steps=STEPS):
    folder.mkdir()
    for number in range(count):
        np.savez(folder / f"{number}.npz", x=sequence(number, steps))
    return Data((folder,))
