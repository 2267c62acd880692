"""Train a small convolutional network on scikit-learn's 8x8 digits, with PyCUDA and cuDNN alone."""

import numpy as np
import pycuda.autoinit  # noqa: F401
from pycuda import gpuarray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import cudnn_ffi as cudnn

EPOCHS, BATCH, MOMENTUM, DROPOUT = 10, 64, 0.9, 0.25

rng = np.random.default_rng(0)


def upload(values, dtype=np.float32):
    return gpuarray.to_gpu(np.ascontiguousarray(values, dtype))


shapes = {"w0": (32, 1, 3, 3), "w1": (64, 32, 3, 3), "w2": (10, 64 * 4 * 4)}
weights = {name: rng.normal(0, np.prod(s[1:]) ** -0.5, s) for name, s in shapes.items()}
running = {}
for layer, channels in enumerate((32, 64)):
    weights |= {f"scale{layer}": np.ones(channels), f"bias{layer}": np.zeros(channels)}
    running |= {f"mean{layer}": np.zeros(channels), f"var{layer}": np.ones(channels)}
model = {name: upload(values) for name, values in (weights | running).items()}
trainer = {f"v_{name}": upload(0 * values) for name, values in weights.items()}  # velocities
trainer["dropout"] = cudnn.dropout_state(seed=0)


def logits_of(at, training):
    x = at["x"]
    for layer in range(2):
        norm = (at[f"{name}{layer}"] for name in ("scale", "bias", "mean", "var"))
        x = cudnn.conv(x, at[f"w{layer}"], padding=1)
        x = cudnn.batch_norm(x, *norm, training=training, activation="relu")
        x = x.y if training else x
    x = cudnn.max_pool(x, 2)
    x = cudnn.dropout(x, at["dropout"], DROPOUT).y if training else x
    return x.reshape(x.shape[0], -1) @ at["w2"].transpose()


def training_step(**arrays):
    """Gradient descent with momentum, bound to these arrays."""
    graph, updates = cudnn.Graph(), {}
    at, rate = {name: graph.input(name, a) for name, a in arrays.items()}, graph.scalar("rate")
    loss = cudnn.cross_entropy(logits_of(at, training=True), at["labels"])
    gradients = graph.gradients(loss, [at[name] for name in weights])
    for name, gradient in zip(weights, gradients, strict=True):
        velocity = updates[f"v_{name}"] = MOMENTUM * at[f"v_{name}"] + gradient
        updates[name] = at[name] - rate * velocity
    return graph.plan(loss, updates=updates).bind(**arrays)


def evaluation(**arrays):
    graph = cudnn.Graph()
    at = {name: graph.input(name, a) for name, a in arrays.items()}
    return graph.plan(logits_of(at, training=False)).bind(**arrays)


digits = load_digits()
images, held_out_images, labels, held_out_labels = train_test_split(
    digits.images[:, None] / 16, digits.target, stratify=digits.target, random_state=0
)
x, y = upload(images[:BATCH]), upload(labels[:BATCH], np.int32)
step = training_step(x=x, labels=y, **model, **trainer)
evaluate = evaluation(x=upload(held_out_images), **model)

for epoch in range(EPOCHS):
    for batch in rng.permutation(len(images))[len(images) % BATCH :].reshape(-1, BATCH):
        x.set(images[batch].astype(np.float32))
        y.set(labels[batch].astype(np.int32))
        step(rate=0.03 * (1 - epoch / EPOCHS))
    accuracy = np.mean(evaluate().get().argmax(1) == held_out_labels)
    print(f"epoch {epoch + 1}: accuracy on {len(held_out_labels)} held-out images {accuracy:.1%}")
