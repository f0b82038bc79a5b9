"""Train where a node's colour tells its class, and test where it does not."""

import spikegraph as sg

run = sg.train(sg.shifts.cbas(), epochs=100, learning_rate=0.01, hidden_dropout=0)
for name in ("test", "ood"):
    print(f"{name}: accuracy {run.scores[name]['accuracy']:.1%}, ECE {run.scores[name]['ece']:.1%}")
