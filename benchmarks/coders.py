"""Other ways to classify from a signature of so many bits, as scikit-learn estimators."""

import math
from itertools import combinations

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsOneClassifier
from sklearn.neighbors import KNeighborsClassifier


class Coder(ClassifierMixin, BaseEstimator):
    """`train` fits the code, and returns the classifier that reads what `decoded` gives."""

    @staticmethod
    def least_bits(classes):
        return 1

    def __init__(self, bits, setting):
        self.bits = bits
        self.setting = setting

    def fit(self, x, y):
        self.reader_ = self.train(x, y).fit(self.decoded(x), y)
        return self

    def predict(self, x):
        return self.reader_.predict(self.decoded(x))


class SoftmaxLabel(Coder):
    """Multinomial logistic regression with C = `setting`, whose signature is just its answer."""

    SETTINGS = (0.1, 1, 10)

    @staticmethod
    def least_bits(classes):
        return math.ceil(math.log2(classes))

    def train(self, x, y):
        return LogisticRegression(C=self.setting, solver="newton-cholesky")

    def decoded(self, x):
        return x


class OneAgainstOne(SoftmaxLabel):
    """Logistic regression for each pair of classes, whose signature is each pair's answer."""

    @staticmethod
    def least_bits(classes):
        return math.comb(classes, 2)

    def train(self, x, y):
        return OneVsOneClassifier(super().train(x, y))

    def predict(self, x):
        # scikit-learn breaks ties by the sizes of the scores, which one bit a pair does not hold.
        classes = self.reader_.classes_
        wins = np.zeros((len(x), len(classes)))
        pairs = combinations(range(len(classes)), 2)
        for (a, b), model in zip(pairs, self.reader_.estimators_, strict=True):
            b_wins = model.decision_function(x) > 0
            wins[:, a] += ~b_wins
            wins[:, b] += b_wins
        return classes[wins.argmax(axis=1)]


class QuantisedLDA(Coder):
    """Uniform cells on the leading discriminants, with about `setting` bits for each."""

    SETTINGS = (1, 2, 3, 4)

    def train(self, x, y):
        rows = min(max(self.bits // self.setting, 1), len(set(y)) - 1, x.shape[1])
        self.lda_ = LinearDiscriminantAnalysis(n_components=rows).fit(x, y)
        row_bits = (self.bits + np.arange(rows)[::-1]) // rows  # the first rows get any spare bits
        self.cells_ = 2 ** np.minimum(row_bits, 16)
        self.low_, high = np.quantile(self.lda_.transform(x), [0.01, 0.99], axis=0)
        self.step_ = (high - self.low_) / self.cells_
        return LogisticRegression(max_iter=1000)

    def decoded(self, x):
        codes = ((self.lda_.transform(x) - self.low_) // self.step_).clip(0, self.cells_ - 1)
        return self.low_ + self.step_ * (codes + 0.5)


class SignProjections(Coder):
    """Signs of Gaussian projections, and the `setting` nearest neighbours in Hamming distance."""

    SETTINGS = (1, 5, 15)

    def train(self, x, y):
        self.mean_ = x.mean(axis=0)
        self.rows_ = np.random.default_rng(0).standard_normal((x.shape[1], self.bits))
        return KNeighborsClassifier(self.setting)

    def decoded(self, x):
        return np.sign((x - self.mean_) @ self.rows_)


class ProductQuantiser(Coder):
    """k-means on blocks of columns, with `setting` = (bits for a block, nearest neighbours)."""

    SETTINGS = ((4, 1), (4, 5), (8, 1), (8, 5))

    def train(self, x, y):
        block_bits, neighbours = self.setting
        count = min(max(self.bits // block_bits, 1), x.shape[1])
        self.blocks_ = np.array_split(np.arange(x.shape[1]), count)
        self.books_ = []
        for block in self.blocks_:
            words = min(2 ** (self.bits // count), len(np.unique(x[:, block], axis=0)))
            self.books_.append(KMeans(words, random_state=0).fit(x[:, block]))
        return KNeighborsClassifier(neighbours)

    def decoded(self, x):
        nearest_words = [
            book.cluster_centers_[book.predict(x[:, block])]
            for book, block in zip(self.books_, self.blocks_, strict=True)
        ]
        return np.hstack(nearest_words)
