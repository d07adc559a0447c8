"""Times Headwater against the scripts that it replaces."""
