"""An integer network whose traces and populations keep their state through a recording, one tick a step."""
