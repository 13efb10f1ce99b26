"""Work on many workers: who is next, what is done, and what has stopped it.

A BKERollout holds no row for each worker. `demand` finds out from a worker's own record what it
still has to do, and `members` hands that to the budget. `grants` stores the budget's answer.
`status` adds the workers' shares up, and `reconciler` stores that. It also has `intake` make the
rollouts that annotations and policies call for.
"""
