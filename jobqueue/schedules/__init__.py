"""Schedules: jobs that are dispatched again and again, by the clock.

Every schedule is stored in Redis with its job (timetable.py). One that an app declares in its code
(declaring.py) has that app as its owner, whose workers keep it in line with their code
(reconciling.py). The others are set through `Client` (actions.py). scheduler.py fires the ticks.
"""
