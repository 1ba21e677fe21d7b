"""Measures jobqueue beside its peers: `python -m bench --help`.

`lines` says what is measured and `queues` on whom; `measures` takes the figures, each in a fresh
`trial`; `targets`, `report`, `page` and `chart` present them. `scenario`, `probe`, `driver` and
`adapters` run in each queue's own environment, so they import nothing else from this project.
"""
