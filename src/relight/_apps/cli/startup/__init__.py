"""The folder that `relight run` puts on PYTHONPATH, so that every Python that it starts runs `sitecustomize`."""
