"""Tiny networks with random weights, which mix dtypes where the real ones do."""

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, LENGTH, WORDS = 16, 2, 6, 20


def split_heads(x):
    return x.view(*x.shape[:2], HEADS, -1).transpose(1, 2)


def join_heads(x):
    return x.transpose(1, 2).contiguous().flatten(2)


class RmsNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(WIDTH) + 0.5)

    def forward(self, x):
        wide = x.float()
        wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
        return self.weight * wide.to(x.dtype)


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.norms = nn.ModuleList(RmsNorm() for _ in range(3))
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out, self.gate, self.up, self.down = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        frequencies = 100.0 ** -torch.linspace(0, 1, WIDTH // HEADS // 2)
        self.register_buffer("frequencies", frequencies, persistent=False)

    def forward(self, ids):
        x = self.embedding(ids)
        positions = torch.arange(ids.shape[1])
        with torch.autocast("cpu", enabled=False):
            angles = positions[:, None].float() @ self.frequencies[None].float()
            angles = torch.cat([angles, angles], -1)
            cos, sin = angles.cos(), angles.sin()

        def rotate(h):
            low, high = h.chunk(2, -1)
            return h * cos.to(x.dtype) + torch.cat([-high, low], -1) * sin.to(x.dtype)

        q, k, v = map(split_heads, self.qkv(self.norms[0](x)).split(WIDTH, -1))
        scores = rotate(q) @ rotate(k).transpose(2, 3) * q.shape[-1] ** -0.5
        scores = scores.masked_fill(positions[:, None] < positions, -1e4)
        weights = scores.softmax(-1, dtype=torch.float32).to(v.dtype)
        x = x + self.out(join_heads(weights @ v))
        h = self.norms[1](x)
        x = x + self.down(functional.silu(self.gate(h)) * self.up(h))
        return self.head(self.norms[2](x))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH), nn.Dropout()
        )

    def forward(self, x, mask=None):
        q, k, v = (split_heads(linear(x)) for linear in (self.q, self.k, self.v))
        attended = functional.scaled_dot_product_attention(q, k, v, mask)
        x = self.norms[0](x + self.out(join_heads(attended)))
        return self.norms[1](x + self.mlp(x))


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(WORDS, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.register_buffer("position_ids", torch.arange(LENGTH, dtype=torch.int32)[None])
        self.encoder = Encoder()
        self.pooler = nn.Linear(WIDTH, WIDTH)

    def forward(self, ids):
        x = self.words(ids) + self.positions(self.position_ids[:, : ids.shape[1]])
        mask = (1.0 - ids[:, None, None].to(x.dtype).clamp(max=1)) * -1e4
        return self.pooler(self.encoder(x, mask)[:, 0]).tanh()


class Vit(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, 4, stride=4)
        self.token = nn.Parameter(torch.randn(1, 1, WIDTH))
        self.positions = nn.Parameter(torch.randn(1, 5, WIDTH))
        self.encoder = Encoder()

    def forward(self, image):
        patches = self.patches(image).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(image.shape[0], -1, -1), patches], 1)
        return self.encoder(x + self.positions)


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()

        def layer(channels):
            norm = nn.BatchNorm2d(8)
            norm.running_mean.normal_()
            return nn.Sequential(nn.Conv2d(channels, 8, 3, padding=1, bias=False), norm)

        self.stem = nn.Sequential(layer(3), nn.ReLU(inplace=True), nn.MaxPool2d(2))
        self.block = nn.Sequential(layer(8), nn.ReLU(inplace=True), layer(8))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))

    def forward(self, image):
        x = self.stem(image)
        y = self.block(x)
        y += x
        return self.head(y.relu_())


class Autocast(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *inputs):
        with torch.autocast("cpu", torch.bfloat16):
            return self.inner(*inputs)


NETWORKS = {"llama": Llama, "bert": Bert, "vit": Vit, "resnet": ResNet}


def network(name, precision="f32"):
    """A network in `f32`, in `bf16` or under `autocast`, and an input for it."""
    torch.manual_seed(0)
    model = NETWORKS[name]().eval()
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    if name in ("llama", "bert"):
        example = torch.randint(WORDS, (2, LENGTH), dtype=torch.int32)
    else:
        example = torch.randn(2, 3, 8, 8, dtype=dtype)
    return Autocast(model) if precision == "autocast" else model.to(dtype), example
