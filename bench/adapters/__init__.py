"""One module per queue, tuned for the present scenario. Each defines its job, and:

    worker_command()        the command line of one worker
    send(payload, delay)    dispatch one job
    send_many(payloads)     the queue's own bulk dispatch, if it has one
    unfinished()            how many jobs Redis holds that are not acknowledged

The last three may be coroutines. Results and per-job logs are off everywhere.
"""
