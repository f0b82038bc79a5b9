"""From a NetworkX graph with no features to predictions, and why the most doubtful one is in doubt."""

import networkx as nx

import spikegraph as sg

run = sg.train(sg.load(nx.karate_club_graph(), label="club"))
doubtful = sg.predict(run).nlargest(3, "probably_wrong")
print(doubtful[["node", "prediction", "confidence", "probably_wrong"]])

explanation = sg.explain(run, doubtful["node"].iloc[0])
print(explanation.neighbours[:3])
sg.plots.neighbourhood(explanation).figure.savefig("neighbourhood.png")
