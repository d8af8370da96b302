"""The recommender in plain Python and float64, for a log so small that nothing gives way.

It is told the model's coins: each basket's rivals, and each item's first factors.
"""

from collections import Counter, defaultdict
from types import SimpleNamespace

import numpy as np
from numpy import exp, log1p

from olp._models.choices import counting, score, step
from olp._models.choices import records as r


class Twin:
    def __init__(self, weights):
        self.weights, self.squares = weights.astype(float), np.zeros(weights.shape)
        self.factors, self.factor_squares, self.words = {}, defaultdict(lambda: np.zeros(2)), {}
        self.links, self.baskets = defaultdict(Counter), Counter()
        self.follows, self.log, self.tick = defaultdict(Counter), [], 0.0

    def recent(self, user):
        return list(dict.fromkeys(row.item for row in self.log[::-1] if row.user == user))

    def counts(self, item, time=None):
        """As of the item's last choice, if there is no time."""
        rows = [row for row in self.log if row.item == item]
        if not rows:
            return np.zeros(5)
        time, tick = (rows[-1].time, rows[-1].tick) if time is None else (time, self.tick)
        ages = np.array([[time - row.time] * 3 + [tick - row.tick] * 2 for row in rows])
        return [row.votes for row in rows] @ exp(-ages / r.HORIZONS)

    def age(self, item):
        return next((self.tick - row.tick for row in self.log if row.item == item), 0) / 1000

    def context(self, user, time):
        items, times = self.recent(user), [row.time for row in self.log if row.user == user]
        n, situation = len(items), 0
        if n and time - times[-1] < score.SESSION:
            situation = 1 + np.searchsorted([1, 4, 30], n)
        elif n:
            situation = 5 + np.searchsorted([30, 100], n)
        items = items[: r.N_CONTEXT]
        shares = np.power(r.SPANS, np.arange(len(items))[:, None])
        shares /= shares.sum(axis=0) if n else 1
        shares[:, 0] = 0
        near, liking = defaultdict(lambda: np.zeros(4)), Counter()
        for item, share in zip(items, shares, strict=True):
            for other, link in self.links[item].items():
                linked = self.links[item].total() + float(score.PRIOR_LINKS)
                near[other] += share * float(score.NEAR_SCALE) * link / linked
            liking.update(dict.fromkeys(self.words[item], share[r.TASTE_SPAN]))
        for other, count in self.follows[items[0]].items() if items else ():
            total = self.follows[items[0]].total() + score.PRIOR_FOLLOWS
            near[other][0] = score.FOLLOW_SCALE * count / total
        shares = shares[:, r.TASTE_SPAN]
        return SimpleNamespace(
            user=user,
            time=time,
            items=items,
            shares=shares,
            n_items=n,
            near=near,
            liking=liking,
            situation=situation,
            tick=self.tick,
            n_baskets=self.baskets[user],
            log_described=np.log(len(self.words) + 2),
            fame=shares @ [log1p(2 * self.counts(item)[-1]) for item in items],
            age=shares @ [self.age(item) for item in items],
            taste=self.taste(items, shares, self.factors),
            weights=bool(n) * self.weights[r.SHARED] + self.weights[situation],
        )

    @staticmethod
    def taste(items, shares, factors):
        return np.sqrt(shares) @ np.reshape([factors[item] for item in items], (-1, r.N_FACTORS))

    def features(self, context, item):
        is_known, rows = bool(context.items), [row for row in self.log if row.item == item]
        counts = log1p(2 * self.counts(item, context.time))
        age = self.age(item) - (self.tick - context.tick) / 1000 * bool(rows)
        fame, raw_near = counts[-1], context.near[item]
        age_gap = log1p(abs(age - context.age) * 1e4 / (context.tick + 1))
        beside = [log1p(age) / 2, age_gap, abs(fame - context.fame), fame**2 / 10]
        near, repeats = log1p(raw_near), np.zeros(12)
        if own := [row for row in rows if row.user == context.user]:
            since = context.n_baskets - own[-1].basket
            lately = sum(exp(-score.LATELY * (context.n_baskets - row.basket)) for row in own)
            rate = (len(rows) - len({row.user for row in rows}) + 1) / (len(rows) + 10)
            repeats = [
                *log1p([20, len(own), 4 * lately, 2 * (since == 0), 2 * (since == 1), since]),
                0.3 * log1p((context.time - own[-1].time) / 60),
                *log1p([context.n_items, context.n_baskets]) / 2,
                log1p(20 * rate),
                fame / 2,
                near[2] / 2,
            ]
        lift = score.LIFT_SCALE * raw_near[1:] / (self.links[item].total() + score.PRIOR_LINKS)
        neighbours = [*near, *log1p(lift), log1p(2 * (near[-1] > 0)), near[2] ** 2 / 5]
        uses = Counter(word for words in self.words.values() for word in words)
        rarities = [context.log_described - log1p(uses[word]) for word in self.words[item]]
        rarities = np.maximum(rarities, 0.05)
        liked = np.dot(rarities, [context.liking[word] for word in self.words[item]])
        liked = log1p(20 * liked / (sum(rarities) + 1e-3))
        dot = context.taste @ self.factors[item]
        return np.array([*counts, *is_known * np.array(beside), *repeats, *neighbours, liked, dot])

    def expected(self, item, draws, recent):
        return draws @ [item in recent, sum(row.item == item for row in self.log), 1]

    def count(self, user, item, time, weight):
        own = [row for row in self.log if (row.user, row.item) == (user, item)]
        basket = self.baskets[user]
        votes = weight / (1 + sum(exp(-float(score.LATELY) * (basket - row.basket)) for row in own))
        for back, earlier in enumerate(self.recent(user)[: counting.WINDOW]):
            if earlier != item:
                strength = votes * float(counting.LINK_FADE) ** back
                self.links[earlier][item] += strength
                self.follows[earlier][item] += votes * (back == 0)
                self.links[item][earlier] += strength * float(counting.BACKWARD)
        row = {"user": user, "item": item, "time": time, "tick": self.tick, "basket": basket}
        self.log.append(SimpleNamespace(**row, votes=votes))
        self.tick += votes

    def step(self, basket):
        context, slopes = basket.context, slopes_of(basket)
        gradient = slopes @ basket.features
        rates = {r.SHARED: step.SHARED_RATE, context.situation: step.SITUATION_RATE}
        for row, rate in list(rates.items())[not context.items :]:
            self.squares[row] = step.REMEMBERED * self.squares[row] + gradient**2
            self.weights[row] -= rate * gradient / np.sqrt(self.squares[row] + 1)
        self.weights[r.STRANGER, :5] = np.maximum(self.weights[r.STRANGER, :5], step.LEAST_WEIGHT)
        slopes = slopes * context.weights[r.DOT]
        pull = slopes @ [self.factors[item] for item in basket.items]
        for item, slope in zip(basket.items, slopes, strict=True):
            size = self._rate(item, 0, step.CANDIDATE_RATE, slope * context.taste) * slope
            kept = 1 - step.FACTOR_PENALTY * abs(size)
            self.factors[item] = kept * self.factors[item] - size * context.taste
        for item, share in zip(context.items, context.shares, strict=True):
            own = np.sqrt(share) * pull
            self.factors[item] = self.factors[item] - own * self._rate(
                item, 1, step.CONTEXT_RATE, own
            )

    def _rate(self, item, role, rate, gradient):
        self.factor_squares[item][role] += gradient @ gradient
        return rate / np.sqrt(self.factor_squares[item][role] + step.FIRST_SQUARES)


def loss_of(basket, scores):
    odds, n = exp(scores) / basket.expected, basket.n_rivals
    return np.mean(basket.influences * log1p(odds[:n].sum() / odds[n:]))


def slopes_of(basket):
    odds, n = (
        exp(np.dot(basket.features, basket.context.weights)) / basket.expected,
        basket.n_rivals,
    )
    shares = basket.influences / (odds[:n].sum() + odds[n:]) / len(odds[n:])
    return np.append(shares.sum() * odds[:n], -shares * odds[:n].sum())
