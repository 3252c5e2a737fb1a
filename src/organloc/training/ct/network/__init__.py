"""Training the global and local networks. Needs the ``train`` extra."""
