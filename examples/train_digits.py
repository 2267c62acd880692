"""Train a small convolutional network on scikit-learn's 8x8 digits, with PyCUDA and cuDNN alone."""

import numpy as np
import pycuda.autoinit  # noqa: F401
from pycuda import gpuarray, tools
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import cudnn_ffi as cudnn

EPOCHS, BATCH, MOMENTUM, DROPOUT = 10, 64, 0.9, 0.25

rng = np.random.default_rng(0)
pool = tools.DeviceMemoryPool()  # results come from the allocator of their input


def upload(values):
    return gpuarray.to_gpu(np.ascontiguousarray(values, np.float32), pool.allocate)


class Parameter:
    """An array that is trained by gradient descent with momentum."""

    def __init__(self, values):
        self.value, self.velocity = upload(values), upload(np.zeros_like(values))

    def descend(self, gradient, rate):
        cudnn.add(self.velocity, gradient, alpha=MOMENTUM, out=self.velocity)
        cudnn.add(self.value, self.velocity, beta=-rate, out=self.value)


class Conv:
    def __init__(self, channels, filters, window, padding=0):
        deviation = (channels * window**2) ** -0.5
        self.w = Parameter(rng.normal(0, deviation, (filters, channels, window, window)))
        self.padding = padding

    def forward(self, x, training):
        self.x = x
        return cudnn.conv(x, self.w.value, padding=self.padding)

    def backward(self, dy, rate):
        w = self.w.value
        dx = cudnn.conv_backward_data(dy, w, self.x.shape, padding=self.padding)
        self.w.descend(cudnn.conv_backward_weights(dy, self.x, w.shape, padding=self.padding), rate)
        return dx


class BatchNormRelu:
    def __init__(self, channels):
        self.scale, self.bias = Parameter(np.ones(channels)), Parameter(np.zeros(channels))
        self.running = upload(np.zeros(channels)), upload(np.ones(channels))

    def forward(self, x, training):
        self.inputs = x, self.scale.value, self.bias.value
        self.results = cudnn.batch_norm(
            *self.inputs, *self.running, training=training, activation="relu"
        )
        return self.results.y if training else self.results

    def backward(self, dy, rate):
        gradients = cudnn.batch_norm_backward(dy, *self.inputs, *self.results, activation="relu")
        self.scale.descend(gradients.dscale, rate)
        self.bias.descend(gradients.dbias, rate)
        return gradients.dx


class MaxPool:
    def forward(self, x, training):
        self.x, self.y = x, cudnn.max_pool(x, 2)
        return self.y

    def backward(self, dy, rate):
        return cudnn.max_pool_backward(dy, self.x, self.y, 2)


class Dropout:
    def __init__(self):
        self.state = cudnn.dropout_state(seed=0)

    def forward(self, x, training):
        if not training:
            return x
        self.results = cudnn.dropout(x, self.state, DROPOUT)
        return self.results.y

    def backward(self, dy, rate):
        return cudnn.dropout_backward(dy, *self.results, DROPOUT)


layers = [
    *(Conv(1, 32, 3, padding=1), BatchNormRelu(32), Conv(32, 64, 3, padding=1), BatchNormRelu(64)),
    *(MaxPool(), Dropout(), Conv(64, 10, 4)),  # the last filter covers the whole image
]


def logits_of(x, training):
    for layer in layers:
        x = layer.forward(x, training)
    return x


def train(x, one_hot, rate):
    # The gradient of the mean cross-entropy with respect to the logits.
    probabilities = cudnn.softmax(logits_of(x, training=True), axis=1)
    dy = cudnn.add(probabilities, one_hot, alpha=1 / BATCH, beta=-1 / BATCH)
    for layer in reversed(layers):
        dy = layer.backward(dy, rate)


digits = load_digits()
images, held_out_images, labels, held_out_labels = train_test_split(
    digits.images[:, None] / 16, digits.target, stratify=digits.target, random_state=0
)
held_out = upload(held_out_images)

for epoch in range(EPOCHS):
    order = rng.permutation(len(images))
    x, one_hot = upload(images[order]), upload(np.eye(10)[labels[order], :, None, None])
    for start in range(0, len(images) - BATCH + 1, BATCH):
        batch = slice(start, start + BATCH)
        train(x[batch], one_hot[batch], rate=0.03 * (1 - epoch / EPOCHS))
    best = cudnn.reduce(logits_of(held_out, training=False), "max", (1, 2, 3), indices=True)
    accuracy = np.mean(best.indices.get() == held_out_labels)
    print(f"epoch {epoch + 1}: accuracy on {len(held_out_labels)} held-out images {accuracy:.1%}")
