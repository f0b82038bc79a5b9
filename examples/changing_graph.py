"""Keep predictions up to date while a graph changes, and draw how far a change spreads."""

import spikegraph as sg

data = sg.load("digits")
live = sg.Live(sg.train(data, preset="tiny", calibrator="temperature"))

# A new digit arrives, which looks like node 0 and is joined to it and to node 10.
changed = live.update(nodes={"new": data.x[0]}, add_edges=[("new", 0), ("new", 10)])
print(changed[["node", "prediction", "confidence"]].tail())
print(f"{len(changed)} of {len(live.predict())} predictions moved, for {live.operations:,} synaptic operations.")
print(f"A whole pass takes {live.history.first_pass:,}.")
sg.plots.ripple(live.ripple()).figure.savefig("ripple.png")

live.save("digits.state")
print(sg.Live.load("digits.state").update(remove_nodes=["new"]).shape)
