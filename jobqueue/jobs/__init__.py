"""What users write: jobs, guards, workflows, schedules and listeners."""
