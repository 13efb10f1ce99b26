"""Finding out whether a change does harm, before it spreads.

A Ready Node proves little, and an emptied worker proves nothing. So `pod` starts a Pod of our own
on a worker, and tries what every Pod needs. `watch` looks at the real Pods of the workers that have
a change, and `verdict` compares those that fail with their siblings on the workers that lack it.
`steps/proof.py` and `steps/probation.py` make steps of these, and `rollout/watcher.py` keeps
looking while no step does.
"""
