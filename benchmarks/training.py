"""One SGD step of a 784-256-10 MLP at batch 128, beside JAX jit and PyTorch eager.

Each keeps its weights in its own tensors, takes NumPy batches, and gives the loss as a float.
"""

import numpy as np
import psutil
from rounds import Contenders

import knok_lab as kl
from knok_lab import InOut, f32, i64

RATE = 0.01


def start(batch, inputs, hidden):
    generator = np.random.default_rng(0)
    shapes = (inputs, hidden), (hidden,), (hidden, 10), (10,)
    weights = [generator.standard_normal(shape, np.float32) / 28 for shape in shapes]
    return weights, generator.random((batch, inputs), np.float32), generator.integers(0, 10, batch)


def with_knok_lab(*sizes):
    def loss(weights, x, labels):
        w1, b1, w2, b2 = weights
        return kl.cross_entropy(kl.relu(x @ w1 + b1) @ w2 + b2, labels)

    @kl.graph
    def step(
        w1: InOut[f32["I", "H"]],
        b1: InOut[f32["H"]],
        w2: InOut[f32["H", 10]],
        b2: InOut[f32[10]],
        x: f32["B", "I"],
        labels: i64["B"],
    ):
        weights = w1, b1, w2, b2
        value, gradients = kl.value_and_grad(loss)(weights, x, labels)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight -= RATE * gradient
        return value

    weights, x, labels = start(*sizes)
    variables = list(map(kl.Variable, weights))
    return lambda: float(step(*variables, x, labels))


def with_jax(*sizes):
    import jax

    def loss(weights, x, labels):
        w1, b1, w2, b2 = weights
        logs = jax.nn.log_softmax(jax.nn.relu(x @ w1 + b1) @ w2 + b2)
        return -jax.numpy.take_along_axis(logs, labels[:, None], 1).mean()

    def update(weights, x, labels):
        value, gradients = jax.value_and_grad(loss)(weights, x, labels)
        return value, [w - RATE * g for w, g in zip(weights, gradients, strict=True)]

    weights, x, labels = start(*sizes)
    step, labels = jax.jit(update, donate_argnums=0), labels.astype(np.int32)
    weights = list(map(jax.numpy.array, weights))

    def run():
        value, weights[:] = step(weights, x, labels)
        return float(value)

    return run


def with_torch(*sizes):
    import torch

    weights, x, labels = start(*sizes)
    weights = w1, b1, w2, b2 = [torch.tensor(array, requires_grad=True) for array in weights]

    def run():
        hidden = torch.addmm(b1, torch.from_numpy(x), w1).relu()
        logits = torch.addmm(b2, hidden, w2)
        value = torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels))
        gradients = torch.autograd.grad(value, weights)
        with torch.no_grad():
            torch._foreach_add_(weights, gradients, alpha=-RATE)
        return value.item()

    return run


if __name__ == "__main__":
    contenders = Contenders({"knok-lab": with_knok_lab, "JAX": with_jax, "torch": with_torch})
    print("| Batch, layers | knok-lab, µs | JAX jit, µs | Ratio | PyTorch, µs | Ratio |")
    print("| --- | --: | --: | --: | --: | --: |")
    for sizes in ((128, 784, 256), (32, 64, 64), (100, 300, 100), (512, 784, 1024)):
        first, *others = contenders.prepare(*sizes).values()
        kl.assert_close(others, [first] * 2, rtol=1e-5)
        ours, *peers = contenders.seconds().values()
        cells = " | ".join(f"{seconds * 1e6:,.0f} | {seconds / ours:.2f}" for seconds in peers)
        print("| {}, {}-{}-10".format(*sizes), f"| {ours * 1e6:,.0f} | {cells} |")
    step, resident = with_knok_lab(128, 784, 256), []
    for count in (100, 10_000):
        for _ in range(count):
            step()
        resident.append(psutil.Process().memory_info().rss / 2**20)
    print("\nMemory before and after 10,000 steps: {:.1f} and {:.1f} MiB".format(*resident))
