from fairsure.debiasing import Method


class Explodes(Method):
    name = "explodes"

    def loss(self, batch):
        return batch.losses.mean() * float("nan")


class Collapses(Method):
    name = "collapses"

    def loss(self, batch):
        return -batch.logits.log_softmax(1)[:, 0].mean()
