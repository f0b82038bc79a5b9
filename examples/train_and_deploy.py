"""The main job: train SIGHT, calibrate it, run it in Lava, and estimate its energy."""

import spikegraph as sg

run = sg.train(sg.load("digits"), calibrator="simi-mailbox", steps=4, epochs=100)
print(f"Test accuracy {run.scores['test']['accuracy']:.1%}, ECE {run.scores['test']['ece']:.1%}")

deployment = sg.deploy(run)
print(f"In Lava {deployment.accuracy_lava:.1%}, with {deployment.spikes_mismatched} mismatched spikes")

energy = sg.profile(run).summary()
print(f"Estimated energy {energy['energy_joules']:.2g} J; a dense GCN's is {energy['dense_gcn_joules']:.2g} J")
