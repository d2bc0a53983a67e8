"""A ResNet, a BERT and a Llama as PyTorch's users have them, each with its loss and a batch."""

import torch
import transformers
from torch import nn


class Block(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(before, after, 3, stride, 1, bias=False)
        self.bn1, self.relu = nn.BatchNorm2d(after), nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(after)
        self.downsample = nn.Identity()
        if stride > 1:
            narrow = nn.Conv2d(before, after, 1, stride, bias=False)
            self.downsample = nn.Sequential(narrow, nn.BatchNorm2d(after))

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += self.downsample(x)
        return self.relu(y)


class ResNet(nn.Module):
    def __init__(self, widths, depth):
        super().__init__()
        layers = [
            nn.Conv2d(3, widths[0], 3, 1, 1, bias=False),
            nn.BatchNorm2d(widths[0]),
            nn.ReLU(),
        ]
        for before, after in zip([widths[0], *widths], widths, strict=False):
            layers.append(Block(before, after, 1 + (after > before)))
            layers += [Block(after, after, 1) for _ in range(depth - 1)]
        self.layers = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1))
        self.fc = nn.Linear(widths[-1], 10)

    def forward(self, images, labels):
        return nn.functional.cross_entropy(self.fc(self.layers(images).flatten(1)), labels)


class Loss(nn.Module):
    """Of a Hugging Face model."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, mask, labels):
        return self.model(input_ids=tokens, attention_mask=mask, labels=labels).loss


def text(batch, length, words):
    tokens = torch.randint(1, words, (batch, length))
    mask = torch.arange(length) < torch.randint(length // 2, length + 1, (batch, 1))
    return tokens * mask, mask.long()


def resnet(widths=(16, 32, 64), depth=3, batch=32, side=32):
    """By default, ResNet-20 on CIFAR's sizes."""
    return ResNet(widths, depth), (torch.randn(batch, 3, side, side), torch.randint(10, (batch,)))


def bert(width=256, layers=4, words=8192, batch=8, length=64):
    """Without dropout, so that losses can be compared."""
    config = transformers.BertConfig(
        vocab_size=words,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=4,
        intermediate_size=4 * width,
        max_position_embeddings=length,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
    )
    model = transformers.BertForSequenceClassification(config)
    return Loss(model), (*text(batch, length, words), torch.randint(2, (batch,)))


def llama(width=256, layers=4, words=2048, batch=4, length=128):
    config = transformers.LlamaConfig(
        vocab_size=words,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=2,
        intermediate_size=width * 11 // 4,
        tie_word_embeddings=True,
        use_cache=False,
    )
    tokens, mask = text(batch, length, words)
    labels = tokens.masked_fill(mask == 0, -100)
    return Loss(transformers.LlamaForCausalLM(config)), (tokens, mask, labels)


MODELS = {"resnet": resnet, "bert": bert, "llama": llama}
