"""VGG-16, the ResNets and MobileNetV2, making the calls that torchvision's definitions make."""

import torch
from torch import nn


def convolution(channels, filters, kernel, stride=1, groups=1, activation=nn.ReLU):
    conv = nn.Conv2d(channels, filters, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(filters), *([activation(inplace=True)] if activation else [])]


class Residual(nn.Module):
    def __init__(self, body, shortcut=(), end=()):
        super().__init__()
        self.body, self.shortcut, self.end = (
            nn.Sequential(*each) for each in (body, shortcut, end)
        )

    def forward(self, x):
        out = self.body(x)
        out += self.shortcut(x)
        return self.end(out)


def classifier(layers, channels):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def vgg16():
    layers, channels = [], 3
    for filters, count in (64, 2), (128, 2), (256, 3), (512, 3), (512, 3):
        for _ in range(count):
            layers += nn.Conv2d(channels, filters, 3, padding=1), nn.ReLU(inplace=True)
            channels = filters
        layers.append(nn.MaxPool2d(2))
    layers += nn.AdaptiveAvgPool2d(7), nn.Flatten()
    for inputs in 512 * 7 * 7, 4096:
        layers += nn.Linear(inputs, 4096), nn.ReLU(inplace=True), nn.Dropout()
    return nn.Sequential(*layers, nn.Linear(4096, 1000))


def resnet(counts, has_bottlenecks=False):
    layers, channels = [*convolution(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for stage, count in enumerate(counts):
        for block in range(count):
            width, stride = 64 << stage, 2 if stage and not block else 1
            if has_bottlenecks:
                body = convolution(channels, width, 1) + convolution(width, width, 3, stride)
                filters, kernel = 4 * width, 1
            else:
                body, filters, kernel = convolution(channels, width, 3, stride), width, 3
            body += convolution(width, filters, kernel, activation=None)
            shortcut = []
            if filters != channels:
                shortcut = convolution(channels, filters, 1, stride, activation=None)
            layers.append(Residual(body, shortcut, [nn.ReLU(inplace=True)]))
            channels = filters
    return classifier(layers, channels)


def mobilenet_v2():
    layers, channels = convolution(3, 32, 3, 2, activation=nn.ReLU6), 32
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for filters, count, stride in stages:
        for block in range(count):
            width = channels if filters == 16 else 6 * channels
            body = [] if filters == 16 else convolution(channels, width, 1, activation=nn.ReLU6)
            body += convolution(width, width, 3, 1 if block else stride, width, nn.ReLU6)
            body += convolution(width, filters, 1, activation=None)
            layers += [Residual(body)] if block else body
            channels = filters
    return classifier(layers + convolution(channels, 1280, 1, activation=nn.ReLU6), 1280)


def build(name):
    """In evaluation mode, with seeded weights that keep activations at a steady size."""
    torch.manual_seed(0)
    model = NETWORKS[name]()
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
    return model.eval()


NETWORKS = {
    "VGG-16": vgg16,
    "ResNet-18": lambda: resnet([2, 2, 2, 2]),
    "ResNet-34": lambda: resnet([3, 4, 6, 3]),
    "ResNet-50": lambda: resnet([3, 4, 6, 3], has_bottlenecks=True),
    "MobileNetV2": mobilenet_v2,
}
