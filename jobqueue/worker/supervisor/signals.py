"""The signals that stop a worker."""

import signal

STOP_SIGNALS = [signal.SIGTERM, signal.SIGINT]
if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As `nohup` leaves it.
    STOP_SIGNALS.append(signal.SIGHUP)
