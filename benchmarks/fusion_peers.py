"""The models that the fusion detector is compared with. All read its windows, and none is tuned on a test row."""

from dataclasses import replace
from itertools import product

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.svm import SVC
from torch import nn

from evidencekit.classifiers.fusion.baselines import flattened
from evidencekit.classifiers.fusion.detector import Fusion
from evidencekit.classifiers.fusion.network import Said

WIDTH = 64


def svm(study, index):
    """On at most 10,000 windows, since its cost grows with their square. C and gamma are chosen on validation."""
    lesson, fitted = study.lesson, study.lesson.sample(10_000)
    checked = np.random.default_rng(0).permutation(study.validation)[:4000]
    x, y = flattened(lesson.windows, fitted), lesson.classes[fitted]
    apart = [euclidean_distances(flattened(lesson.windows, own), x, squared=True) for own in (fitted, checked, index)]
    tried = []
    for gamma, c in product((0.1, 1 / (x.shape[1] * x.var())), (1, 10)):
        model = SVC(C=c, kernel="precomputed", class_weight=dict(enumerate(lesson.class_weights)))
        said = model.fit(np.exp(-gamma * apart[0]), y).predict(np.exp(-gamma * apart[1]))
        tried.append((f1_score(lesson.classes[checked], said, average="macro"), gamma, model))
    _, gamma, model = max(tried, key=lambda one: one[0])
    return np.eye(len(lesson.class_weights))[model.predict(np.exp(-gamma * apart[2]))]


def random_forest(study, index):
    lesson, fitted = study.lesson, study.lesson.train
    model = RandomForestClassifier(100, class_weight=dict(enumerate(lesson.class_weights)), random_state=0)
    return model.fit(flattened(lesson.windows, fitted), lesson.classes[fitted]).predict_proba(
        flattened(lesson.windows, index)
    )


class Recurrent(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.lstm, self.width = nn.LSTM(WIDTH, WIDTH, 2, batch_first=True, bidirectional=True), 2 * WIDTH

    def forward(self, rows):
        return torch.cat([*self.lstm(rows)[1][0][-2:]], dim=1)


class Convolutional(nn.Module):
    def __init__(self, window):
        super().__init__()
        sizes, self.width = [WIDTH, 48, 64, 96, 128], 256
        self.layers = nn.Sequential(
            *(part for at in range(4) for part in (nn.Conv1d(*sizes[at : at + 2], 3, padding=1), nn.ReLU()))
        )

    def forward(self, rows):
        maps = self.layers(rows.mT)
        return torch.cat([maps[..., -1], maps.mean(dim=2)], dim=1)


class Attending(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.positions, self.width = nn.Parameter(0.1 * torch.randn(window, WIDTH)), WIDTH
        layers = (nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0, batch_first=True, norm_first=True) for _ in "abc")
        self.layers = nn.Sequential(*layers, nn.LayerNorm(WIDTH))

    def forward(self, rows):
        return self.layers(rows + self.positions)[:, -1]


class Plain(nn.Module):
    """One encoder over all modalities' numbers side by side, among which are the counts of each log message."""

    def __init__(self, kind, layout, classes):
        super().__init__()
        self.embed, self.encode = nn.Linear(sum(one.width for one in layout.modalities), WIDTH), kind(layout.window)
        self.classify = nn.Sequential(nn.Dropout(0.1), nn.Linear(self.encode.width, classes))

    def forward(self, batch):
        logits = self.classify(self.encode(self.embed(torch.cat([own[0] for own in batch.inputs.values()], dim=2))))
        return Said(logits, torch.zeros(*batch.present.shape, logits.shape[1]), batch.present.float())


def network(kind, study, index):
    """It is trained and calibrated just as the detector is."""
    torch.manual_seed(0)
    contents = study.contents
    shape = replace(contents.shape, modalities=[one.name for one in contents.layout.modalities])
    untrained = Fusion(replace(contents, shape=shape), Plain(kind, contents.layout, shape.classes), study.tokenizer)
    return untrained.fit(study.lesson, study.validation, 1.0, 0).judge(study.lesson.windows, index).probabilities


class Sequential(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.lstm, self.out = nn.LSTM(inputs, WIDTH, batch_first=True), nn.Linear(WIDTH, outputs)

    def forward(self, rows):
        return self.out(self.lstm(rows)[0])


def mad_gan(study, index):
    """Li and others, 2019: an LSTM GAN on harmless windows, scored by reconstruction and discrimination together.

    It says only attack or not. The mix of the two scores and the threshold are the best on validation.
    """
    torch.manual_seed(0)
    lesson, rng, attacks = study.lesson, np.random.default_rng(0), np.array(study.contents.decision.attacks)
    harmless = lesson.train[~attacks[lesson.classes[lesson.train]]]
    reducer = PCA(16, whiten=True, random_state=0).fit(lesson.windows.values[harmless])
    rows = torch.from_numpy(reducer.transform(lesson.windows.values)).float()
    generator, discriminator, window = Sequential(15, 16), Sequential(16, 1), study.contents.layout.window
    optimizers = [torch.optim.Adam(one.parameters(), 1e-3, (0.5, 0.999)) for one in (discriminator, generator)]
    for _ in range(1000):
        real, made = rows[lesson.windows.past(rng.choice(harmless, 64))], generator(torch.randn(64, window, 15))
        losses = (
            lambda: nn.functional.softplus(-discriminator(real)) + nn.functional.softplus(discriminator(made.detach())),  # noqa: B023
            lambda: nn.functional.softplus(-discriminator(made)),  # noqa: B023
        )
        for optimizer, loss in zip(optimizers, losses, strict=True):
            optimizer.zero_grad()
            loss().mean().backward()
            optimizer.step()
    generator.requires_grad_(False)

    def scores(at):
        seen, latent = rows[lesson.windows.past(at)], torch.zeros(len(at), window, 15, requires_grad=True)
        search = torch.optim.Adam([latent], 0.3)
        for _ in range(20):
            search.zero_grad()
            (residual := (generator(latent) - seen).square().mean(dim=2)).sum().backward()
            search.step()
        return torch.stack([residual[:, -3:].mean(dim=1).log(), -discriminator(seen)[:, -1, 0]], dim=1).detach().numpy()

    checked = rng.permutation(study.validation)[:4000]
    known, new = (
        np.concatenate([scores(own[at : at + 512]) for at in range(0, len(own), 512)]) for own in (checked, index)
    )
    mixes = [np.array([share, 1 - share]) / known.std(axis=0) for share in np.linspace(0, 1, 5)]
    tried = [(mix, cut) for mix in mixes for cut in np.quantile(known @ mix, np.linspace(0.05, 0.995, 40))]
    truth = attacks[lesson.classes[checked]]
    mix, cut = max(tried, key=lambda one: f1_score(truth, known @ one[0] > one[1], average="macro"))
    return np.eye(len(attacks))[np.where(new @ mix > cut, attacks.argmax(), attacks.argmin())]
