"""`jobqueue demo`: a private server, real workers, sample jobs and the dashboard."""
