"""Integrations. Each needs the extra of its name, as in `pip install "jobqueue[django]"`."""
