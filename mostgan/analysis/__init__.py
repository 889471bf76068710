"""Load the networks, and detect and encode faces."""
