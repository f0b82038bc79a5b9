"""An integer network whose traces and populations are carried through a recording, one tick a step."""
