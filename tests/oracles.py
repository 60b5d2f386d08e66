"""Network ops written with NumPy and SciPy alone, sharing nothing with knok-lab."""

import numpy as np
from scipy import special


def conv2d(x, kernel, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    x = np.pad(x, ((0, 0), *padding, (0, 0)))
    rows, columns, channels, features = kernel.shape
    height = (x.shape[1] - (rows - 1) * dilation[0] - 1) // stride[0] + 1
    width = (x.shape[2] - (columns - 1) * dilation[1] - 1) // stride[1] + 1
    result = np.zeros((len(x), height, width, features), x.dtype)
    for i, j, feature in np.ndindex(height, width, features):
        first = feature // (features // groups) * channels
        patch = x[:, i * stride[0] :: dilation[0], j * stride[1] :: dilation[1]]
        patch = patch[:, :rows, :columns, first : first + channels]
        result[:, i, j, feature] = (patch * kernel[..., feature]).sum((1, 2, 3))
    return result


def pool(reduce, x, window, stride, padding=0, fill=0):
    x = np.pad(x, ((0, 0), (padding,) * 2, (padding,) * 2, (0, 0)), constant_values=fill)
    rows, columns = (range(0, x.shape[1 + a] - window[a] + 1, stride[a]) for a in (0, 1))
    cells = [
        [reduce(x[:, i : i + window[0], j : j + window[1]], (1, 2)) for j in columns] for i in rows
    ]
    return np.array(cells).transpose(2, 0, 1, 3)


def layer_norm(x, weight=1, bias=0, axis=-1, eps=1e-5):
    centred = x - x.mean(axis, keepdims=True)
    return centred / np.sqrt(x.var(axis, keepdims=True) + eps) * weight + bias


def attention(q, k, v, bias=0, scale=None):
    scores = q @ np.swapaxes(k, -1, -2) * (scale or 1 / np.sqrt(q.shape[-1]))
    return special.softmax(scores + bias, -1) @ v


def causal(queries, keys):
    return np.triu(np.full((queries, keys), -np.inf), 1)


def gelu(x):
    return x * special.ndtr(x)


def losses(logits, labels):
    return -np.take_along_axis(special.log_softmax(logits, -1), labels[..., None], -1)[..., 0]


def updated(x, key, values, add=False):
    x = x.copy()
    if add:
        np.add.at(x, key, values)
    else:
        x[key] = values
    return x


def recurrence(h, xs, w, reverse):
    outputs = np.empty_like(xs)
    for step in range(len(xs))[:: -1 if reverse else 1]:
        h, outputs[step] = np.tanh(h @ w + xs[step]), h * xs[step]
    return outputs


def running_update(x):
    y = x.copy()
    for i in range(1, len(x)):
        y[i] += y[i - 1] * x[i]
    return y
