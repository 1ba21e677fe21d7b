"""The SQL outbox, which keeps a committed transaction's jobs until Redis has them.

1. Just before the commit, the transaction's dispatches are inserted as one row (commit.py).
2. Just after it, the same process sends the row to Redis and deletes it (delivery.py).
3. Workers send the rows that stay, because that process died or Redis was down (relay.py).
   So does a dispatch that would otherwise overtake them (ordering.py).

The table also knows whether the namespace is encrypted, for when Redis is down (encryption.py).

`contrib` adapts this to Django and to SQLAlchemy, each with a `Table` (table.py).
"""
