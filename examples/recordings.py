"""Classify touch recordings, stop each one when sure, and step a layer by hand."""

import spikegraph as sg

swipes = sg.load("swipes")  # or your own list of Data(x=[nodes, features, steps], edge_index or pos, y)
run = sg.train(swipes, preset="tiny")
print(f"Test accuracy: {run.scores['test']['accuracy']:.1%}")

early = sg.predict(run, stop_at=0.9)
print(early[["graph", "prediction", "confidence", "steps"]].head())
print("Stopped: {accuracy:.1%} right on {fraction_of_steps:.0%} of the steps".format_map(early.attrs["stopped"]))
sg.plots.confidence_over_time(sg.explain(run, "swipe 0")).figure.savefig("confidence.svg")

conv, state, spikes = sg.SightConv(2, 16, backbone="sage", time_constants=(1, 3, 10)), None, 0
for x in swipes[0].x.unbind(2):
    fired, state = conv.step(x, swipes[0].edge_index, state)
    spikes += int(fired.sum())
print(f"An untrained layer fired {spikes} spikes.")
