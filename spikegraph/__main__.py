from spikegraph.cli import main

main()
