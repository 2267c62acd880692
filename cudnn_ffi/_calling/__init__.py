"""From a call to a launch: look-ups, plans, bound calls, overlap."""
