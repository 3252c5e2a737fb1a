"""The steps from a labelled CT scan to a scout: mend it, complete it, pose it, render it."""
