"""Modules that between them use the converters, each with example inputs. This needs PyTorch."""

import torch
import transformers
from torch import nn
from torch.nn import functional as F

from bench import torch_models

CASES = {}


def case(make):
    CASES[make.__name__] = make
    return make


class Of(nn.Module):
    """A function of this module and the inputs."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, nn.Module | nn.Parameter):
                setattr(self, name, part)
            else:
                self.register_buffer(name, part)

    def forward(self, x, y=None):
        return self.function(self, x) if y is None else self.function(self, x, y)


def weight(*shape):
    return nn.Parameter(torch.randn(*shape))


def of_weighted(function, *shape):
    """The operand is scaled by a parameter, so that its gradient is checked too."""
    return Of(lambda m, x: function(x * m.w), w=weight(*shape[1:])), (torch.randn(*shape),)


@case
def resnet():
    return torch_models.resnet((4, 6), 1, 4, 8)


@case
def bert():
    return torch_models.bert(8, 1, 20, 3, 6)


@case
def llama():
    return torch_models.llama(16, 1, 20, 3, 6)


@case
def gpt2():
    rates = {
        "resid_pdrop": 0,
        "embd_pdrop": 0,
        "attn_pdrop": 0,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    config = transformers.GPT2Config(
        vocab_size=20, n_positions=8, n_embd=8, n_layer=1, n_head=2, use_cache=False, **rates
    )
    tokens, mask = torch_models.text(3, 6, 20)
    return torch_models.Loss(transformers.GPT2LMHeadModel(config)), (tokens, mask, tokens.clone())


@case
def vit():
    sizes = {"hidden_size": 8, "intermediate_size": 12, "image_size": 8, "patch_size": 4}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    return transformers.ViTForImageClassification(config), (torch.randn(3, 3, 8, 8),)


@case
def convnext():
    config = transformers.ConvNextConfig(num_stages=2, hidden_sizes=[4, 6], depths=[1, 1])
    return transformers.ConvNextForImageClassification(config), (torch.randn(3, 3, 16, 16),)


@case
def swin():
    sizes = {"image_size": 16, "patch_size": 2, "embed_dim": 4, "window_size": 2}
    config = transformers.SwinConfig(depths=[2, 1], num_heads=[1, 2], drop_path_rate=0, **sizes)
    return transformers.SwinForImageClassification(config), (torch.randn(3, 3, 16, 16),)


@case
def t5():
    sizes = {"vocab_size": 20, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        dropout_rate=0, use_cache=False, decoder_start_token_id=0, **sizes
    )
    tokens, mask = torch_models.text(3, 6, 20)
    model = transformers.T5ForConditionalGeneration(config)
    return torch_models.Loss(model), (tokens, mask, tokens.clone())


@case
def mobilenet():
    def forward(m, x):
        x = m.body(x)
        return m.head(torch.cat([x * m.squeeze(x), F.relu6(x)], 1))

    body = nn.Sequential(
        nn.Conv2d(3, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4, momentum=0.01), nn.Hardswish(True),
        nn.Conv2d(4, 8, 3, padding="same", groups=4), nn.SiLU(True), nn.Conv2d(8, 4, 1, groups=2),
    )  # fmt: skip
    squeeze = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(4, 4, 1), nn.Hardsigmoid())
    head = nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.Flatten(), nn.Linear(72, 3))
    return Of(forward, body=body, squeeze=squeeze, head=head), (torch.randn(3, 3, 9, 9),)


@case
def encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 12, 0, batch_first=True)
    stack = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)  # whose layers start equal
    padding = torch.arange(5) >= torch.tensor([[5], [3], [4]])
    module = Of(lambda m, x, y: m.stack(x, src_key_padding_mask=y), stack=stack)
    return module, (torch.randn(3, 5, 8), padding)


@case
def attention():
    def forward(m, x):
        x, mask = x.transpose(0, 1), nn.Transformer.generate_square_subsequent_mask(5)
        return *m.heads(x, x[..., :4], x[..., 2:], attn_mask=mask), m.decoder(x, x, mask)

    heads = nn.MultiheadAttention(8, 2, add_bias_kv=True, kdim=4, vdim=6)
    decoder = nn.TransformerDecoderLayer(8, 2, 8, 0, "gelu", norm_first=True)
    return Of(forward, heads=heads, decoder=decoder), (torch.randn(3, 5, 8),)


@case
def recurrent():
    def forward(m, x):
        y, (h, c) = m.lstm(x)
        return h, c, *m.gru(y), *m.rnn(y), *m.cell(x[:, 0]), m.gated(x[:, 1])

    parts = {
        "lstm": nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True, proj_size=2),
        "gru": nn.GRU(4, 3, batch_first=True),
        "rnn": nn.RNN(4, 2, bias=False, batch_first=True),
        "cell": nn.LSTMCell(3, 2),
        "gated": nn.GRUCell(3, 2),
    }
    return Of(forward, **parts), (torch.randn(3, 4, 3),)


@case
def in_place():
    def forward(m, x):
        y = x * m.w
        row, flat, copied = y[:, 1], y.view(-1), y.transpose(1, 2).reshape(-1, 12)
        y[:, :, ::2] *= 2
        row.add_(1).clamp_(min=0)
        y.transpose(1, 2)[:, 0] = x[:, :, 1]
        y.narrow(2, 2, 2).sub_(x[..., :2])
        y[y > 1] = 0.5
        copied.zero_()
        y.contiguous().mul_(3)
        y.double().mul_(5)
        y[:, 1:, 1:].diagonal(0, 1, 2).fill_(7)
        with torch.no_grad():
            m.average.mul_(0.9).add_(x.mean(0), alpha=0.1)
            m.counts[1] += 1
        return y - m.average, row, flat, copied, m.counts * 2

    buffers = {"average": torch.zeros(3, 4), "counts": torch.zeros(2, dtype=torch.int64)}
    return Of(forward, w=weight(3, 4), **buffers), (torch.randn(3, 3, 4),)


@case
def untracked():
    def forward(x):
        y = x + 1
        with torch.no_grad():
            scale = y.abs().sum()
            y.mul_(3)
        y.detach()[:, 0] = 2
        F.dropout(y, training=False).add_(1)
        return y / scale

    return of_weighted(forward, 3, 4)


@case
def promotion():
    def forward(m, x, y):
        small, flag = y.to(torch.uint8), y > 0
        return (
            x * m.w + y, y / 2, y * 0.5, y // -3, y % -3, torch.fmod(y, 3), small + y.to(torch.int8),
            torch.div(y, 3, rounding_mode="trunc"), x + x.double().sum(), y < 1.5, flag + flag,
            flag * x, flag.sum(), flag.cumsum(1), small + 200, y.sqrt().nan_to_num(), y**2,
            torch.where(flag, y, 0.5), torch.cat([x, y]), ~flag ^ (x > 0), y & 6, x.half() == 0.1,
            y.clamp(-1.5, 2), x.int(), 2**x, 1 - y, y.float().mean(), x.masked_fill(flag, -1e9),
        )  # fmt: skip

    return Of(forward, w=weight(4)), (torch.randn(3, 4), torch.randint(-9, 9, (3, 4)))


@case
def activations():
    names = (
        "elu celu selu gelu mish softplus softsign leaky_relu hardtanh logsigmoid glu tanhshrink"
    )
    plain = (
        "abs atan asinh ceil cos erf erfc exp expm1 floor frac round sign sinh square trunc exp2"
    )

    def forward(x):
        return (
            *[getattr(F, name)(x) for name in names.split()],
            *[getattr(torch, name)(x) for name in plain.split()],
            F.gelu(x, approximate="tanh"), F.threshold(x, 0.1, 2), F.prelu(x, x[0].abs()),
            (x.abs() + 1).log2(), x.clamp(min=0), torch.maximum(x, x.flip(1)), torch.atan2(x, x + 1),
            torch.lerp(x, x * x, 0.3), torch.addcmul(x, x, x, value=2), x.isinf(), x.softmax(0),
        )  # fmt: skip

    return of_weighted(forward, 3, 4)


@case
def arrays():
    def forward(x):
        rows, first = torch.tensor([2, 0, -2]), x.argmax(1, keepdim=True)
        put = x.clone()
        put[:, rows[:2], 1:3] = x[:, :2, :2] * 2
        return (
            x[:, rows], x[:, rows, rows], x[..., None][:, rows, :, rows * 0], x.gather(1, first), put,
            x.scatter(1, first, 0.5), x.scatter_add(1, first, x[:, :1]), x.index_select(2, rows.abs()),
            x.index_add(1, rows.abs(), x[:, :3]), x.roll((1, -2), (1, 2)), x.repeat(2, 1, 1, 2),
            x.repeat_interleave(2, 1), x.tril(), x.triu(1), x.movedim(0, -1), x.unfold(2, 2, 2),
            *x.split(3, 2), *x.unbind(1), torch.stack([x, x], -1), x.narrow(2, -3, 2), x.mT,
            x.unflatten(1, (2, -1)), x[:, :1].squeeze(1), F.pad(x, (1, -1, 0, 2), value=3),
            *[F.pad(x, (2, 1), mode) for mode in ("reflect", "replicate", "circular")],
            F.one_hot(first, 4), torch.arange(1, 2, 0.25), torch.linspace(0, 1, 4), torch.eye(2, 3),
            x.new_full((2,), 3), x[x > 0], x.diff(),
        )  # fmt: skip

    return of_weighted(forward, 3, 4, 5)


@case
def helpers():
    def forward(x):
        return (
            F.unfold(x, 2, 2, 1), F.adaptive_max_pool2d(x, 2), F.channel_shuffle(x, 2), torch.cdist(x, x + 1),
            torch.linalg.norm(x, dim=1), *torch.meshgrid(x[0, 0, 0], x[0, 1, 1, :2], indexing="xy"),
            torch.take_along_dim(x, x.argmax(2, True)[:1], 2), *x.tensor_split(3, 1), x[0, 0].diag(1),
            x[0, 0, 0].diag(-1), torch.hstack([x, x]), torch.vstack([x, x]), F.pairwise_distance(x, x * x),
            torch.logaddexp(x, x * 2), x.count_nonzero(1), F.hardshrink(x), F.softshrink(x), x[0, 0].trace(),
            x.logit(0.1), *torch.where(x > 0), x.masked_scatter(x > 0, x.flip(1)),
            torch.isin(x.long(), torch.tensor([1, 2])), torch.bucketize(x, torch.tensor([0.0, 1])),
        )  # fmt: skip

    return of_weighted(forward, 3, 4, 3, 3)


@case
def reductions():
    def forward(x):
        return (
            x.sum((0, 2)), x.mean(-1, True), x.prod(1), x.amax((1, 2)), x.min(), *x.max(1), x.argmin(),
            x.var(1), x.std(), x.var(2, False, True), *torch.var_mean(x, 1, correction=2),
            x.logsumexp(1), x.norm(dim=1), x.norm(1), F.normalize(x), (x > 0).any(1), (x > 0).all(),
            x.cumsum(1), *x.sort(1, True), *x.topk(2), x.argsort(), F.cosine_similarity(x, x + 1),
            x @ x[0, 0], x[0, :, 0] @ x, torch.baddbmm(x[..., :1], x, x.mT, beta=2, alpha=3),
            torch.einsum("bij, bkj -> bik", x, x), torch.outer(x[0, 0], x[0, 1]),
        )  # fmt: skip

    return of_weighted(forward, 3, 4, 5)


@case
def images():
    def forward(m, x):
        x = m.up(x)
        return (
            F.avg_pool2d(x, 3, 2, 1, True), F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            *F.max_pool2d(x, 2, ceil_mode=True, return_indices=True), F.adaptive_avg_pool2d(x, (3, 4)),
            F.interpolate(x, scale_factor=1.5), F.interpolate(x, (4, 9), mode="bilinear"),
            F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True),
            F.interpolate(x, (9, 5), mode="bicubic"), F.interpolate(x, (5, 5), mode="nearest-exact"),
            F.pixel_unshuffle(F.pixel_shuffle(x, 2), 2), m.line(x.flatten(2)), m.volume(x[:, None]),
        )  # fmt: skip

    line = nn.Sequential(nn.Conv1d(4, 2, 4, padding="same", dilation=3), nn.MaxPool1d(3))
    parts = {"up": nn.ConvTranspose2d(2, 4, 3, 2, 1, 1, 2), "volume": nn.Conv3d(1, 2, 2, padding=1)}
    return Of(forward, line=line, **parts), (torch.randn(3, 2, 3, 4),)


@case
def norms():
    layers = nn.ModuleList([
        nn.GroupNorm(2, 4), nn.InstanceNorm1d(4, affine=True, track_running_stats=True),
        nn.BatchNorm1d(4), nn.BatchNorm1d(4, track_running_stats=False), nn.BatchNorm1d(4).eval(),
        nn.utils.parametrizations.spectral_norm(nn.Linear(5, 3)),
        nn.RMSNorm(5), nn.LayerNorm([4, 5]), nn.utils.parametrizations.weight_norm(nn.Linear(5, 2)),
    ])  # fmt: skip

    def forward(m, x):
        x = x * m.w
        return *[layer(x) for layer in m.layers], m.layers[2](x[..., 0])

    return Of(forward, layers=layers, w=weight(4, 5)), (torch.randn(3, 4, 5),)


@case
def losses():
    def forward(m, x, y):
        x, soft, shares = x * m.w, x.softmax(1), torch.tensor([1, 2, 0.5, 3])
        return (
            F.cross_entropy(x, y, shares, ignore_index=1, label_smoothing=0.1),
            F.cross_entropy(x, y, reduction="none"), F.cross_entropy(x, soft, label_smoothing=0.2),
            F.nll_loss(x.log_softmax(1), y, shares), F.mse_loss(x, soft), F.l1_loss(x, soft),
            F.smooth_l1_loss(x, soft, beta=0.5), F.huber_loss(x, soft, "sum", 0.7),
            F.binary_cross_entropy(x.sigmoid(), soft), F.kl_div(x, soft, reduction="batchmean"),
            F.binary_cross_entropy_with_logits(x, soft, pos_weight=shares[:2]),
        )  # fmt: skip

    return Of(forward, w=weight(4, 2)), (torch.randn(3, 4, 2), torch.randint(4, (3, 2)))


@case
def branches():
    def forward(m, x):
        return {
            "picked": torch.cond(x.sum() > 0, torch.sin, lambda x: x * x, (m.linear(x),)),
            "x": x * 2,
        }

    return Of(forward, linear=nn.Linear(2, 2)), (torch.randn(3, 2),)


@case
def tied():
    words, head = nn.Embedding(6, 4, padding_idx=0), nn.Linear(4, 6)
    head.weight, head.bias.requires_grad = words.weight, False
    module = Of(lambda m, x: m.head(m.words(x).tanh()), words=words, head=head)
    return module, (torch.tensor([[0, 1], [2, 1], [5, 0]]),)
