"""Moving and restarting the speakers while every address stays announced. Start at `move`.

move        decides how the running speakers become the wanted ones, using:
  nodes       the sets of nodes that the change involves
  backends    the change of BGP backend
  announcing  which nodes announce each Service
rollout     the stages that start, replace and stop speaker pods
keeping     relabels the pods that a change of placement need not restart
fetching    has the nodes pull new images before any speaker stops
frr         the stages that keep routes through a switch to or from FRR-K8s
memberlist  keeps the memberlist key that all speakers must share
leaving     ends an unfinished rollout when the application is removed
"""
