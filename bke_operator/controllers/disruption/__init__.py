"""Who may be out of service now: the budget, its groups, canaries, gates and windows.

It knows an operation only by the `Rules` that it goes by, and it neither reads nor writes.
"""
