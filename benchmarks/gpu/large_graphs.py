"""Graphs at sizes where a GPU's threads can race, or its grid can run out. Each is a cell."""

LARGE_GRAPHS = {
    "long reductions": """
def g(x: f32[10_000_019], ids: i32[3_000_001]):
    return x.sum(), x.max(), x.argmax(), (x < 9).all(), ids.sum(), x @ x, ids.cumsum(), x[ids]""",
    "reductions of each axis": """
def g(x: f32[70_001, 33], y: f64[3, 300_007], z: f16[513, 1025]):
    return x.sum(0), x.sum(1), x.argmin(0), y.var(1), y.max(0), z.mean(1), z.T @ z""",
    "reductions of short rows": """
def g(x: f32[16, 7, 6], y: f32[5, 32, 7], z: f16[8, 29, 28], n: i32[64, 4, 10]):
    of_slices = [f(t[:, 1:]) for t in (x, z, n) for f in (sum, max, min)]
    return *of_slices, y[..., 1:].sum((1, 2)), y[..., 1:].min((1, 2)), x.sum((0, 2))""",
    "negative offsets": """
def g(x: f32[46, 256], y: i64[45]):
    return x[::-1, ::-3], pad(x, 1) * 2, x.astype(i64) + pad(y, (1, 0))[:, None]""",
    "many small matrices": """
def g(a: f32[70_001, 3, 5], b: f32[70_001, 5, 2]):
    return a @ b, softmax(a), a.mT + 1""",
    "tall and wide": """
def g(a: f32[2_200_001, 3], b: f32[3, 5]):
    return a @ b, b.T @ a.T, a.T @ a, layer_norm(a)""",
    "products of each type": """
def g(a: f32[256, 512], b: f32[512, 384]):
    rounded = [(t, (a * 9).astype(t), (b * 9).astype(t)) for t in (f16, bf16, f64, i8, i32)]
    return a @ b, a[:255, :509] @ b[:509, :383], a[0] @ b, *(x @ y for _, x, y in rounded)""",
    "scatters with repeats": """
def g(x: f32[100, 64], rows: f32[300, 64], ids: i32[300]):
    return x.at[ids % 100].add(rows), x.at[ids % 100].set(rows), x[ids % 100]""",
    "encoder": """
def g(x: f32[79, 512], qkv: f32[512, 1536], up: f32[512, 2048]):
    for _ in range(2):
        q, k, v = (layer_norm(x) @ qkv / 22).reshape(-1, 3, 8, 64).transpose(1, 2, 0, 3)
        x = x + attention(q, k, v).swapaxes(0, 1).reshape(79, 512)
        x = x + gelu(layer_norm(x) @ up / 22) @ up.T / 45
    return x""",
    "gradient of a CNN": """
def loss(first: f32[3, 3, 3, 32], second: f32[3, 3, 32, 64], images: f32[16, 28, 28, 3]):
    h = avg_pool2d(tanh(conv2d(images, first / 5, padding="same")), 2)
    return mean(log_softmax(conv2d(h, second / 17, stride=2))[..., 0])
g = value_and_grad(loss, wrt=(0, 1))""",
    "long loop": """
def g(h: f32[8, 64], w: f32[64, 64], xs: f32[2000, 8, 64]):
    return scan(lambda h, x: (new := tanh(h @ w / 16 + x), new.sum()), h, xs)""",
}
