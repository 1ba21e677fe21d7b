"""One module per queue, tuned for the present scenario. Each defines its job, and:

    worker_command()        the command line of one worker
    send(payload, delay)    dispatch one job
    unfinished()            how many jobs are stored that are not acknowledged

Where the queue has a way of its own to do so, it also defines:

    send_many(payloads)     dispatch in bulk
    asend(payload)          dispatch from async code
    call(payload)           dispatch a job, wait for it, and return its result, which is its `n`
    send_chain(payloads)    dispatch jobs that run one after another
    signal(n)               wake the job `n`, which waits for that
    prepare()               set up the empty store, before anything else is called

Any but `prepare` may be a coroutine.
Results and per-job logs are off unless the scenario names them.
"""
